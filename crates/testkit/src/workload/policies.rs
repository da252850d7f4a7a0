//! This module builds the policies of each shape. They select by the labels that the inventory
//! gives its namespaces and pods.

use fastrand::Rng;
use tenantflow_cluster::OneOf::{Any, Only};
use tenantflow_cluster::Side::{Egress, Ingress};
use tenantflow_cluster::{
    Action, Cidr, ClusterPeer, ClusterPolicy, ClusterRule, IpBlock, NAME_LABEL, NetworkPeer,
    NetworkPolicy, NetworkRule, Object, OneOf, Operator, Placement, PortMatch, PortRange, Priority,
    Protocol, Requirement, Selector, Subject, TenancyType, TenantDefinition,
};

use super::inventory::{
    API, APPS, App, CACHE, DB, DNS, EDGE, GROUPS, MONITORING, ORG, SystemApp, WEB, WORKER, pick,
};

/// Which app of a namespace calls which.
const CALLS: [(App, App); 6] =
    [(WEB, API), (API, WORKER), (API, CACHE), (API, DB), (WORKER, CACHE), (WORKER, DB)];

pub(super) fn tenants() -> [Object; 2] {
    let accept = |(namespace, app): SystemApp, ports| {
        let peer = ClusterPeer::Pods { namespaces: named(namespace), pods: replicas(app) };
        ClusterRule::new(Action::Accept, [peer], ports)
    };
    let platform = admin_policy("platform", 0, Subject::namespaces(Selector::all()))
        .with_rule(Ingress, accept(MONITORING, Any))
        .with_rule(Egress, accept(DNS, dns_ports()));
    let definition = TenantDefinition::new("default", ["tenant"]).with_type(TenancyType::Hard);
    [definition.into(), platform.into()]
}

pub(super) fn apps(rng: &mut Rng, namespace: &str) -> Vec<NetworkPolicy> {
    let policy = |name: &str, pods, ingress: Vec<NetworkRule>, egress: Vec<NetworkRule>| {
        let policy = NetworkPolicy::new(namespace, name, pods);
        policy.isolating(Ingress, ingress).isolating(Egress, egress)
    };
    let rule = |peer, ports| NetworkRule::new(Only(vec![peer]), ports);
    let peer = |namespaces, app| NetworkPeer::Pods { namespaces, pods: replicas(app) };
    let system = |(namespace, app): SystemApp| peer(Some(named(namespace)), app);

    let (scrape, resolve) = (rule(system(MONITORING), tcp([9100])), rule(system(DNS), dns_ports()));
    let mut policies = vec![
        policy("default-deny", Selector::all(), vec![], vec![]),
        policy("platform", Selector::all(), vec![scrape], vec![resolve]),
    ];
    for app in APPS {
        let (mut callers, mut egress) = (Vec::new(), Vec::new());
        for (caller, callee) in CALLS {
            if callee == app {
                callers.push(peer(None, caller));
            } else if caller == app {
                egress.push(rule(peer(None, callee), tcp([callee.port])));
            }
        }
        if app == WEB {
            callers.push(system(EDGE));
        } else if app == API {
            callers.push(peer(Some(Selector::matching([ORG.any_label(rng)])), WEB));
            egress.push(rule(internet(), tcp([443])));
        }
        let ingress = NetworkRule::new(Only(callers), tcp([app.port]));
        policies.push(policy(app.name, replicas(app), vec![ingress], egress));
    }
    policies
}

pub(super) fn admin(rng: &mut Rng) -> Vec<ClusterPolicy> {
    let mut policies = Vec::new();
    for index in 0..50 {
        let (namespaces, pods) = broad_selectors(rng);
        let subject = Subject::Pods { namespaces, pods };
        let mut policy = admin_policy(&format!("admin-{index}"), 10 + index, subject);
        policy.ingress = (0..5).map(|_| broad_rule(rng)).collect();
        policy.egress = (0..5).map(|_| broad_rule(rng)).collect();
        policies.push(policy);
    }
    let has_tenant = Requirement { key: "tenant".into(), operator: Operator::Exists };
    let subject = Subject::namespaces(Selector::from_iter([has_tenant]));
    let deny = ClusterRule::new(Action::Deny, [ClusterPeer::namespaces(Selector::all())], Any);
    let baseline = ClusterPolicy::new("default", Placement::BaselineAdmin, subject);
    policies.push(baseline.with_rule(Ingress, deny));
    policies
}

pub(super) fn largest() -> impl Iterator<Item = ClusterPolicy> {
    const PORTS: usize = u16::MAX as usize;
    let rule = |place: usize| {
        // Once the ports repeat, the peers widen, so that no rule hides a later one.
        let peers =
            if place < PORTS { Selector::matching([ORG.label(place)]) } else { Selector::all() };
        let action = [Action::Accept, Action::Deny][place % 2];
        ClusterRule::new(
            action,
            [ClusterPeer::namespaces(peers)],
            tcp([(place % PORTS) as u16 + 1]),
        )
    };
    (0..=Priority::LAST.get()).map(move |index| {
        let subject = Subject::namespaces(Selector::all());
        let mut policy = admin_policy(&format!("admin-{index}"), index, subject);
        policy.ingress = (usize::from(index) * 100..).take(100).map(rule).collect();
        policy.egress = policy.ingress.clone();
        policy
    })
}

/// Selectors for a group of namespaces and, half of the time, for one app in them.
fn broad_selectors(rng: &mut Rng) -> (Selector, Selector) {
    let namespaces = Selector::matching([pick(rng, &GROUPS).any_label(rng)]);
    (namespaces, if rng.bool() { replicas(pick(rng, &APPS)) } else { Selector::all() })
}

fn broad_rule(rng: &mut Rng) -> ClusterRule {
    let action = pick(rng, &[Action::Accept, Action::Deny, Action::Deny, Action::Pass]);
    let (namespaces, pods) = broad_selectors(rng);
    let ports = if rng.u8(..5) == 0 {
        let first = rng.u16(1024..30_000);
        let range = PortRange::new(first, first + rng.u16(1..1000)).expect("the range ascends");
        Only(vec![PortMatch::Range(Protocol::Tcp, range)])
    } else {
        let mut apps = APPS;
        rng.shuffle(&mut apps);
        tcp([apps[0].port, apps[1].port])
    };
    ClusterRule::new(action, [ClusterPeer::Pods { namespaces, pods }], ports)
}

fn admin_policy(name: &str, priority: u16, subject: Subject) -> ClusterPolicy {
    let priority = Priority::new(priority.into()).expect("the priority is in range");
    ClusterPolicy::new(name, Placement::Admin(priority), subject)
}

fn named(namespace: &str) -> Selector {
    Selector::matching([(NAME_LABEL, namespace)])
}

fn replicas(app: App) -> Selector {
    Selector::matching([("app", app.name)])
}

fn internet() -> NetworkPeer {
    let cidr = |text: &str| text.parse::<Cidr>().expect("a valid prefix");
    let except = vec![cidr("10.0.0.0/8"), cidr("172.16.0.0/12")];
    NetworkPeer::IpBlock(IpBlock { cidr: cidr("0.0.0.0/0"), except })
}

fn tcp<const N: usize>(ports: [u16; N]) -> OneOf<PortMatch> {
    Only(ports.map(|port| PortMatch::Range(Protocol::Tcp, port.into())).into())
}

fn dns_ports() -> OneOf<PortMatch> {
    let (_, App { port, .. }) = DNS;
    Only([Protocol::Udp, Protocol::Tcp].map(|over| PortMatch::Range(over, port.into())).into())
}
