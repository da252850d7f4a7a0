//! Counters, and the log of denials.

use std::collections::BTreeMap;

use tenantflow::compile::flow::Meter;
use tenantflow::model::evaluate::Service;
use tenantflow::model::{
    Kind, NetworkPolicy, ObjectKey, Owner, Protocol, RuleName, Selector, Side, TenancyType,
    TenantDefinition,
};
use tenantflow_ovs_backend::{Denial, Denials};
use tenantflow_testkit::ovs::Frame;

use super::*;
use crate::shop::{CLOSED, OPEN, OUTSIDER, REMOTE_POD, REVOKED};

/// The packets and bytes of each rule that has any.
async fn counts(live: &mut Live) -> BTreeMap<String, (u64, u64)> {
    live.testbed.switch.revalidate();
    let counters = live.bridge.counters().await.unwrap();
    let counting = counters.iter().filter(|counter| counter.packets > 0);
    let name = |cookie| live.testbed.compiler.rule(cookie).unwrap().to_string();
    counting.map(|counter| (name(counter.cookie), (counter.packets, counter.bytes))).collect()
}

async fn logging(policy: Object, rate: u32) -> (Live, Denials) {
    let (mut cluster, mut config) = (shop::cluster(), standalone());
    cluster.insert(policy);
    config.layout.log = Some(Meter::new(1, rate));
    let live = Live::start(shop_switch(), cluster, config).await;
    let denials = live.bridge.denials().await.unwrap();
    (live, denials)
}

async fn next(denials: &mut Denials) -> Denial {
    tokio::time::timeout(TIMEOUT, denials.next()).await.unwrap().unwrap()
}

#[tokio::test]
async fn counts_go_to_the_deciding_rules_and_survive_other_changes() {
    let mut live = Live::shop().await;
    let [client, server, outsider] = [CLIENT, SERVER, OUTSIDER].map(|host| host.end(Family::V4));
    let size = conn(OPEN).handshake()[0].frame.bytes().len() as u64;
    for _ in 0..3 {
        assert!(live.testbed.opens(TestConnection::tcp(client, server, OPEN)));
    }
    assert!(live.testbed.opens(TestConnection::tcp(client, outsider, OPEN)));
    assert!(!live.testbed.delivers(&TestConnection::tcp(outsider, server, CLOSED).handshake()[0]));
    let expected = [("egress rule 0", 8), ("ingress isolation", 1), ("ingress rule 0", 6)];
    let expected = BTreeMap::from(expected.map(|(rule, packets)| {
        (format!("NetworkPolicy shop/gate, {rule}"), (packets, packets * size))
    }));
    assert_eq!(counts(&mut live).await, expected);

    // These rewrite every lookup flow, and the ids that rules match.
    let other = NetworkPolicy::new("shop", "other", Selector::matching([("app", "third")]));
    let tenancy = TenantDefinition::new("default", ["tenant"]).with_type(TenancyType::Hard);
    let changes = [other.isolating(Side::Ingress, []).into(), tenancy.into(), remote_pod(1)];
    live.apply(changes).await.unwrap();
    assert_eq!(counts(&mut live).await, expected);

    // A new process, which also turns logging on.
    let (cluster, mut config) = (live.testbed.compiler.cluster().clone(), standalone());
    config.layout.log = Some(Meter::default());
    let mut live = Live::start(live.into_switch(), cluster, config).await;
    assert_eq!(counts(&mut live).await, expected);
}

