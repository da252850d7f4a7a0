//! The ports file. Values stay raw until they are decoded, so that each knows its place.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use serde::Deserialize;
use serde_json::value::RawValue;
use tenantflow_manifest::Input;
use tenantflow_manifest::parse::json;

use super::Ports;
use crate::{Attachment, Diagnostic, Mac, Source, SwitchPort};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound = "'de: 'a")]
struct File<'a> {
    uplink: Option<&'a RawValue>,
    host: Option<&'a RawValue>,
    gateways: Option<&'a RawValue>,
    pods: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound = "'de: 'a")]
struct Entry<'a> {
    pod: &'a RawValue,
    ofport: Option<&'a RawValue>,
    mac: Option<&'a RawValue>,
    network: Option<&'a RawValue>,
    addresses: Option<&'a RawValue>,
}

pub(super) fn read(name: &str, bytes: &[u8]) -> Result<Ports, Vec<Diagnostic>> {
    let input = Input::new(name, 1, bytes);
    let mut decoder = Decoder { text: &input.text, users: HashMap::new(), errors: Vec::new() };
    let ports = decoder.file(&input);
    decoder.errors.sort_by_key(|&(offset, _)| offset);
    let place = |(offset, error)| Diagnostic { position: Some(input.position(offset)), ..error };
    let errors: Vec<_> = decoder.errors.into_iter().map(place).collect();
    ports.filter(|_| errors.is_empty()).ok_or(errors)
}

/// A method that returns `None` has recorded an error. `part` is always a slice of `text`.
struct Decoder<'a> {
    text: &'a str,
    /// The field that took each port number.
    users: HashMap<u16, String>,
    errors: Vec<(usize, Diagnostic)>,
}

impl<'a> Decoder<'a> {
    fn file(&mut self, input: &Input<'_>) -> Option<Ports> {
        let text = self.text.trim_start_matches([' ', '\t', '\r', '\n']);
        let file: File<'_> = self.record(text, "")?;
        let uplink = file.uplink.and_then(|raw| self.ofport(raw.get(), "uplink"));
        let host = file.host.and_then(|raw| self.ofport(raw.get(), "host"));
        if file.uplink.is_some() != file.host.is_some() {
            self.refuse::<()>(text, "", "`uplink` and `host` go together, and one is missing");
        }
        let gateways = self.addresses(file.gateways, "gateways");

        let (mut pods, mut primaries) = (Vec::new(), HashSet::new());
        for (part, field) in self.items(file.pods, "pods") {
            let Some(mut entry) = self.entry(part, &field) else { continue };
            let key = (entry.namespace.clone(), entry.pod.clone(), entry.network.clone());
            if entry.addresses.is_empty() && !primaries.insert(key) {
                let cause = "the pod already has a port on this network, so this needs `addresses`";
                self.refuse::<()>(part, &field, cause);
            }
            entry.source = Source(Some(input.position(self.offset(part))));
            pods.push(entry);
        }
        Some(Ports { uplink_and_host: uplink.zip(host), gateways, pods, automatic: false })
    }

    fn entry(&mut self, part: &'a str, field: &str) -> Option<Attachment> {
        let entry: Entry<'_> = self.record(part, field)?;
        let within = |key| format!("{field}.{key}");
        let pod = self.pod(entry.pod.get(), &within("pod"));
        let network = entry.network.map(|raw| self.word(raw.get(), &within("network")));
        let addresses = self.addresses(entry.addresses, &within("addresses"));
        let ofport = entry.ofport.map(|raw| self.ofport(raw.get(), &within("ofport")));
        let mac = entry.mac.map(|raw| self.mac(raw.get(), &within("mac")));
        let port = match (ofport, mac) {
            (Some(ofport), Some(mac)) => Some(SwitchPort { ofport: ofport?, mac: mac? }),
            (None, None) if entry.addresses.is_some() => None,
            (Some(_), None) => return self.refuse(part, field, "`mac` is missing"),
            (None, _) => return self.refuse(part, field, "`ofport` is missing"),
        };
        let mut attachment = pod?;
        (attachment.addresses, attachment.port) = (addresses, port);
        if let Some(network) = network {
            attachment.network = network?;
        }
        Some(attachment)
    }

