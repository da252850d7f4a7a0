//! Endpoints, hints, external addresses and budgets, with no switch.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde_json::{Value, json};
use tenantflow::model::{Cluster, FlowBudget, Labels, Namespace, Node, TenantDefinition};

use super::claims::{Claim, MOST_ROUTES, Target};
use super::watch::SERVICE_NAME;
use super::{Listener, Services};
use crate::agent::tunnels::Nodes;
use tenantflow::kube::{Manifest, Name};

const ADDRESS: Listener = Listener::Address(IpAddr::V4(Ipv4Addr::new(10, 96, 0, 9)));

struct Proxy {
    services: Services,
    nodes: Nodes,
    cluster: Cluster,
}

fn name(text: &str) -> Name {
    let (namespace, name) = text.split_once('/').unwrap();
    (namespace.into(), name.into())
}

fn manifest(object: Value) -> Manifest {
    Manifest::parse(&object.to_string()).unwrap()
}

fn ports(count: u16) -> Value {
    let port = |number| json!({"name": format!("p{number}"), "protocol": "UDP", "port": number});
    Value::from_iter((1..=count).map(port))
}

fn ready(count: u32) -> Value {
    Value::from_iter(
        (0..count).map(|at| json!({"addresses": [Ipv4Addr::from_bits(10 << 24 | at)]})),
    )
}

impl Proxy {
    fn on(node: &str) -> Self {
        let mut nodes = Nodes::new(node);
        let mut own = Node::new(node, []);
        own.labels = Labels::from_iter([("topology.kubernetes.io/zone", "east")]);
        nodes.put(own, &manifest(json!({"metadata": {}})));
        let services = Services::new(node, &["10.96.0.0/24".parse().unwrap()]);
        Self { services, nodes, cluster: Cluster::default() }
    }

    fn service(&mut self, service: &str, created: &str, spec: Value) {
        let object = json!({"metadata": {"creationTimestamp": created}, "spec": spec});
        self.services.set_service(name(service), Some(&manifest(object)));
    }

    fn slice(&mut self, service: &str, address_type: &str, ports: Value, endpoints: Value) {
        let object = json!({
            "metadata": {"labels": {SERVICE_NAME: name(service).1}},
            "addressType": address_type, "ports": ports, "endpoints": endpoints,
        });
        self.services.set_slice(name(service), Some(&manifest(object)));
    }

    /// Those that the first port of a ClusterIP uses.
    fn endpoints(&mut self, listener: Listener) -> Vec<String> {
        self.services.settle(&self.cluster, &self.nodes);
        let claims = self.services.claims(listener);
        let Some((_, claim)) = claims.first() else { return Vec::new() };
        let Target::Balancer { id, .. } = claim.frontends[0].target else { return Vec::new() };
        let balancer = &claim.balancers.as_ref().unwrap()[usize::from(id.is_local)];
        balancer.endpoints.iter().map(SocketAddr::to_string).collect()
    }

    /// How many frontends and endpoints a namespace has.
    fn size(&mut self, namespace: &str) -> usize {
        self.services.settle(&self.cluster, &self.nodes);
        let claims =
            self.services.owners_in(namespace).flat_map(|(_, owner)| owner.claims.values());
        let size = |claim: &Claim| {
            let balancers = claim.balancers.iter().flatten();
            claim.frontends.len()
                + balancers.map(|balancer| balancer.endpoints.len()).sum::<usize>()
        };
        claims.map(size).sum()
    }
}

#[test]
fn endpoints_are_bounded_and_never_names() {
    let mut proxy = Proxy::on("here");
    proxy.service("shop/dns", "1", json!({"clusterIPs": ["10.96.0.9"], "ports": ports(1)}));
    for (address_type, expected) in [("FQDN", 0), ("IPv4", MOST_ROUTES)] {
        proxy.slice("shop/dns", address_type, ports(1), ready(9000));
        assert_eq!(proxy.endpoints(ADDRESS).len(), expected);
    }
}

#[test]
fn ready_endpoints_are_preferred_to_draining_ones() {
    let mut proxy = Proxy::on("here");
    let endpoints = json!([
        {"addresses": ["10.0.0.1"], "nodeName": "there"},
        {"addresses": ["fd00::1"], "nodeName": "there"},
        {"addresses": ["10.0.0.2"], "nodeName": "here", "conditions": {"ready": false}},
        {"addresses": ["10.0.0.3"], "nodeName": "here", "conditions": {"ready": false, "terminating": true}},
    ]);
    let targets = json!([{"name": "other", "protocol": "UDP", "port": 1}, {"name": "p1", "protocol": "UDP", "port": 5353}]);
    proxy.slice("shop/dns", "IPv4", targets, endpoints);
    let spec = |policy| json!({"clusterIPs": ["10.96.0.9"], "ports": ports(1), "internalTrafficPolicy": policy});
    for (policy, endpoint) in [("Cluster", "10.0.0.1:5353"), ("Local", "10.0.0.3:5353")] {
        proxy.service("shop/dns", "1", spec(policy));
        assert_eq!(proxy.endpoints(ADDRESS), [endpoint]);
    }

    // A list shows the next holder of an address before it shows that the last has gone.
    proxy.service("shop/next", "2", spec("Cluster"));
    proxy.slice("shop/next", "IPv4", ports(1), ready(1));
    assert_eq!(proxy.endpoints(ADDRESS), ["10.0.0.0:1"]);
    proxy.services.set_service(name("shop/dns"), None);
    assert_eq!(proxy.endpoints(ADDRESS), ["10.0.0.0:1"]);
}

