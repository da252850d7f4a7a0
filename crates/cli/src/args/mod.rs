//! This module declares the commands and their flags for clap. Users' scripts depend on the
//! spellings. The doc comments are the text of `--help` and of the manual pages.

mod flags;
mod plugin;
mod values;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use tenantflow::backend::Remote;
use tenantflow::compile::envoy::{MAX_PROGRAM_SIZE, TrustDomain};
use tenantflow::model::Tenant;
use tenantflow::model::evaluate::Service;

pub use flags::{Format, Input, Live, NodeFlags, Reading, Report, Target};
use tenantflow_report::flags::OvnRows;
use values::{header, lint_codes, namespace, port_pair, request_path, seconds};

const EXIT_STATUS: &str = "Exit status: 0 done or holds; 1 the answer is no; 2 bad usage or input; \
                           3 the switch, OVN or the cluster failed. Warnings leave it 0.";

/// Compiles Kubernetes network policy and tenancy into Open vSwitch flows
#[derive(Parser)]
#[command(name = "tenantflow", version, after_help = EXIT_STATUS)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Print a node's flows, as ovs-ofctl reads them
    Compile(Compile),
    /// Say whether a connection is allowed, and which rules decide it
    Explain(Explain),
    /// Check the verdicts in .expect files, explaining each miss
    Test(Test),
    /// Validate and lint manifests, and report what is suspended and what policies cost
    Check(Check),
    /// Prove that a node's flows are the policy, or print a packet on which they differ
    Verify(Box<Verify>),
    /// List the connections that a change opens and closes
    Diff(Diff),
    /// Draw who can reach whom
    Graph(Graph),
    /// Give routers, floating addresses and attachments their addresses on provider networks
    Allocate(Allocate),
    /// List the tenants' prefixes, for a BGP speaker to announce
    Routes(Routes),
    /// Print the Envoy filter that holds a pod to its HTTP rules, or a whole sidecar's configuration
    Envoy(Envoy),
    /// Print a node's flows, then a delta for each watch event on standard input
    Stream(NodeFlags),
    /// Make a bridge's flows, or an OVN northbound database, match in one atomic change
    ///
    /// Give either --bridge, with --uplink and --host-port or with --stage-only, or --ovn-nb.
    Apply(Box<Apply>),
    /// Show the packets and bytes that each policy and rule has decided, on a bridge or a cluster
    Stats(Stats),
    /// Print the connections that a bridge or a cluster denies or would deny, as they come
    Log(Log),
    /// Print the policies that would admit the connections in a log of denials or audits
    Suggest(Suggest),
    /// Wait until policies are in force on every node of a cluster
    Wait(Wait),
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell that is to read it
        shell: Shell,
    },
    /// Print the manual page, or write one for each command into a folder
    Man {
        /// Such as /usr/local/share/man/man1
        folder: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Compile {
    #[command(flatten)]
    pub flags: NodeFlags,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub input: Input,
    /// The client: namespace/pod, namespace/workload or an IP address. Or, alone, a flow's cookie
    pub from: String,
    /// The server: likewise, or service/NAMESPACE/NAME, or a domain name
    #[arg(requires = "service")]
    pub to: Option<String>,
    /// tcp/PORT, udp/PORT, sctp/PORT, icmp (a ping), icmp/TYPE, icmp6/TYPE or ip/PROTOCOL-NUMBER
    #[arg(value_name = "PROTO/PORT")]
    pub service: Option<Service>,
    /// The node whose flow has the cookie (only needed if two rules' hashes collide)
    #[arg(long, value_name = "NAME", conflicts_with = "to")]
    pub node: Option<String>,
    /// Also ask the server's proxy about an HTTP request with this method [default: GET]
    #[arg(long, value_name = "METHOD")]
    pub method: Option<String>,
    /// That request's path [default: /]
    #[arg(long, value_name = "PATH", value_parser = request_path)]
    pub path: Option<String>,
    /// One of its headers (repeats)
    #[arg(long = "header", value_name = "NAME:VALUE", value_parser = header)]
    pub headers: Vec<(String, String)>,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Args)]
pub struct Envoy {
    #[command(flatten)]
    pub input: Input,
    /// The pod, as namespace/pod
    pub pod: String,
    /// The trust domain of the clients' SPIFFE ids
    #[arg(long, value_name = "DOMAIN", default_value_t)]
    pub trust_domain: TrustDomain,
    /// Print a whole configuration, in which Envoy takes mutual TLS on PORT and passes requests to 127.0.0.1:TO (repeats)
    #[arg(long, value_name = "PORT:TO", value_parser = port_pair)]
    pub sidecar: Vec<(u16, u16)>,
    /// The folder in which that Envoy finds tls.crt, tls.key and ca.crt
    #[arg(long, value_name = "DIR", default_value = "/etc/envoy/tls", requires = "sidecar")]
    pub certificates: String,
    /// The largest program that Envoy takes for an expression: its re2.max_program_size.error_level
    #[arg(long, value_name = "SIZE", default_value_t = MAX_PROGRAM_SIZE, value_parser = clap::value_parser!(u64).range(MAX_PROGRAM_SIZE..=u32::MAX.into()))]
    pub max_program_size: u64,
}

