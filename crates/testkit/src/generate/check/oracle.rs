//! The oracle says what one node must do with a connection. It asks the evaluator, and keeps only
//! the sides whose pods are on that node. It never looks at the flows.

use std::net::IpAddr;

use tenantflow_cluster::{Cluster, DEFAULT_NETWORK, Pod, RuleOrigin, Side};
use tenantflow_evaluate::{Connection, Evaluator, Exemption, SideVerdict, Verdict};

use super::probe::end;

/// `cluster` with its pods on no node, so that no client has a node's exemption.
pub fn unscheduled(cluster: &Cluster) -> Cluster {
    let mut copy = cluster.clone();
    copy.extend(cluster.pods().cloned().map(|mut pod| {
        pod.node = None;
        pod
    }));
    copy
}

pub(super) struct Oracle<'a> {
    cluster: &'a Cluster,
    evaluator: Evaluator<'a>,
    without_exemption: Evaluator<'a>,
    node: &'a str,
}

/// The verdict on one connection, as far as one node enforces it.
pub(super) struct Expected {
    verdict: Verdict,
    /// The verdict for a client that has the node's address but not its mark, if that differs.
    unmarked: Option<Verdict>,
    /// The sides whose pods are on the node.
    pub(super) local: Vec<Side>,
}

impl<'a> Oracle<'a> {
    pub(super) fn new(cluster: &'a Cluster, unscheduled: &'a Cluster, node: &'a str) -> Self {
        let (evaluator, without_exemption) = (Evaluator::new(cluster), Evaluator::new(unscheduled));
        Self { cluster, evaluator, without_exemption, node }
    }

    pub(super) fn expect(&self, connection: &Connection) -> Expected {
        // Only through a Service does a switch see a pod's packet to its own address.
        let connection = &connection.clone().through_service();
        let verdict = self.evaluator.evaluate(connection);
        let exempt = verdict.ingress == SideVerdict::Exempt(Exemption::OwnNode);
        let unmarked = exempt.then(|| self.without_exemption.evaluate(connection));
        let is_local =
            |&side: &Side| self.local_pod(&connection.network, end(connection, side)).is_some();
        Expected { verdict, unmarked, local: Side::ALL.into_iter().filter(is_local).collect() }
    }

    pub(super) fn local_pod(&self, network: &str, address: IpAddr) -> Option<&'a Pod> {
        self.evaluator.pod_at(network, address).filter(|pod| pod.node.as_deref() == Some(self.node))
    }

    /// Whether `address` is the node's own, or one of its gateways.
    pub(super) fn is_node(&self, network: &str, address: IpAddr) -> bool {
        let own = self.cluster.nodes().map(|node| (&node.name, &node.addresses));
        let gateways = self.cluster.gateways().map(|gateway| (&gateway.node, &gateway.addresses));
        let mut all = own.chain(gateways);
        network == DEFAULT_NETWORK
            && all.any(|(node, addresses)| node == self.node && addresses.contains(&address))
    }

    /// Whether the ends are two addresses of one pod. One address twice is a hairpin through a
    /// Service, which a switch does see.
    pub(super) fn stays_in_pod(&self, connection: &Connection) -> bool {
        let holder = |side| self.evaluator.pod_at(&connection.network, end(connection, side));
        let [client, server] = Side::ALL.map(holder);
        connection.client != connection.server && client.is_some() && client == server
    }
}

impl Expected {
    /// The rules that deny the connection on those of `sides` that are local. `exempting` says
    /// whether a client with the node's address counts as the node.
    pub(super) fn denials(&self, sides: &[Side], exempting: bool) -> Vec<&RuleOrigin> {
        let verdict = self.unmarked.as_ref().filter(|_| !exempting).unwrap_or(&self.verdict);
        let judged = self.local.iter().filter(|side| sides.contains(side));
        let denying = judged.map(|&side| verdict.side(side)).filter(|side| !side.is_allowed());
        denying.flat_map(SideVerdict::decided_by).collect()
    }

    pub(super) fn is_from_node(&self) -> bool {
        self.unmarked.is_some()
    }

    /// For a failure's message.
    pub(super) fn describe(denials: &[&RuleOrigin]) -> String {
        let names: Vec<_> =
            denials.iter().map(|rule| format!("{rule} ({:?})", rule.tier)).collect();
        if names.is_empty() { "no rule".to_owned() } else { names.join(" or ") }
    }
}
