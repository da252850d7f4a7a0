//! The peers of cluster policies, in today's shape and that of network-policy-api v0.1.1.

use super::mapping::excludes;
use super::selector::{self, selector};
use super::spelling::{self, quote};
use super::{Field, Fields};
use crate::read::tree::Value;
use crate::{Action, ClusterPeer, Relation, Selector, Side};

const EARLY_SHAPE: &[&str] = &["namespaceSelector", "sameLabels", "notSameLabels"];

pub(super) fn decode(field: Field<'_>, side: Side, action: Action) -> Option<ClusterPeer> {
    let known: &[&str] = match side {
        Side::Ingress => &["namespaces", "pods", "tenant"],
        Side::Egress => &["namespaces", "pods", "tenant", "nodes", "networks", "domainNames"],
    };
    let only = field.record(known)?.only()?;
    match only.key() {
        "namespaces" => in_namespaces(only, Some(Selector::all())),
        "pods" => pods(only),
        "tenant" => relation(only).map(ClusterPeer::Tenant),
        "nodes" => selector(only).map(ClusterPeer::Nodes),
        "networks" => Some(ClusterPeer::Networks(some(only, Field::cidr))),
        _ => {
            if action != Action::Accept {
                let message = "`domainNames` is for rules that accept: a client can reach a name's \
                               addresses without asking for them";
                only.warn("nonstandard", message);
            }
            Some(ClusterPeer::DomainNames(some(only, domain_name)))
        }
    }
}

/// A list that must not be empty, since that could mean everything or nothing.
pub(super) fn some<'t, T>(list: Field<'t>, entry: impl FnMut(Field<'t>) -> Option<T>) -> Vec<T> {
    if matches!(list.node().value, Value::List) && list.children().next().is_none() {
        list.error("invalid-value", "this list needs at least one entry");
    }
    list.each(entry)
}

pub(super) fn relation(field: Field<'_>) -> Option<Relation> {
    field.choice(&[("Same", Relation::Same), ("NotSame", Relation::NotSame)])
}

/// One of the two selectors of a `pods` entry.
pub(super) fn selector_or_all(pods: Fields<'_>, key: &'static str) -> Option<Selector> {
    if pods.meant_as(key).next().is_none() {
        pods.field.warn("nonstandard", format!("without `{key}`, this selects all"));
    }
    pods.get(key).map_or(Some(Selector::all()), selector)
}

fn pods(field: Field<'_>) -> Option<ClusterPeer> {
    let both = field.record(&["namespaceSelector", "podSelector", "namespaces"])?;
    let pods = selector_or_all(both, "podSelector");
    let Some(early) = both.get("namespaces") else {
        let namespaces = selector_or_all(both, "namespaceSelector")?;
        return Some(ClusterPeer::Pods { namespaces, pods: pods? });
    };
    if both.get("namespaceSelector").is_some() {
        early.report_key(excludes("namespaces", "namespaceSelector"));
    }
    early_shape(early, pods)
}

/// `namespaces`, whose keys tell its shape.
fn in_namespaces(field: Field<'_>, pods: Option<Selector>) -> Option<ClusterPeer> {
    let is_early = |key| {
        !matches!(key, "matchLabels" | "matchExpressions")
            && EARLY_SHAPE.iter().any(|known| spelling::is_near(key, known))
    };
    if field.children().any(|entry| is_early(entry.key())) {
        return early_shape(field, pods);
    }
    Some(ClusterPeer::Pods { namespaces: selector(field)?, pods: pods? })
}

fn early_shape(field: Field<'_>, pods: Option<Selector>) -> Option<ClusterPeer> {
    let only = field.record(EARLY_SHAPE)?.only()?;
    let relation = match only.key() {
        "sameLabels" => Relation::Same,
        "notSameLabels" => Relation::NotSame,
        _ => return Some(ClusterPeer::Pods { namespaces: selector(only)?, pods: pods? }),
    };
    Some(ClusterPeer::RelatedNamespaces { relation, labels: selector::keys(only), pods: pods? })
}

fn domain_name(field: Field<'_>) -> Option<String> {
    let name = field.text()?;
    let labels = name.strip_prefix("*.").unwrap_or(name);
    let labels = labels.strip_suffix('.').unwrap_or(labels);
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    if !labels.split('.').all(is_label) {
        let name = quote(name);
        return field.invalid(format!("{name} is not a name such as example.com or *.example.com"));
    }
    Some(name.to_owned())
}
