//! Holds a new pod back until the watches have brought all policy that was written ahead of it.
//!
//! Watches of different resources are not ordered, and a quiet one does not say how far it has come.
//! So the barrier makes a consistent list of each resource that decides the pod's side of a connection,
//! and waits until the watch agrees with it. The lists hold only metadata, only of the pod's own
//! namespace and of the platform's policies, and pods that start together share them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use kube::Client;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::core::{Request, Resource as _};
use tenantflow_cluster::{Kind, Role};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout, timeout_at};

use super::definition::{self, Definition};
use super::error::{describe, status};
use super::manifest::{Metadata, Page};
use super::{Manifest, Name, Resource};
use crate::backoff::Backoff;

/// How long a watch may lag behind a list before it is opened again.
const LAG: Duration = Duration::from_secs(3);

/// Which objects of a kind bear on a pod.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    All,
    InItsNamespace,
    ItsNamespace,
}

impl Scope {
    /// Returns `None` for a kind that decides nothing about a pod's side of a connection.
    fn of(kind: Kind) -> Option<Self> {
        match kind.role() {
            Role::Inventory => (kind == Kind::Namespace).then_some(Self::ItsNamespace),
            Role::NamespacePolicy | Role::Route => Some(Self::InItsNamespace),
            Role::ClusterPolicy | Role::Delegation => Some(Self::All),
            Role::Supplied | Role::Provider => None,
        }
    }

    fn holds(self, namespace: &str, name: &Name) -> bool {
        match self {
            Self::All => true,
            Self::InItsNamespace => *name.0 == *namespace,
            Self::ItsNamespace => *name.1 == *namespace,
        }
    }
}

/// What a watch has put in the inbox.
#[derive(Default)]
struct Delivered {
    /// False while the watch is broken, when its versions may be of another history than the server's.
    is_whole: bool,
    /// `None` if no version of the resource is served.
    api: Option<ApiResource>,
    /// Every change up to this revision has been delivered.
    revision: u64,
    objects: BTreeMap<Name, u64>,
}

/// How far one watch has come.
#[derive(Default)]
pub(super) struct Progress {
    delivered: watch::Sender<Delivered>,
    stalled: Notify,
}

impl Progress {
    pub fn list(&self, api: Option<ApiResource>, revision: u64, objects: Vec<(Name, u64)>) {
        let objects = objects.into_iter().collect();
        self.delivered.send_replace(Delivered { is_whole: true, api, revision, objects });
    }

    pub fn change(&self, name: Name, revision: u64, exists: bool) {
        self.delivered.send_modify(|delivered| {
            delivered.revision = revision;
            if exists {
                delivered.objects.insert(name, revision);
            } else {
                delivered.objects.remove(&name);
            }
        });
    }

    /// Records that the watch has delivered every change up to this version.
    pub fn advance(&self, to: &Metadata) {
        self.delivered.send_modify(|delivered| {
            delivered.is_whole = true;
            delivered.revision = to.revision();
        });
    }

    pub fn break_off(&self) {
        self.delivered.send_modify(|delivered| delivered.is_whole = false);
    }

    /// Returns when a pod has waited too long for this watch.
    pub async fn stalled(&self) {
        self.stalled.notified().await;
    }

    async fn wait_for(&self, holds: impl Fn(&Delivered) -> bool) -> Result<()> {
        let mut delivered = self.delivered.subscribe();
        let holds = |delivered: &Delivered| delivered.is_whole && holds(delivered);
        if timeout(LAG, delivered.wait_for(holds)).await.is_err() {
            self.stalled.notify_waiters();
            bail!("its watch has fallen behind");
        }
        Ok(())
    }
}

/// When the last check that succeeded began. It is locked during a check.
type Checked = Arc<tokio::sync::Mutex<Option<Instant>>>;

