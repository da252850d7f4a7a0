//! This module reads the ports file, which is strict JSON. Any fault refuses the whole file, because
//! a port that led to the wrong pod would get that pod's policy. One run reports all the faults that
//! it can, each with its field and its place.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use tenantflow_manifest::Input;
use tenantflow_manifest::decode::{Context, Field, Fields, spelling};
use tenantflow_manifest::parse::{Builder, json};

use super::Ports;
use crate::{Attachment, Code, Diagnostic, Mac, SwitchPort};

/// The field that took each port number.
type Taken<'t> = HashMap<u16, Field<'t>>;

pub(super) fn read(name: &str, bytes: &[u8]) -> Result<Ports, Vec<Diagnostic>> {
    let input = Input::new(name, 1, bytes);
    let bad_ports = |error| Diagnostic { code: Code::BadPorts, ..error };
    let tree = parse(&input).map_err(|error| vec![bad_ports(*error)])?.tree;
    let context = Context::new(&tree, 0, Some(&input));
    let ports = context.root().whole(ports);
    ports.ok_or_else(|| context.finish().into_iter().map(bad_ports).collect())
}

fn parse<'i>(input: &'i Input<'i>) -> Result<Builder<'i, 'i>, Box<Diagnostic>> {
    if let Some(error) = input.encoding_error() {
        return Err(error.into());
    }
    let start = json::next_value(&input.text, 0).unwrap_or(input.text.len());
    if !input.text[start..].starts_with('{') {
        let error = Diagnostic::error(Code::BadPorts, "expected a JSON object");
        return Err(Diagnostic { position: input.position(start), ..error }.into());
    }
    let mut builder = Builder::default();
    let parsed = json::parse_one(&input.text, "object", &mut builder);
    parsed.map(|()| builder).map_err(|error| error.locate(Some(input)).into())
}

fn ports(root: Field<'_>) -> Option<Ports> {
    let file = record(root, &["uplink", "host", "gateways", "pods"])?;
    let mut taken = Taken::new();
    let [uplink, host] = ["uplink", "host"].map(|key| Some(ofport(file.get(key)?, &mut taken)));
    if uplink.is_some() != host.is_some() {
        root.error(Code::BadPorts, "`uplink` and `host` go together, and one is missing");
    }
    let gateways = list(file.get("gateways"), address);
    // An entry without addresses gets the pod's own, so a pod can have only one on each network.
    let mut primaries = HashSet::new();
    let pods = list(file.get("pods"), |field| {
        let entry = attachment(field, &mut taken)?;
        let interface = (entry.pod_key(), entry.network.clone());
        if entry.addresses.is_empty() && !primaries.insert(interface) {
            let cause = "the pod already has a port on this network, so this needs `addresses`";
            return refuse(field, cause);
        }
        Some(entry)
    });
    let uplink_and_host = uplink.flatten().zip(host.flatten());
    Some(Ports { uplink_and_host, gateways, pods, automatic: false })
}

fn attachment<'t>(field: Field<'t>, taken: &mut Taken<'t>) -> Option<Attachment> {
    let entry = record(field, &["pod", "ofport", "mac", "network", "addresses"])?;
    let pod = pod(entry.entry("pod").or_else(|| entry.require("pod"))?);
    let network = entry.get("network").map(string);
    let addresses = list(entry.get("addresses"), address);
    let ofport = entry.get("ofport").map(|field| ofport(field, taken));
    let mac = entry.get("mac").map(|field| field.ok(Mac::of_interface(string(field)?)));
    let port = match (ofport, mac) {
        (Some(ofport), Some(mac)) => Some(SwitchPort { ofport: ofport?, mac: mac? }),
        (None, None) if entry.get("addresses").is_some() => None,
        (Some(_), None) => return refuse(field, "`mac` is missing"),
        (None, _) => return refuse(field, "`ofport` is missing"),
    };
    let mut attachment = pod?;
    (attachment.addresses, attachment.port, attachment.source) = (addresses, port, field.source());
    if let Some(network) = network {
        attachment.network = network?.to_owned();
    }
    Some(attachment)
}

fn pod(field: Field<'_>) -> Option<Attachment> {
    match string(field)?.split_once('/') {
        None | Some(("", _) | (_, "")) => refuse(field, "write a pod as namespace/name"),
        Some((namespace, name)) => Some(Attachment::new(namespace, name)),
    }
}

/// A port number in plain digits, which no other field has taken.
fn ofport<'t>(field: Field<'t>, taken: &mut Taken<'t>) -> Option<u16> {
    let last = SwitchPort::MAX_OFPORT;
    let number = field.peek().filter(|_| field.is_number()).and_then(|text| text.parse().ok());
    let Some(ofport) = number.filter(|ofport| (1..=last).contains(ofport)) else {
        let cause = format!("expected a port number from 1 to {last}; the rest are reserved");
        return refuse(field, cause);
    };
    let user = *taken.entry(ofport).or_insert(field);
    if user.id() != field.id() {
        return refuse(field, format!("port {ofport} is already used by `{}`", user.path()));
    }
    Some(ofport)
}

fn address(field: Field<'_>) -> Option<IpAddr> {
    field.parse_address(string(field)?)
}

/// A JSON string that is not empty. Unlike in a manifest, a number does not pass for one.
fn string(field: Field<'_>) -> Option<&str> {
    match field.peek_string() {
        None => refuse(field, "expected a string"),
        Some("") => refuse(field, "this is empty"),
        text => text,
    }
}

/// An object whose keys are all `known`, each at most once. Its first bad key is its only error.
fn record<'t>(field: Field<'t>, known: &[&str]) -> Option<Fields<'t>> {
    if !field.is_mapping() {
        return refuse(field, "expected a JSON object");
    }
    let mut seen = HashSet::new();
    let is_bad = |entry: &Field<'t>| !known.contains(&entry.key()) || !seen.insert(entry.key());
    let Some(bad) = field.children().find(is_bad) else { return Some(field.fields()) };
    let message = match bad.key() {
        key if known.contains(&key) => format!("duplicate field `{key}`"),
        key => format!("unknown field `{key}`, expected {}", spelling::alternatives(known)),
    };
    field.report_at(bad.node().key_offset, Diagnostic::error(Code::BadPorts, message));
    None
}

/// The items that `decode` can read. An absent list has none.
fn list<'t, T>(field: Option<Field<'t>>, decode: impl FnMut(Field<'t>) -> Option<T>) -> Vec<T> {
    if let Some(other) = field.filter(|field| !field.is_list()) {
        return refuse(other, "expected a list").unwrap_or_default();
    }
    field.into_iter().flat_map(Field::children).filter_map(decode).collect()
}

/// Reports at the value itself, where a manifest's decoder would report a list or a mapping at its key.
fn refuse<T>(field: Field<'_>, cause: impl Into<String>) -> Option<T> {
    field.report_at(field.node().offset, Diagnostic::error(Code::BadPorts, cause));
    None
}
