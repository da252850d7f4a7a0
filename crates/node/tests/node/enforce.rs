//! Tests the example `enforce`, which is the library's driver, on a bridge that the test owns.
//!
//! `ENFORCE` may name a build of it from outside the checkout.

use std::process::Command;

use tenantflow_testkit::lab::{AGENT, DEPLOY, serve};
use tenantflow_testkit::ovs::{Datapath, VSWITCHD};

use super::*;

const HOST_FLOWS: [&str; 2] = ["actions=resubmit(,10)", "table=50,actions=normal"];

fn add_host_flows(lab: &Lab) {
    for flow in HOST_FLOWS {
        lab.nodes[0].ovs(&format!("ovs-ofctl add-flow br-int {flow}"));
    }
}

/// Plugs a namespace with this address into the bridge.
fn plug(lab: &Lab, netns: &Netns, port: &str, address: &str) {
    lab.nodes[0].netns.sh(&format!(
        "ip link add name {port} type veth peer name eth0 netns {}
         echo 1 > /proc/sys/net/ipv6/conf/{port}/disable_ipv6; echo 8 > /proc/sys/net/ipv4/conf/{port}/arp_ignore
         echo 0 > /proc/sys/net/ipv4/conf/{port}/forwarding; ip link set {port} up",
        netns.process()
    ));
    netns.sh(&format!(
        "ethtool -K eth0 tx off; ip address add {address}/32 dev eth0
         ip link set eth0 up; ip route add default dev eth0"
    ));
    lab.nodes[0].ovs(&format!("ovs-vsctl add-port br-int {port}"));
}

/// A pod that has its interface, but no address in its status yet.
fn wire(lab: &Lab, name: &str, host: u8) -> Pod {
    let mut pod = lab.schedule(0, name);
    pod.addresses = vec![[10, 244, 1, host].into()];
    plug(lab, &pod.netns, &format!("p{host}"), &pod.addresses[0].to_string());
    serve(&pod.netns, name);
    pod
}

#[test]
fn the_example_follows_the_cluster_through_a_restart_of_each_side() {
    let mut lab = without_agents(false);
    let datapath = Datapath::chosen().name();
    lab.nodes[0].ovs(&format!(
        "ovs-vsctl add-br br-int -- set Bridge br-int datapath_type={datapath} fail_mode=secure"
    ));
    add_host_flows(&lab);
    let program =
        std::env::var_os("ENFORCE").map_or(programs().join("examples/enforce"), Into::into);
    let mut command = Command::new(program);
    let node = &mut lab.nodes[0];
    command.args("--node node-1 --bridge br-int --state-dir".split(' ')).arg(node.state());
    command
        .env("OVS_RUNDIR", node.sandbox.directory())
        .env("KUBECONFIG", lab.api.kubeconfig(AGENT));
    node.netns.enter(|| node.sandbox.spawn(AGENT, command));
    node.await_ready();

    let [web, db, stranger] = [("shop/web", 2), ("shop/db", 3), ("blog/web", 4)]
        .map(|(name, host)| wire(&lab, name, host));
    lab.mark_running(&db);
    lab.mark_running(&stranger);
    opens(&stranger, &db.addresses, 80);
    assert!(is_closed(&web.netns, &db.addresses, 80), "a pod is closed until it is known");
    lab.mark_running(&web);
    opens(&web, &db.addresses, 80);
    lab.define_kinds();
    lab.api.apply(tenancy());
    closes(&stranger, &db.addresses, 80);
    until("it is accepted", || lab.api.kubectl("get tenantdefinitions", "").contains("True"));

    let resolver = wire(&lab, "shop/dns", 10);
    dns::run_resolver(&resolver);
    lab.mark_running(&resolver);
    let outside = Netns::default();
    let [named, _] = dns::addresses(1);
    plug(&lab, &outside, "outside", &named.to_string());
    serve(&outside, "outside");
    let cluster_dns = wire(&lab, "kube-system/dns", 11);
    dns::run_resolver(&cluster_dns);
    lab.api.kubectl("label pod dns -n kube-system k8s-app=kube-dns", "");
    lab.mark_running(&cluster_dns);
    opens(&web, &[named], 80);
    lab.api.apply(dns::policy(&["*.example.com"]));
    closes(&web, &[named], 80);
    dns::resolve(&web, resolver.addresses[0], "200.1.example.com");
    assert!(is_closed(&web.netns, &[named], 80), "only the cluster's DNS is believed");
    dns::resolve(&web, cluster_dns.addresses[0], "200.1.example.com");
    dns::first_arrives(&web, &outside, named, 7000);

    let denied = Stream::new(&stranger.netns, &db, 7001);
    let gate = |port: u16| {
        network_policy(
            "shop/db",
            json!({"podSelector": app("db"), "ingress": [{"ports": [{"port": port}]}]}),
        )
    };
    let follows = |lab: &Lab, open, closed| {
        lab.api.apply(gate(open));
        opens(&resolver, &db.addresses, open);
        closes(&resolver, &db.addresses, closed);
    };
    follows(&lab, 80, 5432);

    // The API server comes back, but the watch of NetworkPolicies does not. So a new pod's policy may be missing.
    let role = lab.api.kubectl("get clusterrole tenantflow-agent -o json", "");
    lab.api.kubectl("replace -f -", &role.replace("\"networkpolicies\"", "\"nothing\""));
    lab.api.kill();
    until("it is not ready", || lab.nodes[0].page("/readyz").0 == 503);
    lab.api.restart();
    lab.api.apply(gate(5432));
    let late = wire(&lab, "shop/db-late", 5);
    let to_late = Stream::new(&resolver.netns, &late, 7002);
    lab.mark_running(&late);
    until("it is held back", || lab.nodes[0].sandbox.log(AGENT).contains("db-late stays closed"));
    assert!(is_closed(&resolver.netns, &late.addresses, 80));
    lab.api.kubectl(&format!("apply -f {DEPLOY}/rbac.yaml"), "");
    opens(&resolver, &late.addresses, 5432);
    assert_eq!(to_late.arrived(), 0);
    follows(&lab, 5432, 80);

    // It makes up for what it has missed, and still has the DNS answer.
    until("the answer is saved", || {
        std::fs::read_dir(lab.nodes[0].state()).unwrap().flatten().any(|file| {
            std::fs::read_to_string(file.path()).is_ok_and(|text| text.contains(&named.to_string()))
        })
    });
    lab.nodes[0].sandbox.kill(AGENT);
    lab.api.kubectl("delete networkpolicy db -n shop", "");
    lab.nodes[0].restart(AGENT);
    opens(&resolver, &db.addresses, 80);
    dns::first_arrives(&web, &outside, named, 7000);

    lab.nodes[0].restart(VSWITCHD);
    until("the switch is back", || {
        lab.nodes[0]
            .sandbox
            .command("ovs-ofctl")
            .args(["show", "br-int"])
            .output()
            .unwrap()
            .status
            .success()
    });
    add_host_flows(&lab);
    follows(&lab, 80, 5432);
    lab.nodes[0].await_ready();
    assert!(metric(&lab, 0, "flow_changes_total") > 0);

    assert_eq!(denied.arrived(), 0);
    lab.api.kubectl(
        "delete tenantdefinition/default networkpolicy/db adminnetworkpolicy/names -n shop",
        "",
    );
    denied.flows();
    lab.api.kubectl("delete node node-1", "");
    until("it says that it polices nothing", || {
        lab.nodes[0].page("/readyz").1.contains("there is no Node node-1")
    });
}
