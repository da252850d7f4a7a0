//! These tests cover the lints of `check`. Each lint has an input that raises it, and a similar one
//! that does not.

use super::*;

const CHECK: &str = "check -f ../recipes/cluster.yaml --pod-cidr 10.244.0.0/16 -f -";

fn admin(name: &str, priority: u16, ingress: &str) -> String {
    format!(
        "---\n{{apiVersion: policy.networking.k8s.io/v1alpha1, kind: AdminNetworkPolicy, metadata: {{name: {name}}},
          spec: {{priority: {priority}, subject: {{namespaces: {{matchLabels: {{tenant: red}}}}}}, ingress: [{ingress}]}}}}\n"
    )
}

fn shop(spec: &str) -> String {
    format!(
        "---\n{{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {{name: own, namespace: shop}}, spec: {{{spec}}}}}\n"
    )
}

fn on_port(action: &str, from: &str, port: u16) -> String {
    format!(
        "{{action: {action}, from: [namespaces: {{matchLabels: {{{from}}}}}], ports: [portNumber: {{protocol: TCP, port: {port}}}]}}"
    )
}

/// The code, the input, and a replacement in it that makes it good.
fn cases() -> Vec<(&'static str, String, [&'static str; 2])> {
    let hard = example("../recipes/hard-tenancy.yaml");
    let blue = |action, port| on_port(action, "tenant: blue", port);
    let from = |peer: &str| shop(&format!("podSelector: {{}}, ingress: [from: [{peer}]]"));
    vec![
        (
            "shadowed-rule",
            admin("a", 1, &format!("{}, {}", on_port("Deny", "", 80), blue("Allow", 80))),
            [
                "Deny, from: [namespaces: {matchLabels: {}",
                "Deny, from: [namespaces: {matchLabels: {tenant: red}",
            ],
        ),
        (
            "shadowed-rule",
            hard.clone() + &from("namespaceSelector: {matchLabels: {tenant: blue}}"),
            ["Hard\n", "Soft\n"],
        ),
        ("matches-nothing", from("podSelector: {matchLabels: {app: wbe}}"), ["wbe", "web"]),
        ("matches-nothing", shop("podSelector: {matchLabels: {app: wbe}}"), ["wbe", "web"]),
        (
            "matches-nothing",
            from("ipBlock: {cidr: 10.0.0.0/8, except: [10.0.0.0/9, 10.128.0.0/9]}"),
            ["128.0.0/9", "128.0.0/10"],
        ),
        (
            "matches-nothing",
            from(
                "podSelector: {matchLabels: {app: web}, matchExpressions: [{key: app, operator: DoesNotExist}]}",
            ),
            ["DoesNotExist", "Exists"],
        ),
        (
            "priority-tie",
            admin("a", 1, &blue("Deny", 80))
                + &admin("b", 1, &on_port("Allow", "", 80)).replace("priority: 1", "priority: 1 "),
            ["priority: 1 ", "priority: 2"],
        ),
        (
            "opens-tenancy",
            hard.clone() + &admin("a", 1, &blue("Pass", 80)),
            ["tenant: blue", "tenant: red"],
        ),
        (
            "opens-tenancy",
            hard.clone() + &admin("a", 1, &blue("Allow", 80)),
            ["tenant: blue", "kubernetes.io/metadata.name: monitoring"],
        ),
        (
            "same-tenant-accepted",
            hard.replace("Hard\n", "Soft\n")
                + "---\n{apiVersion: policy.networking.k8s.io/v1alpha2, kind: ClusterNetworkPolicy, metadata: {name: base},
                  spec: {tier: Baseline, priority: 1, subject: {namespaces: {matchLabels: {tenant: red}}},
                  ingress: [{action: Deny, from: [{namespaces: {}}]}]}}",
            ["tier: Baseline", "tier: Admin"],
        ),
        (
            "no-tenant",
            hard + "---\n{apiVersion: v1, kind: Namespace, metadata: {name: new, labels: {tennant: red}}}",
            ["tennant", "tenant"],
        ),
        (
            "cluster-ip",
            "{apiVersion: v1, kind: Service, metadata: {name: api}, spec: {clusterIP: 10.96.0.1}}\n".to_owned()
                + &shop("podSelector: {}, egress: [{to: [ipBlock: {cidr: 10.96.0.0/12}]}, {ports: [{protocol: UDP, port: 53}]}]"),
            ["10.96.0.0/12", "10.0.0.0/8"],
        ),
        (
            "no-dns",
            example("../recipes/default-deny.yaml").replace("UDP, port: 53", "UDP, port: 35"),
            ["35", "53"],
        ),
        (
            "unresolved-port",
            shop("podSelector: {}, ingress: [ports: [port: metric]]"),
            ["metric", "metrics"],
        ),
    ]
}

