//! Builds a tree from a parser's events, and hands on each manifest as soon as it is whole.

use std::borrow::Cow;

use crate::decode::ItemType;
use crate::tree::{Id, Node, Tree, Value};
use crate::{Diagnostic, NETWORKS_ANNOTATION, limits};

/// Takes the manifests of a stream of documents, one at a time.
pub trait Sink {
    /// A list begins, whose items seem to have this type. Returns a number for the list.
    fn open_list(&mut self, guess: ItemType) -> usize;
    /// The list with this number has ended, and its items had this type.
    fn close_list(&mut self, number: usize, items: ItemType);
    /// The value at `id` is a whole document, or an item of the list with this number.
    fn manifest(&mut self, tree: &Tree<'_>, id: Id, list: Option<usize>);
    /// The document breaks off. What there is of its last manifest comes next.
    fn cut(&mut self, reason: Break);
    /// The document that broke off is over.
    fn resume(&mut self);
}

/// Why the rest of a document cannot be read.
pub struct Break {
    pub error: Box<Diagnostic>,
    pub offset: usize,
}

impl Break {
    pub fn new(code: &'static str, message: impl Into<String>, offset: usize) -> Self {
        Self { error: Box::new(Diagnostic::error(code, message)), offset }
    }

    pub fn too_deep(offset: usize) -> Self {
        Self::new("limit", format!("values are nested over {} deep", limits::DEPTH), offset)
    }
}

/// Which part of a manifest a value is. It decides which of the value's own parts are needed.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// A manifest that goes to the sink, and then leaves the tree.
    Streamed,
    /// A list of such manifests, by its number in the sink.
    Items(usize),
    Event,
    Manifest,
    Metadata,
    Annotations,
    Status,
    PodStatus,
    PodSpec,
    Containers,
    Container,
    Other,
}

/// A list or mapping whose end has not come yet.
struct Open {
    id: Id,
    part: Part,
    last_child: Option<Id>,
    length: u32,
    kind: Option<Id>,
    api_version: Option<Id>,
    items: Option<usize>,
}

pub struct Builder<'a, 'c> {
    pub tree: Tree<'a>,
    open: Vec<Open>,
    /// The key of the coming value, and its offset.
    key: Option<(Cow<'a, str>, usize)>,
    /// What the coming value is, if it follows a key.
    keyed: Part,
    root: Part,
    sink: Option<&'c mut dyn Sink>,
}

impl<'a, 'c> Builder<'a, 'c> {
    /// For any number of documents, whose manifests go to `sink`.
    pub fn streaming(sink: &'c mut dyn Sink) -> Self {
        Self { root: Part::Streamed, sink: Some(sink), ..Self::manifest() }
    }

    /// For one manifest, which stays in the tree.
    pub fn manifest() -> Self {
        let (tree, open) = (Tree { nodes: Vec::with_capacity(64) }, Vec::with_capacity(8));
        Self { tree, open, key: None, keyed: Part::Other, root: Part::Manifest, sink: None }
    }

    /// For one watch event, which stays in the tree.
    pub fn event() -> Self {
        Self { root: Part::Event, ..Self::manifest() }
    }

    /// Whether the next event is a key, or the end of a mapping.
    pub fn awaits_key(&self) -> bool {
        let is_mapping = |open: &Open| matches!(self.tree.node(open.id).value, Value::Mapping);
        self.key.is_none() && self.open.last().is_some_and(is_mapping)
    }

    /// Takes a key, and says whether its value is needed. If not, the caller may pass a null.
    #[inline]
    pub fn key(&mut self, key: Cow<'a, str>, offset: usize) -> bool {
        let part = self.open.last().and_then(|open| self.part_of_entry(open, &key));
        self.keyed = part.unwrap_or(Part::Other);
        self.key = Some((key, offset));
        part.is_some()
    }

    #[inline]
    fn part_of_entry(&self, open: &Open, key: &str) -> Option<Part> {
        use Part::*;
        let is_pod = || open.kind.and_then(|kind| self.tree.text(kind)) == Some("Pod");
        match (open.part, key) {
            (Other, _) | (_, "<<") => Some(Other),
            (Event, "object") => Some(Manifest),
            (Streamed | Manifest, "metadata") => Some(Metadata),
            (Streamed | Manifest, "status") => Some(if is_pod() { PodStatus } else { Status }),
            (Streamed | Manifest, "spec") if is_pod() => Some(PodSpec),
            (Streamed | Manifest, "data" | "binaryData") => None,
            (Metadata, "managedFields") => None,
            (Metadata, "annotations") => Some(Annotations),
            (Annotations, _) => {
                (key == NETWORKS_ANNOTATION || key.starts_with("tenant")).then_some(Other)
            }
            (PodSpec, "containers" | "initContainers") => Some(Containers),
            // These take in the slips for `podIP` and `nodeName` too.
            (Status | PodStatus, _) if key.starts_with("pod") => Some(Other),
            (PodSpec, _) if key.starts_with("node") => Some(Other),
            (Status | PodStatus, "phase")
            | (Status, "addresses" | "conditions" | "id" | "segment" | "allocations")
            | (PodSpec, "hostNetwork" | "serviceAccountName" | "serviceAccount")
            | (Container, "ports" | "restartPolicy") => Some(Other),
            (Status | PodStatus | PodSpec | Container, _) => None,
            _ => Some(Other),
        }
    }

