//! Writes to standard error and standard output, which may be full, closed or unread.
//!
//! None of those stops a program or makes it panic: lines that cannot be written are lost.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// How many lines may wait for a slow reader. Later ones are lost.
const BACKLOG: usize = 4096;
const LAST_WAIT: Duration = Duration::from_secs(1);

/// Like `eprintln!`, but it does not panic if it cannot write.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Writes lines on a thread of its own.
pub struct Writer {
    lines: Lines,
    /// Disconnects when the thread has ended.
    ended: Mutex<Receiver<()>>,
}

/// `None` ends the thread.
#[derive(Clone)]
struct Lines(SyncSender<Option<Vec<u8>>>);

impl Write for &Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(Some(line.to_vec()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Writer {
    pub fn start(mut output: impl Write + Send + 'static) -> Self {
        let (lines, to_write) = mpsc::sync_channel::<Option<Vec<u8>>>(BACKLOG);
        let (end, ended) = mpsc::channel();
        thread::spawn(move || {
            while let Ok(Some(line)) = to_write.recv() {
                let _ = output.write_all(&line);
            }
            drop(end);
        });
        Self { lines: Lines(lines), ended: ended.into() }
    }

    /// Makes standard error the log of a daemon.
    pub fn start_log(level: tracing::Level) -> Self {
        let log = Self::start(io::stderr());
        tracing_subscriber::fmt()
            .with_max_level(level)
            .with_writer(Arc::new(log.lines.clone()))
            .init();
        log
    }

    pub fn write(&self, line: Vec<u8>) {
        let _ = self.lines.0.try_send(Some(line));
    }
}

/// Gives the last lines a moment to be written.
impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.lines.0.try_send(None);
        let _ = self.ended.lock().map(|ended| ended.recv_timeout(LAST_WAIT));
    }
}
