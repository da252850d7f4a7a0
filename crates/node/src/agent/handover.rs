//! Passes the node from one agent to the next, as in a DaemonSet's rolling update.
//!
//! Only the holder of the lock in the state folder changes anything. It listens on a socket beside
//! the lock, to which each other agent of the node connects:
//!
//! ```text
//! holder:     its generation
//! holder:     "leaving"        after SIGTERM. It serves on while anyone is connected.
//! successor:  "yield"          once it has listed the cluster, and listens for DNS answers too
//! holder:     what it has learnt, once it has stopped and released the lock
//! ```
//!
//! An agent that has handed over does not exit, since the kubelet would start it again. It stands by
//! until its SIGTERM, and takes the node back only if the holder leaves or dies.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::SignalKind;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::socket;
use crate::process::Signals;
use crate::retry::RETRY;
use crate::state_dir::{HANDOVER_SOCKET, LOCK};

const LEAVING: &str = "leaving";
const YIELD: &str = "yield";

/// The right to change the node. Two agents would undo each other's work.
pub struct Lock {
    file: File,
    socket: PathBuf,
    /// The holder's socket, while this agent is the holder.
    listener: Option<UnixListener>,
}

impl Lock {
    pub fn open(state: &Path) -> Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(state)?;
        let file = File::create(LOCK.path(state))?;
        Ok(Self { file, socket: HANDOVER_SOCKET.path(state), listener: None })
    }

    /// Returns whether this agent holds it now.
    pub fn try_take(&mut self) -> Result<bool> {
        if self.listener.is_none() {
            match self.file.try_lock() {
                Ok(()) => self.listener = Some(socket::bind(&self.socket)?),
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error).context("cannot lock"),
            }
        }
        Ok(self.listener.is_some())
    }

    /// The same, but leaves it alone on its way to a successor, which alone gets what the holder had learnt.
    pub async fn take_if_vacant(&mut self) -> Result<bool> {
        let has_holder = self.listener.is_none() && UnixStream::connect(&self.socket).await.is_ok();
        Ok(!has_holder && self.try_take()?)
    }

    /// `None` if no agent answers.
    pub async fn holder(&self) -> Option<Holder> {
        let mut peer = Peer(BufReader::new(UnixStream::connect(&self.socket).await.ok()?));
        let generation = peer.receive().await?.parse().ok()?;
        Some(Holder { peer, generation, is_leaving: false })
    }

    /// Returns once the node needs this agent again: with the holder if that is leaving, or else
    /// with the lock taken.
    pub async fn stand_by(&mut self) -> Result<Option<Holder>> {
        while !self.take_if_vacant().await? {
            if let Some(mut holder) = self.holder().await
                && holder.peer.receive().await.is_some_and(|line| line == LEAVING)
            {
                return Ok(Some(Holder { is_leaving: true, ..holder }));
            }
            sleep(RETRY / 10).await;
        }
        Ok(None)
    }

    /// Call it once nothing of this agent changes the node any more.
    pub async fn hand_over(&mut self, successor: Successor, saved: &impl Serialize) -> Result<()> {
        let Successor(mut peer) = successor;
        // While this listens, no third agent takes the lock.
        let _listener = self.listener.take();
        self.file.unlock().context("cannot unlock")?;
        let saved = serde_json::to_string(saved)?;
        // The successor hangs up once it has the lock. Until then this agent must not take it back.
        let exchange = async {
            peer.send(&saved).await;
            peer.receive().await
        };
        let _ = timeout(10 * RETRY, exchange).await;
        Ok(())
    }
}

/// A connection between two agents.
struct Peer(BufReader<UnixStream>);

impl Peer {
    /// If the other has gone, the next `receive` tells.
    async fn send(&mut self, line: &str) {
        let _ = self.0.write_all(format!("{line}\n").as_bytes()).await;
    }

    async fn receive(&mut self) -> Option<String> {
        let mut line = String::new();
        self.0.read_line(&mut line).await.ok()?;
        line.strip_suffix('\n').map(str::to_owned)
    }
}

/// The agent that has the node.
pub struct Holder {
    peer: Peer,
    generation: u64,
    is_leaving: bool,
}

impl Holder {
    /// Whether it is the newer, so that an old pod whose container restarts must leave it the node.
    pub fn supersedes(&self, generation: u64) -> bool {
        self.generation > generation && !self.is_leaving
    }

    /// Tells the holder to stop, takes the lock, and returns what it had learnt.
    pub async fn replace<T: DeserializeOwned>(mut self, lock: &mut Lock) -> Result<T> {
        self.peer.send(YIELD).await;
        let mut line = LEAVING.to_owned();
        while line == LEAVING {
            line = self.peer.receive().await.context("it hung up")?;
        }
        ensure!(lock.try_take()?, "a third agent was first");
        Ok(serde_json::from_str(&line)?)
    }
}

/// An agent that has asked for the node.
pub struct Successor(Peer);

/// Returns when the holder is to stop: for a successor, or for a signal if no one is waiting.
pub async fn await_end(lock: &Lock, generation: u64, signals: &mut Signals) -> Option<Successor> {
    let listener = lock.listener.as_ref()?;
    let mut waiting = JoinSet::new();
    let leaving = watch::Sender::new(false);
    while !(signals.has_come && waiting.is_empty()) {
        tokio::select! {
            stream = socket::accept(listener) => {
                waiting.spawn(serve_peer(Peer(BufReader::new(stream)), generation, leaving.subscribe()));
            }
            Some(asked) = waiting.join_next() => if let Ok(Some(successor)) = asked {
                return Some(successor);
            },
            kind = signals.next() => {
                if kind == SignalKind::interrupt() {
                    break;
                }
                if !waiting.is_empty() {
                    tracing::info!("serving on until the next agent takes over");
                }
                leaving.send_replace(true);
            }
        }
    }
    None
}

async fn serve_peer(
    mut peer: Peer,
    generation: u64,
    mut leaving: watch::Receiver<bool>,
) -> Option<Successor> {
    peer.send(&generation.to_string()).await;
    let is_told = tokio::select! {
        _ = peer.0.fill_buf() => false,
        _ = leaving.wait_for(|&is_leaving| is_leaving) => true,
    };
    if is_told {
        peer.send(LEAVING).await;
    }
    (peer.receive().await? == YIELD).then_some(Successor(peer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_third_agent_cannot_take_the_lock_on_its_way_to_the_successor() {
        let state = tempfile::tempdir().unwrap();
        let [mut holder, mut third] = [(); 2].map(|()| Lock::open(state.path()).unwrap());
        assert!(holder.take_if_vacant().await.unwrap());
        let (near, far) = UnixStream::pair().unwrap();
        let slow_successor = async {
            let mut far = Peer(BufReader::new(far));
            assert_eq!(far.receive().await.unwrap(), "7");
            assert!(!third.take_if_vacant().await.unwrap());
        };
        let successor = Successor(Peer(BufReader::new(near)));
        tokio::join!(holder.hand_over(successor, &7), slow_successor).0.unwrap();
        // The successor has gone without it.
        assert!(third.take_if_vacant().await.unwrap());
    }
}
