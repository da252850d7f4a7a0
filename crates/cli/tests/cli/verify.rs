//! These tests run `verify` on a fresh compile, a dump and a bridge. They also tamper with flows,
//! which it must notice.

use super::bridge::{APPLY, Host, NODE};
use super::*;

#[test]
fn a_compile_and_its_dump_are_verified_and_other_policy_is_not() {
    for flags in [
        "--node node-1",
        "--node node-2 --log-denials",
        "--node node-1 --stage-only --layout layout.json",
    ] {
        run(&format!("verify -f manifests {flags}"))
            .succeeds()
            .prints("VERIFIED")
            .prints("not covered");
        let dump = run(&format!("compile -f manifests {flags}")).out;
        feed(&format!("verify -f manifests {flags} --flows -"), &dump).succeeds();
        let stale =
            feed(&format!("verify -f manifests/cluster.yaml {flags} --flows - -o json"), &dump)
                .exits(1)
                .json();
        assert_eq!(stale["difference"]["fault"], "denied");
    }
    let provider =
        run("verify -f ../provider-network/manifests --node node-1 -o json").exits(0).json();
    assert_eq!(provider["covered"]["wholeBridge"], false);
}

#[test]
fn a_flow_that_cannot_be_followed_is_an_error_and_an_empty_dump_is_no_proof() {
    let verify = "verify -f manifests --node node-1 --flows -";
    for (flow, cause) in [
        ("\nip,nw_tos=4,actions=drop", "<stdin>:2"),
        ("actions=learn(table=1)", "learn"),
        ("in_port=\"p1\" actions=drop", "--no-names"),
        ("tp_dst=80,actions=drop", "needs a match on tcp"),
        ("priority=1", "not a flow"),
        ("hard_timeout=1,actions=drop", "hard_timeout"),
        ("ip,nw_dst=10.0.0.0/33,actions=drop", "does not fit"),
        ("mpls,mpls_label=8,actions=drop", "mpls"),
    ] {
        feed(verify, flow).refuses(cause);
    }
    feed(verify, "").exits(1).prints("the flows drop it");
    feed(verify, "actions=NORMAL").exits(1);
    feed(verify, "actions=resubmit(,0),resubmit(,0)").exits(1).prints("loop");
}

#[test]
fn a_bridge_is_verified_until_someone_adds_a_flow_and_the_printed_line_traces_that() {
    let mut host = Host::new();
    host.run(APPLY).exits(0);
    host.run(&format!("verify {NODE}"))
        .succeeds()
        .prints("with 1 as the uplink and 2 as the host port");
    host.run(&format!("verify {NODE} --uplink p2 --host-port p1")).exits(1);
    host.run(&format!("verify {NODE} --ports ports.json")).exits(1).prints("-> 10.244.1.1 ");

    host.add_flow("table=40,priority=9000,tcp,tp_dst=22,actions=load:1->reg1[31]");
    let found = host
        .run(&format!("verify {NODE}"))
        .exits(1)
        .prints("tcp/22, first")
        .prints("NetworkPolicy shop/db, ingress isolation");
    let line = found
        .out
        .lines()
        .find_map(|line| line.strip_prefix("  trace:  ovs-appctl "))
        .unwrap()
        .replace('\'', "");
    let words = Vec::from_iter(line.split(' '));
    assert!(host.switch.appctl(words[0], &words[1..]).contains("output:11"));

    host.add_flow("table=40,priority=9001,actions=learn(table=41)");
    host.run(&format!("verify {NODE}")).refuses("cannot be followed");
}

#[test]
fn a_cookie_leads_to_its_rule() {
    let dump = run("compile -f manifests --node node-1").out;
    let flow = dump
        .lines()
        .skip_while(|line| !line.contains("shop/db, ingress isolation"))
        .nth(1)
        .unwrap();
    for text in [flow, &flow[7..25]] {
        run(&format!("explain -f manifests {text}"))
            .succeeds()
            .prints("NetworkPolicy shop/db, ingress isolation")
            .prints("policy.yaml:32");
    }
    run("explain -f manifests 0x7466000000000000").exits(1).prints("the pipeline's own");
    run("explain -f manifests 0x1").exits(1);
    run("explain -f manifests shop/web").refuses("FROM TO PROTO/PORT");
}

#[test]
fn no_way_in_and_no_rewrite_goes_unseen() {
    let dump = run("compile -f manifests --node node-1").out;
    let isolation = dump
        .lines()
        .skip_while(|line| !line.contains("shop/db, ingress isolation"))
        .nth(1)
        .unwrap();
    let isolation = format!("0x{}", &isolation[17..25]);
    let forged =
        "push:nw_src[],set_field:10.244.1.7->nw_src,ct(commit,zone=ct_zone[]),pop:nw_src[]";
    for (old, new, fault) in [
        (
            "table=33,priority=300,in_port=2,reg8=0x2/0x2",
            "table=33,priority=300,in_port=2",
            "allowed",
        ),
        (
            "table=0,priority=100,in_port=2,",
            "table=0,priority=100,in_port=2,ip,nw_src=192.168.0.1,",
            "denied",
        ),
        (
            ",ip,reg1=0x80000000/0xa0000000,actions=ct(commit,zone=ct_zone[])",
            &format!(",ip,reg1=0x80000000/0xa0000000,actions={forged}"),
            "untracked",
        ),
        ("output:4", "set_field:0->nw_ttl,output:4", "misdelivered"),
        (
            "table=47,priority=0,actions=drop",
            &format!("table=47,priority=0,reg0={isolation},actions=resubmit(,50)"),
            "allowed",
        ),
        ("output:1\n", "set_field:02:00:00:00:00:09->eth_dst,output:1\n", "misdelivered"),
    ] {
        let edit = |line: &str| {
            if line.contains(",arp,") { line.to_owned() } else { line.replace(old, new) }
        };
        let found = feed(
            "verify -f manifests --node node-1 --flows - -o json",
            String::from_iter(dump.split_inclusive('\n').map(edit)),
        );
        assert_eq!(found.exits(1).json()["difference"]["fault"], fault, "{new}");
    }
}
