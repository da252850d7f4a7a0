//! Gathers the objects and diagnostics of one pass over one file.

use tenantflow_manifest::Input;
use tenantflow_manifest::decode::{self, Context, Field, ItemType};
use tenantflow_manifest::limits::Findings;
use tenantflow_manifest::parse::{Break, Sink};
use tenantflow_manifest::tree::{Id, Tree};

use super::extras::{self, Extra};
use crate::{Cidr, Diagnostic, Object, ObjectKey};

/// A list whose items are read before its end, and so perhaps before its `kind`.
struct List {
    items: ItemType,
    /// Some item does not give its own type.
    relied_on: bool,
}

/// What only reports read. No fault in it may keep policy from a switch.
#[derive(Default)]
pub(super) struct Extras {
    pub list: Vec<Extra>,
    pub ignored: Vec<(ObjectKey, String)>,
    pub diagnostics: Vec<Diagnostic>,
}

impl std::fmt::Debug for Extras {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Extras").finish_non_exhaustive()
    }
}

#[derive(Default)]
pub(super) struct Collector<'i> {
    input: Option<&'i Input<'i>>,
    // Boxed, so that each is freed as it moves into the cluster.
    #[expect(clippy::vec_box)]
    pub objects: Vec<Box<Object>>,
    pub pod_cidrs: Vec<Cidr>,
    pub findings: Findings,
    pub extras: Extras,
    /// The offset at which a document first broke off.
    pub first_break: Option<usize>,
    /// Whether there was any document but empty ones.
    pub has_document: bool,
    /// Some items were read under a wrong guess of their list's `kind`.
    pub misread: bool,
    lists: Vec<List>,
    lists_opened: usize,
    /// The error of a break, until it is known which object that is in.
    breaking: Option<Diagnostic>,
}

impl<'i> Collector<'i> {
    /// Runs `parse` over `input`, twice if the first pass found a list's type too late. That costs
    /// less than keeping the items.
    pub fn run(input: &'i Input<'i>, mut parse: impl FnMut(&mut Self)) -> Self {
        let mut collector = Self { input: Some(input), ..Self::default() };
        parse(&mut collector);
        if collector.misread {
            collector = Self { input: Some(input), lists: collector.lists, ..Self::default() };
            parse(&mut collector);
        }
        collector
    }

    fn decode(&mut self, tree: &Tree<'_>, id: Id, items: &ItemType) {
        let context = Context::new(tree, id, self.input);
        let root = context.root();
        self.has_document |= tree.children(id).next().is_some();
        let mut object = None;
        if let Some(list) = decode::List::read(root) {
            self.pod_cidrs.extend(list.pod_cidrs);
            // Only items that came by a merge key are still in the tree.
            for item in list.items.into_iter().map(Field::id) {
                self.decode(tree, item, &list.item_type);
            }
        } else {
            object = Object::read(root, items);
        }
        let diagnostics = context.finish();
        match &mut self.breaking {
            // Whatever else seems wrong with half an object follows from the break.
            Some(error) => {
                error.object = error.object.take().or_else(|| object.as_ref().map(Object::key));
            }
            None => diagnostics.into_iter().for_each(|found| self.findings.push(found)),
        }
        if let Some(object) = &object {
            let codes = extras::ignored(root).into_iter().flat_map(|it| it.split(','));
            self.extras.ignored.extend(codes.map(|code| (object.key(), code.trim().to_owned())));
        } else if self.breaking.is_none() {
            self.extras.list.extend(extras::extra(root, items));
            self.extras.diagnostics.extend(context.finish());
        }
        self.objects.extend(object.map(Box::new));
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

    fn cut(&mut self, Break { error, offset }: Break) {
        self.first_break.get_or_insert(offset);
        let position = self.input.map(|input| input.position(offset));
        self.breaking = Some(Diagnostic { position, ..*error });
    }

    fn resume(&mut self) {
        if let Some(error) = self.breaking.take() {
            self.findings.push(error);
        }
    }

    /// Decodes a document, or an item of the list with this number.
    fn manifest(&mut self, tree: &Tree<'_>, id: Id, list: Option<usize>) {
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
