//! These tests run the pipeline of the `crowded_pipeline` example. They check that policy sees the
//! real addresses through its NAT, and that the host's registers survive.

#[path = "../../examples/crowded_pipeline/cluster.rs"]
mod cluster;
#[path = "../../examples/crowded_pipeline/host.rs"]
mod host;

use tenantflow::compile::{Compiler, Config, Passages};
use tenantflow::model::{Family, Mac};
use tenantflow_testkit::ovs::{BRIDGE, Endpoint, Frame, IcmpError, Switch};

use self::cluster::{
    API, DB, Dual, NODE_ADDRESSES, POD_PORT, PODS, Replica, SERVICE_PORT, SERVICES, SUSPECT, WEB,
};
use self::host::{COLLECTOR, GATEWAY, HAIRPIN, POLICY_ZONE, Pipeline, UPLINK};
use crate::testbed::{End, TestConnection, TestPacket};

const OUTSIDER: Dual = ["192.0.2.7", "2001:db8::7"];
const ROUTER: Dual = ["198.51.100.1", "2001:db8:1::1"];

struct Node {
    switch: Switch,
    compiler: Compiler,
    family: Family,
}

/// Runs `test` on a fresh switch for each family.
fn in_each_family(test: impl Fn(&mut Node)) {
    for family in Family::ALL {
        let config = Config::stage(cluster::NODE, host::layout().unwrap());
        let compiler = Compiler::new(cluster::cluster().unwrap(), config).unwrap();
        let pods = PODS.into_iter().filter_map(|pod| pod.local).map(|(port, _)| port);
        let mut switch = Switch::new(pods.chain([UPLINK, GATEWAY, COLLECTOR]));
        switch.load(Pipeline(&compiler));
        test(&mut Node { switch, compiler, family });
    }
}

impl Node {
    fn remote(&self, addresses: Dual) -> End {
        End::remote(addresses[usize::from(self.family == Family::V6)].parse().unwrap())
    }

    fn pod(&self, pod: &Replica) -> End {
        let remote = self.remote(pod.addresses);
        pod.local
            .map_or(remote, |(port, mac)| End::new(port, mac.parse().unwrap(), remote.at.address))
    }

    /// A connection from `web` to the Service of `app`.
    fn call(&self, app: &str) -> TestConnection {
        let (_, service) = SERVICES.into_iter().find(|&(name, _)| name == app).unwrap();
        TestConnection::tcp(self.pod(&WEB), self.remote(service), SERVICE_PORT)
    }

    /// The one frame that leaves, and its port.
    #[track_caller]
    fn send(&mut self, packet: &TestPacket) -> (u16, Frame) {
        let mut sent = self.switch.send(packet.from, &packet.frame);
        assert_eq!(sent.len(), 1, "{packet:?}: {sent:?}");
        sent.remove(0)
    }

    /// Sends one frame and expects another, checksums and all. MAC addresses do not count.
    #[track_caller]
    fn assert_becomes(&mut self, sent: &TestPacket, expected: &TestPacket) {
        let bare =
            |frame: Frame| frame.with_source_mac(Mac([0; 6])).with_destination_mac(Mac([0; 6]));
        let (port, frame) = self.send(sent);
        assert_eq!((port, bare(frame)), (expected.to, bare(expected.frame.clone())), "{sent:?}");
    }

    /// Sends an ICMP error, and expects one from `from` to `to` that quotes `about`.
    #[track_caller]
    fn assert_error_becomes(
        &mut self,
        sent: &TestPacket,
        (from, to): (End, End),
        about: &TestPacket,
    ) {
        let mut quote = about.frame.bytes().to_vec();
        if self.family == Family::V6 {
            // The userspace datapath takes an ICMPv6 error about TCP for TCP, and mends a checksum
            // where there is none. That spoils the quoted checksum or, where the quoted source is
            // not translated, its first two bytes. It does so with no policy stage too.
            let (source, checksum, outer_headers) = (22..24, 70..72, 48);
            let (_, error) = self.send(sent);
            let quoted = &error.bytes()[outer_headers..];
            let untranslated = sent.frame.bytes()[outer_headers..][22..38] == quote[22..38];
            let spoilt = if untranslated { source } else { checksum };
            quote[spoilt.clone()].copy_from_slice(&quoted[spoilt]);
        }
        let about = TestPacket { frame: quote.into(), ..*about };
        self.assert_becomes(sent, &too_big(from, to, &about));
    }

    /// Runs a connection that the client knows as `near` and the server as `far`.
    #[track_caller]
    fn assert_translated(&mut self, near: TestConnection, far: TestConnection) {
        for frames in [TestConnection::handshake, TestConnection::established] {
            let ([request, reply], [far_request, far_reply]) = (frames(near), frames(far));
            self.assert_becomes(&request, &far_request);
            self.assert_becomes(&far_reply, &reply);
        }
    }

    /// The rule that denies a frame, as the collector learns it, and the frame's destination there.
    #[track_caller]
    fn denial(&mut self, packet: &TestPacket) -> (Option<String>, Endpoint) {
        let (port, frame) = self.send(packet);
        assert_eq!(port, COLLECTOR, "{packet:?} was not denied");
        let (Endpoint { mac: Mac([_, _, rule @ ..]), .. }, to) = frame.endpoints().unwrap();
        (self.compiler.rule(u32::from_be_bytes(rule).into()).map(|rule| rule.to_string()), to)
    }
}

fn to_endpoint(mut conn: TestConnection, endpoint: End) -> TestConnection {
    conn.server = End { at: endpoint.at.with_port(POD_PORT), ..endpoint };
    conn
}

fn from_address(mut conn: TestConnection, source: End) -> TestConnection {
    conn.client.at.address = source.at.address;
    conn
}

