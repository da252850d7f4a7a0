//! Each kind of policy has rules: those that it lists, and those that it implies.
//!
//! This is the only module of the evaluator that turns policies into rules. It gives each rule its
//! [`Section`], and makes whatever cannot be understood fail closed.

use std::borrow::Cow;

use tenantflow_cluster::{
    Account, Action, BudgetStatus, Cluster, ClusterPeer, ClusterPolicy, DefaultAction,
    DefaultPolicy, DefaultScope, Kind, Mode, NetworkRule, Object, OneOf, Placement, PlatformTier,
    Policy, PortMatch, PortRange, Priority, Protocol, Relation, RuleName, RuleOrigin,
    ServiceAccount, Side, Source, Subject, TargetRule, TenancyType, TenantDefinition,
    TrafficTarget, Unlabeled,
};

use crate::rule::{Peers, Rule, Subjects};
use crate::tenancy::Tenancy;
use crate::tiers::{RuleGroup, Section};

/// The rules that the cluster-scoped policies have for one side.
pub(crate) fn platform_rules(cluster: &Cluster, side: Side) -> Vec<RuleGroup<'_>> {
    let policies = cluster.objects().filter(|object| {
        object.as_policy().is_some()
            && !object.kind().is_namespaced()
            && !cluster.is_left_out(object)
    });
    policies.flat_map(|policy| rules_of(cluster, policy, side)).collect()
}

/// The rules that the policies of one namespace have for one side.
pub(crate) fn namespace_rules<'a>(
    cluster: &'a Cluster,
    account: &Account,
    side: Side,
) -> Vec<RuleGroup<'a>> {
    let policies = policies_in_force(cluster, account);
    let Some(costliest) = policy_over_budget(cluster, account) else {
        return policies.flat_map(|policy| rules_of(cluster, policy, side)).collect();
    };
    // Over its budget, a namespace admits nothing to the pods that its policies select. An
    // AllowPolicy never closes a connection.
    let policies = policies.filter(|policy| policy.kind() != Kind::AllowPolicy);
    let mut list = RuleList { cluster, object: costliest, side, groups: Vec::new() };
    for subjects in policies.flat_map(|policy| subjects_of(cluster, policy, side)) {
        let isolation = list.start(Section::Isolation, None, subjects);
        isolation.deny_all(RuleName::OverBudget, costliest.source());
    }
    list.groups
}

/// The policies of a namespace, by kind and name, less those that are suspended or have no room to audit.
pub(crate) fn policies_in_force<'a>(
    cluster: &'a Cluster,
    account: &Account,
) -> impl Iterator<Item = &'a Object> {
    account.charges().filter(|(key, _)| account.counts(key)).filter_map(|(key, _)| cluster.get(key))
}

/// The policy to cut, if the namespace is over its budget.
pub(crate) fn policy_over_budget<'a>(
    cluster: &'a Cluster,
    account: &Account,
) -> Option<&'a Object> {
    match account.status() {
        BudgetStatus::Within | BudgetStatus::NoRoomToAudit => None,
        BudgetStatus::Over => cluster.get(account.costliest()?.0),
    }
}

/// The pods on whose side a namespaced policy has a say. This takes time linear in the policy's text,
/// whatever its rules cost.
pub(crate) fn subjects_of<'a>(
    cluster: &'a Cluster,
    object: &'a Object,
    side: Side,
) -> Vec<Subjects<'a>> {
    match object.downcast() {
        // Each of its rules would get its own copy of a route's ports.
        Some(target) => Vec::from_iter(target_subjects(target, side, false)),
        None => rules_of(cluster, object, side).iter().map(|group| group.subjects).collect(),
    }
}

/// Only a TrafficTarget that cannot be understood has a say on egress.
fn target_subjects(target: &TrafficTarget, side: Side, needs_proxy: bool) -> Option<Subjects<'_>> {
    let name = target.destination.as_ref().map(|account| account.name.as_str());
    (side == Side::Ingress || !target.is_readable())
        .then_some(Subjects::ServiceAccount { name, needs_proxy })
}

