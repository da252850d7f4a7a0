//! This module recognizes the manifests that hold other manifests: `List`, and typed lists such as
//! `PodList`. A typo for `items` is an error, and its items are still read.

use tenantflow_net::Cidr;

use super::{Field, ItemType};
use crate::Diagnostic;

/// A list, without the items that the parser has already handed on.
pub struct List<'t> {
    /// The items that are still in the tree, because a YAML merge key brought them.
    pub items: Vec<Field<'t>>,
    /// What the list says about the kind of its items.
    pub item_type: ItemType,
    /// The pod ranges, which a snapshot of a cluster keeps here.
    pub pod_cidrs: Vec<Cidr>,
}

impl<'t> List<'t> {
    /// Decodes the manifest if it is a list.
    pub fn read(root: Field<'t>) -> Option<Self> {
        let entry = |key| root.children().find(|entry| entry.key() == key && !entry.is_null());
        let kind = entry("kind").and_then(Field::peek);
        if !kind.map_or_else(|| entry("items").is_some(), |kind| kind.ends_with("List")) {
            return None;
        }
        let list = root.mapping()?;
        if list.get("items").is_none() {
            list.meant_as("items").for_each(|typo| typo.misspells("items", Diagnostic::error));
        }
        Some(Self {
            items: list.meant_as("items").filter_map(Field::list).flatten().collect(),
            item_type: ItemType::of_list(entry("apiVersion").and_then(Field::peek), kind),
            pod_cidrs: list.each("podCIDRs", Field::cidr),
        })
    }
}
