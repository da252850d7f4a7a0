//! These tests run `tenantflow apply` on a real switch. They check the flows that it installs, and
//! that a failure leaves the old ones.

use std::io::{self, BufRead, BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;
use std::thread;

use tenantflow_testkit::ovs::{BRIDGE, DATABASE, VSWITCHD};

use super::bridge::{APPLY, BLOG, DB, Host, NODE, WEB};
use super::*;

/// The ports that the bridge's interfaces give.
fn discovered(scratch: &Scratch) -> String {
    let mut ports: Value = serde_json::from_str(&example("ports.json")).unwrap();
    ports.as_object_mut().unwrap().remove("gateways");
    format!("--ports {}", scratch.file("ports.json", ports))
}

#[test]
fn it_finds_the_pods_ports_and_installs_what_compile_prints() {
    let (mut host, scratch) = (Host::new(), Scratch::new());
    let first = host.run(&format!("{APPLY} -o json")).exits(0).json();
    assert_eq!(first["written"], host.switch.flows().len());
    assert_eq!(first["flows"], first["written"]);
    host.assert_has(&discovered(&scratch));
    assert!(host.connects(WEB, DB, 5432) && !host.connects(BLOG, DB, 5432));

    let by_number = format!("apply {NODE} --uplink 1 --host-port 2");
    host.run(&by_number).exits(0).prints("0 written, 0 deleted");
    host.run(&format!("apply {NODE} --ports ports.json")).exits(0);
    host.assert_has("--ports ports.json");
}

#[test]
fn a_dry_run_shows_the_difference_with_its_rules_and_changes_nothing() {
    let (host, scratch) = (Host::new(), Scratch::new());
    host.run(APPLY).exits(0);
    let before = host.switch.flows();
    let policy = scratch.file("closed.json", policy("closed", json!({"podSelector": {}})));
    let plan = host.run(&format!("{APPLY} -f {policy} --dry-run")).exits(0);
    let plan = plan.prints("# NetworkPolicy shop/closed, ingress isolation");
    let as_json = host.run(&format!("{APPLY} -f {policy} --dry-run -o json")).exits(0).json();
    assert_eq!(host.switch.flows(), before);

    let added = plan.out.lines().filter(|line| line.starts_with('+')).count();
    assert_eq!(as_json["difference"]["new"].as_array().unwrap().len(), added);
    host.run(&format!("{APPLY} -f {policy}")).exits(0).prints(&format!(" {added} written"));
}

#[test]
fn other_flows_stay_without_take_over() {
    let (host, scratch) = (Host::new(), Scratch::new());
    host.add_flow("table=3,tcp,tp_dst=22,actions=drop");
    host.run(APPLY).exits(3).reports("another owner").reports("--take-over");
    host.run(&format!("{APPLY} --take-over --dry-run")).exits(0).prints("-cookie=0x0,table=3,");
    assert_eq!(host.switch.flows().len(), 1);

    // The stage has no use for that table.
    host.run(&format!("apply {NODE} --stage-only")).exits(0).prints(" 0 deleted");
    assert!(host.switch.flows().concat().contains("tp_dst=22"));
    host.run(&format!("{APPLY} --take-over")).exits(0);
    host.assert_has(&discovered(&scratch));
}

#[test]
fn a_bridge_that_fails_open_is_made_secure_or_is_an_error() {
    let host = Host::new();
    host.switch.vsctl(["del-fail-mode", BRIDGE]);
    host.add_flow("table=3,actions=drop");
    let stage = format!("apply {NODE} --stage-only");
    for command in [format!("{stage} --dry-run"), stage] {
        host.run(&command).exits(3).reports("ovs-vsctl set-fail-mode br0 secure");
    }
    host.switch.ofctl(&["del-flows", BRIDGE]);
    host.run(&format!("{APPLY} --dry-run")).exits(0);
    assert_eq!(host.switch.vsctl(["get-fail-mode", BRIDGE]).trim(), "");
    host.run(APPLY).exits(0);
    assert_eq!(host.switch.vsctl(["get-fail-mode", BRIDGE]).trim(), "secure");
}

#[test]
fn it_leaves_limits_on_conntrack_behind() {
    let mut host = Host::new();
    let run = host.run(&format!("{APPLY} --connections-per-tenant 1000")).exits(0);
    assert!(!run.err.contains("conntrack"), "{}", run.err);
    let limits = host.switch.appctl("dpctl/ct-get-limits", &[]);
    // The shop's two pods share its limit.
    assert_eq!(limits.matches("limit=500,").count(), 2, "{limits}");
    assert!(host.switch.appctl("dpctl/ipf-get-status", &[]).contains("(v4/v6): 5000"));

    let nowhere = host.switch.directory().join("nowhere");
    let command = format!("{APPLY} --control unix:{}", nowhere.display());
    host.run(&command).exits(0).reports("conntrack has no limits");
}

#[test]
fn interfaces_that_match_no_pod_are_warnings_and_get_nothing() {
    let mut host = Host::new();
    host.label(BLOG.0, "blog_gone", "0a:58:0a:f4:01:07");
    host.label(DB.0, DB.1, "ff:ff:ff:ff:ff:ff");
    let run = host.run(APPLY).exits(0);
    run.reports("\"blog_gone\"").reports("unicast MAC").reports("Pod blog/web");
    assert!(!host.connects(WEB, DB, 5432));
    host.run(&APPLY.replace("p1", "eth9")).refuses("bridge br0 has no interface \"eth9\"");
}

#[test]
fn the_sockets_must_be_those_of_one_bridge() {
    let host = Host::new();
    host.switch.vsctl("add-br br1 -- set Bridge br1 datapath_type=dummy".split(' '));
    let folder = host.switch.directory().display();
    let (db, openflow) =
        (format!("--db unix:{folder}/db.sock"), format!("--openflow unix:{folder}/br1.mgmt"));
    host.run(&format!("{APPLY} {db} {openflow}")).refuses("another bridge than br0");
    host.run(&format!("{APPLY} {openflow}")).refuses("needs --db");
    host.run(&format!("stats {NODE} {db}")).refuses("--openflow");
}

#[test]
fn bad_input_leaves_the_bridge_as_it_was() {
    let (host, scratch) = (Host::new(), Scratch::new());
    host.run(APPLY).exits(0);
    let bad = scratch.file("bad.json", policy("bad", json!({"podSelektor": {}})));
    host.run(&format!("{APPLY} -f {bad}")).refuses("podSelektor");
    host.assert_has(&discovered(&scratch));
}

#[test]
fn a_refused_flow_is_reported_at_its_rule() {
    let host = Host::new();
    let limit = "-- --id=@t create Flow_Table flow_limit=0 overflow_policy=refuse \
                 -- set Bridge br0 flow_tables:49=@t";
    host.switch.vsctl(limit.split(' '));
    let run = host.run(APPLY).exits(3);
    run.reports("OFPFMFC_TABLE_FULL")
        .reports("manifests/policy.yaml:")
        .reports("raise the flow_limit");
    assert_eq!(host.switch.flows().len(), 0);
}

#[test]
fn each_fault_of_the_switch_says_what_to_do() {
    let mut host = Host::new();
    for command in [APPLY, &format!("stats {NODE}"), &format!("log {NODE}")] {
        host.run(&command.replace("br0", "br1")).exits(3).reports("br1").reports("br0");
        let elsewhere = host.command(command).env("OVS_RUNDIR", EXAMPLE).output().unwrap();
        Run::from(elsewhere).exits(3).reports("OVS_RUNDIR");
    }
    host.switch.vsctl(["set", "Bridge", BRIDGE, "protocols=OpenFlow13"]);
    host.run(APPLY).exits(3).reports("ovs-vsctl clear Bridge br0 protocols");

    for daemon in [VSWITCHD, DATABASE] {
        host.switch.sandbox().pause(daemon);
        host.run(&format!("{APPLY} --timeout 0.2")).exits(3).reports("answer");
    }
    host.switch.sandbox().resume(DATABASE);
    host.switch.sandbox().kill(VSWITCHD);
    host.run(APPLY).exits(3).reports("br0.mgmt refused the connection; check that the daemon");
}

/// A relay passes on the start of the bundle and no more. So the process is in the middle of it
/// when it reports progress, and when it is killed.
#[test]
fn killed_in_a_bundle_it_leaves_the_old_table() {
    let (host, scratch) = (Host::new(), Scratch::new());
    host.run(APPLY).exits(0);
    let pods = (0..5000).map(|number| {
        pod(&format!("p{number}"), "node-2", &[&format!("10.9.{}.{}", number / 250, number % 250)])
    });
    let apply = format!("{APPLY} -f {}", scratch.file("pods.json", lines(pods)));
    let socket = |name| host.switch.directory().join(name);
    let (relay, bridge) = (UnixListener::bind(socket("relay")).unwrap(), socket("br0.mgmt"));
    let [db, openflow] = ["db.sock", "relay"].map(|name| socket(name).display().to_string());
    let mut command = host.command(&format!("{apply} --db unix:{db} --openflow unix:{openflow}"));
    let mut child = command.args(["--timeout", "600"]).stderr(Stdio::piped()).spawn().unwrap();

    const PASSED: u64 = 100_000;
    let (client, switch) = loop {
        let (client, switch) = (relay.accept().unwrap().0, UnixStream::connect(&bridge).unwrap());
        let (mut from, mut to) = (switch.try_clone().unwrap(), client.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut from, &mut to));
        if io::copy(&mut (&client).take(PASSED), &mut &switch).unwrap() == PASSED {
            break (client, switch);
        }
    };
    let mut progress = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(progress.any(|line| line.unwrap().contains("s] sent 0 of 5")));
    child.kill().unwrap();
    child.wait().unwrap();
    drop(client);
    switch.shutdown(Shutdown::Both).unwrap();

    host.assert_has(&discovered(&scratch));
    host.run(&apply).exits(0);
    assert!(host.switch.flows().len() > 5000);
}

#[test]
fn it_reaches_a_switch_over_tls() {
    let (mut host, scratch) = (Host::new(), Scratch::new());
    host.switch.sandbox().pki(&["init", "req+sign switch switch", "req+sign client controller"]);
    let folder = host.switch.directory().display().to_string();
    let listen = format!(
        "set-ssl {folder}/switch-privkey.pem {folder}/switch-cert.pem \
         {folder}/pki/controllerca/cacert.pem -- set-controller br0 pssl:0:127.0.0.1"
    );
    host.switch.vsctl(listen.split(' '));
    let port = host.switch.sandbox().chosen_port(VSWITCHD);
    let apply = format!(
        "{APPLY} --db unix:{folder}/db.sock --openflow ssl:127.0.0.1:{port} --private-key \
         {folder}/client-privkey.pem --certificate {folder}/client-cert.pem --ca-cert {folder}/pki"
    );
    host.run(&format!("{apply}/controllerca/cacert.pem")).exits(3).reports("UnknownIssuer");
    host.run(&format!("{apply}/switchca/cacert.pem")).exits(0);
    host.assert_has(&discovered(&scratch));
}
