//! This module generates policies of every kind, a few of them unreadable. It draws each enum with
//! `draw_variant!`, so a new peer, subject or action does not compile until it is generated.

use std::collections::BTreeMap;

use tenantflow_cluster::{
    Action, ClusterPeer, ClusterPolicy, ClusterRule, DefaultAction, DefaultPolicy, DefaultScope,
    DenyAction, IpBlock, Kind, Mode, NetworkPeer, NetworkPolicy, NetworkRule, Object, Placement,
    PlatformTier, Priority, Relation, Side, Subject, TenancyType, TenantDefinition, TenantRule,
    Unlabeled,
};

use super::delegation;
use super::random::{Random, draw_variant};
use super::values::{self, NAMESPACE_LABELS, NAMESPACES, NODE_LABELS, POD_LABELS, selector};

const DEFINITIONS: [&str; 4] = ["default", "default", "by-org", "other"];
/// Kinds share these, so that some ties go as far as the kind.
pub(super) const NAMES: [&str; 5] = ["one", "two", "three", "default", "z"];

/// A policy or definition of any kind.
pub fn policy(rng: &mut Random) -> Object {
    match rng.below(24) {
        0..6 => network_policy(rng).into(),
        6..12 => cluster_policy(rng).into(),
        12..15 => tenant_definition(rng).into(),
        15..18 => delegation::deny_policy(rng).into(),
        18..20 => delegation::traffic_target(rng).into(),
        20..23 => delegation::allow_policy(rng).into(),
        _ => default_policy(rng).into(),
    }
}

/// A NetworkPolicy.
pub fn network_policy(rng: &mut Random) -> NetworkPolicy {
    let (namespace, name) = (rng.pick(&NAMESPACES), rng.pick(&NAMES));
    let mut policy = NetworkPolicy::new(namespace, name, selector(rng, POD_LABELS));
    for rules in [&mut policy.ingress, &mut policy.egress] {
        *rules = (!rng.one_in(3)).then(|| {
            rng.several(0, 3, |rng| network_rule(rng, Kind::NetworkPolicy, Side::Ingress))
        });
    }
    (policy.mode, policy.deny) = (mode(rng, 6), deny_action(rng));
    policy.unreadable = rng.one_in(24);
    policy
}

/// A rule with the peers and ports that `kind` takes on `side`.
pub(super) fn network_rule(rng: &mut Random, kind: Kind, side: Side) -> NetworkRule {
    let is_ours = kind != Kind::NetworkPolicy;
    let has_names = kind == Kind::AllowPolicy && side == Side::Egress;
    let peers = values::one_of(rng, 6, |rng| network_peer(rng, is_ours.into(), has_names.into()));
    let ports = if is_ours { values::own_port_match } else { values::port_match };
    let mut rule = NetworkRule::new(peers, values::one_of(rng, 2, ports));
    rule.name = (is_ours && rng.one_in(2)).then(|| rng.pick(&NAMES).to_owned());
    rule
}

pub(super) fn deny_action(rng: &mut Random) -> DenyAction {
    draw_variant!(rng; 3 => DenyAction::Drop, 1 => DenyAction::Reject)
}

fn domain_names(rng: &mut Random) -> Vec<String> {
    let domains = ["example.com", "*.example.com", "*.B.example.com", "WWW.example.com.", "*.org"];
    rng.several(1, 2, |rng| rng.pick(&domains).to_owned())
}

pub(super) fn mode(rng: &mut Random, audit_one_in: usize) -> Mode {
    draw_variant!(rng; audit_one_in - 1 => Mode::Enforce, 1 => Mode::Audit)
}

/// The two numbers are the weights of the peers that not every kind takes.
fn network_peer(rng: &mut Random, tenant: usize, names: usize) -> NetworkPeer {
    draw_variant!(rng;
        2, NetworkPeer::Pods { .. } => NetworkPeer::Pods {
            namespaces: (!rng.one_in(3)).then(|| selector(rng, NAMESPACE_LABELS)),
            pods: selector(rng, POD_LABELS),
        };
        1, NetworkPeer::IpBlock(_) => {
            let cidr = values::cidr(rng);
            NetworkPeer::IpBlock(IpBlock { cidr, except: values::cidrs_inside(rng, cidr) })
        };
        tenant, NetworkPeer::Tenant(_) => NetworkPeer::Tenant(relation(rng));
        names, NetworkPeer::DomainNames(_) => NetworkPeer::DomainNames(domain_names(rng));
    )
}

