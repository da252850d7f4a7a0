//! The agent's health and metrics, and their pages `/healthz`, `/readyz` and `/metrics`.
//!
//! The event loop reports its readiness each time that it goes round. An agent whose loop has stopped
//! going round is neither alive nor ready, whatever it last reported.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::{Router, extract::State, routing::any};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::registry::{Metric, Registry};
use tokio::sync::watch;

use super::denials;
use crate::http::verdict;

/// The event loop goes round each second. Only a commit of very many flows holds it for long.
const STUCK: Duration = Duration::from_secs(300);

pub struct Health {
    /// When the event loop last went round, and whether it was ready then.
    last: watch::Sender<(Instant, Result<(), String>)>,
    /// Whether this agent is the one that has the node.
    pub has_node: AtomicBool,
    registry: Registry,
    ready: Gauge,
    pub objects: Gauge,
    pub faulty_objects: Gauge,
    pub pods: Gauge,
    pub flows: Gauge,
    pub dns_addresses: Gauge,
    pub flow_changes: Counter,
    pub update_errors: Counter,
    pub update_seconds: Histogram,
    pub denials: denials::Metrics,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Default for Health {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("tenantflow");
        let denials = denials::Metrics::default();
        registry.register(
            "denied_packets",
            "Packets that a rule has denied",
            denials.denied.clone(),
        );
        let help = "First packets of connections that an audit rule would have denied";
        registry.register("audited_packets", help, denials.audited.clone());
        let mut gauge = |name, help| register(&mut registry, name, help, Gauge::default());
        let counter = |all: &mut _, name, help| register(all, name, help, Counter::default());
        let seconds = Histogram::new(exponential_buckets(0.000_25, 4.0, 9));
        let seconds_help = "Time from the start of a batch until it is in force";
        Self {
            last: watch::Sender::new((Instant::now(), Err("the agent is starting".to_owned()))),
            has_node: AtomicBool::new(false),
            ready: gauge("ready", "Whether the flows follow the cluster"),
            objects: gauge("objects", "Objects in the compiler"),
            faulty_objects: gauge("faulty_objects", "Objects with an error or a warning"),
            pods: gauge("pods", "Interfaces of pods that may send"),
            flows: gauge("flows", "Flows that the bridge is to have"),
            dns_addresses: gauge("dns_addresses", "Addresses learnt from DNS"),
            flow_changes: counter(&mut registry, "flow_changes", "Flows written or deleted"),
            update_errors: counter(&mut registry, "update_errors", "Updates that failed"),
            update_seconds: register(&mut registry, "update_seconds", seconds_help, seconds),
            denials,
            registry,
        }
    }
}

impl Health {
    pub fn set(&self, readiness: Result<(), String>) {
        match &readiness {
            _ if readiness == self.last.borrow().1 => {}
            Ok(()) => tracing::info!("ready"),
            Err(reason) => tracing::info!("not ready: {reason}"),
        }
        self.ready.set(readiness.is_ok().into());
        let _ = self.last.send_replace((Instant::now(), readiness));
    }

    /// Returns the cause if the agent is at no time ready within `patience`, and otherwise never.
    pub async fn never_ready(&self, patience: Duration) -> String {
        let mut last = self.last.subscribe();
        let ready = last.wait_for(|(_, readiness)| readiness.is_ok());
        let is_late = tokio::time::timeout(patience, ready).await.is_err();
        let cause = self.last.borrow().1.clone().err();
        let Some(cause) = cause.filter(|_| is_late) else { return std::future::pending().await };
        cause
    }

    /// Whether the agent is alive, or why not.
    pub fn liveness(&self) -> Result<(), String> {
        let is_stuck = self.last.borrow().0.elapsed() > STUCK;
        if is_stuck { Err("the agent is stuck".to_owned()) } else { Ok(()) }
    }

    pub fn readiness(&self) -> Result<(), String> {
        self.liveness()?;
        self.last.borrow().1.clone()
    }
}

pub fn routes(health: Arc<Health>) -> Router {
    let metrics = async |health: State<Arc<Health>>| {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_text::encode(&mut text, &health.registry);
        ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text)
    };
    Router::new()
        .route("/healthz", any(async |health: State<Arc<Health>>| verdict(health.liveness())))
        .route("/readyz", any(async |health: State<Arc<Health>>| verdict(health.readiness())))
        .route("/metrics", any(metrics))
        .fallback((StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n"))
        .with_state(health)
}
