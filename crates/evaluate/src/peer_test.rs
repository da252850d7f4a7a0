//! Lists what a rule's peers can tell about an address.
//!
//! The reports judge one address for all those that these tests cannot tell apart. So whatever
//! `matching` reads of a peer must be listed here, except whether it is in the subject's namespace.

use tenantflow_cluster::{Cidr, ClusterPeer, NetworkPeer, Selector};

use crate::Evaluator;
use crate::rule::{Peers, Rule, selects_namespace};
use crate::tenancy::{Tenancy, Tenant};

/// One thing that a rule asks about a peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum PeerTest<'a> {
    /// Whether it is a pod that the selectors of namespaces and of pods both select.
    Pods(&'a Selector, &'a Selector),
    /// Anything, if it is a pod of this namespace.
    InNamespace(&'a str),
    /// Whether its namespace is in the subject's group, and perhaps whether a selector selects it.
    Related(Comparison<'a>, Option<&'a Selector>),
    /// Whether it is in a prefix.
    Prefix(Cidr),
    /// Whether it is one of these nodes.
    Nodes(&'a Selector),
}

/// A way to divide namespaces into groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Comparison<'a>(Grouping<'a>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Grouping<'a> {
    Tenancy(Tenancy<'a>),
    /// As `sameLabels` does.
    Labels(&'a [String]),
}

/// What the namespaces of one group have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct NamespaceGroup<'a>(Tenant<'a>);

impl NamespaceGroup<'_> {
    /// Whether it is a tenant's, and not what the namespaces without labels share.
    pub fn is_tenant(&self) -> bool {
        self.0 != Tenant::Shared
    }
}

impl<'a> Rule<'a> {
    /// All that it asks about a peer, but for DNS answers and what holds the address.
    pub fn peer_tests(&self) -> Vec<PeerTest<'a>> {
        let of_tenancy = |tenancy| PeerTest::Related(Comparison(Grouping::Tenancy(tenancy)), None);
        let mut tests = Vec::new();
        match self.peers {
            Peers::Any | Peers::AnyPod | Peers::SameNamespace => {}
            Peers::Tenant(tenancy, _) => tests.push(of_tenancy(tenancy)),
            Peers::ServiceAccounts(accounts) => {
                tests.extend(accounts.iter().map(|known| PeerTest::InNamespace(&known.namespace)));
            }
            Peers::Network(peers, tenancy) => {
                for peer in peers {
                    match peer {
                        NetworkPeer::Pods { namespaces, pods } => tests.extend(
                            namespaces.as_ref().map(|namespaces| PeerTest::Pods(namespaces, pods)),
                        ),
                        NetworkPeer::IpBlock(block) => {
                            let prefixes = block.except.iter().chain([&block.cidr]);
                            tests.extend(prefixes.copied().map(PeerTest::Prefix));
                        }
                        NetworkPeer::Tenant(_) => tests.extend(tenancy.map(of_tenancy)),
                        NetworkPeer::DomainNames(_) => {}
                    }
                }
            }
            Peers::Cluster(peers, tenancy) => {
                for peer in peers {
                    match peer {
                        ClusterPeer::Pods { namespaces, pods } => {
                            tests.push(PeerTest::Pods(namespaces, pods));
                        }
                        ClusterPeer::RelatedNamespaces { labels, pods, .. } => {
                            let by_labels = Comparison(Grouping::Labels(labels));
                            tests.push(PeerTest::Related(by_labels, Some(pods)));
                        }
                        ClusterPeer::Tenant(_) => tests.extend(tenancy.map(of_tenancy)),
                        ClusterPeer::Nodes(selector) => tests.push(PeerTest::Nodes(selector)),
                        ClusterPeer::Networks(prefixes) => {
                            tests.extend(prefixes.iter().copied().map(PeerTest::Prefix));
                        }
                        ClusterPeer::DomainNames(_) => {}
                    }
                }
            }
        }
        tests
    }
}

#[doc(hidden)]
impl<'a> Evaluator<'a> {
    /// Every rule, in no order.
    pub fn all_rules(&self) -> impl Iterator<Item = &Rule<'a>> {
        self.tiers.all()
    }

    /// Tests selectors of namespaces against this one.
    pub fn namespace_test(&self, name: &'a str) -> impl Fn(&Selector) -> bool + use<'a> {
        let namespace = self.inventory.namespace_named(name);
        move |selector| selects_namespace(selector, namespace)
    }

    /// The group of a namespace, if it has one.
    pub fn namespace_group(
        &self,
        comparison: Comparison<'a>,
        name: &'a str,
    ) -> Option<NamespaceGroup<'a>> {
        let namespace = self.inventory.namespace_named(name);
        let tenant = match comparison.0 {
            Grouping::Tenancy(tenancy) => tenancy.tenant(namespace)?,
            Grouping::Labels(keys) => Tenant::Labelled(
                keys.iter().map(|key| namespace.label(key)).collect::<Option<_>>()?,
            ),
        };
        Some(NamespaceGroup(tenant))
    }
}
