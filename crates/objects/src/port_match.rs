//! The ports of a rule, and the three ways in which manifests spell them: NetworkPolicy's `ports`,
//! AdminNetworkPolicy's `ports` and ClusterNetworkPolicy's `protocols`. tenantflow's own kinds add
//! ICMP to the first.

use serde_json::{Value, json};
use tenantflow_manifest::Code;
use tenantflow_manifest::decode::spelling::quote;
use tenantflow_manifest::decode::{Field, Fields};
use tenantflow_manifest::write::{protocol, sparse};
use tenantflow_net::{Family, Icmp, IcmpMatch, PortRange, Protocol};

/// One entry of a rule's `ports` or `protocols`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PortMatch {
    /// Server ports by number.
    Range(Protocol, PortRange),
    /// The server pod's ports of this name. Without a protocol, the pod's own counts.
    Named(Option<Protocol>, String),
    /// ICMP exchanges, by the message that opens them.
    Icmp(IcmpMatch),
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
    read_ports(field.record(&["protocol", "port", "endPort"])?)
}

const ICMP_NAMES: [(&str, Family); 2] = [("ICMP", Family::V4), ("ICMPv6", Family::V6)];

/// An entry of the `ports` of an AllowPolicy or a DenyPolicy.
pub(crate) fn read_own_port(field: Field<'_>) -> Option<PortMatch> {
    let entry = field.record(&["protocol", "port", "endPort", "icmpType", "icmpCode"])?;
    let first_of = |keys: [&str; 2]| keys.into_iter().find_map(|key| entry.get(key));
    let given = entry.get("protocol");
    let text = given.and_then(Field::peek).unwrap_or_default();
    let icmp = ICMP_NAMES.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    let Some((given, (name, family))) = given.zip(icmp) else {
        return match (first_of(["icmpType", "icmpCode"]), given) {
            (_, Some(given)) if text.to_ascii_lowercase().contains("icm") => {
                given.choice(&ICMP_NAMES).and(None)
            }
            (Some(part), _) => part.invalid("this needs `protocol: ICMP` or `protocol: ICMPv6`"),
            (None, _) => read_ports(entry),
        };
    };
    if name != text {
        given.warn(Code::Nonstandard, format!("an API server wants `{name}`"));
    }
    if let Some(port) = first_of(["port", "endPort"]) {
        return port.invalid(format!("{name} has no ports; use `icmpType` and `icmpCode`"));
    }
    read_icmp(entry, family).map(PortMatch::Icmp)
}

fn read_icmp(entry: Fields<'_>, family: Family) -> Option<IcmpMatch> {
    let byte = |field: Field<'_>| {
        let number = field.integer()?;
        u8::try_from(number)
            .ok()
            .or_else(|| field.invalid(format!("{number} is not from 0 to 255")))
    };
    let Some(given) = entry.get("icmpType") else {
        let code = entry.get("icmpCode");
        return code
            .map_or(Some(IcmpMatch::Any(family)), |code| code.invalid("this needs `icmpType`"));
    };
    let r#type = byte(given)?;
    if !(Icmp { family, r#type, code: 0 }).opens_exchange() {
        let echo = Icmp::echo(family).r#type;
        let message = format!(
            "conntrack opens no exchange for this type, so it matches nothing; ping is {echo}, and \
             replies and errors follow their request"
        );
        given.warn(Code::NoEffect, message);
    }
    Some(match entry.get("icmpCode") {
        Some(code) => IcmpMatch::Exact(Icmp { family, r#type, code: byte(code)? }),
        None => IcmpMatch::Type(family, r#type),
    })
}

fn read_ports(entry: Fields<'_>) -> Option<PortMatch> {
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
        PortMatch::Icmp(messages) => vec![write_icmp(*messages)],
    }
}

/// In a kind that has no ICMP, it reads back as an error.
fn write_icmp(messages: IcmpMatch) -> Value {
    let name = ICMP_NAMES.into_iter().find(|&(_, family)| family == messages.family());
    let [r#type, code] = messages.type_and_code();
    sparse(json!({"protocol": name.map(|(name, _)| name), "icmpType": r#type, "icmpCode": code}))
}

/// Cluster policies cannot give a named port a protocol. It is written all the same, to read back
/// as an error and not as a wider rule.
fn named_port(key: &str, of: Option<Protocol>, name: &str) -> Value {
    sparse(json!({key: name, "protocol": of.map(protocol)}))
}

pub(crate) fn write_admin_port(port: &PortMatch) -> Value {
    match *port {
        PortMatch::Named(of, ref name) => named_port("namedPort", of, name),
        PortMatch::Icmp(messages) => write_icmp(messages),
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
        PortMatch::Icmp(messages) => write_icmp(messages),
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
