//! The table of `tenantflow stats`: the packets and bytes that each policy and rule has decided.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tenantflow::backend;
use tenantflow::compile::Compiler;

use crate::text::Escaped;
use crate::{ObjectName, Rule};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    /// `None` for a rule that the input does not have.
    pub rule: Option<Rule>,
    pub cookie: String,
    pub packets: u64,
    /// `None` for one namespace's share of a platform's rule, which comes from the log.
    pub bytes: Option<u64>,
}

impl Counter {
    pub fn new(counter: &backend::Counter, compiler: &Compiler) -> Self {
        Self {
            rule: compiler.rule(counter.cookie).as_ref().map(Rule::from),
            cookie: format!("{:#x}", counter.cookie),
            packets: counter.packets,
            bytes: Some(counter.bytes),
        }
    }

    pub fn policy(&self) -> Option<&ObjectName> {
        Some(&self.rule.as_ref()?.policy)
    }
}

/// Adds up the counters that several nodes have for one rule, and sorts them by policy.
pub fn merge(counters: impl IntoIterator<Item = Counter>) -> Vec<Counter> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for counter in counters {
        let unknown = counter.rule.is_none().then(|| counter.cookie.clone());
        let key = (counter.rule.as_ref().map(Rule::order), counter.rule.clone(), unknown);
        alike.entry(key).or_default().push(counter);
    }
    let sum = |all: Vec<Counter>| {
        let (packets, bytes) = totals(&all);
        all.into_iter().next().map(|first| Counter { packets, bytes, ..first })
    };
    alike.into_values().filter_map(sum).collect()
}

fn totals(counters: &[Counter]) -> (u64, Option<u64>) {
    counters.iter().fold((0, Some(0)), |(packets, bytes): (u64, Option<u64>), counter| {
        let bytes = bytes.zip(counter.bytes).map(|(sum, more)| sum.saturating_add(more));
        (packets.saturating_add(counter.packets), bytes)
    })
}

fn by_policy(merged: &[Counter]) -> impl Iterator<Item = &[Counter]> {
    merged.chunk_by(|one, next| one.policy() == next.policy())
}

/// Writes the result of [`merge`].
pub fn write(out: &mut impl Write, merged: &[Counter]) -> io::Result<()> {
    let row = |packets: u64, bytes: Option<u64>| {
        format!("{packets:>12} {:>15}", bytes.map_or("-".to_owned(), |bytes| bytes.to_string()))
    };
    writeln!(out, "{:>12} {:>15}  POLICY AND RULE", "PACKETS", "BYTES")?;
    for counters in by_policy(merged) {
        let (packets, bytes) = totals(counters);
        let name = |policy: &ObjectName| format!("{policy} ({})", policy.owner());
        let policy = counters[0].policy().map_or("not in the input".to_owned(), name);
        writeln!(out, "{}  {policy}", row(packets, bytes))?;
        // A TenantDefinition has rules of one name in two tiers.
        let tiers = counters.iter().filter_map(|counter| Some(&counter.rule.as_ref()?.tier));
        let has_tiers = BTreeSet::from_iter(tiers).len() > 1;
        for Counter { rule, cookie, packets, bytes } in counters {
            let mut text = format!("cookie {cookie}");
            if let Some(Rule { side, rule, tier, audit, .. }) = rule {
                text = format!("{side} {rule}");
                text.extend(has_tiers.then(|| format!(" ({tier})")));
                text.extend(audit.iter().map(|verb| format!(": would {verb}")));
            }
            writeln!(out, "{}    {}", row(*packets, *bytes), Escaped(text))?;
        }
    }
    Ok(())
}

/// The same as JSON.
pub fn json(merged: &[Counter]) -> Value {
    let policies = by_policy(merged).map(|rules| {
        let (packets, bytes) = totals(rules);
        json!({"policy": rules[0].policy(), "packets": packets, "bytes": bytes, "rules": rules})
    });
    json!({"policies": Value::from_iter(policies)})
}
