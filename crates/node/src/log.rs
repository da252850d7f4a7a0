//! Writes to standard error, which may be full, closed or unread.
//!
//! None of those stops a program or makes it panic: lines that cannot be written are lost.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

/// How many lines may wait for a slow reader. Later ones are lost.
const BACKLOG: usize = 4096;
const LAST_WAIT: Duration = Duration::from_secs(1);

/// Like `eprintln!`, but it does not panic if it cannot write.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// The log of a daemon. A thread of its own writes it.
pub struct Log {
    /// `None` ends the thread.
    lines: SyncSender<Option<Vec<u8>>>,
    /// Disconnects when the thread has ended.
    ended: Receiver<()>,
}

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

impl Log {
    pub fn start(level: tracing::Level) -> Self {
        let (lines, to_write) = mpsc::sync_channel::<Option<Vec<u8>>>(BACKLOG);
        let (end, ended) = mpsc::channel();
        thread::spawn(move || {
            while let Ok(Some(line)) = to_write.recv() {
                let _ = io::stderr().write_all(&line);
            }
            drop(end);
        });
        let writer = Arc::new(Lines(lines.clone()));
        tracing_subscriber::fmt().with_max_level(level).with_writer(writer).init();
        Self { lines, ended }
    }
}

/// Gives the last lines a moment to be written.
impl Drop for Log {
    fn drop(&mut self) {
        let _ = self.lines.try_send(None);
        let _ = self.ended.recv_timeout(LAST_WAIT);
    }
}
