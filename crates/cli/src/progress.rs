//! A background thread says on standard error what the command is busy with. It first speaks after
//! a second, so quick work prints nothing. Only `apply`, which changes a switch, also reports to a
//! file or a pipe.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);
/// How often a line that has not changed is said again.
const REPEAT: Duration = Duration::from_secs(5);

/// Whether a thread is reporting. Work within its work is not reported a second time.
static IS_REPORTING: AtomicBool = AtomicBool::new(false);

type Describe = Box<dyn Fn() -> String + Send>;

/// A thread that reports until this is dropped.
pub struct Progress(Option<(Sender<Describe>, JoinHandle<()>)>);

impl Progress {
    pub fn start(doing: &'static str) -> Self {
        if IS_REPORTING.swap(true, Relaxed) {
            return Self(None);
        }
        let (sender, phases) = mpsc::channel::<Describe>();
        let report = move || {
            let start = Instant::now();
            let mut describe: Describe = Box::new(|| doing.to_owned());
            let mut last = (String::new(), start);
            let mut due = start + INTERVAL;
            loop {
                match phases.recv_timeout(due.saturating_duration_since(Instant::now())) {
                    Ok(next) => describe = next,
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        let (line, now) = (describe(), Instant::now());
                        if line != last.0 || now >= last.1 + REPEAT {
                            let text = format!("[{} s] {line}\n", (now - start).as_secs());
                            let _ = io::stderr().write_all(text.as_bytes());
                            last = (line, now);
                        }
                        due = now + INTERVAL;
                    }
                }
            }
        };
        // Without a thread the work goes on in silence.
        Self(thread::Builder::new().spawn(report).ok().map(|thread| (sender, thread)))
    }

    /// Does `work`, and reports on it to a terminal for as long as that takes.
    pub fn during<T>(doing: &'static str, work: impl FnOnce() -> T) -> T {
        let _progress = io::stderr().is_terminal().then(|| Self::start(doing));
        work()
    }

    /// Changes what is reported.
    pub fn phase(&self, describe: impl Fn() -> String + Send + 'static) {
        if let Some((sender, _)) = &self.0 {
            let _ = sender.send(Box::new(describe));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
            IS_REPORTING.store(false, Relaxed);
        }
    }
}
