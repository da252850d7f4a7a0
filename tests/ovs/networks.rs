//! A secondary network that uses the default network's addresses.

use tenantflow::model::{Family, Object, Pod};
use tenantflow_testkit::ovs::{Frame, IcmpError};

use crate::bench::{Bench, Place, Talk, Trip};
use crate::shop::{self, CLIENT, Gate, NODE, NODE_NAME, OPEN, OUTSIDER, SERVER, SHUT, THIRD};

/// Two pods of `lab` have the addresses of the client and the server.
const LAB_CLIENT: Place = twin(6, CLIENT);
const LAB_SERVER: Place = twin(7, SERVER);
/// The third pod's second interface, where it has the node's addresses.
const THIRD_IN_LAB: Place = twin(8, NODE);

const fn twin(ofport: u16, of: Place) -> Place {
    Place { addresses: of.addresses, ..Place::new(ofport, [0; 4], [0; 8]) }
}

/// `shop` has an allow list, and `lab` has no policy.
fn bench() -> Bench {
    let mut objects: Vec<Object> = vec![Gate::AllowList.initial()];
    for (namespace, pod, place) in
        [("lab", "a", LAB_CLIENT), ("lab", "b", LAB_SERVER), ("shop", "third", THIRD_IN_LAB)]
    {
        let mut attachment = shop::attachment(pod, place);
        (attachment.namespace, attachment.name) = (namespace.into(), format!("{pod}-lab"));
        (attachment.network, attachment.addresses) = ("lab".into(), place.addresses.into());
        objects.push(attachment.into());
    }
    objects.extend(["a", "b"].map(|name| Pod::new("lab", name).running(NODE_NAME, []).into()));
    shop::bench(objects)
}

#[test]
fn an_address_is_judged_and_delivered_by_its_network() {
    let mut bench = bench();
    for family in Family::ALL {
        for (client, server, port, allowed) in [
            (CLIENT, SERVER, OPEN, true),
            (CLIENT, SERVER, SHUT, false),
            (LAB_CLIENT, LAB_SERVER, SHUT, true),
            // A pod's policy governs all of its interfaces.
            (LAB_CLIENT, THIRD_IN_LAB, OPEN, true),
            (LAB_CLIENT, THIRD_IN_LAB, SHUT, false),
            (THIRD_IN_LAB, LAB_SERVER, SHUT, false),
            // Nothing leads from one network to the other.
            (LAB_CLIENT, THIRD, OPEN, false),
            (LAB_CLIENT, OUTSIDER, OPEN, false),
        ] {
            let talk = Talk::tcp(client.end(family), server.end(family), port);
            assert_eq!(bench.opens(talk), allowed, "{talk:?}");
        }
    }
}

#[test]
fn a_connection_on_one_network_admits_nothing_on_the_other() {
    let mut bench = bench();
    for family in Family::ALL {
        let talk = Talk::udp(CLIENT.end(family), SERVER.end(family), OPEN);
        let mut twin = Talk::udp(LAB_CLIENT.end(family), LAB_SERVER.end(family), OPEN);
        twin.client.at.port = talk.client.at.port;
        let [request, reply] = talk.opening();
        let error = Trip::new(talk.server, talk.client, |from, to| {
            Frame::icmp_error(from, to, IcmpError::PortUnreachable, &request.frame)
        });
        assert!(bench.opens(twin));
        assert_eq!([&reply, &error].map(|trip| bench.carries(trip)), [false; 2]);
        assert_eq!([&request, &reply, &error].map(|trip| bench.carries(trip)), [true; 3]);
    }
}

#[test]
fn neighbour_discovery_stays_on_its_network() {
    let mut bench = bench();
    let lab = [LAB_CLIENT, LAB_SERVER, THIRD_IN_LAB].map(|place| place.ofport);
    for (from, to) in [(CLIENT, SERVER), (LAB_CLIENT, LAB_SERVER)] {
        let [ipv4, ipv6] = Family::ALL.map(|family| from.end(family).at);
        let ask = |[target4, target6]: [_; 2]| {
            [Frame::arp_request(ipv4, target4), Frame::solicitation(ipv6, target6, Some(from.mac))]
        };
        for target in [to, OUTSIDER] {
            for frame in ask(target.addresses) {
                let sent = bench.switch.send(from.ofport, &frame);
                let is_near = |port| lab.contains(port) == lab.contains(&from.ofport);
                assert!(sent.iter().all(|(port, _)| is_near(port)), "{sent:?}");
                assert!(target != to || sent.contains(&(to.ofport, frame)), "{sent:?}");
            }
        }
    }
}
