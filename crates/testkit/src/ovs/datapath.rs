//! Tests with real sockets can run on the userspace datapath or on the kernel's. The variable
//! `OVS_DATAPATH` chooses, and an unknown value panics.

/// Where Open vSwitch forwards packets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Datapath {
    /// In ovs-vswitchd, which works under any kernel.
    Userspace,
    /// In the module `openvswitch`, which `scripts/guest` has.
    Kernel,
}

impl Datapath {
    /// The one that `OVS_DATAPATH` names: `system`, or by default `netdev`.
    pub fn chosen() -> Self {
        match std::env::var("OVS_DATAPATH").unwrap_or_default().as_str() {
            "" | "netdev" => Self::Userspace,
            "system" => Self::Kernel,
            other => panic!("OVS_DATAPATH is {other:?}, but must be netdev or system"),
        }
    }

    /// Its `datapath_type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Userspace => "netdev",
            Self::Kernel => "system",
        }
    }
}
