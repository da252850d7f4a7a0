//! The command line. These doc comments are its help text.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use jiff::Timestamp;
use tenantflow::model::Cidr;
use tenantflow::model::evaluate::Service;

const EXIT_STATUS: &str =
    "Exit status: 0 done or holds; 1 the answer is no; 2 bad usage or input. Warnings leave it 0.";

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
    /// Validate manifests
    Check(Check),
    /// Print a node's flows, then a delta for each watch event on standard input
    Stream(Stream),
}

#[derive(Args)]
pub struct Compile {
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub switch: Switch,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub input: Input,
    /// The client: namespace/pod, or an IP address
    pub from: String,
    /// The server: namespace/pod, or an IP address
    pub to: String,
    /// tcp/PORT, udp/PORT, sctp/PORT, icmp or ip/PROTOCOL-NUMBER
    #[arg(value_name = "PROTO/PORT")]
    pub service: Service,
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
pub struct Check {
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub switch: Switch,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Args)]
pub struct Stream {
    #[command(flatten)]
    pub input: Input,
    #[command(flatten)]
    pub switch: Switch,
}

// The flags of every command that reads a cluster.
#[derive(Args)]
pub struct Input {
    /// Manifests in YAML or JSON: a file, a folder, or - for standard input (repeats)
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// A range in which an address that nothing holds is an unknown pod (repeats)
    #[arg(long = "pod-cidr", value_name = "CIDR", value_delimiter = ',', value_parser = cidr)]
    pub pod_cidrs: Vec<Cidr>,
    /// The time at which to judge policy, in RFC 3339 form (no kind depends on it yet)
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub now: Option<Timestamp>,
    /// Report errors in objects and fail closed, instead of stopping
    #[arg(long)]
    pub keep_going: bool,
}

// The flags of every command about flows.
#[derive(Args)]
pub struct Switch {
    /// The node whose flows are meant (optional if all pods are on one)
    #[arg(long, value_name = "NAME")]
    pub node: Option<String>,
    /// The switch's ports, in JSON (default: numbered in name order)
    #[arg(long, value_name = "FILE")]
    pub ports: Option<PathBuf>,
    /// The tables, registers and cookie of the policy stage, in JSON
    #[arg(long, value_name = "FILE")]
    pub layout: Option<PathBuf>,
    /// Only the policy stage, without port security and delivery
    #[arg(long)]
    pub stage_only: bool,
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

fn cidr(text: &str) -> Result<Cidr, String> {
    match text.parse::<Cidr>() {
        Ok(cidr) if cidr.first().to_canonical() == cidr.first() => Ok(cidr),
        Ok(_) => Err("an IPv4-mapped IPv6 range is ambiguous; write it as IPv4".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    // The parser also takes the shorter forms of ISO 8601.
    let is_full = matches!(
        text.as_bytes(),
        [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _, b':', ..]
    );
    let has_offset =
        matches!(text.as_bytes(), [.., b'Z' | b'z'] | [.., b'+' | b'-', _, _, b':', _, _]);
    let time = text.parse().ok().filter(|_| is_full && has_offset);
    time.ok_or("expected an RFC 3339 time such as 2025-01-31T12:00:00Z")
}
