//! This module reads Kubernetes manifests into a [`Cluster`].
//!
//! Reading never fails as a whole. Every fault becomes a [`Diagnostic`], and what could not be
//! understood stays in the cluster in a form that fails closed.
//!
//! ```
//! use tenantflow_cluster::read::Reader;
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

mod apply;
mod collect;
mod copies;
mod custom;
mod kustomization;
mod reports;
mod repository;
mod serde_formats;
mod services;
mod snapshot;
mod watch;
mod workloads;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::time::SystemTime;

use apply::Stored;
use collect::{Collector, Decoded};
pub use custom::CustomResource;
use kustomization::Kustomizations;
pub use services::ClusterService;
pub use snapshot::Snapshot;
pub use tenantflow_manifest::decode_text;
use tenantflow_manifest::parse::{json, yaml};
use tenantflow_manifest::{DEFAULT_NAMESPACE, Input, files, limits};
pub use watch::{WatchChange, WatchEvent, watch_event};

use crate::{Cidr, Cluster, Code, Diagnostic, Object, ObjectKey, Quarantine};

/// What was read.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Manifests {
    /// The objects. Those with errors are in the form that fails closed.
    pub cluster: Cluster,
    /// The faults of each file in turn, then those of the cluster as a whole.
    pub diagnostics: Vec<Diagnostic>,
    /// One entry for each agent's snapshot in the input.
    pub snapshots: Vec<Snapshot>,
    /// The Services, after [`Reader::finish_for_reports`].
    pub services: Vec<ClusterService>,
    /// The objects of other products' kinds that are not named after a workload, after [`Reader::finish_for_reports`].
    pub custom_resources: Vec<CustomResource>,
    /// The pods that [`Reader::finish_for_reports`] added for workloads.
    pub stand_ins: Vec<ObjectKey>,
    /// Whether [`Reader::finish_for_reports`] found no running pod, and so gave each Pod an address too.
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
#[derive(Debug, Clone)]
pub struct Reader {
    size_limit: u64,
    default_namespace: String,
    decoded: Decoded,
    stored: Stored,
    /// The result so far, which has only the time and the diagnostics.
    manifests: Manifests,
}

/// How some text came to be read.
#[derive(PartialEq)]
enum Origin {
    /// The user named it, so it must hold manifests.
    Named,
    /// It is in a folder, which may also hold empty files and those of other tools.
    InFolder,
    /// The same, but Kustomize would leave it out. So it is this error if it has objects.
    Omitted(Box<Diagnostic>),
}

impl Default for Reader {
    fn default() -> Self {
        Self::with_size_limit(limits::INPUT_BYTES)
    }
}

impl Reader {
    /// A reader that refuses a file or stream of more than `bytes`. The default is 8 GiB.
    pub fn with_size_limit(bytes: u64) -> Self {
        Self {
            size_limit: bytes,
            default_namespace: DEFAULT_NAMESPACE.to_owned(),
            decoded: Decoded::default(),
            stored: Stored::default(),
            manifests: Manifests::default(),
        }
    }

    /// Reads YAML or JSON. Diagnostics call it `name`.
    ///
    /// Text that holds no document is an error, as that is what a failed export leaves. An empty
    /// `List` is fine.
    pub fn read(&mut self, name: &str, bytes: &[u8]) {
        self.read_text(name, bytes, Origin::Named);
    }

    /// Reads a list of objects that an API server holds. They get no positions.
    ///
    /// Whatever the other methods read is then applied to these objects, as `kubectl apply` would do it.
    pub fn read_stored(&mut self, bytes: &[u8]) {
        let input = Input::new("", 1, bytes);
        let Collector { decoded, diagnostics, .. } = parse(&input);
        self.stored.decoded.append(decoded);
        self.stored.diagnostics.extend(diagnostics.list);
    }

