//! This module holds the results against the project's targets. A target that this run did not
//! measure has no row.

use tenantflow_testkit::workload::Shape;

use crate::analysis::Growth;
use crate::markdown::{count, memory, table, time};
use crate::planned::Planned;
use crate::report::{Comparison, Results, name};
use crate::traffic::Mix;

/// The sizes for which the targets are set.
pub const PODS: usize = 10_000;
pub const MANY_PODS: usize = 150_000;

#[derive(Default)]
struct Rows(Vec<[String; 4]>);

impl Rows {
    fn add(&mut self, target: &str, limit: String, measured: String, met: bool) {
        self.0.push([
            target.into(),
            limit,
            measured,
            if met { "met" } else { "**missed**" }.into(),
        ]);
    }

    fn at_most(&mut self, target: &str, show: fn(f64) -> String, limit: f64, measured: f64) {
        self.add(target, show(limit), show(measured), measured <= limit);
    }
}

pub fn print(results: &Results) {
    if results.pods != PODS {
        println!("The targets are set for {} pods, so none is judged.\n", count(PODS as f64));
        return;
    }
    let mut rows = Rows::default();
    compile(&mut rows, results);
    for comparison in &results.comparisons {
        installation(&mut rows, comparison);
    }
    for comparison in &results.comparisons {
        first_packet(&mut rows, comparison);
    }
    largest(&mut rows, results);
    for Growth { report, shape, factors } in &results.growth {
        for (what, &factor) in ["time", "memory"].iter().zip(factors) {
            let target = format!("`{report}` on ten times {}: {what}", name(*shape));
            rows.at_most(&target, |factor| format!("{factor:.1} times"), 15.0, factor);
        }
    }
    for planned in &results.plans {
        plan(&mut rows, planned);
    }
    table("Targets", ["Target", "Limit", "Measured", "Result"], &rows.0);
}

fn compile(rows: &mut Rows, results: &Results) {
    let small = results.compilation(Shape::Mixed, PODS);
    if let Some(small) = small {
        if let Some(ovn) = results.comparison(Shape::Mixed).and_then(|mixed| mixed.ovn.as_ref()) {
            let target = "Compile `mixed` in 1/200 of OVN's cold start";
            rows.at_most(target, time, ovn.installation.time / 200.0, small.time);
        }
        rows.at_most("Compile `mixed`: memory", memory, 50.0, small.memory);
    }
    if let Some(large) = results.compilation(Shape::Mixed, MANY_PODS) {
        let target = format!("Compile `mixed` at {} pods", count(MANY_PODS as f64));
        if let Some(small) = small {
            rows.at_most(
                &format!("{target} in 20 times as long"),
                time,
                20.0 * small.time,
                large.time,
            );
        }
        rows.at_most(&format!("{target}: memory"), memory, 500.0, large.memory);
    }
}

fn installation(rows: &mut Rows, Comparison { shape, ours, ovn, megaflows, .. }: &Comparison) {
    // The most flows, and the part of OVN's cold start.
    let (flows, factor) = match shape {
        Shape::Tenants => (12_477.0, 8.0),
        Shape::Apps => (6839.0, 5.0),
        Shape::Admin => (14_909.0, 60.0),
        Shape::Mixed => (17_180.0, 60.0),
        Shape::Burner => (8000.0, 40.0),
        Shape::BurnerEgress => {
            return rows.at_most("Flows on `burner-egress`", count, 25_000.0, ours.flows);
        }
        Shape::Largest => return,
    };
    rows.at_most(&format!("Flows on {}", name(*shape)), count, flows, ours.flows);
    if let [Some(megaflows), _] = *megaflows {
        rows.at_most("Megaflows for many server ports", count, 35.0, megaflows);
    }
    let Some(ovn) = ovn.as_ref().map(|ovn| &ovn.installation) else { return };
    let target = format!("Cold start on {}: 1/{factor} of OVN's", name(*shape));
    rows.at_most(&target, time, ovn.time / factor, ours.time);
    // On these, OVN has few flows to add, or none.
    if ![Shape::Apps, Shape::Burner].contains(shape) {
        let target = format!("Remote pod in force on {}: 1/10 of OVN's", name(*shape));
        rows.at_most(&target, time, ovn.pod_time / 10.0, ours.pod_time);
    }
}

fn first_packet(rows: &mut Rows, comparison: &Comparison) {
    let (Some(ours), Some(ovn)) = (&comparison.our_packets, &comparison.ovn_packets) else {
        return;
    };
    let (share, words) = match comparison.shape {
        Shape::Admin | Shape::Mixed | Shape::Burner | Shape::BurnerEgress => (0.5, "half of OVN's"),
        Shape::Tenants | Shape::Apps | Shape::Largest => (1.0, "no more than OVN's"),
    };
    for ((mix, ours), ovn) in Mix::ALL.into_iter().zip(ours).zip(ovn) {
        let target = format!("First packet on {}, {}: {words}", name(comparison.shape), mix.name());
        let cycles = |cycles| format!("{} cycles", count(cycles));
        rows.at_most(&target, cycles, share * ovn.cycles, ours.cycles);
    }
}

fn largest(rows: &mut Rows, results: &Results) {
    if let Some(run) = results.compilation(Shape::Largest, PODS) {
        rows.at_most("Compile `largest`", time, 5.0, run.time);
    }
    if let Some(check) = results.comparison(Shape::Largest).and_then(|found| found.check.as_ref()) {
        let measured = format!(
            "{} wrong of {} allowed and {} denied; {} policy sides not reached",
            check.wrong,
            count(check.allowed as f64),
            count(check.denied as f64),
            check.unreached
        );
        let met = check.wrong == 0 && check.unreached == 0;
        rows.add("`largest` loads and decides rightly", "no wrong packet".into(), measured, met);
    }
}

fn plan(rows: &mut Rows, Planned { shape, baseline, ours, planning: [few, many], .. }: &Planned) {
    let on = |target: &str| format!("Our plan for {} in OVN: {target}", name(*shape));
    rows.at_most(&on("planning a remote pod"), time, 100e-6, *few);
    rows.at_most(&on("twice that with many pods"), time, 2.0 * few, *many);
    rows.at_most(
        &on("in force in 1.5 times the baseline's time"),
        time,
        1.5 * baseline.pod_time,
        ours.pod_time,
    );
    rows.at_most(&on("1.1 times its cold start"), time, 1.1 * baseline.cold_start, ours.cold_start);
    rows.at_most(&on("1.1 times its flows"), count, 1.1 * baseline.flows, ours.flows);
}
