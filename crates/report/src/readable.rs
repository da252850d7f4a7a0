//! Decides how much of a verdict someone may see who can read only some namespaces.
//!
//! Such a caller sees the side of each of their own pods, with the platform's rules that decide it.
//! They see nothing of another namespace's side: not its pod, not its rules, and not its verdict.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use tenantflow::model::evaluate::{Connection, Evaluator, Exemption, Hop, Path, SideVerdict};
use tenantflow::model::{Cluster, Family, Side};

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

    /// Removes the DNS answers that only other namespaces were given.
    pub fn forget_answers(&self, cluster: &mut Cluster) {
        let mut answers = Vec::from_iter(cluster.dns_answers().cloned());
        answers.iter_mut().for_each(|answer| answer.namespaces.retain(|name, _| self.has(name)));
        cluster.extend(answers);
    }

    /// What may be seen of some paths, and whether that is all of them.
    pub(crate) fn filter(&self, mut paths: Vec<Path>, evaluator: &Evaluator) -> (Vec<Path>, bool) {
        if *self == Self::All {
            return (paths, true);
        }
        // The hidden side's rules also split the ends into classes, which would show what those rules
        // select. So of the paths with a hidden side that look alike, only the lowest stays.
        paths.sort_by_key(|path| (path.connection.client, path.connection.server));
        let (mut visible, mut shown) = (Vec::new(), Vec::new());
        let mut is_whole = true;
        for path in paths {
            let Some((path, is_partial)) = self.visible_part(path, evaluator) else {
                is_whole = false;
                continue;
            };
            if is_partial && let Some(Hop::Judged(connection, verdict)) = path.hops.last() {
                let look = (
                    Family::of(connection.client),
                    Side::ALL.map(|side| verdict.side(side).steps().to_vec()),
                );
                if shown.contains(&look) {
                    continue;
                }
                shown.push(look);
            }
            visible.push(path);
        }
        (visible, is_whole)
    }

    /// The path as far as the first denial that may be seen, and whether a side of that is hidden. `None`
    /// if what is hidden decides the path.
    fn visible_part(&self, mut path: Path, evaluator: &Evaluator) -> Option<(Path, bool)> {
        let is_own = |network, address| self.has_pod(network, address, evaluator) == Some(true);
        let opened = &path.connection;
        for (index, hop) in path.hops.iter().enumerate() {
            match hop {
                Hop::Judged(connection, verdict) => {
                    let hides = |side| self.hides(connection, side, evaluator);
                    let is_partial = Side::ALL.into_iter().any(hides);
                    let denies = |side| !hides(side) && !verdict.side(side).is_allowed();
                    if Side::ALL.into_iter().any(denies) {
                        let mut verdict = verdict.clone();
                        for (side, own) in [
                            (Side::Egress, &mut verdict.egress),
                            (Side::Ingress, &mut verdict.ingress),
                        ] {
                            if hides(side) {
                                *own = SideVerdict::Exempt(Exemption::NotAPod);
                            }
                        }
                        let last = Hop::Judged(connection.clone(), verdict);
                        path.hops.splice(index.., [last]);
                        // The count would tell how many pods the other namespace has.
                        path.count = if is_partial { 1 } else { path.count };
                        return Some((path, is_partial));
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
        Some((path, false))
    }
}
