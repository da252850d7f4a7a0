//! Puts one side's rules in order, and gives each a tier and a priority of OVN's.
//!
//! # Why it is right
//!
//! OVN takes the matching ACL of the highest priority in the lowest tier, and a `pass` goes on to
//! the next tier. Only Admin has a Pass that leads anywhere, so two of OVN's tiers are enough: one
//! for Admin, and one for the Deny, Namespace and Baseline tiers, one below another. Priorities
//! fall in the order of evaluation. Neighbours with one verdict share a priority, because it does
//! not matter which of them matches.
//!
//! With only one tier, a Pass rule is replaced by its intersection with each later rule, and last
//! with the default. So a connection that passes gets the verdict that it would have got after the
//! Pass, and never reaches a later Admin rule. A third tier, between the two, holds the Deny tier's
//! audits, which log and pass.

use std::rc::Rc;

use tenantflow_cluster::{Action, RuleName, RuleOrigin, Side, Tier};

use super::Settings;
use super::index::ClusterIndex;
use super::region::{Region, Set};
use super::rows::{Position, Verdict};
use crate::error::Limit;
use crate::rules::rule::{Policy, RuleClass};
use crate::rules::select::Conditions;

/// The priorities at either end of the range, which are the guards'.
pub(super) const GUARDS: u16 = 2;
/// The ranks at the head of the rest: the Deny tier, all that accepts, then isolation. Denials that
/// reject have the rank before these.
const DENYING: usize = 1;
const ACCEPTING: usize = 2;
const ISOLATING: usize = 4;
/// Far more than OVN can serve, and little enough to hold in memory.
const MOST_REGIONS: usize = 500_000;

/// A rule, or what is left of it after a Pass.
#[derive(Clone)]
pub(super) struct AclRule {
    pub origin: Rc<RuleOrigin>,
    /// The Pass rule whose connections alone it has.
    pub after: Option<Rc<RuleOrigin>>,
    pub verdict: Verdict,
    pub regions: Vec<Region>,
    /// Its distance from the first priority of its part.
    rank: usize,
}

pub(super) struct RuleOrder {
    side: Side,
    admin: Vec<AclRule>,
    audits: Vec<AclRule>,
    namespace: Vec<AclRule>,
    baseline: Vec<AclRule>,
}

impl RuleOrder {
    /// `policies` are in the order that breaks ties.
    pub fn new(side: Side, policies: &[&Policy], index: &mut ClusterIndex) -> Self {
        let _span = tracing::debug_span!("order_rules", %side).entered();
        let rules =
            policies.iter().flat_map(|policy| policy.rules.iter().map(move |rule| (policy, rule)));
        let mut rules = Vec::from_iter(rules.filter(|(_, rule)| rule.side == side));
        rules.sort_by_key(|(_, rule)| rule.level);
        let (admin, audits, namespace, baseline) = Default::default();
        let mut order = Self { side, admin, audits, namespace, baseline };
        for (policy, rule) in rules {
            let verdict = match rule.action {
                _ if policy.audits => Verdict::Pass,
                Action::Deny if policy.rejects => Verdict::Reject,
                Action::Deny => Verdict::Drop,
                Action::Pass if rule.tier == Tier::Admin => Verdict::Pass,
                Action::Accept | Action::Pass => Verdict::Allow,
            };
            let rank = match rule.class() {
                RuleClass::Deny => DENYING - usize::from(policy.rejects),
                RuleClass::Isolation => ISOLATING - usize::from(policy.rejects),
                // An ordered rule gets its rank once its neighbours are known.
                RuleClass::Accept | RuleClass::Ordered => ACCEPTING,
            };
            let list = match rule.tier {
                _ if policy.audits => &mut order.audits,
                Tier::Admin => &mut order.admin,
                Tier::Deny | Tier::Namespace => &mut order.namespace,
                Tier::Baseline => &mut order.baseline,
            };
            let origin = policy.origin(rule).into();
            let regions = Region::of_rule(policy, rule, index);
            list.push(AclRule { origin, after: None, verdict, regions, rank });
        }
        order.namespace.sort_by_key(|rule| rule.rank);
        order
    }

