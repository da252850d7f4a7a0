//! These tests cover what policy must get right in OVN beyond a new connection's verdict. That
//! includes revocation, fragments, load balancers, logging and cost.

use std::time::Instant;

use tenantflow::model::{DnsAnswer, Kind, ObjectKey};
use tenantflow_testkit::ovs::{Endpoint, Frame, Segment};

use super::*;
use crate::testbed::End;

fn admin(subject: &str, rules: &str) -> Vec<Object> {
    objects(&format!(
        "{{apiVersion: policy.networking.k8s.io/v1alpha1, kind: AdminNetworkPolicy, metadata: {{name: a}},
          spec: {{priority: 1, subject: {{namespaces: {{matchLabels: {{team: {subject}}}}}}}, {rules}}}}}"
    ))
}

#[tokio::test]
async fn a_revoked_connection_stays_cut_once_its_client_has_sent_and_others_live() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    let conn =
        |client: Host, port| TestConnection::tcp(client.end(Family::V4), DB.end(Family::V4), port);
    let (kept, revoked) = (conn(WEB, 5432), conn(BLOG, 5432));
    assert!(testbed.opens(kept) && testbed.opens(revoked));
    testbed.apply(objects(DB_POLICY)).await;

    let [request, reply] = revoked.established();
    assert!(testbed.delivers(&reply), "OVN now cuts replies at once, which the manual denies");
    for _ in 0..3 {
        assert!(!testbed.delivers(&request) && !testbed.delivers(&reply));
    }
    assert!(kept.established().iter().rev().all(|packet| testbed.delivers(packet)));

    testbed.apply([Change::Remove(ObjectKey::namespaced(Kind::NetworkPolicy, "shop", "db"))]).await;
    assert!(testbed.delivers(&request) && testbed.delivers(&reply));
}

#[tokio::test]
async fn the_node_reaches_its_pods_and_a_pod_without_an_address_is_cut_off() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    testbed.apply(objects(DB_POLICY)).await;
    assert!(testbed.reaches(NODE, DB, 22) && !testbed.reaches(OUTSIDE, DB, 22));
    let impostor = Host { addresses: NODE.addresses, ..BLOG };
    assert!(!testbed.reaches(impostor, DB, 22));

    // The newcomer takes one of web's addresses, and then both.
    let newcomer = |addresses: &[_]| Pod::new("shop", "zebra").running("node-2", addresses);
    let opens = |testbed: &mut OvnTestbed, family| {
        testbed.opens(TestConnection::tcp(WEB.end(family), OUTSIDE.end(family), 80))
    };
    testbed.apply([newcomer(&WEB.addresses[..1])]).await;
    assert!(!opens(&mut testbed, Family::V4) && opens(&mut testbed, Family::V6));
    testbed.apply([newcomer(&WEB.addresses)]).await;
    assert!(!testbed.reaches(WEB, OUTSIDE, 80) && !testbed.reaches(OUTSIDE, WEB, 80));
}

#[tokio::test]
async fn an_allowed_datagram_arrives_in_fragments_and_a_denied_one_does_not() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    testbed.apply(objects(DB_POLICY)).await;
    testbed.apply(admin("shop", "egress: [{action: Deny, to: [{namespaces: {}}], ports: [{portNumber: {protocol: UDP, port: 7}}]}]")).await;
    // By default the userspace datapath hides a fragment's ports, which must not get it by a Deny.
    for mode in ["normal", "nx-match"] {
        testbed.ovn.switch().ofctl(&["set-frags", "br0", mode]);
        testbed.ovn.switch().flush_megaflows();
        for family in Family::ALL {
            for (server, port, is_allowed) in
                [(DB, 5432, true), (DB, 5433, false), (BLOG, 7, false)]
            {
                let TestConnection { client, server, .. } =
                    TestConnection::udp(WEB.end(family), server.end(family), port);
                let fragments =
                    Frame::udp(client.at, server.at, &[7; 4000]).fragments(client.at.port);
                let sent = fragments
                    .iter()
                    .flat_map(|fragment| testbed.ovn.switch().send(client.ofport, fragment));
                let arriving = if is_allowed && mode == "nx-match" { 3 } else { 0 };
                assert_eq!(sent.count(), arriving, "{mode}: {family:?} to port {port}");
            }
        }
    }
}

