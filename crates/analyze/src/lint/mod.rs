//! What valid policy probably does not mean.
//!
//! Lints judge the enforced rules on the pods that the cluster has.
//!
//! ```
//! use tenantflow_analyze::lint::{self, Lint};
//! use tenantflow_model::read::Reader;
//!
//! let mut reader = Reader::default();
//! reader.read("shop.yaml", b"
//! {apiVersion: v1, kind: Pod, metadata: {name: web}}
//! ---
//! {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: shut}, spec: {podSelector: {}, policyTypes: [Egress]}}
//! ");
//! assert_eq!(lint::findings(&reader.finish_for_reports(), Lint::ALL)[0].lint, Lint::NoDns);
//! ```

mod dns;
mod empty;
mod order;
mod tenancy;
mod usage;

use std::collections::BTreeMap;
use std::fmt;

use tenantflow_evaluate::{Evaluator, Service};
use tenantflow_model::read::Manifests;
use tenantflow_model::{Diagnostic, ObjectKey, RuleOrigin, Severity, Side, Source};

use crate::reach::{self, Class, Ladder, Lanes, Plane};
use crate::services::{Catalog, Id};

/// A kind of finding. It displays as its code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Lint {
    /// Earlier rules take all that a rule matches.
    Shadowed,
    /// A policy or a rule matches nothing.
    MatchesNothing,
    /// Policies of equal priority overlap and disagree.
    PriorityTie,
    /// An Admin Accept or Pass opens Hard tenancy.
    OpensTenancy,
    /// Tenancy's Accept of the same tenant takes traffic from a Baseline Deny.
    SameTenantAccepted,
    /// A namespace is outside every tenant.
    NoTenant,
    /// Pods are cut off from DNS.
    NoDns,
    /// A named port resolves nowhere.
    UnresolvedPort,
}

impl Lint {
    /// Every one.
    pub const ALL: &[Self] = &[
        Self::Shadowed,
        Self::MatchesNothing,
        Self::PriorityTie,
        Self::OpensTenancy,
        Self::SameTenantAccepted,
        Self::NoTenant,
        Self::NoDns,
        Self::UnresolvedPort,
    ];

    /// Its stable name.
    pub fn code(self) -> &'static str {
        match self {
            Self::Shadowed => "shadowed-rule",
            Self::MatchesNothing => "matches-nothing",
            Self::PriorityTie => "priority-tie",
            Self::OpensTenancy => "opens-tenancy",
            Self::SameTenantAccepted => "same-tenant-accepted",
            Self::NoTenant => "no-tenant",
            Self::NoDns => "no-dns",
            Self::UnresolvedPort => "unresolved-port",
        }
    }
}

impl fmt::Display for Lint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code())
    }
}

/// What a lint holds against one object.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The lint.
    pub lint: Lint,
    /// The object, its place, the cause, and the example as help.
    pub diagnostic: Diagnostic,
    /// A connection that shows it, if there is one.
    pub example: Option<Example>,
}

/// A connection, in the words that [`Evaluator::connections`] takes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Example {
    /// A pod or an address.
    pub client: String,
    /// Likewise.
    pub server: String,
    /// The protocol and port.
    pub service: Service,
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.client.escape_debug(), self.server.escape_debug(), self.service)
    }
}

