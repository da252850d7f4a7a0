//! Keeps a new pod's addresses from the engine until the pod's policy has arrived.
//!
//! Watches of different kinds are not ordered, so a pod may arrive ahead of a policy that was written before it. The
//! engine keeps the pod closed for as long as it does not know the addresses.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tenantflow_cluster::{Change, Object, ObjectKey, Pod};
use tenantflow_kube::Barrier;
use tokio::task::{AbortHandle, JoinSet};

use crate::Engine;

/// How long a pod waits before the log says why.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct NewPods {
    barrier: Arc<Barrier>,
    waiting: HashMap<ObjectKey, Waiting>,
    checks: JoinSet<ObjectKey>,
}

struct Waiting {
    /// Its latest version.
    pod: Pod,
    check: AbortHandle,
    has_passed: bool,
}

impl NewPods {
    pub fn new(barrier: Arc<Barrier>) -> Self {
        Self { barrier, waiting: HashMap::new(), checks: JoinSet::new() }
    }

    /// Returns when some pod has passed the barrier. The next changes must have all that the watch has by then.
    pub async fn passed(&mut self) {
        let Some(first) = self.checks.join_next_with_id().await else {
            return std::future::pending().await;
        };
        let others = std::iter::from_fn(|| self.checks.try_join_next_with_id());
        for (id, key) in [first].into_iter().chain(others).flatten() {
            if let Some(waiting) = self.waiting.get_mut(&key) {
                waiting.has_passed |= waiting.check.id() == id;
            }
        }
    }

    /// Takes out the pods that must wait, and adds those that have passed.
    pub fn sift(&mut self, changes: Vec<Change>, engine: &impl Engine) -> Vec<Change> {
        let mut removed = HashSet::new();
        let mut ready = Vec::with_capacity(changes.len());
        for change in changes {
            let key = match &change {
                Change::Put(Object::Pod(pod)) => {
                    let key = pod.key();
                    let known = engine.cluster().pod(&key).filter(|_| !removed.contains(&key));
                    let is_new =
                        |address| known.is_none_or(|known| !known.addresses.contains(address));
                    if pod.addresses.iter().any(is_new) && engine.keeps_closed(pod) {
                        self.hold(key, pod.clone());
                        continue;
                    }
                    Some(key)
                }
                Change::Remove(key) => {
                    removed.insert(key.clone());
                    Some(key.clone())
                }
                Change::Put(_) | Change::PodCidrs(_) | Change::Now(_) => None,
            };
            key.and_then(|key| self.waiting.remove(&key)).inspect(|gone| gone.check.abort());
            ready.push(change);
        }
        let passed = self.waiting.extract_if(|_, waiting| waiting.has_passed);
        ready.extend(passed.map(|(_, waiting)| Change::from(waiting.pod)));
        ready
    }

    fn hold(&mut self, key: ObjectKey, pod: Pod) {
        if let Some(waiting) = self.waiting.get_mut(&key) {
            if waiting.pod.addresses == pod.addresses {
                waiting.pod = pod;
                return;
            }
            waiting.check.abort();
        }
        let (barrier, namespace, own) = (self.barrier.clone(), pod.namespace.clone(), key.clone());
        let check = self.checks.spawn(async move {
            while let Err(cause) = barrier.pass(&namespace, PATIENCE).await {
                tracing::warn!("{own} stays closed, since {cause}");
            }
            own
        });
        self.waiting.insert(key, Waiting { pod, check, has_passed: false });
    }
}
