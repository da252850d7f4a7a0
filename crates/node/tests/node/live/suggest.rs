//! Tests the way from an open namespace to a closed one: audit, suggest, apply and enforce.

use tenantflow_testkit::lab::AGENT;

use super::*;

#[test]
fn what_ran_under_an_audit_still_runs_once_it_is_enforced() {
    let lab = lab();
    lab.define_kinds();
    let [web, db, reader] = [(0, "shop/web"), (1, "shop/db"), (1, "blog/reader")]
        .map(|(node, name)| lab.run(node, name));
    let service = lab.expose(20, &web.addresses);
    let default_deny = |mode| {
        let sides = json!({"default": "DefaultDeny"});
        own(
            "ClusterDefaultPolicy",
            "default",
            json!({"mode": mode, "ingress": sides, "egress": sides}),
        )
    };
    let traffic = || {
        opens(&web, &db.addresses, 5432);
        opens(&reader, &service, 8080);
    };
    let log = || lab.nodes.iter().map(|node| node.sandbox.output(AGENT)).collect::<String>();
    lab.api.apply(default_deny("Audit"));
    until("each side of both connections is logged", || {
        traffic();
        let seen =
            |service, side| log().lines().any(|line| line.contains(service) && line.contains(side));
        ["tcp/5432", "tcp/80"]
            .iter()
            .all(|service| seen(service, "egress") && seen(service, "ingress"))
    });

    let file = lab.api.directory().join("audit.jsonl");
    std::fs::write(&file, log()).unwrap();
    let suggest = || run(&lab, "admin", &format!("suggest {}", file.display())).exits(0);
    let suggested = suggest().hides("warning").hides("ipBlock").out;
    assert_eq!(suggested.matches("kind: NetworkPolicy").count(), 3, "{suggested}");
    lab.api.apply(suggested);
    lab.api.apply(default_deny("Enforce"));
    closes(&db, &reader.addresses, 80);
    traffic();
    closes(&web, &db.addresses, 80);
    closes(&reader, &db.addresses, 5432);
    suggest().says("nothing to suggest");
}
