//! These tests check who may claim which address. They have no policy unless they say so, so that
//! only port security can drop a frame.

use std::net::IpAddr;

use tenantflow::compile::Change;
use tenantflow::model::Family::{self, V4, V6};
use tenantflow::model::{Kind, Mac, ObjectKey};
use tenantflow_testkit::ovs::{Endpoint, Frame};

use crate::shop::{self, CLIENT, GATEWAY, NODE, OPEN, OUTSIDER, REMOTE_POD, ROUTER, SERVER, THIRD};
use crate::testbed::{Host, TestConnection, Testbed};

const STRANGE_MAC: Mac = Mac([0x02, 0, 0, 0, 0, 0x99]);

/// Each sender, with what it might pose as.
const IMPOSTORS: [(Host, &[Host]); 2] =
    [(CLIENT, &[THIRD, NODE, GATEWAY, REMOTE_POD, OUTSIDER]), (ROUTER, &[THIRD, NODE, GATEWAY])];

/// The ports by which a frame leaves.
fn reach(testbed: &mut Testbed, from: Host, frame: &Frame) -> Vec<u16> {
    testbed.switch.send(from.ofport, frame).into_iter().map(|(port, _)| port).collect()
}

#[track_caller]
fn assert_reaches(testbed: &mut Testbed, from: Host, frame: &Frame, to: Host) {
    let ports = reach(testbed, from, frame);
    assert!(ports.contains(&to.ofport), "from {}, {frame:?} left by {ports:?}", from.ofport);
}

#[track_caller]
fn assert_dropped(testbed: &mut Testbed, from: Host, frame: &Frame) {
    assert_eq!(reach(testbed, from, frame), [0; 0], "from {}: {frame:?}", from.ofport);
}

fn at(host: Host, family: Family) -> Endpoint {
    host.end(family).at.with_port(OPEN)
}

/// Every kind of frame that states its sender's address, as `from` sends it to `to`.
fn claims(from: Host, to: Host) -> Vec<Frame> {
    let (from4, to4, from6, to6) = (at(from, V4), at(to, V4), at(from, V6), at(to, V6));
    vec![
        Frame::arp_request(from4, to4.address),
        Frame::arp_reply(from4, to4),
        Frame::solicitation(from6, to6.address, Some(from.mac)),
        Frame::advertisement(from6, to6, from6.address, Some(from.mac)),
        Frame::advertisement(from6, to6, from6.address, None),
        Frame::udp(from4, to4, b""),
        Frame::udp(from6, to6, b""),
    ]
}