/// Tells when a [`Watch`](crate::Watch) has all policy that was written ahead of a new pod.
pub struct Barrier {
    client: Client,
    watches: Vec<(Kind, Scope, Arc<Progress>)>,
    /// By kind and namespace, while some pod waits.
    checks: Mutex<HashMap<(Kind, String), Checked>>,
}

impl Barrier {
    pub(super) fn new(client: Client) -> Self {
        let awaited = |&kind: &Kind| Some((kind, Scope::of(kind)?, Arc::default()));
        let watches = Kind::ALL.iter().filter_map(awaited).collect();
        Self { client, watches, checks: Mutex::default() }
    }

    /// Where the watcher of a resource must report its progress, if pods wait for that resource.
    pub(super) fn progress(&self, resource: Resource) -> Option<Arc<Progress>> {
        let own = self.watches.iter().find(|(kind, ..)| resource == Resource::Model(*kind));
        own.map(|(.., progress)| progress.clone())
    }

    /// Returns once the watch has events for all that was written before this call, and bears on a pod of
    /// this namespace.
    pub async fn pass(&self, namespace: &str, patience: Duration) -> Result<(), String> {
        let since = Instant::now();
        let checks = self.watches.iter().map(|&(kind, scope, ref progress)| async move {
            let namespace = if scope == Scope::All { "" } else { namespace };
            let mut trouble = "the API server is slow to answer".to_owned();
            let check = async {
                let mut checked = self.checked(kind, namespace).lock_owned().await;
                let mut backoff = Backoff::default();
                while checked.is_none_or(|start| start < since) {
                    let start = Instant::now();
                    match self.check(kind, scope, namespace, progress).await {
                        Ok(()) => *checked = Some(start),
                        Err(error) => {
                            trouble = describe(&error);
                            backoff.pause(status(&error)).await;
                        }
                    }
                }
            };
            let outcome = timeout_at(since + patience, check).await;
            outcome.map_err(|_| {
                format!("a {kind} that was written ahead of the pod may be missing: {trouble}")
            })
        });
        join_all(checks).await.into_iter().collect()
    }

    fn checked(&self, kind: Kind, namespace: &str) -> Checked {
        let mut checks = self.checks.lock().unwrap_or_else(PoisonError::into_inner);
        checks.retain(|_, checked| Arc::strong_count(checked) > 1);
        checks.entry((kind, namespace.to_owned())).or_default().clone()
    }

    async fn check(
        &self,
        kind: Kind,
        scope: Scope,
        namespace: &str,
        progress: &Progress,
    ) -> Result<()> {
        progress.wait_for(|_| true).await?;
        if progress.delivered.borrow().api.is_none() {
            let (definition, _) = definition::find(&self.client, Resource::Model(kind)).await?;
            if !matches!(definition, Definition::Served(_)) {
                return Ok(());
            }
            progress.wait_for(|delivered| delivered.api.is_some()).await?;
        }
        let Some(api) = progress.delivered.borrow().api.clone() else { bail!("its CRD has gone") };

        let within = (scope == Scope::InItsNamespace).then_some(namespace);
        let mut parameters = ListParams::default();
        if scope == Scope::ItsNamespace {
            parameters = parameters.fields(&format!("metadata.name={namespace}"));
        }
        let request =
            Request::new(DynamicObject::url_path(&api, within)).list_metadata(&parameters)?;
        let Page::<Manifest> { metadata: list, items } = self.client.request(request).await?;
        let listed = || items.iter().flatten().map(|object| &object.metadata);
        let names = HashSet::<_>::from_iter(listed().map(Metadata::name));
        let newest = listed().map(Metadata::revision).max();
        // An object that the list lacks was either made after it, or has a deletion still to come.
        let is_deleted = |(name, &revision): (&Name, &u64)| {
            scope.holds(namespace, name) && revision <= list.revision() && !names.contains(name)
        };
        let agrees = |delivered: &Delivered| {
            Some(delivered.revision) >= newest && !delivered.objects.iter().any(is_deleted)
        };
        progress.wait_for(agrees).await
    }
}
