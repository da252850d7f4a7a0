//! Says what to compile for: which node, which layout, and whether the policy stage stands alone.
//! These are plain values, which the compiler checks when it is made.

use crate::Layout;

/// What stands around the policy stage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pipeline {
    /// The host's own flows, as the layout describes them.
    StageOnly,
    /// Port security before the stage and delivery after it, for a bridge with no other flows.
    ///
    /// This pipeline is the stage's host. Of the layout it leaves you the tables, the entry and
    /// exit, the registers, the cookie and a fixed zone.
    #[non_exhaustive]
    Standalone {
        /// The OpenFlow port towards other nodes and the outside.
        uplink: u16,
        /// The OpenFlow port of the node's own network stack.
        host: u16,
    },
}

/// The node and the pipeline to compile for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The node's name. Its pods are the local ones.
    pub node: String,
    /// Where the policy stage goes.
    pub layout: Layout,
    /// What stands around it.
    pub pipeline: Pipeline,
}

impl Config {
    /// The standalone pipeline, in the default layout.
    pub fn standalone(node: impl Into<String>, uplink: u16, host: u16) -> Self {
        let pipeline = Pipeline::Standalone { uplink, host };
        Self { node: node.into(), layout: Layout::default(), pipeline }
    }

    /// The policy stage alone.
    pub fn stage(node: impl Into<String>, layout: Layout) -> Self {
        Self { node: node.into(), layout, pipeline: Pipeline::StageOnly }
    }
}
