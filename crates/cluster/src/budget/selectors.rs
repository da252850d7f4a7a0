//! This module lists the pod selectors in a namespace's policies, and counts how often each is used.
//! The counts mirror what the compiler emits for a selector, which is why the compiler takes two of
//! its constants from here. A class is a set of pods that match the same selectors.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::policy::PricedPolicy;
use crate::{
    NAME_LABEL, NetworkPeer, NetworkRule, OneOf, Operator, PortMatch, Protocol, Requirement,
    Selector, ServiceAccount, Side,
};

/// The most peers of an egress rule that each get its named ports resolved on their own pods. With
/// more, the names are resolved once for all, so that peers and names do not multiply.
#[doc(hidden)]
pub const MAX_SERVER_SELECTORS: usize = 4;

/// How many of a namespace's most repeated subjects, peers and named ports are looked up only once.
#[doc(hidden)]
pub const REPEATED_LISTS: usize = 12;

/// How many listed values take as long to compare as one requirement.
const VALUES_PER_TEST: u64 = 4;

static ALL: Selector = Selector::all();

/// Some pods, as a policy names them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pods<'a> {
    /// By their namespaces' labels, or else in the policy's namespace, and by their own labels.
    Labelled(Option<&'a Selector>, &'a Selector),
    Account(&'a ServiceAccount),
}

/// One place where a policy selects pods.
pub(super) struct SelectorUse<'a> {
    pub pods: Pods<'a>,
    /// The tests that it takes to hold a pod against the selector.
    pub tests: u64,
    /// How many rules match on the selector here.
    pub rules: u64,
    is_subject: bool,
    /// The named ports that are resolved on its pods.
    pub ports: Vec<(&'a str, Option<Protocol>)>,
}

impl<'a> SelectorUse<'a> {
    fn new(pods: Pods<'a>, rules: usize, ports: Vec<(&'a str, Option<Protocol>)>) -> Self {
        let tests = |requirement: &Requirement| match &requirement.operator {
            Operator::In(list) | Operator::NotIn(list) => 1 + list.len() as u64 / VALUES_PER_TEST,
            Operator::Exists | Operator::DoesNotExist => 1,
        };
        let tests = pods.requirements().map(tests).sum::<u64>().max(1);
        Self { pods, tests, rules: rules as u64, is_subject: false, ports }
    }

    fn into_subject(self) -> Self {
        Self { is_subject: true, ..self }
    }
}

impl<'a> Pods<'a> {
    pub fn requirements(self) -> impl Iterator<Item = &'a Requirement> {
        let (namespaces, pods) = match self {
            Self::Labelled(namespaces, pods) => (namespaces.unwrap_or(&ALL), pods),
            Self::Account(_) => (&ALL, &ALL),
        };
        namespaces.requirements().iter().chain(pods.requirements())
    }

    /// Whether they may be outside `namespace`.
    fn reach_beyond(self, namespace: &str) -> bool {
        match self {
            Self::Labelled(namespaces, _) => namespaces.is_some(),
            Self::Account(account) => account.namespace != namespace,
        }
    }

    fn terms(self) -> Vec<Term> {
        let equals = |key: &str, value: &String| Requirement {
            key: key.to_owned(),
            operator: Operator::In(vec![value.clone()]),
        };
        match self {
            Self::Labelled(namespaces, pods) => {
                let of = |scope, selector: &'a Selector| {
                    selector.requirements().iter().map(move |wanted| (scope, wanted.clone()))
                };
                let of_namespaces = of(Scope::Namespace, namespaces.unwrap_or(&ALL));
                of_namespaces.chain(of(Scope::Pod, pods)).collect()
            }
            Self::Account(ServiceAccount { namespace, name }) => vec![
                (Scope::Namespace, equals(NAME_LABEL, namespace)),
                (Scope::Account, equals("", name)),
            ],
        }
    }
}

