//! Several commands share these groups of flags, so that each flag is spelt and explained once. The
//! doc comments on the fields are the help text. The structs have plain comments, because clap
//! would take a doc comment for the description of the command.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::{Args, ValueEnum};
use tenantflow::backend::Remote;
use tenantflow::model::Cidr;

use tenantflow_report::flags::cidr;

use super::values::{bridge, namespace, seconds, time};

// The flags of every command that reads a cluster.
#[derive(Args, Clone)]
pub struct Input {
    /// Manifests in YAML or JSON: a file, a folder, or - for standard input (repeats)
    #[arg(
        short = 'f',
        long = "filename",
        value_name = "PATH",
        required_unless_present_any = ["kustomize", "live"]
    )]
    pub paths: Vec<PathBuf>,
    /// A folder for Kustomize to build, with kubectl or kustomize (repeats)
    #[arg(short = 'k', long, value_name = "DIR")]
    pub kustomize: Vec<PathBuf>,
    #[command(flatten)]
    pub live: Live,
    #[command(flatten)]
    pub reading: Reading,
}

impl Input {
    /// Whether it is a live cluster and nothing besides, which is what the agents know.
    pub fn is_cluster_as_it_is(&self) -> bool {
        let Reading { pod_cidrs, now, .. } = &self.reading;
        let has_files = !self.paths.is_empty() || !self.kustomize.is_empty();
        self.live.is_used() && !has_files && pod_cidrs.is_empty() && now.is_none()
    }
}

// The flags that choose a live cluster.
#[derive(Args, Clone)]
#[group(id = "live")]
pub struct Live {
    /// Use the cluster of the current kubeconfig, through kubectl. Any manifests count as applied to it
    #[arg(long)]
    cluster: bool,
    /// The kubeconfig's context to use; implies --cluster
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The kubeconfig to use; implies --cluster
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The user to impersonate; implies --cluster
    #[arg(long = "as", value_name = "USER")]
    pub user: Option<String>,
}

impl Live {
    pub fn is_used(&self) -> bool {
        self.cluster || self.context.is_some() || self.kubeconfig.is_some() || self.user.is_some()
    }
}

#[derive(Args, Clone)]
pub struct Reading {
    /// The namespace of the manifests that give none [default: with --cluster that of the context, else default]. For the agents' stats and log, the only one to show
    #[arg(short = 'n', long, value_name = "NAME", value_parser = namespace)]
    pub namespace: Option<String>,
    /// A range in which an address that nothing holds is an unknown pod (repeats)
    #[arg(long = "pod-cidr", value_name = "CIDR", value_delimiter = ',', value_parser = cidr)]
    pub pod_cidrs: Vec<Cidr>,
    /// The time at which to judge policy, in RFC 3339 form [default: the clock's]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub now: Option<SystemTime>,
    /// Report errors in objects and fail closed, instead of stopping
    #[arg(long)]
    pub keep_going: bool,
}

// The flags of every command that compiles for one node.
#[derive(Args)]
pub struct NodeFlags {
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub switch: Switch,
}

impl NodeFlags {
    /// Every file that these flags name.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.input.paths.iter().chain(&self.switch.ports).chain(&self.switch.layout)
    }
}

// The flags that describe the switch.
#[derive(Args)]
pub struct Switch {
    /// The node whose flows are meant (optional if all pods are on one)
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    /// The switch's ports, in JSON (default: the bridge's for apply, else numbered in name order)
    #[arg(long, value_name = "FILE")]
    pub ports: Option<PathBuf>,
    /// The tables, registers and cookie of the policy stage, in JSON
    #[arg(long, value_name = "FILE")]
    pub layout: Option<PathBuf>,
    /// Only the policy stage, without port security and delivery
    #[arg(long)]
    pub stage_only: bool,
    /// Have the flows log denied packets, at most RATE a second for each tenant [default: 100]
    #[arg(long, value_name = "RATE", require_equals = true, value_parser = clap::value_parser!(u32).range(1..))]
    pub log_denials: Option<Option<u32>>,
}

// The flags of every command that talks to a bridge.
#[derive(Args)]
pub struct Target {
    /// The bridge, whose sockets are in $OVS_RUNDIR or /var/run/openvswitch
    #[arg(long, value_name = "BR", value_parser = bridge, required = true)]
    bridge: Option<String>,
    /// The switch's database, if it is elsewhere: unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT
    #[arg(long, value_name = "REMOTE", requires = "openflow")]
    pub db: Option<Remote>,
    /// The bridge's OpenFlow listener, if it is elsewhere
    #[arg(long, value_name = "REMOTE")]
    pub openflow: Option<Remote>,
    /// For ssl: remotes, our private key
    #[arg(long, value_name = "FILE", requires_all = ["certificate", "ca_cert"])]
    pub private_key: Option<PathBuf>,
    /// For ssl: remotes, our certificate
    #[arg(long, value_name = "FILE", requires = "private_key")]
    pub certificate: Option<PathBuf>,
    /// For ssl: remotes, the certificate of the authority that signed the switch's
    #[arg(long, value_name = "FILE", requires = "private_key")]
    pub ca_cert: Option<PathBuf>,
    /// How long the switch or database may stay silent
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = seconds)]
    pub timeout: Duration,
}

impl Target {
    /// Empty for a command that does without one.
    pub fn bridge(&self) -> &str {
        self.bridge.as_deref().unwrap_or_default()
    }
}

#[derive(Args)]
pub struct Report {
    /// The form of the result
    #[arg(short = 'o', long = "output", value_enum, default_value_t = Format::Text)]
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}