    /// The rules that decide, in their order of evaluation.
    pub fn rules(&self) -> impl Iterator<Item = &AclRule> {
        self.admin.iter().chain(&self.namespace).chain(&self.baseline)
    }

    /// Spares OVN what tenancy implies to no effect, as each such rule costs flows for every pod.
    fn simplify(&mut self) {
        let is_implied = |rule: &AclRule| matches!(rule.origin.rule, RuleName::Tenancy(_));
        while self.admin.pop_if(|rule| rule.verdict == Verdict::Pass).is_some() {}
        let unpassed = self.admin.iter().take_while(|rule| rule.verdict != Verdict::Pass);
        let decided =
            Vec::from_iter(unpassed.filter(|rule| is_implied(rule)).map(|rule| &rule.regions));
        self.baseline.retain(|rule| !is_implied(rule) || !decided.contains(&&rule.regions));
        let allows = |rule: &mut AclRule| is_implied(rule) && rule.verdict == Verdict::Allow;
        while self.baseline.pop_if(allows).is_some() {}

        // Once Same is decided, NotSame is all that is left.
        let mut others = Vec::new();
        for rule in self.baseline.iter_mut().filter(|rule| is_implied(rule)) {
            for region in &mut rule.regions {
                if rule.verdict == Verdict::Allow {
                    others.push(opposite(region));
                } else if others.contains(region) {
                    region.relations.clear();
                }
            }
        }
    }

    /// Each rule with its position, in their order of evaluation.
    pub fn assign(
        mut self,
        settings: &Settings,
        index: &mut ClusterIndex,
    ) -> Result<Vec<(Position, AclRule)>, Limit> {
        let _span = tracing::debug_span!("assign_priorities", side = %self.side).entered();
        self.simplify();
        let (first, last) = (*settings.tiers.start(), *settings.tiers.end());
        let logs = settings.log_rate.is_some();
        let rest_ranks = rank(&mut self.baseline, ISOLATING + 1, logs, 1);
        let admin_ranks = if first < last {
            self.pass_same_tenant();
            rank(&mut self.admin, 0, logs, 1)
        } else {
            let ranks = rank(&mut self.admin, 0, logs, rest_ranks + 1);
            self.resolve_passes(rest_ranks, index)?;
            ranks
        };
        let room = settings.priorities.len().saturating_sub(2 * usize::from(GUARDS));
        let needed =
            if first < last { admin_ranks.max(rest_ranks) } else { admin_ranks + rest_ranks };
        let help = "widen the range of priorities; neighbouring rules with one action share one";
        Limit::check("priorities on one side", needed, room, help)?;
        // Halfway down, the many rules of namespaces stay put while Admin rules come and go.
        let offset =
            if first < last { 0 } else { (room / 2).clamp(admin_ranks, room - rest_ranks) };

        let top = settings.priorities.end() - GUARDS;
        let admin = self.admin.into_iter().map(|rule| (first, rule.rank, rule));
        let rest = self.namespace.into_iter().chain(self.baseline);
        let audits = self.audits.into_iter().map(|rule| (first + 1, rule.rank, rule));
        let all = admin.chain(audits).chain(rest.map(|rule| (last, offset + rule.rank, rule)));
        let mut placed = Vec::new();
        let mut count = 0;
        for (tier, rank, mut rule) in all {
            rule.regions = rule.regions.iter().flat_map(|region| region.unrelated(index)).collect();
            count = check_size(count + rule.regions.len())?;
            tracing::trace!(rule = %rule.origin, tier, rank, regions = rule.regions.len());
            placed.push((Position { tier, priority: top - rank as u16 }, rule));
        }
        placed.sort_by_key(|(position, _)| (position.tier, u16::MAX - position.priority));
        Ok(placed)
    }

