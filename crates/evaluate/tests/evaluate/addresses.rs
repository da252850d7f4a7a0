//! Who holds an address, and who is exempt.

use std::time::{Duration, SystemTime};

use tenantflow_cluster::{Attachment, DEFAULT_NETWORK, Gateway, NetworkPeer};
use tenantflow_evaluate::Connection;

use super::*;

fn attachment(namespace: &str, pod: &str, network: &str, address: &str) -> Object {
    let mut attachment = Attachment::new(namespace, pod);
    attachment.name = format!("{pod}-{network}");
    attachment.network = network.to_owned();
    attachment.addresses = vec![ip(address)];
    attachment.into()
}

fn from_all_pods() -> Object {
    let peer = NetworkPeer::Pods { namespaces: Some(Selector::all()), pods: Selector::all() };
    isolating("np", [NetworkRule::new(OneOf::Only(vec![peer]), OneOf::Any)]).into()
}

#[test]
fn the_own_node_always_gets_in_but_egress_to_it_is_ordinary() {
    let everything = rule(Action::Deny, ClusterPeer::Networks(vec![cidr("0.0.0.0/0")]));
    let shut = policy("p", Placement::Admin(priority(0)), [everything.clone()]);
    let cluster = cluster([
        shut.with_rule(Side::Egress, everything).into(),
        Gateway::new("node-1", [ip("10.0.0.1")]).into(),
        Gateway::new("node-2", [ip("10.0.1.1")]).into(),
    ]);
    let clients = ["192.168.0.1", "10.0.0.1", "192.168.0.2", "10.0.1.1"];
    assert_eq!(admitted(&cluster, &clients, "red/db"), ["192.168.0.1", "10.0.0.1"]);
    assert_eq!(ingress(&cluster, "10.0.0.1"), "OwnNode");
    let out = verdict(&cluster, "red/db", "192.168.0.1", "tcp/80");
    assert_eq!([path(&out.egress), path(&out.ingress)], ["Admin deny p rule 0", "NotAPod"]);
}

#[test]
fn a_pod_reaches_itself() {
    let shut = isolating("np", []).isolating(Side::Egress, []);
    let verdict = verdict(&cluster([shut.into()]), "red/db", "red/db", "tcp/80");
    assert_eq!([path(&verdict.egress), path(&verdict.ingress)], ["OwnAddress"; 2]);
}

#[test]
fn host_network_and_finished_pods_are_not_pods() {
    let (mut host, mut done) = (pod("red", "host", "192.168.0.2"), pod("red", "done", "10.0.0.9"));
    (host.host_network, done.finished) = (true, true);
    let late = attachment("red", "done", DEFAULT_NETWORK, "10.0.0.10");
    let orphan = attachment("red", "missing", DEFAULT_NETWORK, "10.0.0.11");
    let cluster = cluster([host.into(), done.into(), late, orphan, from_all_pods()]);
    let clients = ["red/host", "red/done", "10.0.0.10", "10.0.0.11", OUTSIDE, "blue/web"];
    assert_eq!(admitted(&cluster, &clients, "red/db"), ["blue/web"]);
    for server in ["red/host", "red/done"] {
        assert_eq!(path(&verdict(&cluster, OUTSIDE, server, "tcp/80").ingress), "NotAPod");
    }
}

#[test]
fn a_shared_address_goes_to_the_staying_then_the_newer_then_the_last_pod() {
    let claimant = |namespace, terminating, created: Option<u64>| {
        let mut pod = pod(namespace, "p", "10.9.0.1");
        pod.terminating = terminating;
        pod.created = created.map(|second| SystemTime::UNIX_EPOCH + Duration::from_secs(second));
        pod
    };
    let winner = |pods: [Pod; 2]| {
        let cluster = Cluster::from_iter(pods);
        Evaluator::new(&cluster).pod_at(DEFAULT_NETWORK, ip("10.9.0.1")).unwrap().namespace.clone()
    };
    assert_eq!(winner([claimant("a", false, Some(1)), claimant("b", true, Some(2))]), "a");
    assert_eq!(winner([claimant("a", false, Some(2)), claimant("b", false, Some(1))]), "a");
    assert_eq!(winner([claimant("a", false, Some(1)), claimant("b", false, None)]), "a");
    assert_eq!(winner([claimant("a", false, None), claimant("b", false, None)]), "b");
    // `-` sorts before `/`.
    assert_eq!(winner([claimant("a", false, None), claimant("a-b", false, None)]), "a");
}

