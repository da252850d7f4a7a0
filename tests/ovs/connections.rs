//! These tests check that connections follow the policy that is in force, not the one under which
//! they opened. The `check_` functions take any pipeline, so `entry_points` runs them on the stage
//! alone too.

use tenantflow::compile::{Compiler, Config, Layout, PodZones};
use tenantflow::model::evaluate::Service;
use tenantflow::model::read::Reader;
use tenantflow::model::{DnsAnswer, Family, Protocol};
use tenantflow_testkit::ovs::{BRIDGE, Frame, IcmpError, Segment};

use crate::shop::{
    self, CLIENT, CLOSED, GATEWAY, NODE, OPEN, OTHER_NODE, OUTSIDER, Pipeline, PolicyStyle,
    REVOKED, SERVER, THIRD,
};
use crate::testbed::{Host, TestConnection, TestPacket, Testbed};

pub fn check_revocation(pipeline: Pipeline) {
    for style in PolicyStyle::ALL {
        let mut testbed = pipeline(style.initial());
        let mut conns = Vec::new();
        for (client, server) in shop::pairs() {
            for protocol in Protocol::ALL {
                let [closed, open, revoked] = [CLOSED, OPEN, REVOKED]
                    .map(|port| TestConnection::new(client, server, Service::Port(protocol, port)));
                assert!(!testbed.delivers(&closed.handshake()[0]), "{style:?}: {closed:?}");
                for conn in [open, revoked] {
                    assert!(testbed.opens(conn), "{style:?}: {conn:?}");
                    assert!(
                        conn.established().iter().all(|packet| testbed.delivers(packet)),
                        "{conn:?}"
                    );
                }
                conns.push((open, revoked));
            }
        }
        testbed.put(style.revoked());
        for (open, revoked) in conns {
            // The server speaks first: a cut must not wait for the client.
            for packet in revoked.established().iter().rev() {
                assert!(!testbed.delivers(packet), "{style:?}: {packet:?}");
            }
            for packet in open.established().iter().rev() {
                assert!(testbed.delivers(packet), "{style:?}: {packet:?}");
            }
        }
    }
}

pub fn check_denials_leave_no_state(pipeline: Pipeline) {
    let mut testbed = pipeline(PolicyStyle::AllowList.initial());
    for (client, server) in shop::pairs() {
        assert!(!testbed.opens(TestConnection::tcp(client, server, CLOSED)));
        assert!(!testbed.opens(TestConnection::udp(client, server, CLOSED)));
        let ping = Service::icmp(Family::of(client.at.address));
        assert!(!testbed.opens(TestConnection::new(client, server, ping)));
    }
    assert_eq!(testbed.switch.appctl("dpctl/dump-conntrack", &[]), "");
    assert!(testbed.opens(TestConnection::udp(
        CLIENT.end(Family::V4),
        SERVER.end(Family::V4),
        OPEN
    )));
    assert_eq!(testbed.switch.appctl("dpctl/dump-conntrack", &[]).lines().count(), 1);
}

pub fn check_node_exemption(pipeline: Pipeline) {
    let mut testbed = pipeline(shop::isolation());
    for family in Family::ALL {
        let conn =
            |from: Host, to: Host| TestConnection::tcp(from.end(family), to.end(family), CLOSED);
        for own in [NODE, GATEWAY] {
            assert!(testbed.opens(conn(own, SERVER)), "{own:?}");
            assert!(!testbed.opens(conn(SERVER, own)), "egress to the node is ordinary");
            for other in [OUTSIDER, THIRD] {
                let forged = conn(Host { addresses: own.addresses, ..other }, SERVER);
                assert!(!testbed.delivers(&forged.handshake()[0]), "{forged:?}");
            }
        }
        // The node forwards these; it does not originate them.
        for other in [OTHER_NODE, OUTSIDER] {
            let forwarded = conn(Host { addresses: other.addresses, ..NODE }, SERVER);
            assert!(!testbed.delivers(&forwarded.handshake()[0]), "{forwarded:?}");
            assert!(!testbed.opens(conn(other, SERVER)), "{other:?}");
        }
    }
}