#[tokio::test]
async fn an_answer_that_expires_spares_the_connections_that_it_let_open() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    let conn = || TestConnection::tcp(WEB.end(Family::V4), OUTSIDE.end(Family::V4), 443);
    let before = conn();
    assert!(testbed.opens(before));
    let rules = "egress: [{action: Allow, to: [{domainNames: ['*.example.com']}]},
                          {action: Deny, to: [{networks: [0.0.0.0/0]}]}]";
    let mut answer = DnsAnswer::new("www.example.com", OUTSIDE.addresses);
    testbed.apply(admin("shop", rules).into_iter().chain([answer.clone().into()])).await;
    let during = conn();
    assert!(testbed.opens(during));

    answer.expired = std::mem::take(&mut answer.addresses);
    testbed.apply([answer]).await;
    assert!(during.established().iter().all(|packet| testbed.delivers(packet)));
    assert!(!testbed.opens(conn()) && !testbed.delivers(&before.established()[0]));
}

#[tokio::test]
async fn policy_sees_through_a_load_balancer_and_a_pod_reaches_itself_by_one() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    testbed.ovn.nbctl(
        "lb-add all 10.96.0.1:1 10.0.0.3:80 -- --may-exist lb-add all 10.96.0.1:2 10.0.0.4:80 \
         -- --may-exist lb-add all 10.96.0.1:3 10.0.0.5:80 -- ls-lb-add pods all",
    );
    let rules = "egress: [{action: Allow, to: [{namespaces: {matchLabels: {team: shop}}}]},
                          {action: Deny, to: [{networks: [0.0.0.0/0]}]}],
                 ingress: [{action: Deny, from: [{namespaces: {matchLabels: {team: blog}}}]}]";
    let closed = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: web, namespace: shop},
                 spec: {podSelector: {matchLabels: {app: web}}}}";
    testbed.apply(admin("shop", rules).into_iter().chain(objects(closed))).await;
    for (port, server, arrives) in [(1, WEB, true), (2, DB, true), (3, BLOG, false)] {
        let service = End::new(server.ofport, server.mac, [10, 96, 0, 1].into());
        let TestConnection { client, server: End { at: service, .. }, .. } =
            TestConnection::tcp(WEB.end(Family::V4), service, port);
        let sent =
            testbed.ovn.switch().send(WEB.ofport, &Frame::tcp(client.at, service, Segment::Syn));
        assert_eq!(
            Vec::from_iter(sent.iter().map(|(ofport, _)| *ofport)),
            Vec::from_iter(arrives.then_some(server.ofport)),
            "{port}"
        );
        for (from, to) in sent.iter().flat_map(|(_, frame)| frame.endpoints()) {
            let back =
                testbed.ovn.switch().send(server.ofport, &Frame::tcp(to, from, Segment::SynAck));
            let source = |(from, _): (Endpoint, _)| (from.address, from.port);
            assert_eq!(back[0].1.endpoints().map(source), Some((service.address, port)));
        }
    }
}

