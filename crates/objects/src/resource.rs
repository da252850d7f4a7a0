//! What each kind must say about itself. The table in `kinds/mod.rs` calls these methods, so a kind
//! that lacks one does not compile.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::Value;
use tenantflow_manifest::decode::{Fields, Metadata};
use tenantflow_manifest::{Diagnostic, Kind};

/// The type that holds the objects of one kind, or of several kinds with one shape.
pub(crate) trait Resource: Sized {
    /// The object's kind, namespace and name.
    fn identity(&self) -> (Kind, Option<&str>, &str);

    /// Decodes a manifest. One that has errors must still give an object, in a form that fails
    /// closed. `None` is only for a manifest that cannot be tied to anything.
    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self>;

    /// The manifest, without its `apiVersion`, `kind`, namespace and name. It must read back as an
    /// object that admits no more than this one.
    fn write(&self) -> Value;

    /// Takes in a copy that has the same key but differs. The result must fail closed for both.
    fn merge_conflicting(&mut self, copy: Self);

    /// Whether the object is cluster-scoped, and an error has cost it all of its meaning.
    fn fails_closed_whole(&self) -> bool {
        false
    }

    /// Reports the faults that the object has by itself, also when it was built in code.
    fn check(&self, _report: &mut dyn FnMut(Diagnostic)) {}
}

/// Keeps only the addresses that another copy of the object has too.
pub(crate) fn keep_shared(addresses: &mut Vec<IpAddr>, other: Vec<IpAddr>) {
    let other = BTreeSet::from_iter(other);
    addresses.retain(|address| other.contains(address));
}
