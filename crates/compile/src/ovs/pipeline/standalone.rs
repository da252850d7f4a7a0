//! The flows of the standalone pipeline: port security before the policy stage, and delivery after
//! it.
//!
//! Port security admits a pod's packet only from its own port, MAC and address, and nothing from
//! the uplink that claims a local address. Delivery sends a packet to the port that has its
//! destination, or else to the uplink. The flows come in groups that share no flow, so a pod's
//! coming or going touches only its own.

use std::net::IpAddr;

use tenantflow_cluster::{Cidr, Family, SwitchPort};

use super::plan::Standalone;
use super::{Plan, Table};
use crate::flow::{Action, Field, Flow, Match, Term};
use crate::ovs::port_security::{
    self, ADVERTISEMENT, NO_MAC, SOLICITATION, Sender, malformed, soliciting_as,
};

/// Where a local address is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Pod(SwitchPort),
    Host,
    /// At a pod that has no port.
    Nowhere,
}

/// Some of the pipeline's flows. They depend on nothing else, and no two groups share a flow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum FlowGroup {
    /// What no port or address changes.
    Fixed,
    /// The port may send from the address.
    Sender { network: u32, port: SwitchPort, address: IpAddr },
    /// The port may do neighbour discovery.
    Neighbor { network: u32, port: SwitchPort },
    /// The address is on this node.
    Local { network: u32, address: IpAddr, target: Target },
    /// Local addresses are in the range. Exact matches stand behind it, so that other addresses
    /// do not get a megaflow each.
    Range(Cidr),
}

fn any_link_local(field: Field) -> Term {
    Term::masked(field, 0xfe80 << 112, 0xffc0 << 112)
}

impl FlowGroup {
    pub fn flows(self, plan: &Plan) -> Vec<Flow> {
        let Some(bridge) = plan.standalone else { return Vec::new() };
        let mut builder = Builder { plan, bridge, flows: Vec::new() };
        match self {
            Self::Fixed => builder.fixed(),
            Self::Sender { network, port, address } => builder.sender(network, port, address),
            Self::Neighbor { network, port } => builder.neighbor(network, port),
            Self::Local { network, address, target } => builder.local(network, address, target),
            Self::Range(range) => builder.range(range),
        }
        builder.flows
    }
}

struct Builder<'a> {
    plan: &'a Plan,
    bridge: Standalone,
    flows: Vec<Flow>,
}

