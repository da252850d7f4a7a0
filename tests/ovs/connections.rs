//! Connections follow the policy that is in force now.

use tenantflow::compile::{Compiler, Config, Layout, PodZones};
use tenantflow::model::evaluate::Service;
use tenantflow::model::read::Reader;
use tenantflow::model::{DnsAnswer, Family, Protocol};
use tenantflow_testkit::ovs::{BRIDGE, Frame, IcmpError, Segment};

use crate::bench::{Bench, Place, Talk, Trip};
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

pub fn check_hairpins(pipeline: Pipeline) {
    let hairpin = |family, port| Talk::tcp(CLIENT.end(family), CLIENT.end(family), port);
    let mut bench = pipeline(Gate::DenyList.initial());
    for isolated in [false, true] {
        if isolated {
            bench.put(shop::isolation());
        }
        for family in Family::ALL {
            assert!(bench.opens(hairpin(family, OPEN)), "isolated: {isolated}");
            assert!(!bench.opens(hairpin(family, SHUT)), "isolated: {isolated}");
            let to_another = Talk::tcp(CLIENT.end(family), SERVER.end(family), OPEN);
            assert_eq!(bench.opens(to_another), !isolated);
        }
    }
}

/// `resumes` says whether a connection that policy allows with either end as its client goes on.
pub fn check_lost_conntrack(pipeline: Pipeline, resumes: bool) {
    // This policy allows any connection to a client's port, so it allows each server's packet as a first one.
    let mut bench = pipeline(Gate::DenyList.initial());
    let talks = |port| {
        Vec::from_iter(shop::pairs().map(|(client, server)| Talk::tcp(client, server, port)))
    };
    let [open, revoked] = [OPEN, REVOKED].map(talks);
    assert!(open.iter().chain(&revoked).all(|&talk| bench.opens(talk)));
    bench.switch.flush_conntrack();
    let expect = |bench: &mut Bench, talks: &[Talk], passes: bool| {
        for trip in talks.iter().flat_map(|talk| talk.sequel().into_iter().rev()) {
            assert_eq!(bench.carries(&trip), passes, "{trip:?}");
        }
    };
    expect(&mut bench, &revoked, resumes);
    bench.put(Gate::DenyList.revoked());
    expect(&mut bench, &revoked, false);
    expect(&mut bench, &open, resumes);
    assert_eq!(bench.switch.appctl("dpctl/dump-conntrack", &[]), "");
}

pub fn check_sctp(pipeline: Pipeline) {
    let mut bench = pipeline(Gate::AllowList.initial());
    let sctp =
        |client, server, port| Talk::new(client, server, Service::Port(Protocol::Sctp, port));
    for (one, other) in shop::pairs() {
        let talks = [sctp(one, other, OPEN), sctp(one, other, REVOKED), sctp(other, one, OPEN)];
        for talk in talks {
            assert!(bench.opens(talk), "{talk:?}");
            // It has the allowed port as its source, as a reply would.
            let mut unasked = sctp(talk.server, talk.client, SHUT);
            unasked.client.at.port = OPEN;
            assert!(!bench.carries(&unasked.opening()[0]), "{unasked:?}");
        }
        for trip in talks.iter().flat_map(|talk| talk.sequel()) {
            assert!(bench.carries(&trip), "{trip:?}");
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
fn a_hairpin_obeys_all_policy_but_isolation() {
    check_hairpins(&shop::standalone);
}

#[test]
fn an_isolated_pods_hairpin_is_not_counted_as_a_denial() {
    let mut bench = shop::bench([shop::isolation()]);
    let counters = format!("table={}", Layout::default().counter_table().unwrap());
    let mut is_counted = |server: Place| {
        bench.opens(Talk::tcp(CLIENT.end(Family::V4), server.end(Family::V4), SHUT));
        bench.switch.revalidate();
        let dump = bench.switch.ofctl(&["dump-flows", BRIDGE, &counters]);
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
    cluster.insert(Gate::AllowList.initial());
    let config = Config::standalone(shop::NODE_NAME, OUTSIDER.ofport, NODE.ofport);
    let mut in_one_zone = config.clone();
    in_one_zone.layout.pod_zones = PodZones::Off;
    let mut bench = Bench::new(cluster.clone(), in_one_zone, "");
    let talks =
        Vec::from_iter(shop::pairs().map(|(client, server)| Talk::tcp(client, server, REVOKED)));
    assert!(talks.iter().all(|&talk| bench.opens(talk)));
    bench.compiler = Compiler::new(cluster, config).unwrap();
    bench.switch.load(bench.compiler.dump());
    let frames = |talk: &Talk| {
        let [request, reply] = talk.sequel();
        let error = Trip::new(talk.server, talk.client, |from, to| {
            Frame::icmp_error(from, to, IcmpError::TooBig, &request.frame)
        });
        [reply, request, error]
    };
    assert!(talks.iter().flat_map(frames).all(|trip| bench.carries(&trip)));
    let entries = bench.switch.appctl("dpctl/dump-conntrack", &[]);
    assert!(entries.lines().all(|entry| entry.contains("zone=29696")), "{entries}");
    bench.put(Gate::AllowList.revoked());
    assert!(talks.iter().flat_map(frames).all(|trip| !bench.carries(&trip)));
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
    let mut bench = Bench::new(cluster, Config::stage(shop::NODE_NAME, layout), &host);
    let [old, new] =
        [(); 2].map(|()| Talk::new(client, server, Service::Port(Protocol::Sctp, OPEN)));
    assert!(bench.opens(old));
    answer.expired = std::mem::take(&mut answer.addresses);
    bench.put(answer);
    assert!(old.sequel().iter().all(|trip| bench.carries(trip)));
    assert!(!bench.carries(&new.opening()[0]));
}

#[test]
fn an_sctp_association_passes_no_other_off_as_its_reply() {
    check_sctp(&shop::standalone);
}
