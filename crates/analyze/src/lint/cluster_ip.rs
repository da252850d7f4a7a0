//! This lint finds egress rules that name a Service by its ClusterIP.
//!
//! Policy judges a connection after the Service has translated it, so no rule ever sees that address.
//! A prefix is reported only if it could be a Service range: it is small, and has no pod or node.

use tenantflow_cluster::read::Manifests;
use tenantflow_cluster::{Cidr, ClusterPeer, Family, NetworkPeer, RuleName, Side};

use super::{Findings, Lint};
use crate::contents::Contents;

pub(super) fn check(manifests: &Manifests, found: &mut Findings) {
    let cluster = &manifests.cluster;
    let service_in = |cidr: Cidr| {
        // Kubernetes gives a Service range at most 20 bits.
        let shortest = match cidr.family() {
            Family::V4 => 12,
            Family::V6 => 108,
        };
        // Whoever names one of these means all private addresses, whatever is among them.
        let is_private_block =
            ["172.16.0.0/12", "192.168.0.0/16"].iter().any(|block| block.parse() == Ok(cidr));
        if cidr.length() < shortest || is_private_block {
            return None;
        }
        let service = manifests
            .services
            .iter()
            .find(|service| service.addresses.iter().any(|&address| cidr.contains(address)))?;
        let pods = cluster.pods().flat_map(|pod| &pod.addresses);
        let mut real = pods.chain(cluster.nodes().flat_map(|node| &node.addresses));
        (!real.any(|&address| cidr.contains(address))).then_some(service)
    };
    for policy in cluster.objects() {
        let Contents { network_rules, cluster_rules, .. } = Contents::of(policy, Side::Egress);
        let mut report = |index, name: &Option<String>, source, cidr: Cidr| {
            let Some(service) = service_in(cidr) else { return };
            let rule = RuleName::Listed { index, name: name.clone() };
            let service = format!("{}/{}", service.namespace, service.name);
            let message = format!(
                "egress {rule} names {cidr}, which has the ClusterIP of the Service {service:?}, but \
                 policy sees only the address of the endpoint"
            );
            found.add(Lint::ClusterIp, &policy.key(), source, &message);
        };
        for (index, rule) in network_rules.iter().enumerate() {
            for block in rule.peers.listed().iter().filter_map(NetworkPeer::ip_block) {
                report(index, &rule.name, &rule.source, block.cidr);
            }
        }
        for (index, rule) in cluster_rules.iter().enumerate() {
            for &cidr in rule.peers.iter().flat_map(ClusterPeer::networks) {
                report(index, &rule.name, &rule.source, cidr);
            }
        }
    }
}
