//! These tests count the megaflows in the datapath's cache. Connections that have the same verdict
//! must share them, so the cache must not grow with the connections.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tenantflow::compile::flow::{Field, Flow, FlowKey};
use tenantflow::model::OneOf::{Any, Only};
use tenantflow::model::{
    Family, NetworkPolicy, NetworkRule, PortMatch, PortRange, Protocol, Selector, Side,
};
use tenantflow_testkit::ovs::BRIDGE;
use tenantflow_testkit::workload::{self, Shape, Workload};

use crate::shop::{self, OPEN, PolicyStyle};
use crate::testbed::{End, TestConnection, TestPacket, Testbed};

/// Sends the frames on an empty cache, which must then hold no more than `most` flows.
#[track_caller]
fn assert_cached_in(testbed: &mut Testbed, packets: impl Iterator<Item = TestPacket>, most: usize) {
    testbed.switch.flush_megaflows();
    for packet in packets {
        assert!(testbed.delivers(&packet), "{packet:?}");
    }
    let megaflows = testbed.switch.megaflows();
    // TC offload refuses a megaflow that matches a connection's original tuple.
    assert_eq!(megaflows.iter().find(|megaflow| megaflow.contains("ct_tuple")), None);
    let some = &megaflows[..megaflows.len().min(12)];
    assert!((1..=most).contains(&megaflows.len()), "{} megaflows: {some:#?}", megaflows.len());
}

fn whole(conn: TestConnection) -> impl Iterator<Item = TestPacket> {
    conn.handshake().into_iter().chain(conn.established())
}

/// Addresses from all over the public space, most of them in a /16 of their own.
fn outsiders(family: Family) -> impl Iterator<Item = IpAddr> {
    let bits = (1..).map(|n: u128| n.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835));
    bits.filter_map(move |bits| match family {
        Family::V4 => {
            let address = Ipv4Addr::from_bits((bits >> 96) as u32);
            let public = (1..224).contains(&address.octets()[0]) && !address.is_private();
            (public && !address.is_loopback()).then_some(address.into())
        }
        Family::V6 => Some(Ipv6Addr::from_bits(1 << 125 | bits >> 3).into()),
    })
}

/// Before 3.5 a table has prefix tries for IPv4 alone, and room for three. So the tables that match
/// one end's address get tries for that end, in both families. The entry matches both ends, in IPv6.
fn track_ipv6_prefixes(testbed: &Testbed) {
    let matching = |field| -> BTreeSet<u8> {
        let keys = testbed.compiler.flows().iter().map(Flow::key);
        keys.filter(|key| key.matches().term(field).is_some()).map(FlowKey::table).collect()
    };
    let [sources, destinations] = [Field::Ipv6Src, Field::Ipv6Dst].map(matching);
    for (prefixes, tables) in [
        ("ip_src,ipv6_src", &sources - &destinations),
        ("ip_dst,ipv6_dst", &destinations - &sources),
        ("ipv6_src,ipv6_dst", &sources & &destinations),
    ] {
        let uses: String = tables.iter().map(|table| format!(" flow_tables:{table}=@t")).collect();
        let create = format!("--id=@t create Flow_Table prefixes={prefixes}");
        let command = format!("-- {create} -- set Bridge {BRIDGE}{uses}");
        testbed.switch.vsctl(command.split(' '));
    }
}

#[test]
fn two_hundred_connections_of_one_pair_cost_ten_megaflows() {
    for style in PolicyStyle::ALL {
        let mut testbed = shop::standalone(style.initial());
        for (client, server) in shop::pairs().take(4) {
            let conns = (0..200).map(|_| TestConnection::tcp(client, server, OPEN));
            assert_cached_in(&mut testbed, conns.flat_map(whole), 10);
        }
    }
}

#[test]
fn five_hundred_server_ports_cost_the_megaflows_of_their_classes() {
    let ports = Only(vec![PortMatch::Range(Protocol::Tcp, PortRange::new(1, 599).unwrap())]);
    let policy = NetworkPolicy::new("shop", "low", Selector::all())
        .isolating(Side::Ingress, [NetworkRule::new(Any, ports)]);
    let mut testbed = shop::testbed([policy.into()]);
    for (client, server) in shop::pairs().take(4) {
        let conns = (1..=500).map(|port| TestConnection::tcp(client, server, port));
        // The range has nine prefixes among those ports, and each direction has its own.
        assert_cached_in(&mut testbed, conns.flat_map(whole), 35);
    }
}

#[test]
fn five_hundred_outside_addresses_cost_fifty_megaflows() {
    let mut cluster = Workload::new(Shape::Admin).cluster();
    for mut pod in cluster.pods().cloned().collect::<Vec<_>>() {
        let IpAddr::V4(ipv4) = pod.addresses[0] else { panic!("workloads have IPv4 alone") };
        pod.addresses
            .push(Ipv6Addr::from_bits(0x2001_0db8 << 96 | u128::from(ipv4.to_bits())).into());
        cluster.insert(pod);
    }
    workload::attach(&mut cluster, "node-0");
    let is_local = |node: &Option<String>| node.as_deref() == Some("node-0");
    let pod = cluster.pods().find(|pod| is_local(&pod.node) && pod.namespace.starts_with("ns-"));
    let ends: Vec<_> = pod.unwrap().addresses.iter().map(|&ip| End::find(&cluster, ip)).collect();

    let mut testbed = Testbed::standalone(cluster, "node-0");
    if testbed.switch.version() < (3, 5) {
        track_ipv6_prefixes(&testbed);
    }
    for pod in ends {
        let outsiders = || outsiders(Family::of(pod.at.address)).take(500).map(End::remote);
        let outward: Vec<_> =
            outsiders().map(|server| TestConnection::tcp(pod, server, 443)).collect();
        let inward: Vec<_> =
            outsiders().map(|client| TestConnection::tcp(client, pod, 8080)).collect();
        for conns in [outward, inward] {
            // Requests and replies each go in one direction, and are counted apart.
            for direction in 0..2 {
                let packets = conns.iter().map(|conn| conn.handshake()[direction].clone());
                let later = conns.iter().map(|conn| conn.established()[direction].clone());
                assert_cached_in(&mut testbed, packets.chain(later), 50);
            }
        }
    }
}
