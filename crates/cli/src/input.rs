//! This module reads the files and the cluster that the command line names, and reports their faults. A cluster
//! that it returns has at least one object. It has no error either, unless `--keep-going` is given,
//! and then each broken object is in the form that fails closed.

use std::fs::File;
use std::io::{self, Read};
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tenantflow::model::read::{Manifests, Reader};
use tenantflow::model::{Cluster, Code, Diagnostic};

use crate::args::Input;
use crate::diagnostics::Reporter;
use crate::live::objects;
use crate::progress::Progress;
use crate::{Refusal, kustomize};

/// What diagnostics call standard input.
pub const STDIN: &str = "<stdin>";

/// The most bytes in a ports, layout or `.expect` file.
const SMALL_FILE: u64 = 256 << 20;

/// A value that is never freed, because dropping 150,000 pods takes longer than exiting does.
pub type Kept<T = Cluster> = ManuallyDrop<T>;

/// What the manifests are read for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Flows,
    /// A report also reads Services, and workloads that stand for their pods.
    Report,
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Refuses to give standard input to more than one of `paths`.
pub fn share_stdin<'a>(
    paths: impl IntoIterator<Item = &'a PathBuf>,
    reporter: &mut Reporter,
) -> Result<(), Refusal> {
    if paths.into_iter().filter(|path| is_stdin(path)).count() > 1 {
        return Err(reporter.usage("`-` is given twice, but standard input can be read only once"));
    }
    Ok(())
}

pub fn now(input: &Input) -> SystemTime {
    input.reading.now.unwrap_or_else(SystemTime::now)
}

/// Reads the manifests and reports their faults. Errors stop it, unless `--keep-going` covers them.
pub fn cluster(input: &Input, reporter: &mut Reporter) -> Result<Kept, Refusal> {
    cluster_but(input, reporter, |_| false)
}

/// Like [`cluster`], but leaves out the diagnostics that are `expected`.
pub fn cluster_but(
    input: &Input,
    reporter: &mut Reporter,
    expected: impl Fn(&Diagnostic) -> bool,
) -> Result<Kept, Refusal> {
    read(input, Purpose::Flows, reporter, expected).map(|manifests| Kept::new(manifests.cluster))
}

/// Like [`cluster`], with all else that was read.
pub fn manifests(input: &Input, reporter: &mut Reporter) -> Result<Kept<Manifests>, Refusal> {
    read(input, Purpose::Flows, reporter, |_| false).map(ManuallyDrop::new)
}

/// Reads the manifests for a report, in which a workload stands for the pods that it would start.
pub fn for_report(input: &Input, reporter: &mut Reporter) -> Result<Kept<Manifests>, Refusal> {
    read(input, Purpose::Report, reporter, |_| false).map(ManuallyDrop::new)
}

fn read(
    input: &Input,
    purpose: Purpose,
    reporter: &mut Reporter,
    expected: impl Fn(&Diagnostic) -> bool,
) -> Result<Manifests, Refusal> {
    finish(input, start(input, purpose, reporter)?, purpose, reporter, expected)
}

/// A reader that has read nothing yet.
pub fn reader(input: &Input) -> Reader {
    let mut reader = Reader::default();
    reader.add_pod_cidrs(input.reading.pod_cidrs.iter().copied());
    reader.set_now(now(input));
    let of_context = || input.live.is_used().then(|| input.live.namespace()).flatten();
    if let Some(namespace) = input.reading.namespace.clone().or_else(of_context) {
        reader.set_default_namespace(namespace);
    }
    reader
}

/// A reader that has read all that `input` names.
pub fn start(input: &Input, purpose: Purpose, reporter: &mut Reporter) -> Result<Reader, Refusal> {
    share_stdin(&input.paths, reporter)?;
    let mut reader = reader(input);
    if input.live.is_used() {
        let list = || objects::read(&input.live, purpose == Purpose::Report, &mut reader);
        Progress::during("listing the cluster", list)
            .map_err(|failure| failure.report(reporter))?;
    }
    add(&mut reader, &input.kustomize, &input.paths, reporter)?;
    Ok(reader)
}

