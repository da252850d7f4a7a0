//! The fields of Services, EndpointSlices, ServiceCIDRs and Pods that the balancer reads.
//!
//! All other fields are skipped, and addresses stay text until they are used. So one odd value costs only its own
//! port or endpoint, and not the whole object.

use std::collections::HashMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use tenantflow::model::Protocol;

/// Any of those objects.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object<Spec, Status> {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub labels: HashMap<String, String>,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceSpec {
    #[serde(rename = "clusterIPs")]
    pub cluster_ips: Vec<String>,
    #[serde(rename = "externalIPs", skip_serializing_if = "Vec::is_empty")]
    pub external_ips: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub load_balancer_source_ranges: Vec<String>,
    pub ports: Vec<Port>,
    pub session_affinity: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_affinity_config: Option<AffinityConfig>,
    pub internal_traffic_policy: Option<String>,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct AffinityConfig {
    #[serde(rename = "clientIP")]
    pub client_ip: Timeout,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Timeout {
    pub timeout_seconds: Option<u32>,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceStatus {
    pub load_balancer: LoadBalancer,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct LoadBalancer {
    pub ingress: Vec<Ingress>,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ingress {
    pub ip: String,
    pub ip_mode: Option<String>,
}

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub protocol: String,
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_port: Option<u16>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slice {
    #[serde(skip_serializing)]
    pub metadata: Metadata,
    pub address_type: String,
    pub ports: Option<Vec<Port>>,
    pub endpoints: Option<Vec<Endpoint>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    addresses: Vec<String>,
    conditions: Conditions,
    pub node_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hints: Option<Box<Hints>>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

/// What the EndpointSlice controller makes of a Service's `trafficDistribution`.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hints {
    pub for_zones: Vec<Named>,
    pub for_nodes: Vec<Named>,
}

#[derive(Deserialize, Serialize)]
pub struct Named {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServiceCidrSpec {
    pub cidrs: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Container {
    pub ports: Vec<ContainerPort>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort {
    pub protocol: String,
    pub container_port: u16,
    pub host_port: u16,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
}

/// What does not parse is left out, such as the `None` of a headless Service.
pub fn addresses<'a>(texts: impl IntoIterator<Item = &'a String>) -> impl Iterator<Item = IpAddr> {
    texts.into_iter().filter_map(|text| text.parse().ok())
}

impl Port {
    pub fn parsed(&self) -> Option<(Protocol, u16)> {
        Some((self.protocol.parse().ok()?, self.port.filter(|&port| port != 0)?))
    }
}

impl Slice {
    /// The endpoints that may have connections, with their addresses.
    pub fn serving(&self) -> impl Iterator<Item = (IpAddr, &Endpoint)> {
        // The API server does not check the addresses in a slice of names.
        let endpoints = self.endpoints.iter().flatten().filter(|_| self.address_type != "FQDN");
        endpoints
            .filter(|endpoint| endpoint.is_ready() || endpoint.is_draining())
            .filter_map(|endpoint| Some((endpoint.addresses.first()?.parse().ok()?, endpoint)))
    }
}

impl Endpoint {
    /// The API reads an absent `ready` or `serving` as true.
    pub fn is_ready(&self) -> bool {
        self.conditions.ready != Some(false)
    }

    fn is_draining(&self) -> bool {
        self.conditions.serving != Some(false) && self.conditions.terminating == Some(true)
    }
}
