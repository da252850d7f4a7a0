//! `tenantflow-agent probe`, by which the kubelet asks one particular agent how it is.
//!
//! In a rolling update two agents share the host's ports, so a request for `/readyz` would get the
//! old one's answer for the new. Each also listens on an abstract socket with its pod's name.

use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use super::health::Health;
use super::socket;

#[derive(Clone, Copy, ValueEnum)]
pub enum Probe {
    /// The agent is not stuck
    Healthz,
    /// The flows follow the cluster
    Readyz,
    /// That, and this agent is the one that has the node
    Serving,
}

fn address(instance: &str) -> Result<SocketAddr> {
    let hash = xxhash_rust::xxh3::xxh3_64(instance.as_bytes());
    Ok(SocketAddr::from_abstract_name(format!("tenantflow-agent-{hash:016x}"))?)
}

pub fn bind(instance: &str) -> Result<UnixListener> {
    let listener = net::UnixListener::bind_addr(&address(instance)?)
        .with_context(|| format!("another agent is running as {instance}"))?;
    listener.set_nonblocking(true)?;
    Ok(UnixListener::from_std(listener)?)
}

pub async fn serve(listener: UnixListener, health: Arc<Health>) {
    loop {
        let mut stream = socket::accept(&listener).await;
        let health = health.clone();
        tokio::spawn(async move {
            let outcome = match stream.read_u8().await? {
                probe if probe == Probe::Healthz as u8 => health.liveness(),
                probe if probe == Probe::Serving as u8 && !health.has_node.load(Relaxed) => {
                    Err("this agent does not have the node".to_owned())
                }
                _ => health.readiness(),
            };
            stream.write_all(&serde_json::to_vec(&outcome)?).await
        });
    }
}

pub fn ask(instance: &str, probe: Probe) -> Result<()> {
    let exchange = || {
        let mut stream = net::UnixStream::connect_addr(&address(instance)?)?;
        stream.write_all(&[probe as u8])?;
        anyhow::Ok(serde_json::from_reader::<_, Result<(), String>>(stream)?)
    };
    let outcome = exchange().with_context(|| format!("cannot ask the agent {instance}"))?;
    outcome.map_err(|reason| anyhow!(reason))
}
