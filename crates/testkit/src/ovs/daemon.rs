//! A daemon is a child process that a test may kill, pause and restart. It remembers whether the
//! test killed it, so that a crash can be told apart.

use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

#[derive(Debug)]
pub(super) struct Daemon {
    pub name: String,
    command: Command,
    child: Child,
    killed: bool,
}

impl Daemon {
    pub fn start(name: &str, mut command: Command) -> Self {
        let child = spawn(&mut command);
        Self { name: name.to_owned(), command, child, killed: false }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How it ended, if it did so unasked.
    pub fn end(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("cannot ask after a daemon").filter(|_| !self.killed)
    }

    pub fn kill(&mut self) {
        // These fail only for a daemon that is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        self.killed = true;
    }

    pub fn restart(&mut self) {
        self.kill();
        self.child = spawn(&mut self.command);
        self.killed = false;
    }

    pub fn pause(&mut self) {
        let process = self.signal(Signal::STOP);
        // A signal takes effect later, and until then the daemon could still answer.
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(process), stopped).expect("cannot wait for a daemon to stop");
    }

    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    fn signal(&mut self, signal: Signal) -> Pid {
        // Once a child has been reaped, its id may be another process's.
        let end = self.child.try_wait().expect("cannot ask after a daemon");
        assert!(end.is_none(), "{} is not running", self.name);
        let process = Pid::from_child(&self.child);
        kill_process(process, signal).expect("cannot signal a daemon");
        process
    }
}

fn spawn(command: &mut Command) -> Child {
    let child = command.spawn();
    child
        .unwrap_or_else(|error| panic!("cannot start {}: {error}", command.get_program().display()))
}
