//! Serves the agent's socket, which only root may use.
//!
//! Each call goes to the event loop, which answers it. A call for a namespace's policy first passes the barrier.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;

use super::input::{Caller, Inbox, Input};
use crate::protocol::Request;
use crate::retry::{RETRY, until_ok};
use tenantflow::kube::Barrier;

const LONGEST_REQUEST: u64 = 4096;
const FAILED: &str = "a call on the agent's socket failed";

pub fn bind(path: &Path) -> Result<UnixListener> {
    // We hold the lock, so a socket that is there is an earlier agent's.
    let _ = fs::remove_file(path);
    let listener =
        UnixListener::bind(path).with_context(|| format!("cannot bind {}", path.display()))?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// The next caller that is root.
pub async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        let (stream, _) = until_ok("accept a call", RETRY, || listener.accept()).await;
        match stream.peer_cred().map(|caller| caller.uid()) {
            Ok(0) => return stream,
            Ok(user) => tracing::warn!("{FAILED}: user {user} is not root"),
            Err(error) => tracing::warn!(%error, "{FAILED}"),
        }
    }
}

pub async fn serve(listener: UnixListener, barrier: Arc<Barrier>, inbox: Inbox) {
    loop {
        let answered = answer(accept(&listener).await, barrier.clone(), inbox.clone());
        tokio::spawn(async {
            answered.await.map_err(|error| tracing::warn!("{FAILED}: {error:#}"))
        });
    }
}

async fn answer(mut stream: UnixStream, barrier: Arc<Barrier>, inbox: Inbox) -> Result<()> {
    let mut line = String::new();
    BufReader::new((&mut stream).take(LONGEST_REQUEST)).read_line(&mut line).await?;
    let request = serde_json::from_str(&line)?;
    let (reply, outcome) = oneshot::channel();
    if let Request::Policy { namespace, seconds } = &request
        && let Err(reason) = barrier.pass(namespace, Duration::from_secs((*seconds).into())).await
    {
        Caller(reply).answer(Err::<(), _>(reason));
    } else {
        // The loop takes its watch's events before any call, so it has the policy when it answers.
        let sent = inbox.send(Input::Call(request, Caller(reply))).await;
        ensure!(sent.is_ok(), "the agent is ending");
    }
    Ok(stream.write_all((outcome.await? + "\n").as_bytes()).await?)
}
