//! Namespace. One with an error keeps the labels that could be read, and is quarantined.

use serde_json::Value;
use tenantflow_manifest::decode::{Fields, Metadata};
use tenantflow_manifest::{Kind, Source};

use crate::Labels;
use crate::resource::Resource;
use crate::selector::{labels_of, write_labels};

/// A Namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Namespace {
    /// The name.
    pub name: String,
    /// The labels. [`NAME_LABEL`](crate::NAME_LABEL) counts as the name, whatever it is here.
    pub labels: Labels,
    /// Where it was read.
    pub source: Source,
}

impl Namespace {
    /// A namespace with these labels.
    pub fn new(name: impl Into<String>, labels: impl Into<Labels>) -> Self {
        Self { name: name.into(), labels: labels.into(), source: Source::default() }
    }
}

impl Resource for Namespace {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::Namespace, None, &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        manifest.warn_of_unindented("metadata", &["labels"]);
        let mut labels = labels_of(&metadata);
        if manifest.field.is_faulty() {
            labels.quarantine();
        }
        Some(Self { name: metadata.name, labels, source: metadata.source })
    }

    fn write(&self) -> Value {
        write_labels(&self.labels)
    }

    fn merge_conflicting(&mut self, copy: Self) {
        self.labels.keep_shared(&copy.labels);
        self.labels.quarantine();
    }
}
