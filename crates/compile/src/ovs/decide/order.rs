//! Gives each rule of an ordered tier a priority of its own.
//!
//! Each level has a band of priorities, which it fills from the bottom. A level that outgrows its
//! band pushes the levels before it up, into earlier tables if need be. So an inserted rule moves
//! only the rules that directly precede it, and one that is inserted first moves none.
//!
//! # Why it is right
//!
//! The flow that decides a packet must be that of the first rule that matches. Rules are sorted in
//! their order of evaluation and placed from the last to the first, each at a greater *height* than
//! the one before. A greater height is a higher priority in the same table, or a place in an
//! earlier table, and a table passes a packet on only if none of its flows matches. No two rules
//! share a priority, so the switch never has a tie to break. A rule starts at its band only if that
//! leaves room for all the rules ahead of it, so any set that [`Order::check`] accepts fits.

use std::collections::BTreeMap;

use crate::error::Limit;
use crate::ovs::pipeline::{Chain, Plan};
use crate::rules::rule::{LAST_LEVEL, Level, Policy};

const BAND: usize = 64;
/// Priority 0 is the table's miss flow.
const PER_TABLE: usize = u16::MAX as usize;

/// A rule's table in its chain, and its priority there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub table: usize,
    pub priority: u16,
}

#[derive(Default)]
pub(super) struct Order {
    /// The chain with the most rules, and their number.
    fullest: Option<(usize, Chain)>,
}

impl Order {
    /// Places every rule, active or not, so that no pod's arrival moves one. `policies` are in the
    /// order that breaks ties.
    pub fn assign(&mut self, policies: &[&Policy], plan: &Plan) -> Vec<Vec<Position>> {
        let mut chains = BTreeMap::<Chain, Vec<(Level, usize, usize)>>::new();
        for (at, policy) in policies.iter().enumerate() {
            for (index, rule) in policy.rules.iter().enumerate() {
                let chain = Chain { side: rule.side, tier: rule.tier };
                chains.entry(chain).or_default().push((rule.level, at, index));
            }
        }
        self.fullest = chains.iter().map(|(&chain, rules)| (rules.len(), chain)).max();

        let mut positions: Vec<_> =
            policies.iter().map(|policy| vec![Position::default(); policy.rules.len()]).collect();
        for (chain, mut rules) in chains {
            rules.sort_unstable();
            let tables = plan.tables_of(chain).len();
            let mut height = 0;
            for (ahead, (level, at, index)) in rules.into_iter().enumerate().rev() {
                let band = usize::from(LAST_LEVEL - level) * BAND;
                height = height.max(band.min((tables * PER_TABLE).saturating_sub(ahead + 1)));
                let table = (tables - 1).saturating_sub(height / PER_TABLE);
                positions[at][index] =
                    Position { table, priority: 1 + (height % PER_TABLE) as u16 };
                height += 1;
            }
        }
        positions
    }

    pub fn check(&self, plan: &Plan) -> Result<(), Limit> {
        let Some((count, chain)) = self.fullest else { return Ok(()) };
        let help = "each 4 more tables in the layout hold 65,535 more";
        let most = plan.tables_of(chain).len() * PER_TABLE;
        Limit::check("rules on one side of one tier", count, most, help)
    }
}
