//! Policies tell pods and addresses apart only by the labels and prefixes that they refer to.
//!
//! This module collects those, from every policy whether or not it is in force. One too many only makes
//! the classes finer, while one too few would merge addresses that policy treats differently.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tenantflow_cluster::{Cidr, Cluster, ClusterPeer, NetworkPeer, Operator, Pod, Selector, Side};

use crate::contents::Contents;

#[derive(Default)]
pub(crate) struct Referenced<'a> {
    /// The keys and values in selectors of pods.
    pub labels: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// The prefixes in rules, and the pod ranges.
    pub cidrs: BTreeSet<Cidr>,
    /// The addresses of nodes and gateways.
    pub nodes: BTreeSet<IpAddr>,
    /// The addresses in DNS answers.
    pub answers: BTreeSet<IpAddr>,
}

impl<'a> Referenced<'a> {
    pub fn add(&mut self, cluster: &'a Cluster) {
        self.cidrs.extend(cluster.pod_cidrs());
        self.nodes.extend(cluster.nodes().flat_map(|node| &node.addresses));
        self.nodes.extend(cluster.gateways().flat_map(|gateway| &gateway.addresses));
        self.answers.extend(cluster.dns_answers().flat_map(|answer| answer.all_addresses()));
        for object in cluster.objects() {
            for side in Side::ALL {
                self.add_policy(&Contents::of(object, side));
            }
        }
    }

    fn add_policy(&mut self, policy: &Contents<'a>) {
        if let Some(pods) = policy.pods {
            self.add_selector(pods);
        }
        for peer in policy.network_rules.iter().flat_map(|rule| rule.peers.listed()) {
            match peer {
                NetworkPeer::Pods { pods, .. } => self.add_selector(pods),
                NetworkPeer::IpBlock(block) => {
                    self.cidrs.extend(block.except.iter().chain([&block.cidr]))
                }
                NetworkPeer::Tenant(_) | NetworkPeer::DomainNames(_) => {}
            }
        }
        for peer in policy.cluster_rules.iter().flat_map(|rule| &rule.peers) {
            match peer {
                ClusterPeer::Pods { pods, .. } | ClusterPeer::RelatedNamespaces { pods, .. } => {
                    self.add_selector(pods)
                }
                ClusterPeer::Networks(cidrs) => self.cidrs.extend(cidrs),
                // Namespaces, nodes and DNS answers are always told apart.
                ClusterPeer::Tenant(_) | ClusterPeer::Nodes(_) | ClusterPeer::DomainNames(_) => {}
            }
        }
    }

    /// What the selectors can tell of a pod's labels: each key that they name, with its value if they name that.
    pub fn labels_of(&self, pod: &'a Pod) -> Vec<(&'a str, Option<&'a str>)> {
        let seen = |(key, value)| Some((key, self.labels.get(key)?.get(value).copied()));
        pod.labels.iter().filter_map(seen).collect()
    }

    pub fn add_selector(&mut self, selector: &'a Selector) {
        for requirement in selector.requirements() {
            let known = self.labels.entry(&requirement.key).or_default();
            match &requirement.operator {
                Operator::In(values) | Operator::NotIn(values) => {
                    known.extend(values.iter().map(String::as_str))
                }
                Operator::Exists | Operator::DoesNotExist => {}
            }
        }
    }
}
