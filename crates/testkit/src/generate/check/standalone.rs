//! This module checks the standalone pipeline from port to port. An allowed packet must leave by
//! the right port alone. A denied one must leave by none, and must not be committed to conntrack.

use std::net::IpAddr;

use tenantflow_analyze::{Interpreter, Trace, Tracking};
use tenantflow_cluster::{Attachment, Cluster, DEFAULT_NETWORK, Family, Mac, Side};
use tenantflow_compile::Compiler;
use tenantflow_compile::flow::{Field, Term};
use tenantflow_evaluate::Connection;

use super::oracle::{Expected, Oracle};
use super::probe::{Mismatch, Probe, end};
use super::zones::Zones;
use crate::generate::boundary::outsider;

const ROUTER_MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);

pub(super) struct Standalone<'a> {
    cluster: &'a Cluster,
    oracle: &'a Oracle<'a>,
    flows: Interpreter<'a>,
    uplink: u16,
    host: u16,
    zones: Zones,
}

/// Where an address is, seen from the switch.
#[derive(Clone, Copy, PartialEq)]
struct Location {
    port: u16,
    /// A local pod's.
    mac: Option<Mac>,
}

impl<'a> Standalone<'a> {
    pub(super) fn new(compiler: &'a Compiler, oracle: &'a Oracle, uplink: u16, host: u16) -> Self {
        let (cluster, flows) = (compiler.cluster(), Interpreter::new(compiler.flows()));
        Self { cluster, oracle, flows, uplink, host, zones: Zones::default() }
    }

    pub(super) fn check(&mut self, connection: &Connection) -> Result<Option<bool>, Mismatch> {
        let expected = self.oracle.expect(connection);
        self.zones.start_connection();
        for probe in Probe::others(connection) {
            self.send(probe, &expected)?;
        }
        // A router on the path is outside the connection, and comes by the uplink.
        if !expected.is_from_node() {
            for &receiver in &expected.local {
                let router = outsider(Family::of(connection.client));
                self.send(Probe::error(connection, router, receiver), &expected)?;
            }
        }
        self.forge(connection, &expected)?;
        self.send(Probe::first(connection), &expected)
    }

    fn send(&mut self, probe: Probe, expected: &Expected) -> Result<Option<bool>, Mismatch> {
        let network = &probe.connection.network;
        let Some(from) = self.locate(network, probe.source) else { return Ok(None) };
        // Only a pod gets back what it sends.
        let to = self.locate(network, probe.destination());
        let to = to.filter(|to| to.port != from.port || to.mac.is_some());
        let (probe, trace) = self.run(probe, from)?;
        let fail = |cause: String| Err(Mismatch::new(&probe, &trace, cause));

        // Only the host port can bring the node's address, so the exemption always counts.
        let denials = expected.denials(&Side::ALL, true);
        let accepted = denials.is_empty() && probe.tracking != Tracking::Invalid;
        let wanted = to.filter(|_| accepted);
        let ports: Vec<u16> = trace.outputs.iter().map(|output| output.port).collect();
        if ports != wanted.map(|to| to.port).as_slice() {
            let (port, why) = (wanted.map(|to| to.port), Expected::describe(&denials));
            return fail(format!("it leaves by {ports:?}, not {port:?}; {why} denies it"));
        }
        if let Some(mac) = wanted.and_then(|to| to.mac)
            && trace.outputs[0].packet.get(Field::EthDst) != Term::mac(Field::EthDst, mac).value
        {
            return fail(format!("it does not arrive with the pod's MAC, {mac}"));
        }

        if !accepted && !trace.commits.is_empty() {
            return fail("it is denied, but committed".to_owned());
        }
        if wanted.is_some() && probe.tracking == Tracking::New && trace.commits.is_empty() {
            return fail("it opens a connection, but is not committed".to_owned());
        }
        self.zones
            .check(&probe, &trace, None)
            .map_err(|cause| Mismatch::new(&probe, &trace, cause))?;
        Ok(to.map(|_| !ports.is_empty()))
    }

    /// A local pod that is neither end sends errors about the connection, which must go nowhere.
    fn forge(&self, connection: &Connection, expected: &Expected) -> Result<(), Mismatch> {
        let network = &connection.network;
        let ends = Side::ALL.map(|side| self.oracle.local_pod(network, end(connection, side)));
        let mut addresses = self.cluster.pods().flat_map(|pod| pod.addresses.iter().copied());
        let third = addresses.find(|&address| {
            let pod = self.oracle.local_pod(network, address);
            Family::of(address) == Family::of(connection.client)
                && pod.is_some()
                && !ends.contains(&pod)
        });
        let Some((source, from)) =
            third.and_then(|address| Some((address, self.locate(network, address)?)))
        else {
            return Ok(());
        };
        for &receiver in &expected.local {
            let (probe, trace) = self.run(Probe::error(connection, source, receiver), from)?;
            if !trace.outputs.is_empty() {
                return Err(Mismatch::new(&probe, &trace, "a third pod's error is delivered"));
            }
        }
        Ok(())
    }

    fn run<'p>(
        &self,
        probe: Probe<'p>,
        from: Location,
    ) -> Result<(Probe<'p>, Trace<'a>), Mismatch> {
        let probe = probe.changed(|packet| {
            packet
                .with(Field::InPort, from.port.into())
                .with_term(Term::mac(Field::EthSrc, from.mac.unwrap_or(ROUTER_MAC)))
                .with_term(Term::mac(Field::EthDst, ROUTER_MAC))
        });
        let trace = probe.run(&self.flows, 0)?;
        Ok((probe, trace))
    }

    fn locate(&self, network: &str, address: IpAddr) -> Option<Location> {
        let Some(pod) = self.oracle.local_pod(network, address) else {
            let port = if self.oracle.is_node(network, address) { self.host } else { self.uplink };
            return (network == DEFAULT_NETWORK).then_some(Location { port, mac: None });
        };
        let is_pods = |attachment: &&Attachment| {
            attachment.pod == pod.name
                && attachment.namespace == pod.namespace
                && attachment.network == network
        };
        let attachments: Vec<_> = self.cluster.attachments().filter(is_pods).collect();
        let listing = attachments.iter().find(|attachment| attachment.addresses.contains(&address));
        let port = listing.or(attachments.first())?.port?;
        Some(Location { port: port.ofport, mac: Some(port.mac) })
    }
}
