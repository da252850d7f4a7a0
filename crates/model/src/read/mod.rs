//! Reads Kubernetes manifests into a [`Cluster`].
//!
//! Reading never fails as a whole. Every fault becomes a [`Diagnostic`], and what could not be
//! understood stays in the cluster in a form that fails closed.
//!
//! ```
//! use tenantflow_model::read::Reader;
//!
//! let mut reader = Reader::default();
//! reader.read("web.yaml", b"
//! apiVersion: networking.k8s.io/v1
//! kind: NetworkPolicy
//! metadata: {name: web, namespace: shop}
//! spec: {podSelecter: {matchLabels: {app: web}}}
//! ");
//! let manifests = reader.finish();
//! assert_eq!(
//!     manifests.diagnostics[0].to_string(),
//!     "web.yaml:5:8: NetworkPolicy shop/web: spec.podSelecter: unknown field \
//!      (did you mean `podSelector`?)"
//! );
//! assert!(manifests.cluster.network_policies().all(|policy| policy.unreadable));
//! ```

mod collect;
mod copies;
mod extras;
mod serde_formats;
mod watch;
mod workloads;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::time::SystemTime;

use collect::{Collector, Extras};
pub use extras::ClusterService;
use extras::Extra;
pub use tenantflow_manifest::decode_text;
use tenantflow_manifest::parse::{Builder, json, yaml};
use tenantflow_manifest::{Input, files, limits};
pub use watch::{WatchChange, WatchEvent, watch_event};

use crate::{Cidr, Cluster, Diagnostic, Object, ObjectKey, Quarantine};

/// What was read.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Manifests {
    /// The objects. Those with errors are in the form that fails closed.
    pub cluster: Cluster,
    /// The faults of each file in turn, then those of the cluster as a whole.
    pub diagnostics: Vec<Diagnostic>,
    /// The Services, after [`Reader::finish_for_reports`].
    pub services: Vec<ClusterService>,
    /// The pods that it added.
    pub stand_ins: Vec<ObjectKey>,
    /// Whether it found no running pod, and so gave each Pod an address too.
    pub is_repository: bool,
    /// The codes in each object's annotation `tenantflow.dev/ignore`, which silence lints.
    pub ignored: Vec<(ObjectKey, String)>,
}

impl Manifests {
    /// Whether any diagnostic is an error.
    pub fn has_errors(&self) -> bool {
        self.diagnostics.iter().any(Diagnostic::is_error)
    }
}

/// Gathers the manifests of any number of files. Their order does not change the cluster.
#[derive(Debug)]
pub struct Reader {
    size_limit: u64,
    #[expect(clippy::vec_box, reason = "each is freed as it moves into the cluster")]
    objects: Vec<Box<Object>>,
    pod_cidrs: Vec<Cidr>,
    now: Option<SystemTime>,
    diagnostics: Vec<Diagnostic>,
    extras: Extras,
}

/// What becomes of text that holds no document.
#[derive(Clone, Copy, PartialEq)]
enum Empty {
    Refused,
    /// For the files of a folder, which no one has named.
    Skipped,
}

impl Default for Reader {
    fn default() -> Self {
        Self::with_size_limit(limits::INPUT_BYTES)
    }
}

impl Reader {
    /// A reader that refuses a file or stream of more than `bytes`. The default is 8 GiB.
    pub fn with_size_limit(bytes: u64) -> Self {
        let (objects, pod_cidrs, now, diagnostics, extras) = Default::default();
        Self { size_limit: bytes, objects, pod_cidrs, now, diagnostics, extras }
    }

    /// Reads YAML or JSON. Diagnostics call it `name`.
    ///
    /// Text that holds no document is an error, as that is what a failed export leaves. An empty
    /// `List` is fine.
    pub fn read(&mut self, name: &str, bytes: &[u8]) {
        self.read_text(name, Ok(bytes), Empty::Refused);
    }

    /// Reads a file, or the `.yaml`, `.yml` and `.json` files under a folder, in name order.
    ///
    /// Hidden entries are skipped. Symbolic links are followed, and each folder is read once. A file
    /// that holds no document is an error if `path` names it, and is skipped in a folder.
    pub fn read_path(&mut self, path: &Path) {
        if !path.is_dir() {
            return self.read_file(path, Empty::Refused);
        }
        for found in files::under(path) {
            match found {
                Ok(file) => self.read_file(&file, Empty::Skipped),
                Err(error) => self.diagnostics.push(error),
            }
        }
    }

    /// Reads `stream` to its end, or to the size limit. Diagnostics call it `name`.
    pub fn read_stream(&mut self, name: &str, stream: impl Read) {
        self.read_text(name, files::load_stream(name, stream, self.size_limit), Empty::Refused);
    }

    fn read_file(&mut self, path: &Path, empty: Empty) {
        self.read_text(&path.to_string_lossy(), files::load_file(path, self.size_limit), empty);
    }

