//! The agent's metrics, beside the library's readiness and metrics.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use axum::Router;
use prometheus_client::metrics::gauge::Gauge;
use tenantflow::kube;

use super::denials;

pub struct Health {
    common: Arc<kube::Health>,
    /// Whether this agent is the one that has the node.
    pub has_node: AtomicBool,
    pub pods: Gauge,
    pub unpoliced_pods: Gauge,
    pub flows: Gauge,
    pub dns_addresses: Gauge,
    pub denials: denials::Metrics,
}

impl Default for Health {
    fn default() -> Self {
        let mut common = kube::Health::default();
        let denials = denials::Metrics::default();
        common.register("denied_packets", "Packets that a rule has denied", denials.denied.clone());
        let help = "First packets of connections that an audit rule would have denied";
        common.register("audited_packets", help, denials.audited.clone());
        let mut gauge = |name, help| common.register(name, help, Gauge::default());
        Self {
            has_node: AtomicBool::new(false),
            pods: gauge("pods", "Interfaces of pods that may send"),
            unpoliced_pods: gauge(
                "unpoliced_pods",
                "Pods that run without going through the bridge",
            ),
            flows: gauge("flows", "Flows that the bridge is to have"),
            dns_addresses: gauge("dns_addresses", "Addresses learnt from DNS"),
            denials,
            common: Arc::new(common),
        }
    }
}

impl Deref for Health {
    type Target = kube::Health;

    fn deref(&self) -> &kube::Health {
        &self.common
    }
}

impl Health {
    /// Returns the cause if the agent is at no time ready within `patience`, and otherwise never.
    pub async fn never_ready(&self, patience: Duration) -> String {
        let is_late = tokio::time::timeout(patience, self.ready()).await.is_err();
        let Some(cause) = self.readiness().err().filter(|_| is_late) else {
            return std::future::pending().await;
        };
        cause
    }

    pub fn routes(&self) -> Router {
        self.common.clone().routes()
    }
}
