//! A DNS answer that only one namespace was given counts for that namespace alone, in every analysis.

use std::net::IpAddr;

use tenantflow_analyze::graph::{Graph, Level};
use tenantflow_analyze::{End, verify};
use tenantflow_cluster::{
    Action, Cidr, Cluster, ClusterPeer, ClusterPolicy, ClusterRule, DnsAnswer, Family, OneOf,
    Placement, Pod, Priority, Selector, Subject,
};
use tenantflow_compile::{Compiler, Config, Layout};

const ANSWER: [u8; 4] = [192, 0, 2, 1];

/// Pods in `blue` and `red` may reach only `example.com`, which only `asker` has resolved.
fn cluster(asker: &str) -> Cluster {
    let placement = Placement::Admin(Priority::new(0).unwrap());
    let mut policy = ClusterPolicy::new("names", placement, Subject::namespaces(Selector::all()));
    let names = ClusterPeer::DomainNames(vec!["example.com".to_owned()]);
    let everything = ClusterPeer::Networks(vec![Cidr::all(Family::V4)]);
    policy.egress = vec![
        ClusterRule::new(Action::Accept, [names], OneOf::Any),
        ClusterRule::new(Action::Deny, [everything], OneOf::Any),
    ];
    let mut answer = DnsAnswer::new("example.com", []);
    answer.namespaces.entry(asker.to_owned()).or_default().addresses.push(ANSWER.into());

    let mut cluster = Cluster::from_iter([
        Pod::new("blue", "web").running("node-1", [IpAddr::from([10, 0, 0, 2])]),
        Pod::new("red", "web").running("node-1", [IpAddr::from([10, 0, 0, 3])]),
    ]);
    cluster.insert(policy);
    cluster.insert(answer);
    cluster
}

#[test]
fn the_graph_opens_the_address_to_that_namespace_alone() {
    for asker in ["blue", "red"] {
        let graph = Graph::new(&cluster(asker), Level::Namespace);
        let server = End::Range(IpAddr::from(ANSWER).into());
        let edges = graph.edges().filter(|edge| *edge.server == server);
        assert_eq!(Vec::from_iter(edges.map(|edge| edge.client.to_string())), [asker]);
    }
}

#[test]
fn verify_accepts_only_the_flows_for_that_namespace() {
    let config = Config::stage("node-1", Layout::default());
    for compiled_for in ["blue", "red"] {
        let compiler = Compiler::new(cluster(compiled_for), config.clone()).unwrap();
        for asker in ["blue", "red"] {
            let proof = verify::verify(&cluster(asker), &config, compiler.flows());
            assert_eq!(proof.is_ok(), asker == compiled_for, "{asker}: {proof:?}");
        }
    }
}