#[derive(Args)]
pub struct Suggest {
    #[command(flatten)]
    pub input: Input,
    /// Files of the lines that `log -o json` or an agent prints, or - for standard input
    #[arg(value_name = "LOG", required = true)]
    pub logs: Vec<PathBuf>,
    /// Print only AllowPolicies, which isolate no pod, so that an audit goes on once they are applied
    #[arg(long)]
    pub keep_auditing: bool,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Args)]
pub struct Test {
    #[command(flatten)]
    pub input: Input,
    /// Files of lines such as `allow shop/web shop/db tcp/5432`, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    pub expectations: Vec<PathBuf>,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Args)]
pub struct Allocate {
    #[command(flatten)]
    pub input: Input,
    /// Give this tenant, such as team=red, a router with all the defaults (repeats)
    #[arg(long = "tenant", value_name = "TENANT")]
    pub tenants: Vec<Tenant>,
    /// Keep the allocations in this file: read it if it is there, and replace it
    #[arg(long, value_name = "FILE")]
    pub write: Option<PathBuf>,
    /// Free the allocations of what the input no longer has, or no longer asks for
    #[arg(long)]
    pub prune: bool,
}

#[derive(Args)]
pub struct Routes {
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Standard {
    /// The Sovereign Cloud Stack's provider networks
    #[value(name = "scs-0126")]
    Scs0126,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub flags: NodeFlags,
    /// List the cost of every namespace and policy, not only the highest
    #[arg(long)]
    pub all_costs: bool,
    /// Also report each requirement of this standard for each tenant
    #[arg(long, value_name = "NAME")]
    pub standard: Option<Standard>,
    /// Hold it to what the standard asks of a public cloud
    #[arg(long, requires = "standard")]
    pub public: bool,
    /// Leave this lint out, or `all` (repeats)
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = lint_codes())]
    pub ignore: Vec<String>,
    /// The form of the result
    #[arg(short = 'o', long = "output", value_enum, default_value_t = CheckFormat::Text)]
    pub format: CheckFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum CheckFormat {
    Text,
    Json,
    Sarif,
}

#[derive(Args)]
#[command(mut_arg("bridge", |flag| flag.required(false)))]
pub struct Verify {
    #[command(flatten)]
    pub flags: NodeFlags,
    /// In place of a fresh compile: the output of `compile` or `ovs-ofctl dump-flows`, or -
    #[arg(long, value_name = "FILE", conflicts_with_all = ["bridge", "db", "openflow"])]
    pub flows: Option<PathBuf>,
    #[command(flatten)]
    pub target: Target,
    /// The bridge's uplink [default: the one that its flows were made for]
    #[arg(long, value_name = "PORT", requires_all = ["bridge", "host_port"], conflicts_with_all = ["ports", "stage_only"])]
    pub uplink: Option<String>,
    /// Its host port, likewise
    #[arg(long, value_name = "PORT", requires = "uplink")]
    pub host_port: Option<String>,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Args)]
pub struct Diff {
    /// The manifests before the change: a file, a folder, or -. With --cluster, what only they have is deleted (repeats)
    #[arg(long, value_name = "PATH", required_unless_present_any = ["old_kustomize", "live"])]
    pub old: Vec<PathBuf>,
    /// A folder for Kustomize to build them from (repeats)
    #[arg(long, value_name = "DIR")]
    pub old_kustomize: Vec<PathBuf>,
    /// The manifests after the change (repeats)
    #[arg(long, value_name = "PATH", required_unless_present = "new_kustomize")]
    pub new: Vec<PathBuf>,
    /// A folder for Kustomize to build them from (repeats)
    #[arg(long, value_name = "DIR")]
    pub new_kustomize: Vec<PathBuf>,
    /// Manifests that belong to both (repeats)
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// A folder for Kustomize to build, whose result belongs to both (repeats)
    #[arg(short = 'k', long, value_name = "DIR")]
    pub kustomize: Vec<PathBuf>,
    #[command(flatten)]
    pub live: Live,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Args)]
