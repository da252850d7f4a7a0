//! Connections follow the policy that is in force now.

use tenantflow::model::evaluate::Service;
use tenantflow::model::{Family, Protocol};
use tenantflow_testkit::ovs::{Frame, Segment};

use crate::bench::{Place, Talk, Trip};
use crate::shop::{
    self, CLIENT, GATEWAY, Gate, NODE, OPEN, OTHER_NODE, OUTSIDER, Pipeline, REVOKED, SERVER, SHUT,
    THIRD,
};

pub fn check_revocation(pipeline: Pipeline) {
    for gate in Gate::ALL {
        let mut bench = pipeline(gate.initial());
        let mut talks = Vec::new();
        for (client, server) in shop::pairs() {
            for protocol in Protocol::ALL {
                let [shut, open, revoked] = [SHUT, OPEN, REVOKED]
                    .map(|port| Talk::new(client, server, Service::Port(protocol, port)));
                // Before 3.2, conntrack takes all SCTP between two addresses for one connection,
                // so the denied one goes first.
                assert!(!bench.carries(&shut.opening()[0]), "{gate:?}: {shut:?}");
                for talk in [open, revoked] {
                    assert!(bench.opens(talk), "{gate:?}: {talk:?}");
                    assert!(talk.sequel().iter().all(|trip| bench.carries(trip)), "{talk:?}");
                }
                talks.push((open, revoked));
            }
        }
        bench.put(gate.revoked());
        for (open, revoked) in talks {
            // The server speaks first: a cut must not wait for the client.
            for trip in revoked.sequel().iter().rev() {
                assert!(!bench.carries(trip), "{gate:?}: {trip:?}");
            }
            for trip in open.sequel().iter().rev() {
                assert!(bench.carries(trip), "{gate:?}: {trip:?}");
            }
        }
    }
}

pub fn check_denials_leave_no_state(pipeline: Pipeline) {
    let mut bench = pipeline(Gate::AllowList.initial());
    for (client, server) in shop::pairs() {
        assert!(!bench.opens(Talk::tcp(client, server, SHUT)));
        assert!(!bench.opens(Talk::udp(client, server, SHUT)));
        let ping = Service::icmp(Family::of(client.at.address));
        assert!(!bench.opens(Talk::new(client, server, ping)));
    }
    assert_eq!(bench.switch.appctl("dpctl/dump-conntrack", &[]), "");
    assert!(bench.opens(Talk::udp(CLIENT.end(Family::V4), SERVER.end(Family::V4), OPEN)));
    assert_eq!(bench.switch.appctl("dpctl/dump-conntrack", &[]).lines().count(), 1);
}

pub fn check_node_exemption(pipeline: Pipeline) {
    let mut bench = pipeline(shop::isolation());
    for family in Family::ALL {
        let talk = |from: Place, to: Place| Talk::tcp(from.end(family), to.end(family), SHUT);
        for own in [NODE, GATEWAY] {
            assert!(bench.opens(talk(own, SERVER)), "{own:?}");
            assert!(!bench.opens(talk(SERVER, own)), "egress to the node is ordinary");
            for other in [OUTSIDER, THIRD] {
                let forged = talk(Place { addresses: own.addresses, ..other }, SERVER);
                assert!(!bench.carries(&forged.opening()[0]), "{forged:?}");
            }
        }
        // The node forwards these; it does not originate them.
        for other in [OTHER_NODE, OUTSIDER] {
            let forwarded = talk(Place { addresses: other.addresses, ..NODE }, SERVER);
            assert!(!bench.carries(&forwarded.opening()[0]), "{forwarded:?}");
            assert!(!bench.opens(talk(other, SERVER)), "{other:?}");
        }
    }
}

#[test]
fn a_revoked_connection_is_cut_both_ways_while_an_allowed_one_survives() {
    check_revocation(&shop::standalone);
}

#[test]
fn a_denied_connection_leaves_no_state() {
    check_denials_leave_no_state(&shop::standalone);
}

#[test]
fn the_node_is_exempt_only_by_the_host_port() {
    check_node_exemption(&shop::standalone);
}

#[test]
fn a_source_port_opens_nothing() {
    let mut bench = shop::standalone(Gate::AllowList.initial());
    for (client, server) in shop::pairs() {
        let talk = Talk::tcp(client, server, OPEN);
        let (from, to) = (talk.server, talk.client);
        let syn = Trip::new(from, to, |from, to| Frame::tcp(from, to, Segment::Syn));
        let datagram = Trip::new(from, to, |from, to| Frame::udp(from, to, b"unasked"));
        for unasked in [&syn, &talk.opening()[1], &talk.sequel()[1], &datagram] {
            assert!(!bench.carries(unasked), "{unasked:?}");
        }
        assert!(bench.opens(talk));
    }
}

#[test]
fn a_frame_goes_where_its_address_is_whatever_its_mac_says() {
    let mut bench = shop::bench([]);
    for family in Family::ALL {
        let [request, _] = Talk::udp(CLIENT.end(family), SERVER.end(family), OPEN).opening();
        let misdirected = request.frame.clone().with_destination_mac(THIRD.mac);
        assert_eq!(bench.switch.send(request.from, &misdirected), [(request.to, request.frame)]);
    }
}

#[test]
fn a_pod_reaches_its_own_address_whatever_policy_says() {
    let mut bench = shop::bench([shop::isolation()]);
    for family in Family::ALL {
        assert!(bench.opens(Talk::tcp(CLIENT.end(family), CLIENT.end(family), SHUT)));
        assert!(!bench.opens(Talk::tcp(CLIENT.end(family), SERVER.end(family), SHUT)));
    }
}
