//! Says what a rule does with a packet that it matches. This is the one place where a policy's
//! action becomes OpenFlow actions. A rule that audits only counts and logs, and never changes the
//! verdict.

use tenantflow_cluster::{self as model, Side, Tier};

use crate::flow::Action;
use crate::ovs::pipeline::{Chain, Plan, Table, accept_side, control};
use crate::rules::rule::{Policy, Rule, RuleClass};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Effect {
    pub chain: Chain,
    action: model::Action,
    audits: bool,
    rejects: bool,
    pub isolates: bool,
}

/// How a packet goes on from the rule that it has matched.
pub(super) enum Next {
    Deny,
    /// It is denied on this side, unless it is a hairpin.
    Isolate(Side),
    Run(Vec<Action>),
}

impl Effect {
    pub fn of(policy: &Policy, rule: &Rule) -> Self {
        let chain = Chain::new(rule.side, rule.tier);
        let isolates = rule.class() == RuleClass::Isolation;
        Self {
            chain,
            action: rule.action,
            audits: policy.audits,
            rejects: policy.rule_rejects(rule),
            isolates,
        }
    }

    /// What follows a match of a flow in `table`.
    pub fn next(self, table: u8, plan: &Plan) -> Next {
        let Self { chain, action, audits, isolates, .. } = self;
        if audits {
            // The bit hides the audit rules, so the second lookup finds the rule that decides.
            let bit = match action {
                model::Action::Pass if chain.tier == Tier::Admin => control::AUDIT_PASSED,
                model::Action::Accept | model::Action::Deny | model::Action::Pass => {
                    control::AUDITED
                }
            };
            return Next::Run(vec![Action::set(plan.control(bit), 1), Action::Resubmit(table)]);
        }
        let next_tier = Chain::of(chain.side).into_iter().find(|next| next.tier > chain.tier);
        match (action, next_tier) {
            _ if isolates => Next::Isolate(chain.side),
            (model::Action::Deny, _) => Next::Deny,
            (model::Action::Pass, Some(next)) => {
                Next::Run(vec![plan.resubmit(Table::Rules(next, 0))])
            }
            (model::Action::Accept, _) | (model::Action::Pass, None) => {
                Next::Run(vec![accept_side(chain.side, plan)])
            }
        }
    }

    /// The actions of its counter.
    pub fn when_counted(self, plan: &Plan) -> Vec<Action> {
        let log = plan.resubmit(Table::Log);
        let log_with = |bits| {
            let set = |value| Action::set(plan.control(bits), value);
            vec![set(1), log.clone(), set(0)]
        };
        let mut actions = match self.action {
            model::Action::Accept | model::Action::Pass => Vec::new(),
            model::Action::Deny if plan.layout.log.is_none() => Vec::new(),
            model::Action::Deny if self.audits => log_with(control::DRY_RUN),
            model::Action::Deny => vec![log.clone()],
        };
        if self.rejects && plan.layout.reject.is_some() {
            actions.extend(log_with(control::REJECTS));
        }
        actions
    }
}
