//! What a rule does with a packet that it matches.

use tenantflow_model::{self as model, Side, Tier};

use crate::flow::Action;
use crate::ovs::pipeline::{Lane, Plan, Table, accept_side, control};
use crate::rules::rule::{Policy, Rule};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Effect {
    pub lane: Lane,
    action: model::Action,
    audits: bool,
    isolates: bool,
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
        let (lane, action) = (Lane::new(rule.side, rule.tier), rule.action);
        let isolates = rule.tier == Tier::Namespace && action == model::Action::Deny;
        Self { lane, action, audits: policy.audits, isolates }
    }

    /// What follows a match of a flow in `table`.
    pub fn next(self, table: u8, plan: &Plan) -> Next {
        let Self { lane, action, audits, isolates } = self;
        if audits {
            // The bit hides the audit rules, so the second lookup finds the rule that decides.
            let passes = action == model::Action::Pass && lane.tier == Tier::Admin;
            let bit = if passes { control::AUDIT_PASSED } else { control::AUDITED };
            return Next::Run(vec![Action::set(plan.control(bit), 1), Action::Resubmit(table)]);
        }
        let next_tier = Lane::of(lane.side).into_iter().find(|next| next.tier > lane.tier);
        match (action, next_tier) {
            _ if isolates => Next::Isolate(lane.side),
            (model::Action::Deny, _) => Next::Deny,
            (model::Action::Pass, Some(next)) => Next::Run(vec![plan.goto(Table::Rules(next, 0))]),
            _ => Next::Run(vec![accept_side(lane.side, plan)]),
        }
    }

    /// The actions of its counter.
    pub fn log(self, plan: &Plan) -> Vec<Action> {
        if plan.layout.log.is_none() || self.action != model::Action::Deny {
            return Vec::new();
        }
        let (log, dry_run) =
            (plan.goto(Table::Log), |bit| Action::set(plan.control(control::DRY_RUN), bit));
        if self.audits { vec![dry_run(1), log, dry_run(0)] } else { vec![log] }
    }
}
