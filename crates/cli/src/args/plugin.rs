//! Under the name `kubectl-tenantflow`, the command is a kubectl plugin. Like kubectl's own commands,
//! it then uses the current cluster unless it is given something else to read.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser};

use super::Arguments;

impl Arguments {
    /// Parses this process's arguments, or exits with the usage.
    pub fn of_process() -> Self {
        let mut words = Vec::from_iter(std::env::args_os());
        let program = words.first().and_then(|path| Path::new(path).file_stem());
        if program.is_none_or(|name| name != "kubectl-tenantflow") {
            return Self::parse_from(words);
        }
        let parse = |words: &[OsString]| {
            let matches =
                Self::command().bin_name("kubectl tenantflow").try_get_matches_from(words)?;
            let flags = matches.subcommand().map(|(_, flags)| flags);
            let has = |id| flags.is_some_and(|flags| flags.try_contains_id(id).unwrap_or(false));
            if ["paths", "kustomize", "old", "old_kustomize"].into_iter().any(has) && !has("live") {
                let note = "reading only these manifests; with --cluster they would count as applied to the cluster";
                let _ = writeln!(io::stderr(), "{note}");
            }
            Self::from_arg_matches(&matches)
        };
        let outcome = parse(&words).or_else(|error| {
            if error.kind() != ErrorKind::MissingRequiredArgument {
                return Err(error);
            }
            // The command's name comes first.
            words.insert(2, "--cluster".into());
            parse(&words)
                .map_err(|second| if second.kind() == error.kind() { second } else { error })
        });
        outcome.unwrap_or_else(|error| error.exit())
    }
}
