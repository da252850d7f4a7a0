//! What cannot be understood fails closed, and no wider than it must.

use tenantflow_cluster::read::Reader;
use tenantflow_cluster::{
    Cluster, DefaultAction, DefaultScope, Mode, PlatformTier, Priority, Selector,
};
use tenantflow_evaluate::Evaluator;

use crate::{admin, cluster_policy, codes, manifest, messages, network_policy, pod, read};

const WEB: &str = "podSelector: {matchLabels: {app: web}}";
const OUTSIDE: &str = "192.0.2.1";

/// Three pods, and `text`, which must have an error.
#[track_caller]
fn broken(text: &str) -> Cluster {
    let pods = pod("name: web, labels: {app: web}", "10.0.0.1")
        + &pod("name: db", "10.0.0.2")
        + &pod("name: far, namespace: other", "10.0.0.3");
    let found = read(pods + text);
    assert!(found.has_errors(), "{text}");
    found.cluster
}

/// Which of web, db and far can be reached from outside, and which can reach it.
fn open(cluster: &Cluster) -> String {
    let evaluator = Evaluator::new(cluster);
    let allows = |client, server| {
        let connections = evaluator.connections(client, server, "tcp/80".parse().unwrap());
        evaluator.evaluate(&connections.unwrap()[0]).is_allowed()
    };
    let pods = [("web", "10.0.0.1"), ("db", "10.0.0.2"), ("far", "10.0.0.3")];
    let ingress = pods.iter().filter(|pod| allows(OUTSIDE, pod.1)).map(|pod| pod.0);
    let egress = pods.iter().filter(|pod| allows(pod.1, OUTSIDE)).map(|pod| pod.0);
    ingress.chain(["|"]).chain(egress).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_network_policy_fails_closed_for_its_rule_its_pods_or_its_namespace() {
    let with = |rest: &str| open(&broken(&manifest("NetworkPolicy", rest)));
    assert_eq!(with(&format!("{WEB}, ingress: [{{form: []}}]")), "db far | web db far");
    assert_eq!(with(&format!("{WEB}, ingress: [{{form: []}}, {{}}]")), "web db far | web db far");
    assert_eq!(with(&format!("{WEB}, ingress: [{{}}], other: 1")), "db far | db far");
    assert_eq!(with("podSelector: {matchLabels: {app: web, a: []}}, ingress: [{}]"), "far | far");
    assert_eq!(with(&format!("{WEB}, podSelector: {{matchLabels: {{a: b}}}}")), "far | far");
}

#[test]
fn a_typo_around_the_spec_does_not_make_a_policy_vanish() {
    let good = manifest("NetworkPolicy", &format!("{WEB}, ingress: [{{}}]"));
    for (right, wrong, code) in [
        ("NetworkPolicy", "NetworkPolicyy", "unknown-kind"),
        ("NetworkPolicy", "networkpolicy", "unknown-kind"),
        ("kind:", "Kind:", "unknown-field"),
        ("k8s.io/v1", "k8s.io/v2", "unknown-version"),
        ("networking.k8s.io/v1", "networking.k8s.io", "unknown-version"),
        ("networking.k8s.io/v1", "network.k8s.io/v1", "unknown-version"),
        ("networking.k8s.io/v1", "networking.k8.io/v1", "unknown-version"),
        ("networking.k8s.io/v1", "extensions/v1beta1", "unknown-version"),
        ("networking.k8s.io/v1", "v1", "unknown-version"),
        ("apiVersion: networking.k8s.io/v1", "", "missing-field"),
        ("spec:", "sepc:", "unknown-field"),
        ("metadata:", "metdata:", "unknown-field"),
        ("name: default", "", "missing-field"),
    ] {
        let text = good.replace(right, wrong);
        assert_eq!(codes(&read(&text).diagnostics), [code], "{text}");
        assert_eq!(open(&broken(&text)), "db far | db far", "{text}");
    }
    assert_eq!(open(&broken(&good.replace("spec:", "rules:"))), "far | far");
}

#[test]
fn nameless_policies_do_not_replace_each_other() {
    let nameless = |spec| manifest("NetworkPolicy", spec).replace("name: default", "");
    let cluster = broken(&(nameless(WEB) + &nameless("podSelector: {matchLabels: {a: b}}")));
    assert_eq!(cluster.network_policies().count(), 2);
    assert_eq!(open(&cluster), "db far | db far");
}

#[test]
fn a_namespaces_other_policies_fail_closed_for_its_pods_alone() {
    let deny = |rest: &str| open(&broken(&manifest("DenyPolicy", &format!("{WEB}, {rest}"))));
    assert_eq!(deny("typo: 1"), "db far | db far");
    assert_eq!(deny("mode: audit!"), "db far | db far");
    assert_eq!(deny("ingress: [{ports: [{port: 0}]}]"), "db far | web db far");
    assert_eq!(deny("mode: Audit, ingress: [{ports: [{port: 0}]}]"), "web db far | web db far");
    assert_eq!(open(&broken(&manifest("DenyPolicy", "podSelector: 1"))), "far | far");
    assert_eq!(
        deny("ingress: [{from: [{tenant: NotSame}], ports: [{port: 1}]}]"),
        "db far | web db far"
    );
    assert_eq!(
        deny("mode: Audit, ingress: [{from: [{tenant: NotSame}]}]"),
        "web db far | web db far"
    );
    let allow = |rest: &str| manifest("AllowPolicy", &format!("{WEB}, {rest}"));
    assert_eq!(open(&broken(&allow("typo: 1"))), "web db far | web db far");
    for rest in ["ingress: [{}], typo: 1", "ingress: [{from: [{tenant: Same}, {podSelector: {}}]}]"]
    {
        assert_eq!(
            open(&broken(&(manifest("NetworkPolicy", WEB) + &allow(rest)))),
            "db far | web db far"
        );
    }
    let target = |spec| {
        manifest("TrafficTarget", spec)
            .replace("tenantflow.dev/v1alpha1", "access.smi-spec.io/v1alpha3")
    };
    assert_eq!(open(&broken(&target(""))), "far | far");
    assert_eq!(
        open(&broken(&target(
            "destination: {kind: ServiceAccount, name: default}, sources: [1], rules: []"
        ))),
        "far | web db far"
    );
}

#[test]
fn a_suspension_that_cannot_be_understood_suspends_nothing() {
    let target = "target: {kind: NetworkPolicy, namespace: default, name: default}";
    for rest in [
        "by: a",
        "by: a, reason: ' '",
        "by: a, reason: b, until: soon",
        "by: a, reason: b, untill: x",
    ] {
        let input = manifest("NetworkPolicy", WEB)
            + &manifest("PolicySuspension", &format!("{target}, {rest}"));
        assert_eq!(open(&broken(&input)), "db far | web db far", "{rest}");
    }
    let platforms =
        "target: {kind: AdminNetworkPolicy, namespace: default, name: default}, by: a, reason: b";
    let input = admin("ingress: [{action: Deny, from: [namespaces: {}]}]")
        + &manifest("PolicySuspension", platforms);
    assert_eq!(broken(&input).suspensions_in_force().count(), 0);
}

#[test]
fn a_cluster_rule_fails_closed_by_its_action() {
    let with =
        |action: &str| open(&broken(&admin(&format!("ingress: [{{{action}, from: [a: b]}}]"))));
    assert_eq!(with("action: Allow"), "web db far | web db far");
    for action in ["action: Deny", "action: Pass", "action: Alow", "action: Allow, action: Deny"] {
        assert_eq!(with(action), "| web db far", "{action}");
    }
}

#[test]
fn the_deny_rules_of_a_broken_cluster_policy_apply_to_every_pod() {
    let (allow, deny) = (
        "{action: Allow, to: [networks: [0.0.0.0/0]]}",
        "{action: Deny, to: [networks: [0.0.0.0/0]]}",
    );
    let nobody = "subject: {namespaces: {matchLabels: {a: b}}}";
    for spec in [
        format!("{nobody}, egress: [{allow}, {deny}]"),
        format!("priority: 1, {nobody}, egres: [{deny}]"),
        format!("priority: 1, {nobody}, egress: {deny}"),
        format!("priority: 1, {nobody}, egress: [], egress: [{deny}]"),
    ] {
        assert_eq!(open(&broken(&manifest("AdminNetworkPolicy", &spec))), "web db far |", "{spec}");
    }
}

#[test]
fn an_object_that_breaks_off_is_unreadable() {
    let head = "---\napiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata:\n  name: a\n";
    let text = format!("{head}spec:\n  {WEB}\n  ingress:\n  - ports: []\n    from: ]\n");
    let found = read(&text);
    assert_eq!(codes(&found.diagnostics), ["syntax"]);
    assert_eq!(found.diagnostics[0].object.as_ref().unwrap().name, "a");
    assert_eq!(open(&broken(&text)), "db far | db far");
    // Its namespace may have come next, so it must not isolate `default`.
    assert_eq!(broken(&format!("{head}  labels: ]\n")).network_policies().count(), 0);
}

#[test]
fn no_truncation_of_json_leaves_a_policy_that_admits() {
    let whole = r#"{"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata":
        {"name": "a"}, "spec": {"ingress": [{"ports": [{"port": 443}], "from": [{"podSelector": {}}]}]}}"#;
    for end in whole.find(", \"spec").unwrap()..whole.len() {
        let found = read(&whole[..end]);
        assert_eq!(codes(&found.diagnostics), ["syntax"]);
        assert!(network_policy(&found.cluster).unreadable, "{}", &whole[..end]);
    }
}

