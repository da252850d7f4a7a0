//! The order in which the platform's policies are asked.

use tenantflow_model::{
    Cluster, ClusterPolicy, DefaultAction, DefaultPolicy, DefaultScope, Kind, Mode, Object,
    Placement, PlatformTier, Side, Subject, TenancyType, TenantDefinition,
};

/// Something that has a place in a tier.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Entry<'a> {
    /// A policy that cannot be understood: only what denies counts, for every pod.
    UnreadablePolicy(&'a ClusterPolicy),
    /// The same for a ClusterDefaultPolicy.
    UnreadableDefaults(&'a DefaultPolicy),
    Policy(&'a ClusterPolicy),
    /// The definition's rule with this index.
    TenantRule(&'a TenantDefinition, usize),
    /// For one side.
    AcceptSameTenant(&'a TenantDefinition, Side),
    DenyOtherTenants(&'a TenantDefinition),
    Defaults(&'a DefaultPolicy),
}

impl Entry<'_> {
    pub(crate) fn mode(self) -> Mode {
        match self {
            Self::Policy(policy) => policy.mode,
            Self::TenantRule(it, _)
            | Self::AcceptSameTenant(it, _)
            | Self::DenyOtherTenants(it) => it.mode,
            Self::UnreadablePolicy(_) | Self::UnreadableDefaults(_) | Self::Defaults(_) => {
                Mode::Enforce
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Ranking<'a> {
    pub(crate) admin: Vec<Entry<'a>>,
    pub(crate) baseline: Vec<Entry<'a>>,
}

impl<'a> Ranking<'a> {
    pub(crate) fn new(cluster: &'a Cluster) -> Self {
        let soft_and_hard = || {
            definitions(cluster)
                .filter(|tenants| tenants.tenancy_type.is_some() || !tenants.is_readable())
        };
        let hard = definitions(cluster).filter(|tenants| {
            tenants.tenancy_type == Some(TenancyType::Hard) || !tenants.is_readable()
        });
        let defaults = || cluster.default_policies().filter(|policy| policy.is_readable());
        let baseline_admin = policies(cluster).filter(|policy| {
            policy.placement == Placement::BaselineAdmin && is_readable(cluster, policy)
        });

        let admin = unreadable(cluster)
            .chain(by_priority(cluster, PlatformTier::Admin))
            .chain(hard.map(Entry::DenyOtherTenants))
            .chain(defaults().map(Entry::Defaults));
        // Accepting the same tenant would void an entry that closes a tenant's inside.
        let is_open = |side: &Side| {
            let closes = |policy: &DefaultPolicy| {
                [DefaultScope::WithinUserNamespace, DefaultScope::WithinTenant].iter().any(
                    |scope| policy.entries(*side).get(scope) == Some(&DefaultAction::DefaultDeny),
                )
            };
            !defaults().any(closes)
        };
        let accepts =
            |side| soft_and_hard().map(move |tenants| Entry::AcceptSameTenant(tenants, side));
        let baseline = Side::ALL
            .into_iter()
            .filter(is_open)
            .flat_map(accepts)
            .chain(by_priority(cluster, PlatformTier::Baseline))
            .chain(baseline_admin.map(Entry::Policy))
            .chain(soft_and_hard().map(Entry::DenyOtherTenants))
            .chain(defaults().map(Entry::Defaults));
        Self { admin: admin.collect(), baseline: baseline.collect() }
    }
}

fn present(cluster: &Cluster) -> impl Iterator<Item = &Object> {
    let kinds = [
        Kind::TenantDefinition,
        Kind::AdminNetworkPolicy,
        Kind::BaselineAdminNetworkPolicy,
        Kind::ClusterNetworkPolicy,
    ];
    kinds.into_iter().flat_map(|kind| cluster.of_kind(kind)).filter(|it| !cluster.is_left_out(it))
}

/// By name.
fn definitions(cluster: &Cluster) -> impl Iterator<Item = &TenantDefinition> {
    present(cluster)
        .filter_map(|it| if let Object::TenantDefinition(it) = it { Some(it) } else { None })
}

fn policies(cluster: &Cluster) -> impl Iterator<Item = &ClusterPolicy> {
    present(cluster)
        .filter_map(|it| if let Object::ClusterPolicy(it) = it { Some(it) } else { None })
}

fn is_readable(cluster: &Cluster, policy: &ClusterPolicy) -> bool {
    let lacks_definition = matches!(policy.subject, Subject::TenantNamespaces(_))
        && cluster.tenant_definition_for(policy).is_none();
    !policy.unreadable && !lacks_definition
}

/// The policies that cannot be understood, by name and then kind.
fn unreadable(cluster: &Cluster) -> impl Iterator<Item = Entry<'_>> {
    let mut entries = Vec::new();
    for policy in policies(cluster).filter(|policy| !is_readable(cluster, policy)) {
        let place = (&policy.name, policy.placement.kind().name());
        entries.push((place, Entry::UnreadablePolicy(policy)));
    }
    for policy in cluster.default_policies().filter(|policy| !policy.is_readable()) {
        let place = (&policy.name, Kind::ClusterDefaultPolicy.name());
        entries.push((place, Entry::UnreadableDefaults(policy)));
    }
    entries.sort_by_key(|&(place, _)| place);
    entries.into_iter().map(|(_, entry)| entry)
}

/// What has a priority in `tier`. In a tie tenancy rules go first, then names, then kinds.
fn by_priority(cluster: &Cluster, tier: PlatformTier) -> impl Iterator<Item = Entry<'_>> {
    let mut entries = Vec::new();
    for definition in definitions(cluster).filter(|definition| definition.is_readable()) {
        for (index, rule) in definition.rules.iter().enumerate() {
            if rule.tier == tier {
                entries.push(((rule.priority, None), Entry::TenantRule(definition, index)));
            }
        }
    }
    for policy in policies(cluster).filter(|policy| is_readable(cluster, policy)) {
        let priority = match policy.placement {
            Placement::Admin(priority) if tier == PlatformTier::Admin => priority,
            Placement::Cluster(its_tier, priority) if its_tier == tier => priority,
            _ => continue,
        };
        let name = Some((&policy.name, policy.placement.kind().name()));
        entries.push(((priority, name), Entry::Policy(policy)));
    }
    // Stable, so tenancy rules stay by definition name and then in their own order.
    entries.sort_by_key(|&(place, _)| place);
    entries.into_iter().map(|(_, entry)| entry)
}
