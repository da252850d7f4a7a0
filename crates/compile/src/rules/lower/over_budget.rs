//! Lowers the policies of a namespace that is over its budget. However many they are, they come to
//! one Deny for each side, which covers every pod that they govern. So going over budget never
//! opens traffic.

use tenantflow_cluster::{Account, Action, Cluster, RuleName, Selector, Side};

use super::place::own_rule;
use crate::rules::rule::{Policy, Rule};
use crate::rules::select::{Condition, Conditions};
use crate::rules::symbol::Symbols;

/// Isolates the pods of each policy on that policy's sides, in the name of the policy to cut.
pub(super) fn lower(
    account: &Account,
    governed: &[(Conditions, Vec<Side>)],
    cluster: &Cluster,
    symbols: &mut Symbols,
) -> Option<Policy> {
    let costliest = cluster.get(account.costliest()?.0)?;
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
