//! Tests that the agent follows an API server that is slow, busy, frozen, restored, or of another release.
//!
//! In each case no pod may start with policy that is out of date.

mod relay;

use tenantflow_testkit::lab::AGENT;

use super::*;
use relay::{RETRY_AFTER, Relay};

#[test]
fn a_pod_waits_for_the_policy_that_was_written_ahead_of_it() {
    let mut lab = lab();
    let relay = Relay::insert(&mut lab);
    lab.add_namespaces(&[("closed", "red"), ("revoked", "red"), ("moved", "red")]);
    let egress = |name, rules: Value| {
        network_policy(name, json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": rules}))
    };
    lab.api.apply(egress("revoked/none", json!([])));
    lab.api.apply(egress("revoked/all", json!([{}])));
    let db = lab.run(0, "shop/db");
    let node = &lab.nodes[0];

    let changes: [(&str, &dyn Fn()); 4] = [
        ("closed", &|| lab.api.apply(egress("closed/none", json!([])))),
        ("revoked", &|| _ = lab.api.kubectl("delete networkpolicy all -n revoked", "")),
        ("blog", &|| {
            lab.define_kinds();
            lab.api.apply(tenancy());
        }),
        ("moved", &|| _ = lab.api.kubectl("label namespace moved tenant=blue --overwrite", "")),
    ];
    let mut denied = Vec::new();
    for ((namespace, change), port) in changes.into_iter().zip(7000..) {
        relay.state().delays_watches = true;
        change();
        let pod = lab.schedule(0, &format!("{namespace}/web"));
        let stream = Stream::new(&pod.netns, &db, port);
        until("the pod starts", || node.cni("ADD", &pod, &node.network()).is_ok());
        thread::sleep(SILENCE);
        assert_eq!(stream.arrived(), 0, "{namespace}");
        relay.state().delays_watches = false;
        denied.push((stream, pod));
    }
    lab.api.kubectl("delete networkpolicy,tenantdefinition --all -A", "");
    for (stream, _) in &denied {
        stream.flows();
    }

    // A pod costs the server no list of pods, nor of other namespaces' policies.
    relay.state().requests.clear();
    lab.run(0, "shop/last");
    assert_eq!(relay.times("/namespaces/shop/networkpolicies?").len(), 1);
    assert_eq!(
        relay.times("/v1/networkpolicies?&limit").len() + relay.times("/pods?&limit").len(),
        0
    );

    // A server that is busy is left alone for as long as it asks, and no pod starts unchecked.
    relay.state().throttled = Some("/networkpolicies?");
    let mut impatient = node.network();
    impatient["timeoutSeconds"] = 1.into();
    let error = node.cni("ADD", &lab.schedule(0, "shop/late"), &impatient).unwrap_err();
    assert!(
        error["code"] == 11 && error["details"].to_string().contains("may be missing"),
        "{error}"
    );
    relay.cut();
    until("it has tried three times", || relay.times("/v1/networkpolicies?").len() >= 3);
    let pauses = Vec::from_iter(
        relay.times("/v1/networkpolicies?").windows(2).map(|pair| pair[1] - pair[0]),
    );
    assert!(pauses.iter().all(|&pause| pause >= RETRY_AFTER), "{pauses:?}");
    assert!(node.page("/readyz").1.contains("status 429"));
    relay.state().throttled = None;
    lab.nodes[0].await_ready();
    // The pods' watch was cut too, and found the server's history to be its own.
    assert_eq!(relay.times("/pods?").len(), relay.times("/pods?&watch=true").len());
    assert!(!relay.times("/pods?&watch=true").is_empty());
}

#[test]
fn agents_notice_a_frozen_server_and_a_store_that_is_restored() {
    let mut lab = lab();
    let db = lab.run(0, "shop/db");
    let web = lab.run(1, "shop/web");
    opens(&web, &db.addresses, 80);
    let connections = "ss -Htn state established dport = :6443";
    until("all watches share a connection", || {
        lab.nodes[0].netns.sh(connections).lines().count() == 1
    });

    // Its kernel still acknowledges all, as a load balancer's does. The read timeout comes much later.
    lab.api.freeze();
    until("a ping goes unanswered", || lab.nodes[0].page("/readyz").0 == 503);
    let log = lab.nodes[0].sandbox.log(AGENT);
    assert!(log.contains("the connection is lost") && !log.contains("timed out"), "{log}");
    lab.api.thaw();
    for node in &mut lab.nodes {
        node.await_ready();
    }

    let fill = |lab: &Lab, count: usize| {
        let filler = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "filler-"}});
        let list = json!({"apiVersion": "v1", "kind": "List", "items": vec![filler; count]});
        lab.api.kubectl("create -f -", &list.to_string());
    };
    let deny = |name| network_policy(name, json!({"podSelector": {}}));
    lab.api.back_up();
    fill(&lab, 100);
    lab.api.apply(deny("default/earlier"));
    lab.api.apply(deny("shop/db"));
    lab.api.apply(deny("default/later"));
    closes(&web, &db.addresses, 80);

    // The second agent is back while the store's version is below its own, and the first once it is above.
    lab.nodes[0].sandbox.pause(AGENT);
    lab.api.restore();
    until("the second has dropped the policies", || {
        let snapshot = lab.nodes[1].agent("snapshot").output().unwrap();
        snapshot.status.success()
            && !String::from_utf8_lossy(&snapshot.stdout).contains("NetworkPolicy")
    });
    fill(&lab, 200);
    lab.api.apply(deny("default/other"));
    lab.nodes[0].sandbox.resume(AGENT);
    opens(&web, &db.addresses, 80);
}

