//! Prints the commented flows of one node in a small two-tenant cluster. It needs no switch.
//!
//! Run it with `cargo run --example dump_flows`.

use std::error::Error;
use std::io::{self, ErrorKind, Write};

use tenantflow::compile::{Compiler, Config};
use tenantflow::model::{
    Cluster, Namespace, NetworkPeer, NetworkPolicy, NetworkRule, Node, OneOf, Pod, PortMatch,
    Ports, Protocol, Selector, Side, TenancyType, TenantDefinition, Wiring,
};

fn main() -> Result<(), Box<dyn Error>> {
    let mut cluster = Cluster::default();
    cluster.insert(Node::new("node-1", ["192.168.0.1".parse()?]));
    for (name, tenant) in [("shop", "red"), ("billing", "red"), ("blog", "blue")] {
        cluster.insert(Namespace::new(name, [("tenant", tenant)]));
    }
    for (namespace, app, node, address) in [
        ("shop", "web", "node-1", "10.244.1.5"),
        ("shop", "db", "node-1", "10.244.1.6"),
        ("blog", "web", "node-1", "10.244.1.7"),
        ("billing", "api", "node-2", "10.244.2.5"),
    ] {
        let pod = Pod::new(namespace, app).with_labels([("app", app)]);
        cluster.insert(pod.running(node, [address.parse()?]));
    }

    // The platform keeps tenants apart, whatever their own policies say.
    cluster.insert(TenantDefinition::new("default", ["tenant"]).with_type(TenancyType::Hard));

    // The red tenant lets only the shop's web pods reach its database.
    let web = NetworkPeer::Pods { namespaces: None, pods: Selector::matching([("app", "web")]) };
    let postgres = PortMatch::Range(Protocol::Tcp, 5432.into());
    let rule = NetworkRule::new(OneOf::Only(vec![web]), OneOf::Only(vec![postgres]));
    let policy = NetworkPolicy::new("shop", "db", Selector::matching([("app", "db")]));
    cluster.insert(policy.isolating(Side::Ingress, [rule]));

    // A CNI would insert an `Attachment` with each pod's real port. Here they are numbered from 3.
    Wiring::new(Ports::automatic(), "node-1", &mut cluster);
    let (uplink, host) = (1, 2);
    let compiler = Compiler::new(cluster, Config::standalone("node-1", uplink, host))?;

    match write!(io::stdout(), "{}", compiler.dump()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
