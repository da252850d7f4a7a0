//! What namespaces own, and what the platform holds over them.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Mode, Protocol, Selector};

schemas! {
    #[derive(CustomResource)]
    #[kube(group = "tenantflow.dev", version = "v1alpha1", kind = "DenyPolicy", namespaced)]
    #[kube(doc = "Denies some connections of a namespace's own pods, whatever its NetworkPolicies admit.")]
    #[kube(printcolumn = r#"{"name": "Mode", "type": "string", "jsonPath": ".spec.mode"}"#)]
    #[serde(rename_all = "camelCase")]
    pub struct DenyPolicySpec {
        /// The pods that it governs. The default is all in the namespace.
        pod_selector: Option<Selector>,
        ingress: Option<Vec<IngressRule>>,
        egress: Option<Vec<EgressRule>>,
        /// In Audit, the rules only count and log.
        mode: Option<Mode>,
    }

    pub struct IngressRule {
        name: Option<String>,
        /// The default is anyone.
        from: Option<Vec<Peer>>,
        /// The default is all traffic.
        ports: Option<Vec<Port>>,
    }

    pub struct EgressRule {
        name: Option<String>,
        /// The default is anyone.
        to: Option<Vec<Peer>>,
        /// The default is all traffic.
        ports: Option<Vec<Port>>,
    }

    #[serde(rename_all = "camelCase")]
    pub struct Peer {
        pod_selector: Option<Selector>,
        namespace_selector: Option<Selector>,
        ip_block: Option<IpBlock>,
    }

    pub struct IpBlock {
        cidr: String,
        except: Option<Vec<String>>,
    }

    #[serde(rename_all = "camelCase")]
    pub struct Port {
        protocol: Option<Protocol>,
        /// A number, or the name of a container's port.
        port: Option<IntOrString>,
        #[schemars(range(min = 1, max = 65535))]
        end_port: Option<i32>,
    }

    #[derive(CustomResource)]
    #[kube(group = "tenantflow.dev", version = "v1alpha1", kind = "PolicySuspension")]
    #[kube(doc = "Has one of a namespace's policies count as absent.")]
    #[kube(printcolumn = r#"{"name": "Kind", "type": "string", "jsonPath": ".spec.target.kind"}"#)]
    #[kube(printcolumn = r#"{"name": "Namespace", "type": "string", "jsonPath": ".spec.target.namespace"}"#)]
    #[kube(printcolumn = r#"{"name": "Policy", "type": "string", "jsonPath": ".spec.target.name"}"#)]
    #[kube(printcolumn = r#"{"name": "By", "type": "string", "jsonPath": ".spec.by"}"#)]
    #[kube(printcolumn = r#"{"name": "Until", "type": "string", "jsonPath": ".spec.until"}"#)]
    pub struct PolicySuspensionSpec {
        target: Target,
        /// The user who makes or changes it.
        #[schemars(length(min = 1))]
        by: String,
        #[schemars(length(min = 1))]
        reason: String,
        /// When it ends. The default is never.
        #[schemars(extend("format" = "date-time"))]
        until: Option<String>,
    }

    pub struct Target {
        kind: TargetKind,
        namespace: String,
        name: String,
    }

    pub enum TargetKind { DenyPolicy, NetworkPolicy, TrafficTarget }

    #[derive(CustomResource)]
    #[kube(group = "tenantflow.dev", version = "v1alpha1", kind = "FlowBudget")]
    #[kube(doc = "How many flows namespaces' own policies may cost. The one is named `default`.")]
    #[serde(rename_all = "camelCase")]
    pub struct FlowBudgetSpec {
        /// The most for a namespace. The default is 100,000.
        #[schemars(range(min = 0))]
        per_namespace: Option<i64>,
        /// The most for all of a tenant's namespaces together. The default is 1,000,000.
        #[schemars(range(min = 0))]
        per_tenant: Option<i64>,
        /// Namespaces' own budgets, by name. These do not count towards their tenant's.
        namespaces: Option<BTreeMap<String, i64>>,
        /// Tenants' own budgets, by their labels, such as `team=red`.
        tenants: Option<BTreeMap<String, i64>>,
    }
}
