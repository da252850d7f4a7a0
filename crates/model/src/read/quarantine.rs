//! Fails closed for a Pod or Namespace that has an error.
//!
//! Leaving it out would let its addresses pass as the outside world, and keeping what is readable
//! would let it escape the rules that select the rest. So it stays, with a label, and a policy
//! denies everything to and from the pods so labelled.

use crate::{
    Action, ClusterPolicy, ClusterRule, Labels, Object, OneOf, Placement, Priority, Selector, Side,
    Subject,
};

const LABEL: &str = "tenantflow.dev/unreadable";

pub(super) fn mark(labels: &mut Labels) {
    labels.insert(LABEL, "true");
}

/// Where the label is. A subject cannot say "either", so each has its own policy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Namespaces,
    Pods,
}

impl Scope {
    pub fn of(object: &Object) -> Option<Self> {
        let (scope, labels) = match object {
            Object::Namespace(namespace) => (Self::Namespaces, &namespace.labels),
            Object::Pod(pod) => (Self::Pods, &pod.labels),
            _ => return None,
        };
        (labels.get(LABEL) == Some("true")).then_some(scope)
    }

    pub fn policy(self) -> Object {
        let (marked, all) = (Selector::matching([(LABEL, "true")]), Selector::all());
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
