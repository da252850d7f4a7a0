//! These tests read, validate and write manifests through the public API.

mod apply;
mod containment;
mod errors;
mod files;
mod formats;
#[cfg(feature = "k8s-openapi")]
mod k8s;
mod kinds;
mod limits;
mod mutation;
mod ports;
mod round_trip;
mod validation;
mod watch;

use tenantflow_cluster::read::{Manifests, Reader};
use tenantflow_cluster::{Cluster, ClusterPolicy, Diagnostic, NetworkPolicy};

const EVERY_KIND: &str = include_str!("every-kind.yaml");
const DEFAULT_NAMESPACE: &str = "{apiVersion: v1, kind: Namespace, metadata: {name: default}}";

fn read(text: impl AsRef<[u8]>) -> Manifests {
    let mut reader = Reader::default();
    reader.read("in", text.as_ref());
    let mut manifests = reader.finish();
    // Most tests have no need to define their namespaces.
    manifests.diagnostics.retain(|diagnostic| diagnostic.code != "undefined-namespace");
    manifests
}

/// The cluster of input that must have no fault.
#[track_caller]
fn clean(text: impl AsRef<[u8]>) -> Cluster {
    let manifests = read(text);
    assert_eq!(messages(&manifests.diagnostics), [""; 0]);
    manifests.cluster
}

fn codes(diagnostics: &[Diagnostic]) -> Vec<&'static str> {
    diagnostics.iter().map(|diagnostic| diagnostic.code.as_str()).collect()
}

fn messages(diagnostics: &[Diagnostic]) -> Vec<String> {
    diagnostics.iter().map(Diagnostic::to_string).collect()
}

/// A document named `default`, whose fifth line is `spec: {<spec>}`.
fn manifest(kind: &str, spec: &str) -> String {
    let api_version = match kind {
        "NetworkPolicy" => "networking.k8s.io/v1",
        "AdminNetworkPolicy" | "BaselineAdminNetworkPolicy" => "policy.networking.k8s.io/v1alpha1",
        "ClusterNetworkPolicy" => "policy.networking.k8s.io/v1alpha2",
        _ => "tenantflow.dev/v1alpha1",
    };
    let head = format!("---\napiVersion: {api_version}\nkind: {kind}");
    format!("{head}\nmetadata: {{name: default}}\nspec: {{{spec}}}\n")
}

/// An AdminNetworkPolicy for all pods.
fn admin(rules: &str) -> String {
    manifest("AdminNetworkPolicy", &format!("priority: 5, subject: {{namespaces: {{}}}}, {rules}"))
}

/// A running pod. `metadata` must give the name.
fn pod(metadata: &str, address: &str) -> String {
    let status = format!("status: {{podIP: {address}}}");
    format!("---\napiVersion: v1\nkind: Pod\nmetadata: {{{metadata}}}\n{status}\n")
}

#[track_caller]
fn network_policy(cluster: &Cluster) -> &NetworkPolicy {
    cluster.network_policies().next().expect("a NetworkPolicy")
}

#[track_caller]
fn cluster_policy(cluster: &Cluster) -> &ClusterPolicy {
    cluster.cluster_policies().next().expect("a cluster policy")
}
