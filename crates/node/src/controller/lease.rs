//! Leader election, by a Lease.
//!
//! Each replica times the lease on its own clock, from when it last saw it change. The holder stops
//! well before any other may start.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::NAME;
use super::settings::Settings;

/// Until when this replica may act as the leader.
#[derive(Clone, Default)]
pub struct Term(Rc<Cell<Option<Instant>>>);

impl Term {
    pub fn is_ours(&self) -> bool {
        self.0.get().is_some_and(|end| Instant::now() < end)
    }
}

pub struct Lease {
    api: Api<DynamicObject>,
    resource: ApiResource,
    identity: String,
    duration: Duration,
    term: Term,
    /// What it last said, and since when.
    seen: RefCell<(Value, Instant)>,
}

impl Lease {
    pub fn new(client: &Client, settings: &Settings) -> (Self, Term) {
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk("coordination.k8s.io", "v1", "Lease"));
        let (api, term) =
            (Api::namespaced_with(client.clone(), &settings.namespace, &resource), Term::default());
        let (identity, duration) =
            (settings.identity(), Duration::from_secs(settings.lease_seconds.into()));
        let seen = RefCell::new((Value::Null, Instant::now()));
        (Self { api, resource, identity, duration, term: term.clone(), seen }, term)
    }

    pub async fn contend(&self) {
        loop {
            let start = Instant::now();
            match tokio::time::timeout(self.duration, self.write(&self.identity)).await {
                Ok(Ok(is_ours)) => self.term.0.set(is_ours.then(|| start + self.duration * 2 / 3)),
                Ok(Err(error)) => tracing::warn!("cannot take the lease: {error:#}"),
                Err(_) => tracing::warn!("cannot take the lease: the API server is silent"),
            }
            tokio::time::sleep(crate::api::jitter(self.duration / 8)).await;
        }
    }

    /// Lets another replica take over at once.
    pub async fn release(&self) {
        if self.term.0.take().is_some() {
            let _ = tokio::time::timeout(Duration::from_secs(2), self.write("")).await;
        }
    }

    /// Returns whether the lease was ours or free, and is now `holder`'s.
    async fn write(&self, holder: &str) -> Result<bool> {
        let stored = self.api.get_opt(NAME).await?;
        let old = stored.as_ref().map_or(Value::Null, |it| it.data["spec"].clone());
        let since = {
            let mut seen = self.seen.borrow_mut();
            if seen.0 != old {
                *seen = (old.clone(), Instant::now());
            }
            seen.1
        };
        let (other, now) = (
            old["holderIdentity"].as_str().unwrap_or_default(),
            json!(format!("{:.6}", jiff::Timestamp::now())),
        );
        let (is_ours, lasts) = (
            other == self.identity,
            Duration::from_secs(old["leaseDurationSeconds"].as_u64().unwrap_or(0)),
        );
        if !is_ours && !other.is_empty() && since.elapsed() < lasts {
            return Ok(false);
        }
        let spec = json!({
            "holderIdentity": holder,
            "leaseDurationSeconds": self.duration.as_secs(),
            "acquireTime": if is_ours { &old["acquireTime"] } else { &now },
            "renewTime": now,
            "leaseTransitions": old["leaseTransitions"].as_u64().map_or(0, |it| it + u64::from(!is_ours)),
        });
        let (parameters, spec) = (PostParams::default(), json!({"spec": spec}));
        let written = match stored {
            Some(stored) => self.api.replace(NAME, &parameters, &stored.data(spec)).await,
            None => {
                self.api
                    .create(&parameters, &DynamicObject::new(NAME, &self.resource).data(spec))
                    .await
            }
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            written => Ok(written.map(|_| true)?),
        }
    }
}
