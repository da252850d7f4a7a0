//! These tests cover the policies that tenants own, their budgets and their suspensions. They also
//! run every recipe in `examples/recipes`.

use super::*;

const TARGET: &str = "-f ../delegation/cluster.yaml -f ../delegation/target.yaml";
const SUSPENDED: &str = "-f ../delegation/suspension.yaml --now 2026-01-31T14:59:59Z";

#[test]
fn each_recipe_holds_and_is_needed_for_that() {
    let files = fs::read_dir(format!("{EXAMPLE}/../recipes"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    let names = Vec::from_iter(
        files.filter_map(|file| Some(file.to_str()?.strip_suffix(".yaml")?.to_owned())),
    );
    assert_eq!(names.len(), 7);
    for name in names.iter().filter(|name| *name != "cluster") {
        let cluster = "-f ../recipes/cluster.yaml --pod-cidr 10.244.0.0/16";
        run(&format!("test {cluster} -f ../recipes/{name}.yaml ../recipes/{name}.expect"))
            .succeeds();
        run(&format!("test {cluster} ../recipes/{name}.expect")).exits(1);
        run(&format!("check {cluster} -f ../recipes/{name}.yaml")).succeeds();
        assert!(example("../recipes/README.md").contains(&format!("({name}.yaml)")));
    }
}

#[test]
fn a_suspension_holds_until_its_end_and_says_who_made_it() {
    let explain = format!("explain {TARGET} {SUSPENDED} shop/web shop/api tcp/22");
    run(&explain).succeeds().prints("is suspended by \"on-call\" since 2026-01-31T11:00:00Z until");
    let side = &run(&format!("{explain} -o json")).json()["connections"][0]["ingress"];
    assert_eq!(side["suspensions"][0]["reason"], "checkout cannot reach the API");
    run(&explain.replace("14:59:59", "15:00:00")).exits(1).reports("suspension-ended");
    let table = run(&format!("compile {TARGET} {SUSPENDED} -o json")).succeeds().json();
    assert_eq!(table["next"], "2026-01-31T15:00:00Z");
}

#[test]
fn over_budget_is_refused_or_fails_closed_and_names_the_policy() {
    let budget = lines([own("FlowBudget", "default", json!({"perNamespace": 11}))]);
    let explain = format!("explain {TARGET} -f - shop/web shop/api tcp/8080");
    feed(&explain, &budget).refuses("over-budget").reports("TrafficTarget shop/api");
    feed(&format!("{explain} --keep-going"), &budget).exits(1).prints("cut TrafficTarget shop/api");
    feed(&explain, budget.replace("11", "12")).succeeds();
    let costs = &feed(&format!("check {TARGET} -f - -o json"), &budget).exits(2).json()["costs"][0];
    assert_eq!(json!([costs["standing"], costs["policies"][0]["flows"]]), json!(["over", 12]));
}

#[test]
fn explain_asks_the_proxy() {
    let ask = |flags| run(&format!("explain {TARGET} shop/web shop/api {flags}"));
    ask("tcp/8080 --path /items/7?all").succeeds().prints("GET /items/7?all: allowed");
    ask("tcp/8080 --path /v2/items").exits(1);
    ask("tcp/8080 --path /items --method POST").exits(1);
    ask("udp/8080 --path /items").refuses("needs TCP");
    run(&format!("envoy {TARGET} shop/web")).refuses("no-proxy");
    run(&format!("envoy {TARGET} shop/api --trust-domain A/b")).refuses("trust domain");
}

#[test]
fn a_broken_target_or_route_shuts_the_proxy_too() {
    let (target, cluster) = (
        example("../delegation/target.yaml"),
        "-f ../delegation/cluster.yaml -f ../recipes/same-namespace.yaml -f -",
    );
    for (good, bad) in [
        ("name: http}\nspec", "name: gone}\nspec"),
        ("[8080]", "[0]"),
        ("kind: HTTPRouteGroup, name", "kind: HTTP, name"),
    ] {
        let (broken, explain) = (
            target.replace(good, bad),
            format!("explain {cluster} --keep-going shop/web shop/api tcp/8080"),
        );
        feed(&explain, &broken).exits(0);
        feed(&format!("{explain} --path /items"), &broken).exits(1);
        assert!(
            !feed(&format!("envoy {cluster} --keep-going shop/api"), &broken)
                .exits(0)
                .out
                .contains("any"),
            "{bad}"
        );
    }
}

#[test]
fn a_trial_that_would_count_is_warned_of_and_one_beside_it_changes_nothing() {
    let annotated = example("../delegation/target.yaml").replacen(
        "name: api}",
        "name: api, annotations: {tenantflow.dev/mode: Audit}}",
        1,
    );
    feed("check -f ../delegation/cluster.yaml -f -", annotated)
        .reports("does not read this annotation");

    let rule = json!({"action": "Deny", "from": [{"tenant": "NotSame"}]});
    let mut apart = own(
        "AdminNetworkPolicy",
        "apart",
        json!({"priority": 1, "subject": {"namespaces": {}}, "ingress": [rule]}),
    );
    apart["apiVersion"] = "policy.networking.k8s.io/v1alpha1".into();
    let with_trial = |name| {
        let trial = own("TenantDefinition", name, json!({"labels": ["other"], "mode": "Audit"}));
        let input = lines([
            apart.clone(),
            own("TenantDefinition", "teams", json!({"labels": ["tenant"]})),
            trial,
        ]);
        feed("explain -f manifests/cluster.yaml -f - blog/web shop/db tcp/80", input)
    };
    assert_eq!(with_trial("trial").exits(1).err, "");
    with_trial("default").reports("audit-is-default");
}
