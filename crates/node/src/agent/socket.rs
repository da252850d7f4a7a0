//! The agent's socket, which only root may use.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;

use super::{Inbox, Input, RETRY};
use crate::api::Barrier;
use crate::protocol::Request;

const LONGEST_REQUEST: u64 = 4096;

/// The way back to a caller.
pub struct Reply(oneshot::Sender<String>);

impl Reply {
    pub fn send<T: Serialize>(self, outcome: Result<T, String>) {
        // The caller may have left.
        let _ = serde_json::to_string(&outcome).map(|line| self.0.send(line));
    }
}

pub fn bind(path: &Path) -> Result<UnixListener> {
    // One that is there is an earlier agent's, as we hold the lock.
    let _ = fs::remove_file(path);
    let listener =
        UnixListener::bind(path).with_context(|| format!("cannot bind {}", path.display()))?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// The next caller that is root.
pub async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY).await;
            continue;
        };
        match stream.peer_cred().map(|caller| caller.uid()) {
            Ok(0) => return stream,
            Ok(user) => {
                tracing::warn!("a call on the agent's socket failed: user {user} is not root")
            }
            Err(error) => tracing::warn!(%error, "a call on the agent's socket failed"),
        }
    }
}

pub async fn serve(listener: UnixListener, barrier: Arc<Barrier>, inbox: Inbox) {
    loop {
        let (stream, barrier, inbox) = (accept(&listener).await, barrier.clone(), inbox.clone());
        tokio::spawn(async move {
            if let Err(error) = answer(stream, &barrier, inbox).await {
                tracing::warn!("a call on the agent's socket failed: {error:#}");
            }
        });
    }
}

async fn answer(mut stream: UnixStream, barrier: &Barrier, inbox: Inbox) -> Result<()> {
    let mut line = String::new();
    BufReader::new((&mut stream).take(LONGEST_REQUEST)).read_line(&mut line).await?;
    let (reply, outcome) = oneshot::channel();
    let (request, reply) = (serde_json::from_str(&line)?, Reply(reply));
    let passed = match &request {
        Request::Policy { namespace, seconds } => {
            barrier.pass(namespace, Duration::from_secs((*seconds).into())).await
        }
        _ => Ok(()),
    };
    match passed {
        // The call follows the policy through the inbox, so the node has taken that when it answers.
        Ok(()) => {
            ensure!(inbox.send(Input::Call(request, reply)).await.is_ok(), "the agent is ending")
        }
        Err(_) => reply.send(passed),
    }
    stream.write_all((outcome.await? + "\n").as_bytes()).await?;
    Ok(())
}