    #[inline]
    pub fn scalar(&mut self, value: Value<'a>, offset: usize) -> Result<(), Break> {
        let (id, part) = self.push(value, offset)?;
        if part == Part::Streamed {
            self.hand_on(id);
        }
        Ok(())
    }

    /// Starts a list or a mapping.
    #[inline]
    pub fn open(&mut self, value: Value<'a>, offset: usize) -> Result<(), Break> {
        if self.open.len() >= limits::DEPTH {
            return Err(Break::too_deep(offset));
        }
        let is_list = matches!(value, Value::List);
        let (id, mut part) = self.push(value, offset)?;
        if is_list && let Some(sink) = &mut self.sink {
            match self.open.last_mut() {
                None => part = Part::Items(sink.open_list(ItemType::Own)),
                Some(list) if list.part == Part::Streamed && self.tree.node(id).key == "items" => {
                    let number = sink.open_list(item_type(&self.tree, list));
                    (list.items, part) = (Some(number), Part::Items(number));
                }
                Some(_) => {}
            }
        }
        let (last_child, kind, api_version, items) = (None, None, None, None);
        self.open.push(Open { id, part, last_child, length: 0, kind, api_version, items });
        Ok(())
    }

    /// Resolves the merge keys of the mapping that is about to close.
    pub fn merge(&mut self, offset: usize) -> Result<(), Break> {
        match self.open.last() {
            Some(open) if !self.tree.merge(open.id) => {
                Err(Break::new("syntax", "`<<` takes a mapping, or a list of mappings", offset))
            }
            _ => Ok(()),
        }
    }

    /// Ends the innermost list or mapping.
    pub fn close(&mut self) {
        let Some(open) = self.open.pop() else { return };
        if let (Some(number), Some(sink)) = (open.items, &mut self.sink) {
            sink.close_list(number, item_type(&self.tree, &open));
        }
        match open.part {
            Part::Streamed => self.hand_on(open.id),
            Part::Items(_) if self.open.is_empty() => self.tree.nodes.clear(),
            _ => {}
        }
    }

    /// Reports that the document breaks off here, and hands on what there is of its last manifest.
    pub fn cut(&mut self, reason: Break) {
        if let Some(sink) = &mut self.sink {
            sink.cut(reason);
        }
        self.key = None;
        while let Some(open) = self.open.last() {
            self.tree.node_mut(open.id).cut = true;
            self.close();
        }
        if let Some(sink) = &mut self.sink {
            sink.resume();
        }
    }

    #[inline(always)]
    fn push(&mut self, value: Value<'a>, offset: usize) -> Result<(Id, Part), Break> {
        if self.tree.nodes.len() >= limits::OBJECT_VALUES {
            let message = format!("one object has over {} values", limits::OBJECT_VALUES);
            return Err(Break::new("limit", message, offset));
        }
        let id = self.tree.nodes.len() as Id;
        let keyed = self.key.is_some();
        let (key, key_offset) = self.key.take().unwrap_or((Cow::Borrowed(""), offset));
        let (mut parent, mut index, mut part) = (None, 0, self.root);
        if let Some(open) = self.open.last_mut() {
            (parent, index) = (Some(open.id), open.length);
            open.length = open.length.saturating_add(1);
            part = match open.part {
                _ if keyed => self.keyed,
                Part::Items(_) => Part::Streamed,
                Part::Containers => Part::Container,
                _ => Part::Other,
            };
            if part != Part::Streamed {
                match open.last_child.replace(id) {
                    Some(previous) => self.tree.node_mut(previous).next = Some(id),
                    None => self.tree.node_mut(open.id).first_child = Some(id),
                }
            }
            match (open.part, &*key) {
                (Part::Streamed | Part::Manifest, "kind") => open.kind = Some(id),
                (Part::Streamed, "apiVersion") => open.api_version = Some(id),
                _ => {}
            }
        }
        let (first_child, next, cut) = (None, None, false);
        let node = Node { key, index, value, key_offset, offset, parent, first_child, next, cut };
        self.tree.nodes.push(node);
        Ok((id, part))
    }

    fn hand_on(&mut self, id: Id) {
        let list = match self.open.last() {
            Some(&Open { part: Part::Items(number), .. }) => Some(number),
            _ => None,
        };
        if let Some(sink) = &mut self.sink {
            sink.manifest(&self.tree, id, list);
        }
        self.tree.nodes.truncate(id as usize);
    }
}

fn item_type(tree: &Tree<'_>, list: &Open) -> ItemType {
    let text = |id: Option<Id>| id.and_then(|id| tree.text(id));
    ItemType::of_list(text(list.api_version), text(list.kind))
}
