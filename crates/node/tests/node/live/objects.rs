//! Tests `--cluster` where no controller runs, as in a cluster that has another network plugin.

use super::*;

#[test]
fn commands_read_the_cluster_and_diff_shows_what_a_merge_would_change() {
    let mut lab = lab();
    let [_web, db, _stranger] =
        [(0, "shop/web"), (1, "shop/db"), (1, "blog/web")].map(|(node, name)| lab.run(node, name));
    lab.expose(20, &db.addresses);
    let policy = |from: &str| {
        network_policy(
            "shop/db",
            json!({"podSelector": app("db"), "ingress": [{"from": [{"podSelector": app(from)}]}]}),
        )
    };
    lab.api.apply(policy("web"));

    // No CRD is there yet.
    run(&lab, "admin", "explain blog/web shop/db tcp/80").exits(1).says("owner: namespace shop\n");
    lab.define_kinds();
    lab.api.apply(tenancy());
    run(&lab, "admin", "explain --context lab blog/web 10.96.0.20 tcp/8080")
        .exits(1)
        .says("TenantDefinition default");
    run(&lab, "admin", "compile --node node-2").exits(0).says("# NetworkPolicy shop/db");
    run(&lab, "admin", "check --context absent").exits(3).says("absent");

    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, objects: &[Value]| {
        let path = folder.path().join(name);
        std::fs::write(&path, json!(objects).to_string()).unwrap();
        path.display().to_string()
    };
    let old = file("old.json", &[policy("web")]);
    let new = file("new.json", &[policy("api")]);
    run(&lab, "admin", &format!("diff --new {old}")).exits(0);
    run(&lab, "admin", &format!("diff --new {new}"))
        .exits(1)
        .says("closes shop/web -> shop/db")
        .says("new.json:1");
    run(&lab, "admin", &format!("explain --cluster -f {new} shop/web shop/db tcp/80")).exits(1);
    let mut bare = policy("api");
    bare["metadata"] = json!({"name": "db"});
    lab.api.kubectl("config set-context lab --namespace=shop", "");
    run(&lab, "admin", &format!("diff --new {}", file("bare.json", &[bare])))
        .exits(1)
        .says("closes shop/web -> shop/db");
    let nothing = file("nothing.json", &[]);
    run(&lab, "admin", &format!("diff --cluster --old {old} --new {nothing}"))
        .exits(1)
        .says("opens (outside) -> shop/db");
    let moved = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "blog", "labels": {"tenant": "red"}}});
    run(&lab, "admin", &format!("diff --new {}", file("moved.json", &[moved])))
        .exits(1)
        .says("opens blog/web -> shop/web");

    // A policy in a version that is not known must not go unseen.
    let name = "crd clusternetworkpolicies.policy.networking.k8s.io";
    let mut crd: Value =
        serde_json::from_str(&lab.api.kubectl(&format!("get {name} -o json"), "")).unwrap();
    lab.api.kubectl(&format!("delete {name}"), "");
    (crd["status"], crd["metadata"]["resourceVersion"]) = (Value::Null, Value::Null);
    crd["spec"]["versions"][0]["name"] = "v9".into();
    lab.api.kubectl("create -f -", &crd.to_string());
    let later = object("policy.networking.k8s.io/v9", "ClusterNetworkPolicy", "later", json!({}));
    let url = "/apis/policy.networking.k8s.io/v9/clusternetworkpolicies";
    until("it is served", || {
        lab.api
            .try_kubectl(&format!("create --raw {url} -f -"), &later.to_string())
            .status
            .success()
    });
    until("it is an error", || run(&lab, "admin", "graph").err.contains("error[unknown-version]"));
    run(&lab, "admin", "graph --keep-going").exits(0);

    lab.api.kill();
    run(&lab, "admin", "check").exits(3).says("error[cluster]");
}
