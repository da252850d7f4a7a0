//! This test checks the action with which a host commits a connection without translating it. The
//! packet must not change, and no conntrack key may outlive a flush.

use tenantflow::compile::flow::{Action, Nat, Zone};
use tenantflow_testkit::ovs::{Frame, Switch};

use crate::shop;

#[test]
fn a_commit_changes_no_packet_and_leaves_nothing_behind_a_flush() {
    let mut switch = Switch::new([1, 2]);
    let commit = Action::Translate { zone: Zone::Fixed(7), table: 1, nat: Nat::Commit };
    switch.load(format!("ip actions={commit}\nipv6 actions={commit}\ntable=1 actions=output:2\n"));
    for (client, server) in shop::pairs() {
        let frame = Frame::udp(client.at.with_port(40000), server.at.with_port(53), b"again");
        // A key that outlived its entry would clash with the same connection's next one.
        for _ in 0..20 {
            assert_eq!(switch.send(1, &frame), [(2, frame.clone())]);
            assert_eq!(switch.appctl("dpctl/dump-conntrack", &[]).lines().count(), 1);
            switch.flush_conntrack();
        }
    }
}
