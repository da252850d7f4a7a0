//! Puts one side's rules in order, and gives each a tier and a priority.
//!
//! Only Admin has a Pass that leads anywhere, so two of OVN's tiers do: Admin, and the rest. With
//! one tier, a Pass rule is replaced by its intersection with each rule of the rest. A tier between
//! the two holds the Deny tier's audits, which log and pass.

use std::rc::Rc;

use tenantflow_model::{Action, RuleName, RuleOrigin, Side, Tier};

use super::Settings;
use super::region::{Region, Set};
use super::rows::{Seat, Verdict};
use super::world::World;
use crate::error::Limit;
use crate::rules::rule::Policy;
use crate::rules::select::Conditions;

/// The priorities at either end of the range, which are the guards'.
pub(super) const GUARDS: u16 = 2;
/// The ranks at the head of the rest: the Deny tier, all that accepts, then isolation.
const DENYING: usize = 0;
const ACCEPTING: usize = 1;
const ISOLATING: usize = 2;
/// Far more than OVN can serve, and little enough to hold in memory.
const MOST_REGIONS: usize = 500_000;

/// A rule, or what is left of it after a Pass.
#[derive(Clone)]
pub(super) struct Rung {
    pub origin: Rc<RuleOrigin>,
    /// The Pass rule whose connections alone it has.
    pub after: Option<Rc<RuleOrigin>>,
    pub verdict: Verdict,
    pub regions: Vec<Region>,
    /// Its distance from the first priority of its part.
    rank: usize,
}

pub(super) struct Ladder {
    side: Side,
    admin: Vec<Rung>,
    audits: Vec<Rung>,
    namespace: Vec<Rung>,
    baseline: Vec<Rung>,
}

impl Ladder {
    /// `policies` are in the order that breaks ties.
    pub fn new(side: Side, policies: &[Policy], world: &mut World) -> Self {
        let rules = policies.iter().flat_map(|it| it.rules.iter().map(move |rule| (it, rule)));
        let mut rules = Vec::from_iter(rules.filter(|it| it.1.side == side));
        rules.sort_by_key(|(_, rule)| rule.level);
        let (admin, audits, namespace, baseline) = Default::default();
        let mut ladder = Self { side, admin, audits, namespace, baseline };
        for (policy, rule) in rules {
            let verdict = match rule.action {
                _ if policy.audits => Verdict::Pass,
                Action::Deny => Verdict::Drop,
                Action::Pass if rule.tier == Tier::Admin => Verdict::Pass,
                Action::Accept | Action::Pass => Verdict::Allow,
            };
            let (origin, regions) =
                (policy.origin(rule).into(), Region::of_rule(policy, rule, world));
            let rank = match verdict {
                _ if rule.tier == Tier::Deny => DENYING,
                Verdict::Drop => ISOLATING,
                _ => ACCEPTING,
            };
            let rung = Rung { origin, after: None, verdict, regions, rank };
            match rule.tier {
                _ if policy.audits => ladder.audits.push(rung),
                Tier::Admin => ladder.admin.push(rung),
                Tier::Baseline => ladder.baseline.push(rung),
                _ => ladder.namespace.push(rung),
            }
        }
        ladder.namespace.sort_by_key(|rung| rung.rank);
        ladder
    }

    /// The rules that decide, in their order of evaluation.
    pub fn rungs(&self) -> impl Iterator<Item = &Rung> {
        self.admin.iter().chain(&self.namespace).chain(&self.baseline)
    }

    /// Spares OVN what tenancy implies to no effect, as each such rule costs flows for every pod.
    fn simplify(&mut self) {
        let is_implied = |rung: &Rung| matches!(rung.origin.rule, RuleName::Tenancy(_));
        while self.admin.pop_if(|rung| rung.verdict == Verdict::Pass).is_some() {}
        let unpassed = self.admin.iter().take_while(|rung| rung.verdict != Verdict::Pass);
        let decided = Vec::from_iter(unpassed.filter(|it| is_implied(it)).map(|it| &it.regions));
        self.baseline.retain(|rung| !is_implied(rung) || !decided.contains(&&rung.regions));
        while self.baseline.pop_if(|it| is_implied(it) && it.verdict == Verdict::Allow).is_some() {}

        // Once Same is decided, NotSame is all that is left.
        let mut others = Vec::new();
        for rung in self.baseline.iter_mut().filter(|rung| is_implied(rung)) {
            for region in &mut rung.regions {
                match rung.verdict {
                    Verdict::Allow => others.push(opposite(region)),
                    _ if others.contains(region) => region.relations.clear(),
                    _ => {}
                }
            }
        }
    }

