//! The priorities in the table that the namespaces' own rules share.
//!
//! From the top it has the Deny tier's audits, its denials, what accepts, what would accept,
//! isolation, and what would isolate. A plain flow cannot share a priority with a clause.

use std::ops::Range;

use tenantflow_model::{Action, Side, Tier};

use super::order::Seat;
use crate::ovs::pipeline::HAIRPIN_PRIORITY;
use crate::rules::rule::{Policy, Rule};
use crate::util::digest::Digest;

// Each is for rules that enforce, then for those that audit.
const DENY: [Range<u16>; 2] = [6000..36_000, 36_000..65_534];
const ACCEPT: [Range<u16>; 2] = [3000..5048, 200..2248];
const ISOLATE: [u16; 2] = [HAIRPIN_PRIORITY + 25, HAIRPIN_PRIORITY - 25];

/// Seats one namespace's policies of the Deny tier, which come in their order of evaluation. Rules
/// past the end of a band share its last seat.
pub(super) fn seat(policies: &[&Policy]) -> Vec<Vec<Seat>> {
    let mut next = Side::ALL.map(|_| DENY.map(|band| band.end));
    let seat_all = |policy: &&Policy| {
        let mode = usize::from(policy.audits);
        let seat = |rule: &Rule| {
            let next = &mut next[rule.side as usize][mode];
            *next = (*next - 2).max(DENY[mode].start);
            Seat { link: 0, priority: *next }
        };
        policy.rules.iter().map(seat).collect()
    };
    policies.iter().map(seat_all).collect()
}

pub(super) fn priority(policy: &Policy, rule: &Rule, seat: Option<Seat>, is_plain: bool) -> u16 {
    let mode = usize::from(policy.audits);
    let accept = &ACCEPT[mode];
    match seat {
        Some(seat) if rule.tier == Tier::Deny => seat.priority + u16::from(is_plain),
        _ if rule.action != Action::Accept => ISOLATE[mode],
        _ if is_plain => accept.end,
        // Clauses of one priority and match are one flow, which saves flows. But were that shared with
        // a namespace of thousands of rules, every edit here would rewrite all of theirs.
        _ if !policy.is_crowded => accept.end - 1,
        _ => {
            let namespace = Digest::default().each(&policy.key.namespace, |d, it| d.text(it));
            accept.start + (namespace.finish() % (accept.len() as u64 - 1)) as u16
        }
    }
}