#[test]
fn each_is_raised_with_its_place_and_not_by_a_near_input() {
    for (code, input, [bad, good]) in cases() {
        let report = feed(&format!("{CHECK} -o json"), &input).exits(1).json();
        let [finding] = &report["findings"].as_array().unwrap()[..] else {
            panic!("{input}\n{report:#}")
        };
        assert_eq!(
            (&finding["code"], &finding["position"]["file"]),
            (&json!(code), &json!("<stdin>")),
            "{input}"
        );
        assert_eq!(
            finding["example"].is_object(),
            ["shadowed-rule", "priority-tie", "opens-tenancy", "same-tenant-accepted", "no-dns"]
                .contains(&code)
        );
        assert!(input.contains(bad));
        feed(CHECK, input.replace(bad, good)).succeeds();
        feed(&format!("{CHECK} --ignore {code}"), &input).succeeds();
        assert!(
            include_str!("../../../../docs/guides/analysis.md").contains(&format!("| `{code}` |"))
        );
    }
}

#[test]
fn an_example_shows_what_its_finding_says() {
    for (code, input, _) in cases() {
        let finding = &feed(&format!("{CHECK} -o json"), &input).json()["findings"][0];
        let Some(example) = finding["example"].as_object() else { continue };
        let words =
            ["client", "server", "service"].map(|field| example[field].as_str().unwrap()).join(" ");
        let decisive = match code {
            "no-dns" => "isolated by\n                 NetworkPolicy shop/default-deny",
            "shadowed-rule" if input.contains("Hard") => {
                "denied by TenantDefinition default, ingress other tenants"
            }
            "same-tenant-accepted" => "accepted by TenantDefinition default, ingress same tenant",
            _ => "by AdminNetworkPolicy a, ingress rule 0",
        };
        feed(&format!("{} {words}", CHECK.replace("check", "explain")), &input).prints(decisive);
    }
}

#[test]
fn an_annotation_silences_one_lint_on_one_object() {
    let input = shop("podSelector: {matchLabels: {app: wbe}}");
    let annotated = |codes: &str| {
        input.replace(
            "name: own",
            &format!("name: own, annotations: {{tenantflow.dev/ignore: '{codes}'}}"),
        )
    };
    feed(CHECK, annotated("no-dns, matches-nothing")).succeeds();
    feed(CHECK, annotated("no-dns"))
        .exits(1)
        .reports("finding[matches-nothing]")
        .prints("1 finding");
    feed(&format!("{CHECK} --ignore typo"), input).refuses("possible values");
}

#[test]
fn sarif_has_findings_and_errors_with_their_places() {
    let scratch = Scratch::new();
    for (spec, status, code, level) in [
        ("podSelector: {matchLabels: {a: b}}", 1, "matches-nothing", "warning"),
        ("podSelecter: {}", 2, "unknown-field", "error"),
    ] {
        let file = scratch.file("a%b.yaml", shop(spec));
        let log = feed(&format!("{CHECK} -f {file} -o sarif"), "[]").exits(status).json();
        let (run, result) = (&log["runs"][0], &log["runs"][0]["results"][0]);
        assert_eq!(
            json!([
                log["version"],
                run["tool"]["driver"]["rules"][0]["id"],
                result["ruleId"],
                result["level"]
            ]),
            json!(["2.1.0", code, code, level])
        );
        let place = &result["locations"][0]["physicalLocation"];
        assert_eq!(
            place["artifactLocation"]["uri"],
            format!("file://{}", file.replace('%', "%25"))
        );
        assert_eq!(place["region"]["startLine"], 2);
    }
}

