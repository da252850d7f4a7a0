//! Peers and ports.

use Protocol::{Sctp, Tcp, Udp};
use tenantflow_cluster::{
    ContainerPort, DnsAnswer, Gateway, IpBlock, NAME_LABEL, NetworkPeer, Operator, PortMatch,
    PortRange, Protocol, Relation, Requirement,
};

use super::*;

const UNKNOWN: &str = "10.0.9.9";
const CLIENTS: [&str; 8] =
    ["red/web", "red2/web", "blue/web", "sys/web", "sys2/web", "ghost/web", UNKNOWN, OUTSIDE];

/// Which of `clients` a cluster policy's `peer` matches, for the subject `server`.
fn matched<'a>(
    mut cluster: Cluster,
    peer: ClusterPeer,
    clients: &[&'a str],
    server: &str,
) -> Vec<&'a str> {
    cluster.set_pod_cidrs([cidr("10.0.0.0/16")]);
    cluster.insert(policy("p", Placement::Admin(priority(0)), [rule(Action::Deny, peer)]));
    let passed = admitted(&cluster, clients, server);
    clients.iter().copied().filter(|client| !passed.contains(client)).collect()
}

fn requiring(key: &str, operator: Operator) -> Selector {
    Selector::from_iter([Requirement { key: key.to_owned(), operator }])
}

fn admitting(peers: Vec<NetworkPeer>) -> Cluster {
    cluster([isolating("np", [NetworkRule::new(OneOf::Only(peers), OneOf::Any)]).into()])
}

#[test]
fn each_selector_operator() {
    let by = |key, operator| {
        matched(cluster([]), ClusterPeer::namespaces(requiring(key, operator)), &CLIENTS, "red/db")
    };
    let values = |value: &str| vec![value.to_owned(), "else".to_owned()];
    assert_eq!(by("user", Operator::In(values("red"))), ["red/web", "red2/web"]);
    assert_eq!(by("user", Operator::NotIn(values("red"))), CLIENTS[2..6]);
    assert_eq!(by("user", Operator::Exists), CLIENTS[..3]);
    assert_eq!(by("user", Operator::DoesNotExist), CLIENTS[3..6]);
    assert_eq!(by(NAME_LABEL, Operator::In(values("ghost"))), ["ghost/web"]);
    assert_eq!(by(NAME_LABEL, Operator::Exists), CLIENTS[..7]);
}

#[test]
fn a_namespace_cannot_claim_another_name() {
    let liar = Namespace::new("blue", [(NAME_LABEL, "sys")]);
    let peer = ClusterPeer::namespaces(Selector::matching([(NAME_LABEL, "sys")]));
    assert_eq!(matched(cluster([liar.into()]), peer, &CLIENTS, "red/db"), ["sys/web"]);
}

#[test]
fn an_unknown_pod_matches_no_pod_selector() {
    let pods = requiring("absent", Operator::DoesNotExist);
    let peer = ClusterPeer::Pods { namespaces: Selector::all(), pods };
    assert_eq!(matched(cluster([]), peer, &CLIENTS, "red/db"), CLIENTS[..6]);
}

#[test]
fn a_pod_selector_alone_means_the_own_namespace() {
    let mut cluster =
        admitting(vec![NetworkPeer::Pods { namespaces: None, pods: Selector::all() }]);
    cluster.set_pod_cidrs([cidr("10.0.0.0/16")]);
    assert_eq!(admitted(&cluster, &CLIENTS, "red/db"), ["red/web"]);
}

#[test]
fn except_belongs_to_its_own_block_and_blocks_match_pods() {
    let wide = IpBlock { cidr: cidr("10.0.0.0/22"), except: vec![cidr("10.0.2.0/23")] };
    let blocks = [wide, cidr("10.0.3.0/24").into()].map(NetworkPeer::IpBlock);
    assert_eq!(
        admitted(&admitting(blocks.into()), &CLIENTS, "red/db"),
        ["red/web", "red2/web", "sys/web"]
    );
    let networks =
        ClusterPeer::Networks(vec![cidr("10.0.2.2/32"), cidr("192.0.2.0/29"), cidr("::/0")]);
    assert_eq!(matched(cluster([]), networks, &CLIENTS, "red/db"), ["blue/web", OUTSIDE]);
}

#[test]
fn nodes_match_by_label_and_by_their_gateways_too() {
    let mut node = Node::new("node-3", [ip("192.168.0.3"), ip("198.51.100.3")]);
    node.labels.insert("zone", "east");
    let cluster = cluster([node.into(), Gateway::new("node-3", [ip("10.3.0.1")]).into()]);
    let peer = ClusterPeer::Nodes(Selector::matching([("zone", "east")]));
    let clients = ["192.168.0.3", "198.51.100.3", "10.3.0.1", "192.168.0.2"];
    assert_eq!(matched(cluster, peer, &clients, "red/db"), clients[..3]);
}

