//! Tests the `tenantflow` command on a live cluster, through kubectl, the API server and the controller.
//!
//! This module has the helpers that run it as some user.

mod monitoring;
mod objects;
mod rollout;
mod suggest;
mod tenant;
mod verify;

use std::process::Command;

use super::*;

/// The command with these arguments, which hold no spaces.
fn command(lab: &Lab, user: &str, arguments: &str) -> Command {
    let program = Path::new(env!("CARGO_BIN_EXE_tenantflow-agent")).with_file_name("tenantflow");
    assert!(program.exists(), "scripts/test builds {}", program.display());
    let plugin = lab.api.directory().join("kubectl-tenantflow");
    let _ = std::os::unix::fs::symlink(program, &plugin);
    let path = format!("{}:{}", lab.api.directory().display(), std::env::var("PATH").unwrap());
    let mut command = Command::new("kubectl");
    command.arg("tenantflow").args(arguments.split(' ')).env("PATH", path);
    command
        .env("KUBECONFIG", lab.api.kubeconfig(user))
        .env("KUBECACHEDIR", lab.api.directory().join("cache"));
    command
}

#[derive(Debug)]
struct Run {
    status: Option<i32>,
    out: String,
    err: String,
}

fn run(lab: &Lab, user: &str, arguments: &str) -> Run {
    let mut command = command(lab, user, arguments);
    let output = lab.api.netns.enter(|| command.output().unwrap());
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { status: output.status.code(), out, err }
}

impl Run {
    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}\n{}", self.out, self.err);
        self
    }

    /// On either stream.
    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(
            self.out.contains(text) || self.err.contains(text),
            "no {text:?} in:\n{}\n{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    fn hides(self, text: &str) -> Self {
        assert!(
            !self.out.contains(text) && !self.err.contains(text),
            "{text:?} in:\n{}\n{}",
            self.out,
            self.err
        );
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

/// Sends this many datagrams.
fn send(from: &Pod, to: &Pod, port: u16, count: usize) {
    let socket = udp(&from.netns, 0);
    for _ in 0..count {
        socket.send_to(b"datagram", (to.addresses[0], port)).unwrap();
    }
}
