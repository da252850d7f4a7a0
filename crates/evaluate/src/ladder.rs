//! All the rules of one side of a pod, for those who ask about many connections at once.

use std::net::IpAddr;

use crate::inventory::Holder;
use crate::matching::{Question, any_of};
use crate::namespace::{governs, is_source, origin, routes};
use crate::ranking::Entry;
use crate::tenancy::Tenancy;
use crate::tiers::{default_action, fail_closed};
use crate::{Evaluator, Service};
use tenantflow_model::{
    Action, ClusterPeer, ClusterPolicy, DefaultPolicy, DefaultScope, Kind, Mode, NetworkPeer,
    NetworkRule, Object, ObjectKey, OneOf, Placement, Pod, PortMatch, PortRange, Priority,
    Relation, RuleName, RuleOrigin, Side, Source, TenantDefinition, Tier, TrafficTarget,
};

/// One enforced rule, as it applies to one pod.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Rung<'a> {
    /// Which it is.
    pub origin: RuleOrigin,
    /// What it does.
    pub action: Action,
    /// Its policy's priority, or its own, if it has one.
    pub priority: Option<Priority>,
    /// The ports that it matches.
    pub ports: OneOf<PortMatch>,
    subject: &'a Pod,
    peers: Peers<'a>,
}

#[derive(Debug, Clone, Copy)]
enum Peers<'a> {
    Any,
    Cluster(&'a ClusterPolicy, &'a [ClusterPeer]),
    Network(&'a OneOf<NetworkPeer>),
    Tenant(Tenancy<'a>, Relation),
    Within(&'a DefaultPolicy, DefaultScope),
    Sources(&'a TrafficTarget),
}

/// What the rungs of one evaluator have in common only if they match the same peers.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct PeerKey<'a>(Likeness<'a>);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Likeness<'a> {
    Any,
    Cluster(&'a [ClusterPeer]),
    Network(&'a OneOf<NetworkPeer>, Option<&'a str>),
    /// One rule, for the pods of one namespace.
    Rule(RuleOrigin, &'a str),
}

impl<'a> Rung<'a> {
    /// Lets a caller ask about each set of peers once.
    pub fn peer_key(&self) -> PeerKey<'a> {
        let compares = |it: &ClusterPeer| {
            matches!(it, ClusterPeer::Tenant(_) | ClusterPeer::RelatedNamespaces { .. })
        };
        let is_own = |it: &NetworkPeer| matches!(it, NetworkPeer::Pods { namespaces: None, .. });
        PeerKey(match self.peers {
            Peers::Any => Likeness::Any,
            Peers::Cluster(_, peers) if !peers.iter().any(compares) => Likeness::Cluster(peers),
            Peers::Network(peers) => {
                Likeness::Network(peers, any_of(peers, is_own).then_some(&self.subject.namespace))
            }
            _ => Likeness::Rule(self.origin.clone(), &self.subject.namespace),
        })
    }
}

/// The other end of a connection, looked up.
#[derive(Debug, Clone, Copy)]
pub struct Peer<'a> {
    holder: Holder<'a>,
    address: IpAddr,
}

impl<'a> Peer<'a> {
    const NOBODY: Self =
        Self { holder: Holder::Other, address: IpAddr::V4(std::net::Ipv4Addr::UNSPECIFIED) };

    /// The pod that holds its address.
    pub fn pod(&self) -> Option<&'a Pod> {
        self.holder.pod()
    }
}

#[doc(hidden)]
impl<'a> Evaluator<'a> {
    /// The rules that one side of `pod` asks, in order, less those that only audit. The first that
    /// matches decides, or passes to the next tier. [Exemptions](super::Exemption) come before all.
    pub fn ladder(&self, pod: &'a Pod, side: Side) -> Vec<Rung<'a>> {
        let mut ladder =
            Ladder { question: self.question(pod, side, Peer::NOBODY), rungs: Vec::new() };
        ladder.platform(&self.ranking.admin, Tier::Admin);
        ladder.namespace();
        ladder.platform(&self.ranking.baseline, Tier::Baseline);
        ladder.rungs
    }

    /// Looks an address up.
    pub fn peer(&self, network: &str, address: IpAddr) -> Peer<'a> {
        Peer { holder: self.inventory.holder(network, address), address }
    }

    /// Whether `peer` is one of the rule's.
    pub fn is_peer(&self, rung: &Rung<'a>, peer: Peer<'a>) -> bool {
        let question = self.question(rung.subject, rung.origin.side, peer);
        match rung.peers {
            Peers::Any => true,
            Peers::Cluster(policy, peers) => {
                peers.iter().any(|it| question.cluster_peer(policy, it))
            }
            Peers::Network(peers) => any_of(peers, |it| question.network_peer(it)),
            Peers::Tenant(tenancy, relation) => question.is_related(tenancy, relation),
            Peers::Within(policy, scope) => question.is_within(policy, scope),
            Peers::Sources(target) => peer.pod().is_some_and(|pod| is_source(target, pod)),
        }
    }

    /// Whether the `tenancyType` and `rules` of a definition govern this namespace.
    pub fn is_tenant_namespace(
        &self,
        definition: &'a TenantDefinition,
        namespace: &'a str,
    ) -> bool {
        Tenancy::of(definition).is_tenant_namespace(self.inventory.namespace_named(namespace))
    }

    /// Whether a policy has any pod as its subject.
    pub fn governs_any(&self, policy: &Object) -> bool {
        let mut pods = self.inventory.held().map(|it| it.2);
        if let Object::ClusterPolicy(policy) = policy {
            return pods
                .any(|pod| self.question(pod, Side::Egress, Peer::NOBODY).is_subject_of(policy));
        }
        let is_subject = |pod| Side::ALL.into_iter().any(|side| governs(policy, pod, side));
        let mut own =
            self.cluster.objects_in(Kind::Pod, &policy.key().namespace.unwrap_or_default());
        own.any(|it| matches!(it, Object::Pod(pod) if is_subject(pod)))
    }

    /// Each address that a pod holds, with its network, in order.
    pub fn held(&self) -> Vec<(&'a str, IpAddr, &'a Pod)> {
        let mut held = Vec::from_iter(self.inventory.held());
        held.sort_unstable_by_key(|&(network, address, _)| (network, address));
        held
    }

    fn question(&self, subject: &'a Pod, side: Side, peer: Peer<'a>) -> Question<'_, 'a> {
        let Peer { holder: peer, address: peer_address } = peer;
        Question { evaluator: self, side, subject, peer, peer_address, service: Service::Other(0) }
    }
}

struct Ladder<'e, 'a> {
    question: Question<'e, 'a>,
    rungs: Vec<Rung<'a>>,
}

impl<'a> Ladder<'_, 'a> {
    fn add(
        &mut self,
        origin: RuleOrigin,
        action: Action,
        peers: Peers<'a>,
        ports: OneOf<PortMatch>,
    ) {
        self.rungs.push(Rung {
            origin,
            action,
            priority: None,
            ports,
            subject: self.question.subject,
            peers,
        });
    }

    fn platform(&mut self, entries: &[Entry<'a>], tier: Tier) {
        for &entry in entries.iter().filter(|it| it.mode() == Mode::Enforce) {
            let start = self.rungs.len();
            match entry {
                Entry::UnreadablePolicy(policy) => self.cluster_policy(policy, tier),
                Entry::UnreadableDefaults(policy) => self.defaults(policy, tier, Tier::Baseline),
                Entry::Policy(it) if self.question.is_subject_of(it) => {
                    self.cluster_policy(it, tier)
                }
                Entry::Defaults(it) if self.question.is_user_of(it) => {
                    self.defaults(it, tier, tier)
                }
                Entry::Policy(_) | Entry::Defaults(_) => {}
                Entry::AcceptSameTenant(_, side) if side != self.question.side => {}
                Entry::TenantRule(it, _)
                | Entry::AcceptSameTenant(it, _)
                | Entry::DenyOtherTenants(it) => self.tenancy(it, entry, tier),
            }
            let priority = match entry {
                Entry::TenantRule(definition, index) => Some(definition.rules[index].priority),
                Entry::Policy(ClusterPolicy {
                    placement: Placement::Admin(it) | Placement::Cluster(_, it),
                    ..
                }) => Some(*it),
                _ => None,
            };
            self.rungs[start..].iter_mut().for_each(|rung| rung.priority = priority);
            if matches!(entry, Entry::UnreadablePolicy(_) | Entry::UnreadableDefaults(_)) {
                self.rungs.extract_if(start.., |rung| rung.action != Action::Deny).for_each(drop);
            }
        }
    }

    fn origin(
        &self,
        kind: Kind,
        name: &str,
        tier: Tier,
        rule: RuleName,
        source: &Source,
    ) -> RuleOrigin {
        RuleOrigin::new(ObjectKey::new(kind, name), self.question.side, tier, rule, source.clone())
    }

    fn cluster_policy(&mut self, policy: &'a ClusterPolicy, tier: Tier) {
        for (index, rule) in policy.rules(self.question.side).iter().enumerate() {
            let name = RuleName::Listed { index, name: rule.name.clone() };
            let origin =
                self.origin(policy.placement.kind(), &policy.name, tier, name, &rule.source);
            if self.question.is_readable(policy, rule) {
                self.add(
                    origin,
                    rule.action,
                    Peers::Cluster(policy, &rule.peers),
                    rule.ports.clone(),
                );
            } else if let Some(action) = fail_closed(rule.action) {
                self.add(origin, action, Peers::Any, OneOf::Any);
            }
        }
    }

    fn defaults(&mut self, policy: &'a DefaultPolicy, tier: Tier, acting_as: Tier) {
        for (&scope, &value) in policy.entries(self.question.side) {
            let origin = self.origin(
                Kind::ClusterDefaultPolicy,
                &policy.name,
                tier,
                RuleName::Default(scope),
                &policy.source,
            );
            self.add(
                origin,
                default_action(value, acting_as),
                Peers::Within(policy, scope),
                OneOf::Any,
            );
        }
    }

    fn tenancy(&mut self, definition: &'a TenantDefinition, entry: Entry<'a>, tier: Tier) {
        let tenancy = Tenancy::of(definition);
        let implied = |relation, action| {
            (
                RuleName::Tenancy(relation),
                &definition.source,
                Some(action),
                Peers::Tenant(tenancy, relation),
            )
        };
        let (name, source, action, peers) = match entry {
            Entry::TenantRule(_, index) => {
                let (rule, name) =
                    (&definition.rules[index], RuleName::Listed { index, name: None });
                match rule.unreadable {
                    true => (name, &rule.source, fail_closed(rule.action), Peers::Any),
                    false => {
                        (name, &rule.source, Some(rule.action), Peers::Tenant(tenancy, rule.tenant))
                    }
                }
            }
            Entry::AcceptSameTenant(..) => implied(Relation::Same, Action::Accept),
            _ => implied(Relation::NotSame, Action::Deny),
        };
        if let Some(action) =
            action.filter(|_| tenancy.is_tenant_namespace(self.question.namespace()))
        {
            self.add(
                self.origin(Kind::TenantDefinition, &definition.name, tier, name, source),
                action,
                peers,
                OneOf::Any,
            );
        }
    }

    fn namespace(&mut self) {
        let Question { evaluator, subject, side, .. } = self.question;
        let Some(policies) = evaluator.policies.get(&subject.namespace) else { return };
        let governing = policies
            .all
            .iter()
            .filter(|it| it.mode() == Mode::Enforce && governs(it, subject, side));
        let mut isolation = None;
        for &policy in governing {
            if let Some(excess) = policies.excess {
                return self.deny_all(excess, RuleName::OverBudget);
            }
            match policy {
                Object::DenyPolicy(it) if it.unreadable => {
                    self.deny_all(policy, RuleName::Unreadable)
                }
                Object::DenyPolicy(it) => self.listed(policy, it.rules(side), Action::Deny),
                Object::NetworkPolicy(it) if !it.unreadable => {
                    self.listed(policy, it.rules(side).unwrap_or_default(), Action::Accept)
                }
                Object::TrafficTarget(it) => self.target(policy, it),
                _ => {}
            }
            isolation = isolation.or((policy.kind() != Kind::DenyPolicy).then_some(policy));
        }
        isolation.into_iter().for_each(|policy| self.deny_all(policy, RuleName::Isolation));
    }

    fn deny_all(&mut self, policy: &Object, rule: RuleName) {
        self.add(
            origin(policy, self.question.side, rule, policy.source()),
            Action::Deny,
            Peers::Any,
            OneOf::Any,
        );
    }

    fn listed(&mut self, policy: &Object, rules: &'a [NetworkRule], action: Action) {
        for (index, rule) in rules.iter().enumerate() {
            let name = RuleName::Listed {
                index,
                name: rule.name.clone().filter(|_| action == Action::Deny),
            };
            let origin = origin(policy, self.question.side, name, &rule.source);
            self.add(origin, action, Peers::Network(&rule.peers), rule.ports.clone());
        }
    }

    fn target(&mut self, policy: &Object, target: &'a TrafficTarget) {
        let Question { evaluator, subject, side, .. } = self.question;
        for (index, rule, protocol, ports) in routes(target, subject, evaluator.cluster) {
            let ranges =
                ports.iter().map(|&it| it.into()).chain(ports.is_empty().then_some(PortRange::ALL));
            let ports = OneOf::Only(ranges.map(|it| PortMatch::Range(protocol, it)).collect());
            let name = RuleName::Listed { index, name: Some(rule.name.clone()) };
            let origin = origin(policy, side, name, &rule.source);
            self.add(origin, Action::Accept, Peers::Sources(target), ports);
        }
    }
}
