//! Tests how one agent takes a node over from another, under traffic.
//!
//! It also runs an agent that can write neither its state nor its log.

use std::io::ErrorKind;
use std::process::Command;

use tenantflow_testkit::lab::{AGENT, Node};

use super::dns::{self, RESOLVER, addresses, ask_by_tcp, ask_once, first_arrives};
use super::*;

/// The agent of a pod, as a DaemonSet starts it.
fn agent(lab: &Lab, pod: &str, generation: u8, node: &str) -> Command {
    let mut command = lab.nodes[0].agent(&format!("run --node {node} {}", dns::FLAGS));
    command.env("KUBECONFIG", lab.api.kubeconfig(AGENT));
    command.env("POD_NAME", pod).env("POD_GENERATION", generation.to_string());
    command
}

fn spawn(node: &mut Node, name: &str, command: Command) {
    node.netns.enter(|| node.sandbox.spawn(name, command));
}

fn probe(node: &Node, pod: &str, probe: &str) -> Result<(), String> {
    let mut command = node.agent(&format!("probe {probe} --instance {pod}"));
    let output = node.netns.enter(|| command.output()).unwrap();
    output.status.success().then_some(()).ok_or_else(|| String::from_utf8(output.stderr).unwrap())
}

fn terminate(node: &mut Node, name: &str) {
    node.netns.sh(&format!("kill -TERM {}", node.sandbox.process(name)));
}

fn has_exited(node: &mut Node, name: &str) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{}/status", node.sandbox.process(name)));
    status.unwrap().contains("zombie")
}

fn await_exit(node: &mut Node, name: &str) {
    until(&format!("{name} exits"), || has_exited(node, name));
    node.sandbox.kill(name);
}

fn await_log(node: &Node, name: &str, text: &str, times: usize) {
    until(&format!("{name} logs {text:?}"), || {
        node.sandbox.log(name).matches(text).count() == times
    });
}

#[test]
fn an_upgrade_and_its_rollback_lose_no_connection_and_no_dns_answer() {
    let mut lab = start(dns::FLAGS, false);
    lab.define_kinds();
    let web = lab.run(0, "shop/web");
    let _dns = dns::set_up(&lab);
    lab.api.apply(dns::policy(&["*.example.com"]));
    closes(&web, &addresses(1), 80);
    dns::resolve(&web, ip(RESOLVER[0]), "600.1.example.com");
    let mut connection = dns::open_connection(&web, addresses(1)[0]);
    let mut stream = dns::connect(&web);
    let [broken, second, third, twin] = [
        ("broken", 1, "node-9"),
        ("second", 2, "node-1"),
        ("third", 3, "node-1"),
        ("second", 2, "node-1"),
    ]
    .map(|(pod, generation, node)| agent(&lab, pod, generation, node));
    let node = &mut lab.nodes[0];
    let outside = &lab.api.netns;

    // Nothing is sent twice, and each answer has an address that is new.
    let is_over = AtomicBool::new(false);
    let numbers = AtomicUsize::new(100);
    let traffic = |port, ask: &mut dyn FnMut(&str)| {
        while !is_over.load(Relaxed) {
            let number = numbers.fetch_add(1, Relaxed) as u16;
            ask(&format!("600.{number}.example.com"));
            first_arrives(&web, outside, addresses(number)[0], port);
        }
    };
    thread::scope(|scope| {
        let _stop = StopOnDrop(&is_over);
        for (port, resolver) in (7001..).zip(RESOLVER) {
            let traffic = &traffic;
            let web = &web;
            scope.spawn(move || traffic(port, &mut |name| ask_once(web, resolver, name)));
        }
        scope.spawn(|| {
            traffic(7000, &mut |name| {
                ask_by_tcp(&mut stream, name).unwrap();
                dns::goes_on(&mut connection);
            });
        });
        let traffic_goes_on = || {
            let before = numbers.load(Relaxed);
            until("the traffic goes on", || numbers.load(Relaxed) > before + 12);
        };

        // The old agent's answer on the shared port does not pass for the new one's.
        spawn(node, "broken", broken);
        until("the broken agent says why", || {
            probe(node, "broken", "readyz").is_err_and(|reason| reason.contains("node-9"))
        });
        assert_eq!((probe(node, "broken", "healthz"), node.page("/readyz").0), (Ok(()), 200));

        // While a successor waits, SIGTERM ends nothing.
        terminate(node, AGENT);
        await_log(node, AGENT, "serving on", 1);
        traffic_goes_on();
        spawn(node, "second", second);
        until("the second is ready", || probe(node, "second", "readyz").is_ok());
        await_exit(node, AGENT);
        terminate(node, "broken");
        await_exit(node, "broken");
        traffic_goes_on();

        // The usual order. The old agent neither exits nor, if it is restarted, takes the node back.
        spawn(node, "third", third);
        until("the third is ready", || probe(node, "third", "readyz").is_ok());
        await_log(node, "second", "resting", 1);
        node.restart("second");
        await_log(node, "second", "resting", 2);
        traffic_goes_on();
        assert_eq!((probe(node, "second", "readyz"), node.page("/readyz").0), (Ok(()), 200));
        assert!(!node.sandbox.log("third").contains("handed"));

        // A rollback deletes the new pod.
        terminate(node, "third");
        await_exit(node, "third");
        await_log(node, "second", "took the node over", 2);
        traffic_goes_on();
    });
    for name in [AGENT, "second", "third"] {
        let log = node.sandbox.log(name);
        assert!(!log.contains("repaired the flows"), "two agents wrote at once:\n{log}");
    }
    let output = node.netns.enter(|| { twin }.output()).unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("another agent is running"));

    // A connection to the resolver outlasts a restart. After a crash it is reset, and does not stall.
    terminate(node, "second");
    await_exit(node, "second");
    node.restart("second");
    node.await_ready();
    ask_by_tcp(&mut stream, "600.2.example.com").unwrap();
    first_arrives(&web, outside, addresses(2)[0], 7000);
    node.restart("second");
    node.await_ready();
    let error = ask_by_tcp(&mut stream, "600.3.example.com").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);

    // A holder that cannot hand over is deleted only once its successor is ready.
    node.sandbox.kill("second");
    let lock = std::fs::File::create(node.state().join("lock")).unwrap();
    lock.lock().unwrap();
    node.restart("second");
    until("the successor is ready", || probe(node, "second", "readyz").is_ok());
    assert_eq!(node.page("/readyz").0, 0);
    lock.unlock().unwrap();
    node.await_ready();
    ask_once(&web, RESOLVER[0], "600.4.example.com");
    first_arrives(&web, outside, addresses(4)[0], 7000);
    dns::goes_on(&mut connection);
}

