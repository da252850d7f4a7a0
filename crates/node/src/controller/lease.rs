//! Elects the leader among the replicas, by a Lease.
//!
//! Each replica times the Lease on its own clock, from when it last saw it change, so clocks need not agree.
//! The holder acts for only two thirds of the duration, and so stops well before another may start.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tokio::sync::watch;
use tokio::time::timeout;

use super::settings::Settings;
use tenantflow::kube::jitter;
use tenantflow::kube::tolerate;

/// The annotation in which a leader tells the other replicas what is in force.
pub const NOTE: &str = "tenantflow.dev/in-force";

/// Until when this replica may act as the leader.
#[derive(Clone, Default)]
pub struct Term(watch::Sender<Option<Instant>>);

impl Term {
    pub fn is_ours(&self) -> bool {
        self.0.borrow().is_some_and(|end| Instant::now() < end)
    }
}

pub struct Election {
    api: Api<Lease>,
    name: String,
    identity: String,
    duration: Duration,
    pub term: Term,
    /// What to write as the [`NOTE`]. With `None`, the last leader's stays.
    pub note: watch::Sender<Option<String>>,
    /// What the Lease last said, and since when.
    seen: (LeaseSpec, Instant),
}

impl Election {
    pub fn new(client: &Client, settings: &Settings, name: &str, identity: &str) -> Self {
        Self {
            api: Api::namespaced(client.clone(), &settings.namespace),
            name: name.to_owned(),
            note: watch::Sender::default(),
            identity: identity.to_owned(),
            duration: Duration::from_secs(settings.lease_seconds.into()),
            term: Term::default(),
            seen: (LeaseSpec::default(), Instant::now()),
        }
    }

    /// Takes the Lease whenever it is free, and renews it while it is ours.
    pub async fn contend(&mut self) {
        let mut note = self.note.subscribe();
        loop {
            let start = Instant::now();
            match timeout(self.duration, self.write(self.identity.clone())).await {
                Ok(Ok(is_ours)) => {
                    _ = self.term.0.send_replace(is_ours.then(|| start + self.duration * 2 / 3))
                }
                Ok(Err(error)) => tracing::warn!("cannot take the lease: {error:#}"),
                Err(_) => tracing::warn!("cannot take the lease: the API server is silent"),
            }
            let _ = timeout(jitter(self.duration / 8), note.changed()).await;
        }
    }

    /// Lets another replica take over at once.
    pub async fn release(&mut self) {
        if self.term.0.send_replace(None).is_some() {
            let _ = timeout(Duration::from_secs(2), self.write(String::new())).await;
        }
    }

    /// Gives the Lease to `holder` if it is ours or free, and returns whether it did.
    async fn write(&mut self, holder: String) -> anyhow::Result<bool> {
        let mut lease = self.api.get_opt(&self.name).await?.unwrap_or_default();
        let old = lease.spec.take().unwrap_or_default();
        if self.seen.0 != old {
            self.seen = (old.clone(), Instant::now());
        }
        let last_holder = old.holder_identity.unwrap_or_default();
        let is_ours = last_holder == self.identity;
        let lasts = old.lease_duration_seconds.map_or(0, i32::unsigned_abs);
        if !is_ours && !last_holder.is_empty() && self.seen.1.elapsed().as_secs() < lasts.into() {
            return Ok(false);
        }
        let now = Some(MicroTime(k8s_openapi::jiff::Timestamp::now()));
        let transitions =
            old.lease_transitions.map(|count| count.saturating_add((!is_ours).into()));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(holder),
            lease_duration_seconds: Some(self.duration.as_secs().try_into()?),
            acquire_time: if is_ours { old.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: transitions.or(Some(0)),
            ..LeaseSpec::default()
        });
        if let Some(note) = self.note.borrow().clone() {
            lease.annotations_mut().insert(NOTE.to_owned(), note);
        }
        let written = match lease.metadata.name.replace(self.name.clone()) {
            Some(_) => self.api.replace(&self.name, &PostParams::default(), &lease).await,
            None => self.api.create(&PostParams::default(), &lease).await,
        };
        Ok(tolerate(409, written)?.is_some())
    }
}