/// What these lints find, less what objects silence, in the order of the input.
pub fn findings(manifests: &Manifests, lints: &[Lint]) -> Vec<Finding> {
    let mut found = Findings::default();
    let (cluster, resolver) = dns::with_resolver(&manifests.cluster);
    let evaluator = Evaluator::new(&cluster);
    let (mut usage, mut catalog) = (usage::Usage::default(), Catalog::default());
    tenancy::outsiders(&manifests.cluster, &evaluator, &mut found);
    let needs_pods = lints.iter().any(|&it| it != Lint::NoTenant);
    for plane in needs_pods.then(|| reach::planes(&[(&cluster, &evaluator)])).iter().flatten() {
        let mut lanes =
            Lanes::new(&evaluator, plane.network, plane.classes.iter().map(|it| it.addresses[0]));
        let (borders, resolvers) = (
            tenancy::Borders::new(&cluster, &evaluator, &lanes),
            dns::Resolvers::new(plane, &mut lanes, resolver.as_ref(), &mut catalog),
        );
        let is_real = |lane: &usize| {
            plane.classes[*lane].pod.is_some_and(|pod| Some(pod) != resolver.as_ref())
        };
        for (lane, side) in (0..plane.classes.len())
            .filter(is_real)
            .flat_map(|lane| Side::ALL.map(|side| (lane, side)))
        {
            let (ladder, others) = (
                lanes.ladder(lane, side, &mut catalog),
                lanes.those(|it| plane.classes[lane].meets(&plane.classes[it])),
            );
            let mut subject = Subject {
                plane,
                lane,
                side,
                ladder,
                others,
                lanes: &mut lanes,
                catalog: &mut catalog,
            };
            usage.add(&mut subject);
            order::ties(&mut subject, &mut found);
            borders.check(&mut subject, &mut found);
            tenancy::overridden_denials(&mut subject, &mut found);
            resolvers.check(&mut subject, &mut found);
        }
    }
    usage.report(manifests, &evaluator, &mut found);

    let is_silenced = |it: &Finding| {
        manifests
            .ignored
            .iter()
            .any(|(key, code)| Some(key) == it.diagnostic.object.as_ref() && code == it.lint.code())
    };
    let mut findings = Vec::from_iter(
        found.0.into_values().filter(|it| lints.contains(&it.lint) && !is_silenced(it)),
    );
    findings.sort_by(|a, b| a.diagnostic.position.cmp(&b.diagnostic.position));
    findings
}

/// One for each lint, object and cause.
#[derive(Default)]
struct Findings(BTreeMap<(Lint, ObjectKey, String), Finding>);

impl Findings {
    fn add(
        &mut self,
        lint: Lint,
        (object, source): (&ObjectKey, &Source),
        message: String,
        example: Option<Example>,
    ) {
        self.0.entry((lint, object.clone(), message)).or_insert_with_key(|(.., message)| {
            let mut diagnostic =
                Diagnostic::warning(lint.code(), message).about(object.clone(), source);
            (diagnostic.severity, diagnostic.help) =
                (Severity::Finding, example.as_ref().map(|it| format!("for example, {it}")));
            Finding { lint, diagnostic, example }
        });
    }

    /// `cause` goes on from the rule's name.
    fn add_rule(
        &mut self,
        lint: Lint,
        rule: &RuleOrigin,
        cause: impl fmt::Display,
        example: Option<Example>,
    ) {
        self.add(
            lint,
            (&rule.policy, &rule.source),
            format!("{} {} {cause}", rule.side, rule.rule),
            example,
        );
    }
}

/// One side of one class of pods.
struct Subject<'s, 'e, 'a> {
    plane: &'s Plane<'a>,
    lane: usize,
    side: Side,
    ladder: Ladder<'a>,
    /// The lanes with which it can have a connection.
    others: fixedbitset::FixedBitSet,
    lanes: &'s mut Lanes<'e, 'a>,
    catalog: &'s mut Catalog,
}

impl Subject<'_, '_, '_> {
    fn example(&self, peer: usize, services: Id) -> Example {
        let (own, other) = (&self.plane.classes[self.lane], &self.plane.classes[peer]);
        let name = |class: &Class, pod: Option<&tenantflow_model::Pod>| match pod {
            Some(pod) => format!("{}/{}", pod.namespace, pod.name),
            None => class.addresses[0].iter().map(ToString::to_string).collect(),
        };
        let (own, other) = (
            name(own, own.pod),
            name(other, if own.pod == other.pod { other.twin.or(other.pod) } else { other.pod }),
        );
        let (client, server) = if self.side == Side::Egress { (own, other) } else { (other, own) };
        Example { client, server, service: self.catalog.get(services).example(self.plane.family) }
    }
}
