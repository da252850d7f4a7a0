//! Lets other tasks give a running driver changes of their own, and hear what is in force.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tenantflow_cluster::{Attachment, Change, Code, Kind, ObjectKey};
use tenantflow_kube::Barrier;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

/// How long a call waits for the driver to be ready, and before that for the barrier.
const PATIENCE: Duration = Duration::from_secs(30);

/// Why a call's changes are not in force.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NotInForce(pub(crate) String);

/// Which versions of the policies a backend has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct InForce {
    /// The `resourceVersion` up to which it has each kind of policy. This is empty while the driver is not ready.
    pub revisions: BTreeMap<Kind, u64>,
    /// The policies that are not enforced as they are written, each with its fault.
    pub faults: BTreeMap<ObjectKey, Code>,
}

pub(crate) struct Call {
    pub changes: Vec<Change>,
    /// The objects that the engine must have before the call succeeds.
    pub needs: Vec<ObjectKey>,
    pub deadline: Instant,
    pub reply: oneshot::Sender<Result<(), NotInForce>>,
}

/// Reaches a [`Driver`](crate::Driver) from other tasks.
#[derive(Clone)]
pub struct Handle {
    pub(crate) calls: mpsc::UnboundedSender<Call>,
    pub(crate) barrier: Arc<Barrier>,
    pub(crate) in_force: watch::Receiver<InForce>,
}

impl Handle {
    /// Makes changes that no API server has, such as the removal of an attachment. It returns once they are in force, or
    /// after 30 seconds. Unless they were refused, they still come into force when the driver is ready again.
    pub async fn apply(
        &self,
        changes: impl IntoIterator<Item = impl Into<Change>>,
    ) -> Result<(), NotInForce> {
        self.call(changes.into_iter().map(Into::into).collect(), Vec::new()).await
    }

    /// For CNI ADD: returns once the pod has its addresses in the engine, under all policy that was written before this
    /// call. Start the pod only if this succeeds, and remove the attachment at DEL either way.
    pub async fn admit(&self, attachment: Attachment) -> Result<(), NotInForce> {
        self.barrier.pass(&attachment.namespace, PATIENCE).await.map_err(NotInForce)?;
        let needs =
            vec![attachment.pod_key(), ObjectKey::new(Kind::Namespace, &attachment.namespace)];
        self.call(vec![attachment.into()], needs).await
    }

    /// What is in force, now and from now on.
    pub fn in_force(&self) -> watch::Receiver<InForce> {
        self.in_force.clone()
    }

    async fn call(&self, changes: Vec<Change>, needs: Vec<ObjectKey>) -> Result<(), NotInForce> {
        let (reply, answer) = oneshot::channel();
        // If the driver is gone, so is `reply`.
        let _ =
            self.calls.send(Call { changes, needs, deadline: Instant::now() + PATIENCE, reply });
        answer.await.unwrap_or_else(|_| Err(NotInForce("the driver has ended".to_owned())))
    }
}
