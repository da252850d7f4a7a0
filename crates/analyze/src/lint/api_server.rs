//! These lints find cluster policies that tenantflow can enforce, but that an API server would refuse.
//!
//! The limits are those of the CRDs of network-policy-api: v0.1.7 for AdminNetworkPolicy and
//! BaselineAdminNetworkPolicy, and v0.2.1 for ClusterNetworkPolicy.

use std::collections::BTreeSet;

use tenantflow_cluster::{
    Cluster, ClusterPeer, ClusterPolicy, ClusterRule, Kind, ObjectKey, Placement, PortMatch,
    RuleName, Side, Subject,
};

use super::{Findings, Lint};

/// The most entries in one peer's `networks` or `domainNames`.
const MOST_ADDRESSES: usize = 25;
const LONGEST_RULE_NAME: usize = 100;

pub(super) fn check(cluster: &Cluster, found: &mut Findings) {
    for policy in cluster.cluster_policies() {
        let key = ObjectKey::new(policy.placement.kind(), &policy.name);
        // The most rules on a side, and also the most peers and ports in a rule.
        let most = match policy.placement {
            Placement::Admin(_) | Placement::BaselineAdmin => 100,
            Placement::Cluster(..) => 25,
        };
        for side in Side::ALL {
            let rules = policy.rules(side);
            if let Some(cause) = too_many(rules.len(), &format!("{side} rules"), most) {
                found.add(Lint::ApiLimit, &key, &policy.source, &format!("it {cause}"));
            }
            for (index, rule) in rules.iter().enumerate() {
                let name = RuleName::Listed { index, name: rule.name.clone() };
                for cause in refusals(rule, key.kind, most) {
                    found.add(
                        Lint::ApiLimit,
                        &key,
                        &rule.source,
                        &format!("{side} {name} {cause}"),
                    );
                }
            }
        }
        for message in missing_from_standard_crd(policy) {
            found.add(Lint::ExperimentalField, &key, &policy.source, message);
        }
    }
}

fn too_many(count: usize, what: &str, most: usize) -> Option<String> {
    (count > most).then(|| format!("has {count} {what}, but an API server takes at most {most}"))
}

fn has_named_port(rule: &ClusterRule) -> bool {
    rule.ports.listed().iter().any(|port| match port {
        PortMatch::Named(..) => true,
        PortMatch::Range(..) | PortMatch::Icmp(_) => false,
    })
}

/// Why an API server would refuse a rule.
fn refusals(rule: &ClusterRule, kind: Kind, most: usize) -> Vec<String> {
    let refused = |what: &str| format!("has {what}, which an API server refuses");
    let name = rule.name.as_ref().map_or(0, |name| name.chars().count());
    let mut causes = Vec::from_iter(too_many(rule.peers.len(), "peers", most));
    causes.extend(too_many(rule.ports.listed().len(), "ports", most));
    causes.extend(too_many(name, "characters in its name", LONGEST_RULE_NAME));
    for peer in &rule.peers {
        let (field, count, distinct) = match peer {
            ClusterPeer::Pods { .. }
            | ClusterPeer::RelatedNamespaces { .. }
            | ClusterPeer::Tenant(_) => continue,
            ClusterPeer::Nodes(_) => ("nodes", 0, 0),
            ClusterPeer::Networks(cidrs) => {
                ("networks", cidrs.len(), BTreeSet::from_iter(cidrs).len())
            }
            ClusterPeer::DomainNames(names) => {
                if kind == Kind::BaselineAdminNetworkPolicy {
                    causes.push(refused("`domainNames` in a BaselineAdminNetworkPolicy"));
                }
                let parents = names.iter().map(|name| name.trim_start_matches("*."));
                if parents.map(|name| name.trim_end_matches('.')).any(|name| !name.contains('.')) {
                    causes.push(refused("a domain name of only one label"));
                }
                ("domainNames", names.len(), BTreeSet::from_iter(names).len())
            }
        };
        causes.extend(too_many(count, &format!("entries in one `{field}`"), MOST_ADDRESSES));
        if distinct < count {
            causes.push(refused(&format!("an entry twice in one `{field}`")));
        }
        if has_named_port(rule) {
            causes.push(refused(&format!("a named port beside `{field}`")));
        }
    }
    causes
}

/// What the policy uses that the CRDs of the standard channel lack.
fn missing_from_standard_crd(policy: &ClusterPolicy) -> Vec<&'static str> {
    const TENANTS: &str =
        "it refers to tenants, which only a file can say: no upstream CRD has that";
    let mut messages = match policy.subject {
        Subject::Pods { .. } => Vec::new(),
        Subject::TenantNamespaces(_) => vec![TENANTS],
    };
    for rule in policy.ingress.iter().chain(&policy.egress) {
        messages.extend(has_named_port(rule).then_some("a named port needs the experimental CRDs"));
        messages.extend(rule.peers.iter().filter_map(|peer| match peer {
            ClusterPeer::Pods { .. } | ClusterPeer::Networks(_) => None,
            ClusterPeer::Nodes(_) => Some("`nodes` needs the experimental CRDs"),
            ClusterPeer::DomainNames(_) => Some("`domainNames` needs the experimental CRDs"),
            ClusterPeer::Tenant(_) => Some(TENANTS),
            ClusterPeer::RelatedNamespaces { .. } => {
                Some("`sameLabels` and `notSameLabels` need the CRDs of v0.1.1")
            }
        }));
    }
    messages
}
