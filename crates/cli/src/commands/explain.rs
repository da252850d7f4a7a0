//! `tenantflow explain` says whether a connection is allowed, and which rules decide it. The ends
//! may stand for several connections, one for each IP family or endpoint. The answer is yes only if
//! all of them are allowed.

use std::io::{self, Write};

use serde_json::json;
use tenantflow::model::Protocol;
use tenantflow::model::evaluate::{Evaluator, Hop, Outcome, Path, Request, Service};

use crate::args::{Explain, Format};
use crate::diagnostics::Reporter;
use crate::output::{self, Out};
use crate::text::Escaped;
use crate::{Answer, Refusal, domain_names, input, verdict};

pub fn run(args: &Explain, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let (Some(to), Some(service)) = (&args.to, args.service) else {
        return super::cookie::run(args, reporter);
    };
    let from = &args.from;
    let request = request(args);
    if request.is_some() && !matches!(service, Service::Port(Protocol::Tcp, _)) {
        return Err(reporter.usage(format!("an HTTP request needs TCP, not {service}")));
    }
    let manifests = input::for_report(&args.input, reporter)?;
    let names = domain_names::of_servers(&manifests, &[[from, to]]);
    let cluster = names.resolved(&manifests.cluster);
    let evaluator = Evaluator::new(&cluster)
        .with_services(&manifests.services)
        .with_domain_names(names.addresses().clone());
    let unresolved = evaluator.unresolved(from, to).into_iter().flatten();
    reporter.admit(unresolved.map(Into::into).collect(), false)?;
    let mut paths =
        evaluator.paths(from, to, service).map_err(|error| reporter.refuse(error.into()))?;
    paths.sort_by_key(Path::is_allowed);
    let answers =
        Vec::from_iter(paths.iter().map(|path| at_proxy(path, request.as_ref()?, &evaluator)));
    let is_denied = |(path, answer): &(&Path, &Option<Outcome>)| {
        !path.is_allowed() || answer.as_ref().is_some_and(Outcome::denies)
    };
    let denied = paths.iter().zip(&answers).filter(is_denied).count();
    output::print(reporter, |out| match args.report.format {
        Format::Text => {
            let headline = match denied {
                0 => "ALLOWED",
                _ if denied == paths.len() => "DENIED",
                _ => "PARTLY DENIED",
            };
            writeln!(out, "{headline}: {} -> {} {service}", Escaped(from), Escaped(to))?;
            if !names.addresses().is_empty() {
                writeln!(
                    out,
                    "  This is as if DNS had just answered the client, with a made-up address if none is known."
                )?;
            }
            verdict::write(out, &paths, &evaluator)?;
            request.iter().try_for_each(|request| write_answers(out, request, &answers))
        }
        Format::Json => {
            let mut connections = verdict::json(&paths, &evaluator);
            for (at, answer) in answers.iter().enumerate() {
                connections[at]["request"] = answer.as_ref().map(verdict::outcome_json).into();
            }
            output::write_json(out, &json!({"allowed": denied == 0, "connections": connections}))
        }
    })?;
    Ok((denied == 0).into())
}

fn request(Explain { method, path, headers, .. }: &Explain) -> Option<Request> {
    let mut request =
        Request::new(method.as_deref().unwrap_or("GET"), path.as_deref().unwrap_or("/"));
    request.headers.clone_from(headers);
    (method.is_some() || path.is_some() || !headers.is_empty()).then_some(request)
}

/// What the server's proxy does, if the connection gets there.
fn at_proxy(path: &Path, request: &Request, evaluator: &Evaluator) -> Option<Outcome> {
    let Some(Hop::Judged(connection, _)) = path.hops.last() else { return None };
    path.is_allowed().then(|| evaluator.request(connection, request))
}

fn write_answers(out: &mut Out, request: &Request, answers: &[Option<Outcome>]) -> io::Result<()> {
    let mut answers = Vec::from_iter(answers.iter().flatten());
    answers.dedup();
    for answer in answers {
        let (method, path) = (Escaped(&request.method), Escaped(&request.path));
        writeln!(out, "\n  {method} {path}: {}", verdict::word(!answer.denies()))?;
        if *answer == Outcome::NoMatch {
            writeln!(out, "      {:<11}none has HTTP rules for this port", "Proxy")?;
        } else {
            verdict::write_outcome(out, "Proxy", answer)?;
        }
    }
    Ok(())
}
