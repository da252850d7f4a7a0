//! What an integrator supplies: PodAttachment, NodeGateway and DNSAnswer.

use std::net::IpAddr;

use super::{Field, Fields, Metadata, spec};
use crate::{Attachment, DEFAULT_NETWORK, DnsAnswer, Gateway, Mac, SwitchPort};

fn addresses(spec: Option<Fields<'_>>) -> Vec<IpAddr> {
    let list = spec.and_then(|spec| spec.get("addresses"));
    list.map(|list| list.each(Field::address)).unwrap_or_default()
}

pub(super) fn gateway(manifest: Fields<'_>, metadata: Metadata<'_>) -> Gateway {
    let addresses = addresses(spec(manifest, &["addresses"]));
    Gateway { node: metadata.name, addresses, source: metadata.source }
}

pub(super) fn dns_answer(manifest: Fields<'_>, metadata: Metadata<'_>) -> DnsAnswer {
    let spec = spec(manifest, &["addresses", "expired"]);
    let expired = spec.and_then(|spec| spec.get("expired")).map(|list| list.each(Field::address));
    let (addresses, expired) = (addresses(spec), expired.unwrap_or_default());
    DnsAnswer { name: metadata.name, addresses, expired, source: metadata.source }
}

/// Fails if there is no telling the pod or the network. Any other error costs the switch port.
pub(super) fn attachment(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Attachment> {
    let spec = spec(manifest, &["pod", "network", "addresses", "ofport", "mac"])?;
    let pod = spec.require("pod").and_then(Field::word);
    let network = spec.meant_as("network").next().map_or(Some(DEFAULT_NETWORK), Field::word);
    let addresses = addresses(Some(spec));
    let port = spec.get("ofport").or(spec.get("mac")).and_then(|_| {
        let ofport = spec.require("ofport").and_then(|n| n.number_up_to(SwitchPort::MAX_OFPORT));
        let mac = spec.require("mac").and_then(mac);
        Some(SwitchPort { ofport: ofport?, mac: mac? })
    });
    Some(Attachment {
        namespace: metadata.namespace(),
        name: metadata.name,
        pod: pod?.to_owned(),
        network: network.filter(|_| !spec.field.node().cut)?.to_owned(),
        addresses,
        port: port.filter(|_| !manifest.field.is_faulty()),
        source: metadata.source,
    })
}

fn mac(field: Field<'_>) -> Option<Mac> {
    field.text()?.parse().map_or_else(|error| field.invalid(error), Some)
}
