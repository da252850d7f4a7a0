//! This benchmark measures tenantflow beside OVN, on one machine and the same workloads.
//! `scripts/bench` runs it. Markdown goes to standard output, and progress to standard error.

mod acl;
mod analysis;
mod baseline;
mod first_packet;
mod largest;
mod machine;
mod markdown;
mod measure;
mod megaflows;
mod ours;
mod planned;
mod report;
mod setup;
mod targets;
mod traffic;

use std::process::ExitCode;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};
use tenantflow_testkit::workload::{Shape, UPLINK};

use crate::first_packet::UpcallProfiler;
use crate::report::{Comparison, Results};
use crate::setup::{Setup, size};
use crate::traffic::{Mix, Probe};

/// Measures tenantflow beside OVN. Lists are separated by commas.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Options {
    /// What to measure [default: everything]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// Of tenants, apps, admin, mixed, largest, burner and burner-egress [default: all]
    #[arg(long, value_delimiter = ',', value_parser = shape)]
    shapes: Vec<Shape>,
    /// The cluster's pods, of which burner has 24%
    #[arg(long, default_value_t = targets::PODS, value_parser = at_least(200))]
    pods: usize,
    /// The pods for the part `scale`, and for the second time that `plan` takes
    #[arg(long, default_value_t = targets::MANY_PODS, value_parser = at_least(200))]
    many_pods: usize,
    /// How often to repeat each compile, and each round of first packets
    #[arg(long, default_value_t = 9, value_parser = at_least(1))]
    rounds: usize,
    /// Leave OVN out
    #[arg(long)]
    no_ovn: bool,
    /// `cargo bench` passes this, and `cargo test --all-targets` does not.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The time and memory of `tenantflow compile`
    Compile,
    /// The same for `mixed` with many pods
    Scale,
    /// `tenantflow apply` on an empty switch, adding a remote pod, megaflows on `tenants`, and checking `largest`
    Install,
    /// The upcalls of a connection's first packet
    FirstPacket,
    /// Our plan in OVN, beside the ACLs that ovn-kubernetes would write
    Plan,
    /// `verify`, `check`, `diff` and `graph`
    Reports,
    /// Live changes and hard shapes: another benchmark, which scripts/bench runs next
    Changes,
    /// The CNI plugin and the agent: a third
    Node,
    /// The agent's megaflows, packets and connections: a fourth, which it runs last
    Datapath,
}

fn shape(name: &str) -> Result<Shape, &'static str> {
    Shape::ALL.into_iter().find(|shape| shape.name() == name).ok_or("no shape has this name")
}

fn at_least(least: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..)
}

impl Options {
    fn has(&self, part: Part) -> bool {
        self.parts.is_empty() || self.parts.contains(&part)
    }
}

fn main() -> ExitCode {
    if !std::env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let options = Options::parse();
    let mut results = Results { pods: options.pods, ..Results::default() };
    let chosen = |shape: &Shape| options.shapes.is_empty() || options.shapes.contains(shape);
    for shape in Shape::ALL.into_iter().filter(chosen) {
        let scale = shape == Shape::Mixed && options.has(Part::Scale);
        let sizes =
            [(options.has(Part::Compile), size(shape, options.pods)), (scale, options.many_pods)];
        for (_, pods) in sizes.into_iter().filter(|&(wanted, _)| wanted) {
            eprintln!("{}: compiling {pods} pods", shape.name());
            results.compilations.push(ours::compile(shape, pods, options.rounds));
        }
        if options.has(Part::Install) || options.has(Part::FirstPacket) && shape != Shape::Largest {
            results.comparisons.push(compare(shape, &options));
        }
    }
    report::print(&results);
    let shapes = Shape::ALL.into_iter().filter(chosen);
    if options.has(Part::Reports) {
        results.growth = analysis::print(shapes.clone(), options.pods);
    }
    let planned = [Shape::Tenants, Shape::Apps, Shape::Admin, Shape::Mixed];
    let shapes = shapes.filter(|shape| planned.contains(shape));
    if options.has(Part::Plan) && !options.no_ovn {
        let sizes = [options.pods, options.many_pods];
        let known = |shape| results.comparison(shape)?.ovn.as_ref();
        results.plans = shapes.map(|shape| planned::compare(shape, known(shape), sizes)).collect();
        planned::print(&results.plans, sizes);
    }
    targets::print(&results);
    machine::print(!options.no_ovn);
    let mut checks = results.comparisons.iter().filter_map(|compared| compared.check.as_ref());
    if checks.any(|check| check.wrong > 0) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// Only one switch runs at a time.
fn compare(shape: Shape, options: &Options) -> Comparison {
    let setup = Setup::new(shape, size(shape, options.pods));
    let first_packets = |switch, uplink, allowed: fn(&Probe) -> bool| {
        options.has(Part::FirstPacket).then(|| {
            let mut profiler = UpcallProfiler::new(&setup, switch, uplink);
            Mix::ALL
                .map(|mix| profiler.cost(&traffic::probes(&setup, mix), allowed, options.rounds))
        })
    };
    eprintln!("{}: tenantflow in a switch", shape.name());
    let (ours, mut switch) = ours::install(&setup, options.rounds.min(3));
    let mut comparison = Comparison {
        shape,
        ours,
        ovn: None,
        our_packets: None,
        ovn_packets: None,
        megaflows: [None; 2],
        check: None,
    };
    // OVN has too few priorities for this one.
    if shape == Shape::Largest {
        comparison.check = Some(largest::check(&setup, &mut switch));
        return comparison;
    }
    let megaflows =
        |switch: &mut _| (shape == Shape::Tenants).then(|| megaflows::count(&setup, switch));
    comparison.megaflows[0] = megaflows(&mut switch);
    comparison.our_packets = first_packets(switch, UPLINK, |probe| probe.allowed);
    // With a fifth of the pods, OVN needs 900,000 flows and 3 GiB for `burner-egress`.
    if !options.no_ovn && shape != Shape::BurnerEgress {
        eprintln!("{}: OVN", shape.name());
        let (ovn, mut switch) = baseline::measure(&setup);
        comparison.megaflows[1] = megaflows(&mut switch);
        comparison.ovn = Some(ovn);
        let uplink = baseline::uplink(&switch);
        comparison.ovn_packets = first_packets(switch, uplink, |probe| probe.allowed_by_ovn);
    }
    comparison
}
