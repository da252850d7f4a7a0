//! Every field reaches the model.

use std::time::{Duration, UNIX_EPOCH};

use tenantflow_cluster::Protocol::{Sctp, Tcp, Udp};
use tenantflow_cluster::*;

use crate::{EVERY_KIND, clean, cluster_policy, manifest, network_policy, pod};

fn parse<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

fn range(protocol: Protocol, first: u16, last: u16) -> PortMatch {
    PortMatch::Range(protocol, PortRange::new(first, last).unwrap())
}

#[track_caller]
fn assert_read(expected: impl Into<Object>) {
    let expected = expected.into();
    assert_eq!(clean(EVERY_KIND).get(&expected.key()), Some(&expected));
}

#[test]
fn inventory() {
    assert_read(Namespace::new("shop", [("user", "red")]));
    let mut node = Node::new("node-1", [parse("172.18.0.1"), parse("2001:db8::1")]);
    node.labels = [("role", "edge")].into();
    assert_read(node);
    let pod = Pod::new("shop", "web").with_labels([("app", "web")]);
    let mut pod = pod.running("node-1", [parse("10.0.0.1"), parse("fd00::1")]);
    let port = |name: &str, protocol, port| ContainerPort { name: name.into(), protocol, port };
    pod.ports = vec![port("http", Tcp, 80), port("dns", Udp, 53)];
    (pod.created, pod.terminating) = (Some(UNIX_EPOCH + Duration::from_secs(10)), true);
    assert_read(pod);
}

#[test]
fn pods_that_hold_no_address() {
    let text = pod("name: a", "10.0.0.1, phase: Failed") + "spec: {hostNetwork: yes}";
    let mut expected = Pod::new("default", "a");
    (expected.addresses, expected.finished) = (vec![parse("10.0.0.1")], true);
    expected.host_network = true;
    assert_eq!(clean(text).pods().next(), Some(&expected));
}

#[test]
fn what_an_integrator_supplies() {
    let mut attachment = Attachment::new("shop", "web");
    (attachment.name, attachment.network) = ("web-storage".into(), "storage".into());
    attachment.addresses = vec![parse("192.168.0.1")];
    attachment.port = Some(SwitchPort { ofport: 7, mac: parse("0a:58:00:00:00:01") });
    assert_read(attachment);
    assert_read(Gateway::new("node-1", [parse("10.0.0.254")]));
    let mut answer = DnsAnswer::new("www.example.com", [parse("192.0.2.1")]);
    let own = answer.namespaces.entry("shop".to_owned()).or_default();
    (own.addresses, own.expired) = (vec![parse("192.0.2.2")], vec![parse("192.0.2.3")]);
    assert_read(answer);
}

#[test]
fn network_policies() {
    let requirements = [
        ("app", Operator::In(vec!["web".into()])),
        ("a", Operator::In(vec!["x".into(), "z".into()])),
        ("b", Operator::NotIn(vec!["x".into()])),
        ("c", Operator::Exists),
        ("d", Operator::DoesNotExist),
    ];
    let pods = requirements.map(|(key, operator)| Requirement { key: key.into(), operator });
    let red = Some(Selector::matching([("user", "red")]));
    let block = IpBlock { cidr: parse("10.0.0.0/8"), except: vec![parse("10.9.0.0/16")] };
    let peers = vec![
        NetworkPeer::Pods { namespaces: None, pods: Selector::all() },
        NetworkPeer::Pods { namespaces: red, pods: Selector::all() },
        NetworkPeer::IpBlock(block),
    ];
    let http = PortMatch::Named(Some(Tcp), "http".into());
    let ports = vec![range(Tcp, 80, 80), range(Sctp, 90, 99), http, range(Udp, 0, 65535)];
    assert_read(
        NetworkPolicy::new("shop", "web", pods.into_iter().collect())
            .isolating(Side::Ingress, [NetworkRule::new(OneOf::Only(peers), OneOf::Only(ports))])
            .isolating(Side::Egress, [NetworkRule::new(OneOf::Any, OneOf::Any)]),
    );
}

#[test]
fn policy_types_default_as_on_an_api_server() {
    for (spec, ingress, egress) in [
        ("", true, false),
        ("egress: []", true, false),
        ("egress: [{}]", true, true),
        ("policyTypes: [], egress: [{}]", true, true),
        ("policyTypes: [Egress]", false, true),
        ("podSelector: null, policyTypes: null, ingress: null, egress: ~", true, false),
    ] {
        let cluster = clean(manifest("NetworkPolicy", spec));
        let policy = network_policy(&cluster);
        assert_eq!(
            (policy.ingress.is_some(), policy.egress.is_some()),
            (ingress, egress),
            "{spec}"
        );
        assert_eq!(policy.pod_selector, Selector::all());
    }
}

