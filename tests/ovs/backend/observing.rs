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
use crate::shop::{OPEN, OUTSIDER, REMOTE_POD, REVOKED, SHUT};

/// The packets and bytes of each rule that has any.
async fn counts(live: &mut Live) -> BTreeMap<String, (u64, u64)> {
    live.bench.switch.revalidate();
    let counters = live.bridge.counters().await.unwrap();
    let counting = counters.iter().filter(|counter| counter.packets > 0);
    let name = |cookie| live.bench.compiler.rule(cookie).unwrap().to_string();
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
    tokio::time::timeout(PATIENCE, denials.next()).await.unwrap().unwrap()
}

#[tokio::test]
async fn counts_go_to_the_deciding_rules_and_survive_other_changes() {
    let mut live = Live::shop().await;
    let [client, server, outsider] = [CLIENT, SERVER, OUTSIDER].map(|place| place.end(Family::V4));
    let size = talk(OPEN).opening()[0].frame.bytes().len() as u64;
    for _ in 0..3 {
        assert!(live.bench.opens(Talk::tcp(client, server, OPEN)));
    }
    assert!(live.bench.opens(Talk::tcp(client, outsider, OPEN)));
    assert!(!live.bench.carries(&Talk::tcp(outsider, server, SHUT).opening()[0]));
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
    let (cluster, mut config) = (live.bench.compiler.cluster().clone(), standalone());
    config.layout.log = Some(Meter::default());
    let mut live = Live::start(live.into_switch(), cluster, config).await;
    assert_eq!(counts(&mut live).await, expected);
}

#[tokio::test]
async fn a_denial_names_both_pods_the_rule_and_its_owner() {
    let pod = |name| Some(ObjectKey::namespaced(Kind::Pod, "shop", name));
    for gate in Gate::ALL {
        let (mut live, mut denials) = logging(gate.initial(), 1000).await;
        for (from, to, pods, side) in [
            (CLIENT, SERVER, [pod("client"), pod("server")], Side::Egress),
            (REMOTE_POD, SERVER, [pod("remote"), pod("server")], Side::Ingress),
            (CLIENT, OUTSIDER, [pod("client"), None], Side::Egress),
        ] {
            for (family, protocol) in Family::ALL.into_iter().zip(Protocol::ALL) {
                let (client, server) = (from.end(family), to.end(family));
                assert!(live.bench.opens(Talk::tcp(client, server, OPEN)));
                let talk = Talk::new(client, server, Service::Port(protocol, SHUT));
                assert!(!live.bench.carries(&talk.opening()[0]));

                let (denial, compiler) = (next(&mut denials).await, &live.bench.compiler);
                assert_eq!((denial.client, denial.server), (client.at.address, server.at.address));
                assert_eq!(denial.client_port, Some(talk.client.at.port));
                assert_eq!((denial.service, denial.established), (talk.service, false));
                assert_eq!(denial.pods(compiler), pods);
                let rule = compiler.rule(denial.cookie).unwrap();
                assert_eq!((&*rule.policy.name, rule.side), ("gate", side));
                let expected = match gate {
                    Gate::AllowList => (Owner::Namespace("shop"), &RuleName::Isolation),
                    Gate::DenyList => (Owner::Platform, &RuleName::Listed { index: 0, name: None }),
                };
                assert_eq!((rule.owner(), &rule.rule), expected);
            }
        }
    }
}

#[tokio::test]
async fn the_reply_of_a_cut_connection_is_logged_in_the_connections_terms() {
    let (mut live, mut denials) = logging(Gate::AllowList.initial(), 1000).await;
    let talk = talk(REVOKED);
    assert!(live.bench.opens(talk));
    live.apply([Gate::AllowList.revoked()]).await.unwrap();
    assert!(!live.bench.carries(&talk.sequel()[1]));
    let denial = next(&mut denials).await;
    assert_eq!((denial.client, denial.service), (talk.client.at.address, talk.service));
    assert!(denial.established);
}

#[tokio::test]
async fn nothing_is_logged_unless_asked_for() {
    let live = Live::shop().await;
    assert!(!live.bench.switch.flows().concat().contains("controller"));
    assert!(!live.bridge.counters().await.unwrap().iter().any(|counter| counter.logged));
}

#[tokio::test]
async fn a_flood_is_metered() {
    let (mut live, mut denials) = logging(Gate::AllowList.initial(), 5).await;
    // With the switch's clock stopped, the meter lets only its burst through.
    live.bench.switch.appctl("time/stop", &[]);
    let [request, _] = talk(SHUT).opening();
    for _ in 0..10 {
        live.bench.switch.receive(request.from, &vec![request.frame.clone(); 50]);
    }
    live.bench.switch.appctl("time/warp", &["2000"]);
    assert!(!live.bench.carries(&talk(SHUT + 1).opening()[0]));
    let mut logged = 0;
    while next(&mut denials).await.service == Service::Port(Protocol::Tcp, SHUT) {
        logged += 1;
    }
    assert!((1..=10).contains(&logged), "{logged} of 500");
}

#[tokio::test]
async fn a_flood_that_no_one_reads_holds_no_update_back() {
    let (mut live, _unread) = logging(Gate::AllowList.initial(), 1_000_000).await;
    let [request, _] = talk(SHUT).opening();
    for policy in [Gate::AllowList.revoked(), Gate::AllowList.initial()].iter().cycle().take(21) {
        for _ in 0..10 {
            live.bench.switch.receive(request.from, &vec![request.frame.clone(); 50]);
        }
        live.apply([policy.clone()]).await.unwrap();
    }
    live.assert_in_force();
    assert!(live.bench.opens(talk(OPEN)) && !live.bench.opens(talk(REVOKED)));
    let overflowed = live.bench.switch.appctl("coverage/read-counter", &["rconn_overflow"]);
    assert_ne!(overflowed.trim(), "0", "the flood was too small to fill the log's connection");
}

#[tokio::test]
async fn a_packet_too_long_for_a_message_costs_the_log_no_other() {
    let (mut live, mut denials) = logging(Gate::AllowList.initial(), 100).await;
    let (shut, [request, _]) = (talk(SHUT), talk(SHUT).opening());
    for length in [65_400, 65_507] {
        let datagram = Frame::udp(shut.client.at, shut.server.at, &vec![0; length]);
        live.bench.switch.receive(request.from, &[datagram]);
        assert!(!live.bench.carries(&talk(SHUT + 1).opening()[0]));
        while next(&mut denials).await.service != Service::Port(Protocol::Tcp, SHUT + 1) {}
    }
}
