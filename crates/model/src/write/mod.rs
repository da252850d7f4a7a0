//! `Serialize` for objects and clusters, in the shape of manifests.
//!
//! What is marked `unreadable` is written with a field of that name. No schema has one, so it reads
//! back as an error, in the same form that fails closed.

mod delegation;
mod inventory;
mod policy;
mod provider;
mod selector;

use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};

use crate::{Cluster, Kind, MODE_ANNOTATION, Mode, Object};

/// Writes the object's manifest.
impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        manifest(self).serialize(serializer)
    }
}

/// Writes a `List`, with any pod ranges that the cluster was given in `podCIDRs`.
impl Serialize for Cluster {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let has_ranges = !self.given_pod_cidrs().is_empty();
        let mut list = serializer.serialize_map(Some(3 + usize::from(has_ranges)))?;
        list.serialize_entry("apiVersion", "v1")?;
        list.serialize_entry("kind", "List")?;
        if has_ranges {
            list.serialize_entry("podCIDRs", &strings(self.given_pod_cidrs()))?;
        }
        list.serialize_entry("items", &self.objects().collect::<Vec<_>>())?;
        list.end()
    }
}

pub(crate) fn manifest(object: &Object) -> Value {
    let key = object.key();
    let mut manifest = match object {
        Object::Namespace(namespace) => inventory::labelled(&namespace.labels),
        Object::Node(node) => inventory::node(node),
        Object::Pod(pod) => inventory::pod(pod),
        Object::Attachment(attachment) => json!({"spec": inventory::attachment(attachment)}),
        Object::Gateway(gateway) => json!({"spec": {"addresses": strings(&gateway.addresses)}}),
        Object::DnsAnswer(answer) => {
            let [addresses, expired] = [&answer.addresses, &answer.expired].map(|it| strings(it));
            let namespaces = Value::from_iter(answer.namespaces.iter().map(|(name, own)| {
                let (addresses, expired) = (strings(&own.addresses), strings(&own.expired));
                sparse(json!({"name": name, "addresses": addresses, "expired": expired}))
            }));
            let spec =
                json!({"addresses": addresses, "expired": expired, "namespaces": namespaces});
            json!({"spec": sparse(spec)})
        }
        Object::NetworkPolicy(policy) => json!({"spec": policy::network(policy)}),
        Object::DenyPolicy(policy) => json!({"spec": policy::deny(policy)}),
        Object::TrafficTarget(target) => json!({"spec": delegation::target(target)}),
        Object::PortRoute(route) => json!({"spec": delegation::port_route(route)}),
        Object::HttpRouteGroup(group) => json!({"spec": delegation::http_routes(group)}),
        Object::Suspension(suspension) => delegation::suspension(suspension),
        Object::FlowBudget(budget) => json!({"spec": delegation::budget(budget)}),
        Object::ClusterPolicy(policy) => json!({"spec": policy::cluster(policy)}),
        Object::TenantDefinition(definition) => json!({"spec": policy::tenancy(definition)}),
        Object::DefaultPolicy(policy) => json!({"spec": policy::default(policy)}),
        Object::ProviderNetwork(network) => json!({"spec": provider::network(network)}),
        Object::SubnetPool(pool) => json!({"spec": provider::pool(pool)}),
        Object::Router(router) => json!({"spec": provider::router(router)}),
        Object::FloatingIp(floating) => json!({"spec": provider::floating_ip(floating)}),
        Object::AttachmentDefinition(it) => json!({"spec": provider::attachment_definition(it)}),
        Object::AllocationRecord(record) => json!({"status": provider::record(record)}),
        Object::Fabric(fabric) => json!({"spec": provider::fabric(fabric)}),
    };
    manifest["apiVersion"] = Kind::api_version(key.kind).into();
    manifest["kind"] = key.kind.name().into();
    manifest["metadata"]["name"] = key.name.into();
    if object.mode() == Mode::Audit && manifest["spec"].get("mode").is_none() {
        manifest["metadata"]["annotations"] = json!({MODE_ANNOTATION: "Audit"});
    }
    if let Some(namespace) = key.namespace {
        manifest["metadata"]["namespace"] = namespace.into();
    }
    manifest
}

/// A time in RFC 3339 form, or the nearest that has one.
pub(crate) fn timestamp(time: SystemTime) -> String {
    let nearest = if time < UNIX_EPOCH { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::try_from(time).unwrap_or(nearest).to_string()
}

fn strings(values: &[impl ToString]) -> Value {
    values.iter().map(ToString::to_string).collect()
}

/// A mapping less its entries that say nothing: null, false and empty lists.
fn sparse(mut mapping: Value) -> Value {
    if let Value::Object(entries) = &mut mapping {
        entries.retain(|_, value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Array(items) => !items.is_empty(),
            _ => true,
        });
    }
    mapping
}

fn protocol(protocol: crate::Protocol) -> String {
    protocol.name().to_ascii_uppercase()
}
