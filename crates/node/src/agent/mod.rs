//! `tenantflow-agent`, which keeps one node's bridge in step with the cluster.
//!
//! Tasks watch the switch and the agent's socket, and send what they find as `input` to the one `event_loop`, which
//! also has the library's watch of the API server. That loop owns all state, and turns each batch of inputs into one atomic
//! bundle of flows. `serve` starts them all, once `handover` says that this agent has the node.
//!
//! | Module | Job |
//! |---|---|
//! | `pods`, `services`, `tunnels`, `provider` | One feature each: its watch, its state and its flows |
//! | `resolver` | Warns if there is no resolver for the library's `dns` to learn from |
//! | `pipeline` | The tables, the registers, and the flows that all features share |
//! | `host`, `conntrack` | The host's devices and routes, and the switch's connections |
//! | `health`, `probe`, `socket` | What the kubelet, Prometheus and the plugin ask |
//! | `queries`, `denials` | What the controller asks for the `tenantflow` command, and the log of denied packets |
//! | `install` | Puts the plugin on a node, and takes everything away again |

mod conntrack;
mod denials;
mod event_loop;
mod handover;
mod health;
mod host;
mod input;
mod install;
mod pipeline;
mod pods;
mod probe;
mod provider;
mod queries;
mod resolver;
mod serve;
mod services;
mod settings;
mod socket;
mod tunnels;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use serde_json::value::RawValue;
use tracing::Level;

use crate::protocol::{self, Request};
use crate::{process, state_dir};
use probe::Probe;
use settings::{NAME, Settings};

/// Keeps a node's bridge in step with the cluster's pods, Services and network policy
#[derive(Parser)]
#[command(name = NAME, version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The folder of the agent's socket and of what it has learnt from the network
    #[arg(long, global = true, value_name = "DIR", default_value = state_dir::DEFAULT)]
    state_dir: PathBuf,
    /// The agent's pod. An agent that has one takes the node over from another that is running
    #[arg(long, global = true, env = "POD_NAME", value_name = "NAME")]
    instance: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the agent. It finds the API server as kubectl does, and the switch by OVS_RUNDIR
    Run(Box<Settings>),
    /// Give this node the CNI plugin and its configuration, and keep that the one that is used
    Install(install::Install),
    /// Remove tenantflow, as `helm uninstall` does
    #[command(subcommand)]
    Uninstall(install::Uninstall),
    /// Ask the agent of --instance how it is, and fail with its reason if it is not well
    Probe { probe: Probe },
    /// Print all that the running agent knows, for `tenantflow explain -f`
    Snapshot,
    /// Print the CustomResourceDefinitions of tenantflow's kinds
    Crds,
}

pub fn main() -> ExitCode {
    let Arguments { command, state_dir, instance } = Arguments::parse();
    let outcome = match command {
        Command::Run(settings) => {
            process::run(settings.log_level, serve::run(*settings, instance.as_deref(), &state_dir))
        }
        Command::Install(install) => process::run(Level::INFO, install.run(instance)),
        Command::Uninstall(uninstall) => process::run(Level::INFO, uninstall.run(&state_dir)),
        Command::Probe { probe } => instance
            .context("there is no telling which agent to ask; set --instance or POD_NAME")
            .and_then(|instance| probe::ask(&instance, probe)),
        Command::Snapshot => {
            let socket = state_dir::AGENT_SOCKET.path(&state_dir);
            protocol::call::<Box<RawValue>>(&socket, &Request::Snapshot).and_then(print)
        }
        Command::Crds => print(format_args!("{:#}", tenantflow::model::crd::all())),
    };
    process::exit_code(NAME, outcome)
}

fn print(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
