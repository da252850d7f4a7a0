//! ICMP errors follow the verdict on the connection that they are about.

use tenantflow::model::Family;
use tenantflow_testkit::ovs::{Frame, IcmpError};
use tenantflow_testkit::workload::UPLINK;

use crate::bench::{End, Talk, Trip};
use crate::shop::{self, Gate, NODE, OPEN, Pipeline, REVOKED, ROUTER, SHUT, THIRD};

fn error(from: End, to: End, error: IcmpError, about: &Trip) -> Trip {
    Trip::new(from, to, |from, to| Frame::icmp_error(from, to, error, &about.frame))
}

/// Errors about each way's frames: from the other end and, to a local pod, from on the way. Nothing
/// is on the way between two local pods.
fn honest_errors(talk: Talk) -> Vec<Trip> {
    let family = Family::of(talk.client.at.address);
    let mut errors = Vec::new();
    for ((sender, receiver), about) in talk.ways().into_iter().zip(talk.sequel()) {
        errors.push(error(receiver, sender, IcmpError::PortUnreachable, &about));
        if sender.ofport != UPLINK && receiver.ofport == UPLINK {
            errors.push(error(ROUTER.end(family), sender, IcmpError::TooBig, &about));
            errors.push(error(NODE.end(family), sender, IcmpError::TimeExceeded, &about));
        }
    }
    errors
}

fn talks(port: u16) -> Vec<Talk> {
    shop::pairs().flat_map(|(a, b)| [Talk::tcp(a, b, port), Talk::udp(a, b, port)]).collect()
}

pub fn check_verdicts(pipeline: Pipeline) {
    for gate in Gate::ALL {
        let mut bench = pipeline(gate.initial());
        let [open, revoked, shut] = [OPEN, REVOKED, SHUT].map(talks);
        for (talks, allowed) in [(&open, true), (&revoked, true), (&shut, false)] {
            for &talk in talks {
                assert_eq!(bench.carries(&talk.opening()[0]), allowed, "{gate:?}: {talk:?}");
                // The usual error: the first datagram finds no listener.
                for error in honest_errors(talk) {
                    assert_eq!(bench.carries(&error), allowed, "{gate:?}: {talk:?}: {error:?}");
                }
                assert!(!allowed || bench.carries(&talk.opening()[1]));
            }
        }
        bench.put(gate.revoked());
        for (talks, allowed) in [(&open, true), (&revoked, false)] {
            for error in talks.iter().flat_map(|&talk| honest_errors(talk)) {
                assert_eq!(bench.carries(&error), allowed, "{gate:?}: {error:?}");
            }
        }
    }
}

pub fn check_forgeries(pipeline: Pipeline) {
    let mut bench = pipeline(Gate::AllowList.initial());
    for talk in talks(OPEN) {
        assert!(bench.opens(talk));
        let third = THIRD.end(Family::of(talk.client.at.address));
        for ((sender, receiver), about) in talk.ways().into_iter().zip(talk.sequel()) {
            let honest = error(receiver, sender, IcmpError::TooBig, &about);
            let by_third = error(third, sender, IcmpError::TooBig, &about);
            // An end must not use its connection as a pass to some other pod.
            let to_third = error(receiver, third, IcmpError::TooBig, &about);
            assert!(!bench.carries(&by_third), "{by_third:?}");
            assert!(!bench.carries(&to_third), "{to_third:?}");
            assert!(bench.carries(&honest), "{honest:?}");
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
