//! The kinds of provider networks.

use serde_json::{Value, json};

use super::selector::selector;
use super::{protocol, sparse, strings};
use crate::provider::{
    AllocationRecord, AttachmentDefinition, AttachmentTarget, Fabric, FloatingIp, Grantee,
    ProviderNetwork, Publication, Router, SubnetPool,
};

pub(super) fn network(network: &ProviderNetwork) -> Value {
    let subnets = network.subnets.iter().map(|subnet| {
        let pools =
            subnet.allocation_pools.iter().map(|it| json!({"start": it.first(), "end": it.last()}));
        let mut subnet =
            sparse(json!({"cidr": subnet.cidr.to_string(), "gatewayIP": subnet.gateway}));
        subnet["allocationPools"] = pools.collect();
        subnet
    });
    let grants = network.grants.iter().map(|grant| {
        let tenant = match &grant.to {
            Grantee::Everyone => "*".to_owned(),
            Grantee::Tenant(tenant) => tenant.to_string(),
        };
        let access = [grant.external.then_some("External"), grant.shared.then_some("Shared")];
        json!({"tenant": tenant, "access": Value::from_iter(access.into_iter().flatten())})
    });
    let mut spec = sparse(json!({
        "networkType": if network.vlan.is_some() { "vlan" } else { "flat" },
        "physicalNetwork": network.physical_network,
        "segmentationID": network.vlan,
        "mtu": network.mtu,
        "isDefault": network.is_default,
        "grants": Value::from_iter(grants),
        "floatingIPQuota": network.floating_ip_quota,
        "portQuota": network.port_quota,
        "gatewayNodes": selector(&network.gateway_nodes),
        "globalNamespaces": network.global_namespaces,
        "unreadable": network.unreadable,
    }));
    (spec["subnets"], spec["portSecurity"]) = (subnets.collect(), network.port_security.into());
    spec
}

pub(super) fn pool(pool: &SubnetPool) -> Value {
    sparse(json!({
        "network": pool.network,
        "prefixes": strings(&pool.prefixes),
        "prefixLength": pool.prefix_length,
        "quota": pool.quota,
        "isDefault": pool.is_default,
        "unreadable": pool.unreadable,
    }))
}

pub(super) fn router(router: &Router) -> Value {
    let mut spec = sparse(json!({
        "tenant": router.tenant.as_ref().map(ToString::to_string),
        "network": router.network,
        "externalIPs": router.gateway_addresses,
        "unreadable": router.unreadable,
    }));
    if let Some(requests) = &router.subnets {
        let subnets = requests.iter().map(|it| {
            sparse(json!({"subnetPool": it.pool, "cidr": it.cidr.map(|it| it.to_string())}))
        });
        spec["subnets"] = subnets.collect();
    }
    spec
}

pub(super) fn floating_ip(floating: &FloatingIp) -> Value {
    let (pod, forwardings) = match &floating.publication {
        Publication::Pod(pod) => (Some(pod), &[][..]),
        Publication::Forwardings(forwardings) => (None, &forwardings[..]),
    };
    let forwardings = forwardings.iter().map(|it| {
        json!({"protocol": protocol(it.protocol), "externalPort": it.external_port, "pod": it.pod, "internalPort": it.internal_port})
    });
    sparse(json!({
        "floatingIPAddress": floating.address,
        "pod": pod,
        "portForwardings": Value::from_iter(forwardings),
        "unreadable": floating.unreadable,
    }))
}

pub(super) fn attachment_definition(definition: &AttachmentDefinition) -> Value {
    let pairs =
        Value::from_iter(definition.address_pairs.iter().map(|it| json!({"ipAddress": it})));
    let mut config = sparse(
        json!({"cniVersion": "1.0.0", "type": "tenantflow-cni", "allowedAddressPairs": pairs}),
    );
    match &definition.target {
        // It reads back as an error.
        _ if definition.unreadable => config["providerNetwork"] = false.into(),
        AttachmentTarget::Network(name) => config["providerNetwork"] = name.as_str().into(),
        AttachmentTarget::Pool(name) => config["subnetPool"] = name.as_str().into(),
        AttachmentTarget::Foreign => return json!({}),
    }
    json!({"config": config.to_string()})
}

pub(super) fn record(record: &AllocationRecord) -> Value {
    let allocations = record.allocations.iter().map(|it| {
        let prefixes = it
            .prefixes
            .iter()
            .map(|it| json!({"subnetPool": it.pool, "cidr": it.cidr.to_string()}));
        sparse(json!({
            "kind": it.holder.kind.name(),
            "namespace": it.holder.namespace,
            "name": it.holder.name,
            "interface": Some(&it.interface).filter(|it| !it.is_empty()),
            "tenant": it.tenant.to_string(),
            "mac": it.mac.to_string(),
            "addresses": it.addresses,
            "prefixes": Value::from_iter(prefixes),
            "node": it.node,
        }))
    });
    sparse(json!({
        "id": record.id,
        "segment": record.segment,
        "allocations": Value::from_iter(allocations),
        "unreadable": record.unreadable,
    }))
}

pub(super) fn fabric(fabric: &Fabric) -> Value {
    let uplinks =
        fabric.uplinks.iter().map(|(name, port)| json!({"physicalNetwork": name, "ofport": port}));
    let peers = fabric.peers.iter().map(|(node, it)| {
        json!({"node": node, "local": it.local, "remote": it.remote, "podCIDRs": strings(&it.pod_cidrs)})
    });
    let gateways = fabric.gateways.iter().map(|((network, address), mac)| {
        json!({"network": network, "address": address, "mac": mac.to_string()})
    });
    sparse(json!({
        "uplinks": Value::from_iter(uplinks),
        "tunnel": fabric.tunnel,
        "peers": Value::from_iter(peers),
        "internalCIDRs": strings(&fabric.internal),
        "gateways": Value::from_iter(gateways),
    }))
}
