//! This module collects the measurements and prints them as tables. What was not measured shows as
//! a dash.

use tenantflow_testkit::workload::Shape;

use crate::analysis::Growth;
use crate::baseline::Baseline;
use crate::first_packet::Cost;
use crate::largest::Check;
use crate::markdown::{ABSENT, count, memory, number, table, time};
use crate::measure::Installation;
use crate::ours::Compilation;
use crate::planned::Planned;
use crate::setup::size;
use crate::traffic::Mix;

#[derive(Default)]
pub struct Results {
    pub pods: usize,
    pub compilations: Vec<Compilation>,
    pub comparisons: Vec<Comparison>,
    pub plans: Vec<Planned>,
    pub growth: Vec<Growth>,
}

/// One shape in a switch. Packets' costs are in the order of [`Mix::ALL`].
pub struct Comparison {
    pub shape: Shape,
    pub ours: Installation,
    pub ovn: Option<Baseline>,
    pub our_packets: Option<[Cost; 2]>,
    pub ovn_packets: Option<[Cost; 2]>,
    /// Ours and OVN's, for many server ports.
    pub megaflows: [Option<f64>; 2],
    pub check: Option<Check>,
}

impl Results {
    pub fn compilation(&self, shape: Shape, pods: usize) -> Option<&Compilation> {
        self.compilations.iter().find(|found| (found.shape, found.pods) == (shape, pods))
    }

    pub fn comparison(&self, shape: Shape) -> Option<&Comparison> {
        self.comparisons.iter().find(|found| found.shape == shape)
    }
}

pub fn print(results: &Results) {
    let rows = Vec::from_iter(results.compilations.iter().map(|run| {
        let (pods, flows) = (count(run.pods as f64), count(run.flows));
        [name(run.shape), pods, memory(run.input), flows, time(run.time), memory(run.memory)]
    }));
    let header = ["Workload", "Pods", "JSON", "Flows", "Time", "Peak memory"];
    table("`tenantflow compile`, whole process", header, &rows);

    let pods = count(results.pods as f64);
    let rows = Vec::from_iter(
        results.comparisons.iter().flat_map(|compared| installation(results, compared)),
    );
    let header = ["Workload", "Measure", "tenantflow", "OVN", "OVN ÷ tenantflow"];
    table(&format!("In a switch, {pods} pods"), header, &rows);

    let rows = Vec::from_iter(results.comparisons.iter().flat_map(first_packets));
    let header = [
        "Workload",
        "Connections",
        "tenantflow",
        "OVN",
        "OVN ÷ tenantflow",
        "Upcalls",
        "Delivered",
    ];
    table(&format!("A connection's first packet, {pods} pods"), header, &rows);
}

pub fn name(shape: Shape) -> String {
    format!("`{}`", shape.name())
}

fn installation(results: &Results, comparison: &Comparison) -> Vec<[String; 5]> {
    let Comparison { shape, ours, ovn, .. } = comparison;
    let compilation = results.compilation(*shape, size(*shape, results.pods));
    let mut rows = Vec::new();
    let mut row = |measure: &str, show: fn(f64) -> String, ours: Option<f64>, ovn: Option<f64>| {
        let [shown, ovn_shown] = [ours, ovn].map(|value| value.map_or(ABSENT.into(), show));
        rows.push([name(*shape), measure.into(), shown, ovn_shown, ratio(ours, ovn)]);
    };
    let theirs = ovn.as_ref().map(|ovn| &ovn.installation);
    row("Flows", count, Some(ours.flows), theirs.map(|ovn| ovn.flows));
    row("Cold start", time, Some(ours.time), theirs.map(|ovn| ovn.time));
    row("Remote pod in force", time, Some(ours.pod_time), theirs.map(|ovn| ovn.pod_time));
    row("Flows for that pod", number, Some(ours.pod_flows), theirs.map(|ovn| ovn.pod_flows));
    let control_plane = ovn.as_ref().map(|ovn| ovn.memory);
    row("Control plane's memory", memory, compilation.map(|run| run.memory), control_plane);
    row("Switch's memory", memory, Some(ours.switch_memory), theirs.map(|ovn| ovn.switch_memory));
    let [ours, ovn] = comparison.megaflows;
    row(&format!("Megaflows for {} server ports", crate::megaflows::PORTS), count, ours, ovn);
    rows.retain(|[_, _, ours, ovn, _]| ours != ABSENT || ovn != ABSENT);
    rows
}

fn first_packets(comparison: &Comparison) -> Vec<[String; 7]> {
    let costs = comparison.our_packets.iter().flatten().zip(Mix::ALL).enumerate();
    let rows = costs.map(|(index, (ours, mix))| {
        let ovn = comparison.ovn_packets.as_ref().map(|costs| &costs[index]);
        let cost = |cost: &Cost| format!("{} ({} cycles)", time(cost.seconds), count(cost.cycles));
        let both = |show: fn(&Cost) -> String| {
            Vec::from_iter([ours].into_iter().chain(ovn).map(show)).join(" and ")
        };
        [
            name(comparison.shape),
            mix.name().into(),
            cost(ours),
            ovn.map_or(ABSENT.into(), cost),
            ratio(Some(ours.cycles), ovn.map(|ovn| ovn.cycles)),
            both(|cost| number(cost.upcalls)),
            both(|cost| format!("{:.0}%", 100.0 * cost.delivered)),
        ]
    });
    rows.collect()
}

fn ratio(ours: Option<f64>, ovn: Option<f64>) -> String {
    let both = ours.filter(|&ours| ours > 0.0).zip(ovn);
    both.map_or(ABSENT.into(), |(ours, ovn)| number(ovn / ours))
}
