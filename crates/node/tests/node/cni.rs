//! Tests the plugin, by calling it as a container runtime does.
//!
//! Each test also counts the devices, ports and addresses that are left on the node.

use std::collections::BTreeSet;
use std::fs;

use tenantflow_testkit::lab::{AGENT, Node, serve};
use tenantflow_testkit::ovs::VSWITCHD;

use super::*;

pub const PLUGIN: &str = env!("CARGO_BIN_EXE_tenantflow-cni");
pub const STANDARD_PLUGINS: &str = "/usr/lib/cni";

/// Calls any plugin, with `path` as `CNI_PATH`. Returns its result or its error object.
pub fn call(
    node: &Node,
    program: &str,
    verb: &str,
    pod: &Pod,
    path: &str,
    network: &Value,
) -> Result<Value, Value> {
    let Pod { namespace, name, container, netns, .. } = pod;
    let printed = node.netns.sh(&format!(
        "export CNI_COMMAND={verb} CNI_CONTAINERID={container} CNI_IFNAME=eth0 CNI_NETNS={}
         export CNI_ARGS='IgnoreUnknown=1;K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={name}'
         [ -z '{path}' ] || export CNI_PATH='{path}'
         echo '{network}' | '{program}' || echo FAILED",
        netns.path().display()
    ));
    let read = |text: &str| serde_json::from_str(text).unwrap_or_default();
    printed.strip_suffix("FAILED\n").map_or_else(|| Ok(read(&printed)), |error| Err(read(error)))
}

/// The node's devices, ports and allocations that belong to pods.
pub fn traces(node: &Node) -> [usize; 3] {
    let is_pods = |line: &&str| line.starts_with("tf") && !line.starts_with("tf-");
    let allocations =
        fs::read_dir(node.sandbox.directory().join("ipam/pods")).into_iter().flatten();
    let is_address = |name: String| name.parse::<IpAddr>().is_ok();
    [
        node.netns.sh("ip -brief link").lines().filter(is_pods).count(),
        node.ovs("ovs-vsctl list-ports br-tenantflow").lines().filter(is_pods).count(),
        allocations
            .filter(|entry| is_address(entry.as_ref().unwrap().file_name().into_string().unwrap()))
            .count(),
    ]
}

fn with(node: &Node, key: &str, value: Value) -> Value {
    let mut network = node.network();
    network[key] = value;
    network
}

#[track_caller]
fn fails(outcome: Result<Value, Value>, code: u32, details: &str) {
    let error = outcome.unwrap_err();
    assert!(
        error["code"] == code && error["details"].as_str().unwrap().contains(details),
        "{error}"
    );
    assert!(error["cniVersion"].is_string() && error["msg"].is_string(), "{error}");
}

#[test]
fn each_version_adds_checks_and_deletes() {
    let mut lab = lab();
    let server = lab.run(1, "shop/db");
    let node = &lab.nodes[0];
    let versions = node.cni("VERSION", &server, &json!({"cniVersion": "1.1.0"})).unwrap();
    let all = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"];
    assert_eq!(versions["supportedVersions"], json!(all));
    for (index, version) in all.into_iter().enumerate() {
        let mut pod = lab.schedule(0, &format!("shop/web-{index}"));
        let mut network = with(node, "cniVersion", version.into());
        let result = node.cni("ADD", &pod, &network).unwrap();
        pod.take(&result);
        assert_eq!(
            (&result["cniVersion"], &result["ips"][0]["gateway"]),
            (&json!(version), &json!("10.244.1.1"))
        );
        assert_eq!(result["ips"][1]["version"] == "6", version < "1");
        assert_eq!(result["interfaces"][1]["sandbox"], json!(pod.netns.path()));
        opens(&pod, &server.addresses, 80);

        // A second ADD fails, and spares the first one's work.
        fails(node.cni("ADD", &pod, &network), 100, "cannot add the interface eth0");
        assert_eq!(traces(node), [1, 1, 2]);
        network["prevResult"] = result;
        if version < "0.4" {
            fails(node.cni("CHECK", &pod, &network), 1, "does not allow CHECK");
        } else {
            node.cni("CHECK", &pod, &network).unwrap();
            pod.netns.sh("ip route del default");
            fails(node.cni("CHECK", &pod, &network), 100, "has no default route");
            network["prevResult"]["routes"].as_array_mut().unwrap().remove(0);
            node.cni("CHECK", &pod, &network).unwrap();
            pod.netns.sh(&format!("ip address del {}/128 dev eth0", pod.addresses[1]));
            fails(node.cni("CHECK", &pod, &network), 100, "the interface lacks");
        }

        // A runtime need not give CNI_PATH.
        for path in ["", STANDARD_PLUGINS] {
            assert_eq!(call(node, PLUGIN, "DEL", &pod, path, &network), Ok(Value::Null));
            assert_eq!(traces(node), [0; 3]);
        }
        let source = format!("src={},", pod.addresses[0]);
        until("its connections are forgotten", || {
            !node.ovs("ovs-appctl dpctl/dump-conntrack").contains(&source)
        });
    }

    // DEL needs no agent, and ADD and STATUS say that they do.
    let pod = lab.run(0, "shop/last");
    node.cni("STATUS", &pod, &node.network()).unwrap();
    let node = &mut lab.nodes[0];
    node.sandbox.kill(AGENT);
    fails(node.cni("STATUS", &pod, &node.network()), 50, "cannot ask tenantflow-agent");
    node.cni("DEL", &pod, &node.network()).unwrap();
    fails(node.cni("ADD", &pod, &node.network()), 11, "cannot ask tenantflow-agent");
    assert_eq!(traces(node), [0; 3]);
}

