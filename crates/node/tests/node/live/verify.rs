//! Tests `verify` on the agents' bridges.

use tenantflow_testkit::lab::AGENT;

use super::*;

/// Has another owner keep a flow on the second node, against the agent's repairs, until `verify` finds it.
fn find_changed(lab: &Lab, flow: &str, stage_holds: bool) -> Value {
    let mut report = Value::Null;
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let start = std::time::Instant::now();
            while !stop.load(Relaxed) && start.elapsed() < PATIENCE {
                lab.nodes[1].ovs(&format!("ovs-ofctl -OOpenFlow15 add-flow br-tenantflow {flow}"));
                thread::sleep(Duration::from_millis(100));
            }
        });
        until("verify finds the flow", || {
            let found = run(lab, "admin", "verify -o json");
            report = found.json();
            // The agent may mend the flow between its two readings of the bridge.
            let node = &report["nodes"][1];
            found.status == Some(1)
                && node["stage"]["verified"] == stage_holds
                && node["unwanted"] != json!([])
        });
        stop.store(true, Relaxed);
    });
    assert_eq!([&report["nodes"][0]["verified"], &report["nodes"][1]["verified"]], [true, false]);
    until("the agent has mended it", || {
        run(lab, "admin", "verify --node node-2").status == Some(0)
    });
    report["nodes"][1].take()
}

#[test]
fn verify_holds_on_every_node_and_finds_one_changed_flow() {
    let mut lab = start(dns::FLAGS, false);
    lab.define_kinds();
    let _controller = lab.run_controller();
    let _resolver = dns::set_up(&lab);
    let [near, far, db] = [(0, "shop/web-1"), (1, "shop/web-2"), (1, "shop/db")]
        .map(|(node, name)| lab.run(node, name));
    let _stranger = lab.run(0, "blog/wiki");
    let service = lab.expose(20, &db.addresses);
    lab.api.apply_all([tenancy(), dns::policy(&["*.example.com"])]);
    run(&lab, "admin", "wait tenantdefinitions,adminnetworkpolicies --timeout 120").exits(0);
    for (web, number) in [(&near, 1), (&far, 2)] {
        dns::resolve(web, ip(dns::RESOLVER[0]), &format!("300.{number}.example.com"));
        opens(web, &dns::addresses(number), 80);
    }
    let verified = run(&lab, "admin", "verify").exits(0).says("2 of 2 nodes verified");
    assert_eq!(verified.out.matches("VERIFIED").count(), 2);

    // The client's own node answers, which alone has its DNS answers.
    let learnt = dns::addresses(2)[0];
    run(&lab, "admin", &format!("explain shop/web-2 {learnt} tcp/80")).exits(0);
    run(&lab, "admin", &format!("explain shop/web-1 {learnt} tcp/80")).exits(1);
    run(&lab, "admin", &format!("explain blog/wiki {} tcp/8080", service[0]))
        .exits(1)
        .says("Pod shop/db");

    // A flow in the stage comes with a packet that shows what it breaks.
    let stats = run(&lab, "admin", "stats --node node-2 -o json").json();
    let names = stats["policies"]
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["policy"]["name"] == "names");
    let allow = names.unwrap()["rules"][0]["cookie"].as_str().unwrap();
    let dump = lab.nodes[1].ovs(&format!(
        "ovs-ofctl -OOpenFlow15 --no-stats dump-flows br-tenantflow cookie={allow}/-1"
    ));
    let accepts = dump.lines().find(|line| line.contains("resubmit")).unwrap();
    let key = accepts.split_once(" actions=").unwrap().0.replace(' ', "");
    let found = find_changed(&lab, &format!("{key},actions=drop"), false);
    assert_eq!(found["stage"]["difference"]["fault"], "denied", "{found}");
    assert_eq!(
        ["missing", "unwanted"].map(|list| found[list].as_array().unwrap().len()),
        [1, 1],
        "{found}"
    );

    // One that leads past the stage leaves the proof whole.
    let found = find_changed(&lab, "table=1,priority=999,tcp,tp_dst=22,actions=NORMAL", true);
    assert_eq!(found["missing"], json!([]));
    assert_eq!(found["unwanted"].as_array().unwrap().len(), 1, "{found}");

    lab.nodes[0].sandbox.kill(AGENT);
    run(&lab, "admin", "verify")
        .exits(3)
        .says("1 of 2 nodes verified")
        .says("the agent of node-1 does not answer");
    run(&lab, "admin", "stats")
        .exits(3)
        .says("TenantDefinition default")
        .says("the agent of node-1 does not answer");
}
