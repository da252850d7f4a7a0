//! The one form to which every kind of policy lowers: a subject, and rules of peers, services and
//! an action in a tier. No pass after lowering knows the kind. "Anyone" and "no one" are different
//! values here, so an empty list never opens traffic.

use std::sync::Arc;

use tenantflow_cluster::{
    Action, IpBlock, ObjectKey, OneOf, PortMatch, Protocol, RuleName, RuleOrigin, Side, Source,
    Tier,
};

use crate::rules::select::{Condition, Conditions};
use crate::rules::tenant::Comparison;
use crate::util::digest::Digest;

/// The rules of one object, which share a subject.
#[derive(Debug)]
pub(crate) struct Policy {
    pub key: ObjectKey,
    pub tie: Tie,
    /// Whether its rules only count, and let evaluation go on.
    pub audits: bool,
    /// Whether what it denies is answered.
    pub rejects: bool,
    /// A comparison for which it keeps room, whether or not its rules read that.
    pub reserved: Option<Arc<Comparison>>,
    /// For a namespace's policy, a digest of the name of its tenant, or else of the namespace.
    pub payer: u64,
    /// Whether its namespace has so many rules that flows are saved at the cost of their own counters.
    pub merges_rules: bool,
    /// Whether its selectors may take a flag for each condition that is not an equality.
    pub takes_flags: bool,
    pub subject: Conditions,
    /// Those of one tier, level and side are in their order of evaluation.
    pub rules: Vec<Rule>,
}

/// Whose rules go first among those of one level.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tie {
    AuditedDefault,
    Tenancy,
    ByName,
}

/// A policy's subject, and its rules.
pub(crate) type Lowered = (Conditions, Vec<Rule>);

/// What lowering hands to a target that keeps its rules between changes.
pub(crate) enum PolicyChange {
    /// Adds the policy, in place of any with its key.
    Put(Policy),
    /// Removes the policy with this key, if there is one.
    Remove(ObjectKey),
}

/// A rule's place in an ordered tier: the lowest level goes first.
pub(crate) type Level = u16;

/// The highest level.
pub(crate) const LAST_LEVEL: Level = 1004;

#[derive(Debug)]
pub(crate) struct Rule {
    pub side: Side,
    pub tier: Tier,
    /// Without meaning in the tiers that a namespace owns.
    pub level: Level,
    /// What its subject must meet besides the policy's.
    pub only: Option<Condition>,
    pub peers: OneOf<Peer>,
    pub services: OneOf<PortMatch>,
    pub action: Action,
    pub name: RuleName,
    pub source: Source,
}

#[derive(Debug, Clone)]
pub(crate) enum Peer {
    /// Pods that meet the conditions. With none, unknown pods too.
    Pods(Conditions),
    /// Pods whose tenant is, or is not, the subject's.
    Tenant {
        comparison: Arc<Comparison>,
        same: bool,
        /// What else they must meet. With no conditions, unknown pods may match.
        pods: Conditions,
    },
    /// The addresses of the nodes or names that meet the condition.
    Listed(Condition),
    Block(IpBlock),
}

/// How a rule takes its turn among the others of its tier.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RuleClass {
    /// A platform's rule, in Admin or Baseline. The first that matches decides.
    Ordered,
    /// A namespace's rule of the Deny tier.
    Deny,
    /// A namespace's rule that accepts. Their order does not matter.
    Accept,
    /// The denial of what none of a namespace's rules accepts.
    Isolation,
}

impl Policy {
    /// A policy that enforces, loses ties, and has no limit from its budget.
    pub fn new(key: ObjectKey, subject: Conditions, rules: Vec<Rule>) -> Self {
        Self {
            key,
            tie: Tie::ByName,
            audits: false,
            rejects: false,
            reserved: None,
            payer: 0,
            merges_rules: false,
            takes_flags: true,
            subject,
            rules,
        }
    }

    pub fn comparisons(&self) -> impl Iterator<Item = &Arc<Comparison>> {
        let read = self.rules.iter().flat_map(Rule::comparisons).map(|(comparison, _)| comparison);
        read.chain(&self.reserved)
    }

    /// Whether one of its rules denies, and has the packet answered.
    pub fn rule_rejects(&self, rule: &Rule) -> bool {
        match rule.action {
            Action::Deny => self.rejects,
            Action::Accept | Action::Pass => false,
        }
    }

    /// For a platform policy, what orders it among those of one level.
    pub fn tie_order(&self) -> Option<(Tie, String, &'static str)> {
        let ObjectKey { kind, namespace, name } = &self.key;
        namespace.is_none().then(|| (self.tie, name.clone(), kind.name()))
    }

