//! AdminNetworkPolicy, BaselineAdminNetworkPolicy and ClusterNetworkPolicy, which share one shape.
//! After an error outside the rules, only the rules that deny count, for every pod.

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec};
use tenantflow_manifest::write::{sparse, variant};
use tenantflow_manifest::{Code, Kind, Source};

use crate::cluster_peer::{selector_or_all, write_pods};
use crate::resource::Resource;
use crate::rule::{read_priority, read_tier};
use crate::selector::read_selector;
use crate::{ClusterRule, DenyAction, Mode, PlatformTier, Priority, Selector, Side};

/// A cluster policy's kind, and where that puts its rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// An AdminNetworkPolicy.
    Admin(Priority),
    /// The BaselineAdminNetworkPolicy.
    BaselineAdmin,
    /// A ClusterNetworkPolicy.
    Cluster(PlatformTier, Priority),
}

impl Placement {
    /// The kind of a policy that is placed so.
    pub fn kind(self) -> Kind {
        match self {
            Self::Admin(_) => Kind::AdminNetworkPolicy,
            Self::BaselineAdmin => Kind::BaselineAdminNetworkPolicy,
            Self::Cluster(..) => Kind::ClusterNetworkPolicy,
        }
    }
}

/// A cluster-scoped policy of ordered rules.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterPolicy {
    /// The name.
    pub name: String,
    /// The kind, tier and priority.
    pub placement: Placement,
    /// The pods that it governs.
    pub subject: Subject,
    /// The ingress rules, in order.
    pub ingress: Vec<ClusterRule>,
    /// The egress rules, in order.
    pub egress: Vec<ClusterRule>,
    /// Whether it decides, or only counts.
    pub mode: Mode,
    /// Whether what it denies is dropped or answered.
    pub deny: DenyAction,
    /// Something outside the rules could not be understood. Only the rules that deny then count,
    /// for every pod and first in the Admin tier; in Audit mode it is left out.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl ClusterPolicy {
    /// A policy with no rules.
    pub fn new(name: impl Into<String>, placement: Placement, subject: Subject) -> Self {
        Self {
            name: name.into(),
            placement,
            subject,
            ingress: Vec::new(),
            egress: Vec::new(),
            mode: Mode::default(),
            deny: DenyAction::default(),
            unreadable: false,
            source: Source::default(),
        }
    }

    /// Adds `rule` after the others of `side`.
    #[must_use]
    pub fn with_rule(mut self, side: Side, rule: ClusterRule) -> Self {
        match side {
            Side::Egress => self.egress.push(rule),
            Side::Ingress => self.ingress.push(rule),
        }
        self
    }

    /// The rules of `side`.
    pub fn rules(&self, side: Side) -> &[ClusterRule] {
        match side {
            Side::Egress => &self.egress,
            Side::Ingress => &self.ingress,
        }
    }
}

/// The pods that a cluster policy governs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    /// Pods by label.
    Pods {
        /// Their namespaces' labels.
        namespaces: Selector,
        /// Their own labels.
        pods: Selector,
    },
    /// The pods in the tenant namespaces of the TenantDefinition with this name. Without that
    /// definition the policy counts as unreadable.
    TenantNamespaces(String),
}

impl Subject {
    /// All pods of the selected namespaces.
    pub fn namespaces(namespaces: Selector) -> Self {
        Self::Pods { namespaces, pods: Selector::all() }
    }
}

impl Resource for ClusterPolicy {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (self.placement.kind(), None, &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let kind = metadata.kind;
        let mode = Mode::of_annotation(&metadata);
        let deny = DenyAction::of_annotation(&metadata);
        let priority = |spec: Spec<'_>| spec.0.and_then(read_priority).unwrap_or(Priority::FIRST);
        let (spec, placement);
        if kind == Kind::BaselineAdminNetworkPolicy {
            spec = Spec::read(manifest, &["subject", "ingress", "egress"]);
            placement = Placement::BaselineAdmin;
            if let Some(name) =
                Spec(metadata.fields).get("name").filter(|_| metadata.name != "default")
            {
                name.error(Code::InvalidValue, format!("the one {kind} is named `default`"));
            }
        } else if kind == Kind::AdminNetworkPolicy {
            spec = Spec::read(manifest, &["priority", "subject", "ingress", "egress"]);
            placement = Placement::Admin(priority(spec));
        } else {
            spec = Spec::read(manifest, &["tier", "priority", "subject", "ingress", "egress"]);
            let tier = spec.0.and_then(read_tier).unwrap_or(PlatformTier::Admin);
            placement = Placement::Cluster(tier, priority(spec));
        }
        let subject = spec.require("subject").and_then(read_subject);
        let rules = |key, side| {
            let fields = spec.0.into_iter().flat_map(|spec| spec.meant_as(key)).flat_map(entries);
            let mut rules =
                Vec::from_iter(fields.map(|field| ClusterRule::read(field, kind, side)));
            rules.shrink_to_fit();
            rules
        };
        Some(Self {
            name: metadata.name,
            placement,
            subject: subject.unwrap_or(Subject::namespaces(Selector::all())),
            ingress: rules("ingress", Side::Ingress),
            egress: rules("egress", Side::Egress),
            mode,
            deny,
            unreadable: manifest.field.is_faulty(),
            source: metadata.source,
        })
    }

    fn write(&self) -> Value {
        let (tier, priority) = match self.placement {
            Placement::BaselineAdmin => (None, None),
            Placement::Admin(priority) => (None, Some(priority.get())),
            Placement::Cluster(tier, priority) => (Some(variant(tier)), Some(priority.get())),
        };
        let subject = match &self.subject {
            Subject::Pods { namespaces, pods } => write_pods(namespaces, pods),
            Subject::TenantNamespaces(name) => json!({"tenantNamespaces": name}),
        };
        let rules = |side| {
            Value::from_iter(self.rules(side).iter().map(|rule| rule.write(side, tier.is_some())))
        };
        json!({"spec": sparse(json!({
            "tier": tier,
            "priority": priority,
            "subject": subject,
            "ingress": rules(Side::Ingress),
            "egress": rules(Side::Egress),
            "unreadable": self.unreadable,
        }))})
    }

    fn merge_conflicting(&mut self, copy: Self) {
        self.ingress.extend(copy.ingress);
        self.egress.extend(copy.egress);
        self.unreadable = true;
    }

    fn fails_closed_whole(&self) -> bool {
        self.unreadable
    }
}

/// The rules in a list. A rule that lacks its dash is an error, but may still deny.
fn entries(list: Field<'_>) -> impl Iterator<Item = Field<'_>> {
    let is_rule = list.is_mapping() && list.children().next().is_some();
    list.list().into_iter().flatten().chain(is_rule.then_some(list))
}

fn read_subject(field: Field<'_>) -> Option<Subject> {
    let subject = field.record(&["namespaces", "pods", "tenantNamespaces"])?;
    if subject.entry("namespaces").is_some() && field.children().all(Field::is_null) {
        return Some(Subject::namespaces(Selector::all()));
    }
    let only = subject.only()?;
    match only.key() {
        "namespaces" => read_selector(only).map(Subject::namespaces),
        "pods" => {
            let both = only.record(&["namespaceSelector", "podSelector"])?;
            let namespaces = selector_or_all(both, "namespaceSelector");
            let pods = selector_or_all(both, "podSelector");
            Some(Subject::Pods { namespaces: namespaces?, pods: pods? })
        }
        "tenantNamespaces" => Some(Subject::TenantNamespaces(only.name()?.to_owned())),
        _ => only.unsupported(),
    }
}
