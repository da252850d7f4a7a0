//! `tenantflow allocate`.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;
use tenantflow::model::provider::Topology;
use tenantflow::model::read::Reader;
use tenantflow::model::{Cluster, Diagnostic, Object, provider};

use crate::args::{Allocate, Input};
use crate::diagnostics::Reporter;
use crate::{Answer, Refusal, input, output};

pub fn run(args: &Allocate, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    // An empty file, as `mktemp` makes, has no earlier allocations.
    let is_blank = |path: &Path| fs::read(path).is_ok_and(|bytes| bytes.trim_ascii().is_empty());
    let earlier = args.write.as_ref().filter(|path| path.exists() && !is_blank(path));
    let mut result =
        earlier.map(|path| routers_in(path, reporter)).transpose()?.unwrap_or_default();
    let paths = args.input.paths.iter().chain(earlier).cloned().collect();
    let input = Input { paths, ..args.input.clone() };
    let mut cluster = input::cluster_but(&input, reporter, |it| it.code == "unallocated")?;

    let holders = |cluster: &Cluster| {
        let all = cluster.allocation_records().flat_map(|it| &it.allocations);
        BTreeSet::from_iter(all.map(|it| (it.holder.clone(), it.interface.clone())))
    };
    let (before, contained) = (holders(&cluster), Topology::new(&cluster).diagnostics);
    let is_read_whole = reporter.counts().0 <= contained.iter().filter(|it| it.is_error()).count();

    for tenant in &args.tenants {
        let allocated = provider::auto_allocate(&cluster, tenant);
        let Some(router) = allocated.router.map(Object::from) else { continue };
        let own = allocated.diagnostics.into_iter().filter(|it| it.object == Some(router.key()));
        reporter.admit(own.collect(), input.reading.keep_going)?;
        cluster.extend(allocated.records);
        cluster.insert(router.clone());
        result.insert(router);
    }
    result.extend(provider::allocate(&cluster).records);
    for (holder, _) in before.difference(&holders(&result)) {
        // A file that was left out, or broke off, looks just the same.
        if !args.prune || !is_read_whole {
            let error = Diagnostic::error("usage", format!("{holder} would lose its addresses"));
            return Err(reporter.refuse(
                error.with_help("if it has gone, give --prune, and input that can all be read"),
            ));
        }
        reporter.note(format_args!("freed: {holder}"));
    }
    let text = format!("{:#}\n", json!(result));
    match &args.write {
        Some(path) => replace(path, &text).map_err(|cause| {
            reporter.refuse(Diagnostic::error(
                "io",
                format!("cannot write {}: {cause}", path.display()),
            ))
        })?,
        None => _ = output::print(reporter, |out| out.write_all(text.as_bytes()))?,
    }
    Ok(Answer::Yes)
}

/// Refuses a file that holds anything which rewriting it would lose.
fn routers_in(path: &Path, reporter: &mut Reporter) -> Result<Cluster, Refusal> {
    let (name, bytes) = input::file(path, reporter)?;
    let mut reader = Reader::default();
    reader.read(&name, &bytes);
    let cluster = reader.finish().cluster;
    let items = serde_json::from_slice::<serde_json::Value>(&bytes)
        .ok()
        .and_then(|it| Some(it["items"].as_array()?.len()));
    let ours = cluster.routers().count() + cluster.allocation_records().count();
    if items != Some(ours) {
        let error = Diagnostic::error(
            "usage",
            format!("{name} holds more than `allocate` wrote, which would be lost"),
        );
        return Err(reporter.refuse(error.with_help("give --write a file of its own")));
    }
    Ok(cluster.routers().cloned().collect())
}

/// By a rename, so that a failure leaves the earlier allocations whole.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or(path.to_owned());
    let new = path.with_added_extension("new");
    let mut file = fs::File::create(&new)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(new, path)
}
