//! Enforces all of a cluster's policy on a bridge that another program owns.
//!
//! ```sh
//! cargo run --features kube --example enforce -- --node node-1 --bridge br-int --gateway 10.244.1.1
//! ```
//!
//! The bridge's owner checks source addresses, resubmits every packet to table 10, and delivers what comes out in table 50.
//! This program finds the API server as kubectl does. When it ends, its flows stay in force.

use std::error::Error;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use clap::Parser;
use tenantflow::backend::{Bridge, Remote};
use tenantflow::kube::{self, Driver, Health, Reporter, Stage, StageSettings};
use tenantflow::model::Cidr;
use tokio::net::TcpListener;

/// Enforces all of a cluster's policy on a bridge that another program owns
#[derive(Parser)]
struct Arguments {
    /// This node's name
    #[arg(long)]
    node: String,
    /// The bridge, whose socket is in OVS_RUNDIR
    #[arg(long)]
    bridge: String,
    /// A layout file, for other tables than 10 to 50, or to exempt the node's own packets
    #[arg(long)]
    layout: Option<PathBuf>,
    /// A range of all pods' addresses, if those are not from the Nodes' podCIDRs (repeats)
    #[arg(long)]
    pod_cidr: Vec<Cidr>,
    /// Likewise, a range of this node's pods (repeats)
    #[arg(long)]
    node_cidr: Vec<Cidr>,
    /// An address that the node has in its pod ranges (repeats)
    #[arg(long)]
    gateway: Vec<IpAddr>,
    /// A resolver whose answers are believed, besides the cluster's DNS pods (repeats)
    #[arg(long)]
    resolver: Vec<IpAddr>,
    /// The folder in which DNS answers outlast a restart
    #[arg(long, default_value = "/run/tenantflow-enforce")]
    state_dir: PathBuf,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, default_value = "127.0.0.1:9746")]
    listen: SocketAddr,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Arguments::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();

    let mut settings = StageSettings::new(&arguments.node, Remote::management(&arguments.bridge));
    if let Some(file) = &arguments.layout {
        settings.layout = serde_json::from_slice(&std::fs::read(file)?)?;
    }
    settings.pod_cidrs = arguments.pod_cidr;
    settings.node_cidrs = arguments.node_cidr;
    settings.gateways = arguments.gateway;
    settings.resolvers = arguments.resolver;
    std::fs::create_dir_all(&arguments.state_dir)?;
    settings.dns.state = Some(arguments.state_dir);
    let stage = Stage::new(settings).await?;
    let bridge = Bridge::new(stage.options());

    let health = Arc::new(Health::default());
    tokio::spawn(health.clone().serve(TcpListener::bind(arguments.listen).await?));

    // A new pod is closed until its status has its address. A CNI plugin can open it sooner, by `Handle::admit`.
    let (client, _) = kube::connect().await?;
    let reporter = Reporter { client, manager: "enforce", instance: arguments.node };
    Driver::new(reporter, stage, bridge, health).run().await;
    Ok(())
}
