//! PolicySuspension and FlowBudget.

use std::collections::BTreeMap;

use super::{Field, Fields, Metadata};
use crate::{FlowBudget, Kind, ObjectKey, Suspension, ValueError};

pub(super) fn suspension(manifest: Fields<'_>, metadata: Metadata<'_>) -> Suspension {
    let spec = super::spec(manifest, &["target", "by", "reason", "until"]);
    let target = spec.and_then(|spec| target(spec.require("target")?));
    let [by, reason] = ["by", "reason"].map(|key| {
        let field = spec?.require(key)?;
        field.text().and_then(|it| {
            if it.trim().is_empty() { field.invalid("this is empty") } else { Some(it) }
        })
    });
    let since = metadata.fields.and_then(|it| it.get("creationTimestamp")?.time());
    let until = spec.and_then(|spec| spec.get("until")?.time());
    let target = target.unwrap_or(ObjectKey::namespaced(Kind::NetworkPolicy, "", ""));
    let it =
        Suspension::new(metadata.name, target, by.unwrap_or_default(), reason.unwrap_or_default());
    Suspension {
        since,
        until,
        unreadable: manifest.field.is_faulty(),
        source: metadata.source,
        ..it
    }
}

fn target(field: Field<'_>) -> Option<ObjectKey> {
    let target = field.record(&["kind", "namespace", "name"])?;
    let kind = target.require("kind")?.choice(&Vec::from_iter(
        Kind::with_role(crate::Role::NamespacePolicy).map(|kind| (kind.name(), kind)),
    ))?;
    let [namespace, name] = ["namespace", "name"].map(|key| target.require(key)?.word());
    Some(ObjectKey::namespaced(kind, namespace?, name?))
}

pub(super) fn budget(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<FlowBudget> {
    if metadata.name != FlowBudget::NAME {
        let message = format!("the one FlowBudget is named `{}`", FlowBudget::NAME);
        return metadata.fields?.get("name")?.invalid(message);
    }
    let spec = super::spec(manifest, &["perNamespace", "perTenant", "namespaces", "tenants"]);
    let (get, default) = (|key| spec?.get(key), FlowBudget::default());
    Some(FlowBudget {
        per_namespace: get("perNamespace").and_then(flows).unwrap_or(default.per_namespace),
        per_tenant: get("perTenant").and_then(flows).unwrap_or(default.per_tenant),
        namespaces: overrides(get("namespaces"), |name| Ok(name.to_owned())),
        tenants: overrides(get("tenants"), str::parse),
        unreadable: manifest.field.is_faulty(),
        source: metadata.source,
    })
}

fn flows(field: Field<'_>) -> Option<u64> {
    field.integer()?.try_into().map_or_else(|_| field.invalid("a budget cannot be negative"), Some)
}

fn overrides<K: Ord>(
    field: Option<Field<'_>>,
    parse: impl Fn(&str) -> Result<K, ValueError>,
) -> BTreeMap<K, u64> {
    let entries = field.and_then(Field::mapping).into_iter().flat_map(|it| it.field.children());
    let entry =
        |it: Field<'_>| parse(it.key()).map_or_else(|error| it.invalid(error), Some).zip(flows(it));
    entries.filter_map(entry).collect()
}
