//! The entry points of a stage, each with its exit for accepted packets. A host that routes between
//! its own egress and ingress checks gives the stage one for each direction.

/// An entry point of the stage, and the exit that goes with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(deny_unknown_fields)]
pub struct Passage {
    /// The table to which the host sends packets. The stage fills it.
    pub entry: u8,
    /// The host's table to which accepted packets go.
    pub accept: u8,
}

/// Where packets enter and leave the stage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Passages {
    /// One entry point judges both sides of a packet's connection.
    Both(Passage),
    /// Each entry point judges one side. A packet between two local pods must take both, in order.
    PerSide {
        /// Judges the side of the pod that sends the packet, be it client or server.
        egress: Passage,
        /// Judges the side of the pod that receives the packet.
        ingress: Passage,
    },
}