/// Reads what Kustomize builds from some folders, and then some paths.
pub fn add(
    reader: &mut Reader,
    kustomize: &[PathBuf],
    paths: &[PathBuf],
    reporter: &mut Reporter,
) -> Result<(), Refusal> {
    for folder in kustomize {
        let built = Progress::during("building with Kustomize", || kustomize::build(folder))
            .map_err(|error| reporter.refuse(*error))?;
        let name = format!("<kustomize {}>", folder.display());
        reader.read(&name, &built);
        reporter.remember(&name, 1, built);
    }
    Progress::during("reading the manifests", || {
        for path in paths {
            // What cannot be read again is copied, for the snippets of diagnostics.
            let once = is_stdin(path) || path.exists() && !path.is_file() && !path.is_dir();
            match once.then(|| open(path)) {
                Some(Ok(stream)) => {
                    let mut tee = Tee { stream, copy: Vec::new() };
                    reader.read_stream(&name(path), &mut tee);
                    reporter.remember(&name(path), 1, tee.copy);
                }
                _ => reader.read_path(path),
            }
        }
    });
    Ok(())
}

/// Puts the objects together, and reports the faults that are not `expected`.
pub fn finish(
    input: &Input,
    reader: Reader,
    purpose: Purpose,
    reporter: &mut Reporter,
    expected: impl Fn(&Diagnostic) -> bool,
) -> Result<Manifests, Refusal> {
    let mut manifests = Progress::during("validating", || match purpose {
        Purpose::Flows => reader.finish(),
        Purpose::Report => reader.finish_for_reports(),
    });
    manifests.diagnostics.retain(|diagnostic| !expected(diagnostic));
    admit(input, std::mem::take(&mut manifests.diagnostics), reporter)?;
    if manifests.cluster.objects().len() == 0 {
        let error = Diagnostic::error(Code::NoObjects, "the input has no objects");
        let help = "give namespaces, pods, nodes or policies, in .yaml, .yml or .json files";
        return Err(reporter.refuse(error.with_help(help)));
    }
    Ok(manifests)
}

/// Reports a reader's diagnostics, and refuses if there is an error that `--keep-going` does not cover.
pub fn admit(
    input: &Input,
    found: Vec<Diagnostic>,
    reporter: &mut Reporter,
) -> Result<(), Refusal> {
    // It cannot cover a file that was not read at all: nobody knows what that would deny.
    let is_unread =
        |found: &Diagnostic| found.is_error() && found.position.is_none() && found.object.is_none();
    let contained = input.reading.keep_going && !found.iter().any(is_unread);
    reporter.admit(found, contained)
}

/// Moves every pod to `node`, so that a compile for that node has every rule that governs a pod.
pub fn move_pods_to(node: &str, cluster: &mut Cluster) {
    let moved = cluster.pods().map(|pod| pod.clone().running(node, pod.addresses.clone()));
    cluster.extend(Vec::from_iter(moved));
}

/// The name and bytes of a ports, layout or `.expect` file.
pub fn file(path: &Path, reporter: &mut Reporter) -> Result<(String, Vec<u8>), Refusal> {
    let name = name(path);
    let mut bytes = Vec::new();
    let read = open(path).and_then(|file| file.take(SMALL_FILE + 1).read_to_end(&mut bytes));
    let cause = match read {
        Ok(size) if size as u64 <= SMALL_FILE => {
            reporter.remember(&name, 1, bytes.clone());
            return Ok((name, bytes));
        }
        Ok(_) => format!("it is larger than the limit of {SMALL_FILE} bytes"),
        Err(error) => error.to_string(),
    };
    Err(reporter.refuse(Diagnostic::error(Code::Io, format!("cannot read {name}: {cause}"))))
}

fn name(path: &Path) -> String {
    if is_stdin(path) { STDIN.to_owned() } else { path.to_string_lossy().into_owned() }
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// Keeps a copy of what is read.
pub struct Tee<R> {
    pub stream: R,
    pub copy: Vec<u8>,
}

impl<R: Read> Read for Tee<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        self.copy.extend_from_slice(&buffer[..length]);
        Ok(length)
    }
}
