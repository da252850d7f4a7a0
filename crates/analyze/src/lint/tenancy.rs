//! Holes in tenancy.

use fixedbitset::FixedBitSet;
use tenantflow_evaluate::{Evaluator, Rung};
use tenantflow_model::{
    Action, Cluster, Kind, Mode, ObjectKey, Relation, RuleName, TenancyType, Tier,
};

use super::{Findings, Lint, Subject};
use crate::reach::{Fan, Ladder, Lanes};

pub(super) fn outsiders<'a>(cluster: &'a Cluster, evaluator: &Evaluator<'a>, found: &mut Findings) {
    let imposing = cluster.tenant_definitions().filter(|it| {
        it.mode == Mode::Enforce && (it.tenancy_type.is_some() || !it.rules.is_empty())
    });
    let definitions = Vec::from_iter(imposing);
    let Some(first) = definitions.first() else { return };
    for namespace in cluster.namespaces() {
        let name = namespace.name.as_str();
        // Every cluster has these.
        let is_system = name.starts_with("kube-")
            || name == "default" && cluster.objects_in(Kind::Pod, name).next().is_none();
        if !is_system && !definitions.iter().any(|it| evaluator.is_tenant_namespace(it, name)) {
            let missing =
                Vec::from_iter(first.labels.iter().filter(|it| namespace.labels.get(it).is_none()));
            let message = format!(
                "it lacks the labels {missing:?}, so it is outside every tenant and tenancy does not govern its pods"
            );
            found.add(
                Lint::NoTenant,
                (&ObjectKey::new(Kind::Namespace, name), &namespace.source),
                message,
                None,
            );
        }
    }
}

/// Each Hard definition's name, and the lanes of its tenants. The platform's own namespaces, which
/// tenants must be let reach, are not among those.
pub(super) struct Borders<'a>(Vec<(&'a str, FixedBitSet)>);

impl<'a> Borders<'a> {
    pub fn new(cluster: &'a Cluster, evaluator: &Evaluator<'a>, lanes: &Lanes<'_, 'a>) -> Self {
        let hard =
            cluster.tenant_definitions().filter(|it| it.tenancy_type == Some(TenancyType::Hard));
        let tenants = |definition| {
            lanes.those(|lane| {
                lanes
                    .pod(lane)
                    .is_some_and(|it| evaluator.is_tenant_namespace(definition, &it.namespace))
            })
        };
        Self(hard.map(|it| (it.name.as_str(), tenants(it))).collect())
    }

    pub fn check(&self, subject: &mut Subject, found: &mut Findings) {
        let rungs = &subject.ladder.rungs;
        for border in &subject.ladder.terms {
            let origin = &rungs[border.rung].origin;
            let is_border =
                (origin.tier, &origin.rule) == (Tier::Admin, &RuleName::Tenancy(Relation::NotSame));
            let Some((_, tenants)) =
                self.0.iter().find(|it| is_border && it.0 == origin.policy.name)
            else {
                continue;
            };
            let strangers = &*border.peers & tenants;
            let (fan, mut seen) = (
                Fan::until(&subject.ladder, border.rung, &strangers, subject.catalog),
                vec![false; rungs.len()],
            );
            for (peer, (rung, services)) in
                strangers.ones().flat_map(|peer| fan.hits(peer).map(move |hit| (peer, hit)))
            {
                if rungs[rung].action != Action::Deny && !std::mem::replace(&mut seen[rung], true) {
                    let verb =
                        if rungs[rung].action == Action::Pass { "passes" } else { "accepts" };
                    let cause = format!("{verb} other tenants ahead of the Hard {}", origin.policy);
                    found.add_rule(
                        Lint::OpensTenancy,
                        &rungs[rung].origin,
                        cause,
                        Some(subject.example(peer, services)),
                    );
                }
            }
        }
    }
}

/// The Baseline Deny rules that would decide a connection, but for tenancy's Accept ahead of them.
pub(super) fn overridden_denials(subject: &mut Subject, found: &mut Findings) {
    let Ladder { rungs, terms } = &subject.ladder;
    let is_accept = |rung: usize| rungs[rung].origin.rule == RuleName::Tenancy(Relation::Same);
    let is_denial = |rung: usize| {
        let Rung { origin, action, .. } = &rungs[rung];
        (origin.tier, *action) == (Tier::Baseline, Action::Deny)
            && !matches!(origin.rule, RuleName::Tenancy(_))
    };
    if !terms.iter().any(|term| is_denial(term.rung)) {
        return;
    }
    let others = terms.iter().filter(|term| !is_accept(term.rung));
    let without = Ladder { rungs: rungs.clone(), terms: others.cloned().collect() };
    for accept in terms.iter().filter(|term| is_accept(term.rung)) {
        let same = &*accept.peers & &subject.others;
        let fan = Fan::new(&without, &same, subject.catalog);
        let mut seen = vec![false; rungs.len()];
        for peer in same.ones() {
            for (rung, services) in fan.hits(peer).filter(|&(rung, _)| is_denial(rung)) {
                if std::mem::replace(&mut seen[rung], true) {
                    continue;
                }
                let definition = &rungs[accept.rung].origin.policy;
                let cause = format!(
                    "would deny traffic within a tenant, but {definition} accepts that first"
                );
                let example = Some(subject.example(peer, services));
                found.add_rule(Lint::SameTenantAccepted, &rungs[rung].origin, cause, example);
            }
        }
    }
}
