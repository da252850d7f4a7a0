//! Tests the policies that tenants own, and the platform's suspensions and budgets over them.
//!
//! The tenant and the operator have only the rights that `deploy/delegation.yaml` gives them.

use tenantflow_testkit::lab::DEPLOY;

use super::*;

#[track_caller]
fn await_event(lab: &Lab, text: &str) {
    until(&format!("an event says {text}"), || {
        lab.api.kubectl("get events -n shop", "").contains(text)
    });
}

#[test]
fn a_tenant_denies_and_the_platform_suspends_that_for_a_time() {
    let lab = lab();
    lab.define_kinds();
    lab.api.kubectl(&format!("apply -f {DEPLOY}/delegation.yaml"), "");
    lab.api.kubectl(
        "create rolebinding policy -n shop --clusterrole=tenantflow-tenant --user=tenant",
        "",
    );
    lab.api.kubectl(
        "create clusterrolebinding on-call --clusterrole=tenantflow-break-glass --user=on-call",
        "",
    );
    let write = |user, flags, manifest: &Value| {
        let output =
            lab.api.try_kubectl(&format!("--as={user} create -f -{flags}"), &manifest.to_string());
        String::from_utf8(output.stderr).unwrap()
    };
    let db = lab.run(0, "shop/db");
    let web = lab.run(1, "shop/web");

    let spec =
        json!({"podSelector": app("db"), "ingress": [{"name": "http", "ports": [{"port": 80}]}]});
    let target = json!({"kind": "DenyPolicy", "namespace": "shop", "name": "http"});
    let mut suspension = own(
        "PolicySuspension",
        "outage",
        json!({"target": target, "by": "tenant", "reason": "an outage"}),
    );
    until("the tenant may deny", || {
        write("tenant", "", &own("DenyPolicy", "shop/http", spec.clone())).is_empty()
    });
    for forbidden in [
        &own("DenyPolicy", "blog/http", spec),
        &own("FlowBudget", "default", json!({})),
        &suspension,
        &tenancy(),
    ] {
        assert!(write("tenant", "", forbidden).contains("forbidden"), "{forbidden}");
    }
    closes(&web, &db.addresses, 80);
    opens(&web, &db.addresses, 5432);

    until("none signs for another", || {
        write("on-call", " --dry-run=server", &suspension).contains("your own name, on-call")
    });
    suspension["spec"]["by"] = "on-call".into();
    assert_eq!(write("on-call", "", &suspension), "");
    opens(&web, &db.addresses, 80);
    await_event(&lab, "is suspended by \"on-call\"");

    // No event comes when the time does.
    let end = jiff::Timestamp::now() + Duration::from_secs(3);
    let patch = json!({"spec": {"until": format!("{end:.0}")}});
    lab.api.kubectl(
        &format!("--as=on-call patch policysuspension outage --type=merge -p {patch}"),
        "",
    );
    closes(&web, &db.addresses, 80);
}

#[test]
fn accounts_are_admitted_until_their_namespace_is_over_budget() {
    let lab = lab();
    lab.define_kinds();
    let [db, web, stranger] = ["shop/db", "shop/web", "blog/web"].map(|name| lab.run(0, name));
    let account = json!({"kind": "ServiceAccount", "name": "default", "namespace": "shop"});
    let spec = json!({"destination": account, "sources": [account], "rules": [{"kind": "TCPRoute", "name": "sql"}]});
    lab.api.apply(object("access.smi-spec.io/v1alpha3", "TrafficTarget", "shop/db", spec));
    closes(&web, &db.addresses, 5432);
    await_event(&lab, "there is no TCPRoute shop/sql");
    lab.api.apply(object(
        "specs.smi-spec.io/v1alpha4",
        "TCPRoute",
        "shop/sql",
        json!({"matches": {"ports": [5432]}}),
    ));
    opens(&web, &db.addresses, 5432);
    closes(&web, &db.addresses, 80);
    closes(&stranger, &db.addresses, 5432);

    lab.api.apply(own("FlowBudget", "default", json!({"perNamespace": 1})));
    closes(&web, &db.addresses, 5432);
    opens(&web, &stranger.addresses, 80);
    await_event(&lab, "its budget is 1");
}
