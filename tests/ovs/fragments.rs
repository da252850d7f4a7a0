//! A datagram in fragments arrives whole or not at all.

use tenantflow_testkit::ovs::Frame;

use crate::bench::{Bench, End, Talk};
use crate::shop::{self, Gate, OPEN, Pipeline, REVOKED, SHUT};

struct Sender {
    bench: Bench,
    datagrams: u16,
}

impl Sender {
    /// Whether a datagram of three fragments arrives. Every other one is sent back to front.
    #[track_caller]
    fn carries(&mut self, (from, to): (End, End)) -> bool {
        self.datagrams += 1;
        let mut fragments = Frame::udp(from.at, to.at, &[0x55; 4000]).fragments(self.datagrams);
        if self.datagrams % 4 < 2 {
            fragments.reverse();
        }
        let switch = &mut self.bench.switch;
        let sent: Vec<_> = fragments.iter().flat_map(|it| switch.send(from.ofport, it)).collect();
        let whole = sent.len() == fragments.len()
            && fragments.into_iter().all(|fragment| sent.contains(&(to.ofport, fragment)));
        assert!(whole || sent.is_empty(), "of a datagram from {from:?} to {to:?}: {sent:#?}");
        whole
    }
}

pub fn check_verdicts(pipeline: Pipeline) {
    for gate in Gate::ALL {
        let mut sender = Sender { bench: pipeline(gate.initial()), datagrams: 0 };
        let talks = |port| shop::pairs().map(|(a, b)| Talk::udp(a, b, port)).collect::<Vec<_>>();
        let [open, revoked, shut] = [OPEN, REVOKED, SHUT].map(talks);
        for talk in shut {
            assert!(!sender.carries(talk.ways()[0]), "{gate:?}: {talk:?}");
        }
        assert_eq!(sender.bench.switch.appctl("dpctl/dump-conntrack", &[]), "");
        for talk in open.iter().chain(&revoked) {
            for way in talk.ways() {
                assert!(sender.carries(way), "{gate:?}: {way:?}");
            }
        }
        sender.bench.put(gate.revoked());
        for (talks, allowed) in [(revoked, false), (open, true)] {
            for way in talks.iter().flat_map(|talk| talk.ways()).rev() {
                assert_eq!(sender.carries(way), allowed, "{gate:?}: {way:?}");
            }
        }
    }
}

#[test]
fn fragments_arrive_both_ways_when_allowed_and_never_when_denied_or_revoked() {
    check_verdicts(&shop::standalone);
}
