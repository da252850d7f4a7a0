//! Saves flows in a large namespace, whose rules then do not each have a counter.
//!
//! A policy's rules that accept are merged. Their order does not matter, so those with the same ports become one rule with all their peers.
//! All of a side's then call one counter. A policy so takes a flow for each distinct list of ports,
//! and not two for each rule.

use foldhash::HashMap;
use tenantflow_cluster::{OneOf, RuleName, Side};

use super::active::Active;
use crate::rules::rule::{Policy, Rule, RuleClass};
use crate::rules::select::SelectorId;
use crate::util::count::count;

pub(super) fn merge_rules(policy: &mut Policy) {
    // The counts are all that an audit is for.
    if !policy.merges_rules || policy.audits {
        return;
    }
    let has_several = Side::ALL.map(|side| accepting(policy, side).count() > 1);
    let mut by_ports = HashMap::default();
    let mut rules = Vec::<Rule>::new();
    for mut rule in std::mem::take(&mut policy.rules) {
        if rule.class() != RuleClass::Accept || !has_several[rule.side as usize] {
            rules.push(rule);
            continue;
        }
        rule.name = RuleName::Merged;
        // A name is resolved on the rule's own peers, and is priced so.
        let key = (rule.side, rule.only.clone(), rule.services.clone());
        let first = (!rule.has_named_port()).then(|| *by_ports.entry(key).or_insert(rules.len()));
        match first.and_then(|first| rules.get_mut(first)) {
            None => rules.push(rule),
            Some(first) => match (&mut first.peers, rule.peers) {
                (OneOf::Only(peers), OneOf::Only(more)) => peers.extend(more),
                (peers, OneOf::Any) => *peers = OneOf::Any,
                (OneOf::Any, OneOf::Only(_)) => {}
            },
        }
    }
    policy.rules = rules;
}

/// Whether a rule has a counter even while no flow calls it.
///
/// Of the policies that isolate the same pods, only one ever denies. In a large namespace the others
/// have no counter for that, if they have one for what they accept and do not reject.
pub(super) fn keeps_counter(active: &Active) -> bool {
    let (policy, rule) = (&*active.policy, active.rule());
    !policy.merges_rules
        || policy.rejects
        || rule.class() != RuleClass::Isolation
        || accepting(policy, rule.side).next().is_none()
}

/// The namespaces that a policy isolates whole. Each is known by the selector of its local pods.
#[derive(Default)]
pub(super) struct Isolated {
    counts: HashMap<(SelectorId, Side), usize>,
    changed: Vec<SelectorId>,
}

impl Isolated {
    /// Takes note that a rule has become active, or has ceased to be.
    pub fn count(&mut self, active: &Active, present: bool) {
        if active.rule().class() == RuleClass::Isolation
            && !active.policy.audits
            && active.namespace == Some(active.subject)
            && count(&mut self.counts, (active.subject, active.rule().side), present)
        {
            self.changed.push(active.subject);
        }
    }

    /// Whether a rule needs no flow, as it isolates only some pods of such a namespace and keeps no counter.
    pub fn covers(&self, active: &Active) -> bool {
        let wider = active.namespace.filter(|&namespace| namespace != active.subject);
        !keeps_counter(active)
            && wider
                .is_some_and(|namespace| self.counts.contains_key(&(namespace, active.rule().side)))
    }

    pub fn take_changed(&mut self) -> Vec<SelectorId> {
        std::mem::take(&mut self.changed)
    }
}

fn accepting(policy: &Policy, side: Side) -> impl Iterator<Item = &Rule> {
    policy.rules.iter().filter(move |rule| rule.side == side && rule.class() == RuleClass::Accept)
}