/// The rules that one object has for one side. A namespaced policy that has no say there has no group.
fn rules_of<'a>(cluster: &'a Cluster, object: &'a Object, side: Side) -> Vec<RuleGroup<'a>> {
    let mut list = RuleList { cluster, object, side, groups: Vec::new() };
    let (deny, allow, isolation) = match object.mode() {
        Mode::Enforce => (Section::Deny, Section::Allow, Section::Isolation),
        Mode::Audit => (Section::AuditedDeny, Section::AuditedAllow, Section::AuditedIsolation),
    };
    let selected = |pods| Subjects::Selected { namespaces: None, pods: Some(pods) };
    match object.as_policy() {
        None => {}
        Some(Policy::Tenancy(definition)) => list.tenancy(definition),
        Some(Policy::Cluster(policy)) => list.cluster_policy(policy),
        Some(Policy::Default(policy)) => list.default_policy(policy),
        Some(Policy::Deny(policy)) if policy.unreadable => {
            let group = list.start(deny, None, selected(&policy.pod_selector));
            group.deny_all(RuleName::Unreadable, &policy.source);
        }
        Some(Policy::Deny(policy)) => {
            list.own_rules(deny, selected(&policy.pod_selector), policy.rules(side), Action::Deny);
        }
        Some(Policy::Allow(policy)) => {
            list.own_rules(
                allow,
                selected(&policy.pod_selector),
                policy.rules(side),
                Action::Accept,
            );
        }
        Some(Policy::Network(policy)) => {
            // One that cannot be understood isolates both sides, and admits nothing.
            let rules = if policy.unreadable { Some(&[][..]) } else { policy.rules(side) };
            if let Some(rules) = rules {
                let subjects = selected(&policy.pod_selector);
                let group = list.start(allow, None, subjects);
                for (index, rule) in rules.iter().enumerate() {
                    group.network_rule(
                        RuleName::Listed { index, name: None },
                        rule,
                        Action::Accept,
                        cluster,
                    );
                }
                list.start(isolation, None, subjects).deny_all(RuleName::Isolation, &policy.source);
            }
        }
        Some(Policy::Target(target)) => list.traffic_target(target),
    }
    list.groups
}

/// The pods that a cluster policy names as its subject, or `None` if its TenantDefinition is missing.
pub(crate) fn cluster_subjects<'a>(
    cluster: &'a Cluster,
    policy: &'a ClusterPolicy,
) -> Option<Subjects<'a>> {
    Some(match &policy.subject {
        Subject::Pods { namespaces, pods } => {
            Subjects::Selected { namespaces: Some(namespaces), pods: Some(pods) }
        }
        Subject::TenantNamespaces(_) => {
            Subjects::Tenants(Tenancy::of(cluster.tenant_definition_for(policy)?))
        }
    })
}

/// The accounts that a TrafficTarget admits.
pub(crate) fn source_accounts(target: &TrafficTarget) -> &[ServiceAccount] {
    if target.is_readable() { &target.sources } else { &[] }
}

const ANY_PORT: Cow<'_, OneOf<PortMatch>> = Cow::Owned(OneOf::Any);

/// Collects the rules that one object has for one side.
struct RuleList<'a> {
    cluster: &'a Cluster,
    object: &'a Object,
    side: Side,
    groups: Vec<RuleGroup<'a>>,
}

impl<'a> RuleList<'a> {
    /// The rules of an AllowPolicy or a DenyPolicy.
    fn own_rules(
        &mut self,
        section: Section,
        subjects: Subjects<'a>,
        rules: &'a [NetworkRule],
        action: Action,
    ) {
        if rules.is_empty() {
            return;
        }
        let cluster = self.cluster;
        let group = self.start(section, None, subjects);
        for (index, rule) in rules.iter().enumerate() {
            let name = RuleName::Listed { index, name: rule.name.clone() };
            group.network_rule(name, rule, action, cluster);
        }
    }

