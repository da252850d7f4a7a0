//! The tiers hold every rule of a cluster, in the order in which the rules are asked.
//!
//! [`Tiers::rules`] is the only place that lists the rules which govern one side of a pod. A single
//! verdict, `verify` and the reports all read that list, so they cannot disagree about it.

use std::collections::{BTreeMap, HashMap};

use tenantflow_cluster::{Object, Pod, Priority, Side, Tier};

use crate::inventory::NamespaceView;
use crate::rule::{Rule, Subjects};

/// The tiers, in the order in which a side asks them.
pub(crate) const TIERS: [Tier; 4] = [Tier::Admin, Tier::Deny, Tier::Namespace, Tier::Baseline];

/// A part of a tier. The sections are asked in the order in which they are declared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Section {
    /// Admin: the Deny rules of cluster-scoped policies that cannot be understood, for every pod.
    Unreadable,
    /// Admin: AdminNetworkPolicy, ClusterNetworkPolicy and a TenantDefinition's `rules`.
    AdminByPriority,
    /// Admin: Hard tenancy denies other tenants.
    HardTenancyDeny,
    /// Admin: ClusterDefaultPolicy.
    AdminDefaults,

    /// Deny: DenyPolicies that audit. They come first, so that no enforced one hides their matches.
    AuditedDeny,
    /// Deny: the other DenyPolicies.
    Deny,

    /// Namespace: the rules of AllowPolicies, NetworkPolicies and TrafficTargets.
    Allow,
    /// Namespace: the rules of policies that audit, which would accept what isolation denies.
    AuditedAllow,
    /// Namespace: a policy that isolates the pod denies all the rest.
    Isolation,
    /// Namespace: a policy that audits would do so.
    AuditedIsolation,

    /// Baseline: the entries of an audited ClusterDefaultPolicy that, if they were enforced, would
    /// displace the next section.
    AuditedWithinTenant,
    /// Baseline: Soft and Hard tenancy accept the same tenant.
    SameTenantAccept,
    /// Baseline: ClusterNetworkPolicy and a TenantDefinition's `rules`.
    BaselineByPriority,
    /// Baseline: BaselineAdminNetworkPolicy.
    BaselineAdmin,
    /// Baseline: Soft and Hard tenancy deny other tenants.
    BaselineTenancyDeny,
    /// Baseline: ClusterDefaultPolicy.
    BaselineDefaults,
}

impl Section {
    pub(crate) fn tier(self) -> Tier {
        use Section::*;
        match self {
            Unreadable | AdminByPriority | HardTenancyDeny | AdminDefaults => Tier::Admin,
            AuditedDeny | Deny => Tier::Deny,
            Allow | AuditedAllow | Isolation | AuditedIsolation => Tier::Namespace,
            AuditedWithinTenant | SameTenantAccept | BaselineByPriority | BaselineAdmin
            | BaselineTenancyDeny | BaselineDefaults => Tier::Baseline,
        }
    }
}

/// Consecutive rules of one policy that have the same subjects, which are then tested only once.
#[derive(Debug)]
pub(crate) struct RuleGroup<'a> {
    pub(crate) policy: &'a Object,
    pub(crate) side: Side,
    pub(crate) section: Section,
    /// Within a section, the lowest priority goes first.
    pub(crate) priority: Option<Priority>,
    /// The policy's name and kind, which break a tie. Groups without them, such as tenancy's, go
    /// first and stay in the order of their objects.
    pub(crate) tie_break: Option<(&'a str, &'static str)>,
    pub(crate) subjects: Subjects<'a>,
    pub(crate) rules: Vec<Rule<'a>>,
}

type Groups<'a> = BTreeMap<(Side, Tier), Vec<RuleGroup<'a>>>;

#[derive(Debug, Default)]
pub(crate) struct Tiers<'a> {
    platform: Groups<'a>,
    namespaces: HashMap<String, Groups<'a>>,
}

impl<'a> Tiers<'a> {
    /// Adds all the rules that a namespace, or else the platform, has for one side.
    pub(crate) fn insert(&mut self, namespace: Option<&str>, mut groups: Vec<RuleGroup<'a>>) {
        let owner = match namespace {
            Some(name) => self.namespaces.entry(name.to_owned()).or_default(),
            None => &mut self.platform,
        };
        groups.sort_by_key(|group| (group.section, group.priority, group.tie_break));
        for group in groups {
            owner.entry((group.side, group.section.tier())).or_default().push(group);
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Rule<'a>> {
        let owners = self.namespaces.values().chain([&self.platform]);
        owners.flat_map(BTreeMap::values).flatten().flat_map(|group| &group.rules)
    }

    /// The rules of `tier` that govern this side of `pod`, in order. `namespace` is the pod's.
    pub(crate) fn rules(
        &self,
        pod: &'a Pod,
        namespace: NamespaceView<'a>,
        side: Side,
        tier: Tier,
    ) -> impl Iterator<Item = &Rule<'a>> {
        let owner = match tier {
            Tier::Admin | Tier::Baseline => Some(&self.platform),
            Tier::Deny | Tier::Namespace => self.namespaces.get(namespace.name),
        };
        let groups = owner.and_then(|groups| groups.get(&(side, tier))).into_iter().flatten();
        groups
            .filter(move |group| group.subjects.include(pod, namespace))
            .flat_map(|group| &group.rules)
    }
}
