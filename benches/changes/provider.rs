//! This module gives `mixed` a provider network. Twenty tenants have a router on it, and the measured
//! node is their gateway, with a tunnel to every other node.

use serde_json::{Value, json};
use tenantflow::compile::{Compiler, Config};
use tenantflow::model::Kind;
use tenantflow_testkit::example::{edit, settle};
use tenantflow_testkit::stress::NODE;
use tenantflow_testkit::workload::{self, HOST, Shape, UPLINK, Workload};

const ROUTERS: usize = 20;

pub fn compile(pods: usize) -> Compiler {
    let mut cluster = Workload { pods, ..Workload::new(Shape::Mixed) }.cluster();
    workload::attach(&mut cluster, NODE);
    cluster.set_pod_cidrs(["10.0.0.0/8".parse().expect("it is a prefix")]);
    let own = cluster.node(NODE).expect("the workload has it").addresses[0];
    let peers = Value::from_iter(cluster.nodes().filter(|node| node.name != NODE).map(|node| {
        let index: usize = node.name["node-".len()..].parse().expect("nodes are numbered");
        let range = format!("10.{}.{}.0/24", index / 256, index % 256);
        json!({"node": node.name, "local": own, "remote": node.addresses[0], "podCIDRs": [range]})
    }));
    let mut put = |kind, name: &str, spec| edit(&mut cluster, kind, name, json!({"spec": spec}));
    put(
        Kind::NodeFabric,
        NODE,
        json!({
            "uplinks": [{"physicalNetwork": "physnet1", "ofport": 2000}], "tunnel": 2001, "peers": peers,
            "gateways": [{"network": "public", "address": "203.0.113.1", "mac": "02:00:00:00:00:01"}],
        }),
    );
    put(
        Kind::ProviderNetwork,
        "public",
        json!({
            "networkType": "flat", "physicalNetwork": "physnet1", "isDefault": true,
            "gatewayNodes": {"matchLabels": {"gateway": "yes"}},
            "subnets": [{
                "cidr": "203.0.113.0/24", "gatewayIP": "203.0.113.1",
                "allocationPools": [{"start": "203.0.113.10", "end": "203.0.113.250"}],
            }],
            "grants": [{"tenant": "*", "access": ["External", "Shared"]}], "globalNamespaces": ["default"],
        }),
    );
    let config = json!({"type": "tenantflow-cni", "providerNetwork": "public"}).to_string();
    put(Kind::NetworkAttachmentDefinition, "default/public", json!({"config": config}));
    for tenant in 0..ROUTERS {
        let spec = json!({"tenant": format!("tenant=t{tenant}")});
        put(Kind::Router, &format!("t{tenant}"), spec);
    }
    edit(&mut cluster, Kind::Node, NODE, json!({"metadata": {"labels": {"gateway": "yes"}}}));
    settle(&mut cluster);

    let mut config = Config::standalone(NODE, UPLINK, HOST);
    config.layout.provider.get_or_insert_default();
    let compiler = Compiler::new(cluster, config).expect("workloads compile");
    assert_eq!(compiler.topology().diagnostics, []);
    assert_eq!(compiler.presences().len(), ROUTERS);
    compiler
}
