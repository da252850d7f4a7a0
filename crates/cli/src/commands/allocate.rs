//! `tenantflow allocate` gives routers, floating addresses and attachments their addresses on
//! provider networks. It keeps every earlier allocation, and frees one only under `--prune`.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;
use tenantflow::model::provider::Topology;
use tenantflow::model::read::Reader;
use tenantflow::model::{Cluster, Code, Diagnostic, Object, provider};

use crate::args::{Allocate, Input};
use crate::diagnostics::Reporter;
use crate::{Answer, Refusal, input, output};

pub fn run(args: &Allocate, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let earlier = args.write.as_ref().filter(|path| path.exists());
    let routers = earlier.map(|path| routers_in(path, reporter)).transpose()?.flatten();
    let paths =
        args.input.paths.iter().chain(earlier.filter(|_| routers.is_some())).cloned().collect();
    let mut result = routers.unwrap_or_default();
    let input = Input { paths, ..args.input.clone() };
    let mut cluster =
        input::cluster_but(&input, reporter, |found| found.code == Code::Unallocated)?;

    let holders = |cluster: &Cluster| {
        let all = cluster.allocation_records().flat_map(|record| &record.allocations);
        BTreeSet::from_iter(all.map(|held| (held.holder.clone(), held.interface.clone())))
    };
    let before = holders(&cluster);
    let contained = Topology::new(&cluster).diagnostics.into_iter().filter(Diagnostic::is_error);
    let is_read_whole = reporter.errors <= contained.count();

    for tenant in &args.tenants {
        let allocated = provider::auto_allocate(&cluster, tenant);
        let Some(router) = allocated.router.map(Object::from) else { continue };
        let mut own = allocated.diagnostics;
        own.retain(|diagnostic| diagnostic.object == Some(router.key()));
        reporter.admit(own, input.reading.keep_going)?;
        cluster.extend(allocated.records);
        cluster.insert(router.clone());
        result.insert(router);
    }
    result.extend(provider::allocate(&cluster).records);
    for (holder, _) in before.difference(&holders(&result)) {
        // A manifest that was left out, or could not be read, looks just like a deleted one.
        if !args.prune || !is_read_whole {
            let error =
                Diagnostic::error(Code::Usage, format!("{holder} would lose its addresses"));
            let help = "if it has gone, give --prune, and input that can all be read";
            return Err(reporter.refuse(error.with_help(help)));
        }
        reporter.note(format_args!("freed: {holder}"));
    }
    let text = format!("{:#}\n", json!(result));
    match &args.write {
        Some(path) => replace(path, &text).map_err(|cause| {
            let message = format!("cannot write {}: {cause}", path.display());
            reporter.refuse(Diagnostic::error(Code::Io, message))
        })?,
        None => _ = output::print(reporter, |out| out.write_all(text.as_bytes()))?,
    }
    Ok(Answer::Yes)
}

/// The routers that an earlier run wrote, or `None` for an empty file such as `mktemp` makes.
///
/// The file is read alone here, to refuse one that holds anything which rewriting it would lose.
fn routers_in(path: &Path, reporter: &mut Reporter) -> Result<Option<Cluster>, Refusal> {
    let (name, bytes) = input::file(path, reporter)?;
    if bytes.trim_ascii().is_empty() {
        return Ok(None);
    }
    let mut reader = Reader::default();
    reader.read(&name, &bytes);
    let cluster = reader.finish().cluster;
    let list = serde_json::from_slice::<serde_json::Value>(&bytes).unwrap_or_default();
    let ours = cluster.routers().count() + cluster.allocation_records().count();
    if list["items"].as_array().map(Vec::len) != Some(ours) {
        let message = format!("{name} holds more than `allocate` wrote, which would be lost");
        let error = Diagnostic::error(Code::Usage, message);
        return Err(reporter.refuse(error.with_help("give --write a file of its own")));
    }
    Ok(Some(cluster.routers().cloned().collect()))
}

/// Replaces the file by a rename, so that a failure leaves the earlier allocations whole.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or(path.to_owned());
    let new = path.with_added_extension("new");
    let mut file = fs::File::create(&new)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(new, path)
}
