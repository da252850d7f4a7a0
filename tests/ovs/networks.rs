//! These tests add a secondary network that uses the default network's addresses. No verdict,
//! connection or frame may cross from one to the other.

use tenantflow::model::{Family, Object, Pod};
use tenantflow_testkit::ovs::{Frame, IcmpError};

use crate::shop::{
    self, CLIENT, CLOSED, NODE, NODE_NAME, OPEN, OUTSIDER, PolicyStyle, SERVER, THIRD,
};
use crate::testbed::{Host, TestConnection, TestPacket, Testbed};

/// Two pods of `lab` have the addresses of the client and the server.
const LAB_CLIENT: Host = twin(6, CLIENT);
const LAB_SERVER: Host = twin(7, SERVER);
/// The third pod's second interface, where it has the node's addresses.
const THIRD_IN_LAB: Host = twin(8, NODE);

const fn twin(ofport: u16, of: Host) -> Host {
    Host { addresses: of.addresses, ..Host::new(ofport, [0; 4], [0; 8]) }
}

/// `shop` has an allow list, and `lab` has no policy.
fn testbed() -> Testbed {
    let mut objects: Vec<Object> = vec![PolicyStyle::AllowList.initial()];
    for (namespace, pod, host) in
        [("lab", "a", LAB_CLIENT), ("lab", "b", LAB_SERVER), ("shop", "third", THIRD_IN_LAB)]
    {
        let mut attachment = shop::attachment(pod, host);
        (attachment.namespace, attachment.name) = (namespace.into(), format!("{pod}-lab"));
        (attachment.network, attachment.addresses) = ("lab".into(), host.addresses.into());
        objects.push(attachment.into());
    }
    objects.extend(["a", "b"].map(|name| Pod::new("lab", name).running(NODE_NAME, []).into()));
    shop::testbed(objects)
}

#[test]
fn an_address_is_judged_and_delivered_by_its_network() {
    let mut testbed = testbed();
    for family in Family::ALL {
        for (client, server, port, allowed) in [
            (CLIENT, SERVER, OPEN, true),
            (CLIENT, SERVER, CLOSED, false),
            (LAB_CLIENT, LAB_SERVER, CLOSED, true),
            // A pod's policy governs all of its interfaces.
            (LAB_CLIENT, THIRD_IN_LAB, OPEN, true),
            (LAB_CLIENT, THIRD_IN_LAB, CLOSED, false),
            (THIRD_IN_LAB, LAB_SERVER, CLOSED, false),
            // Nothing leads from one network to the other.
            (LAB_CLIENT, THIRD, OPEN, false),
            (LAB_CLIENT, OUTSIDER, OPEN, false),
        ] {
            let conn = TestConnection::tcp(client.end(family), server.end(family), port);
            assert_eq!(testbed.opens(conn), allowed, "{conn:?}");
        }
    }
}

#[test]
fn a_connection_on_one_network_admits_nothing_on_the_other() {
    let mut testbed = testbed();
    for family in Family::ALL {
        let conn = TestConnection::udp(CLIENT.end(family), SERVER.end(family), OPEN);
        let mut twin = TestConnection::udp(LAB_CLIENT.end(family), LAB_SERVER.end(family), OPEN);
        twin.client.at.port = conn.client.at.port;
        let [request, reply] = conn.handshake();
        let error = TestPacket::new(conn.server, conn.client, |from, to| {
            Frame::icmp_error(from, to, IcmpError::PortUnreachable, &request.frame)
        });
        assert!(testbed.opens(twin));
        assert_eq!([&reply, &error].map(|packet| testbed.delivers(packet)), [false; 2]);
        assert_eq!([&request, &reply, &error].map(|packet| testbed.delivers(packet)), [true; 3]);
    }
}

#[test]
fn neighbour_discovery_stays_on_its_network() {
    let mut testbed = testbed();
    let lab = [LAB_CLIENT, LAB_SERVER, THIRD_IN_LAB].map(|host| host.ofport);
    for (from, to) in [(CLIENT, SERVER), (LAB_CLIENT, LAB_SERVER)] {
        let [ipv4, ipv6] = Family::ALL.map(|family| from.end(family).at);
        let ask = |[target4, target6]: [_; 2]| {
            [Frame::arp_request(ipv4, target4), Frame::solicitation(ipv6, target6, Some(from.mac))]
        };
        for target in [to, OUTSIDER] {
            for frame in ask(target.addresses) {
                let sent = testbed.switch.send(from.ofport, &frame);
                let is_near = |port| lab.contains(port) == lab.contains(&from.ofport);
                assert!(sent.iter().all(|(port, _)| is_near(port)), "{sent:?}");
                assert!(target != to || sent.contains(&(to.ofport, frame)), "{sent:?}");
            }
        }
    }
}
