//! `tenantflow completions` and `tenantflow man` print shell completions and manual pages. Both
//! come from the declarations in `args`, so they cannot fall behind the flags.

use std::fs;
use std::io::Write;
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use tenantflow::model::{Code, Diagnostic};

use crate::args::Arguments;
use crate::diagnostics::Reporter;
use crate::{Answer, Refusal, output};

pub fn completions(shell: Shell, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "tenantflow", &mut script);
    output::print(reporter, |out| out.write_all(&script)).map(|_| Answer::Yes)
}

pub fn man(folder: Option<&Path>, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let command = Arguments::command().disable_help_subcommand(true);
    let Some(folder) = folder else {
        return output::print(reporter, |out| Man::new(command).render(out)).map(|_| Answer::Yes);
    };
    let written =
        fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(command, folder));
    written.map(|()| Answer::Yes).map_err(|error| {
        let message = format!("cannot write to {}: {error}", folder.display());
        reporter.refuse(Diagnostic::error(Code::Io, message))
    })
}
