//! A client for ovs-vswitchd's control socket, which `ovs-appctl` also uses.
//!
//! Conntrack and the revalidators can be reached only through it. The socket's name holds the
//! daemon's process id, so it must be found again after a restart. Each call has its own connection
//! and a time limit.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Options;
use crate::Remote;
use crate::ovsdb::Framer;

/// Runs the commands of ovs-vswitchd(8), for what OpenFlow cannot do, such as listing connections.
#[derive(Debug, Clone)]
pub struct Control {
    remote: Remote,
    timeout: Duration,
}

impl Control {
    /// The socket in [`Options::control`], or else that of the process that serves the bridge now.
    pub fn find(options: &Options) -> Option<Self> {
        let beside = || {
            let directory = options.remote.path()?.parent()?;
            by_pidfile(directory).or_else(|| by_name(directory)).map(Remote::unix)
        };
        Some(Self { remote: options.control.clone().or_else(beside)?, timeout: options.timeout })
    }

    /// Runs a command, and returns its output.
    pub async fn call(&self, command: &str, arguments: &[&str]) -> io::Result<String> {
        let request = json!({"id": 0, "method": command, "params": arguments}).to_string();
        tokio::time::timeout(self.timeout, self.exchange(request)).await?
    }

    async fn exchange(&self, request: String) -> io::Result<String> {
        let mut stream = self.remote.connect().await.map_err(io::Error::other)?;
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
        let mut framer = Framer::new(usize::MAX);
        let mut chunk = Vec::with_capacity(1 << 16);
        while stream.read_buf(&mut chunk).await? > 0 {
            framer.push(&chunk);
            chunk.clear();
            let Some(message) = framer.pop().map_err(io::Error::other)? else { continue };
            let reply: Value = serde_json::from_slice(message)?;
            return match reply["error"].is_null() {
                true => Ok(reply["result"].as_str().unwrap_or_default().to_owned()),
                false => Err(io::Error::other(reply["error"].to_string())),
            };
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

fn by_pidfile(directory: &Path) -> Option<PathBuf> {
    let process = std::fs::read_to_string(directory.join("ovs-vswitchd.pid")).ok()?;
    let process: u32 = process.trim().parse().ok()?;
    Some(directory.join(format!("ovs-vswitchd.{process}.ctl")))
}

/// A process that crashed leaves its socket behind, so of several it is the one that listens.
fn by_name(directory: &Path) -> Option<PathBuf> {
    let is_control = |name: &str| name.starts_with("ovs-vswitchd.") && name.ends_with(".ctl");
    let entries = std::fs::read_dir(directory).ok()?.flatten();
    let named = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_control));
    let sockets = Vec::from_iter(named.map(|entry| entry.path()));
    let is_only = sockets.len() == 1;
    sockets.into_iter().find(|socket| is_only || UnixStream::connect(socket).is_ok())
}
