//! This module writes a workload's policy as ovn-kubernetes would, with a database for each node.
//! That is a port group for each subject, an address set for each distinct selector, and an ACL for
//! each rule and protocol. It panics on policy that it cannot write, so the baseline never has less
//! to do by accident.
//!
//! Three things favour OVN. Policies with no local subject are left out, selectors are evaluated
//! before the clock starts, and all rules are in one tier, where Pass accepts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Value, json};
use tenantflow::model::evaluate::{Outcome, SideVerdict};
use tenantflow::model::{
    Action, ClusterPeer, ClusterPolicy, NAME_LABEL, NetworkPeer, NetworkPolicy, OneOf, Operator,
    Placement, Pod, PortMatch, Requirement, Selector, Side, Subject, TenantDefinition,
};
use tenantflow_testkit::ovn::{insert, references};

use crate::setup::{Setup, address};

const FIRST_ADMIN: usize = 30_000;
const RULES_A_POLICY: usize = 100;
const SAME_TENANT: usize = 2001;
const OTHER_TENANTS: usize = 2000;
const ADMITTED: usize = 1001;
const ISOLATED: usize = 1000;
const FIRST_BASELINE: usize = 900;

/// Whether these ACLs allow a side, given what the evaluator made of it.
pub fn allows(side: &SideVerdict, same_tenant: bool) -> bool {
    match side.steps().first().map(|admin| &admin.outcome) {
        Some(Outcome::Pass(_)) => true,
        Some(Outcome::NoMatch) => same_tenant || side.is_allowed(),
        Some(Outcome::Accept(_) | Outcome::Deny(_) | Outcome::Isolated(_)) | None => {
            side.is_allowed()
        }
    }
}

/// An ACL, less its port group.
struct Acl {
    side: Side,
    priority: usize,
    action: Action,
    condition: String,
}

pub struct Policy<'a> {
    setup: &'a Setup,
    /// By their namespace and pod selectors.
    sets: BTreeMap<(Selector, Selector), (String, BTreeSet<IpAddr>)>,
    groups: Vec<(Vec<IpAddr>, Vec<Acl>)>,
}