pub fn check_hairpins(pipeline: Pipeline) {
    let hairpin = |family, port| TestConnection::tcp(CLIENT.end(family), CLIENT.end(family), port);
    let mut testbed = pipeline(PolicyStyle::DenyList.initial());
    for isolated in [false, true] {
        if isolated {
            testbed.put(shop::isolation());
        }
        for family in Family::ALL {
            assert!(testbed.opens(hairpin(family, OPEN)), "isolated: {isolated}");
            assert!(!testbed.opens(hairpin(family, CLOSED)), "isolated: {isolated}");
            let to_another = TestConnection::tcp(CLIENT.end(family), SERVER.end(family), OPEN);
            assert_eq!(testbed.opens(to_another), !isolated);
        }
    }
}

/// `resumes` says whether a connection that policy allows with either end as its client goes on.
pub fn check_lost_conntrack(pipeline: Pipeline, resumes: bool) {
    // This policy allows any connection to a client's port, so it allows each server's packet as a first one.
    let mut testbed = pipeline(PolicyStyle::DenyList.initial());
    let conns = |port| {
        Vec::from_iter(
            shop::pairs().map(|(client, server)| TestConnection::tcp(client, server, port)),
        )
    };
    let [open, revoked] = [OPEN, REVOKED].map(conns);
    assert!(open.iter().chain(&revoked).all(|&conn| testbed.opens(conn)));
    testbed.switch.flush_conntrack();
    let expect = |testbed: &mut Testbed, conns: &[TestConnection], passes: bool| {
        for packet in conns.iter().flat_map(|conn| conn.established().into_iter().rev()) {
            assert_eq!(testbed.delivers(&packet), passes, "{packet:?}");
        }
    };
    expect(&mut testbed, &revoked, resumes);
    testbed.put(PolicyStyle::DenyList.revoked());
    expect(&mut testbed, &revoked, false);
    expect(&mut testbed, &open, resumes);
    assert_eq!(testbed.switch.appctl("dpctl/dump-conntrack", &[]), "");
}

