//! `tenantflow diff` lists the connections that a change to the manifests opens and closes. For
//! each it names the rule that decided before and the one that decides after.

use std::io::{self, Write};

use serde_json::{Value, json};
use tenantflow::analyze::diff::{self, Cause, Change, Decider};
use tenantflow_report::json::{end_json, rule_json, services_json};
use tenantflow_report::text::count;
use tenantflow_report::verdict;

use crate::args::{Diff, Format, Input};
use crate::diagnostics::Reporter;
use crate::input::{Kept, Purpose};
use crate::output::{self, Out};
use crate::progress::Progress;
use crate::{Answer, Refusal, input};

pub fn run(args: &Diff, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let mut reading = args.reading.clone();
    // Both sides are judged at one time, so that no suspension can end between them.
    reading.now.get_or_insert_with(std::time::SystemTime::now);
    let shared = Input {
        paths: args.paths.clone(),
        kustomize: args.kustomize.clone(),
        live: args.live.clone(),
        reading,
    };
    input::share_stdin(args.paths.iter().chain(&args.old).chain(&args.new), reporter)?;
    let mut old = input::start(&shared, Purpose::Report, reporter)?;
    let mut new = old.clone();
    if args.live.is_used() {
        // The cluster is the state before. The old manifests only tell what the merge deletes.
        let mut previous = input::reader(&shared);
        input::add(&mut previous, &args.old_kustomize, &args.old, reporter)?;
        input::admit(&shared, new.prune(previous), reporter)?;
    } else {
        input::add(&mut old, &args.old_kustomize, &args.old, reporter)?;
    }
    input::add(&mut new, &args.new_kustomize, &args.new, reporter)?;
    let [old, new] = [old, new].map(|side| {
        input::finish(&shared, side, Purpose::Report, reporter, |_| false).map(Kept::new)
    });
    let (old, new) = (old?, new?);
    let changes = Progress::during("comparing", || diff::changes(&old.cluster, &new.cluster));
    output::print(reporter, |out| match args.report.format {
        Format::Text => write(out, &changes),
        Format::Json => {
            output::write_list(out, json!({}), "changes", changes.iter().map(change_json))
        }
    })?;
    Ok(changes.is_empty().into())
}

fn write(out: &mut Out, changes: &[Change]) -> io::Result<()> {
    for change in changes {
        writeln!(out, "{change}")?;
        for Cause { side, services, old, new, .. } in &change.causes {
            let [was, is] = [!change.opens, change.opens].map(verdict::word);
            if change.causes.len() > 1 {
                writeln!(out, "  {side}, {services}:")?;
            }
            for (when, word, decider) in [("was", was, old), ("now", is, new)] {
                let cause = match decider {
                    Decider::Rule(rule) => format!("{word} by {decider}{}", verdict::place(rule)),
                    Decider::Default => format!("{word}, as no {side} rule matches"),
                    Decider::Absent => "not there".to_owned(),
                };
                writeln!(out, "    {when} {cause}")?;
            }
        }
    }
    let opening = changes.iter().filter(|change| change.opens).count();
    writeln!(out, "{} opened, {} closed", count(opening, "path"), changes.len() - opening)
}

fn change_json(change: &Change) -> Value {
    let decider = |decider: &Decider| match decider {
        Decider::Rule(rule) => json!({"by": "rule", "rule": rule_json(rule)}),
        Decider::Default => json!({"by": "default", "rule": null}),
        Decider::Absent => json!({"by": "absence", "rule": null}),
    };
    let causes = change.causes.iter().map(|Cause { side, services, old, new, .. }| {
        json!({
            "side": side.to_string(),
            "services": services_json(services),
            "old": decider(old),
            "new": decider(new),
        })
    });
    json!({
        "change": if change.opens { "opens" } else { "closes" },
        "client": end_json(&change.client),
        "server": end_json(&change.server),
        "services": services_json(&change.services),
        "causes": Value::from_iter(causes),
    })
}