    /// At the end of the tier, NotSame is all that is left once Same has passed. That way a pod is
    /// in one tenant's sets, where codes put it in several.
    fn pass_same_tenant(&mut self) {
        let Some(last) = self.admin.last_mut() else { return };
        if let [region] = &mut last.regions[..]
            && let [(_, false)] = region.relations[..]
        {
            let regions = vec![opposite(region)];
            region.relations.clear();
            let pass = AclRule { verdict: Verdict::Pass, regions, ..last.clone() };
            self.admin.insert(self.admin.len() - 1, pass);
        }
    }

    fn resolve_passes(&mut self, rest_ranks: usize, index: &mut ClusterIndex) -> Result<(), Limit> {
        if self.admin.iter().all(|rule| rule.verdict != Verdict::Pass) {
            return Ok(());
        }
        // One group for all isolated pods lets OVN spend a flow on each peer once.
        let (earlier, isolating) =
            self.namespace.split_at(self.namespace.partition_point(|rule| rule.rank < ISOLATING));
        for region in isolating.iter().flat_map(|rule| &rule.regions) {
            index.isolate(&region.subjects, self.side);
        }
        let isolated = Set { isolated: Some(self.side), ..Set::pods(Conditions::every_pod()) };
        let mut resolved = Vec::new();
        let mut count = 0;
        for pass in std::mem::take(&mut self.admin) {
            if pass.verdict != Verdict::Pass {
                resolved.push(pass);
                continue;
            }
            let own = |verdict, rank, subjects| {
                let regions = vec![Region::of(subjects)];
                AclRule { verdict, rank, regions, ..pass.clone() }
            };
            let isolation =
                isolating.first().map(|_| own(Verdict::Drop, ISOLATING, isolated.clone()));
            let default = own(Verdict::Allow, rest_ranks, Set::default());
            for later in earlier.iter().chain(&isolation).chain(&self.baseline).chain([&default]) {
                let mut regions = Vec::new();
                for passed in &pass.regions {
                    regions.extend(
                        later.regions.iter().filter_map(|region| passed.and(region, index)),
                    );
                }
                if !regions.is_empty() {
                    count = check_size(count + regions.len())?;
                    let origin = later.origin.clone();
                    let after = Some(pass.origin.clone());
                    let rank = pass.rank + later.rank;
                    resolved.push(AclRule { origin, after, verdict: later.verdict, regions, rank });
                }
            }
        }
        self.admin = resolved;
        Ok(())
    }
}

/// Why OVN cannot log what a policy that audits would do, if it cannot.
pub(super) fn why_not_audited(policy: &Policy, settings: &Settings) -> Option<&'static str> {
    match policy.denies_for() {
        _ if !policy.audits || policy.rules.is_empty() => None,
        None => Some("OVN can audit only a DenyPolicy"),
        Some(_) if settings.tiers.len() < 3 => Some("OVN needs three tiers to audit"),
        Some(_) => {
            settings.log_rate.is_none().then_some("OVN audits only by its log, which is off")
        }
    }
}

fn check_size(regions: usize) -> Result<usize, Limit> {
    let help = "without tiers, each Pass rule repeats the later tiers";
    Limit::check("ACLs on one side", regions, MOST_REGIONS, help).map(|()| regions)
}

fn opposite(region: &Region) -> Region {
    let relations = region.relations.iter().map(|&(partition, same)| (partition, !same)).collect();
    Region { relations, ..region.clone() }
}

/// Ranks rules densely from `next` on, and returns the rank after them. A run with one verdict
/// shares a rank, and so its flows, unless the log has to name the first rule that denies.
fn rank(rules: &mut [AclRule], mut next: usize, logs: bool, pass_ranks: usize) -> usize {
    let shares = |one: &AclRule, next: &AclRule| {
        one.verdict == next.verdict && !(logs && one.verdict.denies())
    };
    for run in rules.chunk_by_mut(shares) {
        for rule in &mut *run {
            rule.rank = next;
        }
        next += if run[0].verdict == Verdict::Pass { pass_ranks } else { 1 };
    }
    next
}
