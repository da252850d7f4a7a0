//! What the platform offers, and what tenants ask for: ProviderNetwork, SubnetPool, Router, FloatingIP.

use super::{Field, Fields, Metadata, mapping, ports, selector, spec};
use crate::Family;
use crate::provider::{
    AddressRange, FloatingIp, Forwarding, Grant, Grantee, PrefixRequest, ProviderNetwork,
    Publication, Router, Subnet, SubnetPool,
};

/// A list that may be absent.
pub(super) fn each<'t, T>(
    fields: Option<Fields<'t>>,
    key: &str,
    item: impl FnMut(Field<'t>) -> Option<T>,
) -> Vec<T> {
    fields.and_then(|fields| fields.get(key)).map(|list| list.each(item)).unwrap_or_default()
}

pub(super) fn name(field: Field<'_>) -> Option<String> {
    field.word().map(str::to_owned)
}

fn quota(field: Field<'_>) -> Option<u16> {
    let number = field.integer()?;
    u16::try_from(number)
        .map_or_else(|_| field.invalid(format!("{number} is not from 0 to 65535")), Some)
}

pub(super) fn network(manifest: Fields<'_>, metadata: Metadata<'_>) -> ProviderNetwork {
    let spec = spec(
        manifest,
        &[
            "networkType",
            "physicalNetwork",
            "segmentationID",
            "mtu",
            "subnets",
            "isDefault",
            "portSecurity",
            "grants",
            "floatingIPQuota",
            "portQuota",
            "gatewayNodes",
            "globalNamespaces",
        ],
    );
    let (get, require) = (|key| spec?.get(key), |key| spec?.require(key));
    let default = ProviderNetwork::new(
        metadata.name,
        require("physicalNetwork").and_then(name).unwrap_or_default(),
    );
    let vlan =
        match require("networkType").and_then(|it| it.choice(&[("flat", false), ("vlan", true)])) {
            Some(true) => require("segmentationID").and_then(|it| it.number_up_to(4094)),
            Some(false) => {
                get("segmentationID").and_then(|it| it.invalid("a flat network has no VLAN"))
            }
            None => None,
        };
    let mtu = |field: Field<'_>| match field.number_up_to(65_000)? {
        ..1280 => field.invalid("IPv6 needs an MTU of at least 1280"),
        mtu => Some(mtu),
    };
    ProviderNetwork {
        vlan,
        mtu: get("mtu").and_then(mtu).unwrap_or(default.mtu),
        subnets: require("subnets").map(|list| list.each(subnet)).unwrap_or_default(),
        is_default: get("isDefault").and_then(Field::boolean).unwrap_or(default.is_default),
        port_security: get("portSecurity")
            .and_then(Field::boolean)
            .unwrap_or(default.port_security),
        // A bad grant gives nothing, and costs the others nothing.
        grants: each(spec, "grants", |field| Some(field.contain(grant)).filter(|it| !it.1)?.0),
        floating_ip_quota: get("floatingIPQuota")
            .and_then(quota)
            .unwrap_or(default.floating_ip_quota),
        port_quota: get("portQuota").and_then(quota).unwrap_or(default.port_quota),
        gateway_nodes: get("gatewayNodes")
            .and_then(selector::selector)
            .unwrap_or(default.gateway_nodes.clone()),
        global_namespaces: each(spec, "globalNamespaces", name),
        unreadable: manifest.field.is_faulty(),
        source: metadata.source,
        ..default
    }
}

fn subnet(field: Field<'_>) -> Option<Subnet> {
    let subnet = field.record(&["cidr", "gatewayIP", "allocationPools"])?;
    let pool = |field: Field<'_>| {
        let pool = field.record(&["start", "end"])?;
        let [start, end] = ["start", "end"].map(|key| pool.require(key).and_then(Field::address));
        AddressRange::new(start?, end?).map_or_else(|error| field.invalid(error), Some)
    };
    let (cidr, gateway) = (
        subnet.require("cidr").and_then(Field::cidr),
        subnet.get("gatewayIP").and_then(Field::address),
    );
    let pools = subnet.require("allocationPools").map(|list| list.each(pool));
    Some(Subnet::new(cidr?, gateway, pools?))
}

