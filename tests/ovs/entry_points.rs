//! These tests run the stage alone, inside small host pipelines. The hosts differ in the entry
//! points that they use and in who runs conntrack, and each must pass the same checks.

use tenantflow::compile::flow::{Field, Term};
use tenantflow::compile::{Config, Conntrack, Layout, Passage, Passages};
use tenantflow::model::evaluate::Service;
use tenantflow::model::{Family, Object, Protocol, Side};
use tenantflow_testkit::ovs::{BRIDGE, Frame, IcmpError};
use tenantflow_testkit::workload::{HOST, UPLINK};

use crate::shop::{
    self, CLIENT, GATEWAY, LOCAL_PODS, NODE, OUTSIDER, PolicyStyle, REVOKED, SERVER,
};
use crate::testbed::{TestConnection, TestPacket, Testbed};
use crate::{connections, fragments, related};

const EGRESS: u8 = 8;
const INGRESS: u8 = 9;
const BETWEEN: u8 = 50;
const ACCEPTED: u8 = 51;
const DELIVER: u8 = 52;
const DENIED: u8 = 53;

/// How a host sends packets through the stage.
#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// Through one entry point, for both sides.
    Whole,
    /// Through the egress entry point, whose exit is the ingress entry point.
    Chained,
    /// Through the egress entry point if a pod sends them, and the ingress one if a pod gets them.
    AsNeeded,
}

fn pipeline(route: Route, host_tracks: bool, policy: Object) -> Testbed {
    let mut layout = Layout::default();
    layout.host_origin = Some(Term::new(Field::InPort, HOST.into()));
    layout.deny = Some(DENIED);
    let ingress = Passage { entry: INGRESS, accept: ACCEPTED };
    let egress = |accept| Passage { entry: EGRESS, accept };
    layout.passages = match route {
        Route::Whole => Passages::Both(egress(ACCEPTED)),
        Route::Chained => Passages::PerSide { egress: egress(INGRESS), ingress },
        Route::AsNeeded => Passages::PerSide { egress: egress(BETWEEN), ingress },
    };
    if host_tracks {
        layout.conntrack = Conntrack::Host;
    }
    let mut cluster = shop::cluster();
    cluster.insert(policy);
    Testbed::new(cluster, Config::stage(shop::NODE_NAME, layout), &host_flows(route, host_tracks))
}

/// The host's flows. They keep the entry that a packet last took in `metadata`.
fn host_flows(route: Route, tracks: bool) -> String {
    let enter = |entry| {
        let go = if tracks {
            format!("ct(zone=9,table={entry})")
        } else {
            format!("resubmit(,{entry})")
        };
        format!("set_field:{entry}->metadata,{go}")
    };
    let mut flows = vec![
        format!("table={BETWEEN},priority=0,actions=resubmit(,{ACCEPTED})"),
        format!("table={ACCEPTED},priority=0,actions=resubmit(,{DELIVER})"),
        format!("table={DELIVER},priority=0,actions=output:{UPLINK}"),
    ];
    for (index, (ip, dst)) in [("ip", "nw_dst"), ("ipv6", "ipv6_dst")].into_iter().enumerate() {
        flows.push(format!("priority=0,{ip},actions={}", enter(EGRESS)));
        if route == Route::AsNeeded {
            for port in [UPLINK, HOST] {
                flows.push(format!("priority=1,{ip},in_port={port},actions=resubmit(,{BETWEEN})"));
            }
        }
        for (_, pod) in LOCAL_PODS {
            let to_pod = format!("{ip},{dst}={}", pod.addresses[index]);
            flows.push(format!("table={BETWEEN},priority=1,{to_pod},actions={}", enter(INGRESS)));
        }
        if tracks {
            for what in ["ct_state=+trk+new", "ip_frag=yes"] {
                let commit = format!("ct(commit,zone=9),resubmit(,{DELIVER})");
                flows.push(format!("table={ACCEPTED},priority=1,{ip},{what},actions={commit}"));
            }
        }
        for host in LOCAL_PODS.map(|(_, pod)| pod).into_iter().chain([NODE, GATEWAY]) {
            let (address, port) = (host.addresses[index], host.ofport);
            flows.push(format!("table={DELIVER},priority=1,{ip},{dst}={address},actions={port}"));
            // A hairpin leaves by the port that it came in by.
            let returning = format!("{ip},{dst}={address},in_port={port}");
            flows.push(format!("table={DELIVER},priority=2,{returning},actions=in_port"));
        }
    }
    flows.join("\n")
}

