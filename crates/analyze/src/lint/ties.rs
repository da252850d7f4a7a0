//! This lint finds policies of equal priority that disagree, so that only their names decide.
//!
//! Each finding comes with a connection that both rules match.

use tenantflow_cluster::Kind;
use tenantflow_evaluate::Rule;

use super::{Findings, Lint, Subject};
use crate::reach::{SideRules, Term};
use crate::services::NONE;

pub(super) fn check(subject: &mut Subject, found: &mut Findings) {
    let SideRules { rules, terms, .. } = &subject.rules;
    let rank = |term: &Term| (rules[term.rule].origin.tier, rules[term.rule].priority);
    let policy = |term: &Term| &rules[term.rule].origin.policy;
    // That a definition's rules go before a policy's is defined, so it is no tie.
    let is_tenancy = |rule: &Rule| rule.origin.policy.kind == Kind::TenantDefinition;
    let ranks = terms.chunk_by(|left, right| rank(left) == rank(right));
    for tied in ranks.filter(|tied| rules[tied[0].rule].priority.is_some()) {
        let mut earlier = Vec::<&Term>::new();
        for later in tied.chunk_by(|left, right| policy(left) == policy(right)) {
            for (first, second) in
                earlier.iter().flat_map(|first| later.iter().map(move |second| (first, second)))
            {
                let (winner, loser) = (rules[first.rule], rules[second.rule]);
                let services = subject.sets.and(first.services, second.services);
                let mut peers = first.peers.intersection(&second.peers);
                if winner.action != loser.action
                    && services != NONE
                    && is_tenancy(winner) == is_tenancy(loser)
                    && let Some(peer) = peers.find(|&peer| subject.others.contains(peer))
                {
                    let cause = format!(
                        "disagrees with {}, which has the same priority and goes first only by its name",
                        winner.origin
                    );
                    let example = subject.example(peer, services);
                    found.add_rule(Lint::PriorityTie, &loser.origin, &cause, Some(example));
                }
            }
            earlier.extend(later);
        }
    }
}