#[test]
fn a_crd_of_another_release_stops_nothing_and_its_objects_fail_closed() {
    const CRD: &str = "crd adminnetworkpolicies.policy.networking.k8s.io";
    let mut lab = lab();
    lab.define_kinds();
    let db = lab.run(0, "shop/db");
    let web = lab.run(0, "shop/web");
    let serve = |lab: &Lab, served: &[&str]| {
        let mut crd: Value =
            serde_json::from_str(&lab.api.kubectl(&format!("get {CRD} -o json"), "")).unwrap();
        crd["spec"]["versions"] = Value::from_iter(["v1alpha1", "v9"].map(|name| {
            let mut version = crd["spec"]["versions"][0].clone();
            (version["name"], version["served"]) = (name.into(), served.contains(&name).into());
            version["storage"] = (name == "v9").into();
            version
        }));
        lab.api.kubectl("replace -f -", &crd.to_string());
    };
    let follows_the_cluster = |lab: &mut Lab, name: &str| {
        lab.nodes[0].restart(AGENT);
        lab.nodes[0].await_ready();
        let pod = lab.run(0, name);
        opens(&pod, &db.addresses, 80);
        lab.api.apply(network_policy("shop/db", json!({"podSelector": {}})));
        closes(&pod, &db.addresses, 80);
        lab.api.kubectl("delete networkpolicy db -n shop", "");
        opens(&pod, &db.addresses, 80);
    };

    serve(&lab, &["v9"]);
    let rule = json!({"action": "Deny", "from": [{"namespaces": {}}], "ports": [{"portNumber": {"port": 5432}}]});
    let subject = json!({"namespaces": {"matchLabels": {"tenant": "blue"}}});
    let mut gate =
        admin_policy("gate", json!({"priority": 1, "subject": subject, "ingress": [rule]}));
    gate["apiVersion"] = "policy.networking.k8s.io/v9".into();
    until("v9 is served", || lab.api.try_kubectl("apply -f -", &gate.to_string()).status.success());
    // Its Deny rule applies to every pod, not only to its subject.
    closes(&web, &db.addresses, 5432);
    let condition = |lab: &Lab, expected: &str| {
        let query = "get adminnetworkpolicies.v9.policy.networking.k8s.io gate -o jsonpath={.status.conditions[*].reason}";
        until(expected, || lab.api.kubectl(query, "") == expected);
    };
    condition(&lab, "UnknownVersion");
    follows_the_cluster(&mut lab, "shop/first");
    assert!(is_closed(&web.netns, &db.addresses, 5432));

    // With no version served, the policy stays as it was last read.
    serve(&lab, &[]);
    until("the agent says so", || lab.nodes[0].sandbox.log(AGENT).contains("serves no version"));
    lab.nodes[0].await_ready();
    opens(&lab.run(0, "shop/second"), &db.addresses, 80);
    assert!(is_closed(&web.netns, &db.addresses, 5432));
    follows_the_cluster(&mut lab, "shop/third");

    serve(&lab, &["v9"]);
    closes(&web, &db.addresses, 5432);
    serve(&lab, &["v1alpha1", "v9"]);
    opens(&web, &db.addresses, 5432);
    condition(&lab, "Accepted");
}