#[test]
fn a_failed_add_leaves_nothing_behind() {
    let lab = lab();
    let node = &lab.nodes[0];
    let pod = lab.schedule(0, "shop/web");
    let ipam = |ranges: Value| {
        let mut network = node.network();
        network["ipam"]["ranges"] = ranges;
        network
    };
    let impatient = with(node, "timeoutSeconds", 3.into());
    for (pod, network, code, details) in [
        (&pod, &with(node, "cniVersion", "0.2.0".into()), 1, "0.2.0"),
        (&pod, &with(node, "ipam", json!({"type": "nonesuch"})), 7, "no IPAM plugin \"nonesuch\""),
        (&pod, &with(node, "timeoutSeconds", "soon".into()), 7, "soon"),
        (&pod, &with(node, "bridge", "br9".into()), 100, "br9"),
        (&pod, &ipam(json!([[{"subnet": "10.9.0.0/24"}]])), 7, "no pod address of this node"),
        (&pod, &ipam(json!([[{"subnet": "10.244.1.0/31"}]])), 999, "too small"),
        (&Pod::new("shop/unheard-of", ""), &impatient, 11, "no Pod shop/unheard-of"),
        (&Pod::new("shop/web", "an-earlier-one"), &impatient, 11, "not an-earlier-one"),
        (&lab.schedule(1, "shop/elsewhere"), &impatient, 11, "on this node"),
        (&Pod::new("/web", ""), &impatient, 4, "K8S_POD_NAMESPACE"),
    ] {
        fails(node.cni("ADD", pod, network), code, details);
        assert_eq!(traces(node), [0; 3], "{details}");
        assert_eq!(pod.netns.sh("ip -brief link").lines().count(), 1, "{details}");
    }
    node.cni("ADD", &pod, &node.network()).unwrap();

    // The kubelet knows a static pod by another UID than the API server does.
    let spec = json!({"nodeName": node.name, "containers": [{"name": "main", "image": "none"}]});
    let mut mirror = object("v1", "Pod", "shop/static", spec);
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "its-hash"});
    lab.api.apply(mirror);
    node.cni("ADD", &Pod::new("shop/static", "its-hash"), &node.network()).unwrap();
}

