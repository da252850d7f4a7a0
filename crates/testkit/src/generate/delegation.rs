//! This module generates the delegated objects: AllowPolicies, DenyPolicies, TrafficTargets and their routes,
//! suspensions and budgets. They use the same few names, so a reference often resolves and
//! sometimes does not.

use std::time::{Duration, SystemTime};

use tenantflow_cluster::{
    AllowPolicy, DenyPolicy, FlowBudget, HttpMatch, HttpRouteGroup, Kind, Object, ObjectKey,
    PortRoute, ServiceAccount, Side, Suspension, TargetRule, TrafficTarget,
};

use super::Random;
use super::policy::{NAMES, deny_action, mode, network_rule};
use super::values::{ACCOUNTS, NAMESPACES, POD_LABELS, PORTS, selector};

const ROUTES: [&str; 2] = ["one", "two"];
const MATCHES: [&str; 2] = ["read", "write"];

/// An AllowPolicy.
pub fn allow_policy(rng: &mut Random) -> AllowPolicy {
    let mut policy =
        AllowPolicy::new(rng.pick(&NAMESPACES), rng.pick(&NAMES), selector(rng, POD_LABELS));
    [policy.egress, policy.ingress] =
        Side::ALL.map(|side| rng.several(0, 3, |rng| network_rule(rng, Kind::AllowPolicy, side)));
    policy.unreadable = rng.one_in(24);
    policy
}

/// A DenyPolicy.
pub fn deny_policy(rng: &mut Random) -> DenyPolicy {
    let mut policy =
        DenyPolicy::new(rng.pick(&NAMESPACES), rng.pick(&NAMES), selector(rng, POD_LABELS));
    [policy.egress, policy.ingress] =
        Side::ALL.map(|side| rng.several(0, 2, |rng| network_rule(rng, Kind::DenyPolicy, side)));
    (policy.mode, policy.deny) = (mode(rng, 3), deny_action(rng));
    policy.unreadable = rng.one_in(24);
    policy
}

/// A TrafficTarget, whose routes are often among those of a generated cluster.
pub fn traffic_target(rng: &mut Random) -> TrafficTarget {
    let account =
        |rng: &mut Random| ServiceAccount::new(rng.pick(&NAMESPACES), rng.pick(&ACCOUNTS));
    let mut target = TrafficTarget::new(rng.pick(&NAMES), account(rng));
    target.sources = rng.several(0, 14, account);
    target.rules = rng.several(1, 3, |rng| {
        let kind =
            rng.pick(&[Kind::TcpRoute, Kind::TcpRoute, Kind::UdpRoute, Kind::HttpRouteGroup]);
        let mut rule = TargetRule::new(kind, rng.pick(&ROUTES));
        rule.matches.extend(rng.one_in(4).then(|| rng.pick(&MATCHES).to_owned()));
        rule
    });
    target.deny = deny_action(rng);
    match rng.below(24) {
        21 => target.namespace = rng.pick(&NAMESPACES).to_owned(),
        22 => target.destination = None,
        23 => target.unreadable = true,
        _ => {}
    }
    target
}

/// Most of the routes that a namespace's targets name.
pub(super) fn routes(rng: &mut Random, namespace: &str) -> Vec<Object> {
    let mut routes = Vec::new();
    for name in ROUTES {
        for new in [PortRoute::tcp, PortRoute::udp] {
            let mut route = new(namespace, name, rng.several(0, 2, |rng| rng.pick(&PORTS)));
            route.match_name = rng.one_in(2).then(|| rng.pick(&MATCHES).to_owned());
            route.unreadable = rng.one_in(24);
            routes.push(route.into());
        }
        let mut group = HttpRouteGroup::new(namespace, name, rng.several(0, 2, http_match));
        group.unreadable = rng.one_in(24);
        routes.push(group.into());
    }
    routes.retain(|_| !rng.one_in(6));
    routes
}

fn http_match(rng: &mut Random) -> HttpMatch {
    let pattern =
        |rng: &mut Random, all: &[&str]| rng.pick(all).parse().expect("the list holds patterns");
    let mut wanted = HttpMatch::default();
    wanted.name = Some(rng.pick(&MATCHES).to_owned());
    wanted.path =
        rng.one_in(2).then(|| pattern(rng, &["/api", "/api/.*/x$", "/a|/metrics", "", "(?i)/API"]));
    wanted.methods = rng.several(0, 2, |rng| rng.pick(&["GET", "POST", "*"]).to_owned());
    wanted.headers = rng.several(0, 1, |rng| {
        (rng.pick(&["X-Team", "host"]).to_owned(), pattern(rng, &["red", "r.*|blue", ""]))
    });
    wanted
}

/// A suspension, whose target is often there.
pub(super) fn suspension(rng: &mut Random) -> Suspension {
    let kind = rng.pick(&[
        Kind::NetworkPolicy,
        Kind::NetworkPolicy,
        Kind::DenyPolicy,
        Kind::AllowPolicy,
        Kind::TrafficTarget,
    ]);
    suspension_of(rng, |rng| ObjectKey::namespaced(kind, rng.pick(&NAMESPACES), rng.pick(&NAMES)))
}

pub(super) fn suspension_of(
    rng: &mut Random,
    target: impl FnOnce(&mut Random) -> ObjectKey,
) -> Suspension {
    let mut suspension = Suspension::new(rng.pick(&NAMES), target(rng), "on-call", "an outage");
    suspension.until = time(rng);
    suspension.unreadable = rng.one_in(16);
    suspension
}

/// A time, or none, among the few at which generated suspensions end.
pub fn time(rng: &mut Random) -> Option<SystemTime> {
    let seconds = rng.pick(&[None, Some(10), Some(20), Some(30)]);
    seconds.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
}

/// A budget that some namespaces of a generated cluster exceed.
pub(super) fn budget(rng: &mut Random) -> FlowBudget {
    let flows = |rng: &mut Random| rng.pick(&[1000, 60, 25, 0]);
    let mut budget = FlowBudget::default();
    (budget.per_namespace, budget.per_tenant) = (flows(rng), 2 * flows(rng));
    budget
        .namespaces
        .extend(rng.several(0, 2, |rng| (rng.pick(&NAMESPACES).to_owned(), flows(rng))));
    if rng.one_in(3) {
        budget.tenants.insert("user=u1".parse().expect("it is a tenant"), flows(rng));
    }
    budget
}