/// Each place where the policy selects pods.
pub(super) fn uses(policy: PricedPolicy<'_>) -> Vec<SelectorUse<'_>> {
    match policy {
        PricedPolicy::Rules { subject, rules, .. } => uses_of_rules(subject, rules),
        PricedPolicy::Target(target) => {
            let rules = if target.is_readable() { target.rules.len() } else { 0 };
            let select = |account, rules| SelectorUse::new(Pods::Account(account), rules, vec![]);
            let subject = target.destination.iter().map(|account| select(account, rules + 1));
            let sources = target.sources.iter().map(|account| select(account, rules));
            subject.map(SelectorUse::into_subject).chain(sources.filter(|_| rules > 0)).collect()
        }
    }
}

fn uses_of_rules<'a>(subject: &'a Selector, rules: [&'a [NetworkRule]; 2]) -> Vec<SelectorUse<'a>> {
    let (mut uses, mut subject_ports) = (Vec::new(), Vec::new());
    for (side, rules) in Side::ALL.into_iter().zip(rules) {
        for rule in rules {
            let peers = rule.peers.listed().iter().filter_map(pods_of);
            uses.extend(peers.map(|pods| SelectorUse::new(pods, 1, Vec::new())));
            let ports = rule.ports.listed().iter().filter_map(|port| match port {
                PortMatch::Named(protocol, name) => Some((name.as_str(), *protocol)),
                PortMatch::Range(..) | PortMatch::Icmp(_) => None,
            });
            let ports = Vec::from_iter(ports);
            match side {
                Side::Ingress => subject_ports.extend(ports),
                Side::Egress if ports.is_empty() => {}
                Side::Egress => {
                    let servers = servers(&rule.peers).into_iter();
                    uses.extend(servers.map(|pods| SelectorUse::new(pods, 0, ports.clone())));
                }
            }
        }
    }
    // Isolation, or a policy that fails closed, has a rule too.
    let rules = 1 + rules.iter().map(|rules| rules.len()).sum::<usize>();
    let subject = SelectorUse::new(Pods::Labelled(None, subject), rules, subject_ports);
    uses.push(subject.into_subject());
    uses
}

fn pods_of(peer: &NetworkPeer) -> Option<Pods<'_>> {
    match peer {
        NetworkPeer::Pods { namespaces, pods } => Some(Pods::Labelled(namespaces.as_ref(), pods)),
        NetworkPeer::IpBlock(_) | NetworkPeer::Tenant(_) | NetworkPeer::DomainNames(_) => None,
    }
}

/// The pods on which an egress rule's named ports are resolved.
fn servers(peers: &OneOf<NetworkPeer>) -> Vec<Pods<'_>> {
    let every_pod = Pods::Labelled(Some(&ALL), &ALL);
    let peers = match peers {
        OneOf::Any => return vec![every_pod],
        OneOf::Only(peers) => peers,
    };
    let is_local = |pods: &Pods<'_>| matches!(pods, Pods::Labelled(None, _));
    match peers.iter().map(pods_of).collect::<Option<Vec<_>>>() {
        Some(selected) if selected.contains(&every_pod) => vec![every_pod],
        Some(selected) if selected.len() <= MAX_SERVER_SELECTORS => selected,
        Some(selected) if selected.iter().all(is_local) => vec![Pods::Labelled(None, &ALL)],
        Some(_) | None => vec![every_pod],
    }
}

/// What a requirement is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    Namespace,
    Pod,
    /// The pod's service account, under the empty key.
    Account,
}

/// One requirement of a selector, with what it is about.
pub(super) type Term = (Scope, Requirement);

/// One selector, with all its uses.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct SelectorTally {
    pub terms: Vec<Term>,
    /// Whether it may select pods of other namespaces.
    pub reaches_beyond: bool,
    tests: u64,
    /// How often each class that it matches is listed, as a peer and as a subject.
    pub listed: [u64; 2],
    /// How often each number of a named port on its pods is listed.
    pub ports: BTreeMap<(String, Option<Protocol>), u64>,
}

impl SelectorTally {
    /// The distinct selectors of some policies of `namespace`.
    pub fn all<'a>(policies: impl Iterator<Item = PricedPolicy<'a>>, namespace: &str) -> Vec<Self> {
        let mut entries = BTreeMap::new();
        for SelectorUse { pods, tests, rules, is_subject, ports } in policies.flat_map(uses) {
            let entry = entries.entry(pods).or_insert_with(|| Self {
                terms: pods.terms(),
                reaches_beyond: pods.reach_beyond(namespace),
                tests,
                listed: [0; 2],
                ports: BTreeMap::new(),
            });
            entry.listed[usize::from(is_subject)] += if entry.is_one_match() { 0 } else { rules };
            for (name, protocol) in ports {
                *entry.ports.entry((name.to_owned(), protocol)).or_default() += 1;
            }
        }
        let mut entries = Vec::from_iter(entries.into_values());
        let lists = entries.iter_mut();
        let lists = lists.flat_map(|entry| entry.listed.iter_mut().chain(entry.ports.values_mut()));
        let mut repeated = Vec::from_iter(lists.filter(|times| **times > 1));
        repeated.sort_by_key(|times| Reverse(**times));
        // The compiler looks the most repeated lists up once, so they are charged once.
        for times in repeated.into_iter().take(REPEATED_LISTS) {
            *times = 1;
        }
        entries
    }

    /// The tests that one pod may take. Each named port has selectors of its own.
    pub fn tests(&self) -> u64 {
        self.tests * (1 + 2 * self.ports.len() as u64)
    }

    /// The flows that one class of its pods takes, with one number for each named port.
    pub fn flows(&self) -> u64 {
        self.listed.iter().chain(self.ports.values()).sum()
    }

    /// Whether it selects every pod, or all of one namespace. The compiler always matches those with
    /// one flow, whatever other tenants' selectors take.
    fn is_one_match(&self) -> bool {
        match &self.terms[..] {
            [] => true,
            [(Scope::Namespace, Requirement { key, operator: Operator::In(names) })] => {
                key == NAME_LABEL && names.len() == 1
            }
            _ => false,
        }
    }
}
