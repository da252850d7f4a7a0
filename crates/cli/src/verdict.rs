//! Verdicts, for people and as JSON.

use std::io::{self, Write};

use serde_json::{Value, json};
use tenantflow::model::evaluate::{Connection, Exemption, Outcome, SideVerdict, Step, Verdict};
use tenantflow::model::{Owner, RuleName, RuleOrigin, Side};

use crate::output::{Escaped, Out, object_json, position_json};

/// Connections and their verdicts.
pub type Judged = [(Connection, Verdict)];

pub fn word(allowed: bool) -> &'static str {
    if allowed { "allowed" } else { "denied" }
}

/// Writes each distinct verdict once, under the connections that have it.
pub fn write(out: &mut Out, judged: &Judged) -> io::Result<()> {
    for (index, (_, verdict)) in judged.iter().enumerate() {
        if judged[..index].iter().any(|(_, earlier)| earlier == verdict) {
            continue;
        }
        writeln!(out)?;
        for (connection, _) in judged.iter().filter(|(_, other)| other == verdict) {
            writeln!(out, "  {connection}: {}", word(verdict.is_allowed()))?;
        }
        Side::ALL.into_iter().try_for_each(|side| write_side(out, side, verdict.side(side)))?;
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

pub fn json(judged: &Judged) -> Value {
    let describe = |(connection, verdict): &(Connection, Verdict)| {
        json!({
            "network": connection.network,
            "client": connection.client,
            "server": connection.server,
            "service": connection.service.to_string(),
            "allowed": verdict.is_allowed(),
            "egress": side_json(&verdict.egress),
            "ingress": side_json(&verdict.ingress),
        })
    };
    judged.iter().map(describe).collect()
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
