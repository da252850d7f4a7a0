//! Creates the Lease by which an agent tells the other nodes that a tunnel leads to its host.
//!
//! It is never renewed, since the flows outlast the agent. It goes with its Node.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::watch;

use crate::agent::settings::Settings;
use crate::retry::RETRY;
use tenantflow::kube::tolerate;

/// `unregistered` has the Node's UID while the Lease is missing.
pub async fn register(
    client: Client,
    Settings { namespace, node, .. }: Settings,
    mut unregistered: watch::Receiver<Option<String>>,
) {
    let leases = Api::<Lease>::namespaced(client, &namespace);
    while let Ok(uid) = unregistered.wait_for(Option::is_some).await.map(|uid| uid.clone()) {
        let mut lease = Lease::default();
        lease.metadata.name = Some(node.clone());
        lease.metadata.owner_references = Some(vec![OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Node".to_owned(),
            name: node.clone(),
            uid: uid.unwrap_or_default(),
            ..OwnerReference::default()
        }]);
        if let Err(error) = tolerate(409, leases.create(&PostParams::default(), &lease).await) {
            tracing::warn!(%error, "cannot create the Lease {namespace}/{node}");
        }
        tokio::time::sleep(5 * RETRY).await;
    }
}
