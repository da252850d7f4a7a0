//! The two tiers that a namespace owns.

use crate::matching::{Question, any_of, selects_pod};
use crate::tiers::Audit;
use crate::{Evaluator, Outcome, Service, Step};
use tenantflow_model::{
    Account, Action, BudgetStatus, Cluster, Kind, Mode, NetworkRule, Object, ObjectKey, Pod,
    Protocol, RuleName, RuleOrigin, Side, Source, Suspension, TargetRule, Tier, TrafficTarget,
};

/// The policies of one namespace that count, by kind and then name.
#[derive(Debug)]
pub(crate) struct Policies<'a> {
    pub(crate) all: Vec<&'a Object>,
    /// The one to cut, if they are over their budget.
    pub(crate) excess: Option<&'a Object>,
}

impl<'a> Policies<'a> {
    pub(crate) fn new(account: &Account, cluster: &'a Cluster) -> Self {
        let counting = account.charges().filter(|it| account.counts(it.0));
        let excess = account.costliest().filter(|_| account.status() == BudgetStatus::Over);
        let all = counting.filter_map(|it| cluster.get(it.0)).collect();
        Self { all, excess: excess.and_then(|it| cluster.get(it.0)) }
    }
}

/// Whether a policy of the pod's namespace has a say on this side of it.
pub(crate) fn governs(policy: &Object, pod: &Pod, side: Side) -> bool {
    match policy {
        Object::DenyPolicy(it) => {
            (it.unreadable || !it.rules(side).is_empty()) && selects_pod(&it.pod_selector, pod)
        }
        Object::NetworkPolicy(it) => {
            (it.unreadable || it.rules(side).is_some()) && selects_pod(&it.pod_selector, pod)
        }
        Object::TrafficTarget(it) => {
            (!it.is_readable() || side == Side::Ingress)
                && it.destination.as_ref().is_none_or(|it| it.name == pod.account())
        }
        _ => false,
    }
}

pub(crate) fn is_source(target: &TrafficTarget, pod: &Pod) -> bool {
    let is_its = |it: &tenantflow_model::ServiceAccount| {
        it.namespace == pod.namespace && it.name == pod.account()
    };
    target.is_readable() && target.sources.iter().any(is_its)
}

pub(crate) fn origin(policy: &Object, side: Side, rule: RuleName, source: &Source) -> RuleOrigin {
    let denies = matches!(policy, Object::DenyPolicy(_)) && rule != RuleName::OverBudget;
    let action = match rule {
        RuleName::Listed { .. } if !denies => Action::Accept,
        _ => Action::Deny,
    };
    let tier = if denies { Tier::Deny } else { Tier::Namespace };
    let audit = (policy.mode() == Mode::Audit).then_some(action);
    RuleOrigin { audit, ..RuleOrigin::new(policy.key(), side, tier, rule, source.clone()) }
}

impl<'a> Evaluator<'a> {
    /// The suspensions in force whose targets would have a say on this side of a pod.
    pub fn suspensions(&self, pod: &ObjectKey, side: Side) -> Vec<&'a Suspension> {
        let Some(Object::Pod(pod)) = self.cluster.get(pod) else { return Vec::new() };
        let bears = |it: &&Suspension| {
            it.target.namespace.as_ref() == Some(&pod.namespace)
                && self.cluster.get(&it.target).is_some_and(|policy| governs(policy, pod, side))
        };
        self.cluster.suspensions_in_force().filter(bears).collect()
    }
}

