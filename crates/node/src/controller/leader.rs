//! What only the holder of the lease does.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client};
use serde_json::json;
use tenantflow::model::provider::{self, Topology};
use tenantflow::model::{Kind, Object, ObjectKey};
use tokio::sync::mpsc;

use super::lease::Term;
use super::state::State;
use super::webhook::Registration;
use super::{NAME, status};
use crate::api::{Report, Resource, placeless};

/// How often the webhook's configuration is checked, in case someone has changed it.
const INSPECTION: Duration = Duration::from_secs(10);
/// The most statuses that are written before the next allocation.
const STATUSES: usize = 32;

pub struct Leader {
    client: Client,
    registration: Registration,
    reports: mpsc::UnboundedSender<Report>,
    term: Term,
    is_leading: bool,
    /// Whether the cluster has changed since the last whole round.
    pub is_due: bool,
    /// The namespaces that the webhook was last given, and when.
    registered: Option<(BTreeSet<String>, Instant)>,
    /// The faults that have an event, by their objects' UIDs.
    reported: HashSet<(String, String)>,
    /// The version of each object that was last written over, until the watch shows a later one.
    written: BTreeMap<ObjectKey, (Option<String>, Instant)>,
}

impl Leader {
    pub fn new(
        client: Client,
        registration: Registration,
        reports: mpsc::UnboundedSender<Report>,
        term: Term,
    ) -> Self {
        let (registered, reported, written) = Default::default();
        Self {
            client,
            registration,
            reports,
            term,
            is_leading: false,
            is_due: true,
            registered,
            reported,
            written,
        }
    }

    /// Whether it has gained the lease since the last call.
    pub fn has_taken_over(&mut self) -> bool {
        let was_leading = std::mem::replace(&mut self.is_leading, self.term.is_ours());
        if was_leading != self.is_leading {
            tracing::info!("{}", if self.is_leading { "leading" } else { "no longer leading" });
            (self.is_due, self.registered) = (true, None);
        }
        self.is_leading && !was_leading
    }

    pub async fn work(&mut self, state: &State) {
        if !self.is_leading || !self.term.is_ours() || state.watched.currency().is_err() {
            return;
        }
        if let Err(error) = self.register(state).await {
            tracing::warn!("cannot configure the webhook: {error:#}");
        }
        if self.is_due {
            self.is_due = !self.reconcile(state).await;
        }
    }

    async fn register(&mut self, state: &State) -> Result<()> {
        let namespaces = BTreeSet::from_iter(
            state.cluster.attachment_definitions().map(|it| it.namespace.clone()),
        );
        if self
            .registered
            .as_ref()
            .is_some_and(|(old, at)| *old == namespaces && at.elapsed() < INSPECTION)
        {
            return Ok(());
        }
        self.registration.scope(&self.client, &namespaces).await?;
        self.registered = Some((namespaces, Instant::now()));
        Ok(())
    }

    /// Returns whether the cluster has all that it should. One failed write holds no other back.
    async fn reconcile(&mut self, state: &State) -> bool {
        let allocated = provider::allocate(&state.cluster);
        let mut wanted = BTreeMap::from_iter(
            allocated.records.into_iter().map(Object::from).map(|it| (it.key(), Some(it))),
        );
        for record in state.cluster.allocation_records() {
            wanted.entry(ObjectKey::new(Kind::AllocationRecord, &record.network)).or_default();
        }
        wanted.retain(|key, record| record.as_ref() != state.cluster.get(key));
        self.written.retain(|_, (_, at)| at.elapsed() < Duration::from_secs(2));
        let mut is_whole = wanted.is_empty();
        for (key, record) in wanted {
            if self.may_write(&key, state) {
                warn(&key, self.write_record(&key, record, state).await);
            }
        }

        let mut faults = BTreeMap::<_, Vec<_>>::from_iter(
            state.stored.iter().map(|(key, it)| (key, it.faults.clone())),
        );
        for fault in allocated.diagnostics {
            fault
                .object
                .as_ref()
                .and_then(|key| faults.get_mut(key))
                .into_iter()
                .for_each(|all| all.push(fault.clone()));
        }
        let (topology, mut reported, mut room) =
            (Topology::new(&state.cluster), HashSet::new(), STATUSES);
        for ((key, stored), faults) in state.stored.iter().zip(faults.into_values()) {
            let faults = Vec::from_iter(faults.into_iter().map(placeless));
            let report = Report {
                key: key.clone(),
                uid: stored.uid.clone(),
                generation: stored.generation,
                faults,
                accepted: None,
            };
            if let Some(status) = status::wanted(&report, &topology, &stored.status)
                .filter(|it| !status::is_shown(it, &stored.status))
            {
                is_whole = false;
                if room > 0 && self.may_write(key, state) {
                    room -= 1;
                    warn(key, self.write_status(key, &stored.uid, status).await);
                }
            }
            let seen = (stored.uid.clone(), report.words().1);
            if !report.faults.is_empty()
                && reported.insert(seen.clone())
                && !self.reported.contains(&seen)
            {
                let _ = self.reports.send(report);
            }
        }
        self.reported = reported;
        is_whole
    }

    fn may_write(&mut self, key: &ObjectKey, state: &State) -> bool {
        let version = state.stored.get(key).map(|it| it.version.clone());
        let is_awaited = self.written.get(key).is_some_and(|it| it.0 == version);
        let may = !is_awaited && self.term.is_ours();
        self.written.extend(may.then(|| (key.clone(), (version, Instant::now()))));
        may
    }

    fn api(&self, key: &ObjectKey) -> Api<DynamicObject> {
        let (client, resource) = (self.client.clone(), Resource::Model(key.kind).api());
        match &key.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &resource),
            None => Api::all_with(client, &resource),
        }
    }

    /// The write fails unless it is over the version that it was made from. So even two leaders could
    /// not give one address out twice.
    async fn write_record(
        &self,
        key: &ObjectKey,
        record: Option<Object>,
        state: &State,
    ) -> Result<()> {
        let (api, version) = (self.api(key), state.stored.get(key).map(|it| it.version.clone()));
        let Some(record) = record else {
            let preconditions = Preconditions { resource_version: version, uid: None };
            return Ok(api
                .delete(&key.name, &DeleteParams::default().preconditions(preconditions))
                .await
                .map(drop)?);
        };
        let mut record: DynamicObject = serde_json::from_value(json!(record))?;
        record.metadata.resource_version = version;
        match record.metadata.resource_version {
            Some(_) => api.replace(&key.name, &PostParams::default(), &record).await?,
            None => api.create(&PostParams::default(), &record).await?,
        };
        Ok(())
    }

    async fn write_status(
        &self,
        key: &ObjectKey,
        uid: &str,
        status: serde_json::Value,
    ) -> Result<()> {
        let (api_version, kind) = (key.kind.api_version(), key.kind.name());
        let patch = json!({"apiVersion": api_version, "kind": kind, "metadata": {"uid": uid}, "status": status});
        self.api(key)
            .patch_status(&key.name, &PatchParams::apply(NAME).force(), &Patch::Apply(patch))
            .await?;
        Ok(())
    }
}

fn warn(key: &ObjectKey, outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!("cannot write {key}: {error:#}");
    }
}