#[test]
fn parallel_calls_are_safe_and_gc_takes_only_what_is_stale() {
    let lab = lab();
    let node = &lab.nodes[0];
    let mut pods =
        Vec::from_iter((0..16).map(|index| lab.schedule(0, &format!("shop/web-{index}"))));
    thread::scope(|scope| {
        for pod in &mut pods {
            scope.spawn(|| pod.take(&node.cni("ADD", pod, &node.network()).unwrap()));
        }
    });
    assert_eq!(BTreeSet::from_iter(pods.iter().flat_map(|pod| &pod.addresses)).len(), 32);
    serve(&pods[0].netns, "first");
    for pod in &pods {
        opens(pod, &pods[0].addresses, 80);
    }
    thread::scope(|scope| {
        for pod in pods[8..].iter().chain(&pods[8..]) {
            scope.spawn(|| node.cni("DEL", pod, &node.network()).unwrap());
        }
    });
    assert_eq!(traces(node), [8, 8, 16]);

    fails(node.cni("GC", &pods[0], &node.network()), 7, "valid-attachments");
    let valid = pods[..3].iter().map(|pod| json!({"containerID": pod.container, "ifname": "eth0"}));
    let mut network = with(node, "cni.dev/valid-attachments", valid.collect());
    for (name, left) in [("another", 8), ("pods", 3)] {
        network["name"] = name.into();
        node.cni("GC", &pods[0], &network).unwrap();
        assert_eq!(traces(node), [left, left, 2 * left]);
    }
    opens(&pods[1], &pods[0].addresses, 80);

    // A sandbox that outlives its pod is cut off, and gains nothing from a new pod with its name.
    lab.api.kubectl("delete pod web-1 -n shop --force --grace-period=0", "");
    closes(&pods[1], &pods[0].addresses, 80);
    opens(&lab.run(0, "shop/web-1"), &pods[0].addresses, 80);
    assert!(is_closed(&pods[1].netns, &pods[0].addresses, 80));

    // Go writes an empty list as null.
    node.cni("GC", &pods[0], &with(node, "cni.dev/valid-attachments", Value::Null)).unwrap();
    assert_eq!(traces(node), [0; 3]);
}

#[test]
fn portmap_and_bandwidth_follow_it_in_a_chain() {
    let mut lab = lab();
    let [portmap, bandwidth] =
        ["portmap", "bandwidth"].map(|name| format!("{STANDARD_PLUGINS}/{name}"));
    let chain = [PLUGIN, &portmap, &bandwidth];
    for (version, host_port) in [("0.3.1", 8031), ("1.0.0", 8100)] {
        let pod = lab.schedule(0, &format!("shop/web-{host_port}"));
        let node = &mut lab.nodes[0];
        let mut network = with(node, "cniVersion", version.into());
        network["runtimeConfig"] = json!({
            "portMappings": [{"hostPort": host_port, "containerPort": 80, "protocol": "tcp"}],
            "bandwidth": {"ingressRate": 8_000_000, "ingressBurst": 800_000},
        });
        for program in chain {
            network["prevResult"] =
                call(node, program, "ADD", &pod, STANDARD_PLUGINS, &network).unwrap();
        }
        serve(&pod.netns, "web");
        for address in ["192.168.77.1", "fd77::1"] {
            assert_eq!(reach(&lab.api.netns, ip(address), host_port).0, "web");
        }
        let port = network["prevResult"]["interfaces"][0]["name"].as_str().unwrap().to_owned();
        let queue =
            |node: &Node| node.netns.sh(&format!("tc -statistics qdisc show dev {port} root"));
        let shaped = queue(node);
        assert!(shaped.contains("rate 8Mbit") && !shaped.contains("Sent 0 "), "{shaped}");

        if version == "1.0.0" {
            call(node, PLUGIN, "CHECK", &pod, STANDARD_PLUGINS, &network).unwrap();

            // A switch that starts deletes its ports' queues.
            until("the agent knows the limit", || {
                fs::read_to_string(node.state().join("shaping.json"))
                    .is_ok_and(|text| text.contains(&port))
            });
            node.sandbox.kill(AGENT);
            node.restart(VSWITCHD);
            until("the limit is gone", || !queue(node).contains("tbf"));
            node.restart(AGENT);
            until("the limit is back", || queue(node).contains("rate 8Mbit"));

            // On this datapath a limit on egress would limit nothing, and lead round our filter.
            let mut egress = network.clone();
            egress["runtimeConfig"]["bandwidth"] =
                json!({"egressRate": 8_000_000, "egressBurst": 800_000});
            let error = call(node, &bandwidth, "ADD", &pod, STANDARD_PLUGINS, &egress).unwrap_err();
            assert_eq!(error["msg"], "create ingress qdisc: file exists");
        }
        for program in chain.iter().rev() {
            call(node, program, "DEL", &pod, STANDARD_PLUGINS, &network).unwrap();
        }
        assert_eq!(traces(node), [0; 3]);
    }
}
