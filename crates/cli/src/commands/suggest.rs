//! `tenantflow suggest` reads the JSON lines of denied or audited connections, and prints the policies
//! that would admit them. A line that is damaged is an error, because each one that is lost would be
//! an outage once the audit is enforced.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;
use tenantflow::analyze::suggest::{Denied, Kinds, suggest};
use tenantflow::model::read::decode_text;
use tenantflow::model::{Code, Diagnostic, Kind, Object, ObjectKey, Position};
use tenantflow_report::{Denial, ObjectName};

use crate::args::{Format, Suggest};
use crate::diagnostics::Reporter;
use crate::{Answer, Refusal, input, output};

pub fn run(args: &Suggest, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    input::share_stdin(args.input.paths.iter().chain(&args.logs), reporter)?;
    let manifests = input::for_report(&args.input, reporter)?;
    let mut denied = BTreeSet::new();
    for path in &args.logs {
        let faults = read(path, &mut denied, reporter)?;
        input::admit(&args.input, faults, reporter)?;
    }
    let kinds =
        if args.keep_auditing { Kinds::OnlyAllowPolicy } else { Kinds::PreferNetworkPolicy };
    let suggestions = suggest(&manifests.cluster, &denied, kinds);
    reporter.report(
        suggestions.warnings.into_iter().map(|text| Diagnostic::warning(Code::NotSuggested, text)),
    );
    let items = Vec::from_iter(suggestions.policies.iter().map(Object::to_manifest));
    if items.is_empty() {
        reporter.note("there is nothing to suggest");
    } else if suggestions.ends_audit {
        reporter.note(
            "these NetworkPolicies isolate their pods, so applying them ends the audit there; \
             if the log may still lack connections, give --keep-auditing",
        );
    }
    output::print(reporter, |out| match args.report.format {
        Format::Json => {
            output::write_json(out, &json!({"apiVersion": "v1", "kind": "List", "items": items}))
        }
        Format::Text => out.write_all(
            serde_saphyr::to_string_multiple(&items).map_err(io::Error::other)?.as_bytes(),
        ),
    })?;
    Ok(Answer::Yes)
}

/// Adds the log's connections to `denied`, and returns what is wrong with it.
fn read(
    path: &Path,
    denied: &mut BTreeSet<Denied>,
    reporter: &mut Reporter,
) -> Result<Vec<Diagnostic>, Refusal> {
    let (name, bytes) = input::file(path, reporter)?;
    let text = decode_text(&bytes);
    let (mut faults, mut found) = (Vec::new(), false);
    // An agent's log has other lines between these, and `kubectl logs` may put a prefix on each.
    for (line, number) in text.lines().zip(1..) {
        let Some(start) = line.find("{\"") else { continue };
        found = true;
        let mut fault = match serde_json::from_str(&line[start..]).map(connection) {
            Ok(Ok(connection)) => {
                denied.insert(connection);
                continue;
            }
            Ok(Err(cause)) => {
                Diagnostic::warning(Code::NotSuggested, format!("this line is left out: {cause}"))
            }
            Err(cause) => {
                let cause = cause.to_string().replace("line 1 ", "");
                Diagnostic::error(
                    Code::Syntax,
                    format!("this is no line of `log -o json`: {cause}"),
                )
            }
        };
        fault.position = Some(Position { file: name.as_str().into(), line: number, column: 1 });
        faults.push(fault);
    }
    if text.trim().is_empty() {
        faults.push(Diagnostic::warning(Code::NotSuggested, format!("{name} is empty")));
    } else if !found {
        let error = Diagnostic::error(Code::Syntax, format!("{name} has no line of JSON"));
        faults.push(error.with_help("give the output of `tenantflow log -o json`"));
    }
    Ok(faults)
}

fn connection(denial: Denial) -> Result<Denied, Box<dyn std::error::Error>> {
    let rule = denial.rule.ok_or("the node no longer knew its rule")?;
    let key = |pod: Option<ObjectName>| {
        pod.map(|pod| ObjectKey { kind: Kind::Pod, namespace: pod.namespace, name: pod.name })
    };
    let (side, tier) = rule.side_and_tier();
    Ok(Denied {
        side: side.ok_or("its rule has no known side")?,
        tier: tier.ok_or("its rule has no known tier")?,
        service: denial.service.parse()?,
        ends: [(denial.client, key(denial.client_pod)), (denial.server, key(denial.server_pod))],
    })
}
