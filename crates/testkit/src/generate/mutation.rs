//! This module puts one small fault into a flow table. Tests use it to show that `verify` notices a
//! wrong table. The result always differs from the original, though not always in a verdict.

use tenantflow_compile::flow::{Action, Flow, FlowTable, Match, Term};

use super::Random;

/// A kind of fault.
#[derive(Debug, Clone, Copy)]
pub enum Mutation {
    /// One flow is missing.
    DropFlow,
    /// Two flows of one table have each other's priority.
    SwapPriorities,
    /// A match has one bit more or less in a mask.
    FlipMaskBit,
    /// An action is missing, or is one of another flow.
    ChangeAction,
}

impl Mutation {
    /// Every kind.
    pub const ALL: [Self; 4] =
        [Self::DropFlow, Self::SwapPriorities, Self::FlipMaskBit, Self::ChangeAction];

    /// What a test's counts call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::DropFlow => "drop a flow",
            Self::SwapPriorities => "swap priorities",
            Self::FlipMaskBit => "flip a mask bit",
            Self::ChangeAction => "change an action",
        }
    }
}

/// `flows` with one fault of this kind, in one of those that are `eligible`.
pub fn mutate(
    rng: &mut Random,
    flows: &FlowTable,
    kind: Mutation,
    eligible: impl Fn(&Flow) -> bool,
) -> FlowTable {
    let all = Vec::from_iter(flows.iter().filter(|flow| eligible(flow)));
    // Most flows are lookups, which would leave little for the rest.
    let tables = Vec::from_iter(all.chunk_by(|one, next| one.key().table() == next.key().table()));
    loop {
        let table = if rng.one_in(2) { rng.pick(&tables) } else { &all[..] };
        let old = [rng.pick(table), rng.pick(table)];
        let (key, actions) = (old[0].key(), old[0].actions());
        let like = |flow: &Flow, priority, matches, actions: &[Action]| {
            Flow::new(flow.key().table(), priority, matches, actions)
                .map(|made| made.with_cookie(flow.cookie()))
        };
        let new = match kind {
            Mutation::DropFlow => Vec::new(),
            Mutation::SwapPriorities if key.table() == old[1].key().table() => {
                Vec::from([0, 1].map(|at| {
                    like(
                        old[at],
                        old[1 - at].key().priority(),
                        old[at].key().matches().clone(),
                        old[at].actions(),
                    )
                }))
            }
            Mutation::FlipMaskBit if !key.matches().terms().is_empty() => {
                let mut terms = key.matches().terms().to_vec();
                let at = rng.below(terms.len());
                let Term { field, value, mask, .. } = terms[at];
                terms[at] = Term::masked(field, value, mask ^ 1 << rng.below(field.bits().into()));
                vec![like(
                    old[0],
                    key.priority(),
                    terms.into_iter().fold(Match::any(), Match::with),
                    actions,
                )]
            }
            Mutation::ChangeAction => {
                let mut actions = actions.to_vec();
                let at = rng.below(actions.len().max(1));
                let others = old[1].actions();
                let other = (!others.is_empty() && rng.one_in(2)).then(|| rng.pick(others));
                actions.splice(at..actions.len().min(at + 1), other);
                vec![like(old[0], key.priority(), key.matches().clone(), &actions)]
            }
            Mutation::SwapPriorities | Mutation::FlipMaskBit => continue,
        };
        let mut mutated = flows.clone();
        for flow in old.iter().take(new.len().max(1)) {
            mutated.remove(flow.key());
        }
        if new.into_iter().all(|flow| flow.and_then(|made| mutated.insert(made)).is_ok())
            && mutated != *flows
        {
            return mutated;
        }
    }
}
