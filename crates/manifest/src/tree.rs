//! A [`Tree`] holds the values of one manifest, each with its place in the input. Its nodes lie in
//! one vector in the order of the text, so dropping a finished list item only shortens that vector.

use foldhash::HashSet;
use std::borrow::Cow;
use std::iter;

/// An index into a [`Tree`].
pub type Id = u32;

/// What a node is. The children of a list or a mapping are nodes of their own.
#[derive(Clone, Hash, PartialEq)]
pub(crate) enum Value<'a> {
    /// A null. It also replaces a value that the builder skipped, because nothing reads it.
    Null,
    /// A string, whatever it looks like.
    Text(Cow<'a, str>),
    /// An unquoted scalar as typed. The field decides whether it is text, a number or a boolean.
    Plain(Cow<'a, str>),
    /// A number or boolean from a serde format, which does not tell how it was typed.
    Parsed(Cow<'a, str>),
    /// A scalar with a YAML tag that means nothing here.
    Tagged,
    List,
    Mapping,
}

/// One value, with its key and its links to the values around it.
pub struct Node<'a> {
    /// The key, in a mapping.
    pub key: Cow<'a, str>,
    /// The place among its siblings.
    pub(crate) index: u32,
    pub(crate) value: Value<'a>,
    /// The offset of the key, or in a list that of the value.
    pub key_offset: usize,
    /// The offset of the value.
    pub offset: usize,
    pub(crate) parent: Option<Id>,
    pub(crate) first_child: Option<Id>,
    pub(crate) next: Option<Id>,
    /// Parsing stopped inside this list or mapping, so some of its children may be missing.
    pub truncated: bool,
}

/// The values of one manifest. The root, if there is one, has the id 0.
#[derive(Default)]
pub struct Tree<'a> {
    pub(crate) nodes: Vec<Node<'a>>,
}

impl<'a> Tree<'a> {
    /// The node with this id, which must be from this tree.
    #[inline]
    pub fn node(&self, id: Id) -> &Node<'a> {
        &self.nodes[id as usize]
    }

    pub(crate) fn node_mut(&mut self, id: Id) -> &mut Node<'a> {
        &mut self.nodes[id as usize]
    }

    /// The items of a list, or the entries of a mapping, in order.
    #[inline]
    pub fn children(&self, id: Id) -> impl Iterator<Item = Id> + Clone {
        iter::successors(self.node(id).first_child, |&child| self.node(child).next)
    }

    /// The text of a string or of an unquoted scalar.
    #[inline]
    pub fn text(&self, id: Id) -> Option<&str> {
        let (Value::Text(text) | Value::Plain(text)) = &self.node(id).value else { return None };
        Some(text)
    }

    /// Replaces YAML's `<<` entries by the entries of the mappings that they hold. A mapping's own
    /// keys win, then earlier sources. Returns false if a source is not a mapping.
    pub(crate) fn merge(&mut self, mapping: Id) -> bool {
        let (merges, mut entries): (Vec<Id>, Vec<Id>) =
            self.children(mapping).partition(|&child| self.node(child).key == "<<");
        let mut sources = Vec::new();
        for merge in merges {
            if self.node(merge).value == Value::List {
                sources.extend(self.children(merge));
            } else {
                sources.push(merge);
            }
        }
        let key = |id: Id| &*self.node(id).key;
        let mut taken: HashSet<&str> = entries.iter().copied().map(key).collect();
        for source in sources {
            if self.node(source).value != Value::Mapping {
                return false;
            }
            entries.extend(self.children(source).filter(|&entry| !taken.contains(key(entry))));
            taken.extend(self.children(source).map(key));
        }
        let mut next = None;
        for &entry in entries.iter().rev() {
            let node = self.node_mut(entry);
            node.parent = Some(mapping);
            node.next = next.replace(entry);
        }
        self.node_mut(mapping).first_child = next;
        true
    }
}