#[test]
fn hints_count_if_all_ready_endpoints_have_them_and_some_are_for_this_node() {
    let mut proxy = Proxy::on("here");
    proxy.service("shop/dns", "1", json!({"clusterIPs": ["10.96.0.9"], "ports": ports(1)}));
    let hint = |zone: &str, node: &str| {
        let list = |name: &str| Value::from_iter((!name.is_empty()).then(|| json!({"name": name})));
        json!({"forZones": list(zone), "forNodes": list(node)})
    };
    for (hints, expected) in [
        ([hint("east", ""), hint("east", ""), hint("west", "")], &[0, 1][..]),
        ([hint("east", "there"), hint("east", "here"), hint("west", "far")], &[1]),
        ([hint("east", "there"), hint("west", "far"), hint("west", "far")], &[0]),
        ([hint("east", "here"), hint("west", "far"), hint("", "")], &[0, 1, 2]),
        ([hint("west", ""), hint("west", ""), hint("north", "")], &[0, 1, 2]),
    ] {
        let mut endpoints = ready(3);
        for (index, hints) in hints.into_iter().enumerate() {
            endpoints[index]["hints"] = hints;
        }
        proxy.slice("shop/dns", "IPv4", ports(1), endpoints);
        let expected = Vec::from_iter(expected.iter().map(|last| format!("10.0.0.{last}:1")));
        assert_eq!(proxy.endpoints(ADDRESS), expected);
    }
}

#[test]
fn an_external_address_is_the_oldest_services_and_never_a_pods_or_a_cluster_ip() {
    let mut proxy = Proxy::on("here");
    let external = ["192.0.2.1", "10.244.0.5", "10.96.0.9", "10.96.0.77"];
    proxy.service("shop/db", "2", json!({"clusterIPs": ["10.96.0.9"], "ports": ports(1)}));
    for (service, created, address) in
        [("blog/new", "3", "10.96.0.3"), ("blog/old", "1", "10.96.0.4")]
    {
        let spec = json!({"clusterIPs": [address], "ports": ports(1), "externalIPs": external});
        proxy.service(service, created, spec);
    }
    proxy.services.set_reserved(vec!["10.244.0.0/24".parse().unwrap()]);
    proxy.services.settle(&proxy.cluster, &proxy.nodes);
    let winners = external.map(|address| {
        let ranked = proxy.services.ranked(Listener::Address(address.parse().unwrap()));
        ranked.first().map(|key| &*key.0.1)
    });
    assert_eq!(winners, [Some("old"), None, Some("db"), None]);
}

#[test]
fn past_its_budget_a_namespace_uses_fewer_endpoints_and_no_other_is_affected() {
    let fill = |proxy: &mut Proxy, namespace: &str, group: u8, services: u8| {
        for number in 0..services {
            let service = format!("{namespace}/s{number}");
            let address = Ipv4Addr::new(10, 96, group, number);
            proxy.service(
                &service,
                &format!("{number:03}"),
                json!({"clusterIPs": [address], "ports": ports(20)}),
            );
            proxy.slice(&service, "IPv4", ports(20), ready(50));
        }
    };
    let start = |node| {
        let mut proxy = Proxy::on(node);
        let mut budget = FlowBudget::default();
        (budget.per_namespace, budget.per_tenant) = (20_000, 32_000);
        proxy.cluster.insert(budget);
        proxy.cluster.insert(TenantDefinition::new("default", ["tenant"]));
        for (namespace, tenant) in [("blog", "blue"), ("wiki", "blue"), ("shop", "red")] {
            proxy
                .cluster
                .insert(Namespace::new(namespace, Labels::from_iter([("tenant", tenant)])));
        }
        fill(&mut proxy, "blog", 0, 20);
        fill(&mut proxy, "shop", 1, 9);
        proxy
    };
    let mut proxy = start("here");
    assert_eq!([proxy.size("blog"), proxy.size("shop")], [9600, 9 * 20 * 51]);
    assert_eq!(proxy.endpoints(ADDRESS).len(), 23);
    assert_ne!(proxy.endpoints(ADDRESS), start("there").endpoints(ADDRESS));
    let reports = std::mem::take(&mut proxy.services.reports);
    assert_eq!(Vec::from_iter(reports.iter().map(|report| &*report.key.name)), ["blog"]);

    fill(&mut proxy, "wiki", 2, 250);
    assert_eq!(
        ["blog", "wiki", "shop"].map(|name| proxy.size(name)),
        [7600, 181 * 40, 9 * 20 * 51]
    );
    let wiki = |number| Listener::Address([10, 96, 2, number].into());
    assert_eq!([180, 181].map(|number| proxy.endpoints(wiki(number)).len()), [1, 0]);

    // A product that is past the budget is never worked out.
    let external = Vec::from_iter((0..60_000).map(Ipv4Addr::from_bits));
    let spec =
        json!({"clusterIPs": ["10.96.3.1"], "ports": ports(10_000), "externalIPs": external});
    proxy.service("mail/wide", "1", spec);
    assert_eq!(proxy.size("mail"), 0);
}
