//! Reads and writes an object of any kind. What is marked `unreadable` is written with a field of that
//! name. No schema has such a field, so it reads back as an error, in the same form that fails closed.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Value, json};
use tenantflow_manifest::decode::{Context, Field, ItemType, List, Metadata};
use tenantflow_manifest::parse::Builder;
use tenantflow_manifest::write::variant;
use tenantflow_manifest::{Code, Diagnostic, Kind, ObjectKey, parse};

use crate::{DENY_ANNOTATION, DenyAction, MODE_ANNOTATION, Mode, Object, Policy};

impl Object {
    /// Its kind.
    pub fn kind(&self) -> Kind {
        self.identity().0
    }

    /// Its namespace, unless it is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        self.identity().1
    }

    /// Its kind, namespace and name.
    pub fn key(&self) -> ObjectKey {
        let (kind, namespace, name) = self.identity();
        ObjectKey { kind, namespace: namespace.map(str::to_owned), name: name.to_owned() }
    }

    /// The object as a `T`, if it is one.
    pub fn downcast<T>(&self) -> Option<&T>
    where
        for<'a> &'a T: TryFrom<&'a Self>,
    {
        self.try_into().ok()
    }

    /// Whether it is a policy that only audits.
    pub fn mode(&self) -> Mode {
        self.as_policy().map_or(Mode::Enforce, Policy::mode)
    }

    /// What becomes of the packets that it denies, if it is a policy.
    pub fn deny_action(&self) -> DenyAction {
        self.as_policy().map_or(DenyAction::Drop, Policy::deny_action)
    }

    /// Decodes a manifest that is not a list, into the form that fails closed if it has errors.
    #[doc(hidden)]
    pub fn read(root: Field<'_>, items: &ItemType) -> Option<Self> {
        let metadata = Metadata::read(root, items)?;
        let kind = metadata.kind;
        if kind.is_namespaced() {
            root.fields().warn_of_unindented("metadata", &["namespace"]);
        }
        for annotation in metadata.annotations().filter(|_| kind.is_policy()) {
            let message = match annotation.key() {
                MODE_ANNOTATION if !kind.group().ends_with("networking.k8s.io") => {
                    "this kind does not read this annotation; a DenyPolicy, a ClusterDefaultPolicy \
                     and a TenantDefinition have `spec.mode`"
                }
                DENY_ANNOTATION if kind == Kind::AllowPolicy => "an AllowPolicy denies nothing",
                _ => continue,
            };
            annotation.warn(Code::NoEffect, message);
        }
        let object = Self::read_kind(root.fields(), metadata)?;
        root.attribute(|| object.key());
        Some(object)
    }

    /// Reads one manifest from a self-describing serde format, with its faults.
    #[doc(hidden)]
    pub fn read_from<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<(Option<Self>, Vec<Diagnostic>), D::Error> {
        let mut builder = Builder::manifest();
        parse::deserialize(deserializer, &mut builder)?;
        let context = Context::new(&builder.tree, 0, None);
        if List::read(context.root()).is_some() {
            return Err(de::Error::custom("expected one object, found a list"));
        }
        let object = Self::read(context.root(), &ItemType::Own);
        let mut diagnostics = context.finish();
        diagnostics.extend(object.iter().flat_map(Self::validate));
        Ok((object, diagnostics))
    }

    /// The faults that it has by itself, whatever else the cluster holds.
    pub fn validate(&self) -> Vec<Diagnostic> {
        let mut found = Vec::new();
        self.check(&mut |fault| found.push(fault.about(self.key(), self.source())));
        found
    }

    /// Its manifest.
    pub fn to_manifest(&self) -> Value {
        let (kind, namespace, name) = self.identity();
        let mut manifest = self.write();
        manifest["apiVersion"] = kind.api_version().into();
        manifest["kind"] = kind.name().into();
        manifest["metadata"]["name"] = name.into();
        if !self.mode().enforces() && manifest["spec"].get("mode").is_none() {
            manifest["metadata"]["annotations"] = json!({MODE_ANNOTATION: variant(self.mode())});
        }
        if self.deny_action().rejects() {
            manifest["metadata"]["annotations"][DENY_ANNOTATION] =
                variant(self.deny_action()).into();
        }
        if let Some(namespace) = namespace {
            manifest["metadata"]["namespace"] = namespace.into();
        }
        manifest
    }

    /// Takes in a copy that has the same key but differs. The result fails closed for both.
    #[doc(hidden)]
    pub fn merge_conflicting(&mut self, mut copy: Self) {
        // A policy that only audits has no say in what is enforced. A definition's tenants count in either mode.
        if self.mode() != copy.mode() && self.kind() != Kind::TenantDefinition {
            if copy.mode().enforces() { *self = copy.clone() } else { copy = self.clone() }
        }
        // The order of the copies must not decide how denials are answered.
        if self.deny_action().rejects() && !copy.deny_action().rejects() {
            std::mem::swap(self, &mut copy);
        }
        self.merge_same_kind(copy);
    }
}

/// Writes the object's manifest.
impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_manifest().serialize(serializer)
    }
}

/// Reads one manifest from a self-describing format. Any error in it fails, and warnings are lost.
impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (object, diagnostics) = Self::read_from(deserializer)?;
        parse::refuse_errors(&diagnostics)?;
        object.ok_or_else(|| de::Error::custom("this is not an object of a kind that is read"))
    }
}
