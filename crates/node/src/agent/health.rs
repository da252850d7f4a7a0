//! `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::{Request, Response, StatusCode};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::http;

/// The node's loop goes round each second. Only a commit of very many flows holds it for long.
const STUCK: Duration = Duration::from_secs(300);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Health {
    /// When the node's loop last went round, and why it was not ready then.
    last: Mutex<(Instant, Result<(), String>)>,
    /// Whether this agent is the one that has the node.
    pub has_node: AtomicBool,
    ready: Gauge,
    pub objects: Gauge,
    pub faulty_objects: Gauge,
    pub pods: Gauge,
    pub flows: Gauge,
    pub dns_addresses: Gauge,
    pub flow_changes: Counter,
    pub update_errors: Counter,
    pub update_seconds: Histogram,
}

impl Default for Health {
    fn default() -> Self {
        let (ready, objects, faulty_objects, pods, flows, dns_addresses) = Default::default();
        Self {
            last: Mutex::new((Instant::now(), Err("the agent is starting".to_owned()))),
            has_node: AtomicBool::new(false),
            ready,
            objects,
            faulty_objects,
            pods,
            flows,
            dns_addresses,
            flow_changes: Counter::default(),
            update_errors: Counter::default(),
            update_seconds: Histogram::new(exponential_buckets(0.000_25, 4.0, 9)),
        }
    }
}

impl Health {
    pub fn set(&self, readiness: Result<(), String>) {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        match &readiness {
            _ if readiness == last.1 => {}
            Ok(()) => tracing::info!("ready"),
            Err(reason) => tracing::info!("not ready: {reason}"),
        }
        self.ready.set(readiness.is_ok().into());
        *last = (Instant::now(), readiness);
    }

    /// Returns the cause if the agent is at no time ready within `patience`, and otherwise never.
    pub async fn never_ready(&self, patience: Duration) -> String {
        let start = Instant::now();
        loop {
            let (_, readiness) = self.last.lock().unwrap_or_else(PoisonError::into_inner).clone();
            match readiness {
                Ok(()) => return std::future::pending().await,
                Err(cause) if start.elapsed() > patience => return cause,
                Err(_) => tokio::time::sleep(patience / 100).await,
            }
        }
    }

    fn metrics(&self) -> String {
        let mut registry = Registry::with_prefix("tenantflow");
        for (name, help, gauge) in [
            ("ready", "Whether the flows follow the cluster", &self.ready),
            ("objects", "Objects in the compiler", &self.objects),
            ("faulty_objects", "Objects with an error or a warning", &self.faulty_objects),
            ("pods", "Interfaces of pods that may send", &self.pods),
            ("flows", "Flows that the bridge is to have", &self.flows),
            ("dns_addresses", "Addresses learnt from DNS", &self.dns_addresses),
        ] {
            registry.register(name, help, gauge.clone());
        }
        registry.register("flow_changes", "Flows written or deleted", self.flow_changes.clone());
        registry.register("update_errors", "Updates that failed", self.update_errors.clone());
        let help = "Time from the start of a batch until it is in force";
        registry.register("update_seconds", help, self.update_seconds.clone());
        let mut text = String::new();
        // A string takes any text.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }

    /// Whether the agent is alive, or why not.
    pub fn liveness(&self) -> Result<(), String> {
        let (at, _) = *self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if at.elapsed() > STUCK { Err("the agent is stuck".to_owned()) } else { Ok(()) }
    }

    pub fn readiness(&self) -> Result<(), String> {
        self.liveness()?;
        self.last.lock().unwrap_or_else(PoisonError::into_inner).1.clone()
    }

    fn page(&self, path: &str) -> Response<Full<Bytes>> {
        let verdict = |outcome: Result<(), String>| match outcome {
            Ok(()) => http::page(StatusCode::OK, http::TEXT, "ok\n".to_owned()),
            Err(reason) => http::page(StatusCode::SERVICE_UNAVAILABLE, http::TEXT, reason + "\n"),
        };
        match path {
            "/healthz" => verdict(self.liveness()),
            "/readyz" => verdict(self.readiness()),
            "/metrics" => http::page(StatusCode::OK, OPEN_METRICS, self.metrics()),
            _ => {
                let help = "try /healthz, /readyz or /metrics\n".to_owned();
                http::page(StatusCode::NOT_FOUND, http::TEXT, help)
            }
        }
    }
}

/// Dropping it closes its connections too, so that no one goes on reading an agent that has handed over.
pub async fn serve(listener: TcpListener, health: Arc<Health>) {
    let mut conversations = JoinSet::new();
    loop {
        let (stream, health) = (http::accept(&listener).await, health.clone());
        while conversations.try_join_next().is_some() {}
        let service = hyper::service::service_fn(move |request: Request<_>| {
            std::future::ready(Ok::<_, Infallible>(health.page(request.uri().path())))
        });
        conversations.spawn(http::converse(stream, service));
    }
}
