//! These tests send datagrams in fragments, in order and in reverse. A datagram must arrive whole
//! or not at all.

use tenantflow_testkit::ovs::Frame;

use crate::shop::{self, CLOSED, OPEN, Pipeline, PolicyStyle, REVOKED};
use crate::testbed::{End, TestConnection, Testbed};

struct Sender {
    testbed: Testbed,
    datagrams: u16,
}

impl Sender {
    /// Whether a datagram of three fragments arrives. Every other one is sent back to front.
    #[track_caller]
    fn delivers(&mut self, (from, to): (End, End)) -> bool {
        self.datagrams += 1;
        let mut fragments = Frame::udp(from.at, to.at, &[0x55; 4000]).fragments(self.datagrams);
        if self.datagrams % 4 < 2 {
            fragments.reverse();
        }
        let switch = &mut self.testbed.switch;
        let sent: Vec<_> =
            fragments.iter().flat_map(|fragment| switch.send(from.ofport, fragment)).collect();
        let whole = sent.len() == fragments.len()
            && fragments.into_iter().all(|fragment| sent.contains(&(to.ofport, fragment)));
        assert!(whole || sent.is_empty(), "of a datagram from {from:?} to {to:?}: {sent:#?}");
        whole
    }
}

pub fn check_verdicts(pipeline: Pipeline) {
    for style in PolicyStyle::ALL {
        let mut sender = Sender { testbed: pipeline(style.initial()), datagrams: 0 };
        let conns = |port| {
            shop::pairs()
                .map(|(client, server)| TestConnection::udp(client, server, port))
                .collect::<Vec<_>>()
        };
        let [open, revoked, closed] = [OPEN, REVOKED, CLOSED].map(conns);
        for conn in closed {
            assert!(!sender.delivers(conn.directions()[0]), "{style:?}: {conn:?}");
        }
        assert_eq!(sender.testbed.switch.appctl("dpctl/dump-conntrack", &[]), "");
        for conn in open.iter().chain(&revoked) {
            for direction in conn.directions() {
                assert!(sender.delivers(direction), "{style:?}: {direction:?}");
            }
        }
        sender.testbed.put(style.revoked());
        for (conns, allowed) in [(revoked, false), (open, true)] {
            for direction in conns.iter().flat_map(|conn| conn.directions()).rev() {
                assert_eq!(sender.delivers(direction), allowed, "{style:?}: {direction:?}");
            }
        }
    }
}

#[test]
fn fragments_arrive_both_ways_when_allowed_and_never_when_denied_or_revoked() {
    check_verdicts(&shop::standalone);
}
