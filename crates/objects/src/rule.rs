//! What the rules of all policy kinds have in common: sides, actions, tiers and lists of peers or ports.
//!
//! These enums are closed on purpose. A new variant must fail to compile wherever it has to be decided.

use std::fmt;

use tenantflow_manifest::decode::{Field, Fields};
use tenantflow_manifest::{Code, Kind};
use tenantflow_net::{Cidr, ValueError};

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

    /// The key under which a policy lists the rules of this side.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Egress => "egress",
            Self::Ingress => "ingress",
        }
    }

    /// The key under which a rule of this side lists its peers.
    pub(crate) fn peers_key(self) -> &'static str {
        match self {
            Self::Egress => "to",
            Self::Ingress => "from",
        }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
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

/// A tier of rules. Each side walks them in this order, and accepts what none decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tier {
    /// The platform's rules that no namespace can override.
    Admin,
    /// DenyPolicy.
    Deny,
    /// AllowPolicy, NetworkPolicy and TrafficTarget.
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
    pub fn listed(&self) -> &[T] {
        match self {
            Self::Any => &[],
            Self::Only(entries) => entries,
        }
    }

    /// Whether it is an empty list, which matches nothing.
    pub fn is_nothing(&self) -> bool {
        match self {
            Self::Any => false,
            Self::Only(entries) => entries.is_empty(),
        }
    }

    /// Decodes a list in which no entries means everything. A list with an error matches nothing.
    pub(crate) fn read<'t>(
        list: Option<Field<'t>>,
        entry: impl FnMut(Field<'t>) -> Option<T>,
    ) -> Self {
        let Some(list) = list else { return Self::Any };
        match list.whole(|list| Some(list.each(entry))) {
            Some(entries) if entries.is_empty() => Self::Any,
            entries => Self::Only(entries.unwrap_or_default()),
        }
    }
}

/// How a peer pod's tenant compares with the subject pod's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Relation {
    /// They are one.
    Same,
    /// They differ.
    NotSame,
}

pub(crate) fn read_relation(field: Field<'_>) -> Option<Relation> {
    field.choice(&[("Same", Relation::Same), ("NotSame", Relation::NotSame)])
}

pub(crate) fn read_tier(fields: Fields<'_>) -> Option<PlatformTier> {
    let tiers = [("Admin", PlatformTier::Admin), ("Baseline", PlatformTier::Baseline)];
    fields.require("tier")?.choice(&tiers)
}

pub(crate) fn read_priority(fields: Fields<'_>) -> Option<Priority> {
    let field = fields.require("priority")?;
    field.ok(Priority::new(field.integer()?))
}

/// A rule's action, which is Deny if it cannot be read.
pub(crate) fn read_action(rule: Fields<'_>, kind: Kind) -> Action {
    let Some(field) = rule.require("action") else { return Action::Deny };
    let says_allow = matches!(kind, Kind::AdminNetworkPolicy | Kind::BaselineAdminNetworkPolicy);
    let (accept, synonym) = if says_allow { ("Allow", "Accept") } else { ("Accept", "Allow") };
    if field.peek() == Some(synonym) {
        field.warn(Code::Nonstandard, format!("in a {kind} this action is spelt `{accept}`"));
        return Action::Accept;
    }
    let actions = [(accept, Action::Accept), ("Deny", Action::Deny), ("Pass", Action::Pass)];
    let offered = if kind == Kind::BaselineAdminNetworkPolicy { &actions[..2] } else { &actions };
    field.choice(offered).unwrap_or(Action::Deny)
}
