//! What each tier does with one side of a connection, and the platform's rules in particular.

use crate::matching::{Question, selects_namespace};
use crate::ranking::Entry;
use crate::tenancy::Tenancy;
use crate::{Outcome, Step};
use tenantflow_model::{
    Action, ClusterPeer, ClusterPolicy, ClusterRule, DefaultAction, DefaultPolicy, Kind, Mode,
    ObjectKey, Relation, RuleName, RuleOrigin, Source, TenantDefinition, Tier,
};

/// Whether one side's audit rules are still asked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Audit {
    Open,
    /// One would have decided.
    Closed,
}

/// A rule that matches.
struct Hit<'a> {
    action: Action,
    policy: ObjectKey,
    rule: RuleName,
    source: &'a Source,
}

impl<'a> Question<'_, 'a> {
    pub(crate) fn walk(&self, tier: Tier, audit: &mut Audit) -> Step {
        let (outcome, audited) = match tier {
            Tier::Admin => self.ranked(&self.evaluator.ranking.admin, tier),
            Tier::Deny => (self.deny_policies(Mode::Enforce), self.deny_policies(Mode::Audit)),
            Tier::Namespace => self.isolating_policies(),
            Tier::Baseline => self.ranked(&self.evaluator.ranking.baseline, tier),
        };
        let audited = Some(audited).filter(|it| *audit == Audit::Open && *it != Outcome::NoMatch);
        if !matches!(audited, None | Some(Outcome::Pass(_))) {
            *audit = Audit::Closed;
        }
        Step { tier, outcome, audited }
    }

    /// What the first rule that matches does, and what the first audit rule before it would.
    fn ranked(&self, entries: &[Entry<'a>], tier: Tier) -> (Outcome, Outcome) {
        let mut audited = None;
        for &entry in entries {
            let Some(hit) = self.ask(entry, tier) else { continue };
            let mut origin =
                RuleOrigin::new(hit.policy, self.side, tier, hit.rule, hit.source.clone());
            origin.audit = (entry.mode() == Mode::Audit).then_some(hit.action);
            let outcome = match hit.action {
                Action::Accept => Outcome::Accept(origin),
                Action::Deny => Outcome::Deny(origin),
                Action::Pass => Outcome::Pass(origin),
            };
            if entry.mode() == Mode::Enforce {
                return (outcome, audited.unwrap_or(Outcome::NoMatch));
            }
            audited.get_or_insert(outcome);
        }
        (Outcome::NoMatch, audited.unwrap_or(Outcome::NoMatch))
    }

    fn ask(&self, entry: Entry<'a>, tier: Tier) -> Option<Hit<'a>> {
        match entry {
            Entry::UnreadablePolicy(policy) => {
                self.hits(policy).find(|it| it.action == Action::Deny)
            }
            Entry::UnreadableDefaults(policy) => {
                self.default_hits(policy, Tier::Baseline).find(|hit| hit.action == Action::Deny)
            }
            Entry::Policy(policy) if self.is_subject_of(policy) => self.hits(policy).next(),
            Entry::Defaults(policy) if self.is_user_of(policy) => {
                self.default_hits(policy, tier).next()
            }
            Entry::Policy(_) | Entry::Defaults(_) => None,
            Entry::TenantRule(definition, index) => self.tenant_rule(definition, index),
            Entry::AcceptSameTenant(_, side) if side != self.side => None,
            Entry::AcceptSameTenant(definition, _) => {
                self.implied_rule(definition, Relation::Same, Action::Accept)
            }
            Entry::DenyOtherTenants(definition) => {
                self.implied_rule(definition, Relation::NotSame, Action::Deny)
            }
        }
    }

    /// The rules of `policy` that match, in order.
    fn hits(&self, policy: &'a ClusterPolicy) -> impl Iterator<Item = Hit<'a>> {
        policy.rules(self.side).iter().enumerate().filter_map(move |(index, rule)| {
            Some(Hit {
                action: self.cluster_rule(policy, rule)?,
                policy: ObjectKey::new(policy.placement.kind(), &policy.name),
                rule: RuleName::Listed { index, name: rule.name.clone() },
                source: &rule.source,
            })
        })
    }

    pub(crate) fn is_readable(&self, policy: &ClusterPolicy, rule: &ClusterRule) -> bool {
        let compares = rule.peers.iter().any(|peer| matches!(peer, ClusterPeer::Tenant(_)));
        !rule.unreadable && (!compares || self.tenancy_of(policy).is_some())
    }

    fn cluster_rule(&self, policy: &ClusterPolicy, rule: &ClusterRule) -> Option<Action> {
        if !self.is_readable(policy, rule) {
            return fail_closed(rule.action);
        }
        let matches = self.ports(&rule.ports)
            && rule.peers.iter().any(|peer| self.cluster_peer(policy, peer));
        matches.then_some(rule.action)
    }

    fn tenant_rule(&self, definition: &'a TenantDefinition, index: usize) -> Option<Hit<'a>> {
        let (tenancy, rule) = (Tenancy::of(definition), &definition.rules[index]);
        if !tenancy.is_tenant_namespace(self.namespace()) {
            return None;
        }
        let action = if rule.unreadable {
            fail_closed(rule.action)?
        } else {
            self.is_related(tenancy, rule.tenant).then_some(rule.action)?
        };
        Some(Hit {
            action,
            policy: ObjectKey::new(Kind::TenantDefinition, &definition.name),
            rule: RuleName::Listed { index, name: None },
            source: &rule.source,
        })
    }

    fn implied_rule(
        &self,
        definition: &'a TenantDefinition,
        relation: Relation,
        action: Action,
    ) -> Option<Hit<'a>> {
        let tenancy = Tenancy::of(definition);
        let matches =
            tenancy.is_tenant_namespace(self.namespace()) && self.is_related(tenancy, relation);
        matches.then(|| Hit {
            action,
            policy: ObjectKey::new(Kind::TenantDefinition, &definition.name),
            rule: RuleName::Tenancy(relation),
            source: &definition.source,
        })
    }

    pub(crate) fn is_user_of(&self, policy: &DefaultPolicy) -> bool {
        policy.user_namespaces.as_ref().is_none_or(|it| selects_namespace(it, self.namespace()))
    }

    /// The entries of `policy` that apply, in order, with the actions that they have in `tier`.
    fn default_hits(&self, policy: &'a DefaultPolicy, tier: Tier) -> impl Iterator<Item = Hit<'a>> {
        let entries = policy.entries(self.side).iter();
        let applying = entries.filter(move |&(&scope, _)| self.is_within(policy, scope));
        applying.map(move |(&scope, value)| Hit {
            action: default_action(*value, tier),
            policy: ObjectKey::new(Kind::ClusterDefaultPolicy, &policy.name),
            rule: RuleName::Default(scope),
            source: &policy.source,
        })
    }
}

/// What a rule that cannot be understood does to every connection.
pub(crate) fn fail_closed(action: Action) -> Option<Action> {
    (action != Action::Accept).then_some(Action::Deny)
}

pub(crate) fn default_action(value: DefaultAction, tier: Tier) -> Action {
    match value {
        DefaultAction::DefaultAllow | DefaultAction::DefaultDeny if tier == Tier::Admin => {
            Action::Pass
        }
        DefaultAction::Allow | DefaultAction::DefaultAllow => Action::Accept,
        DefaultAction::Deny | DefaultAction::DefaultDeny => Action::Deny,
    }
}
