//! The three spellings of a rule's ports.

use super::spelling::quote;
use super::{Field, Fields};
use crate::{OneOf, PortMatch, PortRange, Protocol};

/// A list of peers or ports, in which no entries means everything.
pub(super) fn any_or<'t, T>(
    list: Option<Field<'t>>,
    entry: impl FnMut(Field<'t>) -> Option<T>,
) -> OneOf<T> {
    let Some(list) = list else { return OneOf::Any };
    match list.whole(|list| Some(list.each(entry))) {
        Some(entries) if entries.is_empty() => OneOf::Any,
        entries => OneOf::Only(entries.unwrap_or_default()),
    }
}

pub(super) fn number(field: Field<'_>) -> Option<u16> {
    field.number_up_to(u16::MAX)
}

/// The entry `protocol`, which is TCP unless given.
pub(super) fn protocol(fields: Fields<'_>) -> Option<Protocol> {
    fields.get("protocol").map_or(Some(Protocol::Tcp), Field::protocol)
}

fn name(field: Field<'_>) -> Option<String> {
    let name = field.word()?;
    if !name.contains(|letter: char| letter.is_ascii_alphabetic()) {
        let message = "is no port name; write a number without quotes, and a range as two fields";
        return field.invalid(format!("{} {message}", quote(name)));
    }
    Some(name.to_owned())
}

fn range(first: Option<Field<'_>>, last: Option<Field<'_>>) -> Option<PortRange> {
    let ends = (first.and_then(number), last.and_then(number));
    PortRange::new(ends.0?, ends.1?).map_or_else(|error| last?.invalid(error), Some)
}

/// An entry of a NetworkPolicy's `ports`.
pub(super) fn network_port(field: Field<'_>) -> Option<PortMatch> {
    let entry = field.record(&["protocol", "port", "endPort"])?;
    let protocol = protocol(entry);
    let range = match (entry.get("port"), entry.get("endPort")) {
        (None, None) => PortRange::ALL,
        (Some(port), None) if port.is_number() => number(port)?.into(),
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
pub(super) fn admin_port(field: Field<'_>) -> Option<PortMatch> {
    let only = field.record(&["portNumber", "portRange", "namedPort"])?.only()?;
    let (entry, range) = match only.key() {
        "namedPort" => return Some(PortMatch::Named(None, name(only)?)),
        "portNumber" => {
            let entry = only.record(&["protocol", "port"])?;
            (entry, entry.require("port").and_then(number).map(PortRange::from))
        }
        _ => {
            let entry = only.record(&["protocol", "start", "end"])?;
            (entry, range(entry.require("start"), entry.require("end")))
        }
    };
    Some(PortMatch::Range(protocol(entry)?, range?))
}

/// An entry of a ClusterNetworkPolicy's `protocols`.
pub(super) fn cluster_protocol(field: Field<'_>) -> Option<PortMatch> {
    let only = field.record(&["tcp", "udp", "sctp", "destinationNamedPort"])?.only()?;
    let Ok(protocol) = only.key().parse() else {
        return Some(PortMatch::Named(None, name(only)?));
    };
    let attributes = only.record(&["destinationPort"])?;
    if only.children().next().is_none() {
        only.warn("nonstandard", "this matches every port, but an API server refuses it");
        return Some(PortMatch::Range(protocol, PortRange::ALL));
    }
    let port = attributes.only()?.record(&["number", "range"])?.only()?;
    if port.key() == "number" {
        return Some(PortMatch::Range(protocol, number(port)?.into()));
    }
    let ends = port.record(&["start", "end"])?;
    Some(PortMatch::Range(protocol, range(ends.require("start"), ends.require("end"))?))
}
