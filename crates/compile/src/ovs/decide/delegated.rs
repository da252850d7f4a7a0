//! Gives priorities to the namespaces' own rules, which all share one table on each side.
//!
//! From the top, the table has bands for the Deny tier's audits, its denials, what accepts, what
//! would accept, isolation, and what would isolate.
//!
//! # Why it is right
//!
//! Each rule matches only its own namespace's pods as subjects, so rules of two namespaces never
//! match the same packet, and may share a priority. Within a namespace, the bands are in the order
//! of evaluation, and all rules in one band have the same effect. So a tie can change only which
//! rule gets the count. An audit stands above the rule that it would pre-empt, sets a bit that
//! hides audits, and looks the table up again. Open vSwitch leaves it undefined what happens when a
//! plain flow ties with a conjunction, so plain flows stand one priority above clauses.

use std::ops::Range;

use tenantflow_cluster::Side;

use super::order::Position;
use crate::ovs::pipeline::HAIRPIN_PRIORITY;
use crate::rules::rule::{Policy, Rule, RuleClass};
use crate::util::digest::Digest;

// Each is for rules that enforce, then for those that audit.
const DENY: [Range<u16>; 2] = [6000..36_000, 36_000..65_534];
const ACCEPT: [Range<u16>; 2] = [3000..5048, 200..2248];
const ISOLATE: [u16; 2] = [HAIRPIN_PRIORITY + 25, HAIRPIN_PRIORITY - 25];

/// Places one namespace's policies of the Deny tier, which come in their order of evaluation. Rules
/// past the end of a band share its last position.
pub(super) fn assign(policies: &[&Policy]) -> Vec<Vec<Position>> {
    let mut next = Side::ALL.map(|_| DENY.map(|band| band.end));
    let place_policy = |policy: &&Policy| {
        let mode = usize::from(policy.audits);
        let position = |rule: &Rule| {
            let next = &mut next[rule.side as usize][mode];
            *next = (*next - 2).max(DENY[mode].start);
            Position { table: 0, priority: *next }
        };
        policy.rules.iter().map(position).collect()
    };
    policies.iter().map(place_policy).collect()
}

/// The priority of any rule's flows. A rule of an ordered tier or of the Deny tier has a position.
/// `shares_clauses` says whether its clauses may be flows of other tenants' rules too.
pub(super) fn priority(
    policy: &Policy,
    rule: &Rule,
    position: Option<Position>,
    is_plain: bool,
    shares_clauses: bool,
) -> u16 {
    let mode = usize::from(policy.audits);
    let accept = &ACCEPT[mode];
    let assigned = || position.expect("positions are assigned before rules are emitted").priority;
    match rule.class() {
        RuleClass::Ordered => assigned(),
        RuleClass::Deny => assigned() + u16::from(is_plain),
        // Any policy that isolates a pod may ask for an answer.
        RuleClass::Isolation => ISOLATE[mode] + u16::from(policy.rejects),
        RuleClass::Accept if is_plain => accept.end,
        // Clauses of one priority and match are one flow, which saves flows. But were that shared with
        // a namespace of thousands of rules, every edit here would rewrite all of theirs.
        RuleClass::Accept if shares_clauses => accept.end - 1,
        RuleClass::Accept => {
            let namespace = Digest::default().each(policy.key.namespace.as_deref(), Digest::text);
            accept.start + (namespace.finish() % (accept.len() as u64 - 1)) as u16
        }
    }
}