#[tokio::test]
async fn a_denial_names_both_pods_the_rule_and_its_owner() {
    let pod = |name| Some(ObjectKey::namespaced(Kind::Pod, "shop", name));
    for style in PolicyStyle::ALL {
        let (mut live, mut denials) = logging(style.initial(), 1000).await;
        for (from, to, pods, side) in [
            (CLIENT, SERVER, [pod("client"), pod("server")], Side::Egress),
            (REMOTE_POD, SERVER, [pod("remote"), pod("server")], Side::Ingress),
            (CLIENT, OUTSIDER, [pod("client"), None], Side::Egress),
        ] {
            for (family, protocol) in Family::ALL.into_iter().zip(Protocol::ALL) {
                let (client, server) = (from.end(family), to.end(family));
                assert!(live.testbed.opens(TestConnection::tcp(client, server, OPEN)));
                let conn = TestConnection::new(client, server, Service::Port(protocol, CLOSED));
                assert!(!live.testbed.delivers(&conn.handshake()[0]));

                let (denial, compiler) = (next(&mut denials).await, &live.testbed.compiler);
                assert_eq!((denial.client, denial.server), (client.at.address, server.at.address));
                assert_eq!(denial.client_port, Some(conn.client.at.port));
                assert_eq!((denial.service, denial.established), (conn.service, false));
                assert_eq!(denial.pods(compiler), pods);
                let rule = compiler.rule(denial.cookie).unwrap();
                assert_eq!((&*rule.policy.name, rule.side), ("gate", side));
                let expected = match style {
                    PolicyStyle::AllowList => (Owner::Namespace("shop"), &RuleName::Isolation),
                    PolicyStyle::DenyList => {
                        (Owner::Platform, &RuleName::Listed { index: 0, name: None })
                    }
                };
                assert_eq!((rule.owner(), &rule.rule), expected);
            }
        }
    }
}

#[tokio::test]
async fn the_reply_of_a_cut_connection_is_logged_in_the_connections_terms() {
    let (mut live, mut denials) = logging(PolicyStyle::AllowList.initial(), 1000).await;
    let conn = conn(REVOKED);
    assert!(live.testbed.opens(conn));
    live.apply([PolicyStyle::AllowList.revoked()]).await.unwrap();
    assert!(!live.testbed.delivers(&conn.established()[1]));
    let denial = next(&mut denials).await;
    assert_eq!((denial.client, denial.service), (conn.client.at.address, conn.service));
    assert!(denial.established);
}

#[tokio::test]
async fn nothing_is_logged_unless_asked_for() {
    let live = Live::shop().await;
    assert!(!live.testbed.switch.flows().concat().contains("controller"));
    assert!(!live.bridge.counters().await.unwrap().iter().any(|counter| counter.logged));
}

#[tokio::test]
async fn a_flood_is_metered() {
    let (mut live, mut denials) = logging(PolicyStyle::AllowList.initial(), 5).await;
    // With the switch's clock stopped, the meter lets only its burst through.
    live.testbed.switch.appctl("time/stop", &[]);
    let [request, _] = conn(CLOSED).handshake();
    for _ in 0..10 {
        live.testbed.switch.receive(request.from, &vec![request.frame.clone(); 50]);
    }
    live.testbed.switch.appctl("time/warp", &["2000"]);
    assert!(!live.testbed.delivers(&conn(CLOSED + 1).handshake()[0]));
    let mut logged = 0;
    while next(&mut denials).await.service == Service::Port(Protocol::Tcp, CLOSED) {
        logged += 1;
    }
    assert!((1..=10).contains(&logged), "{logged} of 500");
}

#[tokio::test]
async fn a_flood_that_no_one_reads_holds_no_update_back() {
    let (mut live, _unread) = logging(PolicyStyle::AllowList.initial(), 1_000_000).await;
    let [request, _] = conn(CLOSED).handshake();
    for policy in
        [PolicyStyle::AllowList.revoked(), PolicyStyle::AllowList.initial()].iter().cycle().take(21)
    {
        for _ in 0..10 {
            live.testbed.switch.receive(request.from, &vec![request.frame.clone(); 50]);
        }
        live.apply([policy.clone()]).await.unwrap();
    }
    live.assert_in_force();
    assert!(live.testbed.opens(conn(OPEN)) && !live.testbed.opens(conn(REVOKED)));
    let overflowed = live.testbed.switch.appctl("coverage/read-counter", &["rconn_overflow"]);
    assert_ne!(overflowed.trim(), "0", "the flood was too small to fill the log's connection");
}

#[tokio::test]
async fn a_packet_too_long_for_a_message_costs_the_log_no_other() {
    let (mut live, mut denials) = logging(PolicyStyle::AllowList.initial(), 100).await;
    let (closed, [request, _]) = (conn(CLOSED), conn(CLOSED).handshake());
    for length in [65_400, 65_507] {
        let datagram = Frame::udp(closed.client.at, closed.server.at, &vec![0; length]);
        live.testbed.switch.receive(request.from, &[datagram]);
        assert!(!live.testbed.delivers(&conn(CLOSED + 1).handshake()[0]));
        while next(&mut denials).await.service != Service::Port(Protocol::Tcp, CLOSED + 1) {}
    }
}
