//! Readiness and metrics, and their pages `/healthz`, `/readyz` and `/metrics`.
//!
//! A loop reports its readiness each time that it goes round. One that has stopped going round is neither alive nor
//! ready, whatever it last reported.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::{Router, extract::State, routing::any};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::registry::{Metric, Registry};
use tenantflow_cluster::Cluster;
use tenantflow_kube::Faults;
use tenantflow_ovs_backend::Applied;
use tokio::net::TcpListener;
use tokio::sync::watch;

/// A loop goes round each second. Only a commit of very many flows holds it for long.
const STUCK: Duration = Duration::from_secs(300);

/// Whether a backend follows the cluster, and the metrics of the loop that makes it.
pub struct Health {
    /// When the loop last went round, and whether it was ready then.
    last: watch::Sender<(Instant, Result<(), String>)>,
    registry: Registry,
    ready: Gauge,
    objects: Gauge,
    faulty_objects: Gauge,
    flow_changes: Counter,
    update_errors: Counter,
    update_seconds: Histogram,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Default for Health {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("tenantflow");
        let mut gauge = |name, help| register(&mut registry, name, help, Gauge::default());
        let counter = |all: &mut _, name, help| register(all, name, help, Counter::default());
        let seconds = Histogram::new(exponential_buckets(0.000_25, 4.0, 9));
        let seconds_help = "Time from the start of a batch until it is in force";
        Self {
            last: watch::Sender::new((Instant::now(), Err("it is starting".to_owned()))),
            ready: gauge("ready", "Whether the flows or rows follow the cluster"),
            objects: gauge("objects", "Objects in the compiler"),
            faulty_objects: gauge("faulty_objects", "Objects with an error or a warning"),
            flow_changes: counter(
                &mut registry,
                "flow_changes",
                "Flows or rows written or deleted",
            ),
            update_errors: counter(&mut registry, "update_errors", "Updates that failed"),
            update_seconds: register(&mut registry, "update_seconds", seconds_help, seconds),
            registry,
        }
    }
}

impl Health {
    /// Adds a metric of `prometheus-client`, and returns it. Its name gets the prefix `tenantflow_`.
    pub fn register<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        register(&mut self.registry, name, help, metric)
    }

    /// Says whether the backend follows the cluster, or why not. A change is logged.
    pub fn set(&self, readiness: Result<(), String>) {
        match &readiness {
            _ if readiness == self.last.borrow().1 => {}
            Ok(()) => tracing::info!("ready"),
            Err(reason) => tracing::info!("not ready: {reason}"),
        }
        self.ready.set(readiness.is_ok().into());
        let _ = self.last.send_replace((Instant::now(), readiness));
    }

    /// Counts a call to the backend, with `None` if it has failed, for a batch that has taken this long.
    pub fn count(&self, applied: Option<&Applied>, elapsed: Duration) {
        let Some(applied) = applied else {
            self.update_errors.inc();
            return;
        };
        self.flow_changes.inc_by((applied.written + applied.deleted) as u64);
        self.update_seconds.observe(elapsed.as_secs_f64());
    }

    /// Sets the gauges of objects.
    pub fn count_objects(&self, cluster: &Cluster, faults: &Faults) {
        self.objects.set(cluster.objects().len() as i64);
        self.faulty_objects.set(faults.count() as i64);
    }

    /// Returns once it is ready.
    pub async fn ready(&self) {
        let _ = self.last.subscribe().wait_for(|(_, readiness)| readiness.is_ok()).await;
    }

    /// Whether the loop is alive, or why not.
    pub fn liveness(&self) -> Result<(), String> {
        let is_stuck = self.last.borrow().0.elapsed() > STUCK;
        if is_stuck { Err("it is stuck".to_owned()) } else { Ok(()) }
    }

    /// Whether the backend follows the cluster, or why not.
    pub fn readiness(&self) -> Result<(), String> {
        self.liveness()?;
        self.last.borrow().1.clone()
    }

    /// The page of metrics, for a handler of `axum`.
    pub fn metrics(&self) -> impl IntoResponse + use<> {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &self.registry);
        ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text)
    }

    /// The three pages, for a server of your own.
    pub fn routes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/healthz", any(async |health: State<Arc<Self>>| Self::page(health.liveness())))
            .route("/readyz", any(async |health: State<Arc<Self>>| Self::page(health.readiness())))
            .route("/metrics", any(async |health: State<Arc<Self>>| health.metrics()))
            .fallback((StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n"))
            .with_state(self)
    }

    /// Serves them over plain HTTP, without end.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        // It tries again after any error.
        let _ = axum::serve(listener, self.routes()).await;
    }

    /// The page of a health check: "ok", or status 503 with the reason.
    pub fn page(outcome: Result<(), String>) -> Result<&'static str, (StatusCode, String)> {
        outcome.map(|()| "ok\n").map_err(|reason| (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"))
    }
}
