//! What some policies of a namespace cost together, beyond the sum of their own prices.

use super::own_pods::OwnPods;
use super::selectors::{Entry, Index};
use crate::{Cluster, Kind, Object, Pod};

/// So much is not charged, which spares ordinary namespaces a price that moves with their pods.
const ALLOWANCE: u64 = 4096;
/// Selectors of up to so many tests in all are within the allowance on other namespaces' pods.
const FEW_TESTS: u64 = 32;

/// Whether policies are small enough to be within the allowance, given their selectors' tests and
/// the namespace's [`weight`] of pods.
pub(super) fn is_negligible(tests: u64, pods: u64) -> bool {
    tests <= FEW_TESTS && tests * pods <= ALLOWANCE
}

/// The most flows that one use of a selector can take for a pod.
pub(super) fn weight(pod: &Pod) -> u64 {
    1 + pod.ports.len() as u64
}

/// The pods of a namespace that hold an address or may come to. Nodes differ on which do already.
pub(super) fn live_pods<'a>(
    cluster: &'a Cluster,
    namespace: &str,
) -> impl Iterator<Item = &'a Pod> {
    cluster.objects_in(Kind::Pod, namespace).filter_map(|object| match object {
        Object::Pod(pod) if pod.is_live() => Some(pod),
        _ => None,
    })
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Surcharge {
    pub own_pods: OwnPods,
    other_pods: u64,
}

impl Surcharge {
    /// That of `policies`. Past `most`, it is only some amount that is more than that.
    pub fn new<'a>(
        policies: impl Iterator<Item = &'a Object>,
        (cluster, namespace): (&Cluster, &str),
        most: u64,
    ) -> Self {
        let entries = Entry::all(policies, namespace);
        let labels = cluster.namespace(namespace).map(|namespace| &namespace.labels);
        let mut own_pods =
            OwnPods::new(&entries, namespace, labels, most.saturating_add(ALLOWANCE));
        live_pods(cluster, namespace).for_each(|pod| own_pods.follow(pod, true));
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
fn on_other_pods(mut entries: Vec<Entry>) -> u64 {
    entries.retain(|entry| entry.reaches_beyond);
    let index = Index::new(&entries);
    let (tests, flows) = (index.most(|bucket| bucket.tests), index.most(|bucket| bucket.flows));
    tests.saturating_pow(2) / 4 + flows.saturating_pow(2) / 2
}
