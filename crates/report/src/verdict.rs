//! This module prints the evaluator's verdicts, as text and as JSON. For each side of a connection
//! it shows the tiers that were walked, and the deciding rule with its owner, file and line.

use std::fmt::{self, Display, Write};

use serde_json::{Value, json};
use tenantflow::model::evaluate::{
    Connection, Evaluator, Exemption, Hop, Outcome, Path, SideVerdict, Step, Verdict,
};
use tenantflow::model::{Position, RuleName, RuleOrigin, Side, Suspension};

use crate::Readable;
use crate::json::{object_json, rule_json};
use crate::text::{Escaped, time};

const OVER_BUDGET: &str = "its namespace's budget, which is spent: cut";

pub fn word(allowed: bool) -> &'static str {
    if allowed { "allowed" } else { "denied" }
}

/// The file and line of a rule, in the form that ends a sentence.
pub fn place(rule: &RuleOrigin) -> String {
    let at = |position: &Position| format!(", at {}:{}", Escaped(&position.file), position.line);
    rule.source.0.iter().map(at).collect()
}

/// The verdict of a path that has no hop but the connection itself.
fn direct(path: &Path) -> Option<&Verdict> {
    match &path.hops[..] {
        [Hop::Judged(connection, verdict)] if *connection == path.connection => Some(verdict),
        _ => None,
    }
}

/// Prints the paths that an evaluator gave, for a caller with some rights.
pub struct Verdicts<'a> {
    pub evaluator: &'a Evaluator<'a>,
    pub readable: &'a Readable,
}

impl Verdicts<'_> {
    pub fn text(&self, paths: &[Path]) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = self.write(&mut text, paths);
        text
    }

    /// Writes each distinct verdict once, under the connections that have it, and each longer path.
    fn write(&self, out: &mut String, paths: &[Path]) -> fmt::Result {
        for (index, path) in paths.iter().enumerate() {
            let verdict = direct(path);
            let is_alike =
                |other: &&Path| *other == path || verdict.is_some() && direct(other) == verdict;
            if paths[..index].iter().any(|earlier| is_alike(&earlier)) {
                continue;
            }
            writeln!(out)?;
            for path in paths.iter().filter(is_alike) {
                write!(out, "  {}: {}", path.connection, word(path.is_allowed()))?;
                match path.count - 1 {
                    0 => writeln!(out)?,
                    more => {
                        writeln!(out, ", like {more} more between pods that policy treats alike")?
                    }
                }
            }
            for hop in &path.hops {
                match hop {
                    Hop::Judged(connection, verdict) => {
                        for side in Side::ALL {
                            match self.readable.hides(connection, side, self.evaluator) {
                                true => writeln!(
                                    out,
                                    "    {side}: in a namespace that you may not read"
                                )?,
                                false => write_side(out, side, verdict.side(side), self.evaluator)?,
                            }
                        }
                    }
                    Hop::Carried { by, node, into, .. } => {
                        writeln!(out, "  by {by} on {}, as {into}", Escaped(node))?
                    }
                    Hop::Dropped(reason) => writeln!(out, "  dropped: {reason}")?,
                }
            }
        }
        Ok(())
    }

    /// `egress` is that of a path's first verdict, and `ingress` that of its last.
    pub fn json(&self, paths: &[Path]) -> Value {
        let describe = |path: &Path| {
            let mut judged = path.hops.iter().filter_map(|hop| match hop {
                Hop::Judged(connection, verdict) => Some((connection, verdict)),
                Hop::Carried { .. } | Hop::Dropped(_) => None,
            });
            let side = |side, judged: Option<(&Connection, &Verdict)>| match judged {
                Some((connection, _)) if self.readable.hides(connection, side, self.evaluator) => {
                    Value::Null
                }
                Some((_, verdict)) => side_json(side, verdict.side(side), self.evaluator),
                None => side_json(side, &SideVerdict::Exempt(Exemption::NotAPod), self.evaluator),
            };
            let mut entry = connection_json(&path.connection);
            entry["count"] = path.count.into();
            entry["allowed"] = path.is_allowed().into();
            entry["rejected"] = judged.clone().any(|(_, verdict)| verdict.is_rejected()).into();
            entry["egress"] = side(Side::Egress, judged.clone().next());
            entry["ingress"] = side(Side::Ingress, judged.next_back());
            entry["via"] = path.hops.iter().filter_map(hop_json).collect();
            entry
        };
        paths.iter().map(describe).collect()
    }
}

fn write_side(
    out: &mut String,
    side: Side,
    verdict: &SideVerdict,
    evaluator: &Evaluator,
) -> fmt::Result {
    let (pod, steps) = match verdict {
        SideVerdict::Exempt(why) => return writeln!(out, "    {side}: allowed, as {why}"),
        SideVerdict::Judged { pod, steps, .. } => (pod, steps),
    };
    let direction = if side == Side::Egress { "from" } else { "to" };
    writeln!(out, "    {side} {direction} {pod}: {}", word(verdict.is_allowed()))?;
    for Step { tier, outcome, audited, .. } in steps {
        audited.iter().try_for_each(|audited| write_outcome(out, tier, audited))?;
        write_outcome(out, tier, outcome)?;
    }
    if verdict.decided_by().is_empty() {
        writeln!(out, "      {:<11}accepted", "Default")?;
    }
    for suspension in evaluator.suspensions(pod, side) {
        writeln!(out, "      {:<11}{suspension}", "Left out")?;
    }
    Ok(())
}

