//! This module counts the megaflows that one client's connections to 500 server ports take.

use tenantflow::model::evaluate::{Connection, Service};
use tenantflow::model::{Pod, Protocol};
use tenantflow_testkit::ovs::{Segment, Switch};

use crate::setup::{Setup, address};

pub const PORTS: u16 = 500;

/// A remote pod opens a connection to each port of a local pod of its namespace. Policy must allow that.
pub fn count(setup: &Setup, switch: &mut Switch) -> f64 {
    let is_tenants = |pod: &&Pod| setup.tenant(pod).is_some();
    let server = setup.local.iter().map(|(pod, _)| pod).find(is_tenants).expect("a tenant is here");
    let mut clients = setup.pods_in(&server.namespace).iter().map(address);
    let client = clients.find(|&client| setup.port(client).is_none()).expect("it has a remote pod");
    let server = address(server);

    switch.revalidate();
    switch.sent();
    switch.flush_megaflows();
    let steps = [Segment::Syn, Segment::SynAck, Segment::ClientAck, Segment::ServerAck];
    for (segment, sender) in steps.into_iter().zip([client, server].into_iter().cycle()) {
        let frames = Vec::from_iter((1..=PORTS).map(|port| {
            let connection = Connection::new(client, server, Service::Port(Protocol::Tcp, port));
            setup.frame(&connection, 20_000 + port, segment)
        }));
        for frames in frames.chunks(50) {
            switch.receive(setup.ofport(sender), frames);
        }
        assert_eq!(switch.sent().len(), frames.len(), "not every {segment:?} is delivered");
    }
    switch.megaflows().len() as f64
}
