//! Works out the status of each object of a provider network.
//!
//! A status only informs the object's owner. No program of ours reads it, so editing it grants nothing.

use serde_json::{Value, json};
use tenantflow::model::provider::{Segment, Topology};
use tenantflow::model::{Diagnostic, Kind};

use tenantflow::kube::Report;

/// Returns `None` for a kind that has no status of ours.
pub fn wanted(report: &Report, topology: &Topology, stored: &Value) -> Option<Value> {
    let key = &report.key;
    let mut segments = topology.segments.iter();
    #[expect(clippy::wildcard_enum_match_arm, reason = "few kinds have a status of ours")]
    let mut status = match key.kind {
        Kind::ProviderNetwork => json!({}),
        Kind::SubnetPool => {
            let routes =
                topology.routes().into_iter().filter(|route| route.prefix.pool == key.name);
            let routes = routes.map(|route| {
                let prefix = route.prefix.cidr.to_string();
                json!({"prefix": prefix, "nextHop": route.next_hop, "tenant": route.tenant.to_string()})
            });
            json!({"routes": Value::from_iter(routes)})
        }
        Kind::Router => {
            segments.find_map(|segment| router(segment, &key.name)).unwrap_or(json!({}))
        }
        Kind::FloatingIp => {
            let mut all = segments.flat_map(|segment| &segment.floating);
            let found = all.find(|floating| floating.key == *key);
            found.map_or(json!({}), |floating| json!({"floatingIPAddress": floating.address}))
        }
        _ => return None,
    };
    let mut condition = report.condition(!report.faults.iter().any(Diagnostic::is_error));
    // The time of the last transition stays while the condition does.
    let is_same = |old: &&Value| ["type", "status"].iter().all(|key| old[key] == condition[key]);
    if let Some(old) = stored["conditions"].as_array().into_iter().flatten().rfind(is_same) {
        condition["lastTransitionTime"] = old["lastTransitionTime"].clone();
    }
    status["conditions"] = json!([condition]);
    Some(status)
}

/// The status of a router, if it is on this segment.
fn router(segment: &Segment, name: &str) -> Option<Value> {
    let router = segment.routers.iter().find(|router| router.name == name)?;
    let prefixes = Value::from_iter(router.prefixes.iter().map(|prefix| prefix.cidr.to_string()));
    let mut status =
        json!({"network": segment.network, "externalIPs": router.addresses, "prefixes": prefixes});
    if let Some(node) = &router.node {
        status["node"] = json!(node);
    }
    Some(status)
}

/// Whether `stored` says what is wanted. Others may add conditions of their own.
pub fn is_shown(wanted: &Value, stored: &Value) -> bool {
    let mut ours = stored.clone();
    if let Some(conditions) = ours.get_mut("conditions").and_then(Value::as_array_mut) {
        conditions.retain(|condition| condition["type"] == tenantflow::kube::CONDITION);
    }
    ours == *wanted
}
