//! Works out the policies that would admit some connections, from a log of denials and audits.
//!
//! Each workload gets a policy, which names pods by their labels and admits only the ports that
//! were seen. It is a NetworkPolicy where that cuts nothing. Where isolating the pods could cut
//! connections that no log shows, or for ICMP, it is an AllowPolicy.

mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tenantflow_cluster::{
    Action, AllowPolicy, Cidr, Cluster, DEFAULT_NETWORK, Family, IcmpMatch, Kind, NAME_LABEL,
    NetworkPeer, NetworkPolicy, NetworkRule, Object, ObjectKey, OneOf, Pod, PortMatch, PortRange,
    Selector, Service, Side, Tier, aggregate,
};
use tenantflow_evaluate::{Connection, Evaluator, SideVerdict};

use workload::{Workload, Workloads};

/// A connection that was denied, or that an audit would deny.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Denied {
    /// The client and the server, each with the pod that had its address at the time.
    pub ends: [(IpAddr, Option<ObjectKey>); 2],
    /// The protocol and the server's port.
    pub service: Service,
    /// The side that denied it.
    pub side: Side,
    /// The tier of the rule that did.
    pub tier: Tier,
}

/// What [`suggest`] has found.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Suggestions {
    /// The policies, by namespace and workload.
    pub policies: Vec<Object>,
    /// What they leave denied, and where they admit more than was seen.
    pub warnings: BTreeSet<String>,
    /// Whether one of the policies isolates pods whose isolation is only audited so far.
    pub ends_audit: bool,
}

/// Which kinds of policy [`suggest`] may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kinds {
    /// A NetworkPolicy wherever that cuts no connection that the log could show.
    PreferNetworkPolicy,
    /// Only AllowPolicies, which isolate nothing, so that an audit goes on.
    OnlyAllowPolicy,
}

/// The policies that admit these connections in `cluster`, which has the pods or their workloads.
pub fn suggest(cluster: &Cluster, denied: &BTreeSet<Denied>, kinds: Kinds) -> Suggestions {
    let mut suggester = Suggester {
        cluster,
        evaluator: &Evaluator::new(cluster),
        kinds,
        workloads: Workloads::new(cluster),
        wanted: BTreeMap::new(),
        found: Suggestions::default(),
    };
    let logged = denied
        .iter()
        .filter_map(|denied| denied.ends[denied.side as usize].1.as_ref()?.namespace.as_deref());
    let logged = BTreeSet::from_iter(logged);
    for denied in denied {
        if let Err(cause) = suggester.add(denied, &logged) {
            suggester.found.warnings.insert(cause);
        }
    }
    let policies =
        suggester.wanted.iter().map(|(subject, wanted)| policy(subject, wanted)).collect();
    suggester.found.warnings.extend(suggester.workloads.warnings);
    Suggestions { policies, ..suggester.found }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Peer<'a> {
    Workload(Workload<'a>),
    Address(IpAddr),
}

/// For each side, the services that each peer needs.
type Wanted<'a> = [BTreeMap<Peer<'a>, BTreeSet<Service>>; 2];

struct Suggester<'a> {
    cluster: &'a Cluster,
    evaluator: &'a Evaluator<'a>,
    kinds: Kinds,
    workloads: Workloads<'a>,
    /// By subject, and by the kind of policy.
    wanted: BTreeMap<(Workload<'a>, Kind), Wanted<'a>>,
    found: Suggestions,
}