    /// Deletes each [stored](Self::read_stored) object and label that `previous` has read and this reader
    /// has not, as a deployment does that prunes. Returns the faults of what `previous` has read.
    pub fn prune(&mut self, previous: Self) -> Vec<Diagnostic> {
        self.stored.previous.append(previous.decoded);
        previous.manifests.diagnostics
    }

    /// Reads a file, or the `.yaml`, `.yml` and `.json` files under a folder, in name order.
    ///
    /// Hidden entries are skipped. Symbolic links are followed, and each folder is read once. A file
    /// that holds no Kubernetes object is an error if `path` names it, and is skipped in a folder.
    /// Helm's templates are an error, and so is a folder whose files Kustomize would change.
    pub fn read_path(&mut self, path: &Path) {
        let diagnostics = &mut self.manifests.diagnostics;
        if let Some(found) = kustomization::check_named(path) {
            let is_refused = found.is_error();
            diagnostics.push(found);
            if is_refused {
                return;
            }
        }
        if !path.is_dir() {
            return self.read_file(path, Origin::Named);
        }
        let found = Vec::from_iter(files::under(path));
        let readable = Vec::from_iter(found.iter().flatten().cloned());
        let kustomizations = Kustomizations::new(path, &readable, diagnostics);
        for found in found {
            match found {
                Ok(file) if kustomizations.refuses(&file) => {}
                Ok(file) => {
                    let omission = kustomizations.omission(&file).map(Box::new);
                    self.read_file(&file, omission.map_or(Origin::InFolder, Origin::Omitted));
                }
                Err(error) => self.manifests.diagnostics.push(error),
            }
        }
    }

    /// Reads `stream` to its end, or to the size limit. Diagnostics call it `name`.
    pub fn read_stream(&mut self, name: &str, stream: impl Read) {
        match files::load_stream(name, stream, self.size_limit) {
            Ok(bytes) => self.read(name, &bytes),
            Err(error) => self.manifests.diagnostics.push(*error),
        }
    }

    fn read_file(&mut self, path: &Path, origin: Origin) {
        let bytes = match files::load_file(path, self.size_limit) {
            Ok(bytes) => bytes,
            Err(error) => return self.manifests.diagnostics.push(*error),
        };
        match repository::chart_of(path, &bytes).map(|chart| repository::needs_helm(&chart)) {
            Some(error) if self.manifests.diagnostics.contains(&error) => {}
            Some(error) => self.manifests.diagnostics.push(error),
            None => self.read_text(&path.to_string_lossy(), &bytes, origin),
        }
    }

    fn read_text(&mut self, name: &str, bytes: &[u8], origin: Origin) {
        if let Err(error) = files::check_size(name, bytes.len() as u64, self.size_limit) {
            return self.manifests.diagnostics.push(*error);
        }
        let namespace = self.default_namespace.clone();
        let mut input = Input::new(name, 1, bytes);
        input.default_namespace = &namespace;
        self.manifests.diagnostics.extend(input.encoding_error());
        let found = parse(&input);
        let may_have_object = found.resembles_object
            || found.first_abort.is_some() && repository::mentions_object(&input.text);
        if origin != Origin::Named && !may_have_object {
            return self.manifests.diagnostics.extend(found.nested_policy);
        }
        if let Origin::Omitted(error) = &origin
            && !(found.decoded.objects.is_empty() && found.decoded.workloads.is_empty())
        {
            return self.manifests.diagnostics.push((**error).clone());
        }
        if origin == Origin::Named && !found.has_document && found.diagnostics.list.is_empty() {
            let error = Diagnostic::error(Code::EmptyFile, format!("{name} holds no document"));
            let help = "if an export wrote it, that failed; to give no objects, use an empty List";
            self.manifests.diagnostics.push(error.with_help(help));
        }
        self.absorb(found);
    }

    /// Adds to the cluster's [pod ranges](crate::Objects::pod_cidrs), before the objects are held against them.
    pub fn add_pod_cidrs(&mut self, cidrs: impl IntoIterator<Item = Cidr>) {
        self.decoded.pod_cidrs.extend(cidrs);
    }

