//! A network namespace that goes with its owner.
//!
//! A child process holds it open, and ends when the test does, so even a killed test leaves nothing behind.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::ovs::succeed;

/// A network namespace with no way out but those that a test gives it.
#[derive(Debug)]
pub struct Netns {
    /// Ends when its standard input closes, as it does however we end.
    holder: Child,
}

impl Default for Netns {
    fn default() -> Self {
        let mut command = Command::new("unshare");
        command
            .args(["--net", "sh", "-c", "echo; exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut holder = command.spawn().expect("cannot run unshare");
        let started = holder.stdout.take().expect("it is piped").read_exact(&mut [0]);
        started.expect("cannot make a network namespace; run as root, or under `unshare -Ur`");
        let netns = Self { holder };
        netns.sh("ip link set lo up");
        netns
    }
}

impl Netns {
    /// A process that is in it.
    pub fn process(&self) -> u32 {
        self.holder.id()
    }

    /// Its file.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/ns/net", self.process()).into()
    }

    /// Runs `work` in it. The sockets, threads and processes that come of that stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let file = File::open(self.path()).expect("the namespace has gone");
        let inside = || {
            let moved = move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network));
            moved.expect("cannot enter a namespace");
            work()
        };
        let outcome = std::thread::scope(|scope| scope.spawn(inside).join());
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Runs a script in it, each of whose commands must succeed, and returns what it printed.
    pub fn sh(&self, script: &str) -> String {
        let script = format!("PATH=$PATH:/usr/sbin\n{script}");
        self.enter(|| succeed(Command::new("sh").args(["-ec", &script])))
    }
}

impl Drop for Netns {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.holder.wait();
    }
}
