//! These tests close the command's pipes and fill its disk. A closed pipe must keep the exit
//! status, and a full disk must be an error. One gives it a terminal.

use std::io::{self, BufRead, BufReader, PipeWriter};
use std::process::Stdio;

use super::*;

fn closed() -> PipeWriter {
    io::pipe().unwrap().1
}

#[test]
fn a_closed_pipe_is_quiet_and_keeps_the_status() {
    let scratch = Scratch::new();
    let misses = scratch.file("a.expect", "allow blog/web shop/db tcp/1\n".repeat(1000));
    for (arguments, status) in [
        ("compile -f manifests --node node-1", 0),
        ("compile -f manifests --node node-1 -o json", 0),
        ("explain -f manifests shop/web shop/db tcp/5432", 0),
        ("explain -f manifests blog/web shop/db tcp/5432", 1),
        (&format!("test -f manifests {misses}"), 1),
        (&format!("test -f manifests {misses} -o json"), 1),
        ("check -f manifests/cluster.yaml", 0),
        ("--help", 0),
    ] {
        let run = Run::from(command(arguments).stdout(closed()).output().unwrap()).exits(status);
        assert_eq!(run.err, "", "{arguments}");
    }
}

#[test]
fn a_closed_standard_error_loses_nothing_else() {
    let without_stderr =
        |arguments| Run::from(command(arguments).stderr(closed()).output().unwrap());
    without_stderr("check -f manifests").exits(0).prints("1 warning");
    without_stderr("stream -f manifests --node node-1").exits(0).prints("{\"add\"");
    without_stderr("check -f lost.yaml").exits(2);
    without_stderr("compiel").exits(2);
}

#[test]
fn a_stream_ends_when_its_reader_leaves_although_its_input_is_open() {
    let mut stream = command("stream -f manifests --node node-1 --ports ports.json");
    let mut child = stream.stdin(Stdio::piped()).stdout(closed()).spawn().unwrap();
    let _open = child.stdin.take();
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_full_disk_is_an_error() {
    let full = fs::File::options().write(true).open("/dev/full").unwrap();
    let output = command("compile -f manifests --node node-1").stdout(full).output().unwrap();
    Run::from(output).refuses("cannot write to standard output");
}

/// `script` gives the command a terminal. The input is a pipe that stays empty until progress has shown.
#[test]
fn a_long_command_shows_progress_on_a_terminal() {
    let scratch = Scratch::new();
    let pipe = scratch.0.path().join("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let line = format!("'{BINARY}' check -f {}", pipe.display());
    let mut terminal = Command::new("script");
    terminal.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    let mut terminal = terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(terminal.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("s] reading the manifests")));
    fs::write(&pipe, example("manifests/cluster.yaml")).unwrap();
    assert!(lines.any(|line| line.starts_with("valid:")));
    assert!(terminal.wait().unwrap().success());
}