impl<'a> Question<'_, 'a> {
    fn policies(&self) -> Option<&Policies<'a>> {
        self.evaluator.policies.get(&self.subject.namespace)
    }

    fn governing(&self, mode: Mode) -> impl Iterator<Item = &'a Object> {
        let all = self.policies().into_iter().flat_map(|it| it.all.iter().copied());
        all.filter(move |it| it.mode() == mode && governs(it, self.subject, self.side))
    }

    fn first_rule(&self, policy: &Object, rules: &[NetworkRule]) -> Option<RuleOrigin> {
        let (index, rule) = rules.iter().enumerate().find(|(_, rule)| {
            self.ports(&rule.ports) && any_of(&rule.peers, |peer| self.network_peer(peer))
        })?;
        let name = rule.name.clone().filter(|_| matches!(policy, Object::DenyPolicy(_)));
        Some(origin(policy, self.side, RuleName::Listed { index, name }, &rule.source))
    }

    pub(crate) fn deny_policies(&self, mode: Mode) -> Outcome {
        let fits = self.policies().is_some_and(|it| it.excess.is_none());
        let hit = self.governing(mode).filter(|_| fits).find_map(|policy| match policy {
            Object::DenyPolicy(it) if it.unreadable => {
                Some(origin(policy, self.side, RuleName::Unreadable, &it.source))
            }
            Object::DenyPolicy(it) => self.first_rule(policy, it.rules(self.side)),
            _ => None,
        });
        hit.map_or(Outcome::NoMatch, Outcome::Deny)
    }

    /// What the tier does, and what audited policies would change in that.
    pub(crate) fn isolating_policies(&self) -> (Outcome, Outcome) {
        if let Some(excess) = self.policies().and_then(|it| it.excess) {
            let over = |_| vec![origin(excess, self.side, RuleName::OverBudget, excess.source())];
            let isolated = self.governing(Mode::Enforce).next().map(over);
            return (isolated.map_or(Outcome::NoMatch, Outcome::Isolated), Outcome::NoMatch);
        }
        match (self.isolation(Mode::Enforce), self.isolation(Mode::Audit)) {
            (it @ Outcome::Accept(_), _) | (it @ Outcome::Isolated(_), Outcome::Isolated(_)) => {
                (it, Outcome::NoMatch)
            }
            both => both,
        }
    }

    /// The Namespace tier's step for a hairpin, which isolation accepts.
    pub(crate) fn hairpin(&self, audit: &mut Audit) -> Step {
        let before = *audit;
        let mut step = self.walk(Tier::Namespace, audit);
        if let Outcome::Isolated(policies) = &step.outcome
            && let Some(first) = policies.first()
        {
            step.outcome = Outcome::Accept(first.clone());
        }
        if step.audited.take_if(|audited| audited.denies()).is_some() {
            *audit = before;
        }
        step
    }

    fn isolation(&self, mode: Mode) -> Outcome {
        let mut isolating = Vec::new();
        for policy in self.governing(mode) {
            let accepting = match policy {
                Object::NetworkPolicy(it) => {
                    let rules = it.rules(self.side).filter(|_| !it.unreadable);
                    self.first_rule(policy, rules.unwrap_or_default())
                }
                Object::TrafficTarget(it) => self.first_route(policy, it),
                _ => continue,
            };
            match accepting {
                Some(rule) => return Outcome::Accept(rule),
                None => {
                    isolating.push(origin(policy, self.side, RuleName::Isolation, policy.source()))
                }
            }
        }
        if isolating.is_empty() { Outcome::NoMatch } else { Outcome::Isolated(isolating) }
    }

    fn first_route(&self, policy: &Object, target: &TrafficTarget) -> Option<RuleOrigin> {
        self.peer.pod().filter(|pod| is_source(target, pod))?;
        let Service::Port(protocol, port) = self.service else { return None };
        let admits = |(_, _, own, ports): &Route<'_>| {
            *own == protocol && (ports.is_empty() || ports.contains(&port))
        };
        let (index, rule, ..) =
            routes(target, self.subject, self.evaluator.cluster).find(admits)?;
        let name = RuleName::Listed { index, name: Some(rule.name.clone()) };
        Some(origin(policy, self.side, name, &rule.source))
    }
}

/// A rule's index, the rule, and the ports that it admits: all, if none is listed.
type Route<'a> = (usize, &'a TargetRule, Protocol, &'a [u16]);

/// The rules of a TrafficTarget that admit anything to this pod.
pub(crate) fn routes<'a>(
    target: &'a TrafficTarget,
    server: &Pod,
    cluster: &'a Cluster,
) -> impl Iterator<Item = Route<'a>> + use<'a> {
    let has_http =
        move |rule: &TargetRule| !rule.http_matches(cluster, &target.namespace).is_empty();
    let takes_tcp = !target.names(Kind::HttpRouteGroup)
        || server.has_proxy && target.rules.iter().any(has_http);
    target.rules.iter().enumerate().filter_map(move |(index, rule)| {
        let (protocol, ports) = match rule.port_route(cluster, &target.namespace) {
            Some(route) => (route.protocol(), &route.ports[..]),
            None if !target.names(Kind::TcpRoute) && has_http(rule) => (Protocol::Tcp, &[][..]),
            None => return None,
        };
        (takes_tcp || protocol != Protocol::Tcp).then_some((index, rule, protocol, ports))
    })
}