#[test]
fn empty_and_null_lists_in_a_rule_match_everything() {
    let cluster = clean(manifest("NetworkPolicy", "ingress: [{from: [], ports: null}]"));
    let all = NetworkRule::new(OneOf::Any, OneOf::Any);
    assert_eq!(network_policy(&cluster).ingress, Some(vec![all]));
}

#[test]
fn admin_policies_in_both_shapes() {
    let web = || Selector::matching([("app", "web")]);
    let related = |relation, pods| ClusterPeer::RelatedNamespaces {
        relation,
        labels: vec!["user".into()],
        pods,
    };
    let from = [
        related(Relation::Same, Selector::all()),
        ClusterPeer::namespaces(Selector::matching([("user", "red")])),
        related(Relation::NotSame, web()),
        ClusterPeer::Tenant(Relation::NotSame),
    ];
    let ports = vec![range(Tcp, 80, 80), range(Udp, 1, 9), PortMatch::Named(None, "http".into())];
    let mut early = ClusterRule::new(Action::Pass, from, OneOf::Only(ports));
    early.name = Some("early".into());
    let to = [
        ClusterPeer::Nodes(Selector::matching([("role", "edge")])),
        ClusterPeer::Networks(vec![parse("::/0")]),
        ClusterPeer::DomainNames(vec!["*.example.com".into()]),
    ];
    let subject = Subject::Pods { namespaces: Selector::all(), pods: web() };
    assert_read(
        ClusterPolicy::new("admin", Placement::Admin(Priority::new(7).unwrap()), subject)
            .with_rule(Side::Ingress, early)
            .with_rule(Side::Egress, ClusterRule::new(Action::Accept, to, OneOf::Any)),
    );
}

#[test]
fn baseline_and_cluster_policies() {
    let rule =
        |action, ports| ClusterRule::new(action, [ClusterPeer::namespaces(Selector::all())], ports);
    let tenants = Subject::TenantNamespaces("default".into());
    assert_read(
        ClusterPolicy::new("default", Placement::BaselineAdmin, tenants)
            .with_rule(Side::Ingress, rule(Action::Deny, OneOf::Any)),
    );
    let ports = vec![range(Tcp, 80, 80), range(Sctp, 1, 9), PortMatch::Named(None, "http".into())];
    let placement = Placement::Cluster(PlatformTier::Baseline, Priority::LAST);
    assert_read(
        ClusterPolicy::new("cluster", placement, Subject::namespaces(Selector::all()))
            .with_rule(Side::Ingress, rule(Action::Accept, OneOf::Only(ports)))
            .with_rule(Side::Ingress, rule(Action::Deny, OneOf::Only(vec![range(Udp, 53, 53)]))),
    );
}

#[test]
fn a_null_selector_in_a_subject_selects_all() {
    let cluster = clean(manifest("AdminNetworkPolicy", "priority: 1, subject: {namespaces: null}"));
    assert_eq!(cluster_policy(&cluster).subject, Subject::namespaces(Selector::all()));
}

#[test]
fn tenancy() {
    let mut definition = TenantDefinition::new("default", ["user"]).with_type(TenancyType::Soft);
    (definition.unlabeled, definition.mode) = (Unlabeled::OwnTenant, Mode::Audit);
    let (tier, priority) = (PlatformTier::Baseline, Priority::new(50).unwrap());
    definition.rules = vec![TenantRule::new(tier, priority, Relation::Same, Action::Pass)];
    assert_read(definition);

    use {DefaultAction::*, DefaultScope::*};
    let mut policy = DefaultPolicy::default();
    policy.tenancy_labels = vec!["user".into()];
    policy.user_namespaces = Some(Selector::matching([("user", "red")]));
    policy.ingress = [(WithinUserNamespace, Allow), (WithinTenant, DefaultAllow)].into();
    policy.egress = [(WithinPodNetwork, DefaultDeny), (Default, Deny)].into();
    assert_read(policy);
}

#[test]
fn what_policy_needs_of_annotations_and_of_a_pods_spec_is_kept() {
    let annotated = |text: String| {
        text.replace(
            "name: default",
            "name: default, annotations: {a: b, tenantflow.dev/mode: Audit}",
        )
    };
    for text in [manifest("NetworkPolicy", "podSelector: {}"), super::admin("")] {
        assert_eq!(
            clean(annotated(text)).objects().next().unwrap().mode(),
            tenantflow_cluster::Mode::Audit
        );
    }
    for key in ["serviceAccountName", "serviceAccount"] {
        let text = pod("name: a, annotations: {tenantflow.dev/l7-proxy: envoy}", "10.0.0.1");
        let cluster = clean(format!("{text}spec: {{{key}: api}}"));
        assert_eq!(
            cluster.pods().map(|pod| (pod.account(), pod.has_proxy)).next(),
            Some(("api", true))
        );
    }
}
