//! Several reports contain the same values, such as an object's key or a set of ports. Each has its
//! JSON form here, so that it looks the same in every report.

use serde_json::{Value, json};
use tenantflow::analyze::{End, Services};
use tenantflow::model::{ObjectKey, Position, RuleOrigin};

use crate::rule::{ObjectName, Place, Rule};

pub fn object_json(key: &ObjectKey) -> Value {
    json!(ObjectName::from(key))
}

pub fn end_json(end: &End) -> Value {
    let (kind, namespace, name) = match end {
        End::Tenant(tenant) => ("tenant", None, Some(tenant.to_string())),
        End::Namespace(name) => ("namespace", None, Some(name.clone())),
        End::Workload(namespace, name) => ("workload", Some(namespace), Some(name.clone())),
        End::Range(cidr) => ("range", None, Some(cidr.to_string())),
        End::DomainName(name) => ("domainName", None, Some(name.clone())),
        End::Nodes => ("nodes", None, None),
        End::Outside => ("outside", None, None),
    };
    json!({"kind": kind, "namespace": namespace, "name": name})
}

pub fn services_json(services: &Services) -> Value {
    let ports = services.ranges().map(|(protocol, range)| {
        json!({"protocol": protocol.name(), "first": range.first(), "last": range.last()})
    });
    let mut json = json!({"ports": Value::from_iter(ports), "portless": services.has_portless()});
    let exceptions = services.icmp_exceptions();
    if !exceptions.is_empty() {
        json[if services.has_portless() { "exceptIcmp" } else { "icmp" }] = exceptions.into();
    }
    json
}

pub fn position_json(position: &Position) -> Value {
    json!(Place::from(position))
}

pub fn rule_json(origin: &RuleOrigin) -> Value {
    json!(Rule::from(origin))
}
