//! Lowers TrafficTarget. Each route that admits something becomes an Accept, and one Deny isolates
//! the destination's ingress. A route with HTTP rules accepts only for pods that have a proxy to
//! enforce them.

use tenantflow_cluster::{
    Action, Cluster, Kind, OneOf, PortMatch, PortRange, Protocol, RuleName, Selector,
    ServiceAccount, Side, TargetRule, TrafficTarget,
};

use super::place::own_rule;
use crate::rules::rule::{Lowered, Peer, Rule};
use crate::rules::select::{Condition, Conditions, Key};
use crate::rules::symbol::Symbols;

pub(super) fn lower(target: &TrafficTarget, cluster: &Cluster, symbols: &mut Symbols) -> Lowered {
    let subject = subject(target, symbols);
    let isolation = |side| own_rule(side, Action::Deny, RuleName::Isolation, &target.source);
    if !target.is_readable() {
        return (subject, Side::ALL.map(isolation).into());
    }
    let peers =
        Vec::from_iter(target.sources.iter().map(|source| Peer::Pods(pods_of(source, symbols))));
    let has_requests =
        |rule: &TargetRule| !rule.http_matches(cluster, &target.namespace).is_empty();
    let is_http = target.names(Kind::HttpRouteGroup);
    let is_any_port = !target.names(Kind::TcpRoute);
    let admits_requests = target.rules.iter().any(has_requests);
    let accept = |(index, rule): (usize, &TargetRule)| {
        let (protocol, ports) = match rule.port_route(cluster, &target.namespace) {
            Some(route) => (route.protocol(), &route.ports[..]),
            None if is_any_port && has_requests(rule) => (Protocol::Tcp, &[][..]),
            None => return None,
        };
        let needs_proxy = is_http && protocol == Protocol::Tcp;
        let ranges =
            ports.iter().map(|&port| port.into()).chain(ports.is_empty().then_some(PortRange::ALL));
        let name = RuleName::Listed { index, name: Some(rule.name.clone()) };
        (admits_requests || !needs_proxy).then(|| Rule {
            only: needs_proxy.then_some(Condition::Exists(Key::Proxy)),
            peers: OneOf::Only(peers.clone()),
            services: OneOf::Only(ranges.map(|ports| PortMatch::Range(protocol, ports)).collect()),
            ..own_rule(Side::Ingress, Action::Accept, name, &rule.source)
        })
    };
    let rules = target.rules.iter().enumerate().filter_map(accept);
    (subject, rules.chain([isolation(Side::Ingress)]).collect())
}

pub(super) fn subject(target: &TrafficTarget, symbols: &mut Symbols) -> Conditions {
    match &target.destination {
        Some(account) => pods_of(account, symbols),
        None => Conditions::in_namespace(&target.namespace, &Selector::all(), symbols),
    }
}

fn pods_of(account: &ServiceAccount, symbols: &mut Symbols) -> Conditions {
    let namespace = Conditions::in_namespace(&account.namespace, &Selector::all(), symbols);
    namespace.and(Condition::account(&account.name, symbols))
}
