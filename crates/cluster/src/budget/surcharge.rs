//! The surcharge is what the policies of a namespace cost together, beyond the sum of their own
//! prices. It covers the work of matching their selectors against pods: the namespace's actual pods,
//! and the worst pod that another namespace could have. Ordinary namespaces pay none.

use super::index::Index;
use super::own_pods::OwnPods;
use super::policy::PricedPolicy;
use super::selectors::SelectorTally;
use crate::{Cluster, Pod};

/// So much is not charged, which spares ordinary namespaces a price that moves with their pods.
const ALLOWANCE: u64 = 4096;
/// Selectors of up to so many tests in all are within the allowance on other namespaces' pods.
const FEW_TESTS: u64 = 32;

/// Whether policies are small enough to be within the allowance, given their selectors' tests and
/// the namespace's [`weight`] of pods.
pub(super) fn is_negligible(tests: u64, pods: u64) -> bool {
    tests <= FEW_TESTS && tests * pods <= ALLOWANCE
}

/// What so many `domainNames` peers cost together. Each may have to list a class of addresses for
/// every overlap with the others, and each is held against every DNS answer on the node.
pub(super) fn of_domain_peers(count: u64) -> u64 {
    count.saturating_mul(4).saturating_pow(2).saturating_sub(ALLOWANCE)
}

/// The most flows that one use of a selector can take for a pod.
pub(super) fn weight(pod: &Pod) -> u64 {
    1 + pod.ports.len() as u64
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Surcharge {
    pub own_pods: OwnPods,
    other_pods: u64,
}

impl Surcharge {
    /// The surcharge of `policies`. Past `most` it is not exact, but it is more than `most`.
    pub fn new<'a>(
        policies: impl Iterator<Item = PricedPolicy<'a>>,
        cluster: &Cluster,
        namespace: &str,
        most: u64,
    ) -> Self {
        let entries = SelectorTally::all(policies, namespace);
        let own_pods = OwnPods::new(&entries, cluster, namespace, most.saturating_add(ALLOWANCE));
        Self { own_pods, other_pods: on_other_pods(entries) }
    }

    pub fn flows(&self) -> u64 {
        (self.own_pods.price() + self.other_pods).saturating_sub(ALLOWANCE)
    }
}

/// What the selectors cost on the pods of other namespaces.
///
/// Those pods must not bear on the price, or one tenant could push another over its budget. So it
/// goes by the worst pod that there could be. Every pod of the cluster may be like that one, so its
/// tests and flows are squared, which keeps them near the root of the budget.
fn on_other_pods(mut entries: Vec<SelectorTally>) -> u64 {
    entries.retain(|entry| entry.reaches_beyond);
    let index = Index::new(&entries);
    let (tests, flows) = (index.most(|bucket| bucket.tests), index.most(|bucket| bucket.flows));
    tests.saturating_pow(2) / 4 + flows.saturating_pow(2) / 2
}
