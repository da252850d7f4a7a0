//! Lowers each kind of policy to the one rule form, in one module for each kind. No later pass
//! tells the kinds apart. What cannot be understood fails closed: it accepts nothing, and denies
//! all that it might have denied.

mod cluster;
mod default;
mod network;
mod over_budget;
mod own;
mod place;
mod target;
mod tenancy;

use tenantflow_cluster::{self as model, Account, BudgetStatus, Cluster, Object, Side};

use crate::rules::rule::{Policy, Tie};
use crate::rules::select::Conditions;
use crate::rules::symbol::Symbols;

/// The things besides a policy itself that its rules can depend on.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Inputs {
    /// The tenant definitions.
    pub definitions: bool,
    /// The cluster's default policy, which decides whether tenancy accepts the same tenant.
    pub defaults: bool,
    /// Which namespaces have DNS answers of their own.
    pub answers: bool,
}

impl Inputs {
    /// Whether `object` is a policy that lowers differently after these changes.
    pub fn affect(self, object: &Object) -> bool {
        object.as_policy().is_some_and(|policy| match policy {
            model::Policy::Cluster(policy) => {
                let read = cluster::inputs(policy);
                self.definitions && read.definitions || self.answers && read.answers
            }
            model::Policy::Tenancy(_) => self.defaults || self.definitions,
            model::Policy::Default(_) => self.definitions,
            // Their accounts follow what these depend on.
            model::Policy::Deny(_) | model::Policy::Allow(_) => false,
            model::Policy::Network(_) | model::Policy::Target(_) => false,
        })
    }
}

/// The rules of `object`, if it is a policy and is not left out. Whether a namespace's policy
/// counts is for its account to say.
pub(crate) fn lower(object: &Object, cluster: &Cluster, symbols: &mut Symbols) -> Option<Policy> {
    let policy = object.as_policy().filter(|_| !cluster.is_left_out(object))?;
    let (subject, rules) = match policy {
        model::Policy::Deny(policy) => own::deny(policy, cluster, symbols),
        model::Policy::Allow(policy) => own::allow(policy, cluster, symbols),
        model::Policy::Network(policy) => network::lower(policy, cluster, symbols),
        model::Policy::Target(target) => target::lower(target, cluster, symbols),
        model::Policy::Cluster(policy) => cluster::lower(policy, cluster, symbols),
        model::Policy::Tenancy(definition) => tenancy::lower(definition, cluster, symbols),
        model::Policy::Default(policy) => default::lower(policy, cluster, symbols),
    };
    let audits = !policy.mode().enforces();
    let rejects = !audits && policy.deny_action().rejects();
    let mut lowered = Policy { audits, rejects, ..Policy::new(object.key(), subject, rules) };
    if let model::Policy::Tenancy(definition) = policy {
        lowered.tie = Tie::Tenancy;
        lowered.reserved = tenancy::for_namespaces(definition, cluster, symbols);
    } else if audits && matches!(policy, model::Policy::Default(_)) {
        lowered.tie = Tie::AuditedDefault;
    }
    Some(lowered)
}

/// All that a namespace's policies come to.
pub(crate) fn lower_account(
    account: &Account,
    cluster: &Cluster,
    symbols: &mut Symbols,
) -> Vec<Policy> {
    let counting = account.charges().filter(|(key, _)| account.counts(key));
    let policies = counting.filter_map(|(key, _)| cluster.get(key));
    match account.status() {
        BudgetStatus::Over => {
            let governed = Vec::from_iter(policies.filter_map(|policy| governed(policy, symbols)));
            Vec::from_iter(over_budget::lower(account, &governed, cluster, symbols))
        }
        BudgetStatus::Within | BudgetStatus::NoRoomToAudit => {
            policies.filter_map(|policy| lower(policy, cluster, symbols)).collect()
        }
    }
}

/// The pods and sides of a policy whose namespace is over budget. Its rules are not lowered,
/// as they are what costs too much.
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
        // It never closes a connection.
        model::Policy::Allow(_) => return None,
        // The platform's policies have no budget.
        model::Policy::Cluster(_) | model::Policy::Tenancy(_) | model::Policy::Default(_) => {
            return None;
        }
    })
}