fn too_big(from: End, to: End, about: &TestPacket) -> TestPacket {
    TestPacket::new(from, to, |from, to| {
        Frame::icmp_error(from, to, IcmpError::TooBig, &about.frame)
    })
}

#[test]
fn the_hosts_registers_survive_and_name_the_zone() {
    in_each_family(|node| {
        let conn = TestConnection::tcp(node.pod(&WEB), node.pod(&API), POD_PORT);
        node.assert_translated(conn, conn);
        let zone = node.switch.appctl("dpctl/dump-conntrack", &[&format!("zone={POLICY_ZONE}")]);
        assert_eq!(zone.lines().count(), 1, "{zone}");

        // The host notices a change to any one of them on the way from the stage's entry.
        let [request, _] = conn.established();
        let layout = host::layout().unwrap();
        let Passages::Both(entry_point) = layout.passages else { unreachable!() };
        for register in (0..10).chain(12..16).filter(|&register| register != 1) {
            let (entry, accept) = (entry_point.entry, entry_point.accept);
            let skip = |change: &str| {
                format!("table={entry},priority=65535,actions={change}resubmit(,{accept})")
            };
            for (change, arrives) in [("", 1), (&*format!("set_field:0x5a0->reg{register},"), 0)] {
                node.switch.ofctl(&["add-flow", BRIDGE, &skip(change)]);
                node.switch.flush_megaflows();
                assert_eq!(
                    node.switch.send(request.from, &request.frame).len(),
                    arrives,
                    "{change}"
                );
            }
        }
    });
}

#[test]
fn a_service_is_allowed_or_denied_by_its_endpoint() {
    in_each_family(|node| {
        let (mut allowed, mut denied) = (0, 0);
        for _ in 0..40 {
            let conn = node.call("api");
            let [request, _] = conn.handshake();
            if node.send(&request).0 == COLLECTOR {
                let (rule, to) = node.denial(&request);
                let quarantine = r#"AdminNetworkPolicy quarantine, ingress rule 0 "no-callers""#;
                assert_eq!(rule.as_deref(), Some(quarantine));
                assert_eq!(to, node.pod(&SUSPECT).at.with_port(POD_PORT));
                denied += 1;
            } else {
                node.assert_translated(conn, to_endpoint(conn, node.pod(&API)));
                allowed += 1;
            }
        }
        assert!(allowed > 0 && denied > 0, "{allowed} allowed, {denied} denied");
    });
}

#[test]
fn a_pod_reaches_itself_through_its_service() {
    in_each_family(|node| {
        let conn = node.call("web");
        let far = from_address(to_endpoint(conn, node.pod(&WEB)), node.remote(HAIRPIN));
        node.assert_translated(conn, far);

        // No rule lets `api` call anything, so only its own address lets it through.
        let mut ends = Vec::new();
        for _ in 0..40 {
            let conn = TestConnection::tcp(node.pod(&API), node.call("api").server, SERVICE_PORT);
            ends.push(node.send(&conn.handshake()[0]).0);
        }
        ends.sort_unstable();
        ends.dedup();
        assert_eq!(ends, [COLLECTOR, node.pod(&API).ofport]);
    });
}

#[test]
fn calls_to_the_outside_are_judged_before_snat() {
    in_each_family(|node| {
        let outsider = node.remote(OUTSIDER);
        let conn = TestConnection::tcp(node.pod(&WEB), outsider, 443);
        node.assert_translated(conn, from_address(conn, node.remote(NODE_ADDRESSES)));
        for (client, port) in [(&WEB, 444), (&API, 443)] {
            let (rule, _) =
                node.denial(&TestConnection::tcp(node.pod(client), outsider, port).handshake()[0]);
            assert!(
                rule.as_ref().is_some_and(|rule| rule.ends_with("egress isolation")),
                "{rule:?}"
            );
        }
    });
}

#[test]
fn a_path_mtu_error_comes_back_through_snat() {
    in_each_family(|node| {
        let router = node.remote(ROUTER);
        let near = TestConnection::tcp(node.pod(&WEB), node.remote(OUTSIDER), 443);
        let far = from_address(near, node.remote(NODE_ADDRESSES));
        let error = too_big(router, far.client, &far.established()[0]);
        assert_eq!(node.denial(&error).0, None, "there is no such connection yet");
        node.assert_translated(near, far);
        node.assert_error_becomes(&error, (router, near.client), &near.established()[0]);
    });
}

#[test]
fn path_mtu_errors_cross_a_service_both_ways() {
    in_each_family(|node| {
        let near = node.call("db");
        let far = to_endpoint(near, node.pod(&DB));
        node.assert_translated(near, far);
        let ([near_request, near_reply], [far_request, far_reply]) =
            (near.established(), far.established());
        // Conntrack gives the error the Service's address, whoever sent it.
        let error = too_big(node.remote(ROUTER), far.client, &far_request);
        node.assert_error_becomes(&error, (near.server, near.client), &near_request);
        let error = too_big(near.client, near.server, &near_reply);
        node.assert_error_becomes(&error, (far.client, far.server), &far_reply);
    });
}

#[test]
fn the_hosts_mark_gives_the_node_its_exemption() {
    in_each_family(|node| {
        let unmarked = node.remote(NODE_ADDRESSES);
        let probe = TestConnection::tcp(End { ofport: GATEWAY, ..unmarked }, node.pod(&API), 9000);
        node.assert_translated(probe, probe);
        let (rule, _) =
            node.denial(&TestConnection::tcp(unmarked, probe.server, 9000).handshake()[0]);
        assert_eq!(rule.as_deref(), Some("NetworkPolicy shop/from-web, ingress isolation"));
    });
}