    fn tenancy(&mut self, definition: &'a TenantDefinition) {
        let tenancy = Tenancy::of(definition);
        let subjects = Subjects::Tenants(tenancy);
        // A definition that cannot be understood is Hard, and its `rules` do not count.
        let (tenancy_type, rules) = match definition.is_readable() {
            true => (definition.tenancy_type, &definition.rules[..]),
            false => (Some(TenancyType::Hard), &[][..]),
        };
        for (index, rule) in rules.iter().enumerate() {
            let group = self.start(by_priority(rule.tier), Some(rule.priority), subjects);
            let name = RuleName::Listed { index, name: None };
            if rule.unreadable {
                group.unreadable_rule(name, &rule.source, rule.action);
            } else {
                let peers = Peers::Tenant(tenancy, rule.tenant);
                group.add(name, &rule.source, rule.action, peers, ANY_PORT);
            }
        }

        let accept_same = (Section::SameTenantAccept, Relation::Same, Action::Accept);
        let soft_deny = (Section::BaselineTenancyDeny, Relation::NotSame, Action::Deny);
        let hard_deny = (Section::HardTenancyDeny, Relation::NotSame, Action::Deny);
        let mut implied = match tenancy_type {
            None => return,
            Some(TenancyType::Soft) => vec![soft_deny],
            Some(TenancyType::Hard) => vec![hard_deny, soft_deny],
        };
        let mut defaults = self.cluster.default_policies().filter(|policy| policy.mode.enforces());
        if !defaults.any(|policy| denies_within_tenants(policy, self.side)) {
            implied.push(accept_same);
        }
        for (section, relation, action) in implied {
            let group = self.start(section, None, subjects);
            let peers = Peers::Tenant(tenancy, relation);
            group.add(RuleName::Tenancy(relation), &definition.source, action, peers, ANY_PORT);
        }
    }

    fn cluster_policy(&mut self, policy: &'a ClusterPolicy) {
        let (section, priority) = match policy.placement {
            Placement::Admin(priority) => (Section::AdminByPriority, Some(priority)),
            Placement::Cluster(tier, priority) => (by_priority(tier), Some(priority)),
            Placement::BaselineAdmin => (Section::BaselineAdmin, None),
        };
        let tenancy = self.cluster.tenant_definition_for(policy).map(Tenancy::of);
        let group = match cluster_subjects(self.cluster, policy).filter(|_| !policy.unreadable) {
            Some(subjects) => self.start(section, priority, subjects),
            None => self.start(Section::Unreadable, None, Subjects::ALL),
        };
        group.tie_break = Some((&policy.name, policy.placement.kind().name()));

        for (index, rule) in policy.rules(group.side).iter().enumerate() {
            let name = RuleName::Listed { index, name: rule.name.clone() };
            if rule.unreadable || tenancy.is_none() && rule.peers.iter().any(needs_definition) {
                group.unreadable_rule(name, &rule.source, rule.action);
            } else {
                let peers = Peers::Cluster(&rule.peers, tenancy);
                group.add(name, &rule.source, rule.action, peers, Cow::Borrowed(&rule.ports));
            }
        }
    }

