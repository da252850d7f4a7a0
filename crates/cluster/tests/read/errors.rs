//! These tests fix what is an error and what is a warning, and what each says.

use crate::{admin, codes, manifest, messages, pod, read};

#[test]
fn every_error_is_reported_with_its_place_and_the_near_spelling() {
    let found = read(
        "apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web, namespace: shop}
spec:
  policyTypes: [ingress]
  ingress:
  - from:
    - podSelector:
        matchLabel: {app: db}
  - ports:
    - {port: 70000, protocol: ICMP}
",
    );
    let at = |place, rest| format!("in:{place}: NetworkPolicy shop/web: spec.{rest}");
    assert_eq!(
        messages(&found.diagnostics),
        [
            at("5:17", "policyTypes[0]: unknown value \"ingress\" (did you mean `Ingress`?)"),
            at(
                "9:9",
                "ingress[0].from[0].podSelector.matchLabel: unknown field (did you mean `matchLabels`?)"
            ),
            at("11:14", "ingress[1].ports[0].port: 70000 is not from 1 to 65535"),
            at(
                "11:31",
                "ingress[1].ports[0].protocol: unknown value \"ICMP\" (expected `TCP`, `UDP` or `SCTP`)"
            ),
        ]
    );
}

#[test]
fn json_columns_count_characters_on_a_long_line() {
    let filler = "é".repeat(500);
    let line = format!(
        r#"{{"kind": "NetworkPolicy", "x": ["\"{{", -1.5e3, true, null, {{}}], "apiVersion": "networking.k8s.io/v1", "metadata": {{"annotations": {{"a": "{filler}"}}, "name": "a"}}, "spec": {{"ingress": [{{}}, [], {{"ports": [{{"port": 99999}}]}}]}}}}"#
    );
    let found = read(format!("\n\n{line}"));
    let places = found.diagnostics.iter().map(|error| error.position.as_ref().unwrap());
    let column = |text| line[..line.find(text).unwrap()].chars().count() as u32 + 1;
    assert_eq!(
        places.map(|place| (place.line, place.column)).collect::<Vec<_>>(),
        [(3, column("[], ")), (3, column("99999"))]
    );
}

#[test]
fn syntax_errors_name_their_place_and_reading_goes_on() {
    let good = r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}"#;
    for (text, lines) in [
        (format!("a: b: c\n---\n{good}\n---\nd: ]\n"), &[1, 5][..]),
        (format!("{{\"a\" 1}}\n{good}\n{{\"b\": }}"), &[1, 3]),
        (format!("{{\"a\": 1\n{good}\n"), &[2]),
        (format!("{good}\n{{\"items\": [\n"), &[3]),
        (format!("name: {{{{ .Values.name }}}}\n---\n{good}"), &[1]),
    ] {
        let found = read(&text);
        let places = found
            .diagnostics
            .iter()
            .map(|error| (error.code.as_str(), error.position.as_ref().unwrap().line));
        let expected: Vec<_> = lines.iter().map(|&line| ("syntax", line)).collect();
        assert_eq!(places.collect::<Vec<_>>(), expected, "{text}");
        assert_eq!(found.cluster.nodes().count(), 1, "{text}");
    }
}

#[track_caller]
fn assert_one(text: &str, code: &str, is_error: bool) {
    let found = read(text);
    assert_eq!(codes(&found.diagnostics), [code], "{text}\n{:#?}", messages(&found.diagnostics));
    assert_eq!(found.has_errors(), is_error, "{text}");
}

