//! Puts the filter into a whole configuration, for an Envoy that runs beside the application and
//! needs no service mesh.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tenantflow_cluster::Pod;

use super::{Filter, MAX_PROGRAM_SIZE, TrustDomain};

/// The settings of an Envoy that takes a pod's connections over mutual TLS, and passes the requests
/// that the [`Filter`] admits to the application.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sidecar {
    /// Each port that clients connect to, and the one on which the application listens at 127.0.0.1.
    pub ports: BTreeMap<u16, u16>,
    /// The folder that has `tls.crt`, `tls.key` and `ca.crt`, as a Secret from cert-manager does.
    pub certificates: String,
    /// The largest program that Envoy is to accept for an expression.
    pub max_program_size: u64,
}

impl Sidecar {
    /// The settings for these ports and certificates.
    pub fn new(
        ports: impl IntoIterator<Item = (u16, u16)>,
        certificates: impl Into<String>,
    ) -> Self {
        let (ports, certificates) = (ports.into_iter().collect(), certificates.into());
        Self { ports, certificates, max_program_size: MAX_PROGRAM_SIZE }
    }

    /// Envoy's bootstrap configuration, as protobuf's JSON. `filter` is that of `pod` in `domain`.
    pub fn bootstrap(&self, pod: &Pod, filter: &Filter, domain: &TrustDomain) -> Value {
        let listeners = self.ports.keys().map(|&port| {
            let mut listener = json!({
                "name": name(port),
                "address": address("0.0.0.0", port),
                "filter_chains": [{"transport_socket": self.tls(domain), "filters": [http(port, filter)]}],
            });
            if pod.addresses.iter().any(|address| address.is_ipv6()) {
                listener["additional_addresses"] = json!([{"address": address("::", port)}]);
            }
            listener
        });
        let clusters = self.ports.iter().map(|(&port, &application)| {
            let endpoint = json!({"endpoint": {"address": address("127.0.0.1", application)}});
            let assignment =
                json!({"cluster_name": name(port), "endpoints": [{"lb_endpoints": [endpoint]}]});
            json!({"name": name(port), "load_assignment": assignment})
        });
        let limits = json!({"re2.max_program_size.error_level": self.max_program_size});
        json!({
            "static_resources": {"listeners": Value::from_iter(listeners), "clusters": Value::from_iter(clusters)},
            "layered_runtime": {"layers": [{"name": "limits", "static_layer": limits}]},
        })
    }

    fn tls(&self, domain: &TrustDomain) -> Value {
        let file = |name| json!({"filename": format!("{}/{name}", self.certificates)});
        let in_domain =
            json!({"san_type": "URI", "matcher": {"prefix": format!("spiffe://{domain}/")}});
        json!({
            "name": "envoy.transport_sockets.tls",
            "typed_config": {
                "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext",
                "require_client_certificate": true,
                "common_tls_context": {
                    "alpn_protocols": ["h2", "http/1.1"],
                    "tls_certificates": [{"certificate_chain": file("tls.crt"), "private_key": file("tls.key")}],
                    "validation_context": {"trusted_ca": file("ca.crt"), "match_typed_subject_alt_names": [in_domain]},
                },
            },
        })
    }
}

fn name(port: u16) -> String {
    format!("port-{port}")
}

fn address(address: &str, port: u16) -> Value {
    json!({"socket_address": {"address": address, "port_value": port}})
}

/// It changes no path, so the application gets the very request that the filter has judged.
fn http(port: u16, filter: &Filter) -> Value {
    // How long a request may take is the application's affair.
    let route =
        json!({"match": {"prefix": "/"}, "route": {"cluster": name(port), "timeout": "0s"}});
    let router = json!({
        "name": "envoy.filters.http.router",
        "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"},
    });
    json!({
        "name": "envoy.filters.network.http_connection_manager",
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
            "stat_prefix": name(port),
            "route_config": {"virtual_hosts": [{"name": "application", "domains": ["*"], "routes": [route]}]},
            "http_filters": [filter, router],
        },
    })
}
