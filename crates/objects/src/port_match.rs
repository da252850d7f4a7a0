//! The ports of a rule, and the three ways in which manifests spell them: NetworkPolicy's `ports`,
//! AdminNetworkPolicy's `ports` and ClusterNetworkPolicy's `protocols`.

use serde_json::{Value, json};
use tenantflow_manifest::Code;
use tenantflow_manifest::decode::spelling::quote;
use tenantflow_manifest::decode::{Field, Fields};
use tenantflow_manifest::write::{protocol, sparse};
use tenantflow_net::{PortRange, Protocol};

/// One entry of a rule's `ports` or `protocols`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PortMatch {
    /// Server ports by number.
    Range(Protocol, PortRange),
    /// The server pod's ports of this name. Without a protocol, the pod's own counts.
    Named(Option<Protocol>, String),
}

/// The entry `protocol`, which is TCP unless given.
pub fn read_protocol(fields: Fields<'_>) -> Option<Protocol> {
    fields.get("protocol").map_or(Some(Protocol::Tcp), Field::protocol)
}

fn name(field: Field<'_>) -> Option<String> {
    let name = field.name()?;
    if !name.contains(|letter: char| letter.is_ascii_alphabetic()) {
        let message = "is no port name; write a number without quotes, and a range as two fields";
        return field.invalid(format!("{} {message}", quote(name)));
    }
    Some(name.to_owned())
}

fn range(first: Option<Field<'_>>, last: Option<Field<'_>>) -> Option<PortRange> {
    let ends = (first.and_then(Field::port), last.and_then(Field::port));
    last?.ok(PortRange::new(ends.0?, ends.1?))
}

/// An entry of a NetworkPolicy's `ports`.
pub(crate) fn read_network_port(field: Field<'_>) -> Option<PortMatch> {
    let entry = field.record(&["protocol", "port", "endPort"])?;
    let protocol = read_protocol(entry);
    let range = match (entry.get("port"), entry.get("endPort")) {
        (None, None) => PortRange::ALL,
        (Some(port), None) if port.is_number() => port.port()?.into(),
        (Some(port), None) => {
            let name = name(port)?;
            return Some(PortMatch::Named(Some(protocol?), name));
        }
        (Some(port), end) if port.is_number() => range(Some(port), end)?,
        (_, Some(end)) => return end.invalid("`endPort` needs a number in `port`"),
    };
    Some(PortMatch::Range(protocol?, range))
}

/// An entry of a cluster policy's `ports`.
pub(crate) fn read_admin_port(field: Field<'_>) -> Option<PortMatch> {
    let only = field.record(&["portNumber", "portRange", "namedPort"])?.only()?;
    let (entry, range) = match only.key() {
        "namedPort" => return Some(PortMatch::Named(None, name(only)?)),
        "portNumber" => {
            let entry = only.record(&["protocol", "port"])?;
            (entry, entry.require("port").and_then(Field::port).map(PortRange::from))
        }
        "portRange" => {
            let entry = only.record(&["protocol", "start", "end"])?;
            (entry, range(entry.require("start"), entry.require("end")))
        }
        _ => return only.unsupported(),
    };
    Some(PortMatch::Range(read_protocol(entry)?, range?))
}

/// An entry of a ClusterNetworkPolicy's `protocols`.
pub(crate) fn read_cluster_protocol(field: Field<'_>) -> Option<PortMatch> {
    let only = field.record(&["tcp", "udp", "sctp", "destinationNamedPort"])?.only()?;
    let Ok(protocol) = only.key().parse() else {
        return Some(PortMatch::Named(None, name(only)?));
    };
    let attributes = only.record(&["destinationPort"])?;
    if only.children().next().is_none() {
        only.warn(Code::Nonstandard, "this matches every port, but an API server refuses it");
        return Some(PortMatch::Range(protocol, PortRange::ALL));
    }
    let port = attributes.only()?.record(&["number", "range"])?.only()?;
    if port.key() == "number" {
        return Some(PortMatch::Range(protocol, port.port()?.into()));
    }
    let ends = port.record(&["start", "end"])?;
    Some(PortMatch::Range(protocol, range(ends.require("start"), ends.require("end"))?))
}

pub(crate) fn write_network_ports(port: &PortMatch) -> Vec<Value> {
    match port {
        PortMatch::Range(of, PortRange::ALL) => vec![json!({"protocol": protocol(*of)})],
        PortMatch::Range(of, range) => {
            let end = Some(range.last()).filter(|&last| last != range.first());
            vec![sparse(json!({"protocol": protocol(*of), "port": range.first(), "endPort": end}))]
        }
        PortMatch::Named(only, name) => {
            let all = Protocol::ALL.into_iter().filter(|&of| only.is_none_or(|only| only == of));
            all.map(|of| json!({"protocol": protocol(of), "port": name})).collect()
        }
    }
}

/// Cluster policies cannot give a named port a protocol. It is written all the same, to read back
/// as an error and not as a wider rule.
fn named_port(key: &str, of: Option<Protocol>, name: &str) -> Value {
    sparse(json!({key: name, "protocol": of.map(protocol)}))
}

pub(crate) fn write_admin_port(port: &PortMatch) -> Value {
    match *port {
        PortMatch::Named(of, ref name) => named_port("namedPort", of, name),
        PortMatch::Range(of, range) if range.first() == range.last() => {
            json!({"portNumber": {"protocol": protocol(of), "port": range.first()}})
        }
        PortMatch::Range(of, range) => {
            let (start, end) = (range.first(), range.last());
            json!({"portRange": {"protocol": protocol(of), "start": start, "end": end}})
        }
    }
}

pub(crate) fn write_cluster_protocol(port: &PortMatch) -> Value {
    match *port {
        PortMatch::Named(of, ref name) => named_port("destinationNamedPort", of, name),
        PortMatch::Range(of, PortRange::ALL) => json!({of.name(): {}}),
        PortMatch::Range(of, range) if range.first() == range.last() => {
            json!({of.name(): {"destinationPort": {"number": range.first()}}})
        }
        PortMatch::Range(of, range) => {
            let range = json!({"start": range.first(), "end": range.last()});
            json!({of.name(): {"destinationPort": {"range": range}}})
        }
    }
}