#[test]
fn network_policy_errors() {
    for (rule, code) in [
        ("null", "wrong-type"),
        ("{to: []}", "unknown-field"),
        ("{from: {podSelector: {}}}", "wrong-type"),
        ("{from: [{}]}", "missing-field"),
        ("{from: [{podSelector: null}]}", "missing-field"),
        ("{from: [], from: []}", "duplicate-key"),
        ("{from: [{podSelector: {app: web}}]}", "unknown-field"),
        ("{from: [{podSelector: {matchLabels: {a: !vault b}}}]}", "wrong-type"),
        ("{from: [podSelector: {matchExpressions: [{key: a, operator: In}]}]}", "missing-field"),
        ("{from: [podSelector: {matchExpressions: [{key: a, operator: Gt}]}]}", "unknown-value"),
        (
            "{from: [podSelector: {matchExpressions: [{key: a, operator: Exists, values: [b]}]}]}",
            "exclusive-fields",
        ),
        ("{from: [{podSelector: {}, ipBlock: {cidr: 10.0.0.0/8}}]}", "exclusive-fields"),
        ("{from: [ipBlock: {cidr: 10.0.0.1}]}", "invalid-value"),
        ("{from: [ipBlock: {cidr: '::ffff:10.0.0.0/104'}]}", "invalid-value"),
        ("{from: [ipBlock: {cidr: 10.0.0.0/8, except: [11.0.0.0/16]}]}", "invalid-value"),
        ("{ports: [port: 0]}", "invalid-value"),
        ("{ports: [port: 80.5]}", "wrong-type"),
        ("{ports: [port: '80']}", "invalid-value"),
        ("{ports: [port: 80-90]}", "invalid-value"),
        ("{ports: [{port: 90, endPort: 80}]}", "invalid-value"),
        ("{ports: [{port: http, endPort: 80}]}", "invalid-value"),
        ("{ports: [endPort: 80]}", "invalid-value"),
    ] {
        assert_one(&manifest("NetworkPolicy", &format!("ingress: [{rule}]")), code, true);
    }
}

#[test]
fn cluster_policy_errors() {
    for (rules, code) in [
        ("ingress: [{from: [namespaces: {}]}]", "missing-field"),
        ("ingress: [{action: Deny}]", "missing-field"),
        ("ingress: [{action: Deny, from: []}]", "invalid-value"),
        ("ingress: [{action: Deny, from: [networks: [10.0.0.0/8]]}]", "unknown-field"),
        ("ingress: [{action: Deny, from: [namespaces: {sameLabel: [a]}]}]", "unknown-field"),
        ("ingress: [{action: Deny, from: [namespaces: {}], protocols: []}]", "unknown-field"),
        ("egress: [{action: Deny, to: [{namespaces: {}, nodes: {}}]}]", "exclusive-fields"),
        ("egress: [{action: Allow, to: [domainNames: ['a.*.com']]}]", "invalid-value"),
    ] {
        assert_one(&admin(rules), code, true);
    }
    let subject = "subject: {namespaces: {}}";
    assert_one(&manifest("AdminNetworkPolicy", subject), "missing-field", true);
    assert_one(&admin("").replace("priority: 5", "priority: 1001"), "invalid-value", true);
    let baseline = |rest| manifest("BaselineAdminNetworkPolicy", &format!("{subject}, {rest}"));
    assert_one(&baseline("").replace("default", "other"), "invalid-value", true);
    assert_one(&baseline("egress: [{action: Pass, to: [nodes: {}]}]"), "unknown-value", true);
}

#[test]
fn documents_that_are_not_objects() {
    assert_one("just words", "wrong-type", true);
    assert_one("replicas: 3", "missing-field", true);
    assert_one("kind: List\nitems: {a: b}", "wrong-type", true);
    assert_one("kind: List\nitmes: []", "unknown-field", true);
    assert_one("kind: Job\napiVersion: batch/v1\nkind: NetworkPolicy", "duplicate-key", true);
}

#[test]
fn kinds_of_reserved_groups_are_never_skipped() {
    assert_one(&manifest("Firewall", ""), "unknown-kind", true);
    assert_one("{apiVersion: v1, kind: Ｐｏｄ, metadata: {name: a}}", "unknown-kind", true);
    assert_one("{apiVersion: access.smi-spec.io/v9, kind: Other}", "unknown-kind", true);
}

#[test]
fn what_has_one_reading_is_a_warning() {
    let named = "ports: [namedPort: http]";
    for text in [
        admin("ingress: [{action: Deny, from: [pods: {podSelector: {}}]}]"),
        admin("ingress: [{action: Accept, from: [namespaces: {}]}]"),
        admin("ingress: [{action: Deny, from: [namespaces: {}], ports: []}]"),
        admin(&format!("egress: [{{action: Deny, to: [networks: [10.0.0.0/8]], {named}}}]")),
        admin("egress: [{action: Deny, to: [domainNames: [example.com]]}]"),
        manifest("NetworkPolicy", "ingress: [ports: [protocol: udp]]"),
        manifest("NetworkPolicy", "podSelector: {matchLabels: {app: 'web-*'}}"),
        manifest("NetworkPolicy", "").replace("spec: {}", ""),
        pod("name: a_b", "10.0.0.1"),
    ] {
        assert_one(&text, "nonstandard", false);
    }
    let unused = manifest("NetworkPolicy", "policyTypes: [Ingress], egress: [{}]");
    assert_one(&unused, "no-effect", false);
    assert_one(&(manifest("NetworkPolicy", "") + "ingress: [{}]"), "unknown-field", false);
    assert_one(&pod("name: a, lables: {a: b}", "10.0.0.1"), "unknown-field", false);
    for (group, kind) in [
        ("projectcalico.org/v3", "NetworkPolicy"),
        ("crd.antrea.io/v1beta1", "ClusterNetworkPolicy"),
        ("cilium.io/v2", "CiliumNetworkPolicy"),
    ] {
        assert_one(&format!("{{apiVersion: {group}, kind: {kind}}}"), "foreign-policy", false);
    }
}