/// An AdminNetworkPolicy, a BaselineAdminNetworkPolicy or a ClusterNetworkPolicy.
pub fn cluster_policy(rng: &mut Random) -> ClusterPolicy {
    let (name, placement) = draw_variant!(rng;
        2, (_, Placement::Admin(_)) => (rng.pick(&NAMES), Placement::Admin(priority(rng)));
        4, (_, Placement::Cluster(..)) =>
            (rng.pick(&NAMES), Placement::Cluster(tier(rng), priority(rng)));
        1, (_, Placement::BaselineAdmin) => ("default", Placement::BaselineAdmin);
    );
    let subject = draw_variant!(rng;
        9, Subject::Pods { .. } => Subject::Pods {
            namespaces: selector(rng, NAMESPACE_LABELS),
            pods: selector(rng, POD_LABELS),
        };
        1, Subject::TenantNamespaces(_) => Subject::TenantNamespaces(rng.pick(&DEFINITIONS).into());
    );
    let mut policy = ClusterPolicy::new(name, placement, subject);
    policy.ingress = rng.several(0, 4, cluster_rule);
    policy.egress = rng.several(0, 4, cluster_rule);
    (policy.mode, policy.deny) = (mode(rng, 6), deny_action(rng));
    policy.unreadable = rng.one_in(32);
    policy
}

fn cluster_rule(rng: &mut Random) -> ClusterRule {
    let action = action(rng);
    let least = usize::from(!rng.one_in(16));
    let peers = rng.several(least, 2, cluster_peer);
    let mut rule = ClusterRule::new(action, peers, values::one_of(rng, 2, values::port_match));
    rule.name = rng.one_in(2).then(|| rng.pick(&NAMES).to_owned());
    rule.unreadable = rng.one_in(48);
    rule
}

fn cluster_peer(rng: &mut Random) -> ClusterPeer {
    draw_variant!(rng;
        8, ClusterPeer::Pods { .. } => ClusterPeer::Pods {
            namespaces: selector(rng, NAMESPACE_LABELS),
            pods: selector(rng, POD_LABELS),
        };
        4, ClusterPeer::Networks(_) => ClusterPeer::Networks(rng.several(1, 3, values::cidr));
        1, ClusterPeer::Nodes(_) => ClusterPeer::Nodes(selector(rng, NODE_LABELS));
        1, ClusterPeer::DomainNames(_) => ClusterPeer::DomainNames(domain_names(rng));
        1, ClusterPeer::Tenant(_) => ClusterPeer::Tenant(relation(rng));
        1, ClusterPeer::RelatedNamespaces { .. } => ClusterPeer::RelatedNamespaces {
            relation: relation(rng),
            labels: values::tenant_keys(rng),
            pods: selector(rng, POD_LABELS),
        };
    )
}

/// A TenantDefinition.
pub fn tenant_definition(rng: &mut Random) -> TenantDefinition {
    let mut definition = TenantDefinition::new(rng.pick(&DEFINITIONS), values::tenant_keys(rng));
    definition.unlabeled = draw_variant!(rng;
        1 => Unlabeled::SharedTenant, 1 => Unlabeled::OwnTenant, 1 => Unlabeled::NoTenant
    );
    definition.tenancy_type = draw_variant!(rng;
        1, None => None;
        1, Some(TenancyType::Soft) => Some(TenancyType::Soft);
        1, Some(TenancyType::Hard) => Some(TenancyType::Hard);
    );
    (definition.mode, definition.deny) = (mode(rng, 6), deny_action(rng));
    let most = rng.pick(&[0, 3]);
    definition.rules = rng.several(0, most, |rng| {
        let mut rule = TenantRule::new(tier(rng), priority(rng), relation(rng), action(rng));
        rule.unreadable = rng.one_in(24);
        rule
    });
    definition.unreadable = rng.one_in(16);
    definition
}

fn default_policy(rng: &mut Random) -> DefaultPolicy {
    use DefaultAction::{Allow, DefaultAllow, DefaultDeny, Deny};
    use DefaultScope::{Default, WithinPodNetwork, WithinTenant, WithinUserNamespace};
    let entries = |rng: &mut Random| {
        let entry = |rng: &mut Random| {
            let scope = draw_variant!(rng;
                1 => Default, 1 => WithinPodNetwork, 1 => WithinTenant, 1 => WithinUserNamespace
            );
            (scope, draw_variant!(rng; 2 => DefaultAllow, 2 => DefaultDeny, 1 => Allow, 1 => Deny))
        };
        BTreeMap::from_iter(rng.several(0, 3, entry))
    };
    let mut policy = DefaultPolicy::default();
    if rng.one_in(24) {
        policy.name = "two".to_owned();
    }
    policy.tenancy_labels = values::tenant_keys(rng);
    policy.user_namespaces = (!rng.one_in(5)).then(|| selector(rng, NAMESPACE_LABELS));
    (policy.ingress, policy.egress) = (entries(rng), entries(rng));
    (policy.mode, policy.deny) = (mode(rng, 4), deny_action(rng));
    policy.unreadable = rng.one_in(16);
    policy
}

fn action(rng: &mut Random) -> Action {
    draw_variant!(rng; 1 => Action::Accept, 1 => Action::Deny, 1 => Action::Pass)
}

fn relation(rng: &mut Random) -> Relation {
    draw_variant!(rng; 1 => Relation::Same, 1 => Relation::NotSame)
}

fn tier(rng: &mut Random) -> PlatformTier {
    draw_variant!(rng; 1 => PlatformTier::Admin, 1 => PlatformTier::Baseline)
}

fn priority(rng: &mut Random) -> Priority {
    Priority::new(rng.pick(&[10, 10, 10, 11, 500, 0, 1000])).expect("the list holds priorities")
}
