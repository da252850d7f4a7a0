//! The leader keeps the APIService that leads the API server to the controller.
//!
//! While an APIService is unavailable, no namespace of the cluster can finish being deleted. So ours exists
//! only once a controller runs, is withdrawn if the API server cannot reach it, and goes with the
//! controller's ClusterRole.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::json;
use tenantflow_report::api::{GROUP, VERSION};
use tokio::time::sleep;

use super::Api;
use crate::controller::lease::Term;
use crate::controller::settings::{NAME, Settings};
use crate::retry::RETRY;
use tenantflow::kube::tolerate;

/// How often the APIService is checked.
const INSPECTION: Duration = Duration::from_secs(10);
/// How long it may be unavailable, and how long it then stays withdrawn.
const PATIENCE: Duration = Duration::from_secs(60);
const WITHDRAWAL: Duration = Duration::from_secs(600);

pub async fn register(api: Arc<Api>, settings: &Settings, term: Term) {
    let services = kube::Api::<APIService>::all(api.client.clone());
    let name = format!("{VERSION}.{GROUP}");
    let mut unavailable_since = None;
    loop {
        if !term.is_ours() {
            unavailable_since = None;
            sleep(RETRY / 4).await;
            continue;
        }
        match apply(&api, &services, &name, settings).await {
            Ok(None) => unavailable_since = None,
            Ok(Some(cause))
                if unavailable_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE =>
            {
                tracing::error!(
                    "withdrawing {name} for a while, as the API server cannot reach it: {cause}"
                );
                if tolerate(404, services.delete(&name, &DeleteParams::default()).await).is_ok() {
                    sleep(WITHDRAWAL).await;
                    unavailable_since = None;
                }
            }
            Ok(Some(_)) => {}
            Err(error) => tracing::warn!("cannot register {name}: {error:#}"),
        }
        sleep(INSPECTION).await;
    }
}

/// Returns why the APIService is not available, if it is not.
async fn apply(
    api: &Api,
    services: &kube::Api<APIService>,
    name: &str,
    settings: &Settings,
) -> Result<Option<String>> {
    api.front_proxy().await.context("the API server has no aggregation layer")?;
    let role = kube::Api::<ClusterRole>::all(api.client.clone()).get_opt(NAME).await?;
    let owners = role.map(|role| {
        [json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": NAME, "uid": role.metadata.uid})]
    });
    let service = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
        "metadata": {"name": name, "ownerReferences": owners},
        "spec": {
            "group": GROUP, "version": VERSION, "groupPriorityMinimum": 100, "versionPriority": 100,
            "service": {"namespace": settings.namespace, "name": NAME, "port": settings.api_port},
            "caBundle": api.certificate.pem,
        },
    });
    let stored =
        services.patch(name, &PatchParams::apply(NAME).force(), &Patch::Apply(service)).await?;
    let mut conditions = stored.status.into_iter().flat_map(|status| status.conditions).flatten();
    let failing =
        conditions.find(|condition| condition.type_ == "Available" && condition.status != "True");
    Ok(failing.map(|condition| condition.message.unwrap_or_default()))
}
