//! Who may claim which address. These tests have no policy unless they say so, so that only port
//! security can drop a frame.

use std::net::IpAddr;

use tenantflow::compile::Change;
use tenantflow::model::Family::{self, V4, V6};
use tenantflow::model::{Kind, Mac, ObjectKey};
use tenantflow_testkit::ovs::{Endpoint, Frame};

use crate::bench::{Bench, Place, Talk};
use crate::shop::{self, CLIENT, GATEWAY, NODE, OPEN, OUTSIDER, REMOTE_POD, ROUTER, SERVER, THIRD};

const STRANGE_MAC: Mac = Mac([0x02, 0, 0, 0, 0, 0x99]);

/// Each sender, with what it might pose as.
const IMPOSTORS: [(Place, &[Place]); 2] =
    [(CLIENT, &[THIRD, NODE, GATEWAY, REMOTE_POD, OUTSIDER]), (ROUTER, &[THIRD, NODE, GATEWAY])];

/// The ports by which a frame leaves.
fn reach(bench: &mut Bench, from: Place, frame: &Frame) -> Vec<u16> {
    bench.switch.send(from.ofport, frame).into_iter().map(|(port, _)| port).collect()
}

#[track_caller]
fn assert_reaches(bench: &mut Bench, from: Place, frame: &Frame, to: Place) {
    let ports = reach(bench, from, frame);
    assert!(ports.contains(&to.ofport), "from {}, {frame:?} left by {ports:?}", from.ofport);
}

#[track_caller]
fn assert_dropped(bench: &mut Bench, from: Place, frame: &Frame) {
    assert_eq!(reach(bench, from, frame), [0; 0], "from {}: {frame:?}", from.ofport);
}

fn at(place: Place, family: Family) -> Endpoint {
    place.end(family).at.with_port(OPEN)
}

/// Every kind of frame that states its sender's address, as `from` sends it to `to`.
fn claims(from: Place, to: Place) -> Vec<Frame> {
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
    let mut bench = shop::bench([]);
    for to in [SERVER, NODE, ROUTER] {
        for honest in claims(CLIENT, to) {
            assert_reaches(&mut bench, CLIENT, &honest, to);
            for mac in [THIRD.mac, STRANGE_MAC] {
                assert_dropped(&mut bench, CLIENT, &honest.clone().with_source_mac(mac));
            }
        }
    }
}

#[test]
fn nobody_claims_an_address_that_is_anothers() {
    let mut bench = shop::bench([]);
    for (sender, victims) in IMPOSTORS {
        for honest in claims(sender, SERVER) {
            assert_reaches(&mut bench, sender, &honest, SERVER);
        }
        for victim in victims {
            for forged in claims(Place { addresses: victim.addresses, ..sender }, SERVER) {
                assert_dropped(&mut bench, sender, &forged);
            }
        }
    }
}

#[test]
fn nobody_advertises_an_address_that_is_anothers() {
    let mut bench = shop::bench([]);
    for (sender, victims) in IMPOSTORS {
        for link in [Some(sender.mac), None] {
            let advertise = |target: Place| {
                Frame::advertisement(at(sender, V6), at(SERVER, V6), target.addresses[1], link)
            };
            assert_reaches(&mut bench, sender, &advertise(sender), SERVER);
            for &victim in victims {
                assert_dropped(&mut bench, sender, &advertise(victim));
            }
        }
    }
}

#[test]
fn a_pod_does_not_bind_its_address_to_another_mac() {
    let mut bench = shop::bench([]);
    for (mac, honest) in [(CLIENT.mac, true), (THIRD.mac, false), (STRANGE_MAC, false)] {
        // These four carry a MAC address in their bodies too.
        for frame in claims(Place { mac, ..CLIENT }, SERVER).into_iter().take(4) {
            let frame = frame.with_source_mac(CLIENT.mac);
            if honest {
                assert_reaches(&mut bench, CLIENT, &frame, SERVER);
            } else {
                assert_dropped(&mut bench, CLIENT, &frame);
            }
        }
    }
}