pub fn check_sctp(pipeline: Pipeline) {
    let mut testbed = pipeline(PolicyStyle::AllowList.initial());
    let sctp = |client, server, port| {
        TestConnection::new(client, server, Service::Port(Protocol::Sctp, port))
    };
    for (one, other) in shop::pairs() {
        let conns = [sctp(one, other, OPEN), sctp(one, other, REVOKED), sctp(other, one, OPEN)];
        for conn in conns {
            assert!(testbed.opens(conn), "{conn:?}");
            // It has the allowed port as its source, as a reply would.
            let mut unasked = sctp(conn.server, conn.client, CLOSED);
            unasked.client.at.port = OPEN;
            assert!(!testbed.delivers(&unasked.handshake()[0]), "{unasked:?}");
        }
        for packet in conns.iter().flat_map(|conn| conn.established()) {
            assert!(testbed.delivers(&packet), "{packet:?}");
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
    let mut testbed = shop::standalone(PolicyStyle::AllowList.initial());
    for (client, server) in shop::pairs() {
        let conn = TestConnection::tcp(client, server, OPEN);
        let (from, to) = (conn.server, conn.client);
        let syn = TestPacket::new(from, to, |from, to| Frame::tcp(from, to, Segment::Syn));
        let datagram = TestPacket::new(from, to, |from, to| Frame::udp(from, to, b"unasked"));
        for unasked in [&syn, &conn.handshake()[1], &conn.established()[1], &datagram] {
            assert!(!testbed.delivers(unasked), "{unasked:?}");
        }
        assert!(testbed.opens(conn));
    }
}

#[test]
fn a_frame_goes_where_its_address_is_whatever_its_mac_says() {
    let mut testbed = shop::testbed([]);
    for family in Family::ALL {
        let [request, _] =
            TestConnection::udp(CLIENT.end(family), SERVER.end(family), OPEN).handshake();
        let misdirected = request.frame.clone().with_destination_mac(THIRD.mac);
        assert_eq!(testbed.switch.send(request.from, &misdirected), [(request.to, request.frame)]);
    }
}

#[test]
fn a_hairpin_obeys_all_policy_but_isolation() {
    check_hairpins(&shop::standalone);
}

#[test]
fn an_isolated_pods_hairpin_is_not_counted_as_a_denial() {
    let mut testbed = shop::testbed([shop::isolation()]);
    let counters = format!("table={}", Layout::default().counter_table().unwrap());
    let mut is_counted = |server: Host| {
        testbed.opens(TestConnection::tcp(CLIENT.end(Family::V4), server.end(Family::V4), CLOSED));
        testbed.switch.revalidate();
        let dump = testbed.switch.ofctl(&["dump-flows", BRIDGE, &counters]);
        dump.lines().any(|flow| flow.contains("n_packets=") && !flow.contains("n_packets=0,"))
    };
    assert_eq!([is_counted(CLIENT), is_counted(SERVER)], [false, true]);
}

#[test]
fn after_conntrack_is_lost_no_packet_passes_that_its_connection_may_not_send() {
    check_lost_conntrack(&shop::standalone, true);
}

#[test]
fn a_connection_outlives_its_pods_move_to_another_zone() {
    let mut cluster = shop::cluster();
    cluster.insert(PolicyStyle::AllowList.initial());
    let config = Config::standalone(shop::NODE_NAME, OUTSIDER.ofport, NODE.ofport);
    let mut in_one_zone = config.clone();
    in_one_zone.layout.pod_zones = PodZones::Off;
    let mut testbed = Testbed::new(cluster.clone(), in_one_zone, "");
    let conns = Vec::from_iter(
        shop::pairs().map(|(client, server)| TestConnection::tcp(client, server, REVOKED)),
    );
    assert!(conns.iter().all(|&conn| testbed.opens(conn)));
    testbed.compiler = Compiler::new(cluster, config).unwrap();
    testbed.switch.load(testbed.compiler.dump());
    let frames = |conn: &TestConnection| {
        let [request, reply] = conn.established();
        let error = TestPacket::new(conn.server, conn.client, |from, to| {
            Frame::icmp_error(from, to, IcmpError::TooBig, &request.frame)
        });
        [reply, request, error]
    };
    assert!(conns.iter().flat_map(frames).all(|packet| testbed.delivers(&packet)));
    let entries = testbed.switch.appctl("dpctl/dump-conntrack", &[]);
    assert!(entries.lines().all(|entry| entry.contains("zone=29696")), "{entries}");
    testbed.put(PolicyStyle::AllowList.revoked());
    assert!(conns.iter().flat_map(frames).all(|packet| !testbed.delivers(&packet)));
}

#[test]
fn an_sctp_association_outlives_the_dns_answer_that_let_it_open() {
    let policy = "
      apiVersion: policy.networking.k8s.io/v1alpha2
      kind: ClusterNetworkPolicy
      metadata: {name: by-name}
      spec:
        tier: Admin
        priority: 1
        subject: {namespaces: {}}
        egress:
        - {action: Accept, to: [{domainNames: [example.org]}]}
        - {action: Deny, to: [{networks: [0.0.0.0/0]}]}";
    let mut reader = Reader::default();
    reader.read("policy.yaml", policy.as_bytes());
    let mut cluster = shop::cluster();
    cluster.extend(reader.finish().cluster.objects().cloned());
    let (client, server) = (CLIENT.end(Family::V4), OUTSIDER.end(Family::V4));
    let mut answer = DnsAnswer::new("example.org", [server.at.address]);
    cluster.insert(answer.clone());
    let mut layout = Layout::default();
    layout.answer_mark = Some(0);
    let host = format!(
        "actions=resubmit(,10)
        table=50,priority=0,actions=output:{}
        table=50,ip,nw_dst={},actions=ct(commit,zone=29696,exec(set_field:1/1->ct_mark)),output:{}",
        client.ofport, server.at.address, server.ofport
    );
    let mut testbed = Testbed::new(cluster, Config::stage(shop::NODE_NAME, layout), &host);
    let [old, new] =
        [(); 2].map(|()| TestConnection::new(client, server, Service::Port(Protocol::Sctp, OPEN)));
    assert!(testbed.opens(old));
    answer.expired = std::mem::take(&mut answer.addresses);
    testbed.put(answer);
    assert!(old.established().iter().all(|packet| testbed.delivers(packet)));
    assert!(!testbed.delivers(&new.handshake()[0]));
}

#[test]
fn an_sctp_association_passes_no_other_off_as_its_reply() {
    check_sctp(&shop::standalone);
}