pub(crate) fn write_outcome(
    out: &mut String,
    stage: impl Display,
    outcome: &Outcome,
) -> fmt::Result {
    let audits = outcome.rules().iter().any(|rule| rule.audit.is_some());
    let action = match (outcome, audits) {
        (Outcome::NoMatch, _) => "no rule matches",
        (Outcome::Pass(_), false) => "passed on by",
        (Outcome::Accept(rule), false)
            if matches!(rule.rule, RuleName::Isolation | RuleName::OverBudget) =>
        {
            "accepted, as a Service turns it back to a pod that is isolated by"
        }
        (Outcome::Accept(_), false) => "accepted by",
        (Outcome::Deny(_), false) => "denied by",
        (Outcome::Isolated(_), false) => "denied, as no rule admits it and the pod is isolated by",
        (Outcome::Pass(_), true) => "would pass on, by",
        (Outcome::Accept(_), true) => "would accept, by",
        (Outcome::Deny(_), true) => "would deny, by",
        (Outcome::Isolated(_), true) => {
            "would deny, as no rule admits it and the pod would be isolated by"
        }
    };
    write!(out, "      {stage:<11}{action}")?;
    for rule in outcome.rules() {
        match rule.rule {
            RuleName::Isolation => write!(out, "\n{:17}{}", "", rule.policy)?,
            RuleName::OverBudget => write!(out, "\n{:17}{OVER_BUDGET} {}", "", rule.policy)?,
            RuleName::Listed { .. }
            | RuleName::Merged
            | RuleName::Unreadable
            | RuleName::Tenancy(_)
            | RuleName::Default(_) => write!(out, " {rule}")?,
        }
        write!(out, "\n{:19}owner: {}{}", "", rule.owner(), place(rule))?;
        if rule.rejects {
            write!(out, "\n{:19}rejects: the sender gets a TCP reset or an ICMP error", "")?;
        }
    }
    writeln!(out)
}

pub fn connection_json(Connection { network, client, server, service, .. }: &Connection) -> Value {
    json!({"network": network, "client": client, "server": server, "service": service.to_string()})
}

fn hop_json(hop: &Hop) -> Option<Value> {
    match hop {
        Hop::Carried { by, node, into, .. } => {
            Some(json!({"by": object_json(by), "node": node, "as": connection_json(into)}))
        }
        Hop::Dropped(reason) => Some(json!({"dropped": reason})),
        Hop::Judged(..) => None,
    }
}

fn side_json(side: Side, verdict: &SideVerdict, evaluator: &Evaluator) -> Value {
    let (pod, exempt) = match verdict {
        SideVerdict::Judged { pod, .. } => (Some(pod), None),
        SideVerdict::Exempt(Exemption::NotAPod) => (None, Some("not-a-pod")),
        SideVerdict::Exempt(Exemption::UnknownPod) => (None, Some("unknown-pod")),
        SideVerdict::Exempt(Exemption::OwnAddress) => (None, Some("own-address")),
        SideVerdict::Exempt(Exemption::OwnNode) => (None, Some("own-node")),
    };
    let tiers: Value = verdict.steps().iter().map(step_json).collect();
    let suspended = pod.into_iter().flat_map(|pod| evaluator.suspensions(pod, side));
    json!({
        "allowed": verdict.is_allowed(),
        "wouldDeny": !verdict.would_deny().is_empty(),
        "pod": pod.map(object_json),
        "exempt": exempt,
        "tiers": tiers,
        "suspensions": Value::from_iter(suspended.map(suspension_json)),
    })
}

fn step_json(step: &Step) -> Value {
    let mut entry = outcome_json(&step.outcome);
    entry["tier"] = step.tier.to_string().into();
    entry["audited"] = step.audited.as_ref().map(outcome_json).into();
    entry
}

pub(crate) fn outcome_json(outcome: &Outcome) -> Value {
    let word = match outcome {
        Outcome::NoMatch => "no-match",
        Outcome::Pass(_) => "pass",
        Outcome::Accept(_) => "accept",
        Outcome::Deny(_) => "deny",
        Outcome::Isolated(_) => "isolated",
    };
    json!({"outcome": word, "rules": Value::from_iter(outcome.rules().iter().map(rule_json))})
}

pub fn suspension_json(suspension: &Suspension) -> Value {
    json!({
        "name": suspension.name,
        "target": object_json(&suspension.target),
        "by": suspension.by,
        "reason": suspension.reason,
        "since": suspension.since.map(time),
        "until": suspension.until.map(time),
    })
}