impl<'a> Suggester<'a> {
    /// `logged` has the namespaces that the log is about. No other gets a policy.
    fn add(&mut self, denied: &Denied, logged: &BTreeSet<&str>) -> Result<(), String> {
        let [client, server] = denied.ends.each_ref().map(|end| self.pod(end));
        let pods = [client?, server?];
        let describe = |side: Side| match pods[side as usize] {
            Some(pod) => format!("{}/{}", pod.namespace, pod.workload()),
            None => denied.ends[side as usize].0.to_string(),
        };
        let what =
            format!("{} -> {} {}", describe(Side::Egress), describe(Side::Ingress), denied.service);
        let unnamable = match denied.service {
            Service::Other(_) => Some("this protocol alone"),
            Service::Port(_, port) => (port == 0).then_some("port 0"),
            Service::Icmp(message) => (!message.opens_exchange()).then_some("this type"),
        };
        if let Some(part) = unnamable {
            return Err(format!("{what} stays denied: a rule cannot name {part}"));
        }
        let verdict =
            self.connection(denied, pods).map(|connection| self.evaluator.evaluate(&connection));
        let mut needed = Vec::new();
        for side in Side::ALL {
            let Some(pod) = pods[side as usize] else { continue };
            let judged = verdict.as_ref().map(|verdict| verdict.side(side));
            let is_admitted = judged.is_some_and(is_admitted_by_namespace);
            // The input may lack the policy that the log names.
            let from_log = (side == denied.side && !is_admitted).then_some(denied.tier);
            match judged.and_then(denying_tier).or(from_log) {
                None => {}
                Some(tier @ (Tier::Admin | Tier::Deny)) => {
                    return Err(format!(
                        "{what} stays denied: no namespace's rule that accepts overturns the {tier} tier"
                    ));
                }
                Some(Tier::Namespace | Tier::Baseline) if !logged.contains(&*pod.namespace) => {
                    self.found
                        .warnings
                        .insert(format!("{what} also needs an {side} rule in {}", pod.namespace));
                }
                Some(tier @ (Tier::Namespace | Tier::Baseline)) => {
                    needed.push((side, pod, tier, judged))
                }
            }
        }
        for (side, pod, tier, judged) in needed {
            let other = 1 - side as usize;
            let peer = match pods[other] {
                Some(peer) => Peer::Workload(self.workloads.of(peer)?),
                None => Peer::Address(denied.ends[other].0),
            };
            let is_closed =
                tier == Tier::Namespace || judged.is_some() && self.baseline_denies_all(pod, side);
            let has_ports = matches!(denied.service, Service::Port(..));
            let subject = self.workloads.of(pod)?;
            // The log says nothing of other pods that the same labels select.
            let isolates = self.kinds == Kinds::PreferNetworkPolicy
                && is_closed
                && has_ports
                && !subject.selects_others;
            self.found.ends_audit |= isolates && judged.is_none_or(SideVerdict::is_allowed);
            let kind = if isolates { Kind::NetworkPolicy } else { Kind::AllowPolicy };
            let wanted = self.wanted.entry((subject, kind)).or_default();
            wanted[side as usize].entry(peer).or_default().insert(denied.service);
        }
        Ok(())
    }

    /// The pod at one end, or one of the same workload if it has gone. `None` if that end is no pod.
    fn pod(&self, (address, key): &(IpAddr, Option<ObjectKey>)) -> Result<Option<&'a Pod>, String> {
        let Some(key) = key else {
            let is_pods = self.evaluator.peer(DEFAULT_NETWORK, *address).is_pod();
            let cause = || {
                format!(
                    "{address} is left out: it is a pod's address, and the log does not say whose"
                )
            };
            return if is_pods { Err(cause()) } else { Ok(None) };
        };
        let found = self.cluster.pod(key).or_else(|| self.workloads.successor(key));
        found
            .map(Some)
            .ok_or_else(|| format!("{key} is left out: the input has neither it nor its workload"))
    }

    /// The connection with the addresses that the pods have in the input, if they have any of its family.
    fn connection(&self, denied: &Denied, pods: [Option<&'a Pod>; 2]) -> Option<Connection> {
        let [client, server] = [0, 1].map(|end| {
            let logged = denied.ends[end].0;
            let Some(pod) = pods[end] else { return Some(logged) };
            let holds = |address| self.evaluator.pod_at(DEFAULT_NETWORK, address) == Some(pod);
            pod.addresses
                .iter()
                .copied()
                .find(|&address| Family::of(address) == Family::of(logged) && holds(address))
        });
        let mut connection = Connection::new(client?, server?, denied.service);
        connection.is_hairpin = connection.client == connection.server;
        Some(connection)
    }

    /// Whether the Baseline tier, with its audits enforced, accepts nothing on this side of the pod.
    /// Isolating the pod then cuts no connection that the log would not show.
    fn baseline_denies_all(&self, pod: &'a Pod, side: Side) -> bool {
        let rules =
            self.evaluator.rules(pod, side).filter(|rule| rule.origin.tier == Tier::Baseline);
        let mut is_closed = false;
        for rule in rules {
            match rule.action {
                Action::Accept | Action::Pass => return false,
                Action::Deny => is_closed |= rule.matches_everything(),
            }
        }
        is_closed
    }
}

