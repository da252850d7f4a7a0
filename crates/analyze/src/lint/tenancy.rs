//! These lints find holes in tenancy.
//!
//! They report namespaces that belong to no tenant, Admin rules that let one tenant reach another, and
//! Baseline Deny rules that tenancy's accept of the same tenant overrides.

use std::mem;

use fixedbitset::FixedBitSet;
use tenantflow_cluster::{
    Action, Cluster, Kind, Mode, Namespace, ObjectKey, Pod, Relation, RuleName, TenancyType, Tier,
};
use tenantflow_evaluate::Evaluator;

use super::{Findings, Lint, Subject};
use crate::reach::{Decisions, Endpoints};

/// How many further namespaces the finding `no-tenant` names.
const MOST_NAMED: usize = 20;

/// Reports the namespaces that no enforced definition governs, in one finding at the first of them.
pub(super) fn outsiders(
    cluster: &Cluster,
    evaluator: &Evaluator,
    is_exempt: impl Fn(&ObjectKey) -> bool,
    found: &mut Findings,
) {
    let enforced =
        Vec::from_iter(cluster.tenant_definitions().filter(|definition| match definition.mode {
            Mode::Enforce => definition.tenancy_type.is_some() || !definition.rules.is_empty(),
            Mode::Audit => false,
        }));
    let Some(first) = enforced.first() else { return };
    let key = |namespace: &Namespace| ObjectKey::new(Kind::Namespace, &namespace.name);
    let outsiders = Vec::from_iter(cluster.namespaces().filter(|namespace| {
        let name = namespace.name.as_str();
        // Every cluster has these.
        let is_system = name.starts_with("kube-")
            || name == "default" && cluster.objects_in(Kind::Pod, name).next().is_none();
        !is_system
            && !enforced.iter().any(|definition| evaluator.is_tenant_namespace(definition, name))
            && !is_exempt(&key(namespace))
    }));
    let [namespace, others @ ..] = &outsiders[..] else { return };
    let missing =
        Vec::from_iter(first.labels.iter().filter(|key| namespace.labels.get(key).is_none()));
    let mut message = format!(
        "it lacks the labels {missing:?}, so it is outside every tenant and tenancy does not govern its pods"
    );
    if !others.is_empty() {
        let names = Vec::from_iter(others.iter().take(MOST_NAMED).map(|other| &other.name));
        let among = if others.len() > MOST_NAMED { ", beginning with" } else { ":" };
        message += &format!(". The same holds for {} more{among} {names:?}", others.len());
    }
    found.add(Lint::NoTenant, &key(namespace), &namespace.source, &message);
}

/// Each Hard definition's name, and the endpoints of its tenants. The platform's own namespaces are not
/// among those, since tenants need exceptions to reach them.
pub(super) struct HardTenancies<'a>(Vec<(&'a str, FixedBitSet)>);

impl<'a> HardTenancies<'a> {
    pub fn new(cluster: &'a Cluster, evaluator: &Evaluator, endpoints: &Endpoints) -> Self {
        let hard =
            cluster.tenant_definitions().filter_map(|definition| match definition.tenancy_type? {
                TenancyType::Soft => None,
                TenancyType::Hard => {
                    let is_tenant =
                        |pod: &Pod| evaluator.is_tenant_namespace(definition, &pod.namespace);
                    let tenants =
                        endpoints.filter(|index| endpoints.pod(index).is_some_and(is_tenant));
                    Some((definition.name.as_str(), tenants))
                }
            });
        Self(hard.collect())
    }

    /// Reports the rules that let another tenant through ahead of Hard tenancy's deny.
    pub fn check(&self, subject: &mut Subject, found: &mut Findings) {
        let side = &subject.rules;
        for deny in &side.terms {
            let origin = &side.rules[deny.rule].origin;
            let is_hard_deny =
                origin.tier == Tier::Admin && origin.rule == RuleName::Tenancy(Relation::NotSame);
            let definition =
                self.0.iter().find(|(name, _)| is_hard_deny && *name == origin.policy.name);
            let Some((_, tenants)) = definition else { continue };
            let others = &*deny.peers & tenants;
            let decisions = Decisions::before(side, deny.rule, &others, subject.sets);
            let mut seen = vec![false; side.rules.len()];
            for peer in others.ones() {
                for (rule, services) in decisions.hits(peer) {
                    let verb = match side.action(rule) {
                        Action::Accept => "accepts",
                        Action::Pass => "passes",
                        Action::Deny => continue,
                    };
                    if !mem::replace(&mut seen[rule], true) {
                        let cause =
                            format!("{verb} other tenants ahead of the Hard {}", origin.policy);
                        let example = Some(subject.example(peer, services));
                        found.add_rule(
                            Lint::OpensTenancy,
                            &side.rules[rule].origin,
                            &cause,
                            example,
                        );
                    }
                }
            }
        }
    }
}

/// Reports the Baseline Deny rules that would decide a connection, but for tenancy's Accept ahead of them.
pub(super) fn overridden_denials(subject: &mut Subject, found: &mut Findings) {
    let side = &subject.rules;
    let origin = |rule: usize| &side.rules[rule].origin;
    let is_accept = |rule| origin(rule).rule == RuleName::Tenancy(Relation::Same);
    let is_denial = |rule| {
        origin(rule).tier == Tier::Baseline
            && side.denies(rule)
            && !matches!(origin(rule).rule, RuleName::Tenancy(_))
    };
    if !side.terms.iter().any(|term| is_denial(term.rule)) {
        return;
    }
    let mut without = side.clone();
    without.terms.retain(|term| !is_accept(term.rule));
    for accept in side.terms.iter().filter(|term| is_accept(term.rule)) {
        let same = &*accept.peers & &subject.others;
        let decisions = Decisions::new(&without, &same, subject.sets);
        let definition = &origin(accept.rule).policy;
        let cause =
            format!("would deny traffic within a tenant, but {definition} accepts that first");
        let mut seen = vec![false; side.rules.len()];
        for peer in same.ones() {
            for (rule, services) in decisions.hits(peer) {
                if is_denial(rule) && !mem::replace(&mut seen[rule], true) {
                    let example = Some(subject.example(peer, services));
                    found.add_rule(Lint::SameTenantAccepted, origin(rule), &cause, example);
                }
            }
        }
    }
}
