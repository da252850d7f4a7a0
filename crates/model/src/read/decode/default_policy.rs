//! ClusterDefaultPolicy.

use std::collections::BTreeMap;

use super::{Field, Fields, Metadata, selector};
use crate::{DefaultAction, DefaultPolicy, DefaultScope};

const KEYS: &[&str] = &["withinUserNamespace", "withinTenant", "withinPodNetwork", "default"];
const SCOPES: [DefaultScope; 4] = [
    DefaultScope::WithinUserNamespace,
    DefaultScope::WithinTenant,
    DefaultScope::WithinPodNetwork,
    DefaultScope::Default,
];
const ACTIONS: &[(&str, DefaultAction)] = &[
    ("Allow", DefaultAction::Allow),
    ("Deny", DefaultAction::Deny),
    ("DefaultAllow", DefaultAction::DefaultAllow),
    ("DefaultDeny", DefaultAction::DefaultDeny),
];

pub(super) fn decode(manifest: Fields<'_>, metadata: Metadata<'_>) -> DefaultPolicy {
    let spec = super::spec(manifest, &["tenancyLabels", "userNamespaces", "ingress", "egress"]);
    let get = |key| spec.and_then(|spec| spec.get(key));
    let side = |key| spec.and_then(|spec| entries(spec.meant_as(key).next()?)).unwrap_or_default();
    let labels = get("tenancyLabels").and_then(|list| list.whole(|l| Some(selector::keys(l))));
    DefaultPolicy {
        name: metadata.name,
        tenancy_labels: labels.unwrap_or_default(),
        user_namespaces: get("userNamespaces").and_then(selector::selector),
        ingress: side("ingress"),
        egress: side("egress"),
        unreadable: manifest.field.is_faulty(),
        source: metadata.source,
    }
}

/// An entry whose value cannot be read denies all that the entries before it leave.
fn entries(field: Field<'_>) -> Option<BTreeMap<DefaultScope, DefaultAction>> {
    let side = field.record(KEYS)?;
    let mut entries = BTreeMap::new();
    let mut denied = false;
    for (key, scope) in KEYS.iter().zip(SCOPES) {
        let Some(entry) = side.meant_as(key).next() else { continue };
        let (action, _) = entry.contain(|entry| entry.choice(ACTIONS));
        let action = action.filter(|_| !side.repeats(key));
        denied |= action.is_none();
        match action.filter(|_| !denied) {
            Some(action) => entries.insert(scope, action),
            None => entries.insert(DefaultScope::Default, DefaultAction::Deny),
        };
    }
    Some(entries)
}
