//! This module finds out which object a manifest is: its kind, namespace and name. A policy or a pod
//! without a usable name gets one from its content, so that it fails closed instead of vanishing.

use std::hash::{Hash, Hasher};

use xxhash_rust::xxh3::Xxh3;

use super::spelling::quote;
use super::type_meta::{nearest, resolve};
use super::{Field, Fields, ItemType};
use crate::{Code, Kind, ObjectKey, Source};

/// The identity of the object that a manifest describes.
pub struct Metadata<'t> {
    /// The kind, or the one that a typo stands for.
    pub kind: Kind,
    /// `None` for a cluster-scoped object.
    scope: Option<&'t str>,
    /// The name.
    pub name: String,
    /// Where the manifest starts.
    pub source: Source,
    /// The entries of `metadata`, if that is a mapping.
    pub fields: Option<Fields<'t>>,
}

impl<'t> Metadata<'t> {
    /// Finds out which object a manifest is. It returns `None` for what is no object of a known kind,
    /// and if there is no telling which namespace the object is in, or which node it is.
    pub fn read(root: Field<'t>, items: &ItemType) -> Option<Self> {
        let has = |key| root.child(key).is_some();
        let is_empty = (root.is_mapping() || root.is_null()) && root.children().next().is_none();
        if is_empty || *items == ItemType::Data && !(has("kind") && has("apiVersion")) {
            return None;
        }
        if !root.is_mapping() {
            // Another product's kind may end in `List` and hold anything.
            let is_data = matches!(items, ItemType::Typed(_, kind) if nearest(kind).is_none());
            return if is_data { None } else { root.mistyped("a Kubernetes object") };
        }
        Self::require(root.mapping()?, items)
    }

    /// Like [`read`](Self::read), for a mapping that must be an object.
    pub fn require(manifest: Fields<'t>, items: &ItemType) -> Option<Self> {
        Self::named_by("name", manifest, resolve(manifest, items)?)
    }

    /// Reads the metadata of a manifest of `kind`, whose name is under `key`.
    pub fn named_by(key: &'static str, manifest: Fields<'t>, kind: Kind) -> Option<Self> {
        let field = manifest.require_or_misspelt("metadata");
        let fields = field.and_then(Field::mapping);
        let given = fields.and_then(|fields| name(fields.require(key)?, kind));
        let mut scope = None;
        if kind.is_namespaced() {
            let namespace = fields.and_then(|fields| fields.expect("namespace"));
            scope = Some(match namespace.filter(|field| field.peek() != Some("")) {
                Some(field) => name(field, Kind::Namespace)?,
                // The namespace may be in the part that was lost.
                None if field.unwrap_or(manifest.field).node().truncated => return None,
                None => manifest.field.default_namespace(),
            });
        }
        let name = match given {
            Some(name) => name.to_owned(),
            None if !kind.is_policy() && kind != Kind::Pod => return None,
            None => format!("(unnamed {:016x})", digest(manifest.field)),
        };
        Some(Self { kind, scope, name, source: manifest.field.source(), fields })
    }

    /// The object's key.
    pub fn key(&self) -> ObjectKey {
        let namespace = self.scope.map(str::to_owned);
        ObjectKey { kind: self.kind, namespace, name: self.name.clone() }
    }

    /// The namespace, which is empty for a cluster-scoped object.
    pub fn namespace(&self) -> String {
        self.scope.unwrap_or_default().to_owned()
    }

    /// The annotations, whose other entries may be anything.
    pub fn annotations(&self) -> impl Iterator<Item = Field<'t>> + use<'t> {
        let annotations = self.fields.and_then(|fields| fields.get("annotations"));
        annotations.into_iter().flat_map(Field::children)
    }
}

fn name(field: Field<'_>, kind: Kind) -> Option<&str> {
    let name = field.name()?;
    let valid = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    // No API server stores what an integrator supplies.
    let stored = !matches!(kind, Kind::DnsAnswer | Kind::PodAttachment);
    if stored && !name.bytes().all(valid) {
        let rule = "a name has lower-case letters, digits, `-` and `.`";
        field.warn(Code::Nonstandard, format!("an API server refuses {}: {rule}", quote(name)));
    }
    Some(name)
}

/// Tells nameless objects apart by content, so that neither file names nor order matter.
fn digest(manifest: Field<'_>) -> u64 {
    fn feed(field: Field<'_>, hasher: &mut Xxh3) {
        (field.key(), &field.node().value, field.children().count()).hash(hasher);
        for child in field.children() {
            feed(child, hasher);
        }
    }
    let mut hasher = Xxh3::new();
    feed(manifest, &mut hasher);
    hasher.finish()
}