    /// Each rung with its seat, in their order of evaluation.
    pub fn seat(
        mut self,
        settings: &Settings,
        world: &mut World,
    ) -> Result<Vec<(Seat, Rung)>, Limit> {
        self.simplify();
        let (first, last) = (*settings.tiers.start(), *settings.tiers.end());
        let logs = settings.log_rate.is_some();
        let rest_ranks = rank(&mut self.baseline, ISOLATING + 1, logs, 1);
        let admin_ranks = if first < last {
            self.pass_same_tenant();
            rank(&mut self.admin, 0, logs, 1)
        } else {
            let ranks = rank(&mut self.admin, 0, logs, rest_ranks + 1);
            self.resolve_passes(rest_ranks, world)?;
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
        let admin = self.admin.into_iter().map(|rung| (first, rung.rank, rung));
        let rest = self.namespace.into_iter().chain(self.baseline);
        let audits = self.audits.into_iter().map(|rung| (first + 1, rung.rank, rung));
        let all = admin.chain(audits).chain(rest.map(|rung| (last, offset + rung.rank, rung)));
        let (mut seated, mut count) = (Vec::new(), 0);
        for (tier, rank, mut rung) in all {
            rung.regions = rung.regions.iter().flat_map(|region| region.unrelated(world)).collect();
            count = check_size(count + rung.regions.len())?;
            seated.push((Seat { tier, priority: top - rank as u16 }, rung));
        }
        seated.sort_by_key(|(seat, _)| (seat.tier, u16::MAX - seat.priority));
        Ok(seated)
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
            let pass = Rung { verdict: Verdict::Pass, regions, ..last.clone() };
            self.admin.insert(self.admin.len() - 1, pass);
        }
    }

    fn resolve_passes(&mut self, rest_ranks: usize, world: &mut World) -> Result<(), Limit> {
        if self.admin.iter().all(|rung| rung.verdict != Verdict::Pass) {
            return Ok(());
        }
        // One group for all isolated pods lets OVN spend a flow on each peer once.
        let (earlier, isolating) =
            self.namespace.split_at(self.namespace.partition_point(|it| it.rank < ISOLATING));
        for region in isolating.iter().flat_map(|rung| &rung.regions) {
            world.isolate(&region.subjects, self.side);
        }
        let isolated = Set { isolated: Some(self.side), ..Set::pods(Conditions::every_pod()) };
        let (mut resolved, mut count) = (Vec::new(), 0);
        for pass in std::mem::take(&mut self.admin) {
            if pass.verdict != Verdict::Pass {
                resolved.push(pass);
                continue;
            }
            let own = |verdict, rank, subjects| Rung {
                verdict,
                rank,
                regions: vec![Region::of(subjects)],
                ..pass.clone()
            };
            let isolation =
                isolating.first().map(|_| own(Verdict::Drop, ISOLATING, isolated.clone()));
            let default = own(Verdict::Allow, rest_ranks, Set::default());
            for later in earlier.iter().chain(&isolation).chain(&self.baseline).chain([&default]) {
                let pairs =
                    pass.regions.iter().flat_map(|a| later.regions.iter().map(move |b| (a, b)));
                let regions = Vec::from_iter(pairs.filter_map(|(a, b)| a.and(b, world)));
                if !regions.is_empty() {
                    count = check_size(count + regions.len())?;
                    let (origin, after) = (later.origin.clone(), Some(pass.origin.clone()));
                    let rank = pass.rank + later.rank;
                    resolved.push(Rung { origin, after, verdict: later.verdict, regions, rank });
                }
            }
        }
        self.admin = resolved;
        Ok(())
    }
}

/// Why OVN cannot log what a policy that audits would do, if it cannot.
pub(super) fn hindrance(policy: &Policy, settings: &Settings) -> Option<&'static str> {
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
    let relations = region.relations.iter().map(|&(division, same)| (division, !same)).collect();
    Region { relations, ..region.clone() }
}

/// Ranks rungs densely from `next` on, and returns the rank after them. A run with one verdict
/// shares a rank, and so its flows, unless the log has to name the first rule that denies.
fn rank(rungs: &mut [Rung], mut next: usize, logs: bool, pass_ranks: usize) -> usize {
    let shares =
        |a: &Rung, b: &Rung| a.verdict == b.verdict && !(logs && a.verdict == Verdict::Drop);
    for run in rungs.chunk_by_mut(shares) {
        run.iter_mut().for_each(|rung| rung.rank = next);
        next += if run[0].verdict == Verdict::Pass { pass_ranks } else { 1 };
    }
    next
}
