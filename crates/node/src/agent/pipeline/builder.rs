//! Collects the agent's own flows, and has the actions that several features use.
//!
//! Every flow gets the stage's cookie, so that it goes into the same atomic bundles as policy does.

use std::sync::LazyLock;

use tenantflow::compile::Layout;
use tenantflow::compile::flow::{Action, CtState, Field, Flow, FlowTable, Match, Nat, Term, Zone};
use tenantflow::model::{Family, Mac};

use super::layout::{FLAGS, HAIRPIN_ZONE, OUTPUT, TO_SERVICE, Table, receiver_zone};
use crate::agent::host::VirtualIp;
use crate::net::ROUTER;

#[derive(Default)]
pub struct Flows(pub FlowTable);

impl Flows {
    /// Objects can ask for what no flow can do, or for the same flow twice. The first then stands.
    pub fn add(
        &mut self,
        table: Table,
        priority: u16,
        matches: Match,
        actions: impl Into<Box<[Action]>>,
    ) {
        static COOKIE: LazyLock<u64> = LazyLock::new(|| Layout::default().cookie);
        let flow = Flow::new(table as u8, priority, matches, actions);
        if let Err(error) = flow.and_then(|flow| self.0.insert(flow.with_cookie(*COOKIE))) {
            tracing::warn!(%error, "a flow is left out");
        }
    }

    /// Adds a flow that only sends packets on to another table.
    pub fn goto(&mut self, table: Table, priority: u16, matches: Match, then: Table) {
        self.add(table, priority, matches, [next(then)]);
    }

    /// Sends on whatever no other flow of a table matches.
    pub fn on_miss(&mut self, table: Table, then: Table) {
        self.goto(table, 0, Match::any(), then);
    }

    /// Adds the output to a port. What a Service sends back by the same port gets the hairpin address
    /// as its source, so that the reply passes the bridge too.
    pub fn output(&mut self, port: u16) {
        let leaving = Match::any().exact(OUTPUT, port.into());
        let returning = Match::in_port(port).and(&leaving);
        for (family, ip) in each_family() {
            let hairpin = Nat::Source(VirtualIp::Hairpin.address(family));
            let hide = translate(HAIRPIN_ZONE, hairpin, Table::Output);
            let to_service = ip.with(Term::masked(FLAGS, TO_SERVICE, TO_SERVICE));
            self.add(Table::UndoDnat, 200, to_service.and(&returning), [hide]);
        }
        self.add(Table::Output, 200, returning, [Action::Output(Action::IN_PORT)]);
        self.add(Table::Output, 100, leaving, [Action::Output(port)]);
    }
}

pub fn next(table: Table) -> Action {
    Action::Resubmit(table as u8)
}

pub fn translate(zone: Zone, nat: Nat, table: Table) -> Action {
    Action::Translate { zone, table: table as u8, nat }
}

/// Routes a packet to a port of this node, whose connections to Services are in `zone`.
pub fn deliver(port: u16, mac: Mac, zone: u16, then: Table) -> [Action; 5] {
    let source = Action::SetField(Term::mac(Field::EthSrc, ROUTER));
    let destination = Action::SetField(Term::mac(Field::EthDst, mac));
    let zone = Action::set(receiver_zone(), zone.into());
    [source, destination, Action::set(OUTPUT, port.into()), zone, next(then)]
}

/// Matches a valid, tracked packet that has these flags too.
pub fn tracked(flags: u128) -> Term {
    let flags = flags | CtState::TRACKED;
    Term::masked(Field::CtState, flags, flags | CtState::INVALID)
}

pub fn each_family() -> impl Iterator<Item = (Family, Match)> {
    Family::ALL.into_iter().map(|family| (family, Match::ip(family)))
}