    fn default_policy(&mut self, policy: &'a DefaultPolicy) {
        let users = Subjects::Selected { namespaces: policy.user_namespaces.as_ref(), pods: None };
        // Each section, with what `DefaultAllow` and `DefaultDeny` do in it.
        let sections: &[_] = match policy.is_readable() {
            true => &[
                (Section::AdminDefaults, users, Action::Pass, Action::Pass),
                (Section::BaselineDefaults, users, Action::Accept, Action::Deny),
            ],
            false => &[(Section::Unreadable, Subjects::ALL, Action::Accept, Action::Deny)],
        };
        // An audit leaves tenancy's accept in place, which must not hide what the entries would deny.
        let accepts = |definition: &TenantDefinition| {
            definition.mode.enforces()
                && (definition.tenancy_type.is_some() || !definition.is_readable())
        };
        let goes_ahead = !policy.mode.enforces()
            && denies_within_tenants(policy, self.side)
            && self.cluster.tenant_definitions().any(accepts);
        for &(section, subjects, default_allow, default_deny) in sections {
            for (&scope, value) in policy.entries(self.side) {
                let is_ahead =
                    goes_ahead && section == Section::BaselineDefaults && is_within(scope);
                let section = if is_ahead { Section::AuditedWithinTenant } else { section };
                let group = self.start(section, None, subjects);
                group.tie_break = Some((&policy.name, Kind::ClusterDefaultPolicy.name()));
                let action = match value {
                    DefaultAction::Allow => Action::Accept,
                    DefaultAction::Deny => Action::Deny,
                    DefaultAction::DefaultAllow => default_allow,
                    DefaultAction::DefaultDeny => default_deny,
                };
                let peers = scope_peers(policy, scope);
                group.add(RuleName::Default(scope), &policy.source, action, peers, ANY_PORT);
            }
        }
    }

    fn traffic_target(&mut self, target: &'a TrafficTarget) {
        let subjects = [false, true].map(|proxy| target_subjects(target, self.side, proxy));
        let [Some(any_pod), Some(with_proxy)] = subjects else { return };
        let cluster = self.cluster;
        let has_http =
            |rule: &TargetRule| !rule.http_matches(cluster, &target.namespace).is_empty();
        let names_tcp = target.names(Kind::TcpRoute);
        let names_http = target.names(Kind::HttpRouteGroup);
        let has_any_http = target.rules.iter().any(has_http);
        for (index, rule) in target.rules.iter().enumerate() {
            let (protocol, ports) = match rule.port_route(cluster, &target.namespace) {
                Some(route) => (route.protocol(), &route.ports[..]),
                None if !names_tcp && has_http(rule) => (Protocol::Tcp, &[][..]),
                None => continue,
            };
            // Flows cannot see HTTP, so its ports open only where a proxy has HTTP rules to apply.
            let needs_proxy = protocol == Protocol::Tcp && names_http;
            if needs_proxy && !has_any_http {
                continue;
            }
            let every_port = ports.is_empty().then_some(PortRange::ALL);
            let ranges = ports.iter().map(|&port| port.into()).chain(every_port);
            let ports =
                OneOf::Only(ranges.map(|range| PortMatch::Range(protocol, range)).collect());
            let subjects = if needs_proxy { with_proxy } else { any_pod };
            let group = self.start(Section::Allow, None, subjects);
            let name = RuleName::Listed { index, name: Some(rule.name.clone()) };
            let peers = Peers::ServiceAccounts(source_accounts(target));
            group.add(name, &rule.source, Action::Accept, peers, Cow::Owned(ports));
        }
        let group = self.start(Section::Isolation, None, any_pod);
        group.deny_all(RuleName::Isolation, &target.source);
    }

    /// Appends a group that has no rules yet.
    fn start(
        &mut self,
        section: Section,
        priority: Option<Priority>,
        subjects: Subjects<'a>,
    ) -> &mut RuleGroup<'a> {
        self.groups.push_mut(RuleGroup {
            policy: self.object,
            side: self.side,
            section,
            priority,
            tie_break: None,
            subjects,
            rules: Vec::new(),
        })
    }
}

impl<'a> RuleGroup<'a> {
    fn network_rule(
        &mut self,
        name: RuleName,
        rule: &'a NetworkRule,
        action: Action,
        cluster: &'a Cluster,
    ) {
        let peers = match &rule.peers {
            OneOf::Any => Peers::Any,
            OneOf::Only(peers) if !rule.compares_tenants() => Peers::Network(peers, None),
            OneOf::Only(peers) => match cluster.default_tenant_definition() {
                Some(definition) => Peers::Network(peers, Some(Tenancy::of(definition))),
                None => return self.unreadable_rule(name, &rule.source, action),
            },
        };
        self.add(name, &rule.source, action, peers, Cow::Borrowed(&rule.ports));
    }