    fn pod(&mut self, part: &'a str, field: &str) -> Option<Attachment> {
        match self.word(part, field)?.split_once('/') {
            Some((namespace, name)) if !namespace.is_empty() && !name.is_empty() => {
                Some(Attachment::new(namespace, name))
            }
            _ => self.refuse(part, field, "write a pod as namespace/name"),
        }
    }

    fn ofport(&mut self, part: &'a str, field: &str) -> Option<u16> {
        let last = SwitchPort::MAX_OFPORT;
        let Some(ofport) = part.parse().ok().filter(|ofport| (1..=last).contains(ofport)) else {
            let cause = format!("expected a port number from 1 to {last}; the rest are reserved");
            return self.refuse(part, field, cause);
        };
        if let Some(user) = self.users.get(&ofport) {
            return self.refuse(part, field, format!("port {ofport} is already used by `{user}`"));
        }
        self.users.insert(ofport, field.to_owned());
        Some(ofport)
    }

    fn mac(&mut self, part: &'a str, field: &str) -> Option<Mac> {
        let mac = Mac::of_interface(&self.word(part, field)?);
        mac.map_or_else(|error| self.refuse(part, field, error.0), Some)
    }

    fn addresses(&mut self, list: Option<&'a RawValue>, field: &str) -> Vec<IpAddr> {
        let items = self.items(list, field);
        items.into_iter().filter_map(|(part, field)| self.address(part, &field)).collect()
    }

    fn address(&mut self, part: &'a str, field: &str) -> Option<IpAddr> {
        let text = self.word(part, field)?;
        let cause = match text.parse::<IpAddr>() {
            Ok(address) if address.to_canonical() == address => return Some(address),
            Ok(_) => "an IPv4-mapped IPv6 address is ambiguous; write it as IPv4".to_owned(),
            Err(_) => format!("{text:?} is not an IP address"),
        };
        self.refuse(part, field, cause)
    }

    fn word(&mut self, part: &'a str, field: &str) -> Option<String> {
        let word = Some(self.value::<String>(part, field)?).filter(|word| !word.is_empty());
        word.or_else(|| self.refuse(part, field, "this is empty"))
    }

    /// Each item's text and field.
    fn items(&mut self, list: Option<&'a RawValue>, field: &str) -> Vec<(&'a str, String)> {
        let items = list.and_then(|list| self.value::<Vec<&RawValue>>(list.get(), field));
        let items = items.into_iter().flatten().enumerate();
        items.map(|(index, item)| (item.get(), format!("{field}[{index}]"))).collect()
    }

    /// By itself, serde would also fill a struct from a list.
    fn record<T: Deserialize<'a>>(&mut self, part: &'a str, field: &str) -> Option<T> {
        if !part.starts_with('{') {
            return self.refuse(part, field, "expected a JSON object");
        }
        self.value(part, field)
    }

    fn value<T: Deserialize<'a>>(&mut self, part: &'a str, field: &str) -> Option<T> {
        serde_json::from_str(part).map_or_else(
            |error| {
                let (within, cause) = json::fault(part, &error);
                self.refuse(&part[part.floor_char_boundary(within)..], field, cause)
            },
            Some,
        )
    }

    fn refuse<T>(&mut self, part: &str, field: &str, cause: impl Into<String>) -> Option<T> {
        let field = Some(field.to_owned()).filter(|field| !field.is_empty());
        let error = Diagnostic { field, ..Diagnostic::error("bad-ports", cause) };
        self.errors.push((self.offset(part), error));
        None
    }

    fn offset(&self, part: &str) -> usize {
        part.as_ptr().addr() - self.text.as_ptr().addr()
    }
}
