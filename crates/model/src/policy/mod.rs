//! The policy kinds.
//!
//! What could not be understood stays in the model, marked `unreadable`, so that it fails closed.

mod cluster;
mod deny;
mod http;
mod network;
mod target;
mod tenancy;

use std::fmt;

pub use cluster::{ClusterPeer, ClusterPolicy, ClusterRule, Placement, Subject};
pub use deny::DenyPolicy;
pub use http::{HttpMatch, HttpRouteGroup, Pattern};
pub use network::{NetworkPeer, NetworkPolicy, NetworkRule};
pub use target::{PortRoute, ServiceAccount, TargetRule, TrafficTarget};
pub use tenancy::{
    DefaultAction, DefaultPolicy, DefaultScope, Relation, TenancyType, TenantDefinition,
    TenantRule, Unlabeled,
};

use crate::{Cidr, PortRange, Protocol, ValueError};

/// The side of a connection that a rule decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    /// The client's.
    Egress,
    /// The server's.
    Ingress,
}

impl Side {
    /// Both sides, in the order of evaluation.
    pub const ALL: [Self; 2] = [Self::Egress, Self::Ingress];
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Egress => "egress",
            Self::Ingress => "ingress",
        })
    }
}

/// What a matching rule does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    /// Accepts this side. AdminNetworkPolicy calls it `Allow`.
    Accept,
    /// Denies the connection.
    Deny,
    /// Skips the rest of the tier.
    Pass,
}

/// The annotation that gives a NetworkPolicy or a cluster policy its [`Mode`].
pub const MODE_ANNOTATION: &str = "tenantflow.dev/mode";

/// Whether a policy's rules decide.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    /// They do.
    #[default]
    Enforce,
    /// They change no verdict. On each side, the first that would have decided counts and logs.
    Audit,
}

/// A tier of rules. Each side walks them in this order, and accepts what none decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tier {
    /// The platform's rules that no namespace can override.
    Admin,
    /// DenyPolicy.
    Deny,
    /// NetworkPolicy and TrafficTarget.
    Namespace,
    /// The platform's defaults.
    Baseline,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Admin => "Admin",
            Self::Deny => "Deny",
            Self::Namespace => "Namespace",
            Self::Baseline => "Baseline",
        })
    }
}

/// One of the two tiers that the platform owns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PlatformTier {
    /// See [`Tier::Admin`].
    Admin,
    /// See [`Tier::Baseline`].
    Baseline,
}

impl From<PlatformTier> for Tier {
    fn from(tier: PlatformTier) -> Self {
        match tier {
            PlatformTier::Admin => Self::Admin,
            PlatformTier::Baseline => Self::Baseline,
        }
    }
}

/// A priority from 0 to 1000. The lowest goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority(u16);

impl Priority {
    /// The priority that goes first.
    pub const FIRST: Self = Self(0);
    /// The priority that goes last.
    pub const LAST: Self = Self(1000);

    /// Checks the range.
    pub fn new(priority: i64) -> Result<Self, ValueError> {
        let valid = u16::try_from(priority).ok().map(Self).filter(|&valid| valid <= Self::LAST);
        valid.ok_or_else(|| ValueError(format!("the priority {priority} is not from 0 to 1000")))
    }

    /// The number.
    pub fn get(self) -> u16 {
        self.0
    }
}

/// A prefix less some of its parts: a NetworkPolicy's `ipBlock`, or one entry of `networks`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IpBlock {
    /// The prefix.
    pub cidr: Cidr,
    /// What is left out of this block, and of no other.
    pub except: Vec<Cidr>,
}

impl From<Cidr> for IpBlock {
    fn from(cidr: Cidr) -> Self {
        Self { cidr, except: Vec::new() }
    }
}

/// One entry of a rule's `ports` or `protocols`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PortMatch {
    /// Server ports by number.
    Range(Protocol, PortRange),
    /// The server pod's ports of this name. Without a protocol, the pod's own counts.
    Named(Option<Protocol>, String),
}

/// The peers or the ports of a rule.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OneOf<T> {
    /// Everything. Kubernetes writes this as an absent or empty list.
    Any,
    /// What one of these matches. An empty list matches nothing.
    Only(Vec<T>),
}

impl<T> OneOf<T> {
    /// The entries, of which `Any` has none.
    #[doc(hidden)]
    pub fn listed(&self) -> &[T] {
        match self {
            Self::Any => &[],
            Self::Only(entries) => entries,
        }
    }
}
