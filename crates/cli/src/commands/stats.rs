//! `tenantflow stats` shows the packets and bytes that each policy and rule on a bridge has
//! decided. It finds the rules by compiling the manifests, and warns if the bridge has other ones.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde_json::{Value, json};
use tenantflow::backend::{Bridge, Counter};
use tenantflow::model::{Code, Diagnostic, ObjectKey, RuleOrigin};

use crate::args::{Format, Stats};
use crate::diagnostics::Reporter;
use crate::json::object_json;
use crate::node::Node;
use crate::output::{self, Out};
use crate::text::count;
use crate::verdict::{listed, rule_json, verb};
use crate::{Answer, Refusal, bridge};

/// Each policy's rules, in order. Those that the input does not have are under `None`.
type Policies = BTreeMap<Option<ObjectKey>, Vec<(Option<RuleOrigin>, Counter)>>;

pub fn run(args: &Stats, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let node = Node::on_bridge(&args.flags, reporter)?;
    let counters = bridge::runtime(reporter)?.block_on(async {
        match Bridge::new(args.target.options(&node.config)).counters().await {
            Ok(counters) => Ok(counters),
            Err(error) => Err(args.target.fail(error, Some(&node.compiler), reporter).await),
        }
    })?;
    reporter.report(mismatch(&node, &counters));

    let mut policies = Policies::new();
    for counter in counters {
        let rule = node.compiler.rule(counter.cookie);
        let policy = rule.as_ref().map(|rule| rule.policy.clone());
        policies.entry(policy).or_default().push((rule, counter));
    }
    // Implied rules come after the listed ones.
    let index = |origin: &RuleOrigin| listed(&origin.rule).map_or(usize::MAX, |(index, _)| index);
    for rules in policies.values_mut() {
        rules
            .sort_by_key(|(rule, _)| rule.as_ref().map(|rule| (rule.side, rule.tier, index(rule))));
    }
    output::print(reporter, |out| match args.report.format {
        Format::Text => write(out, &policies),
        Format::Json => output::write_json(out, &json(&policies)),
    })?;
    Ok(Answer::Yes)
}

/// A warning, unless the bridge has the rules of the input and no others.
pub fn mismatch(node: &Node, counters: &[Counter]) -> Option<Diagnostic> {
    let table = node.config.layout.counter_table();
    let flows = node.compiler.flows().unordered();
    let rules = flows.filter(|flow| Some(flow.key().table()) == table).count();
    let known =
        counters.iter().filter(|counter| node.compiler.rule(counter.cookie).is_some()).count();
    if known == counters.len() && rules <= known {
        return None;
    }
    let unknown = count(counters.len() - known, "rule");
    let missing = count(rules.saturating_sub(known), "rule");
    let message =
        format!("the bridge has {unknown} that the input lacks, and lacks {missing} of the input");
    let help = "give the manifests, --node and --layout that were applied";
    Some(Diagnostic::warning(Code::OtherInput, message).with_help(help))
}

fn totals(rules: &[(Option<RuleOrigin>, Counter)]) -> (u64, u64) {
    rules.iter().fold((0, 0), |(packets, bytes): (u64, u64), (_, counter)| {
        (packets.saturating_add(counter.packets), bytes.saturating_add(counter.bytes))
    })
}

fn write(out: &mut Out, policies: &Policies) -> io::Result<()> {
    writeln!(out, "{:>12} {:>15}  POLICY AND RULE", "PACKETS", "BYTES")?;
    for rules in policies.values() {
        let (packets, bytes) = totals(rules);
        let name = |rule: &RuleOrigin| format!("{} ({})", rule.policy, rule.owner());
        let policy = rules[0].0.as_ref().map_or("not in the input".to_owned(), name);
        writeln!(out, "{packets:>12} {bytes:>15}  {policy}")?;
        // A TenantDefinition has rules of one name in two tiers.
        let tiers =
            BTreeSet::from_iter(rules.iter().filter_map(|(rule, _)| Some(rule.as_ref()?.tier)));
        for (rule, Counter { cookie, packets, bytes, .. }) in rules {
            write!(out, "{packets:>12} {bytes:>15}    ")?;
            let Some(RuleOrigin { side, rule, tier, audit, .. }) = rule else {
                writeln!(out, "cookie {cookie:#x}")?;
                continue;
            };
            write!(out, "{side} {rule}")?;
            if tiers.len() > 1 {
                write!(out, " ({tier})")?;
            }
            audit.iter().try_for_each(|&action| write!(out, ": would {}", verb(action)))?;
            writeln!(out)?;
        }
    }
    Ok(())
}

fn json(policies: &Policies) -> Value {
    let policies = policies.iter().map(|(policy, rules)| {
        let (packets, bytes) = totals(rules);
        let rules = rules.iter().map(|(rule, counter)| {
            json!({
                "rule": rule.as_ref().map(rule_json),
                "cookie": format!("{:#x}", counter.cookie),
                "packets": counter.packets,
                "bytes": counter.bytes,
            })
        });
        let (policy, rules) = (policy.as_ref().map(object_json), Value::from_iter(rules));
        json!({"policy": policy, "packets": packets, "bytes": bytes, "rules": rules})
    });
    json!({"policies": Value::from_iter(policies)})
}
