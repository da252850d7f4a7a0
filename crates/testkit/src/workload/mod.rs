//! This module builds the benchmark clusters.
//!
//! Every shape has 100 pods a node (`node-0`, `node-1`, ...), and IPv4 addresses in 10.0.0.0/8. All but
//! kube-burner's have 25 pods a namespace: five apps of five replicas. Three system apps take the
//! place of the first three.

mod burner;
mod inventory;
mod neighbor;
mod policies;

pub use neighbor::{Neighbor, local_namespace};

use fastrand::Rng;
use tenantflow_cluster::{Attachment, Cluster, Mac, Side, SwitchPort};

/// The uplink's port number, which [`attach`] leaves free.
pub const UPLINK: u16 = 1;
/// The host port's number, which [`attach`] leaves free.
pub const HOST: u16 = 2;

/// The policies of a workload.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Hard tenancy, with an AdminNetworkPolicy that lets DNS and monitoring through.
    Tenants,
    /// In each namespace a default deny, a platform policy and a NetworkPolicy for each app.
    Apps,
    /// 50 AdminNetworkPolicies of ten rules over broad selectors, and a baseline deny.
    Admin,
    /// Those three together.
    Mixed,
    /// 1,001 AdminNetworkPolicies of 100 rules a side, no two alike, that accept and deny in turn.
    Largest,
    /// The shape of kube-burner's network-policy test: 22 ingress policies in each namespace of ten pods.
    Burner,
    /// The same, with 20 egress policies more.
    BurnerEgress,
}

impl Shape {
    /// Every shape.
    pub const ALL: [Self; 7] = [
        Self::Tenants,
        Self::Apps,
        Self::Admin,
        Self::Mixed,
        Self::Largest,
        Self::Burner,
        Self::BurnerEgress,
    ];

    /// The name, in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tenants => "tenants",
            Self::Apps => "apps",
            Self::Admin => "admin",
            Self::Mixed => "mixed",
            Self::Largest => "largest",
            Self::Burner => "burner",
            Self::BurnerEgress => "burner-egress",
        }
    }
}

/// The parameters of a benchmark cluster. Equal parameters give equal clusters.
#[derive(Debug, Clone, Copy)]
pub struct Workload {
    /// The policies.
    pub shape: Shape,
    /// How many pods there are, rounded down to whole namespaces.
    pub pods: usize,
    /// How many tenants there are, at most one a namespace. `None` gives each four namespaces.
    pub tenants: Option<usize>,
    /// What decides the pods' nodes, the namespaces' labels and the rules.
    pub seed: u64,
}

impl Workload {
    /// A workload of 10,000 pods.
    pub fn new(shape: Shape) -> Self {
        Self { shape, pods: 10_000, tenants: None, seed: 1 }
    }

    /// The cluster. Its pods have no switch ports until [`attach`] gives them some.
    pub fn cluster(self) -> Cluster {
        let burner = |sides| burner::cluster(&mut Rng::with_seed(self.seed), self.pods, sides);
        match self.shape {
            Shape::Burner => return burner(&[Side::Ingress]),
            Shape::BurnerEgress => return burner(&Side::ALL),
            Shape::Tenants | Shape::Apps | Shape::Admin | Shape::Mixed | Shape::Largest => {}
        }
        let count = self.pods / inventory::PODS_A_NAMESPACE;
        let namespaces: Vec<String> = (0..count).map(|index| format!("ns-{index}")).collect();
        let tenants = self.tenants.unwrap_or(count / 4).min(count);
        // Each part starts afresh, so that `Mixed` is exactly the sum of the others.
        let rng = || Rng::with_seed(self.seed);
        let has = |shape| self.shape == shape || self.shape == Shape::Mixed;

        let mut cluster = inventory::cluster(&mut rng(), &namespaces, tenants);
        if has(Shape::Tenants) {
            cluster.extend(policies::tenants());
        }
        if has(Shape::Apps) {
            let mut rng = rng();
            cluster.extend(namespaces.iter().flat_map(|name| policies::apps(&mut rng, name)));
        }
        if has(Shape::Admin) {
            cluster.extend(policies::admin(&mut rng()));
        }
        if self.shape == Shape::Largest {
            cluster.extend(policies::largest());
        }
        cluster
    }
}

/// Gives each pod on `node` a switch port, in name order, with numbers after [`HOST`].
pub fn attach(cluster: &mut Cluster, node: &str) {
    let local = cluster.pods().filter(|pod| pod.node.as_deref() == Some(node));
    let attachments = local.zip(HOST + 1..).map(|(pod, ofport)| {
        let [high, low] = ofport.to_be_bytes();
        let mut attachment = Attachment::new(&pod.namespace, &pod.name);
        attachment.port = Some(SwitchPort { ofport, mac: Mac([0x0a, 0x58, 0, 0, high, low]) });
        attachment
    });
    cluster.extend(attachments.collect::<Vec<_>>());
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn small(shape: Shape) -> Workload {
        Workload { pods: 1000, ..Workload::new(shape) }
    }

    #[test]
    fn the_inventory_has_its_proportions() {
        let mut cluster = small(Shape::Tenants).cluster();
        let addresses: BTreeSet<_> = cluster.pods().map(|pod| pod.addresses[0]).collect();
        let tenants: BTreeSet<_> =
            cluster.namespaces().filter_map(|namespace| namespace.labels.get("tenant")).collect();
        assert_eq!((cluster.pods().count(), addresses.len()), (1000, 1000));
        assert_eq!((cluster.nodes().count(), cluster.namespaces().count()), (10, 43));
        assert_eq!(tenants.len(), 10);
        attach(&mut cluster, "node-0");
        let ports = cluster.attachments().map(|attachment| attachment.port.unwrap().ofport);
        assert!(ports.eq(3..103));
    }

    #[test]
    fn each_shape_has_its_policies() {
        let counts = Shape::ALL.map(|shape| {
            let cluster = small(shape).cluster();
            let rules =
                cluster.cluster_policies().map(|policy| policy.ingress.len() + policy.egress.len());
            (cluster.tenant_definitions().count(), cluster.network_policies().count(), rules.sum())
        });
        assert_eq!(
            counts[..5],
            [(1, 0, 2), (0, 280, 0), (0, 0, 501), (1, 280, 503), (0, 0, 200_200)]
        );
        assert_eq!(counts[5..], [(0, 2200, 0), (0, 4200, 0)]);
    }

    #[test]
    fn the_seed_alone_decides() {
        let cluster = |seed| Workload { seed, ..small(Shape::Mixed) }.cluster();
        assert!(cluster(1) == cluster(1));
        assert!(cluster(1) != cluster(2));
    }
}
