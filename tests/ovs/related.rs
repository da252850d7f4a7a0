//! These tests send ICMP errors about connections. An error must follow the verdict on its
//! connection, and a third pod must neither send nor get one.

use tenantflow::model::Family;
use tenantflow_testkit::ovs::{Frame, IcmpError};
use tenantflow_testkit::workload::UPLINK;

use crate::shop::{self, CLOSED, NODE, OPEN, Pipeline, PolicyStyle, REVOKED, ROUTER, THIRD};
use crate::testbed::{End, TestConnection, TestPacket};

fn error(from: End, to: End, error: IcmpError, about: &TestPacket) -> TestPacket {
    TestPacket::new(from, to, |from, to| Frame::icmp_error(from, to, error, &about.frame))
}

/// Errors about the frames of each direction. They come from the other end and, if that is
/// remote, from a router on the path.
fn honest_errors(conn: TestConnection) -> Vec<TestPacket> {
    let family = Family::of(conn.client.at.address);
    let mut errors = Vec::new();
    for ((sender, receiver), about) in conn.directions().into_iter().zip(conn.established()) {
        errors.push(error(receiver, sender, IcmpError::PortUnreachable, &about));
        if sender.ofport != UPLINK && receiver.ofport == UPLINK {
            errors.push(error(ROUTER.end(family), sender, IcmpError::TooBig, &about));
            errors.push(error(NODE.end(family), sender, IcmpError::TimeExceeded, &about));
        }
    }
    errors
}

fn conns(port: u16) -> Vec<TestConnection> {
    shop::pairs()
        .flat_map(|(client, server)| {
            [TestConnection::tcp(client, server, port), TestConnection::udp(client, server, port)]
        })
        .collect()
}

pub fn check_verdicts(pipeline: Pipeline) {
    for style in PolicyStyle::ALL {
        let mut testbed = pipeline(style.initial());
        let [open, revoked, closed] = [OPEN, REVOKED, CLOSED].map(conns);
        for (conns, allowed) in [(&open, true), (&revoked, true), (&closed, false)] {
            for &conn in conns {
                assert_eq!(testbed.delivers(&conn.handshake()[0]), allowed, "{style:?}: {conn:?}");
                // The usual error: the first datagram finds no listener.
                for error in honest_errors(conn) {
                    assert_eq!(testbed.delivers(&error), allowed, "{style:?}: {conn:?}: {error:?}");
                }
                assert!(!allowed || testbed.delivers(&conn.handshake()[1]));
            }
        }
        testbed.put(style.revoked());
        for (conns, allowed) in [(&open, true), (&revoked, false)] {
            for error in conns.iter().flat_map(|&conn| honest_errors(conn)) {
                assert_eq!(testbed.delivers(&error), allowed, "{style:?}: {error:?}");
            }
        }
    }
}

pub fn check_forgeries(pipeline: Pipeline) {
    let mut testbed = pipeline(PolicyStyle::AllowList.initial());
    for conn in conns(OPEN) {
        assert!(testbed.opens(conn));
        let third = THIRD.end(Family::of(conn.client.at.address));
        for ((sender, receiver), about) in conn.directions().into_iter().zip(conn.established()) {
            let honest = error(receiver, sender, IcmpError::TooBig, &about);
            let by_third = error(third, sender, IcmpError::TooBig, &about);
            // An end must not use its connection as a pass to some other pod.
            let to_third = error(receiver, third, IcmpError::TooBig, &about);
            assert!(!testbed.delivers(&by_third), "{by_third:?}");
            assert!(!testbed.delivers(&to_third), "{to_third:?}");
            assert!(testbed.delivers(&honest), "{honest:?}");
        }
    }
}

#[test]
fn errors_arrive_for_allowed_connections_alone() {
    check_verdicts(&shop::standalone);
}

#[test]
fn a_third_pod_neither_sends_nor_gets_errors_about_a_connection() {
    check_forgeries(&shop::standalone);
}