impl<'a> Policy<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        let mut this = Self { setup, sets: BTreeMap::new(), groups: Vec::new() };
        for policy in setup.cluster.cluster_policies() {
            this.cluster_policy(policy);
        }
        for definition in setup.cluster.tenant_definitions() {
            this.tenancy(definition);
        }
        let mut isolated: BTreeMap<&str, (BTreeSet<IpAddr>, BTreeSet<Side>)> = BTreeMap::new();
        for policy in setup.cluster.network_policies() {
            // In a workload, each side that any policy isolates is isolated for the whole namespace.
            let (members, sides) = isolated.entry(&policy.namespace).or_default();
            members.extend(this.network_policy(policy));
            sides.extend(Side::ALL.into_iter().filter(|&side| policy.rules(side).is_some()));
        }
        for (members, sides) in isolated.into_values().filter(|(members, _)| !members.is_empty()) {
            let (priority, action) = (ISOLATED, Action::Deny);
            let acls = sides.into_iter().map(|side| Acl {
                side,
                priority,
                action,
                condition: "ip".into(),
            });
            this.groups.push((Vec::from_iter(members), acls.collect()));
        }
        this
    }

    /// The transaction that creates it all, given the rows of the local pods' logical ports.
    pub fn operations(&self, ports: &BTreeMap<IpAddr, Value>) -> Vec<Value> {
        let mut operations = Vec::new();
        for (name, addresses) in self.sets.values() {
            let row = json!({"name": name, "addresses": ["set", addresses]});
            operations.push(insert("Address_Set", name, row));
        }
        for (index, (members, acls)) in self.groups.iter().enumerate() {
            let group = format!("group{index}");
            let names = Vec::from_iter((0..acls.len()).map(|acl| format!("{group}_{acl}")));
            let rows = acls.iter().zip(&names);
            operations.extend(rows.map(|(acl, name)| insert("ACL", name, acl.row(&group))));
            let members = Vec::from_iter(members.iter().map(|member| &ports[member]));
            let row = json!({"name": group, "ports": ["set", members], "acls": references(names)});
            operations.push(insert("Port_Group", &group, row));
        }
        operations
    }

    /// The transaction that puts `replica` in every address set that holds `sibling`.
    pub fn add_replica(&self, sibling: &Pod, replica: &Pod) -> Vec<Value> {
        let sets = self.sets.values().filter(|(_, members)| members.contains(&address(sibling)));
        let add = |(name, _): &(String, _)| {
            json!({
                "op": "mutate", "table": "Address_Set", "where": [["name", "==", name]],
                "mutations": [["addresses", "insert", address(replica)]],
            })
        };
        sets.map(add).collect()
    }

    fn cluster_policy(&mut self, policy: &ClusterPolicy) {
        let (namespaces, pods) = match &policy.subject {
            Subject::Pods { namespaces, pods } => (namespaces, pods),
            Subject::TenantNamespaces(_) => {
                panic!("{}: the baseline takes only subjects by label", policy.name)
            }
        };
        let first = match policy.placement {
            Placement::Admin(rank) => FIRST_ADMIN - RULES_A_POLICY * usize::from(rank.get()),
            Placement::BaselineAdmin => FIRST_BASELINE,
            other @ Placement::Cluster(..) => panic!("the baseline cannot place {other:?}"),
        };
        self.group(namespaces, pods, |this| {
            let mut acls = Vec::new();
            for side in Side::ALL {
                for (index, rule) in policy.rules(side).iter().enumerate() {
                    let peers = Vec::from_iter(rule.peers.iter().map(|peer| match peer {
                        ClusterPeer::Pods { namespaces, pods } => this.set(side, namespaces, pods),
                        ClusterPeer::RelatedNamespaces { .. }
                        | ClusterPeer::Tenant(_)
                        | ClusterPeer::Nodes(_)
                        | ClusterPeer::Networks(_)
                        | ClusterPeer::DomainNames(_) => {
                            panic!("the baseline cannot write {peer:?}")
                        }
                    }));
                    acls.extend(Acl::for_rule(
                        side,
                        first - index,
                        rule.action,
                        &peers,
                        &rule.ports,
                    ));
                }
            }
            acls
        });
    }

    /// Hard tenancy by one label. OVN cannot compare tenants, so each needs rules of its own.
    fn tenancy(&mut self, definition: &TenantDefinition) {
        let key = definition.labels[0].as_str();
        let all = Selector::all();
        let namespaces = self.setup.cluster.namespaces();
        let tenants =
            BTreeSet::from_iter(namespaces.filter_map(|namespace| namespace.labels.get(key)));
        let mut both_sides = |subjects: &Selector, peers: &Selector, priority, action| {
            self.group(subjects, &all, |this| {
                let acls = |side| {
                    Acl::for_rule(
                        side,
                        priority,
                        action,
                        &[this.set(side, peers, &all)],
                        &OneOf::Any,
                    )
                };
                Side::ALL.into_iter().flat_map(acls).collect()
            });
        };
        for tenant in tenants {
            let own = Selector::matching([(key, tenant)]);
            both_sides(&own, &own, SAME_TENANT, Action::Pass);
        }
        let labelled = Requirement { key: key.into(), operator: Operator::Exists };
        both_sides(&Selector::from_iter([labelled]), &all, OTHER_TENANTS, Action::Deny);
    }

    /// Returns the local pods that it isolates.
    fn network_policy(&mut self, policy: &NetworkPolicy) -> Vec<IpAddr> {
        let home = Selector::matching([(NAME_LABEL, &policy.namespace)]);
        self.group(&home, &policy.pod_selector, |this| {
            let mut acls = Vec::new();
            for side in Side::ALL {
                for rule in policy.rules(side).unwrap_or_default() {
                    let peers = match &rule.peers {
                        OneOf::Any => vec!["ip".to_owned()],
                        OneOf::Only(peers) => {
                            peers.iter().map(|peer| this.network_peer(side, peer, &home)).collect()
                        }
                    };
                    acls.extend(Acl::for_rule(side, ADMITTED, Action::Accept, &peers, &rule.ports));
                }
            }
            acls
        })
    }

    fn network_peer(&mut self, side: Side, peer: &NetworkPeer, home: &Selector) -> String {
        match peer {
            NetworkPeer::Pods { namespaces, pods } => {
                self.set(side, namespaces.as_ref().unwrap_or(home), pods)
            }
            NetworkPeer::IpBlock(block) if block.except.is_empty() => {
                format!("{} == {}", peer_field(side), block.cidr)
            }
            NetworkPeer::IpBlock(block) => {
                let field = peer_field(side);
                let holes = Vec::from_iter(block.except.iter().map(ToString::to_string));
                format!("({field} == {} && {field} != {{{}}})", block.cidr, holes.join(", "))
            }
            NetworkPeer::Tenant(_) | NetworkPeer::DomainNames(_) => {
                panic!("the baseline cannot write {peer:?}")
            }
        }
    }

    /// Adds a port group if the subject has local pods, and returns those.
    fn group(
        &mut self,
        namespaces: &Selector,
        pods: &Selector,
        acls: impl FnOnce(&mut Self) -> Vec<Acl>,
    ) -> Vec<IpAddr> {
        let members = self.setup.select(namespaces, pods).into_iter().map(address);
        let members = Vec::from_iter(members.filter(|&pod| self.setup.port(pod).is_some()));
        if !members.is_empty() {
            let acls = acls(self);
            self.groups.push((members.clone(), acls));
        }
        members
    }

    /// The condition that the peer is one of these pods.
    fn set(&mut self, side: Side, namespaces: &Selector, pods: &Selector) -> String {
        let next = format!("set{}", self.sets.len());
        let members = || self.setup.select(namespaces, pods).into_iter().map(address).collect();
        let entry = self.sets.entry((namespaces.clone(), pods.clone()));
        format!("{} == ${}", peer_field(side), entry.or_insert_with(|| (next, members())).0)
    }
}

