//! The peers of cluster policies. The reader takes today's shape and that of network-policy-api v0.1.1.

use serde_json::{Value, json};
use tenantflow_manifest::Code;
use tenantflow_manifest::decode::spelling::quote;
use tenantflow_manifest::decode::{Field, Fields, excludes, spelling};
use tenantflow_manifest::write::{strings, variant};
use tenantflow_net::Cidr;

use crate::rule::read_relation;
use crate::selector::{read_label_keys, read_selector, write_selector};
use crate::{Action, Relation, Selector, Side};

/// A peer of a cluster policy's rule.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum ClusterPeer {
    /// Pods by label.
    Pods {
        /// Their namespaces' labels.
        namespaces: Selector,
        /// Their own labels.
        pods: Selector,
    },
    /// Pods by `sameLabels` or `notSameLabels`.
    RelatedNamespaces {
        /// Whether all values must equal those of the subject's namespace, or one must differ.
        relation: Relation,
        /// The labels that the peer's namespace must have. An empty list selects nothing.
        labels: Vec<String>,
        /// The pods' own labels.
        pods: Selector,
    },
    /// Pods by tenant, under the subject's definition, else `default`, else the only one. With no
    /// such definition the rule counts as unreadable.
    Tenant(Relation),
    /// The addresses of the selected nodes.
    Nodes(Selector),
    /// Addresses, pods' too.
    Networks(Vec<Cidr>),
    /// The supplied addresses of these names. A leading `*.` stands for one or more labels.
    DomainNames(Vec<String>),
}

impl ClusterPeer {
    /// All pods of the selected namespaces.
    pub fn namespaces(namespaces: Selector) -> Self {
        Self::Pods { namespaces, pods: Selector::all() }
    }

    /// Whether it stands for pods, where other peers stand for addresses.
    pub fn selects_pods(&self) -> bool {
        match self {
            Self::Pods { .. } | Self::RelatedNamespaces { .. } | Self::Tenant(_) => true,
            Self::Nodes(_) | Self::Networks(_) | Self::DomainNames(_) => false,
        }
    }

    /// The prefixes that it lists, if it is a `networks` peer.
    pub fn networks(&self) -> &[Cidr] {
        match self {
            Self::Networks(cidrs) => cidrs,
            Self::Pods { .. } | Self::RelatedNamespaces { .. } | Self::Tenant(_) => &[],
            Self::Nodes(_) | Self::DomainNames(_) => &[],
        }
    }

    /// The names and patterns that it lists, if it is a `domainNames` peer.
    pub fn domain_names(&self) -> &[String] {
        match self {
            Self::DomainNames(names) => names,
            Self::Pods { .. } | Self::RelatedNamespaces { .. } | Self::Tenant(_) => &[],
            Self::Nodes(_) | Self::Networks(_) => &[],
        }
    }

    pub(crate) fn compares_tenants(&self) -> bool {
        match self {
            Self::Tenant(_) => true,
            Self::Pods { .. } | Self::RelatedNamespaces { .. } => false,
            Self::Nodes(_) | Self::Networks(_) | Self::DomainNames(_) => false,
        }
    }

    pub(crate) fn read(field: Field<'_>, side: Side, action: Action) -> Option<Self> {
        let known: &[&str] = match side {
            Side::Ingress => &["namespaces", "pods", "tenant"],
            Side::Egress => &["namespaces", "pods", "tenant", "nodes", "networks", "domainNames"],
        };
        let only = field.record(known)?.only()?;
        match only.key() {
            "namespaces" => in_namespaces(only, Some(Selector::all())),
            "pods" => pods(only),
            "tenant" => read_relation(only).map(Self::Tenant),
            "nodes" => read_selector(only).map(Self::Nodes),
            "networks" => Some(Self::Networks(read_nonempty(only, Field::cidr))),
            "domainNames" => {
                let message = "`domainNames` is for rules that accept: a client can reach a name's \
                               addresses without asking for them";
                match action {
                    Action::Accept => {}
                    Action::Deny | Action::Pass => only.warn(Code::Nonstandard, message),
                }
                Some(Self::DomainNames(read_nonempty(only, domain_name)))
            }
            _ => only.unsupported(),
        }
    }

    /// The peer, unless it is an empty list.
    pub(crate) fn write(&self) -> Option<Value> {
        Some(match self {
            Self::Pods { namespaces, pods } => write_pods(namespaces, pods),
            Self::RelatedNamespaces { relation, labels, pods } => {
                let key = match relation {
                    Relation::Same => "sameLabels",
                    Relation::NotSame => "notSameLabels",
                };
                json!({"pods": {"namespaces": {key: labels}, "podSelector": write_selector(pods)}})
            }
            Self::Tenant(relation) => json!({"tenant": variant(relation)}),
            Self::Nodes(nodes) => json!({"nodes": write_selector(nodes)}),
            Self::Networks(cidrs) if cidrs.is_empty() => return None,
            Self::Networks(cidrs) => json!({"networks": strings(cidrs)}),
            Self::DomainNames(names) if names.is_empty() => return None,
            Self::DomainNames(names) => json!({"domainNames": names}),
        })
    }
}

pub(crate) fn write_pods(namespaces: &Selector, pods: &Selector) -> Value {
    if pods.requirements().is_empty() {
        return json!({"namespaces": write_selector(namespaces)});
    }
    json!({"pods": {"namespaceSelector": write_selector(namespaces), "podSelector": write_selector(pods)}})
}

const EARLY_SHAPE: &[&str] = &["namespaceSelector", "sameLabels", "notSameLabels"];

/// A list that must not be empty, since that could mean everything or nothing.
pub(crate) fn read_nonempty<'t, T>(
    list: Field<'t>,
    entry: impl FnMut(Field<'t>) -> Option<T>,
) -> Vec<T> {
    if list.is_list() && list.children().next().is_none() {
        list.error(Code::InvalidValue, "this list needs at least one entry");
    }
    list.each(entry)
}

/// One of the two selectors of a `pods` entry.
pub(crate) fn selector_or_all(pods: Fields<'_>, key: &'static str) -> Option<Selector> {
    if pods.meant_as(key).next().is_none() {
        pods.field.warn(Code::Nonstandard, format!("without `{key}`, this selects all"));
    }
    pods.get(key).map_or(Some(Selector::all()), read_selector)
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
    Some(ClusterPeer::Pods { namespaces: read_selector(field)?, pods: pods? })
}

fn early_shape(field: Field<'_>, pods: Option<Selector>) -> Option<ClusterPeer> {
    let only = field.record(EARLY_SHAPE)?.only()?;
    let relation = match only.key() {
        "sameLabels" => Relation::Same,
        "notSameLabels" => Relation::NotSame,
        "namespaceSelector" => {
            return Some(ClusterPeer::Pods { namespaces: read_selector(only)?, pods: pods? });
        }
        _ => return only.unsupported(),
    };
    Some(ClusterPeer::RelatedNamespaces { relation, labels: read_label_keys(only), pods: pods? })
}

pub(crate) fn domain_name(field: Field<'_>) -> Option<String> {
    let name = field.text()?;
    let labels = name.strip_prefix("*.").unwrap_or(name);
    let labels = labels.strip_suffix('.').unwrap_or(labels);
    let is_label = |label: &str| {
        !label.is_empty()
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    if !labels.split('.').all(is_label) {
        let name = quote(name);
        return field.invalid(format!("{name} is not a name such as example.com or *.example.com"));
    }
    Some(name.to_owned())
}
