//! TrafficTarget, of the Service Mesh Interface. Its sources and rules together are one rule that
//! accepts, so an error in either makes it admit nothing.

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec};
use tenantflow_manifest::write::sparse;
use tenantflow_manifest::{Code, Kind, Role, Source};

use crate::DenyAction;
use crate::resource::Resource;

/// The identity that a pod runs as.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ServiceAccount {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
}

impl ServiceAccount {
    /// An account.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

/// A TrafficTarget: it isolates the ingress of one account's pods, and admits other accounts.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrafficTarget {
    /// The namespace.
    pub namespace: String,
    /// The name.
    pub name: String,
    /// Whose pods it governs. An account of another namespace gives it no effect. `None` if that
    /// could not be understood: it then governs its whole namespace, and counts as unreadable.
    pub destination: Option<ServiceAccount>,
    /// The accounts that it admits: none, if one of them or of the rules could not be understood.
    pub sources: Vec<ServiceAccount>,
    /// The routes on which it does.
    pub rules: Vec<TargetRule>,
    /// Whether what it denies is dropped or answered.
    pub deny: DenyAction,
    /// Something else could not be understood. It then admits nothing and isolates both sides.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl TrafficTarget {
    /// A target in its destination's namespace that admits nothing yet.
    pub fn new(name: impl Into<String>, destination: ServiceAccount) -> Self {
        Self {
            namespace: destination.namespace.clone(),
            name: name.into(),
            destination: Some(destination),
            sources: Vec::new(),
            rules: Vec::new(),
            deny: DenyAction::default(),
            unreadable: false,
            source: Source::default(),
        }
    }

    /// Whether all but its sources and rules can be understood.
    pub fn is_readable(&self) -> bool {
        !self.unreadable && self.destination.is_some()
    }

    /// Whether its destination is in another namespace.
    pub fn is_misplaced(&self) -> bool {
        self.destination.as_ref().is_some_and(|account| account.namespace != self.namespace)
    }

    /// Whether a rule names a route of this kind.
    pub fn names(&self, kind: Kind) -> bool {
        self.rules.iter().any(|rule| rule.kind == kind)
    }
}

/// An entry of a TrafficTarget's `rules`: a route in the target's namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TargetRule {
    /// [`Kind::TcpRoute`], [`Kind::UdpRoute`] or [`Kind::HttpRouteGroup`].
    pub kind: Kind,
    /// The route's name.
    pub name: String,
    /// The names of the route's matches that count. With none, all do.
    pub matches: Vec<String>,
    /// Where it was read.
    pub source: Source,
}

impl TargetRule {
    /// All of a route.
    pub fn new(kind: Kind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), matches: Vec::new(), source: Source::default() }
    }
}

impl Resource for TrafficTarget {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::TrafficTarget, Some(&self.namespace), &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let namespace = metadata.namespace();
        let spec = Spec::read(manifest, &["destination", "sources", "rules"]);
        let account = |field| read_account(field, &namespace);
        let destination = spec.require("destination").and_then(account);
        let lists = |_| (spec.each("sources", account), spec.each("rules", read_rule));
        let ((mut sources, mut rules), faulty) = manifest.field.contain(lists);
        let unreadable = manifest.field.is_faulty();
        if faulty || unreadable {
            sources.clear();
            // Its HTTP half may be what was lost, so a proxy must shut too. No route has this name.
            rules = vec![TargetRule::new(Kind::HttpRouteGroup, "")];
        } else if rules.is_empty() && !sources.is_empty() {
            manifest
                .field
                .warn(Code::NoEffect, "with no `rules`, this admits its sources on no port");
        }
        let destination = destination.filter(|_| !manifest.repeats("spec"));
        let deny = DenyAction::of_annotation(&metadata);
        let Metadata { name, source, .. } = metadata;
        Some(Self { namespace, name, destination, sources, rules, deny, unreadable, source })
    }

    fn write(&self) -> Value {
        let account = |ServiceAccount { namespace, name }: &ServiceAccount| json!({"kind": "ServiceAccount", "namespace": namespace, "name": name});
        let rules = self.rules.iter().map(|rule| {
            sparse(json!({"kind": rule.kind.name(), "name": rule.name, "matches": rule.matches}))
        });
        json!({"spec": sparse(json!({
            "destination": self.destination.as_ref().map(account),
            "sources": Value::from_iter(self.sources.iter().map(account)),
            "rules": Value::from_iter(rules),
            "unreadable": self.unreadable,
        }))})
    }

    fn merge_conflicting(&mut self, copy: Self) {
        self.destination.take_if(|account| Some(&*account) != copy.destination.as_ref());
        (self.sources, self.unreadable) = (Vec::new(), true);
    }
}

fn read_account(field: Field<'_>, own_namespace: &str) -> Option<ServiceAccount> {
    field.whole(|field| {
        let subject = field.record(&["kind", "name", "namespace"])?;
        subject.require("kind").and_then(|kind| kind.choice(&[("ServiceAccount", ())]));
        let name = subject.require("name").and_then(Field::name);
        let namespace = subject.filled("namespace");
        Some(ServiceAccount::new(namespace.map_or(Some(own_namespace), Field::name)?, name?))
    })
}

fn read_rule(field: Field<'_>) -> Option<TargetRule> {
    let rule = field.record(&["kind", "name", "matches"])?;
    let kind =
        rule.require("kind").and_then(|field| field.kind_among(Kind::with_role(Role::Route)));
    let name = rule.require("name").and_then(Field::owned_name);
    let matches = rule.each("matches", Field::owned_name);
    Some(TargetRule { kind: kind?, name: name?, matches, source: field.source() })
}
