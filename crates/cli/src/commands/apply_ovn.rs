//! `tenantflow apply --ovn-nb` makes an OVN northbound database match the manifests. It writes the
//! difference in one transaction, and warns of settings in the database that would defeat policy.

use std::io::{self, Write};

use serde_json::{Map, Value, json};
use tenantflow::backend::ovn::{Description, Edit, Error, Northbound, Options, Verb};
use tenantflow::backend::{Applied, Backend};
use tenantflow::compile::flow::Meter;
use tenantflow::compile::ovn::{Planner, Settings};
use tenantflow::model::{Cluster, Code, Diagnostic};
use tenantflow_report::text::{Escaped, count};

use crate::args::{Apply, Format};
use crate::diagnostics::{self, Reporter};
use crate::input::{self, Kept};
use crate::output::{self, Out};
use crate::progress::Progress;
use crate::{Answer, Refusal, bridge, node_name};

pub fn run(args: &Apply, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    bridge::runtime(reporter)?.block_on(apply(args, reporter))
}

async fn apply(args: &Apply, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let progress = Progress::start("reading the manifests");
    let keep_going = args.flags.input.reading.keep_going;
    let cluster = input::cluster(&args.flags.input, reporter)?;
    let mut settings = settings(args, &cluster).map_err(|error| reporter.refuse(*error))?;

    progress.phase(|| "reading the northbound database".to_owned());
    let remotes = args.ovn.ovn_nb.iter().map(|remote| args.target.secured(remote.clone()));
    let mut options = Options::new(remotes, &settings);
    options.timeout = args.target.timeout;
    options.wait = args.ovn.wait;
    options.accepts_bypasses = keep_going;
    let mut northbound = Northbound::new(options);
    let described = northbound.describe().await;
    let database = described.map_err(|error| reporter.fail(bridge::diagnostic(error)))?;
    database.fit(&mut settings);
    reporter.report(hazards(args, &database));

    progress.phase(|| "planning".to_owned());
    let planner = Planner::new(Kept::into_inner(cluster), settings);
    let planner =
        Kept::new(planner.map_err(|error| reporter.refuse(diagnostics::failure(&error)))?);
    reporter.admit(diagnostics::unreported(planner.diagnostics()), keep_going)?;
    reporter.report(diagnostics::expiry(planner.next_change()));
    reporter.admit(planner.check_ports(&database.ports), keep_going)?;

    progress.phase(|| "waiting for OVN".to_owned());
    let plan = planner.plan();
    let outcome = match args.dry_run {
        true => northbound.difference(plan).await.map(|edits| (edits[..].into(), Some(edits))),
        false => northbound.sync(plan).await.map(|applied| (applied, None)),
    };
    // The backend retries in the background for as long as it lives.
    drop((northbound, progress));
    let (applied, edits) = outcome.map_err(|error| reporter.fail(failure(&error)))?;
    let rows = plan.rows().filter(|(_, row)| !row.is_foreign()).count();
    output::print(reporter, |out| write(out, args.report.format, rows, applied, edits.as_deref()))?;
    if applied.lagging {
        let error =
            bridge::diagnostic("the database has the change, but not every chassis has yet");
        let help =
            "check that ovn-northd runs; `ovn-sbctl list Chassis_Private` has each one's nb_cfg";
        return Err(reporter.fail(error.with_help(help)));
    }
    Ok(Answer::Yes)
}

fn failure(error: &Error) -> Diagnostic {
    let failure = bridge::diagnostic(error);
    if matches!(error, Error::Bypassed(_)) {
        return failure.with_help("remove it; --keep-going makes this a warning");
    }
    failure
}

fn settings(args: &Apply, cluster: &Cluster) -> Result<Settings, Box<Diagnostic>> {
    let (ovn, switch) = (&args.ovn, &args.flags.switch);
    let mut settings = args.rows.settings();
    for node in ovn.zone.iter().chain(&switch.node) {
        settings.zone.get_or_insert_default().insert(node_name::choose(cluster, Some(node))?);
    }
    settings.chassis_name = ovn.chassis_name.clone().unwrap_or(settings.chassis_name);
    settings.log_rate = switch.log_denials.map(|rate| rate.unwrap_or(Meter::default().rate));
    settings.check().map_err(|error| diagnostics::failure(&error))?;
    Ok(settings)
}

fn hazards(args: &Apply, database: &Description) -> Vec<Diagnostic> {
    let mut found = database.hazards.clone();
    if !database.has_tiers && args.rows.has_tiers() {
        let message =
            "this version of OVN has no tiers, so priorities alone order our ACLs and yours";
        found.push(Diagnostic::warning(Code::NoTiers, message));
    }
    found
}

fn write(
    out: &mut Out,
    format: Format,
    rows: usize,
    applied: Applied,
    edits: Option<&[Edit]>,
) -> io::Result<()> {
    let Applied { written, deleted, .. } = applied;
    if format == Format::Json {
        let difference = edits.map(|edits| Value::from_iter(edits.iter().map(edit_json)));
        let result =
            json!({"rows": rows, "written": written, "deleted": deleted, "difference": difference});
        return output::write_json(out, &result);
    }
    let rows = count(rows, "row");
    let Some(edits) = edits else {
        return writeln!(out, "OVN: {rows}, {written} written, {deleted} deleted");
    };
    edits.iter().try_for_each(|edit| writeln!(out, "{}", Escaped(edit)))?;
    writeln!(out, "OVN: {rows}, {written} to write, {deleted} to delete")
}

fn edit_json(edit: &Edit) -> Value {
    let operation = match edit.verb {
        Verb::Insert => "insert",
        Verb::Update => "update",
        Verb::Delete => "delete",
    };
    let columns = edit.columns.iter().map(|(name, value)| ((*name).to_owned(), json!(value)));
    json!({
        "operation": operation, "table": edit.key.table.name(), "id": edit.key.id,
        "origin": edit.origin, "columns": Map::from_iter(columns),
    })
}