#[test]
fn domain_names_match_supplied_answers() {
    let names = ["example.com", "WWW.Example.com.", "a.b.example.com", "badexample.com"];
    let addresses = ["192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4", "192.0.2.5"];
    let mut cluster = cluster([]);
    cluster.extend(
        names.iter().zip(addresses).map(|(&name, address)| DnsAnswer::new(name, [ip(address)])),
    );
    let by = |pattern: &str| {
        let peer = ClusterPeer::DomainNames(vec![pattern.to_owned()]);
        matched(cluster.clone(), peer, &addresses, "red/db")
    };
    assert_eq!(by("EXAMPLE.com."), ["192.0.2.1"]);
    assert_eq!(by("*.example.com"), ["192.0.2.2", "192.0.2.3"]);
    assert_eq!(by("example.org"), [""; 0]);
}

#[test]
fn same_labels_need_every_label_on_the_peer() {
    use Relation::{NotSame, Same};
    let by = |relation, keys: &[&str], server| {
        let labels = keys.iter().map(|&key| key.to_owned()).collect();
        let peer = ClusterPeer::RelatedNamespaces { relation, labels, pods: Selector::all() };
        matched(cluster([]), peer, &CLIENTS, server)
    };
    assert_eq!(by(Same, &["user"], "red/db"), ["red/web", "red2/web"]);
    assert_eq!(by(NotSame, &["user"], "red/db"), ["blue/web"]);
    assert_eq!(by(Same, &["user", "org"], "red/db"), ["red/web"]);
    assert_eq!(by(NotSame, &["user", "org"], "red/db"), ["red2/web", "blue/web"]);
    // A label that the subject lacks differs.
    assert_eq!(by(Same, &["user"], "sys/db"), [""; 0]);
    assert_eq!(by(NotSame, &["user"], "sys/db"), CLIENTS[..3]);
    assert_eq!([by(Same, &[], "red/db"), by(NotSame, &[], "red/db")], [[""; 0]; 2]);
}

#[test]
fn only_rules_without_ports_match_other_protocols() {
    let open = |ports| {
        let cluster = cluster([isolating("np", [NetworkRule::new(OneOf::Any, ports)]).into()]);
        let services =
            ["tcp/79", "tcp/80", "tcp/90", "tcp/91", "udp/80", "sctp/9", "icmp", "ip/47"];
        let allowed = |service: &&str| verdict(&cluster, OUTSIDE, "red/db", service).is_allowed();
        services.into_iter().filter(allowed).collect::<Vec<_>>()
    };
    let range = PortMatch::Range(Tcp, PortRange::new(80, 90).unwrap());
    let ports = vec![range, PortMatch::Range(Sctp, PortRange::ALL)];
    assert_eq!(open(OneOf::Only(ports)), ["tcp/80", "tcp/90", "sctp/9"]);
    assert_eq!(open(OneOf::Any).len(), 8);
}

#[test]
fn a_named_port_is_resolved_on_each_server() {
    let serving = |namespace, address, ports: &[(Protocol, u16)]| {
        let mut pod = pod(namespace, "dns", address);
        let named = |&(protocol, port)| ContainerPort { name: "dns".to_owned(), protocol, port };
        pod.ports = ports.iter().map(named).collect();
        Object::from(pod)
    };
    let open = |protocol| {
        let ports = OneOf::Only(vec![PortMatch::Named(protocol, "dns".to_owned())]);
        let out = NetworkPolicy::new("red", "np", Selector::all());
        let mut cluster = cluster([
            serving("red", "10.0.0.9", &[(Udp, 99)]),
            serving("sys", "10.0.3.9", &[(Udp, 53), (Tcp, 53)]),
            serving("blue", "10.0.2.9", &[(Udp, 5353)]),
            out.isolating(Side::Egress, [NetworkRule::new(OneOf::Any, ports)]).into(),
        ]);
        cluster.set_pod_cidrs([cidr("10.0.0.0/16")]);
        let mut open = Vec::new();
        for server in ["sys/dns", "blue/dns", "sys/web", UNKNOWN, OUTSIDE] {
            for service in ["udp/53", "tcp/53", "udp/5353", "udp/99"] {
                if verdict(&cluster, "red/dns", server, service).is_allowed() {
                    open.push(format!("{server} {service}"));
                }
            }
        }
        open
    };
    assert_eq!(open(None), ["sys/dns udp/53", "sys/dns tcp/53", "blue/dns udp/5353"]);
    assert_eq!(open(Some(Tcp)), ["sys/dns tcp/53"]);
}
