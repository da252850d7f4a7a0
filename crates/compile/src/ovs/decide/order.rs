//! Gives each rule of an ordered tier a priority of its own, so that the flow that decides a packet
//! is always that of the first matching rule.
//!
//! Each level has a band of priorities, which it fills from the bottom. A level that outgrows its
//! band pushes those before it up, into earlier tables if need be. So a rule that is inserted moves
//! only the rules before it in its own crowd, and one that is inserted first moves none.

use std::collections::BTreeMap;

use crate::error::Limit;
use crate::ovs::pipeline::{Lane, Plan};
use crate::rules::rule::{LAST_LEVEL, Level, Policy};

const BAND: usize = 64;
/// Priority 0 is the table's miss flow.
const PER_TABLE: usize = u16::MAX as usize;

/// A rule's table in its lane's chain, and its priority there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Seat {
    pub link: usize,
    pub priority: u16,
}

#[derive(Default)]
pub(super) struct Order {
    /// The lane with the most rules, and their number.
    fullest: Option<(usize, Lane)>,
}

impl Order {
    /// Seats every rule, active or not, so that no pod's arrival moves one. `policies` are in the
    /// order that breaks ties.
    pub fn seat(&mut self, policies: &[&Policy], plan: &Plan) -> Vec<Vec<Seat>> {
        let mut lanes = BTreeMap::<Lane, Vec<(Level, usize, usize)>>::new();
        for (at, policy) in policies.iter().enumerate() {
            for (index, rule) in policy.rules.iter().enumerate() {
                let lane = Lane { side: rule.side, tier: rule.tier };
                lanes.entry(lane).or_default().push((rule.level, at, index));
            }
        }
        self.fullest = lanes.iter().map(|(&lane, rules)| (rules.len(), lane)).max();

        let mut seats: Vec<_> =
            policies.iter().map(|p| vec![Seat::default(); p.rules.len()]).collect();
        for (lane, mut rules) in lanes {
            rules.sort_unstable();
            let (tables, mut height) = (plan.chain(lane).len(), 0);
            for (ahead, (level, at, index)) in rules.into_iter().enumerate().rev() {
                let band = usize::from(LAST_LEVEL - level) * BAND;
                height = height.max(band.min((tables * PER_TABLE).saturating_sub(ahead + 1)));
                let link = (tables - 1).saturating_sub(height / PER_TABLE);
                seats[at][index] = Seat { link, priority: 1 + (height % PER_TABLE) as u16 };
                height += 1;
            }
        }
        seats
    }

    pub fn check(&self, plan: &Plan) -> Result<(), Limit> {
        let Some((count, lane)) = self.fullest else { return Ok(()) };
        let help = "each 4 more tables in the layout hold 65,535 more";
        Limit::check(
            "rules on one side of one tier",
            count,
            plan.chain(lane).len() * PER_TABLE,
            help,
        )
    }
}