    fn read_text(
        &mut self,
        name: &str,
        loaded: Result<impl AsRef<[u8]>, Box<Diagnostic>>,
        empty: Empty,
    ) {
        let bytes = match &loaded {
            Ok(bytes) => bytes.as_ref(),
            Err(error) => return self.diagnostics.push((**error).clone()),
        };
        if let Err(error) = files::check_size(name, bytes.len() as u64, self.size_limit) {
            return self.diagnostics.push(*error);
        }
        let input = Input::new(name, 1, bytes);
        self.diagnostics.extend(input.encoding_error());
        let found = parse(&input);
        if empty == Empty::Refused && !found.has_document && found.findings.list.is_empty() {
            let error = Diagnostic::error("empty-file", format!("{name} holds no document"));
            let help = "if an export wrote it, that failed; to give no objects, use an empty List";
            self.diagnostics.push(error.with_help(help));
        }
        self.take(found);
    }

    /// Adds to the cluster's [pod ranges](Cluster::pod_cidrs), before the objects are held against them.
    pub fn add_pod_cidrs(&mut self, cidrs: impl IntoIterator<Item = Cidr>) {
        self.pod_cidrs.extend(cidrs);
    }

    /// Sets the cluster's [time](Cluster::now), likewise.
    pub fn set_now(&mut self, now: SystemTime) {
        self.now = Some(now);
    }

    fn take(&mut self, mut found: Collector<'_>) {
        self.objects.append(&mut found.objects);
        self.pod_cidrs.append(&mut found.pod_cidrs);
        self.diagnostics.append(&mut found.findings.list);
        self.extras.list.append(&mut found.extras.list);
        self.extras.ignored.append(&mut found.extras.ignored);
        self.extras.diagnostics.append(&mut found.extras.diagnostics);
    }

    /// Puts the objects together, and adds what [`Cluster::validate`] finds.
    pub fn finish(self) -> Manifests {
        self.assemble(false)
    }

    /// The same, with Services, and with pods that stand in for each Deployment, StatefulSet, DaemonSet,
    /// Job and CronJob that has none running. Their addresses are made up, so never install flows for them.
    pub fn finish_for_reports(self) -> Manifests {
        self.assemble(true)
    }

    fn assemble(self, for_reports: bool) -> Manifests {
        let Self { objects, pod_cidrs, now, mut diagnostics, extras, .. } = self;
        let mut cluster = Cluster::default();
        cluster.set_pod_cidrs(pod_cidrs);
        cluster.set_now(now);
        let mut repeated: BTreeMap<ObjectKey, Vec<Object>> = BTreeMap::new();
        let mut quarantines = Vec::new();
        for object in objects {
            quarantines.extend(Quarantine::of(&object));
            if let Some(earlier) = cluster.insert(*object) {
                repeated.entry(earlier.key()).or_default().push(earlier);
            }
        }
        for (key, earlier) in repeated {
            if let Some(last) = cluster.remove(&key) {
                let object = copies::reconcile(last, earlier, &mut diagnostics);
                quarantines.extend(Quarantine::of(&object));
                cluster.insert(object);
            }
        }
        let (mut services, mut workloads, mut stand_ins, mut is_live) =
            (Vec::new(), Vec::new(), Vec::new(), true);
        if for_reports {
            diagnostics.extend(extras.diagnostics);
            for extra in extras.list {
                match extra {
                    Extra::Service(service) => services.push(service),
                    Extra::Workload(workload) => {
                        quarantines.extend(Quarantine::of(&workload.template.clone().into()));
                        workloads.push(workload);
                    }
                }
            }
            (stand_ins, is_live) = workloads::stand_in(&mut cluster, workloads, &mut diagnostics);
        }
        quarantines.sort();
        quarantines.dedup();
        cluster.extend(quarantines.into_iter().map(Quarantine::policy));
        diagnostics.extend(cluster.validate());
        Manifests {
            cluster,
            diagnostics,
            services,
            stand_ins,
            is_repository: !is_live,
            ignored: extras.ignored,
        }
    }
}

/// Reads the text as JSON where it is that, for speed, and otherwise as YAML.
fn parse<'i>(input: &'i Input<'i>) -> Collector<'i> {
    let text = &*input.text;
    let as_yaml =
        || Collector::run(input, |found| yaml::parse(text, &mut Builder::streaming(found)));
    if !json::may_be(text) {
        return as_yaml();
    }
    let json = Collector::run(input, |found| json::parse(text, &mut Builder::streaming(found)));
    // What is JSON right up to its end is JSON, even if it ends too soon.
    if json.first_break.is_none_or(|offset| offset == text.len()) {
        return json;
    }
    let yaml = as_yaml();
    let progress = |found: &Collector<'_>| {
        (found.first_break.is_none(), found.objects.len(), found.first_break)
    };
    if progress(&yaml) > progress(&json) { yaml } else { json }
}