/// A connection that has the node's address but not its mark is cut both ways, and a probe is not.
fn check_forwarded(pipeline: shop::Pipeline) {
    let mut testbed = pipeline(PolicyStyle::AllowList.initial());
    let mut conns = Vec::new();
    for family in Family::ALL {
        let (node, server) = (NODE.end(family), SERVER.end(family));
        for (protocol, is_probe) in
            Protocol::ALL.into_iter().flat_map(|one| [(one, true), (one, false)])
        {
            let conn = TestConnection::new(node, server, Service::Port(protocol, REVOKED));
            let [request, reply] = conn.handshake();
            let from = if is_probe { HOST } else { UPLINK };
            assert!(
                testbed.delivers(&TestPacket { from, ..request }) && testbed.delivers(&reply),
                "{conn:?}"
            );
            conns.push((conn, is_probe));
        }
        // Whichever fragment comes last commits the connection.
        for id in [1, 2] {
            let conn = TestConnection::udp(node, server, REVOKED);
            let mut fragments =
                Frame::udp(conn.client.at, conn.server.at, &[0; 2000]).fragments(id);
            fragments.rotate_left(usize::from(id % 2));
            let arrived =
                fragments.iter().flat_map(|fragment| testbed.switch.send(UPLINK, fragment));
            assert_eq!(arrived.count(), 2);
            conns.push((conn, false));
        }
    }
    testbed.put(PolicyStyle::AllowList.revoked());
    for (conn, is_probe) in conns {
        let [request, reply] = conn.established();
        assert_eq!(testbed.delivers(&reply), is_probe, "{conn:?}");
        if conn.service == Service::Port(Protocol::Udp, REVOKED) {
            let error = TestPacket::new(conn.server, conn.client, |from, to| {
                Frame::icmp_error(from, to, IcmpError::PortUnreachable, &request.frame)
            });
            assert_eq!(testbed.delivers(&error), is_probe, "{conn:?}");
        }
    }
}

macro_rules! suites {
    ($($name:ident: $route:ident, $host_tracks:literal;)*) => {$(
        mod $name {
            use super::*;

            fn testbed(policy: Object) -> Testbed {
                pipeline(Route::$route, $host_tracks, policy)
            }

            #[test]
            fn a_revoked_connection_is_cut() {
                connections::check_revocation(&testbed);
            }

            #[test]
            fn denials_leave_no_state() {
                connections::check_denials_leave_no_state(&testbed);
            }

            #[test]
            fn only_the_marked_node_is_exempt() {
                connections::check_node_exemption(&testbed);
            }

            #[test]
            fn what_is_forwarded_from_the_nodes_address_is_cut() {
                check_forwarded(&testbed);
            }

            #[test]
            fn a_hairpin_obeys_all_policy_but_isolation() {
                connections::check_hairpins(&testbed);
            }

            #[test]
            fn losing_conntrack_opens_nothing() {
                connections::check_lost_conntrack(&testbed, !$host_tracks);
            }

            #[test]
            fn no_sctp_association_passes_as_anothers_reply() {
                connections::check_sctp(&testbed);
            }

            #[test]
            fn icmp_errors_follow_their_connection() {
                related::check_verdicts(&testbed);
            }

            #[test]
            fn forged_icmp_errors_go_nowhere() {
                related::check_forgeries(&testbed);
            }

            #[test]
            fn fragments_arrive_whole_or_not_at_all() {
                fragments::check_verdicts(&testbed);
            }
        }
    )*};
}

suites! {
    whole: Whole, false;
    chained: Chained, false;
    per_side: AsNeeded, false;
    host_conntrack: Whole, true;
    per_side_with_host_conntrack: AsNeeded, true;
}

#[test]
fn each_entry_point_judges_the_pod_on_its_side_of_the_packet() {
    for host_tracks in [false, true] {
        let mut testbed = pipeline(Route::AsNeeded, host_tracks, PolicyStyle::AllowList.initial());
        // A denied packet leaves by the port that is numbered as the entry point that denied it.
        testbed.switch.add_ports([EGRESS, INGRESS].map(u16::from));
        let report = format!("table={DENIED},actions=output:OXM_OF_METADATA[0..15]");
        testbed.switch.ofctl(&["add-flow", BRIDGE, &report]);
        let mut conns = Vec::new();
        for family in Family::ALL {
            let [client, server, outsider] =
                [CLIENT, SERVER, OUTSIDER].map(|host| host.end(family));
            conns.push((
                TestConnection::tcp(client, outsider, REVOKED),
                [Side::Egress, Side::Ingress],
            ));
            conns.push((
                TestConnection::tcp(outsider, server, REVOKED),
                [Side::Ingress, Side::Egress],
            ));
            conns
                .push((TestConnection::tcp(client, server, REVOKED), [Side::Egress, Side::Egress]));
        }
        assert!(conns.iter().all(|&(conn, _)| testbed.opens(conn)));
        testbed.put(PolicyStyle::AllowList.revoked());
        for (conn, sides) in conns {
            for (packet, side) in conn.established().into_iter().zip(sides) {
                let port = if side == Side::Egress { EGRESS } else { INGRESS };
                assert_eq!(
                    testbed.switch.send(packet.from, &packet.frame),
                    [(port.into(), packet.frame)]
                );
            }
        }
    }
}