#[test]
fn a_pod_sends_no_vlan_tag() {
    let mut bench = shop::bench([]);
    for to in [SERVER, ROUTER] {
        for frame in claims(CLIENT, to) {
            assert_reaches(&mut bench, CLIENT, &frame, to);
            // Receivers take VLAN 0 for no VLAN, and strip any number of such tags.
            for tagged in
                [frame.clone().tagged(7), frame.clone().tagged(0), frame.tagged(0).tagged(0)]
            {
                assert_dropped(&mut bench, CLIENT, &tagged);
            }
        }
    }
}

#[test]
fn a_pod_is_no_router() {
    let mut bench = shop::bench([]);
    let all_nodes = Endpoint {
        mac: Mac([0x33, 0x33, 0, 0, 0, 1]),
        address: "ff02::1".parse().unwrap(),
        port: 0,
    };
    let own = at(CLIENT, V6);
    assert_reaches(&mut bench, CLIENT, &Frame::echo_request(own, at(SERVER, V6)), SERVER);
    let mut id = 0;
    for from in [own, Endpoint { address: link_local(own.mac), ..own }] {
        for to in [at(SERVER, V6), at(NODE, V6), at(ROUTER, V6), all_nodes] {
            assert_dropped(&mut bench, CLIENT, &Frame::router_advertisement(from, to));
            let redirect = Frame::icmp(from, to, [137, 0], [0; 4], &[0xfd; 32]);
            assert_dropped(&mut bench, CLIENT, &redirect);
            id += 1;
            // No match sees the type of an ICMP message in fragments.
            for fragment in Frame::icmp(from, to, [134, 0], [0; 4], &[0; 2000]).fragments(id) {
                assert_dropped(&mut bench, CLIENT, &fragment);
            }
        }
    }
}

#[test]
fn an_unknown_port_gets_nothing_in_or_out() {
    let mut bench = shop::bench([]);
    let (inward, outward) = (claims(THIRD, SERVER), claims(SERVER, THIRD));
    inward.iter().for_each(|frame| assert_reaches(&mut bench, THIRD, frame, SERVER));
    outward.iter().for_each(|frame| assert_reaches(&mut bench, SERVER, frame, THIRD));

    bench.apply([Change::Remove(ObjectKey::namespaced(Kind::PodAttachment, "shop", "third"))]);
    let as_outsider = claims(Place { ofport: THIRD.ofport, ..OUTSIDER }, SERVER);
    inward.iter().chain(&as_outsider).for_each(|frame| assert_dropped(&mut bench, THIRD, frame));
    for from in [SERVER, NODE, ROUTER] {
        for frame in claims(from, THIRD) {
            assert!(!reach(&mut bench, from, &frame).contains(&THIRD.ofport), "{frame:?}");
        }
    }
}

#[test]
fn neighbours_find_each_other_whatever_policy_says() {
    let mut bench = shop::bench([shop::isolation()]);
    for other in [SERVER, NODE, GATEWAY, ROUTER, REMOTE_POD] {
        for (from, to) in [(CLIENT, other), (other, CLIENT)] {
            // All but the two datagrams.
            for frame in &claims(from, to)[..5] {
                assert_reaches(&mut bench, from, frame, to);
            }
        }
    }
    for family in Family::ALL {
        assert!(!bench.opens(Talk::udp(CLIENT.end(family), SERVER.end(family), OPEN)));
    }
}

#[test]
fn a_pod_uses_its_own_link_local_address_alone() {
    let mut bench = shop::bench([]);
    let from = |address: IpAddr| Endpoint { address, ..at(CLIENT, V6) };
    let (own, others) = (from(link_local(CLIENT.mac)), from(link_local(THIRD.mac)));
    // Linux checks that a neighbour is still there from its link-local address.
    let solicit = |from| Frame::solicitation(from, SERVER.addresses[1], Some(CLIENT.mac));
    assert_reaches(&mut bench, CLIENT, &solicit(own), SERVER);
    assert_dropped(&mut bench, CLIENT, &solicit(others));
    let answer = Frame::advertisement(at(SERVER, V6), own, SERVER.addresses[1], Some(SERVER.mac));
    assert_reaches(&mut bench, SERVER, &answer, CLIENT);
}
