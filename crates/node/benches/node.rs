//! The agent and the plugin on two nodes, in a cluster that has the workload `mixed`.
//!
//! Markdown goes to standard output, and progress to standard error.

use std::fs;
use std::net::{IpAddr, UdpSocket};
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::{Api, Client, Config};
use serde_json::{Value, json};
use tenantflow::model::Object;
use tenantflow_testkit::lab::{AGENT, Lab, Pod, until};
use tenantflow_testkit::workload::{Shape, Workload};

const ROUNDS: usize = 40;
/// Lets the daemons finish with one change before the next is timed.
const REST: Duration = Duration::from_millis(200);

fn main() {
    // `cargo test --all-targets` does not pass this.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let programs =
        Path::new(env!("CARGO_BIN_EXE_tenantflow-agent")).parent().expect("it is in a folder");
    let mut lab = Lab::without_agents(programs, false).with_agents("");
    lab.define_kinds();
    lab.add_namespaces(&[("shop", "red")]);
    eprintln!("node: writing the workload to the API server");
    let local = with_client(&lab, load);
    let agent = |lab: &mut Lab| memory(lab.nodes[0].sandbox.process(AGENT));

    eprintln!("node: adding {} pods", local.len());
    let node = &lab.nodes[0];
    let mut sandboxes = Vec::from_iter(local.iter().map(|name| Pod::new(name, "")));
    let adds = Vec::from_iter(sandboxes.iter_mut().map(|pod| {
        std::thread::sleep(REST / 4);
        let start = Instant::now();
        pod.take(&node.cni("ADD", pod, &node.network()).expect("cannot add a pod"));
        start.elapsed()
    }));

    eprintln!("node: writing policy");
    let client = lab.run(1, "shop/web");
    let server = lab.run(0, "shop/db");
    let sender = client.netns.enter(|| UdpSocket::bind("0.0.0.0:0")).expect("cannot bind");
    let receiver = server.netns.enter(|| UdpSocket::bind("0.0.0.0:7000")).expect("cannot bind");
    let [written, enforced, revoked] =
        with_client(&lab, async |api| toggle(api, sender, receiver, server.addresses[0]).await);

    let followed = agent(&mut lab);
    let start = Instant::now();
    lab.nodes[0].restart(AGENT);
    lab.nodes[0].await_ready();
    let restart = start.elapsed();
    let metric = |name| {
        let (_, page) = lab.nodes[0].page("/metrics");
        page.lines()
            .find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
            .unwrap_or(0)
    };
    until("the metrics are set", || metric("tenantflow_pods ") > 0);
    let objects = metric("tenantflow_objects ");
    let flows = metric("tenantflow_flows ");
    let peak = followed.max(agent(&mut lab));

    println!("| With {objects} objects and {flows} flows | Median | Slowest |\n|---|---|---|");
    row(&format!("CNI ADD, whole process, {} pods in turn", adds.len()), adds);
    row("From the start of a NetworkPolicy's write to its first allowed packet", enforced);
    row("From the start of one that revokes, to the last packet", revoked);
    row("The write alone", written);
    println!("| From the agent's restart until it is ready | {restart:.2?} | |\n");
    let verdict = if peak <= 100.0 { "met" } else { "**missed**" };
    println!(
        "The agent's peak memory, running and restarting, is {peak:.1} MiB. Target ≤ 100 MiB: {verdict}."
    );
}

fn row(name: &str, mut times: Vec<Duration>) {
    times.sort();
    println!("| {name} | {:.1?} | {:.1?} |", times[times.len() / 2], times[times.len() - 1]);
}

/// A process's peak resident memory, in MiB.
fn memory(process: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).expect("it is running");
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    peak.and_then(|kibibytes| kibibytes.parse::<f64>().ok()).expect("it has a peak") / 1024.0
}

/// kubectl would take longer than what is measured.
fn with_client<T: Send>(lab: &Lab, work: impl AsyncFnOnce(Client) -> T + Send) -> T {
    lab.api.netns.enter(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("cannot start a runtime").block_on(async {
            let file = Kubeconfig::read_from(lab.api.kubeconfig("admin")).expect("cannot read it");
            let config = Config::from_custom_kubeconfig(file, &Default::default()).await;
            work(config.expect("cannot use it").try_into().expect("cannot connect")).await
        })
    })
}

