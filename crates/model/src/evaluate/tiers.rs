//! What each tier does with one side of a connection.

use super::Outcome;
use super::matching::{Question, any_of, selects_namespace, selects_pod};
use super::ranking::Entry;
use super::tenancy::Tenancy;
use crate::{
    Action, ClusterPeer, ClusterPolicy, ClusterRule, DefaultAction, DefaultPolicy, Kind,
    NetworkPolicy, ObjectKey, Relation, RuleName, RuleOrigin, Source, TenantDefinition, Tier,
};

/// A rule that matches.
struct Hit<'a> {
    action: Action,
    policy: ObjectKey,
    rule: RuleName,
    source: &'a Source,
}

impl<'a> Question<'_, 'a> {
    pub(super) fn walk(&self, tier: Tier) -> Outcome {
        let entries = match tier {
            Tier::Admin => &self.evaluator.ranking.admin,
            Tier::Namespace => return self.network_policies(),
            Tier::Baseline => &self.evaluator.ranking.baseline,
        };
        let Some(hit) = entries.iter().find_map(|&entry| self.ask(entry, tier)) else {
            return Outcome::NoMatch;
        };
        let origin = RuleOrigin::new(hit.policy, self.side, tier, hit.rule, hit.source.clone());
        match hit.action {
            Action::Accept => Outcome::Accept(origin),
            Action::Deny => Outcome::Deny(origin),
            Action::Pass => Outcome::Pass(origin),
        }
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
            Entry::AcceptSameTenant(definition) => {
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

    fn cluster_rule(&self, policy: &ClusterPolicy, rule: &ClusterRule) -> Option<Action> {
        let lacks_definition = rule.peers.iter().any(|peer| matches!(peer, ClusterPeer::Tenant(_)))
            && self.tenancy_of(policy).is_none();
        if rule.unreadable || lacks_definition {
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

    fn is_user_of(&self, policy: &DefaultPolicy) -> bool {
        policy.user_namespaces.as_ref().is_none_or(|it| selects_namespace(it, self.namespace()))
    }

    /// The entries of `policy` that apply, in order, with the actions that they have in `tier`.
    fn default_hits(&self, policy: &'a DefaultPolicy, tier: Tier) -> impl Iterator<Item = Hit<'a>> {
        let entries = policy.entries(self.side).iter();
        let applying = entries.filter(move |&(&scope, _)| self.is_within(policy, scope));
        applying.map(move |(&scope, value)| Hit {
            action: match value {
                DefaultAction::DefaultAllow | DefaultAction::DefaultDeny if tier == Tier::Admin => {
                    Action::Pass
                }
                DefaultAction::Allow | DefaultAction::DefaultAllow => Action::Accept,
                DefaultAction::Deny | DefaultAction::DefaultDeny => Action::Deny,
            },
            policy: ObjectKey::new(Kind::ClusterDefaultPolicy, &policy.name),
            rule: RuleName::Default(scope),
            source: &policy.source,
        })
    }

    fn network_policies(&self) -> Outcome {
        let origin = |policy: &NetworkPolicy, rule, source: &Source| {
            let key = ObjectKey::namespaced(Kind::NetworkPolicy, &policy.namespace, &policy.name);
            RuleOrigin::new(key, self.side, Tier::Namespace, rule, source.clone())
        };
        let mut isolating = Vec::new();
        let policies = self.evaluator.network_policies.get(self.subject.namespace.as_str());
        for &policy in policies.into_iter().flatten() {
            let rules = if policy.unreadable { Some(&[][..]) } else { policy.rules(self.side) };
            let Some(rules) = rules.filter(|_| selects_pod(&policy.pod_selector, self.subject))
            else {
                continue;
            };
            for (index, rule) in rules.iter().enumerate() {
                if self.ports(&rule.ports) && any_of(&rule.peers, |peer| self.network_peer(peer)) {
                    let name = RuleName::Listed { index, name: None };
                    return Outcome::Accept(origin(policy, name, &rule.source));
                }
            }
            isolating.push(origin(policy, RuleName::Isolation, &policy.source));
        }
        if isolating.is_empty() { Outcome::NoMatch } else { Outcome::Isolated(isolating) }
    }
}

/// What a rule that cannot be understood does to every connection.
fn fail_closed(action: Action) -> Option<Action> {
    (action != Action::Accept).then_some(Action::Deny)
}
