//! Says on standard error what takes long. Quick work is silent.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);
/// How often a line that has not changed is said again.
const REPEAT: Duration = Duration::from_secs(5);

type Describe = Box<dyn Fn() -> String + Send>;

/// A thread that reports until this is dropped.
pub struct Progress(Option<(Sender<Describe>, JoinHandle<()>)>);

impl Progress {
    pub fn start(doing: &'static str) -> Self {
        let (sender, phases) = mpsc::channel::<Describe>();
        let report = move || {
            let (start, mut describe): (_, Describe) =
                (Instant::now(), Box::new(|| doing.to_owned()));
            let (mut said, mut said_at, mut due) = (String::new(), start, start + INTERVAL);
            loop {
                match phases.recv_timeout(due.saturating_duration_since(Instant::now())) {
                    Ok(next) => describe = next,
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        let (line, now) = (describe(), Instant::now());
                        if line != said || now >= said_at + REPEAT {
                            let seconds = (now - start).as_secs();
                            let _ = io::stderr()
                                .write_all(format!("[{seconds} s] {line}\n").as_bytes());
                            (said, said_at) = (line, now);
                        }
                        due = now + INTERVAL;
                    }
                }
            }
        };
        // Without a thread the work goes on in silence.
        Self(thread::Builder::new().spawn(report).ok().map(|thread| (sender, thread)))
    }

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
        }
    }
}