    /// Sets the namespace of the objects that give none, for what is read from now on.
    pub fn set_default_namespace(&mut self, namespace: impl Into<String>) {
        self.default_namespace = namespace.into();
    }

    /// Sets the cluster's [time](Cluster::now), likewise.
    pub fn set_now(&mut self, now: SystemTime) {
        self.manifests.cluster.set_now(now);
    }

    fn absorb(&mut self, Collector { decoded, diagnostics, .. }: Collector<'_>) {
        self.manifests.diagnostics.extend(diagnostics.list);
        self.decoded.append(decoded);
    }

    /// Puts the objects together, and adds what [`Cluster::validate`] finds.
    pub fn finish(self) -> Manifests {
        self.assemble(false)
    }

    /// The same, with Services, and with pods that stand in for each Deployment or other
    /// workload that has none running. Their addresses are made up, so never install flows for them.
    pub fn finish_for_reports(self) -> Manifests {
        self.assemble(true)
    }

    fn assemble(self, for_reports: bool) -> Manifests {
        let Self { mut decoded, stored, mut manifests, .. } = self;
        let new_pods = stored.merge_into(&mut decoded, &mut manifests.diagnostics);
        manifests.snapshots = decoded.snapshots;
        manifests.ignored = decoded.ignored;
        let cluster = &mut manifests.cluster;
        let diagnostics = &mut manifests.diagnostics;
        cluster.set_pod_cidrs(decoded.pod_cidrs);
        let mut repeated: BTreeMap<ObjectKey, Vec<Object>> = BTreeMap::new();
        let mut quarantines = Vec::new();
        for object in decoded.objects {
            quarantines.extend(Quarantine::of(&object));
            if let Some(earlier) = cluster.insert(*object) {
                repeated.entry(earlier.key()).or_default().push(earlier);
            }
        }
        for (key, mut copies) in repeated {
            copies.extend(cluster.remove(&key));
            let object = copies::reconcile(copies, diagnostics);
            quarantines.extend(Quarantine::of(&object));
            cluster.insert(object);
        }
        if for_reports {
            diagnostics.extend(decoded.report_diagnostics);
            for workload in &decoded.workloads {
                quarantines.extend(Quarantine::of(&workload.template.clone().into()));
            }
            manifests.services = decoded.services;
            services::attach(&mut manifests.services, &decoded.endpoints);
            manifests.is_repository = workloads::is_repository(cluster);
            manifests.stand_ins =
                workloads::add_stand_ins(cluster, decoded.workloads, &new_pods, diagnostics);
            manifests.custom_resources = custom::without_pods(decoded.custom_resources, cluster);
        }
        quarantines.sort();
        quarantines.dedup();
        cluster.extend(quarantines.into_iter().map(Quarantine::policy));
        diagnostics.extend(cluster.validate());
        manifests
    }
}

/// Reads the text as JSON where it is that, for speed, and otherwise as YAML.
///
/// Text that starts with a bracket but fails as JSON is tried as YAML too, and the parser that gets
/// further wins. That fall-back is what reads flow-style YAML, and JSON with a trailing comma. Valid
/// JSON and block-style YAML never reach it.
fn parse<'i>(input: &'i Input<'i>) -> Collector<'i> {
    if !json::may_be(&input.text) {
        return Collector::run(input, yaml::parse);
    }
    let json = Collector::run(input, json::parse);
    // What is JSON right up to its end is JSON, even if it ends too soon.
    if json.first_abort.is_none_or(|offset| offset == input.text.len()) {
        return json;
    }
    let yaml = Collector::run(input, yaml::parse);
    let progress = |found: &Collector<'_>| {
        (found.first_abort.is_none(), found.decoded.objects.len(), found.first_abort)
    };
    if progress(&yaml) > progress(&json) { yaml } else { json }
}