fn grant(field: Field<'_>) -> Option<Grant> {
    let grant = field.record(&["tenant", "access"])?;
    let to = grant.require("tenant").and_then(|field| match field.peek() {
        Some("*") => Some(Grantee::Everyone),
        _ => field.parsed().map(Grantee::Tenant),
    });
    let shares =
        grant.require("access")?.each(|it| it.choice(&[("External", false), ("Shared", true)]));
    Some(Grant { to: to?, external: shares.contains(&false), shared: shares.contains(&true) })
}

pub(super) fn pool(manifest: Fields<'_>, metadata: Metadata<'_>) -> SubnetPool {
    let spec = spec(manifest, &["network", "prefixes", "prefixLength", "quota", "isDefault"]);
    let (get, require) = (|key| spec?.get(key), |key| spec?.require(key));
    let network = require("network").and_then(name).unwrap_or_default();
    let default = SubnetPool::new(
        metadata.name,
        network,
        require("prefixes").map(|list| list.each(Field::cidr)).unwrap_or_default(),
    );
    SubnetPool {
        prefix_length: get("prefixLength").and_then(|it| it.number_up_to(127)?.try_into().ok()),
        quota: get("quota").and_then(quota).unwrap_or(default.quota),
        is_default: get("isDefault").and_then(Field::boolean).unwrap_or(default.is_default),
        unreadable: manifest.field.is_faulty(),
        source: metadata.source,
        ..default
    }
}

pub(super) fn router(manifest: Fields<'_>, metadata: Metadata<'_>) -> Router {
    let spec = spec(manifest, &["tenant", "network", "externalIPs", "subnets"]);
    let get = |key| spec?.get(key);
    let request = |field: Field<'_>| {
        let request = field.record(&["subnetPool", "cidr"])?;
        let cidr = request.get("cidr").and_then(Field::cidr);
        Some(PrefixRequest { pool: request.require("subnetPool").and_then(name)?, cidr })
    };
    let mut families = Vec::new();
    let address = |field: Field<'_>| {
        let address = field.address()?;
        if families.contains(&Family::of(address)) {
            return field.invalid("a router has one address of each family");
        }
        families.push(Family::of(address));
        Some(address)
    };
    Router {
        name: metadata.name,
        tenant: spec.and_then(|spec| spec.require("tenant")?.parsed()),
        network: get("network").and_then(name),
        gateway_addresses: each(spec, "externalIPs", address),
        subnets: get("subnets").map(|list| list.each(request)),
        unreadable: manifest.field.is_faulty(),
        source: metadata.source,
    }
}

pub(super) fn floating_ip(manifest: Fields<'_>, metadata: Metadata<'_>) -> FloatingIp {
    let spec = spec(manifest, &["floatingIPAddress", "pod", "portForwardings"]);
    let get = |key| spec?.get(key);
    let forwarding = |field: Field<'_>| {
        let entry = field.record(&["protocol", "externalPort", "pod", "internalPort"])?;
        let (protocol, pod) = (ports::protocol(entry), entry.require("pod").and_then(name));
        let external = entry.require("externalPort").and_then(ports::number);
        let internal = entry.get("internalPort").map_or(external, ports::number);
        Some(Forwarding::new(protocol?, external?, pod?, internal?))
    };
    let forwardings = each(spec, "portForwardings", forwarding);
    if let Some(pod) = get("pod").filter(|_| !forwardings.is_empty()) {
        pod.report_key(mapping::excludes("pod", "portForwardings"));
    }
    FloatingIp {
        namespace: metadata.namespace(),
        name: metadata.name,
        address: get("floatingIPAddress").and_then(Field::address),
        publication: get("pod")
            .and_then(name)
            .map_or(Publication::Forwardings(forwardings), Publication::Pod),
        unreadable: manifest.field.is_faulty(),
        source: metadata.source,
    }
}
