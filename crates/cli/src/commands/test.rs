//! `tenantflow test` checks the verdicts in `.expect` files against the evaluator, and explains
//! each miss. A file that is broken or empty is an error, so that a typo cannot pass as a success.

use std::io::{self, Write};
use std::path::Path;

use serde_json::{Value, json};
use tenantflow::model::evaluate::expect::{self, Expectation};
use tenantflow::model::evaluate::{self, Evaluator};
use tenantflow::model::read::decode_text;
use tenantflow::model::{Code, Diagnostic};
use tenantflow_report::json::position_json;
use tenantflow_report::text::Escaped;
use tenantflow_report::verdict::{self, Verdicts};
use tenantflow_report::{Readable, domain_names};

use crate::args::{Format, Test};
use crate::diagnostics::Reporter;
use crate::output::{self, Out};
use crate::progress::Progress;
use crate::{Answer, Refusal, input};

/// A line that does not hold, and the connections that get the other verdict.
type Failure = (Expectation, Vec<evaluate::Path>);

pub fn run(args: &Test, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    input::share_stdin(args.input.paths.iter().chain(&args.expectations), reporter)?;
    let manifests = input::for_report(&args.input, reporter);
    let mut expectations = Vec::new();
    let mut files = Ok(());
    for path in &args.expectations {
        files = read(path, &mut expectations, reporter).and(files);
    }
    let manifests = manifests?;
    let ends = Vec::from_iter(expectations.iter().map(|line| [&*line.client, &*line.server]));
    let names = domain_names::of_servers(&manifests, &ends);
    let cluster = names.resolved(&manifests.cluster);
    let evaluator = Evaluator::new(&manifests.cluster).with_services(&manifests.services);
    // The answers that are assumed for names must not count for the lines that give addresses.
    let by_name = (!names.addresses().is_empty())
        .then(|| Evaluator::new(&cluster).with_domain_names(names.addresses().clone()));

    let verdicts = Verdicts { evaluator: &evaluator, readable: &Readable::All };

    let mut passed = 0;
    let mut failures = Vec::new();
    let mut errors = Vec::new();
    Progress::during("judging", || {
        for expectation in expectations {
            let by_name =
                by_name.as_ref().filter(|_| names.addresses().contains_key(&expectation.server));
            match expectation.check(by_name.unwrap_or(&evaluator)) {
                Ok(misses) if misses.is_empty() => passed += 1,
                Ok(misses) => failures.push((expectation, misses)),
                Err(found) => errors.extend(found),
            }
        }
    });
    reporter.admit(errors, false).and(files)?;
    output::print(reporter, |out| match args.report.format {
        Format::Text => {
            write(out, &failures, &verdicts)?;
            writeln!(out, "{passed} passed, {} failed", failures.len())
        }
        Format::Json => {
            let misses: Value =
                failures.iter().map(|failure| failure_json(failure, &verdicts)).collect();
            let report = json!({"passed": passed, "failed": failures.len(), "misses": misses});
            output::write_json(out, &report)
        }
    })?;
    Ok(failures.is_empty().into())
}

/// Adds the file's good lines to `lines`, even if it has others.
fn read(path: &Path, lines: &mut Vec<Expectation>, reporter: &mut Reporter) -> Result<(), Refusal> {
    let (name, bytes) = input::file(path, reporter)?;
    let (good, mut errors) = expect::parse(&name, &decode_text(&bytes));
    if good.is_empty() && errors.is_empty() {
        let error = Diagnostic::error(Code::NoExpectations, format!("{name} expects nothing"));
        errors.push(error.with_help("write lines such as `allow shop/web shop/db tcp/5432`"));
    }
    lines.extend(good);
    reporter.admit(errors, false)
}

fn write(out: &mut Out, failures: &[Failure], verdicts: &Verdicts) -> io::Result<()> {
    for (expectation, paths) in failures {
        let (file, line) = (Escaped(&expectation.position.file), expectation.position.line);
        let found = verdict::word(!expectation.allow);
        writeln!(out, "MISS {file}:{line}: expected `{expectation}`, but it is {found}")?;
        writeln!(out, "{}", verdicts.text(paths))?;
    }
    Ok(())
}

fn failure_json((expectation, paths): &Failure, verdicts: &Verdicts) -> Value {
    json!({
        "position": position_json(&expectation.position),
        "expected": if expectation.allow { "allow" } else { "deny" },
        "client": expectation.client,
        "server": expectation.server,
        "service": expectation.service.to_string(),
        "connections": verdicts.json(paths),
    })
}
