//! `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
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

use crate::http;

/// The node's loop goes round each second. Only a commit of very many flows holds it for long.
const STUCK: Duration = Duration::from_secs(300);

pub struct Health {
    /// When the node's loop last went round, and why it was not ready then.
    last: Mutex<(Instant, Result<(), String>)>,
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

    fn page(&self, path: &str) -> Response<Full<Bytes>> {
        let (at, readiness) = self.last.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut kind = http::TEXT;
        let (status, text) = match (path, readiness) {
            ("/healthz" | "/readyz", _) if at.elapsed() > STUCK => {
                (StatusCode::SERVICE_UNAVAILABLE, "the agent is stuck\n".to_owned())
            }
            ("/readyz", Err(reason)) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
            ("/healthz" | "/readyz", _) => (StatusCode::OK, "ok\n".to_owned()),
            ("/metrics", _) => {
                kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                (StatusCode::OK, self.metrics())
            }
            _ => (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n".to_owned()),
        };
        http::page(status, kind, text)
    }
}

pub async fn serve(listener: TcpListener, health: Arc<Health>) {
    loop {
        let (stream, health) = (http::accept(&listener).await, health.clone());
        let service = hyper::service::service_fn(move |request: Request<_>| {
            std::future::ready(Ok::<_, Infallible>(health.page(request.uri().path())))
        });
        tokio::spawn(http::converse(stream, service));
    }
}