pub struct Graph {
    #[command(flatten)]
    pub input: Input,
    /// What pods are grouped by
    #[arg(long, value_enum, default_value_t = Level::Namespace)]
    pub by: Level,
    /// The form of the result
    #[arg(short = 'o', long, alias = "output", value_enum, default_value_t = GraphFormat::Dot)]
    pub format: GraphFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Level {
    Tenant,
    Namespace,
    Workload,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum GraphFormat {
    Dot,
    Html,
    Json,
}

#[derive(Args)]
#[command(
    override_usage = "tenantflow apply [OPTIONS] -f <PATH> --bridge <BR> --uplink <PORT> --host-port <PORT>\n       \
                            tenantflow apply [OPTIONS] -f <PATH> --ovn-nb <REMOTE>"
)]
#[command(mut_group("OvnRows", |group| group.conflicts_with_all(BRIDGE_ONLY)))]
pub struct Apply {
    #[command(flatten)]
    pub flags: NodeFlags,
    #[command(flatten)]
    pub target: Target,
    /// The port towards other nodes and the outside: a name or a number
    #[arg(long, value_name = "PORT")]
    #[arg(required_unless_present_any = PORTS_OTHERWISE, conflicts_with_all = PORTS_OTHERWISE)]
    pub uplink: Option<String>,
    /// The port of the node's own network stack: a name, a number or LOCAL
    #[arg(long, value_name = "PORT")]
    #[arg(required_unless_present_any = PORTS_OTHERWISE, conflicts_with_all = PORTS_OTHERWISE)]
    pub host_port: Option<String>,
    /// Delete other owners' flows: all, or with --stage-only those in the stage's tables
    #[arg(long)]
    pub take_over: bool,
    /// Print the difference, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// ovs-vswitchd's control socket, if it is not beside the bridge's
    #[arg(long, value_name = "REMOTE", conflicts_with = "ovn_nb")]
    pub control: Option<Remote>,
    /// The conntrack entries that a tenant may have on the node [default: half of the table]
    #[arg(long, value_name = "COUNT", conflicts_with = "ovn_nb")]
    pub connections_per_tenant: Option<NonZeroU32>,
    #[command(flatten)]
    pub report: Report,
    #[command(flatten)]
    pub ovn: Ovn,
    #[command(flatten)]
    pub rows: OvnRows,
}

const PORTS_OTHERWISE: [&str; 3] = ["ports", "stage_only", "ovn_nb"];
const BRIDGE_ONLY: [&str; 7] =
    ["bridge", "db", "openflow", "ports", "layout", "stage_only", "take_over"];

// What is not given has the default of the library's settings.
#[derive(Args)]
#[command(next_help_heading = "OVN")]
#[group(id = "ovn", requires = "ovn_nb", conflicts_with_all = BRIDGE_ONLY)]
pub struct Ovn {
    /// In place of a bridge: the northbound database, or its cluster's members with commas between
    #[arg(long, value_name = "REMOTE", value_delimiter = ',')]
    pub ovn_nb: Vec<Remote>,
    /// The nodes whose ports the database has, if not all; --node names a zone of one (repeats)
    #[arg(long, value_name = "NODE", value_delimiter = ',', conflicts_with = "node")]
    pub zone: Vec<String>,
    /// Wait until every chassis has the change, for at most SECONDS [default: 300]
    #[arg(long, value_name = "SECONDS", require_equals = true, num_args = 0..=1)]
    #[arg(default_missing_value = "300", value_parser = seconds)]
    pub wait: Option<Duration>,
    /// The name of a node's chassis [default: {node}]
    #[arg(long, value_name = "PATTERN")]
    pub chassis_name: Option<String>,
}

#[derive(Args)]
#[command(mut_arg("bridge", |flag| flag.required(false).required_unless_present("live")))]
pub struct Stats {
    #[command(flatten)]
    pub flags: NodeFlags,
    /// On a cluster, show all namespaces or fail [default: all if you may read them, else that of the context]
    #[arg(short = 'A', long, conflicts_with_all = ["namespace", "bridge"])]
    pub all_namespaces: bool,
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Args)]
#[command(mut_arg("bridge", |flag| flag.required(false).required_unless_present("live")))]
pub struct Log {
    #[command(flatten)]
    pub flags: NodeFlags,
    /// On a cluster, show all namespaces or fail [default: all if you may read them, else that of the context]
    #[arg(short = 'A', long, conflicts_with_all = ["namespace", "bridge"])]
    pub all_namespaces: bool,
    #[command(flatten)]
    pub target: Target,
    /// End after this many lines
    #[arg(long, value_name = "LINES")]
    pub limit: Option<u64>,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Args)]
pub struct Wait {
    /// As `kubectl get` takes them: networkpolicy/db, or networkpolicies for all in the namespace
    #[arg(value_name = "POLICY", required = true)]
    pub policies: Vec<String>,
    /// Their namespace [default: that of the kubeconfig's context]
    #[arg(short = 'n', long, value_name = "NAME", value_parser = namespace)]
    pub namespace: Option<String>,
    /// How long to wait
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub timeout: Duration,
    #[command(flatten)]
    pub live: Live,
}