#[test]
fn a_pod_or_namespace_with_an_error_is_cut_off() {
    let others = pod("name: db", "10.0.0.2") + &pod("name: far, namespace: other", "10.0.0.3");
    let with = |text: String| open(&read(text + &others).cluster);
    assert_eq!(with(pod("name: web, labels: [a]", "10.0.0.1")), "db far | db far");
    assert_eq!(with(pod("name: web", "10.0.0.1, podIPs: [ip: x]")), "db far | db far");
    assert_eq!(with(pod("", "10.0.0.1")), "db far | db far");
    let namespace =
        "---\n{apiVersion: v1, kind: Namespace, metadata: {name: other, labels: {a: []}}}";
    assert_eq!(open(&broken(namespace)), "web db | web db");
}

#[test]
fn an_attachment_with_an_error_has_no_port() {
    let spec = "pod: web, addresses: [10.0.0.9, x], ofport: 3, mac: '0a:58:00:00:00:01'";
    let cluster = broken(&manifest("PodAttachment", spec));
    let attachment = cluster.attachments().next().unwrap();
    assert_eq!((attachment.port, attachment.addresses.len()), (None, 1));
    assert_eq!(
        broken(&manifest("PodAttachment", "pod: web, network: []")).attachments().count(),
        0
    );
}