#[test]
fn a_resolver_that_is_assumed_is_in_the_pod_range() {
    let rule = json!({"to": [{"ipBlock": {"cidr": "10.244.128.0/17"}}]});
    let input = format!(
        "{}\n---\n{}",
        pod("web", "node-1", &["10.244.129.5"]),
        policy("own", json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [rule]}))
    );
    feed("check -f - --pod-cidr 10.244.128.0/17", &input).exits(0);
    feed("check -f - --pod-cidr 10.244.0.0/16", &input).exits(1).reports("no-dns");
}

#[test]
fn a_policy_that_only_audits_is_not_linted() {
    let never = "podSelector: {matchLabels: {app: web}, matchExpressions: [{key: app, operator: DoesNotExist}]}";
    feed(CHECK, shop(never)).exits(1);
    let audit = "namespace: shop, annotations: {tenantflow.dev/mode: Audit}";
    feed(CHECK, shop(never).replace("namespace: shop", audit)).exits(0);
}

#[test]
fn each_limit_of_an_api_server_is_a_finding_just_past_it() {
    let list = |count: u16, item: &dyn Fn(u16) -> Value| Value::from_iter((1..=count).map(item));
    let port = |number| json!({"tcp": {"destinationPort": {"number": number}}});
    let cidr = |number| json!(format!("192.0.2.{number}/32"));
    let rule = |to, ports| json!({"action": "Deny", "to": to, "protocols": ports});
    let to = |cidrs| json!([{"networks": cidrs}]);
    let cases: [(u16, &dyn Fn(u16) -> Value); 5] = [
        (25, &|count| list(count, &|number| rule(to(list(1, &cidr)), json!([port(number)])))),
        (25, &|count| {
            json!([rule(list(count, &|number| json!({"networks": [cidr(number)]})), Value::Null)])
        }),
        (25, &|count| json!([rule(to(list(1, &cidr)), list(count, &port))])),
        (25, &|count| json!([rule(to(list(count, &cidr)), Value::Null)])),
        (
            100,
            &|count| json!([{"name": "é".repeat(count.into()), "action": "Deny", "to": to(list(1, &cidr))}]),
        ),
    ];
    for (most, egress) in cases {
        let policy = |count| {
            let spec = json!({"tier": "Admin", "priority": 1, "subject": {"namespaces": {}}, "egress": egress(count)});
            json!({"apiVersion": "policy.networking.k8s.io/v1alpha2", "kind": "ClusterNetworkPolicy", "metadata": {"name": "a"}, "spec": spec}).to_string()
        };
        feed(CHECK, policy(most)).succeeds();
        feed(CHECK, policy(most + 1))
            .exits(1)
            .reports("finding[api-limit]")
            .reports(&format!("at most {most}"));
    }
}

#[test]
fn a_field_of_the_experimental_crds_is_a_warning_that_can_be_silenced() {
    let input =
        admin("a", 1, "{action: Deny, from: [namespaces: {}], ports: [namedPort: metrics]}");
    feed(CHECK, &input)
        .exits(0)
        .reports("warning[experimental-field]")
        .prints("1 warning, 0 findings");
    feed(&format!("{CHECK} --ignore experimental-field"), &input).succeeds();
}

#[test]
fn namespaces_outside_every_tenant_are_one_finding() {
    let namespaces = ["a", "b", "c"].map(|name| {
        format!("---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}\n")
    });
    let input = example("../recipes/hard-tenancy.yaml") + &namespaces.concat();
    feed(CHECK, input).exits(1).prints(" 1 finding").reports(r#"2 more: ["b", "c"]"#);
}
