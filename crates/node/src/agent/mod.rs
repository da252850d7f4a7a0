//! `tenantflow-agent`.
//!
//! Tasks watch the API server, the switch's database, DNS and the agent's socket, and send what
//! they find as [`Input`] to the one [`node::Node`]. That makes each batch of it into one bundle.
//! `serve` starts them, once `handover` lets it.

mod cluster;
mod conntrack;
mod dns;
mod flows;
mod handover;
mod health;
mod host;
mod install;
mod lease;
mod node;
mod pipeline;
mod pods;
mod probe;
mod provider;
mod refused;
mod responder;
mod sandboxes;
mod serve;
mod settings;
mod shaping;
mod socket;
mod state;
mod translations;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Parser;
use serde_json::value::RawValue;
use tenantflow::backend::{Neighbor, ovsdb};
use tokio::sync::{mpsc, oneshot};

use crate::RETRY;
use crate::api::{self, Resource};
use crate::log::{self, Log};
use crate::protocol::{self, Request, SOCKET};
use handover::{Lock, Signals};
use health::Health;
use serve::Agent;
use settings::{Arguments, Command, Settings};

/// Something that the node must take into account.
enum Input {
    Cluster(Resource, api::Event),
    /// The bridge's ports.
    Ports(ovsdb::Bridge),
    /// The pods' MTU if the bridge, its fixed ports and the host's routes are set up, or why not.
    Host(Result<u32, String>),
    /// The addresses at which the agent reaches the API server.
    ApiServer(Vec<std::net::IpAddr>),
    /// The backend has a new status.
    Backend,
    /// Answers from the resolver. The sender is dropped once they are in force.
    Answers(Vec<dns::Reply>, oneshot::Sender<()>),
    Gateway(Neighbor),
    Open(conntrack::Open),
    Tracked(conntrack::Tracked),
    /// What conntrack has on the provider network with this id.
    Translated(u16, std::collections::BTreeSet<translations::Translation>),
    Call(Request, socket::Reply),
    /// The node stops once this batch is in force.
    Stop,
}

type Inbox = mpsc::Sender<Input>;

impl From<(Resource, api::Event)> for Input {
    fn from((resource, event): (Resource, api::Event)) -> Self {
        Self::Cluster(resource, event)
    }
}

pub fn main() -> ExitCode {
    let Arguments { command, state_dir, instance } = Arguments::parse();
    let outcome = match command {
        Command::Run(settings) => {
            let _log = Log::start(settings.log_level);
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let running = run(*settings, instance.as_deref(), &state_dir);
            runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(running))
        }
        Command::Install(install) => install::block_on(install.run(instance)),
        Command::Uninstall(uninstall) => install::block_on(uninstall.run(&state_dir)),
        Command::Probe { probe } => instance
            .context("there is no telling which agent to ask; set --instance or POD_NAME")
            .and_then(|instance| probe::ask(&instance, probe)),
        Command::Snapshot => {
            protocol::call::<Box<RawValue>>(&state_dir.join(SOCKET), &Request::Snapshot)
                .and_then(print)
        }
        Command::Crds => print(format_args!("{:#}", tenantflow::model::crd::all())),
    };
    outcome.map_or_else(
        |error| {
            log::say(format_args!("tenantflow-agent: {error:#}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn print(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

async fn run(settings: Settings, instance: Option<&str>, state: &Path) -> Result<()> {
    let (mut signals, health) = (Signals::new()?, Arc::new(Health::default()));
    let cannot_take = || format!("cannot take {}", state.display());
    if let Some(instance) = instance {
        tokio::spawn(probe::serve(probe::bind(instance)?, health.clone()));
    }
    let mut lock = Lock::open(state).with_context(cannot_take)?;
    // One that is started by hand must not take the node from a pod.
    if !lock.try_take().with_context(cannot_take)? && instance.is_none() {
        bail!("{}: another agent is running", cannot_take());
    }
    let (mut agent, mut holder) = (Agent { settings, state, health, lock }, None);
    loop {
        agent.serve(holder, &mut signals).await?;
        if signals.has_come {
            return Ok(());
        }
        holder = tokio::select! {
            holder = agent.rest() => holder?,
            _ = signals.next() => return Ok(()),
        };
    }
}
