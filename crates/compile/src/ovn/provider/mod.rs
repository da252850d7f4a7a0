//! Provider networks as OVN's own objects: a switch with a localnet port for each network, and a
//! router for each tenant between that and the integrator's.

mod router;
mod switch;

use std::collections::{BTreeMap, BTreeSet};

use tenantflow_model::provider::Topology;
use tenantflow_model::{
    Cidr, DEFAULT_NETWORK, Diagnostic, Family, Kind, ObjectKey, Side, Source, Tenant,
};

use super::expression::{End, Match, Name};
use super::guards;
use super::ports::Ports;
use super::rows::{Rows, Verdict};
use super::world::World;
use crate::error::Limit;
use crate::rules::select::PodId;
use crate::util::digest::Digest;
use crate::util::prefix::{outermost, subtract};
use crate::util::slots::Slots;
use router::Router;
use tenantflow_model::provider::Segment;

/// The addresses that are the cluster's own, which no router carries, and all others.
struct Reach {
    internal: Name,
    external: Name,
}

/// Returns a diagnostic for each thing that OVN cannot serve.
pub(super) fn add(
    world: &World,
    topology: &Topology,
    ports: &Ports,
    rows: &mut Rows,
) -> Result<Vec<Diagnostic>, Limit> {
    let mut faults = Vec::new();
    if topology.segments.is_empty() && topology.stranded.is_empty() {
        return Ok(faults);
    }
    let (settings, reach, pods) =
        (rows.settings, reach(world, topology, rows), pods_by_tenant(world));
    let routers = topology.segments.iter().flat_map(|it| &it.routers);
    let link_bits = 30 - settings.link_cidr.length();
    let help = "widen the range for their links";
    Limit::check("routers", routers.clone().count(), Slots::<&str>::capacity(link_bits), help)?;
    let names = routers.map(|it| (Digest::default().text(&it.name).finish(), it.name.as_str()));
    let links = BTreeMap::from_iter(Slots::assign(link_bits, names));

    let is_linked = |&it: &Cidr| it.contains(settings.link_cidr) || settings.link_cidr.contains(it);
    let mut stranded = BTreeSet::from_iter(&topology.stranded);
    for segment in &topology.segments {
        let switch = switch::add(segment, topology.is_separated, ports, rows, &mut faults);
        for port in &segment.routers {
            let hub = match (&settings.router, &settings.zone) {
                (_, Some(_)) => {
                    Err("a router cannot be in one zone, as its tenant's pods are in all")
                }
                (None, _) => Err("no logical router of the pod network is named, to link it to"),
                _ if world.cluster.pod_cidrs().iter().any(is_linked) => {
                    Err("the range for routers' links overlaps a pod range")
                }
                (Some(hub), _) => Ok(hub),
            };
            match hub {
                Ok(hub) => {
                    let own = pods.get(&Some(port.tenant.clone())).into_iter().flatten().copied();
                    let router =
                        Router { segment, port, link: links[port.name.as_str()], reach: &reach };
                    let held = world.held(own, DEFAULT_NETWORK);
                    router.add((hub, &switch), &held, (world, topology), rows, &mut faults);
                }
                Err(cause) => {
                    stranded.insert(&port.tenant);
                    let message = format!("{cause}, so its tenant does not reach the outside");
                    faults.push(unsupported(ObjectKey::new(Kind::Router, &port.name), message));
                }
            }
        }
    }

    let ports_of = |is_meant: &dyn Fn(Option<&Tenant>) -> bool| {
        let meant = pods.iter().filter(|it| is_meant(it.0.as_ref())).flat_map(|it| it.1);
        Vec::from_iter(meant.flat_map(|&pod| ports.of(pod, DEFAULT_NETWORK)))
    };
    let meaning = "pods whose Router is out of service";
    let group = rows.group(meaning, ports_of(&|it| it.is_some_and(|it| stranded.contains(it))));
    let outward = Match::address(End::Destination, std::slice::from_ref(&reach.external));
    rows.acl(&group, &guards::first(settings, Side::Egress, Verdict::Drop, meaning), [outward]);

    // By way of its node, such a pod would pass for the outside world.
    let pools = Vec::from_iter(topology.segments.iter().flat_map(Segment::pool_prefixes));
    let pools = rows.addresses("the allocation pools", &pools);
    for family in Family::ALL {
        let has_router =
            |it: &Tenant| topology.router_of(it).is_some_and(|it| it.1.address(family).is_some());
        let meaning = format!(
            "pods that have no Router for IP{}",
            if family == Family::V4 { "v4" } else { "v6" }
        );
        let group = rows.group(&meaning, ports_of(&|it| !it.is_some_and(has_router)));
        let inward = Match::Address(End::Destination, family, vec![pools.clone()]);
        rows.acl(&group, &guards::first(settings, Side::Egress, Verdict::Drop, &meaning), [inward]);
    }
    Ok(faults)
}

fn unsupported(object: ObjectKey, message: impl Into<String>) -> Diagnostic {
    Diagnostic::error("ovn-unsupported", message).about(object, &Source::default())
}

fn reach(world: &World, topology: &Topology, rows: &mut Rows) -> Reach {
    let listed = world.cluster.fabrics().flat_map(|it| &it.internal);
    let ranges = listed.chain(world.cluster.pod_cidrs()).chain(&topology.pools).copied();
    let hosts = world
        .nodes()
        .into_values()
        .flatten()
        .chain(world.held(0..world.members.len(), DEFAULT_NETWORK));
    let internal = outermost(ranges.chain(Topology::unroutable()).chain(hosts));
    let external = subtract(Family::ALL.map(Cidr::all), internal.iter().copied());
    Reach {
        internal: rows.addresses("the cluster's own addresses", &internal),
        external: rows.addresses("the addresses outside the cluster", &external),
    }
}

fn pods_by_tenant(world: &World) -> BTreeMap<Option<Tenant>, Vec<PodId>> {
    let (mut pods, mut ids) = (BTreeMap::<_, Vec<_>>::new(), 0..);
    for run in world.members.chunk_by(|a, b| a.pod.namespace == b.pod.namespace) {
        let tenant = Tenant::of(world.cluster, &run[0].pod.namespace);
        pods.entry(tenant).or_default().extend(ids.by_ref().take(run.len()));
    }
    pods
}
