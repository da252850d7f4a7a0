//! Lets pods onto a new node once they would be policed there.
//!
//! In policy-only mode the other plugin makes a node ready, often before our image has been pulled. A node that registers
//! with this taint gets no pods until the plugin is chained.

use anyhow::Result;
use backon::Retryable;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tenantflow::kube::connect;
use tokio::time::timeout;

use super::cluster::REQUEST_TIMEOUT;
use crate::retry::{RETRY, every};

const TAINT: &str = "tenantflow.dev/agent-not-ready";

/// Tries until the node is without the taint.
pub async fn remove(node: String) {
    let log =
        |error: &anyhow::Error, _| tracing::warn!("cannot remove the taint {TAINT}: {error:#}");
    let attempt = || async { timeout(REQUEST_TIMEOUT, try_to_remove(&node)).await? };
    let _ = attempt.retry(every(RETRY)).notify(log).await;
}

async fn try_to_remove(name: &str) -> Result<()> {
    let nodes = Api::<Node>::all(connect().await?.0);
    let node = nodes.get(name).await?;
    let mut taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
    if taints.extract_if(.., |taint| taint.key == TAINT).count() > 0 {
        // The version keeps this from undoing someone else's change to the taints.
        let metadata = json!({"resourceVersion": node.metadata.resource_version});
        let patch = Patch::Merge(json!({"metadata": metadata, "spec": {"taints": taints}}));
        nodes.patch(name, &PatchParams::default(), &patch).await?;
    }
    Ok(())
}
