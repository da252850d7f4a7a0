//! Lowers the policies of a namespace that is over its budget. However many they are, they come to
//! one Deny for each side, which covers every pod that they govern. So going over budget never
//! opens traffic.

use tenantflow_model::{self as model, Account, Action, Cluster, Object, RuleName, Selector, Side};

use super::place::own_rule;
use super::target;
use crate::rules::rule::{Policy, Rule};
use crate::rules::select::{Condition, Conditions};
use crate::rules::symbol::Symbols;

/// Isolates what `policies` govern, in the name of the one to cut.
pub(super) fn lower<'a>(
    account: &Account,
    policies: impl Iterator<Item = &'a Object>,
    cluster: &Cluster,
    symbols: &mut Symbols,
) -> Option<Policy> {
    let costliest = cluster.get(account.costliest()?.0)?;
    let governed = Vec::from_iter(policies.filter_map(|policy| governed(policy, symbols)));
    let isolate = |side: Side| {
        let governing = governed.iter().filter(|(_, sides)| sides.contains(&side));
        let subjects = Vec::from_iter(governing.map(|(subject, _)| subject.clone()));
        (!subjects.is_empty()).then(|| Rule {
            only: Some(Condition::any_of(subjects)),
            ..own_rule(side, Action::Deny, RuleName::OverBudget, costliest.source())
        })
    };
    let subject = Conditions::in_namespace(&account.namespace, &Selector::all(), symbols);
    Some(Policy::new(costliest.key(), subject, Side::ALL.into_iter().filter_map(isolate).collect()))
}

/// A policy's pods and sides. Its rules are not lowered, as they are what costs too much.
fn governed(policy: &Object, symbols: &mut Symbols) -> Option<(Conditions, Vec<Side>)> {
    let sides = |governs: &dyn Fn(Side) -> bool| {
        Side::ALL.into_iter().filter(|&side| governs(side)).collect()
    };
    Some(match policy.as_policy()? {
        model::Policy::Network(policy) => (
            Conditions::in_namespace(&policy.namespace, &policy.pod_selector, symbols),
            sides(&|side| policy.unreadable || policy.rules(side).is_some()),
        ),
        model::Policy::Deny(policy) => (
            Conditions::in_namespace(&policy.namespace, &policy.pod_selector, symbols),
            sides(&|side| policy.unreadable || !policy.rules(side).is_empty()),
        ),
        model::Policy::Target(policy) => (
            target::subject(policy, symbols),
            sides(&|side| !policy.is_readable() || side == Side::Ingress),
        ),
        // The platform's policies have no budget.
        model::Policy::Cluster(_) | model::Policy::Tenancy(_) | model::Policy::Default(_) => {
            return None;
        }
    })
}
