//! The values of one manifest, each with its place in the input.

use std::borrow::Cow;
use std::collections::HashSet;
use std::iter;

/// An index into a [`Tree`].
pub type Id = u32;

#[derive(Hash)]
pub enum Value<'a> {
    /// Also stands for a part that nothing reads.
    Null,
    /// A string, whatever it looks like.
    Text(Cow<'a, str>),
    /// An unquoted scalar as typed. The field decides whether it is text, a number or a boolean.
    Plain(Cow<'a, str>),
    /// A number or boolean from a serde format, which does not tell how it was typed.
    Parsed(String),
    /// A scalar with a YAML tag that means nothing here.
    Tagged,
    List,
    Mapping,
}

pub struct Node<'a> {
    /// The key, in a mapping.
    pub key: Cow<'a, str>,
    /// The place among its siblings.
    pub index: u32,
    pub value: Value<'a>,
    /// The offset of the key, or in a list that of the value.
    pub key_offset: usize,
    pub offset: usize,
    pub parent: Option<Id>,
    pub first_child: Option<Id>,
    pub next: Option<Id>,
    /// The input broke off inside this list or mapping.
    pub cut: bool,
}

/// The root, if there is one, comes first.
#[derive(Default)]
pub struct Tree<'a> {
    pub nodes: Vec<Node<'a>>,
}

impl<'a> Tree<'a> {
    #[inline]
    pub fn node(&self, id: Id) -> &Node<'a> {
        &self.nodes[id as usize]
    }

    pub fn node_mut(&mut self, id: Id) -> &mut Node<'a> {
        &mut self.nodes[id as usize]
    }

    #[inline]
    pub fn children(&self, id: Id) -> impl Iterator<Item = Id> + Clone {
        iter::successors(self.node(id).first_child, |&child| self.node(child).next)
    }

    #[inline]
    pub fn text(&self, id: Id) -> Option<&str> {
        match &self.node(id).value {
            Value::Text(text) | Value::Plain(text) => Some(text),
            _ => None,
        }
    }

    /// Replaces YAML's `<<` entries by the entries of the mappings that they hold. A mapping's own
    /// keys win, then earlier sources. Returns false if a source is not a mapping.
    pub fn merge(&mut self, mapping: Id) -> bool {
        let (merges, mut entries): (Vec<Id>, Vec<Id>) =
            self.children(mapping).partition(|&child| self.node(child).key == "<<");
        let mut sources = Vec::new();
        for merge in merges {
            match self.node(merge).value {
                Value::List => sources.extend(self.children(merge)),
                _ => sources.push(merge),
            }
        }
        let key = |id: Id| &*self.node(id).key;
        let mut taken: HashSet<&str> = entries.iter().copied().map(key).collect();
        for source in sources {
            if !matches!(self.node(source).value, Value::Mapping) {
                return false;
            }
            entries.extend(self.children(source).filter(|&entry| !taken.contains(key(entry))));
            taken.extend(self.children(source).map(key));
        }
        let mut next = None;
        for &entry in entries.iter().rev() {
            let node = self.node_mut(entry);
            (node.parent, node.next) = (Some(mapping), next);
            next = Some(entry);
        }
        self.node_mut(mapping).first_child = next;
        true
    }
}