impl Builder<'_> {
    fn add(&mut self, table: Table, priority: u16, matches: Match, actions: &[Action]) {
        self.flows.push(self.plan.flow(table, priority, matches, actions));
    }

    /// Puts the packet on a network and goes on.
    fn enter(&self, network: u32, next: Table) -> [Action; 2] {
        [Action::set(Field::Metadata, network.into()), self.plan.resubmit(next)]
    }

    fn fixed(&mut self) {
        let Standalone { uplink, host, zone, .. } = self.bridge;
        let plan = self.plan;
        let network = zone.into();
        let stage = self.enter(network, Table::Entry(0));
        let guard = self.enter(network, Table::UplinkGuard);
        let go_on = [plan.resubmit(Table::Entry(0))];

        self.add(Table::PortSecurity, 300, port_security::tagged(), &[]);
        let link_local_source = Match::ip(Family::V6).with(any_link_local(Field::Ipv6Src));
        for packets in [Match::arp(), Match::icmpv6(ADVERTISEMENT), link_local_source.clone()] {
            self.add(Table::PortSecurity, 200, packets.and(&Match::in_port(uplink)), &guard);
        }
        self.add(Table::PortSecurity, 100, Match::in_port(uplink), &stage);
        self.add(Table::PortSecurity, 100, Match::in_port(host), &stage);
        self.add(Table::PortSecurity, 0, Match::any(), &[]);

        self.add(Table::UplinkGuard, 100, malformed(ADVERTISEMENT), &[]);
        self.add(Table::UplinkGuard, 0, Match::any(), &go_on);

        self.add(Table::NeighborGuard, 300, malformed(SOLICITATION), &[]);
        self.add(Table::NeighborGuard, 200, soliciting_as(NO_MAC), &go_on);
        for packets in port_security::neighbor_discovery().chain([link_local_source]) {
            self.add(Table::NeighborGuard, 100, packets, &[]);
        }
        self.add(Table::NeighborGuard, 0, Match::any(), &go_on);

        let to_link_local = Match::icmp(Family::V6).with(any_link_local(Field::Ipv6Dst));
        for matches in
            [Match::arp(), Match::neighbor_discovery(SOLICITATION), to_link_local.clone()]
        {
            self.add(Table::Deliver, 100, matches, &[plan.resubmit(Table::Local)]);
        }
        // The host's link-local address is not known, so it may be behind either port.
        let answers = Match::neighbor_discovery(ADVERTISEMENT).and(&to_link_local);
        let answers = answers.and(&plan.network(network));
        self.add(Table::Local, 50, answers, &[Action::Output(host), Action::Output(uplink)]);
        for table in [Table::Deliver, Table::Local] {
            self.add(table, 1, plan.network(network), &[Action::Output(uplink)]);
            self.add(table, 0, Match::any(), &[]);
        }
    }

    fn sender(&mut self, network: u32, port: SwitchPort, address: IpAddr) {
        let sender = Sender::new(port);
        let stage = Table::Entry(0);
        let next =
            self.enter(network, if address.is_ipv4() { stage } else { Table::NeighborGuard });
        self.add(Table::PortSecurity, 100, sender.ip(address), &next);
        if address.is_ipv4() {
            for packets in sender.announcements(address) {
                self.add(Table::PortSecurity, 100, packets, &next);
            }
        } else {
            // Advertisements are IP packets, so the flow above has checked their source.
            for packets in Sender::after_mac_check(port).announcements(address) {
                self.add(Table::NeighborGuard, 200, packets, &[self.plan.resubmit(stage)]);
            }
        }
    }

    fn neighbor(&mut self, network: u32, port: SwitchPort) {
        let guard = self.enter(network, Table::NeighborGuard);
        self.add(Table::PortSecurity, 100, Sender::new(port).probes(), &guard);
        let solicitations = Sender::after_mac_check(port).sending(soliciting_as(port.mac));
        self.add(Table::NeighborGuard, 200, solicitations, &[self.plan.resubmit(Table::Entry(0))]);
    }

    fn local(&mut self, network: u32, address: IpAddr, target: Target) {
        if network == u32::from(self.bridge.zone) {
            for packets in port_security::claiming(address) {
                self.add(Table::UplinkGuard, 100, packets, &[]);
            }
        }
        let (resolve, deliver) = match target {
            Target::Nowhere => (Vec::new(), Vec::new()),
            Target::Host => {
                (vec![Action::Output(self.bridge.host)], vec![Action::Output(self.bridge.host)])
            }
            Target::Pod(port) => {
                let output = Action::Output(port.ofport);
                // With no input port, a pod's packet to itself can leave by the port that it came in by.
                let hairpin = Action::set(Field::InPort, 0);
                let address = Action::SetField(Term::mac(Field::EthDst, port.mac));
                (vec![output.clone()], vec![address, hairpin, output])
            }
        };
        let network = self.plan.network(network);
        self.add(Table::Local, 200, port_security::asking_for(address).and(&network), &resolve);
        self.add(Table::Local, 100, Match::destination(address).and(&network), &deliver);
    }

    fn range(&mut self, range: Cidr) {
        let from_uplink = Match::source(range).and(&Match::in_port(self.bridge.uplink));
        let guard = self.enter(self.bridge.zone.into(), Table::UplinkGuard);
        self.add(Table::PortSecurity, 150, from_uplink, &guard);
        self.add(
            Table::Deliver,
            50,
            Match::destination(range),
            &[self.plan.resubmit(Table::Local)],
        );
    }
}
