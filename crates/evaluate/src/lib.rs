//! The plain evaluator: the verdict on a connection, straight from the policy objects.
//!
//! It shares no lowering with the compiler, so that their agreement means something. Keep it so.
//!
//! ```
//! use tenantflow_evaluate::Evaluator;
//! use tenantflow_model::{Cluster, NetworkPolicy, Pod, Selector, Side};
//!
//! let mut cluster = Cluster::default();
//! cluster.insert(Pod::new("shop", "db").running("node-1", ["10.0.0.2".parse()?]));
//! cluster.insert(NetworkPolicy::new("shop", "shut", Selector::all()).isolating(Side::Ingress, []));
//!
//! let evaluator = Evaluator::new(&cluster);
//! let connections = evaluator.connections("192.0.2.7", "shop/db", "tcp/5432".parse()?)?;
//! assert!(!evaluator.evaluate(&connections[0]).is_allowed());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod connection;
mod endpoint;
pub mod expect;
mod http;
mod inventory;
mod ladder;
mod matching;
mod namespace;
mod path;
mod ranking;
mod service;
mod tenancy;
mod tiers;
mod verdict;

use std::collections::HashMap;
use std::net::IpAddr;

pub use connection::Connection;
pub use endpoint::{EndpointError, NetworkAddress};
pub use http::Request;
#[doc(hidden)]
pub use ladder::{Peer, PeerKey, Rung};
pub use path::{Hop, Path};
pub use tenantflow_model::Service;
pub use verdict::{Exemption, Outcome, SideVerdict, Step, Verdict};

use self::inventory::{Holder, Inventory};
use self::matching::Question;
use self::namespace::Policies;
use self::ranking::Ranking;
use self::tiers::Audit;
use tenantflow_model::provider::Topology;
use tenantflow_model::{Cluster, ClusterService, Pod, Side, Tier};

/// Gives verdicts on the connections of one cluster.
#[derive(Debug)]
pub struct Evaluator<'a> {
    cluster: &'a Cluster,
    topology: Topology,
    inventory: Inventory<'a>,
    ranking: Ranking<'a>,
    /// By namespace.
    policies: HashMap<String, Policies<'a>>,
    services: &'a [ClusterService],
}

impl<'a> Evaluator<'a> {
    /// Indexes `cluster`.
    pub fn new(cluster: &'a Cluster) -> Self {
        let policies = cluster
            .accounts()
            .into_iter()
            .map(|it| (it.namespace.clone(), Policies::new(&it, cluster)));
        let topology = Topology::new(cluster);
        let (inventory, ranking) = (Inventory::new(cluster, &topology), Ranking::new(cluster));
        Self { cluster, topology, inventory, ranking, policies: policies.collect(), services: &[] }
    }

    /// Lets a server be named by one of these Services.
    #[must_use]
    pub fn with_services(self, services: &'a [ClusterService]) -> Self {
        Self { services, ..self }
    }

    /// The verdict on `connection`. Both sides are judged, even if the first denies.
    pub fn evaluate(&self, connection: &Connection) -> Verdict {
        Verdict {
            egress: self.judge(connection, Side::Egress),
            ingress: self.judge(connection, Side::Ingress),
        }
    }

    /// The pod that holds `address` on `network`: of several that claim it, the one that wins.
    pub fn pod_at(&self, network: &str, address: IpAddr) -> Option<&'a Pod> {
        self.inventory.holder(network, address).pod()
    }

    fn judge(&self, connection: &Connection, side: Side) -> SideVerdict {
        let Connection { network, client, server, service, is_hairpin } = connection;
        let (own_address, peer_address) = match side {
            Side::Egress => (*client, *server),
            Side::Ingress => (*server, *client),
        };
        let subject = match self.inventory.holder(network, own_address) {
            Holder::Pod(pod) => pod,
            Holder::UnknownPod => return SideVerdict::Exempt(Exemption::UnknownPod),
            Holder::Other => return SideVerdict::Exempt(Exemption::NotAPod),
        };
        let peer = self.inventory.holder(network, peer_address);
        let is_own = peer.pod().is_some_and(|peer| std::ptr::eq(peer, subject));
        if is_own && !is_hairpin {
            return SideVerdict::Exempt(Exemption::OwnAddress);
        }
        if side == Side::Ingress && self.inventory.is_node_of(subject, network, peer_address) {
            return SideVerdict::Exempt(Exemption::OwnNode);
        }

        let question =
            Question { evaluator: self, side, subject, peer, peer_address, service: *service };
        let (mut steps, mut audit) = (Vec::new(), Audit::Open);
        for tier in [Tier::Admin, Tier::Deny, Tier::Namespace, Tier::Baseline] {
            let step = if is_own && tier == Tier::Namespace {
                question.hairpin(&mut audit)
            } else {
                question.walk(tier, &mut audit)
            };
            let goes_on = matches!(step.outcome, Outcome::NoMatch | Outcome::Pass(_));
            steps.push(step);
            if !goes_on {
                break;
            }
        }
        let pod = subject.key();
        SideVerdict::Judged { pod, steps }
    }
}
