//! Small faults in a flow table.

use tenantflow_compile::flow::{Action, Flow, FlowTable, Match, Term};

use super::Random;

/// The kinds, by name.
pub const MUTATIONS: [&str; 4] =
    ["drop a flow", "swap priorities", "flip a mask bit", "change an action"];

/// `flows` with one fault of this kind, in one of those that are `eligible`.
pub fn mutate(
    rng: &mut Random,
    flows: &FlowTable,
    kind: &str,
    eligible: impl Fn(&Flow) -> bool,
) -> FlowTable {
    let all = Vec::from_iter(flows.iter().filter(|it| eligible(it)));
    // Most flows are lookups, which would leave little for the rest.
    let tables = Vec::from_iter(all.chunk_by(|a, b| a.key().table() == b.key().table()));
    loop {
        let table = if rng.one_in(2) { rng.pick(&tables) } else { &all[..] };
        let old = [rng.pick(table), rng.pick(table)];
        let (key, actions) = (old[0].key(), old[0].actions());
        let like = |flow: &Flow, priority, matches, actions: &[Action]| {
            Flow::new(flow.key().table(), priority, matches, actions)
                .map(|it| it.with_cookie(flow.cookie()))
        };
        let new = match kind {
            "drop a flow" => Vec::new(),
            "swap priorities" if key.table() == old[1].key().table() => {
                Vec::from([0, 1].map(|at| {
                    like(
                        old[at],
                        old[1 - at].key().priority(),
                        old[at].key().matches().clone(),
                        old[at].actions(),
                    )
                }))
            }
            "flip a mask bit" if !key.matches().terms().is_empty() => {
                let (mut terms, at) =
                    (key.matches().terms().to_vec(), rng.below(key.matches().terms().len()));
                let Term { field, value, mask, .. } = terms[at];
                terms[at] = Term::masked(field, value, mask ^ 1 << rng.below(field.bits().into()));
                vec![like(
                    old[0],
                    key.priority(),
                    terms.into_iter().fold(Match::any(), Match::with),
                    actions,
                )]
            }
            "change an action" => {
                let (mut actions, at) = (actions.to_vec(), rng.below(actions.len().max(1)));
                let others = old[1].actions();
                let other = (!others.is_empty() && rng.one_in(2)).then(|| rng.pick(others));
                actions.splice(at..actions.len().min(at + 1), other);
                vec![like(old[0], key.priority(), key.matches().clone(), &actions)]
            }
            _ => continue,
        };
        let mut mutated = flows.clone();
        old.iter().take(new.len().max(1)).for_each(|it| drop(mutated.remove(it.key())));
        if new.into_iter().all(|flow| flow.and_then(|it| mutated.insert(it)).is_ok())
            && mutated != *flows
        {
            return mutated;
        }
    }
}
