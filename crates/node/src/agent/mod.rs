//! `tenantflow-agent`.
//!
//! Tasks watch the API server, the switch's database, DNS and the agent's socket, and send what
//! they find as [`Input`] to the one [`Node`]. That makes each batch of it into one bundle.

mod cluster;
mod conntrack;
mod dns;
mod flows;
mod health;
mod host;
mod install;
mod lease;
mod node;
mod pipeline;
mod pods;
mod provider;
mod refused;
mod responder;
mod sandboxes;
mod settings;
mod shaping;
mod socket;
mod state;
mod translations;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use serde_json::value::RawValue;
use tenantflow::backend::ovsdb::{self, Client, Vswitch};
use tenantflow::backend::{Bridge, Neighbor, Options, Remote};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use crate::api::{self, Resource};
use crate::protocol::{self, Request, SOCKET};
use crate::{RETRY, http};
use node::{Links, Node};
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
    Answers(Vec<dns::Answer>, oneshot::Sender<()>),
    Gateway(Neighbor),
    Open(conntrack::Open),
    Tracked(conntrack::Tracked),
    /// What conntrack has on the provider network with this id.
    Translated(u16, std::collections::BTreeSet<translations::Translation>),
    Call(Request, socket::Reply),
}

type Inbox = mpsc::Sender<Input>;

impl From<(Resource, api::Event)> for Input {
    fn from((resource, event): (Resource, api::Event)) -> Self {
        Self::Cluster(resource, event)
    }
}

pub fn main() -> ExitCode {
    let Arguments { command, state_dir } = Arguments::parse();
    let outcome = match command {
        Command::Run(settings) => {
            let log = tracing_subscriber::fmt().with_max_level(settings.log_level);
            log.with_writer(io::stderr).init();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(Into::into).and_then(|it| it.block_on(run(*settings, &state_dir)))
        }
        Command::Install(install) => install::block_on(install.run()),
        Command::Uninstall(uninstall) => install::block_on(uninstall.run(&state_dir)),
        Command::Snapshot => {
            protocol::call::<Box<RawValue>>(&state_dir.join(SOCKET), &Request::Snapshot)
                .and_then(print)
        }
        Command::Crds => print(format_args!("{:#}", api::crd::all())),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("tenantflow-agent: {error:#}");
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

async fn run(settings: Settings, state: &Path) -> Result<()> {
    let _lock = lock(state).with_context(|| format!("cannot take {}", state.display()))?;
    let client = api::client().await.context("cannot find the API server")?;
    let (inbox, inputs) = mpsc::channel(node::BATCH);
    let (routes, wanted_routes) = watch::channel(None);
    let (reports, to_report) = mpsc::unbounded_channel();
    let health = Arc::new(health::Health::default());

    let config = pipeline::config(&settings);
    let mut options = Options::new(Remote::management(&settings.bridge), &config);
    (options.tables, options.take_over) = (None, true);
    options.learned_tables.insert(pipeline::LEARNED_TABLE);
    options.nat_zones = Some(pipeline::SERVICE_ZONES);
    let vswitch = Vswitch::new(Client::new(Remote::database()));

    let mut tasks = JoinSet::new();
    let _ = inbox.send(Input::ApiServer(api::addresses().await)).await;
    let barrier = Arc::new(api::Barrier::new(client.clone()));
    for resource in Resource::ALL {
        let namespace = (resource == Resource::Lease).then(|| settings.namespace.clone());
        tasks.spawn(barrier.watch(resource, namespace, inbox.clone()));
    }
    let (unregistered, to_register) = watch::channel(None);
    let (namespace, name) = (settings.namespace.clone(), settings.node.clone());
    tasks.spawn(lease::register(client.clone(), namespace, name, to_register));
    tasks.spawn(responder::respond(Bridge::new(options.clone())));
    tasks.spawn(api::report(client, "tenantflow-agent", settings.node.clone(), to_report));
    tasks.spawn(host::keep(settings.clone(), vswitch.clone(), wanted_routes, inbox.clone()));
    let (sandboxes, reconciler) = sandboxes::Sandboxes::new(state, vswitch.clone());
    tasks.spawn(reconciler);
    tasks.spawn(shaping::keep(state.to_owned()));
    tasks.spawn(host::watch_ports(settings.bridge.clone(), vswitch, inbox.clone()));
    tasks.spawn(dns::intercept(Bridge::new(options.clone()), inbox.clone()));
    let (presences, to_speak_for) = watch::channel(Default::default());
    tasks.spawn(provider::speak(Bridge::new(options.clone()), to_speak_for, inbox.clone()));
    tasks.spawn(socket::serve(socket::bind(&state.join(SOCKET))?, barrier, inbox.clone()));
    tasks.spawn(health::serve(http::bind(settings.listen).await?, health.clone()));

    let bridge = Bridge::new(options.clone());
    let (mut status, backend) = (bridge.status(), inbox.clone());
    tasks.spawn(async move {
        while status.changed().await.is_some() && backend.send(Input::Backend).await.is_ok() {}
    });
    let conntrack = conntrack::Conntrack::new(options, inbox);
    let node = Node::new(
        settings,
        config,
        state,
        Links { bridge, conntrack, routes, unregistered, reports, health, sandboxes },
        presences,
    )?;

    // The flows stay when the agent ends, however it does.
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        () = node.run(inputs) => Ok(()),
        ended = tasks.join_next() => anyhow::bail!("a task has ended: {ended:?}"),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// Two agents would undo each other's work.
fn lock(state: &Path) -> Result<File> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(state)?;
    let file = File::create(state.join("lock"))?;
    file.try_lock().context("another agent is running")?;
    Ok(file)
}
