//! Verdicts, for people and as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};
use tenantflow::model::evaluate::{
    Connection, Exemption, Hop, Outcome, Path, SideVerdict, Step, Verdict,
};
use tenantflow::model::{Owner, RuleName, RuleOrigin, Side};

use crate::output::{Escaped, Out, object_json, position_json};

pub fn word(allowed: bool) -> &'static str {
    if allowed { "allowed" } else { "denied" }
}

/// The verdict of a path that is nothing else.
fn direct(path: &Path) -> Option<&Verdict> {
    match &path.hops[..] {
        [Hop::Judged(connection, verdict)] if *connection == path.connection => Some(verdict),
        _ => None,
    }
}

/// Writes each distinct verdict once, under the connections that have it, and each longer path.
pub fn write(out: &mut Out, paths: &[Path]) -> io::Result<()> {
    for (index, path) in paths.iter().enumerate() {
        let is_alike = |other: &&Path| {
            *other == path || direct(path).is_some_and(|it| direct(other) == Some(it))
        };
        if paths[..index].iter().any(|earlier| is_alike(&earlier)) {
            continue;
        }
        writeln!(out)?;
        for path in paths.iter().filter(is_alike) {
            writeln!(out, "  {}: {}", path.connection, word(path.is_allowed()))?;
        }
        for hop in &path.hops {
            match hop {
                Hop::Judged(_, verdict) => Side::ALL
                    .into_iter()
                    .try_for_each(|side| write_side(out, side, verdict.side(side)))?,
                Hop::Carried { by, node, into } => {
                    writeln!(out, "  by {by} on {}, as {into}", Escaped(node))?
                }
                Hop::Dropped(reason) => writeln!(out, "  dropped: {reason}")?,
                _ => {}
            }
        }
    }
    Ok(())
}

fn write_side(out: &mut Out, side: Side, verdict: &SideVerdict) -> io::Result<()> {
    let (pod, steps) = match verdict {
        SideVerdict::Exempt(why) => return writeln!(out, "    {side}: allowed, as {why}"),
        SideVerdict::Judged { pod, steps } => (pod, steps),
    };
    let direction = if side == Side::Egress { "from" } else { "to" };
    writeln!(out, "    {side} {direction} {pod}: {}", word(verdict.is_allowed()))?;
    for Step { tier, outcome, .. } in steps {
        let action = match outcome {
            Outcome::NoMatch => "no rule matches",
            Outcome::Pass(_) => "passed on by",
            Outcome::Accept(_) => "accepted by",
            Outcome::Deny(_) => "denied by",
            Outcome::Isolated(_) => "denied, as no rule admits it and the pod is isolated by",
        };
        write!(out, "      {tier:<11}{action}")?;
        for rule in rules(outcome) {
            match rule.rule {
                RuleName::Isolation => write!(out, "\n{:17}{}", "", rule.policy)?,
                _ => write!(out, " {rule}")?,
            }
            write!(out, "\n{:19}owner: {}", "", rule.owner())?;
            if let Some(position) = &rule.source.0 {
                write!(out, ", at {}:{}", Escaped(&position.file), position.line)?;
            }
        }
        writeln!(out)?;
    }
    if verdict.decided_by().is_empty() {
        writeln!(out, "      {:<11}accepted", "Default")?;
    }
    Ok(())
}

fn rules(outcome: &Outcome) -> &[RuleOrigin] {
    match outcome {
        Outcome::NoMatch => &[],
        Outcome::Pass(rule) | Outcome::Accept(rule) | Outcome::Deny(rule) => {
            std::slice::from_ref(rule)
        }
        Outcome::Isolated(policies) => policies,
    }
}

/// `egress` is that of a path's first verdict, and `ingress` that of its last.
pub fn json(paths: &[Path]) -> Value {
    let describe = |path: &Path| {
        let mut verdicts = path.hops.iter().filter_map(|hop| match hop {
            Hop::Judged(_, verdict) => Some(verdict),
            _ => None,
        });
        let (first, outside) = (verdicts.clone().next(), SideVerdict::Exempt(Exemption::NotAPod));
        let mut entry = connection_json(&path.connection);
        entry["allowed"] = path.is_allowed().into();
        entry["egress"] = side_json(first.map_or(&outside, |it| &it.egress));
        entry["ingress"] = side_json(verdicts.next_back().map_or(&outside, |it| &it.ingress));
        entry["via"] = path.hops.iter().filter_map(hop_json).collect();
        entry
    };
    paths.iter().map(describe).collect()
}

fn connection_json(Connection { network, client, server, service, .. }: &Connection) -> Value {
    json!({"network": network, "client": client, "server": server, "service": service.to_string()})
}

fn hop_json(hop: &Hop) -> Option<Value> {
    match hop {
        Hop::Carried { by, node, into } => {
            Some(json!({"by": object_json(by), "node": node, "as": connection_json(into)}))
        }
        Hop::Dropped(reason) => Some(json!({"dropped": reason})),
        _ => None,
    }
}

fn side_json(verdict: &SideVerdict) -> Value {
    let (pod, exempt) = match verdict {
        SideVerdict::Judged { pod, .. } => (Some(object_json(pod)), None),
        SideVerdict::Exempt(Exemption::NotAPod) => (None, Some("not-a-pod")),
        SideVerdict::Exempt(Exemption::UnknownPod) => (None, Some("unknown-pod")),
        SideVerdict::Exempt(Exemption::OwnAddress) => (None, Some("own-address")),
        SideVerdict::Exempt(Exemption::OwnNode) => (None, Some("own-node")),
        SideVerdict::Exempt(_) => (None, Some("other")),
    };
    let tiers: Value = verdict.steps().iter().map(step_json).collect();
    json!({"allowed": verdict.is_allowed(), "pod": pod, "exempt": exempt, "tiers": tiers})
}

fn step_json(step: &Step) -> Value {
    let outcome = match step.outcome {
        Outcome::NoMatch => "no-match",
        Outcome::Pass(_) => "pass",
        Outcome::Accept(_) => "accept",
        Outcome::Deny(_) => "deny",
        Outcome::Isolated(_) => "isolated",
    };
    let rules: Value = rules(&step.outcome).iter().map(rule_json).collect();
    json!({"tier": step.tier.to_string(), "outcome": outcome, "rules": rules})
}

pub fn rule_json(origin: &RuleOrigin) -> Value {
    let (index, name) = match &origin.rule {
        RuleName::Listed { index, name } => (Some(*index), name.as_deref()),
        _ => (None, None),
    };
    json!({
        "policy": object_json(&origin.policy),
        "side": origin.side.to_string(),
        "tier": origin.tier.to_string(),
        "rule": origin.rule.to_string(),
        "index": index,
        "name": name,
        "owner": if origin.owner() == Owner::Platform { "platform" } else { "namespace" },
        "position": origin.source.0.as_ref().map(position_json),
    })
}