    /// A rule that cannot be understood admits nothing if it accepts, and otherwise denies everything.
    fn unreadable_rule(&mut self, name: RuleName, source: &Source, action: Action) {
        match action {
            Action::Accept => {}
            Action::Deny | Action::Pass => self.deny_all(name, source),
        }
    }

    fn deny_all(&mut self, name: RuleName, source: &Source) {
        self.add(name, source, Action::Deny, Peers::Any, ANY_PORT);
    }

    fn add(
        &mut self,
        name: RuleName,
        source: &Source,
        action: Action,
        peers: Peers<'a>,
        ports: Cow<'a, OneOf<PortMatch>>,
    ) {
        // Of a policy that cannot be understood, only what denies counts.
        match action {
            Action::Accept | Action::Pass if self.section == Section::Unreadable => return,
            Action::Accept | Action::Pass | Action::Deny => {}
        }
        let tier = self.section.tier();
        let mut origin = RuleOrigin::new(self.policy.key(), self.side, tier, name, source.clone());
        origin.audit = match self.policy.mode() {
            Mode::Enforce => None,
            Mode::Audit => Some(action),
        };
        origin.rejects = match action {
            // The policy that is named for a budget has not asked for that denial.
            Action::Deny => {
                origin.audit.is_none()
                    && origin.rule != RuleName::OverBudget
                    && self.policy.deny_action().rejects()
            }
            Action::Accept | Action::Pass => false,
        };
        self.rules.push(Rule { origin, action, priority: self.priority, ports, peers });
    }
}

fn by_priority(tier: PlatformTier) -> Section {
    match tier {
        PlatformTier::Admin => Section::AdminByPriority,
        PlatformTier::Baseline => Section::BaselineByPriority,
    }
}

/// Whether a peer means nothing without a TenantDefinition.
fn needs_definition(peer: &ClusterPeer) -> bool {
    match peer {
        ClusterPeer::Tenant(_) => true,
        ClusterPeer::Pods { .. }
        | ClusterPeer::RelatedNamespaces { .. }
        | ClusterPeer::Nodes(_)
        | ClusterPeer::Networks(_)
        | ClusterPeer::DomainNames(_) => false,
    }
}

fn scope_peers(policy: &DefaultPolicy, scope: DefaultScope) -> Peers<'_> {
    match scope {
        DefaultScope::WithinUserNamespace => Peers::SameNamespace,
        // Only an unreadable policy lacks the labels, and then the entry denies everything.
        DefaultScope::WithinTenant if policy.tenancy_labels.is_empty() => Peers::Any,
        DefaultScope::WithinTenant => {
            let tenancy = Tenancy::ByLabels(&policy.tenancy_labels, Unlabeled::NoTenant);
            Peers::Tenant(tenancy, Relation::Same)
        }
        DefaultScope::WithinPodNetwork => Peers::AnyPod,
        DefaultScope::Default => Peers::Any,
    }
}

/// Whether a ClusterDefaultPolicy denies by default inside a namespace or a tenant. Tenancy's accept of
/// the same tenant would void that entry, so it is left out on this side.
fn denies_within_tenants(policy: &DefaultPolicy, side: Side) -> bool {
    policy.is_readable()
        && policy.entries(side).iter().any(|(&scope, value)| match value {
            DefaultAction::DefaultDeny => is_within(scope),
            DefaultAction::Allow | DefaultAction::Deny | DefaultAction::DefaultAllow => false,
        })
}

fn is_within(scope: DefaultScope) -> bool {
    match scope {
        DefaultScope::WithinUserNamespace | DefaultScope::WithinTenant => true,
        DefaultScope::WithinPodNetwork | DefaultScope::Default => false,
    }
}
