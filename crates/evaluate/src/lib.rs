//! The plain evaluator gives the verdict on a connection, straight from the policy objects.
//!
//! It is the specification in code: tests and `verify` hold the compiler's flows against it. It shares
//! no lowering with the compiler, so that their agreement means something. Keep it so.
//!
//! ```
//! use tenantflow_evaluate::Evaluator;
//! use tenantflow_cluster::{Cluster, NetworkPolicy, Pod, Selector, Side};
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
//!
//! # How a verdict is reached
//!
//! Read the source in this order:
//!
//! 1. `tiers.rs` has the order in which rules are asked, and lists those that govern one side of a pod.
//! 2. `policies.rs` says which rules each kind of policy has.
//! 3. `matching.rs` says whether a rule's peers and ports match, and `tenancy.rs` what a tenant is.
//! 4. `walk.rs` takes one connection through the list. `verify` and the reports take whole sets of
//!    connections through the same list, with the same matching.
//!
//! For example, take Hard tenancy and a packet between two pods of one tenant. The client's egress side
//! and the server's ingress side must both allow it, and each goes through these tiers:
//!
//! | Tier | What happens |
//! |---|---|
//! | Admin | The platform's rules may decide. Tenancy's deny does not match, as it is for other tenants. |
//! | Deny | A DenyPolicy of the pod's namespace may deny. |
//! | Namespace | If a NetworkPolicy isolates the pod, a rule must accept the packet, or it is denied. |
//! | Baseline | Tenancy's accept of the same tenant comes first, and accepts, unless a ClusterDefaultPolicy denies by default there. |

mod connection;
mod endpoint;
mod evaluator;
pub mod expect;
mod http;
mod inventory;
mod matching;
mod pairs;
mod path;
mod peer_test;
mod policies;
mod rule;
mod service;
mod tenancy;
mod tiers;
mod verdict;
mod walk;

pub use connection::Connection;
pub use endpoint::{EndpointError, NetworkAddress};
pub use evaluator::Evaluator;
pub use http::Request;
#[doc(hidden)]
pub use matching::{Peer, port_ranges};
pub use path::{Hop, Path};
#[doc(hidden)]
pub use peer_test::{Comparison, NamespaceGroup, PeerTest};
#[doc(hidden)]
pub use rule::{PeerKey, Rule};
pub use tenantflow_cluster::Service;
pub use verdict::{Exemption, Outcome, SideVerdict, Step, Verdict};
