//! Fails closed for a Pod or Namespace that has an error.
//!
//! Leaving it out would let its addresses pass as the outside world, and keeping what is readable
//! would let it escape the rules that select the rest. So it stays, with a label, and a policy
//! denies everything to and from the pods so labelled.

use crate::labels::QUARANTINE_LABEL;
use crate::{
    Action, ClusterPolicy, ClusterRule, Namespace, Object, OneOf, Placement, Pod, Priority,
    Selector, Side, Subject,
};

/// Where the label is. A subject cannot say "either", so each has its own policy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quarantine {
    /// On namespaces.
    Namespaces,
    /// On pods.
    Pods,
}

impl Quarantine {
    /// The quarantine that `object` is in, if any.
    pub fn of(object: &Object) -> Option<Self> {
        let of_pod = object.downcast().map(|pod: &Pod| (Self::Pods, &pod.labels));
        let of_namespace =
            object.downcast().map(|namespace: &Namespace| (Self::Namespaces, &namespace.labels));
        let (scope, labels) = of_pod.or(of_namespace)?;
        (labels.get(QUARANTINE_LABEL) == Some("true")).then_some(scope)
    }

    /// The policy that denies everything to and from the pods in this quarantine.
    pub fn policy(self) -> Object {
        let (marked, all) = (Selector::matching([(QUARANTINE_LABEL, "true")]), Selector::all());
        // The bracket sorts before every valid name, so this goes first among equal priorities.
        let (name, namespaces, pods) = match self {
            Self::Namespaces => ("(unreadable namespaces)", marked, all),
            Self::Pods => ("(unreadable pods)", all, marked),
        };
        let deny =
            ClusterRule { unreadable: true, ..ClusterRule::new(Action::Deny, [], OneOf::Any) };
        let subject = Subject::Pods { namespaces, pods };
        let policy = ClusterPolicy::new(name, Placement::Admin(Priority::FIRST), subject);
        policy.with_rule(Side::Ingress, deny.clone()).with_rule(Side::Egress, deny).into()
    }
}
