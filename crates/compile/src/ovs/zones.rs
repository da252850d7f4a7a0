//! Gives each local pod address a conntrack zone, because Open vSwitch limits connections only by
//! zone.
//!
//! A zone follows from the address alone. So it never changes under a connection, and a tenant
//! cannot name its way into another's, as it could if it were a hash of the namespace. Between two
//! local pods, the address of the higher priority gives the zone, in both directions.
//!
//! Before 3.5 a table has three prefix tries, and one that matched both ends in both families would
//! need four, or cost a megaflow for each outside address. So the entry table chooses for IPv6, and
//! has the log table choose for IPv4, under a number that no rule has.

use std::net::IpAddr;

use tenantflow_cluster::{Cluster, DEFAULT_NETWORK, Family};

use crate::flow::{Action, Field, Flow, Match, Zone};
use crate::ovs::address::NetworkIds;
use crate::ovs::pipeline::{Plan, Table, control};
use crate::rules::owners::AddressOwners;
use crate::rules::tenant::payer;
use crate::util::digest::Digest;
use crate::util::slots::Slots;
use crate::{Conntrack, Layout, PodZones};

const NO_RULE: u128 = u32::MAX as u128;
/// Above the flows that log, and the entry's flow for the layout's own zone.
const PRIORITY: u16 = 300;

/// Where the connections of one local pod address are tracked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PodZone {
    /// The address, which is on the default network.
    pub address: IpAddr,
    /// The zone.
    pub zone: u16,
    /// A connection between two local pods is in the zone of the higher priority.
    pub priority: u16,
}

/// A zone that a flow uses, and who answers for its entries.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ZoneOwner {
    /// The numbers tell tenants apart within one table, and a namespace from its successor.
    Pod { address: IpAddr, tenant: u16, namespace: u16 },
    /// A network other than the default, by its id.
    Network(u16),
    /// What is left in the layout's own zone.
    Host,
}

/// Each local pod address with its namespace, in order.
pub(crate) fn list(owners: &AddressOwners, layout: &Layout) -> Vec<(PodZone, String)> {
    let place = |(pod, address, _): (tenantflow_cluster::ObjectKey, _, _)| {
        let namespace = pod.namespace.expect("a pod has a namespace");
        // A tenant must not fill the zone of a DNS server that is on its node.
        let class = if namespace.starts_with("kube-") { 0 } else { PodZones::PER_FAMILY };
        let priority = PRIORITY + 2 * (1 + class + PodZones::index(address));
        Some((PodZone { address, zone: layout.pod_zone(address)?, priority }, namespace))
    };
    owners.local_addresses(DEFAULT_NETWORK).into_iter().filter_map(place).collect()
}

pub(crate) fn flows(
    cluster: &Cluster,
    owners: &AddressOwners,
    networks: &NetworkIds,
    plan: &Plan,
) -> Vec<Flow> {
    let _span = tracing::debug_span!("emit_zones").entered();
    let (Conntrack::Stage(own), Some(_)) = (plan.layout.conntrack, plan.layout.first_pod_zone())
    else {
        return Vec::new();
    };
    let network = plan.network(networks[&owners.default_network]);
    let track = |zone| {
        [Action::set(plan.rule, 0), Action::Track { zone, table: plan.number(Table::Admit) }]
    };
    let directions = plan.layout.entry_points().len();
    let mark = |direction: usize| {
        (directions > 1)
            .then(|| Action::set(plan.control, (direction as u128) << control::DIRECTION.0))
    };

    let choosing = Match::ip(Family::V4).exact(plan.rule, NO_RULE);
    let mut flows = vec![plan.flow(Table::Log, PRIORITY, choosing.clone(), track(own))];
    for direction in 0..directions {
        let choose = [Action::set(plan.rule, NO_RULE), plan.resubmit(Table::Log)];
        let actions = Vec::from_iter(mark(direction).into_iter().chain(choose));
        flows.push(plan.flow(Table::Entry(direction), PRIORITY, Match::ip(Family::V4), actions));
    }

    let pods = list(owners, &plan.layout);
    let payers = Vec::from_iter(pods.iter().map(|(_, namespace)| payer(cluster, namespace)));
    let tenants = Slots::of_names(16, payers.iter());
    for ((PodZone { address, zone, priority }, namespace), payer) in pods.iter().zip(&payers) {
        // The stage never reads this. It is there so that the flows alone say which limits they need.
        let owner = u64::from(tenants[payer] as u16) << 16 | Digest::of(namespace) & 0xffff;
        let ends = [
            (priority + 1, Match::source(*address), Some(Action::set(plan.rule, owner.into()))),
            (*priority, Match::destination(*address), None),
        ];
        for (priority, matches, owner) in ends {
            let matches = matches.and(&network);
            let actions = |mark: Option<Action>| {
                Vec::from_iter(
                    mark.into_iter().chain(owner.clone()).chain(track(Zone::Fixed(*zone))),
                )
            };
            if address.is_ipv4() {
                flows.push(plan.flow(Table::Log, priority, matches.and(&choosing), actions(None)));
            } else {
                for direction in 0..directions {
                    let actions = actions(mark(direction));
                    let table = Table::Entry(direction);
                    flows.push(plan.flow(table, priority, matches.clone(), actions));
                }
            }
        }
    }
    flows
}

impl Layout {
    /// The zone that a flow shows to be in use, if it is one that a backend limits. The layout must
    /// be as the stage sees it.
    #[doc(hidden)]
    pub fn limited_zone(&self, flow: &Flow) -> Option<(u16, ZoneOwner)> {
        let matches = flow.key().matches();
        for action in flow.actions() {
            if let (&Action::Translate { zone: Zone::Fixed(zone), .. }, Some(provider)) =
                (action, &self.provider)
                && provider.has_zone(zone.into())
                && zone > provider.zones
            {
                return Some((zone, ZoneOwner::Network(zone - 1)));
            }
        }
        let table = flow.key().table();
        let is_entry = self.entry_points().iter().any(|point| point.entry == table);
        if !is_entry && !self.tables.contains(&table) {
            return None;
        }
        match *flow.actions() {
            [.., Action::SetField(owner), _, Action::Track { zone: Zone::Fixed(zone), .. }]
                if self.owned.first().is_some_and(|&rule| owner.field == rule.into()) =>
            {
                let address = source(matches).filter(|&ip| self.pod_zone(ip) == Some(zone))?;
                let (tenant, namespace) = ((owner.value >> 16) as u16, owner.value as u16);
                Some((zone, ZoneOwner::Pod { address, tenant, namespace }))
            }
            [.., Action::Track { .. }] if flow.key().priority() == PRIORITY => {
                self.first_pod_zone().and(Some((self.own_zone()?, ZoneOwner::Host)))
            }
            _ => {
                let field = self.networks.as_ref()?.field;
                let term = matches.term(field.field()).filter(|term| term.mask == field.mask())?;
                let id = (term.value >> field.offset()) as u16;
                (self.own_zone()? != id && self.conntrack == Conntrack::Stage(Zone::Field(field)))
                    .then_some((id, ZoneOwner::Network(id)))
            }
        }
    }
}

fn source(matches: &Match) -> Option<IpAddr> {
    let ipv4 = matches.term(Field::Ipv4Src).map(|term| (term.value as u32).to_be_bytes().into());
    ipv4.or(matches.term(Field::Ipv6Src).map(|term| term.value.to_be_bytes().into()))
}