#[test]
fn a_tenant_rule_with_no_readable_place_goes_first() {
    let spec =
        "labels: [user], rules: [{tier: Basline, priority: high, tenant: Same, action: Pass}]";
    let cluster = broken(&manifest("TenantDefinition", spec));
    let definition = cluster.tenant_definitions().next().unwrap();
    let rule = &definition.rules[0];
    assert!(rule.unreadable && !definition.unreadable);
    assert_eq!((rule.tier, rule.priority), (PlatformTier::Admin, Priority::FIRST));

    let cluster = broken(&manifest("TenantDefinition", "labels: [user], mode: Audti"));
    let definition = cluster.tenant_definitions().next().unwrap();
    assert_eq!((definition.unreadable, definition.mode), (true, Mode::Enforce));
}

#[test]
fn a_default_entry_with_an_unknown_value_denies_the_rest_of_its_side() {
    let spec = "userNamespaces: {}, ingress: {withinUserNamespace: Allow, withinPodNetwork: Alow, default: Allow}";
    let cluster = broken(&manifest("ClusterDefaultPolicy", spec));
    let policy = cluster.default_policies().next().unwrap();
    let kept = (DefaultScope::WithinUserNamespace, DefaultAction::Allow);
    assert_eq!(policy.ingress, [kept, (DefaultScope::Default, DefaultAction::Deny)].into());
    assert!(!policy.unreadable);
}

/// The cluster of disagreeing copies, which must be the same in any order and under any names.
#[track_caller]
fn reconciled(copies: [&str; 3]) -> Cluster {
    let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    let clusters = orders.map(|order| {
        let found = read(order.map(|index| copies[index]).concat());
        assert!(codes(&found.diagnostics).contains(&"conflict"));
        found.cluster
    });
    assert!(clusters.iter().all(|cluster| *cluster == clusters[0]));
    clusters[0].clone()
}

