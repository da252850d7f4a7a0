//! What a cluster's policies can tell addresses and pods apart by.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tenantflow_model::{
    Cidr, Cluster, ClusterPeer, NetworkPeer, Operator, Selector, Side, Subject,
};

#[derive(Default)]
pub(crate) struct Named<'a> {
    /// The keys and values in selectors of pods.
    pub labels: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// Those of rules, and the pod ranges.
    pub cidrs: BTreeSet<Cidr>,
    /// Those of nodes and gateways.
    pub nodes: BTreeSet<IpAddr>,
    pub answers: BTreeSet<IpAddr>,
}

impl<'a> Named<'a> {
    pub fn add(&mut self, cluster: &'a Cluster) {
        self.cidrs.extend(cluster.pod_cidrs());
        self.nodes.extend(cluster.nodes().flat_map(|it| &it.addresses));
        self.nodes.extend(cluster.gateways().flat_map(|it| &it.addresses));
        self.answers.extend(cluster.dns_answers().flat_map(|answer| answer.all_addresses()));
        for side in Side::ALL {
            let admitting = cluster
                .network_policies()
                .map(|it| (&it.pod_selector, it.rules(side).unwrap_or_default()));
            for (subject, rules) in admitting
                .chain(cluster.deny_policies().map(|it| (&it.pod_selector, it.rules(side))))
            {
                self.selector(subject);
                for peer in rules.iter().flat_map(|it| it.peers.listed()) {
                    match peer {
                        NetworkPeer::Pods { pods, .. } => self.selector(pods),
                        NetworkPeer::IpBlock(block) => {
                            self.cidrs.extend(block.except.iter().chain([&block.cidr]))
                        }
                        _ => {}
                    }
                }
            }
            for policy in cluster.cluster_policies() {
                if let Subject::Pods { pods, .. } = &policy.subject {
                    self.selector(pods);
                }
                for peer in policy.rules(side).iter().flat_map(|it| &it.peers) {
                    match peer {
                        ClusterPeer::Pods { pods, .. }
                        | ClusterPeer::RelatedNamespaces { pods, .. } => self.selector(pods),
                        ClusterPeer::Networks(cidrs) => self.cidrs.extend(cidrs),
                        _ => {}
                    }
                }
            }
        }
    }

    fn selector(&mut self, selector: &'a Selector) {
        for requirement in selector.requirements() {
            let known = self.labels.entry(&requirement.key).or_default();
            if let Operator::In(values) | Operator::NotIn(values) = &requirement.operator {
                known.extend(values.iter().map(String::as_str));
            }
        }
    }
}
