//! What an object's status tells its owner. No program of ours reads it.

use serde_json::{Value, json};
use tenantflow::model::Kind;
use tenantflow::model::provider::Topology;

use crate::api::Report;

/// `None` for a kind that has no status of ours.
pub fn wanted(report: &Report, topology: &Topology, stored: &Value) -> Option<Value> {
    let (key, segments) = (&report.key, || topology.segments.iter());
    let mut status = match key.kind {
        Kind::ProviderNetwork => json!({}),
        Kind::SubnetPool => {
            let routes = topology.routes().into_iter().filter(|it| it.prefix.pool == key.name).map(|it| {
                json!({"prefix": it.prefix.cidr.to_string(), "nextHop": it.next_hop, "tenant": it.tenant.to_string()})
            });
            json!({"routes": Value::from_iter(routes)})
        }
        Kind::Router => {
            let found = segments()
                .find_map(|it| Some((it, it.routers.iter().find(|it| it.name == key.name)?)));
            found.map_or(json!({}), |(segment, router)| {
                let prefixes = Value::from_iter(router.prefixes.iter().map(|it| it.cidr.to_string()));
                let mut status = json!({"network": segment.network, "externalIPs": router.addresses, "prefixes": prefixes});
                router.node.iter().for_each(|node| status["node"] = json!(node));
                status
            })
        }
        Kind::FloatingIp => {
            let found = segments().flat_map(|it| &it.floating).find(|it| it.key == *key);
            found.map_or(json!({}), |it| json!({"floatingIPAddress": it.address}))
        }
        _ => return None,
    };
    let mut condition = report.condition(!report.faults.iter().any(|it| it.is_error()));
    let mut conditions = stored["conditions"].as_array().cloned().unwrap_or_default();
    conditions.retain(|it| it["type"] == condition["type"] && it["status"] == condition["status"]);
    conditions
        .iter()
        .for_each(|old| condition["lastTransitionTime"] = old["lastTransitionTime"].clone());
    status["conditions"] = json!([condition]);
    Some(status)
}

/// Whether `stored` says what is wanted. Others may add conditions of their own.
pub fn is_shown(wanted: &Value, stored: &Value) -> bool {
    let mut ours = stored.clone();
    if let Some(conditions) = ours.get_mut("conditions").and_then(Value::as_array_mut) {
        conditions.retain(|it| it["type"] == crate::api::CONDITION);
    }
    ours == *wanted
}
