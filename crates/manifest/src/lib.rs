//! This crate reads what all Kubernetes manifests have in common: a kind, a name, and text in which
//! each fault has a place.
//!
//! Text takes three steps to become an object:
//!
//! 1. [`files`] and [`Input`] turn paths into bytes, and bytes into text.
//! 2. [`parse`] turns YAML, JSON or any serde format into a [`Tree`](tree::Tree) of values, one manifest at
//!    a time, so that a list of 150,000 pods is never in memory whole.
//! 3. [`decode`] reads typed values from that tree, and reports each fault as a [`Diagnostic`] with
//!    its line and column.
//!
//! This crate knows each [`Kind`] by name only. The fields of a kind are in `tenantflow-objects`.
//! No input makes it panic, and all input is held to the [`limits`].

mod code;
pub mod decode;
mod diagnostic;
pub mod files;
mod input;
mod key;
mod kind;
pub mod limits;
pub mod parse;
pub mod tree;
pub mod write;

pub use code::Code;
pub use diagnostic::{Diagnostic, Position, Severity, Source};
pub use input::{DEFAULT_NAMESPACE, Input, decode_text};
pub use key::ObjectKey;
pub use kind::{Kind, Role};

/// The annotation in which `kubectl apply` keeps the manifest that it applied.
pub const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The annotation with which a pod asks Multus for further networks.
pub const NETWORKS_ANNOTATION: &str = "k8s.v1.cni.cncf.io/networks";
