//! This module generates compiler configurations, and compiles a generated cluster for one. A
//! compile may fail only for a limit that the documentation allows, and any other failure panics.

use std::collections::BTreeSet;

use tenantflow_cluster::{Cluster, ClusterPeer, DefaultScope, Side};
use tenantflow_compile::{CompileError, Compiler, Config, Layout};

use super::{NODES, Random, layout};

/// The uplink's port in generated configurations.
pub const UPLINK: u16 = 1;
/// The host port in generated configurations.
pub const HOST_PORT: u16 = 2;

/// The standalone pipeline or the stage alone, mostly for the node that has most pods.
pub fn config(rng: &mut Random) -> Config {
    let node = if rng.one_in(6) { NODES[1] } else { NODES[0] };
    if rng.below(3) > 0 {
        return Config::stage(node, layout(rng));
    }
    let mut config = Config::standalone(node, UPLINK, HOST_PORT);
    if rng.one_in(3) {
        let Layout { owned, borrowed, .. } = layout(rng);
        (config.layout.owned, config.layout.borrowed) = (owned, borrowed);
    }
    config
}

/// Compiles `cluster`, or returns `None` if it has more tenant comparisons than the layout fits.
///
/// # Panics
/// On any other error, and if fewer comparisons fit than promised: one, or four in all registers.
pub fn compile(cluster: &Cluster, config: &Config) -> Option<Compiler> {
    let promised = if config.layout.owned == Layout::default().owned { 4 } else { 1 };
    match Compiler::new(cluster.clone(), config.clone()) {
        Ok(compiler) => Some(compiler),
        Err(CompileError::Limit(_)) if comparisons(cluster) > promised => None,
        Err(error) => panic!("{error}"),
    }
}

/// The most tenant comparisons that `cluster` can need.
fn comparisons(cluster: &Cluster) -> usize {
    let (mut key_sets, mut scopes) = (BTreeSet::new(), BTreeSet::new());
    for side in Side::ALL {
        let rules = cluster.cluster_policies().flat_map(|policy| policy.rules(side));
        for peer in rules.flat_map(|rule| &rule.peers) {
            match peer {
                ClusterPeer::RelatedNamespaces { labels, .. } => {
                    _ = key_sets.insert(BTreeSet::from_iter(labels))
                }
                // A tenant's comparison is counted with its definition, and the others need none.
                ClusterPeer::Tenant(_)
                | ClusterPeer::Pods { .. }
                | ClusterPeer::Nodes(_)
                | ClusterPeer::Networks(_)
                | ClusterPeer::DomainNames(_) => {}
            }
        }
        let entries = cluster
            .default_policies()
            .flat_map(|policy| policy.entries(side).keys().map(|&scope| (&policy.name, scope)));
        scopes.extend(entries.filter(|&(_, scope)| scope <= DefaultScope::WithinTenant));
    }
    cluster.tenant_definitions().count() + key_sets.len() + scopes.len()
}