    /// For a policy of the Deny tier, its namespace.
    pub fn denies_for(&self) -> Option<&String> {
        let denies = self.rules.first().is_some_and(|rule| rule.class() == RuleClass::Deny);
        self.key.namespace.as_ref().filter(|_| denies)
    }

    pub fn subject_of(&self, rule: &Rule) -> Conditions {
        rule.only.clone().map_or_else(|| self.subject.clone(), |only| self.subject.and(only))
    }

    pub fn origin(&self, rule: &Rule) -> RuleOrigin {
        let name = rule.name.clone();
        let source = rule.source.clone();
        let mut origin = RuleOrigin::new(self.key.clone(), rule.side, rule.tier, name, source);
        origin.audit = self.audits.then_some(rule.action);
        origin.rejects = self.rule_rejects(rule);
        origin
    }

    /// A digest for each rule that lasts while other rules come and go, as counters must.
    ///
    /// It covers the rule's name, or what it says if it has none, and never its index.
    pub fn rule_digests(&self) -> Vec<u64> {
        let ObjectKey { kind, namespace, name } = &self.key;
        let policy =
            Digest::default().text(kind.name()).each(namespace.as_deref(), Digest::text).text(name);
        // What an audit has counted is no count of denials.
        let policy = if self.audits { policy.text("audit") } else { policy };
        let mut seen = foldhash::HashMap::default();
        let of_rule = |rule: &Rule| {
            let digest = rule.digest(policy);
            let twins: &mut u64 = seen.entry(digest.finish()).or_default();
            *twins += 1;
            digest.number(*twins).finish()
        };
        self.rules.iter().map(of_rule).collect()
    }
}

impl Rule {
    pub fn class(&self) -> RuleClass {
        match (self.tier, self.action) {
            (Tier::Admin | Tier::Baseline, _) => RuleClass::Ordered,
            (Tier::Deny, _) => RuleClass::Deny,
            (Tier::Namespace, Action::Accept) => RuleClass::Accept,
            (Tier::Namespace, Action::Deny | Action::Pass) => RuleClass::Isolation,
        }
    }

    /// The tenant comparisons that it reads, and whether it asks for Same.
    pub fn comparisons(&self) -> impl Iterator<Item = (&Arc<Comparison>, bool)> {
        self.peers.listed().iter().filter_map(|peer| match peer {
            Peer::Tenant { comparison, same, .. } => Some((comparison, *same)),
            Peer::Pods(_) | Peer::Listed(_) | Peer::Block(_) => None,
        })
    }

    /// Adds what it says: its action, peers and services.
    pub fn content_digest(&self, digest: Digest) -> Digest {
        let digest = digest.number(self.action as u64).each(self.peers.listed(), Peer::digest);
        digest.each(self.services.listed(), |digest, service| match service {
            PortMatch::Range(protocol, ports) => digest
                .text(protocol.name())
                .number(u64::from(ports.first()) << 16 | u64::from(ports.last())),
            PortMatch::Named(protocol, name) => {
                digest.each(protocol.map(Protocol::name), Digest::text).text(name)
            }
            PortMatch::Icmp(messages) => digest.text(&messages.to_string()),
        })
    }

    pub fn has_named_port(&self) -> bool {
        self.services.listed().iter().any(|service| matches!(service, PortMatch::Named(..)))
    }

    fn digest(&self, policy: Digest) -> Digest {
        let digest = policy.number(self.side as u64).number((self.tier == Tier::Baseline).into());
        // The copies of a rule for namespaces' DNS answers come and go apart.
        let digest = match self.peers.listed().first() {
            Some(Peer::Listed(Condition::Domains(_, Some(namespace)))) => {
                digest.number(namespace.digest())
            }
            _ => digest,
        };
        match &self.name {
            RuleName::Listed { name: Some(name), .. } => digest.text("named").text(name),
            RuleName::Listed { name: None, .. } => self.content_digest(digest),
            RuleName::Merged
            | RuleName::Isolation
            | RuleName::Unreadable
            | RuleName::OverBudget
            | RuleName::Tenancy(_)
            | RuleName::Default(_) => digest.text(&self.name.to_string()),
        }
    }
}

impl Peer {
    fn digest(digest: Digest, peer: &Self) -> Digest {
        match peer {
            Self::Pods(pods) => pods.digest(digest),
            Self::Tenant { same, pods, .. } => pods.digest(digest.number((*same).into())),
            Self::Listed(condition) => condition.digest(digest),
            Self::Block(block) => {
                let prefixes = [&block.cidr].into_iter().chain(&block.except);
                digest.each(prefixes, |digest, prefix| digest.text(&prefix.to_string()))
            }
        }
    }
}
