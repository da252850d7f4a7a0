//! `tenantflow explain` says whether a connection is allowed, and which rules decide it. On a live
//! cluster an agent answers, and the command adds how many packets the denying rules have dropped.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::{Value, json};
use tenantflow::model::evaluate::Service;
use tenantflow::model::{Code, Diagnostic, Protocol};
use tenantflow_report::api::{Counters, Explained, Filter, Query};
use tenantflow_report::explain::{Explanation, Question};
use tenantflow_report::text::count;
use tenantflow_report::{Readable, Rule};

use crate::args::{Explain, Format, Live};
use crate::diagnostics::Reporter;
use crate::live::agents;
use crate::output::{self, Out};
use crate::progress::Progress;
use crate::{Answer, Refusal, input};

/// A namespace, a rule, and the packets that it has denied there.
type Count<'a> = (&'a str, &'a Rule, u64);

pub fn run(args: &Explain, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let (Some(to), Some(service)) = (&args.to, args.service) else {
        return super::cookie::run(args, reporter);
    };
    let qualified = |end: &String| match &args.input.reading.namespace {
        Some(namespace) if !end.contains(['/', '.', ':']) => format!("{namespace}/{end}"),
        _ => end.clone(),
    };
    let question = Question {
        from: qualified(&args.from),
        to: qualified(to),
        service: service.to_string(),
        method: args.method.clone(),
        path: args.path.clone(),
        headers: args.headers.clone(),
    };
    if question.request().is_some() && !matches!(service, Service::Port(Protocol::Tcp, _)) {
        return Err(reporter.usage(format!("an HTTP request needs TCP, not {service}")));
    }
    if args.input.is_cluster_as_it_is()
        && let Some(explanation) = ask_agent(&args.input.live, &question, reporter)?
    {
        let counts = counts(&args.input.live, &explanation, reporter);
        return print(args, &explanation, Some(&counts), reporter);
    }
    let manifests = input::for_report(&args.input, reporter)?;
    let explanation = Progress::during("judging", || question.answer(&manifests, &Readable::All));
    let explanation = explanation.map_err(|errors| reporter.refuse_all(errors))?;
    print(args, &explanation, None, reporter)
}

/// Returns `None` if no agent can be asked, as in a cluster that has another network plugin.
fn ask_agent(
    live: &Live,
    question: &Question,
    reporter: &mut Reporter,
) -> Result<Option<Explanation>, Refusal> {
    match agents::ask(live, &Query::Explanation(question.clone())) {
        Ok(Explained { node, stale, outcome }) => {
            reporter.report(stale.map(|reason| agents::staleness(&node, &reason)));
            outcome
                .map(Some)
                .map_err(|errors| reporter.refuse_all(errors.into_iter().map(Into::into)))
        }
        Err(failure) if failure.is("NotFound") => Ok(None),
        // Without the chart's roles, the API server refuses even an API that it does not have.
        Err(failure) if failure.is("ServiceUnavailable") || failure.is("Forbidden") => {
            let message = format!("no agent can be asked: {}", failure.diagnostic().message);
            let help = "judging the API server's objects instead";
            reporter.report([Diagnostic::warning(Code::Agent, message).with_help(help)]);
            Ok(None)
        }
        Err(failure) => Err(failure.report(reporter)),
    }
}

/// The verdict stands without a count, so a failure here is only a warning.
fn counts<'a>(
    live: &Live,
    explanation: &'a Explanation,
    reporter: &mut Reporter,
) -> Vec<Count<'a>> {
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for (namespace, rule) in &explanation.denying {
        by_namespace.entry(namespace).or_default().push(rule);
    }
    let mut counts = Vec::new();
    for (namespace, rules) in by_namespace {
        let filter = Filter { namespace: Some(namespace.clone()), node: None };
        match agents::ask(live, &Query::Counters(filter)) {
            Ok(Counters { counters, silent }) => {
                reporter.report(silent.iter().map(agents::silence));
                counts.extend(rules.into_iter().map(|rule| {
                    let own = counters.iter().filter(|counter| counter.rule.as_ref() == Some(rule));
                    (namespace.as_str(), rule, own.map(|counter| counter.packets).sum())
                }));
            }
            Err(failure) => {
                let message = format!("cannot read the counters: {}", failure.diagnostic().message);
                reporter.report([Diagnostic::warning(Code::Agent, message)]);
            }
        }
    }
    counts
}

fn print(
    args: &Explain,
    explanation: &Explanation,
    counts: Option<&[Count]>,
    reporter: &mut Reporter,
) -> Result<Answer, Refusal> {
    output::print(reporter, |out| match args.report.format {
        Format::Text => {
            out.write_all(explanation.text.as_bytes())?;
            write_counts(out, counts.unwrap_or_default())
        }
        Format::Json => {
            let entry = |(namespace, rule, packets): &Count| json!({"namespace": namespace, "rule": rule, "packets": packets});
            let mut report = explanation.json.clone();
            report["counts"] =
                counts.map(|counts| Value::from_iter(counts.iter().map(entry))).into();
            output::write_json(out, &report)
        }
    })?;
    Ok(explanation.is_allowed.into())
}

fn write_counts(out: &mut Out, counts: &[Count]) -> io::Result<()> {
    for counts in counts.chunk_by(|one, next| one.0 == next.0) {
        writeln!(out, "\n  Counted so far for namespace {}:", counts[0].0.escape_debug())?;
        for &(_, rule, packets) in counts {
            let verb = if rule.audit.is_some() { "audited" } else { "denied" };
            writeln!(out, "    {} {verb} by {rule}", count(packets as usize, "packet"))?;
        }
    }
    Ok(())
}
