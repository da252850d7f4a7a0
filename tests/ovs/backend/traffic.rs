//! Updates under continuous traffic, which a thread of the switch forwards meanwhile.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tenantflow::model::OneOf::Only;
use tenantflow::model::{
    NetworkPeer, NetworkPolicy, NetworkRule, Selector, Side, TenancyType, TenantDefinition,
};
use tenantflow_testkit::ovs::Frame;

use super::*;
use crate::shop::{CLOSED, OPEN, REMOTE_POD, THIRD};
use crate::testbed::TestPacket;

const UPDATES: usize = 1000;

/// The server admits the client and not the third pod, by labels that the two swap each time. So
/// any half of an update would lose the one's packets or leak the other's.
fn generation(number: usize) -> Vec<Change> {
    let key = format!("key-{}", number / 2 % 3);
    let label = |offset: usize| [(key.clone(), format!("value-{}", (number + offset) % 2))];
    let pod = |name, offset, addresses| {
        Pod::new("shop", name).with_labels(label(offset)).running(NODE_NAME, addresses)
    };
    let peers =
        Only(vec![NetworkPeer::Pods { namespaces: None, pods: Selector::matching(label(0)) }]);
    let policy = NetworkPolicy::new("shop", "gate", Selector::matching([("app", "server")]))
        .isolating(Side::Ingress, [NetworkRule::new(peers, shop::ports(&[OPEN]))]);
    // Its coming and going rewrites every pod's lookup flow.
    let tenancy =
        Object::from(TenantDefinition::new("default", ["tenant"]).with_type(TenancyType::Hard));
    vec![
        pod("client", 0, CLIENT.addresses).into(),
        pod("third", 1, THIRD.addresses).into(),
        policy.into(),
        if number % 5 < 2 { tenancy.into() } else { Change::Remove(tenancy.key()) },
    ]
}

/// Sends until told to stop, and returns the frames that were to arrive, and those that did.
fn flood(switch: &mut Switch, rounds: &AtomicUsize, stop: &AtomicBool) -> [Vec<Frame>; 2] {
    let (mut allowed, mut arrived) = (Vec::new(), Vec::new());
    for family in Family::ALL.into_iter().cycle().take_while(|_| !stop.load(Relaxed)) {
        let [client, server, third, remote] =
            [CLIENT, SERVER, THIRD, REMOTE_POD].map(|host| host.end(family));
        let [request, reply] = TestConnection::udp(client, server, OPEN).handshake();
        let denied = [(third, OPEN), (remote, OPEN), (client, CLOSED)]
            .map(|(from, port)| TestConnection::udp(from, server, port).handshake()[0].clone());
        for TestPacket { from, frame, .. } in denied.iter().chain([&request, &reply]) {
            switch.receive(*from, &[frame.clone(), frame.clone()]);
        }
        allowed.extend([&request, &request, &reply, &reply].map(|packet| packet.frame.clone()));
        rounds.fetch_add(1, Relaxed);
    }
    // One thread forwards all, so once the last frame is out, so are the others.
    let start = Instant::now();
    while arrived.iter().filter(|&frame| Some(frame) == allowed.last()).count() < 2
        && start.elapsed() < TIMEOUT
    {
        arrived.extend(switch.sent().into_iter().map(|(_, frame)| frame));
    }
    [allowed, arrived]
}

#[tokio::test]
async fn a_thousand_updates_lose_no_allowed_packet_and_leak_no_denied_one() {
    let switch = Switch::threaded(shop_ports());
    let mut live =
        Live::new(switch, shop::cluster(), standalone(), |options| options.revalidate = false);
    live.sync().await.unwrap();
    live.apply(generation(0)).await.unwrap();

    let Live { testbed: Testbed { mut switch, mut compiler }, mut bridge } = live;
    let progress = std::sync::Arc::new((AtomicUsize::new(0), AtomicBool::new(false)));
    let sender = std::thread::spawn({
        let progress = progress.clone();
        move || (flood(&mut switch, &progress.0, &progress.1), switch)
    });
    for number in 1..=UPDATES {
        let delta = compiler.apply(generation(number)).delta;
        assert!(delta.len() > 3, "update {number} has {} changes", delta.len());
        bridge.update(&delta).await.unwrap();
        // However the threads are scheduled, the traffic keeps up.
        while progress.0.load(Relaxed) < number / 4 && !sender.is_finished() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
    progress.1.store(true, Relaxed);
    let ([allowed, arrived], switch) = sender.join().unwrap();

    let [wanted, got] =
        [&allowed, &arrived].map(|frames| BTreeSet::from_iter(frames.iter().map(Frame::bytes)));
    assert_eq!(got.difference(&wanted).count(), 0, "frames leaked");
    assert_eq!(arrived.len(), allowed.len(), "frames were lost");
    assert!(allowed.len() >= UPDATES);
    assert_holds_the_dump(&Testbed { switch, compiler });
}