impl Acl {
    /// A rule's ACLs: one for each protocol.
    fn for_rule(
        side: Side,
        priority: usize,
        action: Action,
        peers: &[String],
        ports: &OneOf<PortMatch>,
    ) -> Vec<Self> {
        let peers = format!("({})", peers.join(" || "));
        let acl = |condition| Self { side, priority, action, condition };
        let OneOf::Only(ports) = ports else { return vec![acl(peers)] };
        let mut tests: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for port in ports {
            let (protocol, range) = match port {
                PortMatch::Range(protocol, range) => (protocol, range),
                PortMatch::Named(..) | PortMatch::Icmp(_) => {
                    panic!("the baseline cannot write {port:?}")
                }
            };
            let (first, last) = (range.first(), range.last());
            tests.entry(protocol).or_default().push(if first == last {
                format!("{protocol}.dst == {first}")
            } else {
                format!("{first} <= {protocol}.dst <= {last}")
            });
        }
        let conditions = tests
            .into_iter()
            .map(|(protocol, tests)| format!("{peers} && {protocol} && ({})", tests.join(" || ")));
        conditions.map(acl).collect()
    }

    fn row(&self, group: &str) -> Value {
        let (direction, port) = match self.side {
            Side::Egress => ("from-lport", "inport"),
            Side::Ingress => ("to-lport", "outport"),
        };
        let action = match self.action {
            Action::Deny => "drop",
            // All ACLs are in one tier, so there is nothing to pass to.
            Action::Accept | Action::Pass => "allow-related",
        };
        json!({
            "direction": direction,
            "priority": self.priority,
            "match": format!("{port} == @{group} && {}", self.condition),
            "action": action,
        })
    }
}

fn peer_field(side: Side) -> &'static str {
    match side {
        Side::Egress => "ip4.dst",
        Side::Ingress => "ip4.src",
    }
}
