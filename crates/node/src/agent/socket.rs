//! The agent's socket, which only root may use.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;

use super::{Inbox, Input, RETRY};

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
    // One that is there is a dead agent's, as we hold the lock.
    let _ = fs::remove_file(path);
    let listener =
        UnixListener::bind(path).with_context(|| format!("cannot bind {}", path.display()))?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub async fn serve(listener: UnixListener, inbox: Inbox) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY).await;
            continue;
        };
        let inbox = inbox.clone();
        tokio::spawn(async move {
            if let Err(error) = answer(stream, inbox).await {
                tracing::warn!("a call on the agent's socket failed: {error:#}");
            }
        });
    }
}

async fn answer(mut stream: UnixStream, inbox: Inbox) -> Result<()> {
    let user = stream.peer_cred()?.uid();
    ensure!(user == 0, "user {user} is not root");
    let mut line = String::new();
    BufReader::new((&mut stream).take(LONGEST_REQUEST)).read_line(&mut line).await?;
    let (reply, outcome) = oneshot::channel();
    let call = Input::Call(serde_json::from_str(&line)?, Reply(reply));
    ensure!(inbox.send(call).await.is_ok(), "the agent is ending");
    stream.write_all((outcome.await? + "\n").as_bytes()).await?;
    Ok(())
}
