//! The `tenantflow` command. It parses arguments, reads files and prints results, and leaves every
//! decision about policy to the library.
//!
//! Results go to standard output and diagnostics to standard error. The exit status is 0 when the
//! answer is yes, 1 when it is no, 2 for bad usage or input, and 3 when the switch, OVN or the
//! cluster fails.

mod args;
mod bridge;
mod commands;
mod costs;
mod diagnostics;
mod events;
mod exit;
mod input;
mod kustomize;
mod live;
mod node;
mod node_name;
mod output;
mod progress;
mod sarif;
mod standard;

use std::process::ExitCode;

use args::{Arguments, Command};
use diagnostics::Reporter;
use exit::{Answer, Refusal};

fn main() -> ExitCode {
    let reporter = &mut Reporter::new();
    let result = match &Arguments::of_process().command {
        Command::Compile(args) => commands::compile::run(args, reporter),
        Command::Explain(args) => commands::explain::run(args, reporter),
        Command::Verify(args) => commands::verify::run(args, reporter),
        Command::Diff(args) => commands::diff::run(args, reporter),
        Command::Graph(args) => commands::graph::run(args, reporter),
        Command::Test(args) => commands::test::run(args, reporter),
        Command::Check(args) => commands::check::run(args, reporter),
        Command::Allocate(args) => commands::allocate::run(args, reporter),
        Command::Routes(args) => commands::routes::run(args, reporter),
        Command::Envoy(args) => commands::envoy::run(args, reporter),
        Command::Stream(args) => commands::stream::run(args, reporter),
        Command::Apply(args) if args.ovn.ovn_nb.is_empty() => commands::apply::run(args, reporter),
        Command::Apply(args) => commands::apply_ovn::run(args, reporter),
        Command::Stats(args) => commands::stats::run(args, reporter),
        Command::Log(args) => commands::log::run(args, reporter),
        Command::Suggest(args) => commands::suggest::run(args, reporter),
        Command::Wait(args) => commands::wait::run(args, reporter),
        Command::Completions { shell } => commands::manual::completions(*shell, reporter),
        Command::Man { folder } => commands::manual::man(folder.as_deref(), reporter),
    };
    reporter.summarize();
    ExitCode::from(match result {
        Ok(Answer::Yes) => 0,
        Ok(Answer::No) => 1,
        Err(Refusal::Input) => 2,
        Err(Refusal::Backend) => 3,
    })
}