#[tokio::test]
async fn a_denial_is_logged_under_its_rule_whatever_that_is_called() {
    let mut settings = Settings::default();
    settings.log_rate = Some(50);
    let mut testbed = OvnTestbed::shop(settings).await;
    let rules = r#"ingress: [{name: 'no"); drop', action: Deny, from: [{namespaces: {}}]}]"#;
    testbed.apply(admin("blog", rules).into_iter().chain(objects(DB_POLICY))).await;
    assert!(testbed.ovn.nbctl("meter-list").contains("50 pktps"));
    assert!(testbed.ovn.switch().ofctl(&["dump-meters", "br0"]).contains("rate=50"));

    let start = Instant::now();
    for name in [
        "NetworkPolicy shop/db ingress isolation (namespace shop)",
        "AdminNetworkPolicy a ingress rule 0 no) drop (platform)",
    ] {
        while !testbed
            .ovn
            .switch()
            .sandbox()
            .log("controller")
            .contains(&format!("name=\"{name}\", verdict=drop"))
        {
            assert!(!testbed.reaches(WEB, DB, 22) && !testbed.reaches(WEB, BLOG, 22));
            assert!(
                start.elapsed() < TIMEOUT,
                "{}",
                testbed.ovn.switch().sandbox().log("controller")
            );
        }
    }
}

#[tokio::test]
async fn an_audit_is_logged_and_hides_no_rule_or_else_is_warned_of() {
    let mut settings = Settings::default();
    settings.log_rate = Some(50);
    let mut testbed = OvnTestbed::shop(settings).await;
    let audit = "{apiVersion: tenantflow.dev/v1alpha1, kind: DenyPolicy, metadata: {name: trial, namespace: shop},
      spec: {podSelector: {}, mode: Audit, ingress: [{}]}}";
    testbed.apply(objects(audit).into_iter().chain(objects(DB_POLICY))).await;
    assert!(testbed.reaches(WEB, DB, 5432) && !testbed.reaches(WEB, DB, 22));

    let has_tiers = testbed.ovn.nbctl("list ACL").contains("tier");
    assert_eq!(
        testbed.planner.diagnostics().iter().any(|warning| warning.code == "not-audited"),
        !has_tiers
    );
    let start = Instant::now();
    while has_tiers
        && !testbed.ovn.switch().sandbox().log("controller").contains("DenyPolicy shop/trial")
    {
        assert!(testbed.reaches(WEB, DB, 5432) && start.elapsed() < TIMEOUT);
    }
}

#[tokio::test]
async fn a_rule_costs_the_sum_of_its_ports_peers_and_services_and_not_their_product() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    let remote = |number: u8| {
        Pod::new("blog", format!("far-{number}"))
            .running("node-2", [[10, 1, number, number].into()])
    };
    testbed.apply((0..100).map(remote)).await;
    let before = testbed.ovn.switch().flows().len();
    let ports = (1..=10).flat_map(|number| {
        ["TCP", "UDP"]
            .map(|protocol| format!("portNumber: {{protocol: {protocol}, port: {}}}", 7 * number))
    });
    let rules = format!(
        "ingress: [{{action: Allow, from: [namespaces: {{}}], ports: [{}]}}]",
        Vec::from_iter(ports).join(", ")
    );
    testbed.apply(admin("shop", &rules)).await;
    // The product is 4,000.
    let added = testbed.ovn.switch().flows().len() - before;
    assert!((100..1000).contains(&added), "{added} flows");
}

#[tokio::test]
async fn a_policy_that_rejects_has_ovn_answer_the_client() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    let rejecting =
        DB_POLICY.replace("name: db,", "name: loud, annotations: {tenantflow.dev/deny: Reject},");
    testbed.apply(objects(&format!("{DB_POLICY}---{rejecting}"))).await;
    assert!(testbed.reaches(WEB, DB, 5432));
    for family in Family::ALL {
        let [syn, _] = TestConnection::tcp(BLOG.end(family), DB.end(family), 5432).handshake();
        let mut sent = testbed.ovn.switch().send(syn.from, &syn.frame);
        // The answer comes from ovn-controller, a little later.
        tenantflow_testkit::lab::until("OVN answers", || {
            sent.extend(testbed.ovn.switch().sent());
            !sent.is_empty()
        });
        for (port, answer) in sent {
            assert_eq!(port, BLOG.ofport);
            assert!(DB.addresses.contains(&answer.endpoints().unwrap().0.address));
        }
    }
}