#[test]
fn users_text_stays_on_one_line() {
    let text = manifest("NetworkPolicy", r#""a\nb": 1, policyTypes: ["c\nd"]"#);
    let found = read(text.replace("name: default", r#"name: "e\nf""#));
    assert_eq!(found.diagnostics.len(), 3);
    assert!(messages(&found.diagnostics).iter().all(|message| !message.contains('\n')));
}

#[test]
fn no_typo_that_loses_a_policy_or_a_pod_is_silent() {
    let head =
        |version, kind| format!("{{apiVersion: {version}, kind: '{kind}', metadata: {{name: a}}");
    let (policy, pod) = (head("networking.k8s.io/v1", "NetworkPolicy"), head("v1", "Pod"));
    let (selects, labels) = ("spec: {podSelector: {}}", "spec: {labels: [team]}");
    for (head, rest, expected) in [
        (&head("tenantflow.io/v1alpha1", "TenantDefinition"), labels, &["unknown-version"][..]),
        (&head("example.com/v1", "TenantDefinition"), labels, &["foreign-policy"]),
        (&head("networking.k8s.io/v1", "NetworkPolicies"), selects, &["unknown-kind"]),
        (&head("networking.k8s.io/v1", "netpol"), selects, &["unknown-kind"]),
        (&head("networking.k8s.io/v1", "Ingress"), "spec: {}", &[]),
        (&head("v1", " Pod "), "spec: {}", &["unknown-kind"]),
        (&head("v1", "Pods"), "spec: {}", &["unknown-kind"]),
        (&head("example.com/v1", "AllowList"), "items: [a, b]", &[]),
        (&policy, &format!("namespace: shop, {selects}"), &["unknown-field"]),
        (&pod, "labels: {app: web}", &["unknown-field"]),
        (&pod, "spec: {nodename: node-1}", &["unknown-field"]),
        (&pod, "status: {podIp: 10.0.0.1}", &["unknown-field"]),
        (&pod, "status: {podIPs: [], hostIP: 10.0.0.1}", &[]),
    ] {
        let text = format!("{head}, {rest}}}");
        assert_eq!(codes(&read(&text).diagnostics), expected, "{text}");
    }
}

#[test]
fn only_our_own_kinds_take_tenants_names_and_icmp() {
    for (kind, rule, message) in [
        ("NetworkPolicy", "to: [{tenant: Same}]", "tenant: unknown field"),
        ("NetworkPolicy", "ports: [{icmpType: 8}]", "icmpType: unknown field"),
        ("DenyPolicy", "to: [{domainNames: [example.com]}]", "domainNames: unknown field"),
        ("AllowPolicy", "to: [{domainNames: []}]", "at least one entry"),
        ("AllowPolicy", "to: [{tenant: Same, podSelector: {}}]", "`podSelector`"),
        ("AllowPolicy", "ports: [{icmpType: 8}]", "needs `protocol: ICMP`"),
        ("AllowPolicy", "ports: [{protocol: ICMP6}]", "did you mean"),
        ("AllowPolicy", "ports: [{protocol: ICMP, port: 8}]", "ICMP has no ports"),
        ("AllowPolicy", "ports: [{protocol: ICMP, icmpCode: 0}]", "needs `icmpType`"),
        ("DenyPolicy", "ports: [{protocol: ICMP, icmpType: 256}]", "not from 0 to 255"),
        ("DenyPolicy", "ports: [{protocol: ICMPv6, icmpType: 8}]", "ping is 128"),
    ] {
        let found = read(manifest(kind, &format!("podSelector: {{}}, egress: [{{{rule}}}]")));
        let messages = messages(&found.diagnostics).concat();
        assert!(messages.contains(message), "{rule}: {messages}");
    }
}