#[test]
fn an_attachment_counts_before_the_status_does() {
    let early = attachment("red", "new", DEFAULT_NETWORK, "10.0.0.9");
    let cluster = cluster([Pod::new("red", "new").into(), early, from_all_pods()]);
    assert_eq!(admitted(&cluster, &["10.0.0.9"], "red/db"), ["10.0.0.9"]);
    assert_eq!(admitted(&cluster, &[OUTSIDE, "blue/web"], "red/new"), ["blue/web"]);
}

#[test]
fn an_address_is_known_by_its_network_and_policy_governs_every_network() {
    let mut cluster = cluster([
        attachment("red", "db", "storage", "10.0.2.2"),
        attachment("sys", "web", "storage", "10.7.0.1"),
        from_all_pods(),
    ]);
    cluster.set_pod_cidrs([cidr("10.0.0.0/8")]);
    let evaluator = Evaluator::new(&cluster);
    let to = |client| Connection::new(ip(client), ip("10.0.2.2"), "tcp/80".parse().unwrap());
    let on_storage = |client| evaluator.evaluate(&to(client).on("storage")).is_allowed();
    // A pod there; then a pod, an unknown pod and the node of the default network.
    let clients = ["10.7.0.1", "10.0.3.2", "10.8.0.1", "192.168.0.1"];
    assert_eq!(clients.map(on_storage), [true, false, false, false]);
    assert!(evaluator.evaluate(&to(OUTSIDE)).is_allowed(), "10.0.2.2 is blue/web here");
}

#[test]
fn an_unknown_pod_is_a_peer_only() {
    let gateway = Gateway::new("node-2", [ip("10.0.1.1")]);
    let mut cluster = cluster([from_all_pods(), gateway.into()]);
    let clients = ["10.0.9.9", "10.1.0.0", "10.0.1.1", "192.168.0.2"];
    assert_eq!(admitted(&cluster, &clients, "red/db"), [""; 0]);
    cluster.set_pod_cidrs([cidr("10.0.0.0/16"), cidr("192.168.0.0/24")]);
    assert_eq!(admitted(&cluster, &clients, "red/db"), ["10.0.9.9"]);
    assert_eq!(path(&verdict(&cluster, "10.0.9.9", "red/db", "tcp/80").egress), "UnknownPod");
}

#[test]
fn the_pod_ranges_are_those_given_or_else_the_nodes() {
    let with_range = |name, range| {
        let mut node = Node::new(name, []);
        node.pod_cidrs.push(cidr(range));
        node
    };
    let mut cluster = cluster([from_all_pods(), with_range("node-3", "10.8.0.0/24").into()]);
    let clients = ["10.8.0.9", "10.8.1.9", "10.9.0.9"];
    assert_eq!(admitted(&cluster, &clients, "red/db"), clients[..1]);
    cluster.insert(with_range("node-4", "10.8.1.0/24"));
    assert_eq!(cluster.pod_cidrs(), [cidr("10.8.0.0/23")]);
    cluster.remove(&Object::from(Node::new("node-3", [])).key());
    assert_eq!(admitted(&cluster, &clients, "red/db"), clients[1..2]);
    cluster.set_pod_cidrs([cidr("10.9.0.0/16")]);
    assert_eq!(admitted(&cluster, &clients, "red/db"), clients[2..]);
}
