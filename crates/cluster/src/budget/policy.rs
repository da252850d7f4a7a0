//! This module puts a namespace's policy of any kind into one of the forms that have a price.
//!
//! It holds this crate's only match on [`Policy`], so a new kind of policy fails to compile here
//! until it is given a form, and needs no other edit in this crate.

use crate::{NetworkRule, Object, Policy, Selector, Side, TrafficTarget};

/// What the price of a policy depends on.
#[derive(Clone, Copy)]
pub(super) enum PricedPolicy<'a> {
    /// Rules as a NetworkPolicy writes them.
    Rules {
        subject: &'a Selector,
        /// The rules of each side, in the order of [`Side::ALL`].
        rules: [&'a [NetworkRule]; 2],
        /// On how many sides it denies whatever no rule matches.
        isolated_sides: usize,
    },
    /// Service accounts and routes.
    Target(&'a TrafficTarget),
}

impl<'a> PricedPolicy<'a> {
    /// The form of `object`, or `None` if it is not a policy that a namespace owns.
    pub fn of(object: &'a Object) -> Option<Self> {
        let policy = object.as_policy()?;
        let (subject, unreadable, isolated_sides) = match policy {
            Policy::Network(policy) => {
                let isolated = Side::ALL.into_iter().filter_map(|side| policy.rules(side));
                (&policy.pod_selector, policy.unreadable, isolated.count())
            }
            Policy::Deny(policy) => (&policy.pod_selector, policy.unreadable, 0),
            Policy::Allow(policy) => (&policy.pod_selector, false, 0),
            Policy::Target(target) => return Some(Self::Target(target)),
            Policy::Tenancy(_) | Policy::Cluster(_) | Policy::Default(_) => return None,
        };
        // An unreadable policy loses its rules, and closes both sides.
        let rules = Side::ALL.map(|side| if unreadable { &[] } else { policy.network_rules(side) });
        let isolated_sides = if unreadable { Side::ALL.len() } else { isolated_sides };
        Some(Self::Rules { subject, rules, isolated_sides })
    }
}
