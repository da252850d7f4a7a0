//! A snapshot is a `List` that an agent wrote. Its annotations have what decides the node's flows
//! besides the objects.

use tenantflow_manifest::decode::Field;

/// What a snapshot says about the agent that wrote it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The agent's node.
    pub node: String,
    /// The text of a layout file for its policy stage. The first release did not write one.
    pub layout: Option<String>,
}

impl Snapshot {
    /// The annotation that has [`node`](Self::node).
    pub const NODE_ANNOTATION: &str = "tenantflow.dev/node";
    /// The annotation that has [`layout`](Self::layout).
    pub const LAYOUT_ANNOTATION: &str = "tenantflow.dev/layout";

    /// Decodes a list's annotations, if it is a snapshot.
    pub(super) fn read(list: Field<'_>) -> Option<Self> {
        let annotations = list.child("metadata")?.child("annotations")?;
        let text = |key| Some(annotations.child(key)?.peek()?.to_owned());
        Some(Self { node: text(Self::NODE_ANNOTATION)?, layout: text(Self::LAYOUT_ANNOTATION) })
    }
}
