//! `tenantflow explain`.

use std::io::Write;

use serde_json::json;
use tenantflow::model::evaluate::{Evaluator, Path};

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
    let mut paths =
        evaluator.paths(from, to, *service).map_err(|error| reporter.refuse(error.into()))?;
    paths.sort_by_key(Path::is_allowed);
    let denied = paths.iter().filter(|path| !path.is_allowed()).count();
    output::print(reporter, |out| match args.report.format {
        Format::Text => {
            let headline = match denied {
                0 => "ALLOWED",
                _ if denied == paths.len() => "DENIED",
                _ => "PARTLY DENIED",
            };
            writeln!(out, "{headline}: {} -> {} {service}", Escaped(from), Escaped(to))?;
            verdict::write(out, &paths)
        }
        Format::Json => {
            let report = json!({"allowed": denied == 0, "connections": verdict::json(&paths)});
            output::write_json(out, &report)
        }
    })?;
    Ok((denied == 0).into())
}
