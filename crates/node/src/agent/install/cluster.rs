//! Runs the uninstall's steps in the cluster, as the chart's pre-delete hook.
//!
//! Nothing else cleans a node, because an agent that ends cannot tell an uninstall from an upgrade or an eviction.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use backon::Retryable;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod, Secret};
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use tenantflow_report::api::{GROUP, VERSION};
use tokio::time::timeout;

use crate::agent::settings::NAME as AGENT;
use crate::agent_api;
use crate::retry::{RETRY, every};
use tenantflow::kube::{connect, tolerate};

/// How long one request to the API server may take.
pub const REQUEST_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

/// Like the agent's, each of these names a workload and is its pods' label `app`.
const CONTROLLER: &str = "tenantflow-controller";
const CLEANER: &str = "tenantflow-uninstall";
const WEBHOOKS: [&str; 2] = ["tenantflow-attachments", "tenantflow-policies"];

pub async fn uninstall(namespace: &str, cleaner: Option<&str>) -> Result<()> {
    let cleaner =
        cleaner.map(serde_json::from_str).transpose().context("the argument is no DaemonSet")?;
    let cluster = Cluster { client: connect().await?.0, namespace };
    // The controller would make its APIService and its Secrets again, so it goes first.
    step("remove the controller", || cluster.remove_controller()).await;
    step("end the agents", || cluster.end_agents()).await;
    if let Some(cleaner) = &cleaner {
        step("clean the nodes", || cluster.clean_nodes(cleaner)).await;
    }
    step("delete the Leases", || cluster.delete_leases()).await;
    step("end the cleaning", || delete(cluster.api::<DaemonSet>(), CLEANER)).await;
    Ok(())
}

/// Repeats a step until it is done, and says what it waits for. Cleaning this pod's own node may
/// cut its connection, so no attempt may wait for long.
async fn step<F: Future<Output = Result<()>>>(what: &str, attempt: impl Fn() -> F) {
    let bounded = || async {
        let outcome = timeout(3 * REQUEST_TIMEOUT, attempt()).await;
        outcome.ok().context("the API server does not answer")?
    };
    let mut last = String::new();
    let log = |error: &anyhow::Error, _| {
        if std::mem::replace(&mut last, format!("{error:#}")) != last {
            tracing::info!("{what}: {last}");
        }
    };
    // The schedule has no end, so this returns only on success.
    let _ = bounded.retry(every(RETRY)).notify(log).await;
    tracing::info!("{what}: done");
}

struct Cluster<'a> {
    client: Client,
    namespace: &'a str,
}

impl Cluster<'_> {
    async fn remove_controller(&self) -> Result<()> {
        delete(self.api::<Deployment>(), CONTROLLER).await?;
        self.await_pods(CONTROLLER, |_| false).await?;
        for webhook in WEBHOOKS {
            delete(Api::<ValidatingWebhookConfiguration>::all(self.client.clone()), webhook)
                .await?;
        }
        delete(Api::<APIService>::all(self.client.clone()), &format!("{VERSION}.{GROUP}")).await?;
        delete(self.api::<Secret>(), CONTROLLER).await?;
        delete(self.api::<Secret>(), agent_api::SECRET).await?;
        delete(self.api::<Lease>(), CONTROLLER).await
    }

    async fn end_agents(&self) -> Result<()> {
        delete(self.api::<DaemonSet>(), AGENT).await?;
        self.await_pods(AGENT, |_| false).await.map(drop)
    }

    async fn clean_nodes(&self, cleaner: &DaemonSet) -> Result<()> {
        let daemon_sets = self.api::<DaemonSet>();
        let present = match daemon_sets.get_opt(CLEANER).await? {
            Some(present) => present,
            None => daemon_sets.create(&PostParams::default(), cleaner).await?,
        };
        let status = present.status.unwrap_or_default();
        ensure!(
            status.observed_generation.is_some()
                && status.current_number_scheduled >= status.desired_number_scheduled,
            "waiting for the DaemonSet {CLEANER} to get its pods"
        );
        for node in self.await_pods(CLEANER, is_ready).await? {
            tracing::warn!("the node {node} is down, and was not cleaned");
        }
        Ok(())
    }

    /// The namespace may hold others' too. An agent's has its Node's name, and is owned by that.
    async fn delete_leases(&self) -> Result<()> {
        for lease in self.api::<Lease>().list(&ListParams::default()).await? {
            let name = lease.name_any();
            let mut owners = lease.owner_references().iter();
            if name.starts_with(agent_api::OVN_LEASE)
                || owners.any(|owner| owner.kind == "Node" && owner.name == name)
            {
                delete(self.api::<Lease>(), &name).await?;
            }
        }
        Ok(())
    }

    /// Fails while a pod of this workload is not done, unless its node is down. Returns those nodes.
    async fn await_pods(&self, app: &str, is_done: fn(&Pod) -> bool) -> Result<Vec<String>> {
        let pods =
            self.api::<Pod>().list(&ListParams::default().labels(&format!("app={app}"))).await?;
        let mut down = Vec::new();
        for pod in pods.iter().filter(|pod| !is_done(pod)) {
            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
            let node = node.with_context(|| format!("the pod {} has no node", pod.name_any()))?;
            ensure!(self.is_down(&node).await?, "waiting for the pod {} on {node}", pod.name_any());
            down.push(node);
        }
        Ok(down)
    }

    /// A node without a network plugin is not ready, but its kubelet still says so.
    async fn is_down(&self, name: &str) -> Result<bool> {
        let node = Api::<Node>::all(self.client.clone()).get_opt(name).await?;
        let Some(Node { status, .. }) = node else { return Ok(true) };
        let mut conditions = status.into_iter().flat_map(|status| status.conditions).flatten();
        Ok(conditions.any(|condition| condition.type_ == "Ready" && condition.status == "Unknown"))
    }

    fn api<K>(&self) -> Api<K>
    where
        K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), self.namespace)
    }
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

async fn delete<K: Clone + DeserializeOwned + Debug>(api: Api<K>, name: &str) -> Result<()> {
    let deleted = tolerate(404, api.delete(name, &DeleteParams::background()).await);
    deleted.map(drop).with_context(|| format!("cannot delete {name}"))
}
