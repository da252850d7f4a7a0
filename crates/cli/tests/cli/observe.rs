//! These tests run `stats` and `log` on a real switch. They send frames, and check that each is
//! counted or logged under the rule that decided it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::bridge::{APPLY, BLOG, DB, Host, NODE, WEB};
use super::docs::{blocks, matches};
use super::*;

/// What `log` prints for two denied connections, after an allowed one.
fn log(flags: &str) -> String {
    let mut host = Host::new();
    host.run(&format!("{APPLY} --log-denials")).exits(0);
    let mut command = host.command(&format!("log {NODE} --limit 2{flags}"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(first, "listening for denials on br0");
    assert!(host.connects(WEB, DB, 5432));
    assert!(!host.connects(WEB, DB, 22) && !host.connects(BLOG, DB, 5432));
    Run::from(child.wait_with_output().unwrap()).exits(0).out
}

#[test]
fn the_log_is_as_the_manual_shows_it() {
    let (printed, shown) = (log(""), blocks("text")[0].trim());
    let without_time = |text: &str| {
        Vec::from_iter(text.lines().map(|line| line.split_once("Z ").unwrap().1)).join("\n")
    };
    assert!(matches(&without_time(shown), &without_time(&printed)), "{printed}");
}

#[test]
fn the_log_as_json_has_a_line_for_each_denial() {
    let printed = log(" -o json");
    let denials =
        Vec::from_iter(printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let summary = |denial: &Value| {
        let (rule, [client, server]) =
            (&denial["rule"], ["clientPod", "serverPod"].map(|field| &denial[field]));
        json!([
            client["namespace"],
            server["name"],
            denial["service"],
            rule["policy"]["kind"],
            rule["owner"]
        ])
    };
    assert_eq!(
        Value::from_iter(denials.iter().map(summary)),
        json!([
            ["shop", "db", "tcp/22", "NetworkPolicy", "namespace"],
            ["blog", "db", "tcp/5432", "TenantDefinition", "platform"],
        ])
    );
}

#[test]
fn the_log_says_when_nothing_logs() {
    let host = Host::new();
    host.run(APPLY).exits(0);
    host.run(&format!("log {NODE} --limit 0")).exits(0).reports("apply with --log-denials");
}

#[test]
fn stats_count_by_policy_and_rule_and_survive_another_apply() {
    let (mut host, scratch) = (Host::new(), Scratch::new());
    host.run(APPLY).exits(0);
    assert!(host.connects(WEB, DB, 5432));
    assert!(!host.connects(WEB, DB, 22) && !host.connects(WEB, DB, 23));
    host.switch.revalidate();
    let other = policy("other", json!({"podSelector": {"matchLabels": {"app": "web"}}}));
    let other = scratch.file("other.json", other);
    host.run(&format!("{APPLY} -f {other}")).exits(0);

    let stats = host.run(&format!("stats {NODE} -f {other} -o json")).succeeds().json();
    let mut policies = stats["policies"].as_array().unwrap().iter();
    let db = policies.find(|policy| policy["policy"]["name"] == "db").unwrap();
    let rules = db["rules"].as_array().unwrap().iter();
    let rules =
        Value::from_iter(rules.map(|counted| json!([counted["rule"]["rule"], counted["packets"]])));
    assert_eq!(rules, json!([["rule 0", 1], ["isolation", 2]]));
    assert_eq!((&db["packets"], &db["bytes"]), (&json!(3), &json!(3 * 54)));

    let stale = host.run(&format!("stats {NODE}")).exits(0);
    stale.reports("1 rule that the input lacks").prints("not in the input");
}

#[test]
fn an_audit_is_counted_and_logged_and_a_flood_spends_only_its_tenants_meter() {
    let (mut host, scratch) = (Host::new(), Scratch::new());
    let mut audit = own(
        "DenyPolicy",
        "trial",
        json!({"podSelector": {}, "mode": "Audit", "ingress": [{"name": "all"}]}),
    );
    audit["metadata"]["namespace"] = "shop".into();
    let input = format!("-f {}", scratch.file("audit.json", audit));
    host.run(&format!("{APPLY} {input} --log-denials=2")).exits(0);
    let mut command = host.command(&format!("log {NODE} {input}"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();

    assert!(host.connects(WEB, DB, 5432));
    for port in 1..=60 {
        assert!(!host.connects(BLOG, DB, port));
    }
    assert!(!host.connects(WEB, DB, 22));
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let lines = Vec::from_iter(lines.take_while(|line| !line.contains("ingress isolation")));
    child.kill().and_then(|()| child.wait()).unwrap();
    let (audits, denials): (Vec<_>, Vec<_>) =
        lines.iter().partition(|line| line.contains(" would deny shop/web"));
    assert!(audits.iter().all(|line| {
        line.ends_with("by DenyPolicy shop/trial, ingress rule 0 \"all\" (namespace shop)")
    }));
    assert!(audits.len() == 2 && (1..60).contains(&denials.len()), "{lines:#?}");

    host.switch.revalidate();
    let stats = host.run(&format!("stats {NODE} {input}")).succeeds();
    stats
        .prints(" 2             108    ingress rule 0 \"all\": would deny")
        .prints(" 1              54    ingress isolation");
}

#[test]
fn a_snapshot_gives_the_node_and_layout_and_another_layout_is_refused() {
    let host = Host::new();
    let scratch = Scratch::new();
    let layout = json!({"owned": ["xxreg1", "xxreg2"]}).to_string();
    let file = scratch.file("layout.json", &layout);
    host.run(&format!("apply {NODE} --stage-only --layout {file} --log-denials")).exits(0);
    for command in ["log --limit 0", "verify --stage-only"] {
        host.run(&format!("{command} {NODE}")).refuses("error[bad-layout]");
    }

    let annotations = json!({"tenantflow.dev/node": "node-1", "tenantflow.dev/layout": layout});
    let list = json!({"apiVersion": "v1", "kind": "List", "metadata": {"annotations": annotations}, "items": []});
    let input = format!("-f manifests -f {} --bridge br0", scratch.file("snapshot.json", list));
    host.run(&format!("log --limit 0 {input}")).exits(0).reports("listening");
    host.run(&format!("verify {input}")).succeeds().prints("VERIFIED");
    host.run(&format!("stats {input}")).succeeds().prints("NetworkPolicy shop/db");
}
