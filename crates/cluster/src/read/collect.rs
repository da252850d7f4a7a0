//! The [`Collector`] takes the manifests of one file from the parser, decodes each, and gathers the
//! objects and diagnostics. A manifest that a syntax error cut short is still decoded, so that it
//! fails closed, and only the syntax error is reported for it.

use tenantflow_manifest::Input;
use tenantflow_manifest::decode::{self, Context, Field, ItemType};
use tenantflow_manifest::limits::CappedDiagnostics;
use tenantflow_manifest::parse::{Builder, ParseError, Sink};
use tenantflow_manifest::tree::{Id, Tree};

use super::apply;
use super::custom::CustomResource;
use super::reports;
use super::repository;
use super::services::{self, ClusterService, Endpoint};
use super::snapshot::Snapshot;
use super::workloads::Workload;
use crate::{Cidr, Diagnostic, Kind, Labels, Object, ObjectKey, Severity};

/// A list whose items are read before its end, and so perhaps before its `kind`.
struct List {
    items: ItemType,
    /// Some item does not give its own type.
    relied_on: bool,
}

/// All that has been decoded.
#[derive(Debug, Clone, Default)]
pub(super) struct Decoded {
    #[expect(clippy::vec_box, reason = "each is freed as it moves into the cluster")]
    pub objects: Vec<Box<Object>>,
    pub pod_cidrs: Vec<Cidr>,
    pub ignored: Vec<(ObjectKey, String)>,
    pub services: Vec<ClusterService>,
    pub endpoints: Vec<Endpoint>,
    pub snapshots: Vec<Snapshot>,
    pub custom_resources: Vec<CustomResource>,
    pub workloads: Vec<Workload>,
    /// The faults of Services and workloads. Only reports show them, as no verdict depends on those.
    pub report_diagnostics: Vec<Diagnostic>,
    /// The labels that kubectl last applied to each Namespace.
    pub last_applied: Vec<(ObjectKey, Labels)>,
}

impl Decoded {
    pub fn append(&mut self, mut other: Self) {
        self.objects.append(&mut other.objects);
        self.pod_cidrs.append(&mut other.pod_cidrs);
        self.ignored.append(&mut other.ignored);
        self.services.append(&mut other.services);
        self.endpoints.append(&mut other.endpoints);
        self.snapshots.append(&mut other.snapshots);
        self.custom_resources.append(&mut other.custom_resources);
        self.workloads.append(&mut other.workloads);
        self.report_diagnostics.append(&mut other.report_diagnostics);
        self.last_applied.append(&mut other.last_applied);
    }
}

#[derive(Default)]
pub(super) struct Collector<'i> {
    input: Option<&'i Input<'i>>,
    pub decoded: Decoded,
    pub diagnostics: CappedDiagnostics,
    /// The offset at which the parser first gave up on a document.
    pub first_abort: Option<usize>,
    /// Whether there was any document but empty ones.
    pub has_document: bool,
    /// Whether anything may be meant as a Kubernetes object, so that this is no file of another tool.
    pub resembles_object: bool,
    /// If nothing is, a warning about a policy that is deeper inside.
    pub nested_policy: Option<Diagnostic>,
    /// Some items were read under a wrong guess of their list's `kind`.
    pub misread: bool,
    lists: Vec<List>,
    lists_opened: usize,
    /// The error that aborts the current document, until it is known which object that is in.
    aborting: Option<Diagnostic>,
}