fn api_for(client: &Client, manifest: &Value) -> Api<DynamicObject> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let version = text(&manifest["apiVersion"]);
    let (group, version) = version.split_once('/').unwrap_or(("", &version));
    let kind =
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &text(&manifest["kind"])));
    match manifest["metadata"]["namespace"].as_str() {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind),
        None => Api::all_with(client.clone(), &kind),
    }
}

/// Returns the pods of `node-1`. The workload's other nodes get ranges, but no switch.
async fn load(client: Client) -> Vec<String> {
    let cluster = Workload::new(Shape::Mixed).cluster();
    let client = &client;
    let is_real = |node: &str| ["node-1", "node-2"].contains(&node);
    let create = async |object: &Object| {
        let mut manifest = json!(object);
        let mut status = None;
        if let Object::Node(node) = object {
            if is_real(&node.name) {
                return;
            }
            let pod = cluster.pods().find(|pod| pod.node.as_ref() == Some(&node.name));
            if let Some(IpAddr::V4(address)) = pod.map(|pod| pod.addresses[0]) {
                let [a, b, c, _] = address.octets();
                manifest["spec"] = json!({"podCIDRs": [format!("{a}.{b}.{c}.0/24")]});
            }
        } else if let Object::Pod(pod) = object {
            manifest["spec"]["containers"][0]["image"] = "none".into();
            manifest["status"]["podIP"] = json!(pod.addresses[0]);
            status = Some(json!({"status": manifest["status"].take()}));
        }
        let api = api_for(client, &manifest);
        let key = object.key();
        // The API server has made some of the namespaces itself.
        let applied =
            api.patch(&key.name, &PatchParams::apply("bench"), &Patch::Apply(manifest)).await;
        applied.unwrap_or_else(|error| panic!("{key}: {error}"));
        if let Some(status) = status {
            let patched =
                api.patch_status(&key.name, &PatchParams::default(), &Patch::Merge(status)).await;
            patched.unwrap_or_else(|error| panic!("{key}: {error}"));
        }
    };
    for namespaced in [false, true] {
        let objects =
            cluster.objects().filter(|object| object.key().namespace.is_some() == namespaced);
        stream::iter(objects).for_each_concurrent(16, &create).await;
    }
    let local = cluster.pods().filter(|pod| pod.node.as_deref() == Some("node-1"));
    local.map(|pod| format!("{}/{}", pod.namespace, pod.name)).collect()
}

/// Closes and opens a port in turn, under a stream of datagrams. Returns how long each opening's
/// write took and how long it took until the first datagram arrived, and for each closing, the last.
async fn toggle(
    client: Client,
    sender: UdpSocket,
    receiver: UdpSocket,
    server: IpAddr,
) -> [Vec<Duration>; 3] {
    std::thread::spawn(move || {
        while sender.send_to(b"?", (server, 7000)).is_ok() {
            std::thread::sleep(Duration::from_micros(250));
        }
    });
    let (arrivals, arrived) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        while receiver.recv(&mut [0; 8]).is_ok() && arrivals.send(Instant::now()).is_ok() {}
    });
    let write = async |port: u16| {
        let rule = json!({"ports": [{"protocol": "UDP", "port": port}]});
        let policy = json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
            "metadata": {"namespace": "shop", "name": "db"},
            "spec": {"podSelector": {"matchLabels": {"app": "db"}}, "ingress": [rule]},
        });
        let api = api_for(&client, &policy);
        let parameters = PatchParams::apply("bench");
        api.patch("db", &parameters, &Patch::Apply(policy)).await.expect("cannot write a policy");
    };
    let mut written = Vec::new();
    let mut enforced = Vec::new();
    let mut revoked = Vec::new();
    for _ in 0..ROUNDS {
        std::thread::sleep(REST);
        let start = Instant::now();
        write(1).await;
        let last = std::iter::from_fn(|| arrived.recv_timeout(REST).ok()).last();
        revoked.extend(last.map(|last| last - start));
        let start = Instant::now();
        write(7000).await;
        written.push(start.elapsed());
        enforced.push(arrived.recv_timeout(100 * REST).expect("the port stays closed") - start);
    }
    [written, enforced, revoked]
}
