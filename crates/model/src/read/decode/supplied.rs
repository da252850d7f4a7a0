//! What an integrator supplies: PodAttachment, NodeGateway, NodeFabric and DNSAnswer.

use std::net::IpAddr;

use super::provider::{each, name};
use super::{Field, Fields, Metadata, spec};
use crate::Mac;
use crate::provider::{Fabric, Peer};
use crate::{Attachment, DEFAULT_NETWORK, DnsAddresses, DnsAnswer, Family, Gateway, SwitchPort};

fn addresses(spec: Option<Fields<'_>>) -> Vec<IpAddr> {
    let list = spec.and_then(|spec| spec.get("addresses"));
    list.map(|list| list.each(Field::address)).unwrap_or_default()
}

pub(super) fn gateway(manifest: Fields<'_>, metadata: Metadata<'_>) -> Gateway {
    let addresses = addresses(spec(manifest, &["addresses"]));
    Gateway { node: metadata.name, addresses, source: metadata.source }
}

pub(super) fn dns_answer(manifest: Fields<'_>, metadata: Metadata<'_>) -> DnsAnswer {
    let spec = spec(manifest, &["addresses", "expired", "namespaces"]);
    let DnsAddresses { addresses, expired } = dns_addresses(spec);
    let of_namespace = |item: Field<'_>| {
        let fields = item.record(&["name", "addresses", "expired"])?;
        Some((fields.require("name")?.text()?.to_owned(), dns_addresses(Some(fields))))
    };
    let listed = spec.and_then(|spec| spec.get("namespaces")).map(|list| list.each(of_namespace));
    let mut answer = DnsAnswer::new(metadata.name, addresses);
    (answer.expired, answer.source) = (expired, metadata.source);
    for (namespace, DnsAddresses { addresses, expired }) in listed.unwrap_or_default() {
        let own = answer.namespaces.entry(namespace).or_default();
        own.addresses.extend(addresses);
        own.expired.extend(expired);
    }
    answer
}

fn dns_addresses(fields: Option<Fields<'_>>) -> DnsAddresses {
    let expired = fields.and_then(|fields| fields.get("expired"));
    let expired = expired.map(|list| list.each(Field::address)).unwrap_or_default();
    DnsAddresses { addresses: addresses(fields), expired }
}

/// Fails if there is no telling the pod or the network. Any other error costs the switch port.
pub(super) fn attachment(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Attachment> {
    let spec = spec(manifest, &["pod", "network", "addresses", "ofport", "mac"])?;
    let pod = spec.require("pod").and_then(Field::word);
    let network = spec.meant_as("network").next().map_or(Some(DEFAULT_NETWORK), Field::word);
    let addresses = addresses(Some(spec));
    let port = spec.get("ofport").or(spec.get("mac")).and_then(|_| {
        let ofport = spec.require("ofport").and_then(|n| n.number_up_to(SwitchPort::MAX_OFPORT));
        let mac = spec.require("mac").and_then(|field| {
            Mac::of_interface(field.text()?).map_or_else(|error| field.invalid(error.0), Some)
        });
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

/// An error costs the uplinks, as what is internal may be in doubt.
pub(super) fn fabric(manifest: Fields<'_>, metadata: Metadata<'_>) -> Fabric {
    let spec = spec(manifest, &["uplinks", "tunnel", "peers", "internalCIDRs", "gateways"]);
    let port = |field: Field<'_>| field.number_up_to(SwitchPort::MAX_OFPORT);
    let uplink = |field: Field<'_>| {
        let uplink = field.record(&["physicalNetwork", "ofport"])?;
        uplink
            .require("physicalNetwork")
            .and_then(name)
            .zip(uplink.require("ofport").and_then(port))
    };
    let peer = |field: Field<'_>| {
        let peer = field.record(&["node", "local", "remote", "podCIDRs"])?;
        let [local, remote] =
            ["local", "remote"].map(|key| peer.require(key).and_then(Field::address));
        let (node, ranges) =
            (peer.require("node").and_then(name), each(Some(peer), "podCIDRs", Field::cidr));
        if Family::of(local?) != Family::of(remote?) {
            return field.invalid("the tunnel's ends are of two families");
        }
        Some((node?, Peer::new(local?, remote?, ranges)))
    };
    let gateway = |field: Field<'_>| {
        let gateway = field.record(&["network", "address", "mac"])?;
        let place = gateway
            .require("network")
            .and_then(name)
            .zip(gateway.require("address").and_then(Field::address));
        place.zip(gateway.require("mac").and_then(Field::parsed))
    };
    let mut fabric = Fabric {
        node: metadata.name,
        uplinks: each(spec, "uplinks", uplink).into_iter().collect(),
        tunnel: spec.and_then(|spec| spec.get("tunnel")).and_then(port),
        peers: each(spec, "peers", peer).into_iter().collect(),
        internal: each(spec, "internalCIDRs", Field::cidr),
        gateways: each(spec, "gateways", gateway).into_iter().collect(),
        source: metadata.source,
    };
    if manifest.field.is_faulty() {
        fabric.uplinks.clear();
    }
    fabric
}
