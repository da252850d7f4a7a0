//! Decides how much of a verdict someone may see who can read only some namespaces.
//!
//! Such a caller sees the side of each of their own pods, with the platform's rules that decide it.
//! They see nothing of another namespace's side: not its pod, not its rules, and not its verdict.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use tenantflow::model::Side;
use tenantflow::model::evaluate::{Connection, Evaluator, Hop, Path};

/// The namespaces whose pods and policies a caller may read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Readable {
    All,
    Only(BTreeSet<String>),
}

impl Readable {
    pub fn has(&self, namespace: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(namespaces) => namespaces.contains(namespace),
        }
    }

    /// Whether the pod at this address may be read, or `None` if no pod is there.
    fn has_pod(&self, network: &str, address: IpAddr, evaluator: &Evaluator) -> Option<bool> {
        evaluator.pod_at(network, address).map(|pod| self.has(&pod.namespace))
    }

    pub(crate) fn hides(&self, connection: &Connection, side: Side, evaluator: &Evaluator) -> bool {
        let address = match side {
            Side::Egress => connection.client,
            Side::Ingress => connection.server,
        };
        self.has_pod(&connection.network, address, evaluator) == Some(false)
    }

    /// The path as far as the first denial that may be seen. `None` if what is hidden decides it.
    pub(crate) fn visible_part(&self, mut path: Path, evaluator: &Evaluator) -> Option<Path> {
        if *self == Self::All {
            return Some(path);
        }
        let is_own = |network, address| self.has_pod(network, address, evaluator) == Some(true);
        let opened = &path.connection;
        for (index, hop) in path.hops.iter().enumerate() {
            match hop {
                Hop::Judged(connection, verdict) => {
                    let hides = |side| self.hides(connection, side, evaluator);
                    let is_partial = Side::ALL.into_iter().any(hides);
                    let denies = |side| !hides(side) && !verdict.side(side).is_allowed();
                    if Side::ALL.into_iter().any(denies) {
                        path.hops.truncate(index + 1);
                        // The count would tell how many pods the other namespace has.
                        path.count = if is_partial { 1 } else { path.count };
                        return Some(path);
                    } else if is_partial {
                        return None;
                    }
                }
                // A Router has no namespace, but one that carries an own pod's packets is its tenant's.
                Hop::Carried { into, .. } => {
                    let leaves_own = index == 1 && is_own(&opened.network, opened.client);
                    if !leaves_own && !is_own(&into.network, into.server) {
                        return None;
                    }
                }
                // The reason may name any tenant's objects.
                Hop::Dropped(_) => return None,
            }
        }
        Some(path)
    }
}
