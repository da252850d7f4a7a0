//! `tenantflow explain`.

use std::io::Write;

use serde_json::json;
use tenantflow::model::evaluate::Evaluator;

use crate::args::{Explain, Format};
use crate::diagnostics::Reporter;
use crate::output::{self, Escaped};
use crate::{Answer, Refusal, input, verdict};

pub fn run(args: &Explain, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let Explain { from, to, service, .. } = args;
    input::share_stdin(&args.input.paths, reporter)?;
    let cluster = input::cluster(&args.input, reporter)?;
    let evaluator = Evaluator::new(&cluster);
    let unresolved = [from, to].into_iter().filter_map(|end| evaluator.resolve(end).err());
    reporter.admit(unresolved.map(Into::into).collect(), false)?;
    let connections = evaluator.connections(from, to, *service);
    let connections = connections.map_err(|error| reporter.refuse(error.into()))?;

    let mut judged = Vec::from_iter(connections.into_iter().map(|connection| {
        let verdict = evaluator.evaluate(&connection);
        (connection, verdict)
    }));
    judged.sort_by_key(|(_, verdict)| verdict.is_allowed());
    let denied = judged.iter().filter(|(_, verdict)| !verdict.is_allowed()).count();
    output::print(reporter, |out| match args.report.format {
        Format::Text => {
            let headline = match denied {
                0 => "ALLOWED",
                _ if denied == judged.len() => "DENIED",
                _ => "PARTLY DENIED",
            };
            writeln!(out, "{headline}: {} -> {} {service}", Escaped(from), Escaped(to))?;
            verdict::write(out, &judged)
        }
        Format::Json => {
            let report = json!({"allowed": denied == 0, "connections": verdict::json(&judged)});
            output::write_json(out, &report)
        }
    })?;
    Ok((denied == 0).into())
}