impl<'i> Collector<'i> {
    /// Runs `parse` over `input`, twice if the first pass found a list's type too late. That costs
    /// less than keeping the items.
    pub fn run(input: &'i Input<'i>, parse: fn(&'i str, &mut Builder<'i, '_>)) -> Self {
        let mut collector = Self { input: Some(input), ..Self::default() };
        parse(&input.text, &mut Builder::streaming(&mut collector));
        if collector.misread {
            collector = Self { input: Some(input), lists: collector.lists, ..Self::default() };
            parse(&input.text, &mut Builder::streaming(&mut collector));
        }
        collector
    }

    fn decode(&mut self, tree: &Tree<'_>, id: Id, items: &ItemType) {
        let context = Context::new(tree, id, self.input);
        let root = context.root();
        self.has_document |= tree.children(id).next().is_some();
        self.resembles_object = self.resembles_object || repository::resembles_object(root);
        if !self.resembles_object && self.nested_policy.is_none() {
            self.nested_policy = repository::nested_policy(root);
        }
        let mut object = None;
        if let Some(list) = decode::List::read(root) {
            self.decoded.pod_cidrs.extend(list.pod_cidrs);
            self.decoded.snapshots.extend(Snapshot::read(root));
            // Only items that came by a merge key are still in the tree.
            for item in list.items.into_iter().map(Field::id) {
                self.decode(tree, item, &list.item_type);
            }
        } else {
            object = Object::read(root, items);
        }
        let diagnostics = context.finish();
        if let Some(error) = &mut self.aborting {
            // Whatever else seems wrong with half an object follows from the same error.
            error.object = error.object.take().or_else(|| object.as_ref().map(Object::key));
        } else {
            self.diagnostics.extend(diagnostics);
        }
        if let Some(object) = &object {
            let codes = reports::ignored_codes(root).map(|code| (object.key(), code.to_owned()));
            self.decoded.ignored.extend(codes);
            if object.kind() == Kind::Namespace {
                let labels = apply::last_applied_labels(root);
                self.decoded.last_applied.extend(labels.map(|labels| (object.key(), labels)));
            }
        } else if self.aborting.is_none() {
            self.decoded.services.extend(services::service(root, items));
            self.decoded.endpoints.extend(services::endpoints(root, items).into_iter().flatten());
            let mut workload = reports::workload(root, items);
            let mut faults = context.finish();
            if let Some(resource) = reports::custom_resource(root, items) {
                self.decoded.custom_resources.push(resource);
                // Its template only looks like a pod's, so what does not fit is not known to be wrong.
                workload.take_if(|_| faults.iter().any(Diagnostic::is_error));
                faults.iter_mut().for_each(|fault| fault.severity = Severity::Warning);
            }
            self.decoded.workloads.extend(workload);
            self.decoded.report_diagnostics.extend(faults);
        }
        self.decoded.objects.extend(object.map(Box::new));
    }
}

impl Sink for Collector<'_> {
    /// Numbers a list. On a second pass its type is already known.
    fn open_list(&mut self, guess: ItemType) -> usize {
        self.has_document = true;
        if self.lists_opened == self.lists.len() {
            self.lists.push(List { items: guess, relied_on: false });
        }
        self.lists_opened += 1;
        self.lists_opened - 1
    }

    fn close_list(&mut self, number: usize, items: ItemType) {
        let list = &mut self.lists[number];
        self.misread |= list.relied_on && list.items != items;
        list.items = items;
    }

    fn abort(&mut self, error: ParseError) {
        self.first_abort.get_or_insert(error.offset);
        self.aborting = Some(error.locate(self.input));
    }

    fn resume(&mut self) {
        self.diagnostics.extend(self.aborting.take());
    }

    /// Decodes a document, or an item of the list with this number.
    fn manifest(&mut self, tree: &Tree<'_>, id: Id, list: Option<usize>) {
        // No tool keeps its settings in a bare word, but a damaged manifest may parse as one.
        self.resembles_object |= list.is_none() && tree.text(id).is_some();
        let mut items = ItemType::Own;
        if let Some(list) = list.map(|number| &mut self.lists[number]) {
            let has = |key| {
                let mut entries = tree.children(id).filter(|&entry| tree.node(entry).key == key);
                entries.any(|entry| tree.text(entry).is_some_and(|text| !text.is_empty()))
            };
            if !(has("kind") && has("apiVersion")) {
                list.relied_on = true;
                items = list.items.clone();
            }
        }
        self.decode(tree, id, &items);
    }
}