#[test]
fn an_agent_with_a_full_state_folder_and_no_way_to_log_follows_policy() {
    let mut lab = start(dns::FLAGS, false);
    lab.define_kinds();
    let web = lab.run(0, "shop/web");
    let _dns = dns::set_up(&lab);
    let logs = [
        "2>/dev/full",
        "2>&-",
        // A pipe that is full, and that no one reads.
        "2>&3",
    ];
    lab.nodes[0].sandbox.kill(AGENT);
    for (number, log) in (1..).zip(logs) {
        let agent = agent(&lab, "full", 1, "node-1");
        let state = lab.nodes[0].state();
        let script = format!(
            r#"mount -t tmpfs -o size=4k full "$0"; head -c 4096 /dev/zero >"$0/filler"
            mkfifo "$0/pipe"; exec 3<>"$0/pipe"; head -c 65536 /dev/zero >&3
            exec "$@" {log}"#
        );
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", &script]).arg(state).arg(agent.get_program());
        command.args(agent.get_args());
        command.envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let name = format!("full-{number}");
        spawn(&mut lab.nodes[0], &name, command);
        lab.nodes[0].await_ready();
        lab.api.apply(dns::policy(&[&format!("200.{number}.example.com")]));
        closes(&web, &addresses(number - 1)[..1], 80);
        dns::resolve(&web, ip(RESOLVER[0]), &format!("200.{number}.example.com"));
        opens(&web, &addresses(number), 80);
        terminate(&mut lab.nodes[0], &name);
        await_exit(&mut lab.nodes[0], &name);
    }
}

#[test]
fn a_program_that_cannot_say_why_it_fails_does_not_panic() {
    let folder = tempfile::tempdir().unwrap();
    let kubeconfig = folder.path().join("kubeconfig");
    std::fs::write(&kubeconfig, "[").unwrap();
    let mut agent = Command::new(env!("CARGO_BIN_EXE_tenantflow-agent"));
    agent.arg("snapshot").arg("--state-dir").arg(folder.path());
    let mut controller = Command::new(env!("CARGO_BIN_EXE_tenantflow-controller"));
    controller.args(["--name", "replica"]);
    for mut command in [agent, controller] {
        command.env_clear().env("KUBECONFIG", &kubeconfig);
        command.stderr(std::fs::File::options().write(true).open("/dev/full").unwrap());
        assert_eq!(Netns::default().enter(|| command.status()).unwrap().code(), Some(1));
    }
}