fn denying_tier(verdict: &SideVerdict) -> Option<Tier> {
    let enforced = if verdict.is_allowed() { &[] } else { verdict.decided_by() };
    verdict.would_deny().iter().chain(enforced).map(|rule| rule.tier).min()
}

fn is_admitted_by_namespace(verdict: &SideVerdict) -> bool {
    verdict.is_allowed() && verdict.decided_by().iter().any(|rule| rule.tier == Tier::Namespace)
}

/// Its name ends in a digest of its rules, so that applying it never replaces an earlier suggestion.
fn policy((subject, kind): &(Workload<'_>, Kind), wanted: &Wanted<'_>) -> Object {
    let rules = Side::ALL.map(|side| (side, rules(subject.namespace, &wanted[side as usize])));
    let named = |name: String| -> Object {
        let sides = rules.iter().filter(|(_, rules)| !rules.is_empty()).cloned();
        if *kind == Kind::NetworkPolicy {
            let policy = NetworkPolicy::new(subject.namespace, name, subject.selector());
            return sides
                .fold(policy, |policy, (side, rules)| policy.isolating(side, rules))
                .into();
        }
        let rules = sides.flat_map(|(side, rules)| rules.into_iter().map(move |rule| (side, rule)));
        let policy = AllowPolicy::new(subject.namespace, name, subject.selector());
        rules.fold(policy, |policy, (side, rule)| policy.with_rule(side, rule)).into()
    };
    let digest = xxhash_rust::xxh3::xxh3_64(
        named(subject.name.to_owned()).to_manifest().to_string().as_bytes(),
    );
    let words = subject
        .name
        .split(|letter: char| !letter.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let stem = String::from_iter(words.map(|word| word.to_ascii_lowercase() + "-"));
    named(format!("{stem:.200}{:06x}", digest >> 40))
}

/// One rule for all the peers that need the same services.
fn rules(namespace: &str, wanted: &BTreeMap<Peer<'_>, BTreeSet<Service>>) -> Vec<NetworkRule> {
    let mut by_services = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (peer, services) in wanted {
        let (pods, addresses) = by_services.entry(services).or_default();
        match peer {
            Peer::Address(address) => addresses.push(Cidr::from(*address)),
            Peer::Workload(peer) => {
                let by_name = || Selector::matching([(NAME_LABEL, peer.namespace)]);
                let namespaces = (peer.namespace != namespace).then(by_name);
                pods.push(NetworkPeer::Pods { namespaces, pods: peer.selector() });
            }
        }
    }
    let rule = |(services, (mut peers, addresses)): (_, (Vec<_>, Vec<_>))| {
        peers.dedup();
        peers
            .extend(aggregate(addresses).into_iter().map(|cidr| NetworkPeer::IpBlock(cidr.into())));
        NetworkRule::new(OneOf::Only(peers), OneOf::Only(ports(services)))
    };
    by_services.into_iter().map(rule).collect()
}

/// Consecutive ports become one range.
fn ports(services: &BTreeSet<Service>) -> Vec<PortMatch> {
    let mut ports = Vec::new();
    for &service in services {
        match (service, ports.last_mut()) {
            (Service::Port(protocol, port), Some(PortMatch::Range(of, range)))
                if *of == protocol && range.last().checked_add(1) == Some(port) =>
            {
                *range = PortRange::new(range.first(), port).unwrap_or(*range);
            }
            (Service::Port(protocol, port), _) => {
                ports.push(PortMatch::Range(protocol, port.into()))
            }
            (Service::Icmp(message), _) => {
                ports.push(PortMatch::Icmp(IcmpMatch::Type(message.family, message.r#type)))
            }
            (Service::Other(_), _) => {}
        }
    }
    ports.dedup();
    ports
}
