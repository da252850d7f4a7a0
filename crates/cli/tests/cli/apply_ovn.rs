//! These tests run `apply --ovn-nb` on a real northbound database. They need no ovn-northd, because
//! they look only at rows and diagnostics.

use tenantflow_testkit::ovn::SCHEMA;
use tenantflow_testkit::ovs::Sandbox;

use super::*;

/// A database in the sandbox, at `nb.sock`, with a port for `shop/web` and one for no pod.
pub fn database(sandbox: &mut Sandbox) -> String {
    let remote = sandbox.start_database("nb", SCHEMA);
    let ports =
        "--db=unix:nb.sock init -- ls-add pods -- lsp-add pods shop_web -- lsp-add pods stray";
    sandbox.run("ovn-nbctl", ports.split(' '));
    remote
}

#[test]
fn a_dry_run_shows_what_apply_then_writes_once() {
    let mut sandbox = Sandbox::default();
    let apply = format!("apply -f manifests --ovn-nb {}", database(&mut sandbox));
    let planned = run(&format!("{apply} --dry-run -o json")).exits(0).json();
    run(&format!("{apply} --dry-run"))
        .exits(0)
        .prints("# NetworkPolicy shop/")
        .prints("ports=\"shop_web\"");
    assert_eq!(sandbox.run("ovn-nbctl", ["--db=unix:nb.sock", "list", "Address_Set"]), "");

    let done = run(&format!("{apply} -o json"))
        .exits(0)
        .reports("\"stray\" is no pod's")
        .reports("\"shop_db\"")
        .json();
    assert_eq!(planned["difference"].as_array().unwrap().len() as u64, done["written"]);
    assert_eq!((&done["rows"], &done["difference"]), (&done["written"], &Value::Null));
    run(&apply).exits(0).prints(" 0 written, 0 deleted");
    run(&format!("{apply} --node node-2 --dry-run"))
        .exits(0)
        .prints("ports=-\"shop_web\"")
        .prints("-Port_Group ");
    run(&format!("{apply} --log-denials=7 --wait=0.05")).exits(3).reports("not every chassis");
    assert!(sandbox.run("ovn-nbctl", ["--db=unix:nb.sock", "meter-list"]).contains("7 pktps"));
}

#[test]
fn mistakes_are_named_and_change_nothing() {
    let mut sandbox = Sandbox::default();
    let remote = database(&mut sandbox);
    for (flags, text) in [
        ("--bridge br0", "cannot be used with"),
        ("--stage-only", "cannot be used with"),
        ("--zone node-1,node-9", "no Node is named \"node-9\""),
        ("--tiers 3-1", "tiers"),
        ("--priorities 5-6", "too many priorities"),
        ("--port-name {name}", "{namespace}, {pod}"),
    ] {
        run(&format!("apply -f manifests --ovn-nb {remote} {flags}")).refuses(text);
    }
    run("apply -f manifests --bridge br0 --stage-only --owner us").exits(2);
    run("apply -f manifests --owner us").refuses("--ovn-nb");
    run(&format!("apply -f manifests --ovn-nb {remote}.missing"))
        .exits(3)
        .reports("nb.sock.missing");
    let provider = format!("apply -f ../provider-network/manifests --ovn-nb {remote}");
    run(&provider).refuses("no logical router").reports("router advertisements");
    run(&format!("{provider} --router hub --allow-router-advertisements"))
        .exits(3)
        .reports("Logical_Router hub");
    assert_eq!(sandbox.run("ovn-nbctl", ["--db=unix:nb.sock", "list", "Address_Set"]), "");
}

#[test]
fn what_lets_denied_traffic_through_is_a_failure_and_what_loses_traffic_a_warning() {
    let mut sandbox = Sandbox::default();
    let apply = format!("apply -f manifests --ovn-nb {}", database(&mut sandbox));
    run(&apply).exits(0);
    let has_fix = sandbox.run("ovn-nbctl", ["--version"]).split(' ').nth(1).unwrap() >= "25.03";
    let nbctl = |command: &str| {
        sandbox.run("ovn-nbctl", ["--db=unix:nb.sock", "--"].into_iter().chain(command.split(' ')))
    };
    let dns = |switch| {
        format!(
            "--id=@it create DNS records:a=192.0.2.1 -- add Logical_Switch {switch} dns_records @it"
        )
    };
    nbctl("ls-add others");
    nbctl(&dns("others"));
    run(&apply).exits(0);
    nbctl("ls-del others");

    let options = "clear NB_Global . options";
    for (change, undo, code, status) in [
        ("set NB_Global . options:default_acl_drop=true", options, "default-drop", 0),
        ("set NB_Global . options:acl_ct_translation=true", options, "ct-translation", 3),
        (&dns("pods"), "clear Logical_Switch pods dns_records", "dns-bypass", 3),
        ("acl-add pods to-lport 1 udp allow-stateless", "acl-del pods", "stateless-acl", 0),
        (
            "--id=@it create ACL direction=to-lport priority=1 match=tcp action=allow-related options:persist-established=true -- add Logical_Switch pods acls @it",
            "acl-del pods",
            "persistent-acl",
            3,
        ),
    ] {
        let is_hazard = code != "dns-bypass" || !has_fix;
        assert!(!run(&apply).exits(0).err.contains(code));
        nbctl(&format!("{change} -- --all destroy Port_Group"));
        let outcome = run(&apply).exits(if is_hazard { status } else { 0 });
        assert_eq!(outcome.err.contains(code), is_hazard, "{change}");
        // Policy is written all the same.
        run(&format!("{apply} --keep-going")).exits(0).prints(" 0 written");
        nbctl(undo);
    }
}
