//! Names an object or a rule in plain strings, which survive the way from an agent to the command
//! even if only one of them knows the kind.

use std::fmt;

use serde::{Deserialize, Serialize};
use tenantflow::model::{
    Action, Kind, ObjectKey, Owner, Position, RuleName, RuleOrigin, Side, Tier,
};

use crate::text::Escaped;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectName {
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

impl From<&ObjectKey> for ObjectName {
    fn from(ObjectKey { kind, namespace, name }: &ObjectKey) -> Self {
        Self { kind: kind.name().to_owned(), namespace: namespace.clone(), name: name.clone() }
    }
}

impl ObjectName {
    /// The name, after the namespace if there is one.
    pub fn path(&self) -> String {
        match &self.namespace {
            Some(namespace) => format!("{namespace}/{}", self.name),
            None => self.name.clone(),
        }
    }

    /// Who answers for it.
    pub fn owner(&self) -> Owner<'_> {
        self.namespace.as_deref().map_or(Owner::Platform, Owner::Namespace)
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", Escaped(&self.kind), self.path().escape_debug())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    file: String,
    line: u32,
    column: u32,
}

impl From<&Position> for Place {
    fn from(Position { file, line, column }: &Position) -> Self {
        Self { file: file.to_string(), line: *line, column: *column }
    }
}

/// A [`RuleOrigin`], as JSON shows it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule {
    pub policy: ObjectName,
    pub side: String,
    pub tier: String,
    pub rule: String,
    /// The place of a rule that its policy lists. An implied rule has none.
    pub index: Option<usize>,
    pub name: Option<String>,
    pub audit: Option<String>,
    owner: String,
    position: Option<Place>,
}

impl From<&RuleOrigin> for Rule {
    fn from(origin: &RuleOrigin) -> Self {
        let (index, name) = match &origin.rule {
            RuleName::Listed { index, name } => (Some(*index), name.clone()),
            RuleName::Merged
            | RuleName::Isolation
            | RuleName::Unreadable
            | RuleName::OverBudget
            | RuleName::Tenancy(_)
            | RuleName::Default(_) => (None, None),
        };
        let verb = |action| match action {
            Action::Accept => "accept",
            Action::Deny => "deny",
            Action::Pass => "pass",
        };
        let owner = match origin.owner() {
            Owner::Platform => "platform",
            Owner::Namespace(_) => "namespace",
        };
        Self {
            policy: (&origin.policy).into(),
            side: origin.side.to_string(),
            tier: origin.tier.to_string(),
            rule: origin.rule.to_string(),
            index,
            name,
            audit: origin.audit.map(|action| verb(action).to_owned()),
            owner: owner.to_owned(),
            position: origin.source.0.as_ref().map(Place::from),
        }
    }
}

impl Rule {
    /// Its side and its tier, where this version knows them.
    pub fn side_and_tier(&self) -> (Option<Side>, Option<Tier>) {
        let tiers = [Tier::Admin, Tier::Deny, Tier::Namespace, Tier::Baseline];
        let side = Side::ALL.into_iter().find(|side| side.to_string() == self.side);
        (side, tiers.into_iter().find(|tier| tier.to_string() == self.tier))
    }

    /// Sorts by policy, and then in the order in which a packet meets the rules.
    pub(crate) fn order(&self) -> impl Ord + use<> {
        let kind = Kind::ALL.into_iter().find(|kind| kind.name() == self.policy.kind);
        let (side, tier) = self.side_and_tier();
        (kind, self.policy.clone(), side, tier, self.index.unwrap_or(usize::MAX))
    }
}

/// As in `NetworkPolicy shop/db, ingress isolation (namespace shop)`.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { policy, side, rule, .. } = self;
        write!(f, "{policy}, {} {} ({})", Escaped(side), Escaped(rule), policy.owner())
    }
}
