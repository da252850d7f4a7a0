//! What the programs need of the operating system: a runtime, signals, and child processes.
//!
//! Every program runs its tasks on one thread, and reports a failure without a panic.

use std::io::{self, Write};
use std::process::{Command, ExitCode, Output, Stdio};

use anyhow::Result;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::log::{self, Writer};

pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Runs a command to its end, with its log on standard error.
pub fn run(level: tracing::Level, command: impl Future<Output = Result<()>>) -> Result<()> {
    let _log = Writer::start_log(level);
    runtime()?.block_on(command)
}

/// Prints a program's error, if it has one, and returns its exit status.
pub fn exit_code(program: &str, outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    log::say(format_args!("{program}: {error:#}"));
    ExitCode::FAILURE
}

/// Runs a child process with `input` on its standard input, and collects its standard output.
pub fn feed(command: &mut Command, input: &str) -> io::Result<Output> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    // A child that exits without reading gives its reason in its output.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    child.wait_with_output()
}

/// SIGTERM and SIGINT, which end a daemon.
pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    /// Whether either has been received.
    pub has_come: bool,
}

impl Signals {
    pub fn new() -> Result<Self> {
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self { terminate, interrupt: signal(SignalKind::interrupt())?, has_come: false })
    }

    pub async fn next(&mut self) -> SignalKind {
        let kind = tokio::select! {
            _ = self.terminate.recv() => SignalKind::terminate(),
            _ = self.interrupt.recv() => SignalKind::interrupt(),
        };
        self.has_come = true;
        kind
    }
}