/// The address that Linux derives from a MAC address.
fn link_local(Mac([a, b, c, d, e, f]): Mac) -> IpAddr {
    [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
}

#[test]
fn a_pod_sends_only_from_its_own_mac() {
    let mut testbed = shop::testbed([]);
    for to in [SERVER, NODE, ROUTER] {
        for honest in claims(CLIENT, to) {
            assert_reaches(&mut testbed, CLIENT, &honest, to);
            for mac in [THIRD.mac, STRANGE_MAC] {
                assert_dropped(&mut testbed, CLIENT, &honest.clone().with_source_mac(mac));
            }
        }
    }
}

#[test]
fn nobody_claims_an_address_that_is_anothers() {
    let mut testbed = shop::testbed([]);
    for (sender, victims) in IMPOSTORS {
        for honest in claims(sender, SERVER) {
            assert_reaches(&mut testbed, sender, &honest, SERVER);
        }
        for victim in victims {
            for forged in claims(Host { addresses: victim.addresses, ..sender }, SERVER) {
                assert_dropped(&mut testbed, sender, &forged);
            }
        }
    }
}

#[test]
fn nobody_advertises_an_address_that_is_anothers() {
    let mut testbed = shop::testbed([]);
    for (sender, victims) in IMPOSTORS {
        for link in [Some(sender.mac), None] {
            let advertise = |target: Host| {
                Frame::advertisement(at(sender, V6), at(SERVER, V6), target.addresses[1], link)
            };
            assert_reaches(&mut testbed, sender, &advertise(sender), SERVER);
            for &victim in victims {
                assert_dropped(&mut testbed, sender, &advertise(victim));
            }
        }
    }
}

#[test]
fn a_pod_does_not_bind_its_address_to_another_mac() {
    let mut testbed = shop::testbed([]);
    for (mac, honest) in [(CLIENT.mac, true), (THIRD.mac, false), (STRANGE_MAC, false)] {
        // These four carry a MAC address in their bodies too.
        for frame in claims(Host { mac, ..CLIENT }, SERVER).into_iter().take(4) {
            let frame = frame.with_source_mac(CLIENT.mac);
            if honest {
                assert_reaches(&mut testbed, CLIENT, &frame, SERVER);
            } else {
                assert_dropped(&mut testbed, CLIENT, &frame);
            }
        }
    }
}

#[test]
fn a_pod_sends_no_vlan_tag() {
    let mut testbed = shop::testbed([]);
    for to in [SERVER, ROUTER] {
        for frame in claims(CLIENT, to) {
            assert_reaches(&mut testbed, CLIENT, &frame, to);
            // Receivers take VLAN 0 for no VLAN, and strip any number of such tags.
            for tagged in
                [frame.clone().tagged(7), frame.clone().tagged(0), frame.tagged(0).tagged(0)]
            {
                assert_dropped(&mut testbed, CLIENT, &tagged);
            }
        }
    }
}

#[test]
fn a_pod_is_no_router() {
    let mut testbed = shop::testbed([]);
    let all_nodes = Endpoint {
        mac: Mac([0x33, 0x33, 0, 0, 0, 1]),
        address: "ff02::1".parse().unwrap(),
        port: 0,
    };
    let own = at(CLIENT, V6);
    assert_reaches(&mut testbed, CLIENT, &Frame::echo_request(own, at(SERVER, V6)), SERVER);
    let mut id = 0;
    for from in [own, Endpoint { address: link_local(own.mac), ..own }] {
        for to in [at(SERVER, V6), at(NODE, V6), at(ROUTER, V6), all_nodes] {
            assert_dropped(&mut testbed, CLIENT, &Frame::router_advertisement(from, to));
            let redirect = Frame::icmp(from, to, [137, 0], [0; 4], &[0xfd; 32]);
            assert_dropped(&mut testbed, CLIENT, &redirect);
            id += 1;
            // No match sees the type of an ICMP message in fragments.
            for fragment in Frame::icmp(from, to, [134, 0], [0; 4], &[0; 2000]).fragments(id) {
                assert_dropped(&mut testbed, CLIENT, &fragment);
            }
        }
    }
}

#[test]
fn an_unknown_port_gets_nothing_in_or_out() {
    let mut testbed = shop::testbed([]);
    let (inward, outward) = (claims(THIRD, SERVER), claims(SERVER, THIRD));
    for (from_third, to_third) in inward.iter().zip(&outward) {
        assert_reaches(&mut testbed, THIRD, from_third, SERVER);
        assert_reaches(&mut testbed, SERVER, to_third, THIRD);
    }

    testbed.apply([Change::Remove(ObjectKey::namespaced(Kind::PodAttachment, "shop", "third"))]);
    let as_outsider = claims(Host { ofport: THIRD.ofport, ..OUTSIDER }, SERVER);
    for frame in inward.iter().chain(&as_outsider) {
        assert_dropped(&mut testbed, THIRD, frame);
    }
    for from in [SERVER, NODE, ROUTER] {
        for frame in claims(from, THIRD) {
            assert!(!reach(&mut testbed, from, &frame).contains(&THIRD.ofport), "{frame:?}");
        }
    }
}

#[test]
fn neighbours_find_each_other_whatever_policy_says() {
    let mut testbed = shop::testbed([shop::isolation()]);
    for other in [SERVER, NODE, GATEWAY, ROUTER, REMOTE_POD] {
        for (from, to) in [(CLIENT, other), (other, CLIENT)] {
            // All but the two datagrams.
            for frame in &claims(from, to)[..5] {
                assert_reaches(&mut testbed, from, frame, to);
            }
        }
    }
    for family in Family::ALL {
        assert!(!testbed.opens(TestConnection::udp(CLIENT.end(family), SERVER.end(family), OPEN)));
    }
}

#[test]
fn a_pod_uses_its_own_link_local_address_alone() {
    let mut testbed = shop::testbed([]);
    let from = |address: IpAddr| Endpoint { address, ..at(CLIENT, V6) };
    let (own, others) = (from(link_local(CLIENT.mac)), from(link_local(THIRD.mac)));
    // Linux checks that a neighbour is still there from its link-local address.
    let solicit = |from| Frame::solicitation(from, SERVER.addresses[1], Some(CLIENT.mac));
    assert_reaches(&mut testbed, CLIENT, &solicit(own), SERVER);
    assert_dropped(&mut testbed, CLIENT, &solicit(others));
    let answer = Frame::advertisement(at(SERVER, V6), own, SERVER.addresses[1], Some(SERVER.mac));
    assert_reaches(&mut testbed, SERVER, &answer, CLIENT);
}
