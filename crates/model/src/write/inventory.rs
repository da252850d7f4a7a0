//! Namespaces, nodes, pods and attachments.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::{protocol, sparse, strings, timestamp};
use crate::provider::NETWORKS_ANNOTATION;
use crate::{Attachment, Labels, Node, PROXY_ANNOTATION, Pod};

/// A manifest with nothing but these labels.
pub(super) fn labelled(labels: &Labels) -> Value {
    let labels = (labels.iter().len() > 0).then(|| labels.iter().collect::<Value>());
    json!({"metadata": sparse(json!({"labels": labels}))})
}

pub(super) fn node(node: &Node) -> Value {
    let address = |ip| json!({"type": "InternalIP", "address": ip});
    let mut manifest = labelled(&node.labels);
    manifest["status"]["addresses"] = node.addresses.iter().map(address).collect();
    if !node.pod_cidrs.is_empty() {
        manifest["spec"]["podCIDRs"] = strings(&node.pod_cidrs);
    }
    if !node.ready {
        manifest["status"]["conditions"] = json!([{"type": "Ready", "status": "False"}]);
    }
    manifest
}

pub(super) fn pod(pod: &Pod) -> Value {
    let mut manifest = labelled(&pod.labels);
    if let Some(created) = pod.created {
        manifest["metadata"]["creationTimestamp"] = timestamp(created).into();
    }
    if let Some(networks) = &pod.networks {
        manifest["metadata"]["annotations"] = json!({NETWORKS_ANNOTATION: networks});
    }
    if let Some(controller) = &pod.controller {
        manifest["metadata"]["annotations"][crate::inventory::WORKLOAD_ANNOTATION] =
            (**controller).into();
    }
    if pod.has_proxy {
        manifest["metadata"]["annotations"][PROXY_ANNOTATION] = "envoy".into();
    }
    // The model keeps only that there is such a time.
    if pod.terminating {
        manifest["metadata"]["deletionTimestamp"] =
            timestamp(pod.created.unwrap_or(UNIX_EPOCH)).into();
    }
    let ports = pod.ports.iter().map(|port| {
        json!({"name": port.name, "protocol": protocol(port.protocol), "containerPort": port.port})
    });
    manifest["spec"] = sparse(json!({
        "nodeName": pod.node,
        "serviceAccountName": pod.service_account,
        "hostNetwork": pod.host_network,
        "containers": [sparse(json!({"name": "main", "ports": ports.collect::<Value>()}))],
    }));
    manifest["status"] = sparse(json!({
        "phase": if pod.finished { "Succeeded" } else { "Running" },
        "podIPs": pod.addresses.iter().map(|ip| json!({"ip": ip})).collect::<Value>(),
    }));
    manifest
}

pub(super) fn attachment(attachment: &Attachment) -> Value {
    sparse(json!({
        "pod": attachment.pod,
        "network": attachment.network,
        "addresses": strings(&attachment.addresses),
        "ofport": attachment.port.map(|port| port.ofport),
        "mac": attachment.port.map(|port| port.mac.to_string()),
    }))
}