#[test]
fn copies_that_disagree_fail_closed_in_any_order() {
    let [open_web, closed_web, all] =
        [&format!("{WEB}, ingress: [{{}}]"), WEB, ""].map(|spec| manifest("NetworkPolicy", spec));
    let cluster = reconciled([&open_web, &closed_web, &open_web]);
    assert!(network_policy(&cluster).unreadable);
    assert_eq!(network_policy(&cluster).pod_selector, Selector::matching([("app", "web")]));
    let cluster = reconciled([&open_web, &closed_web, &all]);
    assert_eq!(network_policy(&cluster).pod_selector, Selector::all());

    let [a, b] = ["1", "2"].map(|octet| {
        admin(&format!("egress: [{{action: Deny, to: [networks: [{octet}.0.0.0/8]]}}]"))
    });
    let cluster = reconciled([&a, &b, &admin("")]);
    assert_eq!(
        (cluster_policy(&cluster).unreadable, cluster_policy(&cluster).egress.len()),
        (true, 2)
    );

    let [audit, enforce] = ["Audit", "Enforce"]
        .map(|mode| manifest("TenantDefinition", &format!("labels: [a], mode: {mode}")));
    let cluster = reconciled([&audit, &enforce, &audit]);
    let definition = cluster.tenant_definitions().next().unwrap();
    assert_eq!((definition.unreadable, definition.mode), (true, Mode::Enforce));

    let [allow, deny] = ["Allow", "Deny"]
        .map(|value| manifest("ClusterDefaultPolicy", &format!("egress: {{default: {value}}}")));
    assert_eq!(
        open(&reconciled([&allow, &deny, &pod("name: web", "10.0.0.1")])),
        "web db far | db far"
    );

    let [one, two, done] =
        ["10.0.0.1", "10.0.0.2", "10.0.0.3, phase: Failed"].map(|ip| pod("name: a", ip));
    assert_eq!(open(&reconciled([&one, &two, &done])), "far | far");
}

#[test]
fn a_conflict_names_both_places_and_agreement_is_silent() {
    let mut reader = Reader::default();
    reader.read("a.yaml", admin("").as_bytes());
    reader.read("b.yaml", format!("\n{}", admin("ingress: []")).as_bytes());
    reader.read("c.yaml", admin("").replace("priority: 5", "priority: 6").as_bytes());
    assert_eq!(
        messages(&reader.finish().diagnostics),
        ["c.yaml:2:1: AdminNetworkPolicy default: this differs from the copy at a.yaml:2:1"]
    );
}

#[test]
fn copies_of_an_answer_keep_only_the_expired_addresses_that_all_have() {
    let answer = |expired| {
        format!(
            "{{apiVersion: tenantflow.dev/v1alpha1, kind: DNSAnswer, metadata: {{name: a.example}}, spec: {{addresses: [], expired: [{expired}]}}}}"
        )
    };
    let mut reader = Reader::default();
    reader.read(
        "in",
        [answer("192.0.2.1, 192.0.2.2"), answer("192.0.2.2, 192.0.2.3")].join("\n---\n").as_bytes(),
    );
    let cluster = reader.finish().cluster;
    assert_eq!(
        cluster.dns_answers().next().unwrap().expired,
        [std::net::IpAddr::from([192, 0, 2, 2])]
    );
}

#[test]
fn an_attachment_with_a_mac_that_no_interface_can_have_loses_its_port() {
    for (mac, is_good) in
        [("00:00:00:00:00:00", false), ("01:00:5e:00:00:01", false), ("02:00:00:00:00:01", true)]
    {
        let mut reader = Reader::default();
        let text = format!(
            "{{apiVersion: tenantflow.dev/v1alpha1, kind: PodAttachment, metadata: {{name: a}}, spec: {{pod: a, ofport: 3, mac: '{mac}'}}}}"
        );
        reader.read("in", text.as_bytes());
        let found = reader.finish();
        assert_eq!(
            (found.cluster.attachments().next().unwrap().port.is_some(), !found.has_errors()),
            (is_good, is_good)
        );
    }
}
