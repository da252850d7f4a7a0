//! Policies of every kind, a few of them unreadable.

use std::collections::BTreeMap;

use tenantflow_model::{
    Action, ClusterPeer, ClusterPolicy, ClusterRule, DefaultAction, DefaultPolicy, DefaultScope,
    IpBlock, Mode, NetworkPeer, NetworkPolicy, NetworkRule, Object, Placement, PlatformTier,
    Priority, Relation, Subject, TenancyType, TenantDefinition, TenantRule, Unlabeled,
};

use super::values::{self, NAMESPACE_LABELS, NAMESPACES, NODE_LABELS, POD_LABELS, selector};
use super::{Random, delegation};

const DEFINITIONS: [&str; 4] = ["default", "default", "by-org", "other"];
/// Kinds share these, so that some ties go as far as the kind.
pub(super) const NAMES: [&str; 5] = ["one", "two", "three", "default", "z"];

/// A policy or definition of any kind.
pub fn policy(rng: &mut Random) -> Object {
    match rng.below(21) {
        0..6 => network_policy(rng).into(),
        6..12 => cluster_policy(rng).into(),
        12..15 => tenant_definition(rng).into(),
        15..18 => delegation::deny_policy(rng).into(),
        18..20 => delegation::traffic_target(rng).into(),
        _ => default_policy(rng).into(),
    }
}

/// A NetworkPolicy.
pub fn network_policy(rng: &mut Random) -> NetworkPolicy {
    let (namespace, name) = (rng.pick(&NAMESPACES), rng.pick(&NAMES));
    let mut policy = NetworkPolicy::new(namespace, name, selector(rng, POD_LABELS));
    for rules in [&mut policy.ingress, &mut policy.egress] {
        *rules = (!rng.one_in(3)).then(|| rng.several(0, 3, network_rule));
    }
    policy.mode = mode(rng, 6);
    policy.unreadable = rng.one_in(24);
    policy
}

pub(super) fn network_rule(rng: &mut Random) -> NetworkRule {
    NetworkRule::new(
        values::one_of(rng, 6, network_peer),
        values::one_of(rng, 2, values::port_match),
    )
}

pub(super) fn mode(rng: &mut Random, audit_one_in: usize) -> Mode {
    if rng.one_in(audit_one_in) { Mode::Audit } else { Mode::Enforce }
}

fn network_peer(rng: &mut Random) -> NetworkPeer {
    if rng.one_in(3) {
        let cidr = values::cidr(rng);
        return NetworkPeer::IpBlock(IpBlock { cidr, except: values::cidrs_inside(rng, cidr) });
    }
    let namespaces = (!rng.one_in(3)).then(|| selector(rng, NAMESPACE_LABELS));
    NetworkPeer::Pods { namespaces, pods: selector(rng, POD_LABELS) }
}

/// An AdminNetworkPolicy, a BaselineAdminNetworkPolicy or a ClusterNetworkPolicy.
pub fn cluster_policy(rng: &mut Random) -> ClusterPolicy {
    let (name, placement) = match rng.below(7) {
        0..2 => (rng.pick(&NAMES), Placement::Admin(priority(rng))),
        2..6 => (rng.pick(&NAMES), Placement::Cluster(tier(rng), priority(rng))),
        _ => ("default", Placement::BaselineAdmin),
    };
    let subject = if rng.one_in(10) {
        Subject::TenantNamespaces(rng.pick(&DEFINITIONS).to_owned())
    } else {
        Subject::Pods {
            namespaces: selector(rng, NAMESPACE_LABELS),
            pods: selector(rng, POD_LABELS),
        }
    };
    let mut policy = ClusterPolicy::new(name, placement, subject);
    policy.ingress = rng.several(0, 4, cluster_rule);
    policy.egress = rng.several(0, 4, cluster_rule);
    policy.mode = mode(rng, 6);
    policy.unreadable = rng.one_in(32);
    policy
}

fn cluster_rule(rng: &mut Random) -> ClusterRule {
    let (action, least) = (action(rng), usize::from(!rng.one_in(16)));
    let peers = rng.several(least, 2, cluster_peer);
    let mut rule = ClusterRule::new(action, peers, values::one_of(rng, 2, values::port_match));
    rule.name = rng.one_in(2).then(|| rng.pick(&NAMES).to_owned());
    rule.unreadable = rng.one_in(48);
    rule
}

fn cluster_peer(rng: &mut Random) -> ClusterPeer {
    let domains = ["example.com", "*.example.com", "*.B.example.com", "WWW.example.com.", "*.org"];
    match rng.below(16) {
        0..8 => ClusterPeer::Pods {
            namespaces: selector(rng, NAMESPACE_LABELS),
            pods: selector(rng, POD_LABELS),
        },
        8..12 => ClusterPeer::Networks(rng.several(1, 3, values::cidr)),
        12 => ClusterPeer::Nodes(selector(rng, NODE_LABELS)),
        13 => ClusterPeer::DomainNames(rng.several(1, 2, |rng| rng.pick(&domains).to_owned())),
        14 => ClusterPeer::Tenant(relation(rng)),
        _ => ClusterPeer::RelatedNamespaces {
            relation: relation(rng),
            labels: values::tenant_keys(rng),
            pods: selector(rng, POD_LABELS),
        },
    }
}

/// A TenantDefinition.
pub fn tenant_definition(rng: &mut Random) -> TenantDefinition {
    let mut definition = TenantDefinition::new(rng.pick(&DEFINITIONS), values::tenant_keys(rng));
    definition.unlabeled =
        rng.pick(&[Unlabeled::SharedTenant, Unlabeled::OwnTenant, Unlabeled::NoTenant]);
    definition.tenancy_type = rng.pick(&[None, Some(TenancyType::Soft), Some(TenancyType::Hard)]);
    definition.mode = mode(rng, 6);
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
            let scope = rng.pick(&[Default, WithinPodNetwork, WithinTenant, WithinUserNamespace]);
            (scope, rng.pick(&[DefaultAllow, DefaultAllow, DefaultDeny, DefaultDeny, Allow, Deny]))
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
    policy.unreadable = rng.one_in(16);
    policy
}

fn action(rng: &mut Random) -> Action {
    rng.pick(&[Action::Accept, Action::Deny, Action::Pass])
}

fn relation(rng: &mut Random) -> Relation {
    rng.pick(&[Relation::Same, Relation::NotSame])
}

fn tier(rng: &mut Random) -> PlatformTier {
    rng.pick(&[PlatformTier::Admin, PlatformTier::Baseline])
}

fn priority(rng: &mut Random) -> Priority {
    Priority::new(rng.pick(&[10, 10, 10, 11, 500, 0, 1000])).expect("the list holds priorities")
}
