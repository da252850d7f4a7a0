//! These tests hold ICMP rules against real packets: requests, replies, errors and fragments.

use tenantflow::model::OneOf::{Any, Only};
use tenantflow::model::{
    AllowPolicy, DenyPolicy, Family, Icmp, IcmpMatch, NetworkRule, Object, PortMatch, Selector,
    Service, Side,
};
use tenantflow_testkit::ovs::{Frame, IcmpError};

use crate::shop::{self, ROUTER};
use crate::testbed::{TestConnection, TestPacket};

/// A policy on both sides of every pod, which admits ping or denies it.
fn ping_policy(admits: bool) -> Object {
    let ping = Family::ALL.map(|family| PortMatch::Icmp(IcmpMatch::Exact(Icmp::echo(family))));
    let rule = || NetworkRule::new(Any, Only(ping.to_vec()));
    let [egress, ingress] = Side::ALL;
    match admits {
        true => AllowPolicy::new("shop", "ping", Selector::all())
            .with_rule(egress, rule())
            .with_rule(ingress, rule())
            .into(),
        false => DenyPolicy::new("shop", "ping", Selector::all())
            .with_rule(egress, rule())
            .with_rule(ingress, rule())
            .into(),
    }
}

#[test]
fn replies_errors_and_fragments_follow_the_request() {
    let mut testbed = shop::testbed([shop::isolation(), ping_policy(true)]);
    let pings = Vec::from_iter(shop::pairs().map(|(client, server)| {
        TestConnection::new(client, server, Service::icmp(Family::of(client.at.address)))
    }));
    let mut datagrams = 0;
    for allowed in [true, false] {
        for ping in &pings {
            let (family, [request, reply]) = (Family::of(ping.client.at.address), ping.handshake());
            let expired = TestPacket::new(ROUTER.end(family), ping.client, |from, to| {
                Frame::icmp_error(from, to, IcmpError::TimeExceeded, &request.frame)
            });
            // Only a ping that has left the node meets a router.
            let errors = (request.to == expired.from).then_some(&expired);
            for packet in [&request, &reply].into_iter().chain(errors) {
                assert_eq!(testbed.delivers(packet), allowed, "{packet:?}");
            }
            let [high, low] = ping.client.at.port.to_be_bytes();
            for ((from, to), message) in
                ping.directions().into_iter().zip([Icmp::echo(family), Icmp::echo(family).reply()])
            {
                datagrams += 1;
                let large = Frame::icmp(
                    from.at,
                    to.at,
                    [message.r#type, 0],
                    [high, low, 0, 2],
                    &[0x55; 4000],
                );
                let fragments = large.fragments(datagrams);
                let sent = fragments
                    .iter()
                    .flat_map(|fragment| testbed.switch.send(from.ofport, fragment))
                    .count();
                assert_eq!(
                    sent,
                    if allowed { fragments.len() } else { 0 },
                    "{message} from {from:?}"
                );
            }
            let timestamp = Service::Icmp(Icmp { family: Family::V4, r#type: 13, code: 0 });
            for other in
                [Service::Other(47)].into_iter().chain((family == Family::V4).then_some(timestamp))
            {
                assert!(
                    !testbed.opens(TestConnection::new(ping.client, ping.server, other)),
                    "{other}"
                );
            }
        }
        testbed.put(ping_policy(false));
    }
}
