//! The pod selectors in a namespace's policies, how often each is used, and an index of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use crate::{
    NAME_LABEL, NetworkPeer, NetworkRule, Object, OneOf, Operator, PortMatch, Protocol,
    Requirement, Selector, ServiceAccount, Side,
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
pub(super) struct Use<'a> {
    pub pods: Pods<'a>,
    /// The tests that it takes to hold a pod against the selector.
    pub tests: u64,
    /// How many rules match on the selector here.
    pub rules: u64,
    is_subject: bool,
    /// The named ports that are resolved on its pods.
    pub ports: Vec<(&'a str, Option<Protocol>)>,
}

impl<'a> Use<'a> {
    fn new(pods: Pods<'a>, rules: usize, ports: Vec<(&'a str, Option<Protocol>)>) -> Self {
        let tests = |requirement: &Requirement| match &requirement.operator {
            Operator::In(values) | Operator::NotIn(values) => {
                1 + values.len() as u64 / VALUES_PER_TEST
            }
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
                of(Scope::Namespace, namespaces.unwrap_or(&ALL))
                    .chain(of(Scope::Pod, pods))
                    .collect()
            }
            Self::Account(ServiceAccount { namespace, name }) => vec![
                (Scope::Namespace, equals(NAME_LABEL, namespace)),
                (Scope::Account, equals("", name)),
            ],
        }
    }
}

/// Each place where the policy selects pods.
pub(super) fn uses(policy: &Object) -> Vec<Use<'_>> {
    match policy {
        Object::NetworkPolicy(policy) => {
            let rules = Side::ALL.map(|side| policy.rules(side).filter(|_| !policy.unreadable));
            uses_of_rules(&policy.pod_selector, rules.map(Option::unwrap_or_default))
        }
        Object::DenyPolicy(policy) => {
            let rules = |side| if policy.unreadable { &[][..] } else { policy.rules(side) };
            uses_of_rules(&policy.pod_selector, Side::ALL.map(rules))
        }
        Object::TrafficTarget(target) => {
            let rules = if target.is_readable() { target.rules.len() } else { 0 };
            let select = |account, rules| Use::new(Pods::Account(account), rules, Vec::new());
            let destination = target.destination.iter().map(|account| select(account, rules + 1));
            let sources =
                target.sources.iter().filter(|_| rules > 0).map(|account| select(account, rules));
            destination.map(Use::into_subject).chain(sources).collect()
        }
        _ => Vec::new(),
    }
}

fn uses_of_rules<'a>(subject: &'a Selector, rules: [&'a [NetworkRule]; 2]) -> Vec<Use<'a>> {
    let (mut uses, mut subject_ports) = (Vec::new(), Vec::new());
    for (side, rules) in Side::ALL.into_iter().zip(rules) {
        for rule in rules {
            let peers = rule.peers.listed().iter().filter_map(pods_of);
            uses.extend(peers.map(|pods| Use::new(pods, 1, Vec::new())));
            let ports = rule.ports.listed().iter().filter_map(|port| match port {
                PortMatch::Named(protocol, name) => Some((name.as_str(), *protocol)),
                PortMatch::Range(..) => None,
            });
            let ports = Vec::from_iter(ports);
            match side {
                Side::Ingress => subject_ports.extend(ports),
                Side::Egress if ports.is_empty() => {}
                Side::Egress => {
                    let servers = servers(&rule.peers).into_iter();
                    uses.extend(servers.map(|pods| Use::new(pods, 0, ports.clone())));
                }
            }
        }
    }
    // Isolation, or a policy that fails closed, has a rule too.
    let rules = 1 + rules.iter().map(|rules| rules.len()).sum::<usize>();
    uses.push(Use::new(Pods::Labelled(None, subject), rules, subject_ports).into_subject());
    uses
}

fn pods_of(peer: &NetworkPeer) -> Option<Pods<'_>> {
    match peer {
        NetworkPeer::Pods { namespaces, pods } => Some(Pods::Labelled(namespaces.as_ref(), pods)),
        NetworkPeer::IpBlock(_) => None,
    }
}

/// The pods on which an egress rule's named ports are resolved.
fn servers(peers: &OneOf<NetworkPeer>) -> Vec<Pods<'_>> {
    let every_pod = Pods::Labelled(Some(&ALL), &ALL);
    let OneOf::Only(peers) = peers else { return vec![every_pod] };
    match peers.iter().map(pods_of).collect::<Option<Vec<_>>>() {
        Some(each) if each.contains(&every_pod) => vec![every_pod],
        Some(each) if each.len() <= MAX_SERVER_SELECTORS => each,
        Some(each) if each.iter().all(|pods| matches!(pods, Pods::Labelled(None, _))) => {
            vec![Pods::Labelled(None, &ALL)]
        }
        _ => vec![every_pod],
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

pub(super) type Term = (Scope, Requirement);

/// One selector, with all its uses.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Entry {
    pub terms: Vec<Term>,
    pub reaches_beyond: bool,
    tests: u64,
    /// How often each class that it matches is listed, as a peer and as a subject.
    pub listed: [u64; 2],
    /// How often each number of a named port on its pods is listed.
    pub ports: BTreeMap<(String, Option<Protocol>), u64>,
}

impl Entry {
    /// The distinct selectors of some policies of `namespace`.
    pub fn all<'a>(policies: impl Iterator<Item = &'a Object>, namespace: &str) -> Vec<Self> {
        let mut entries = BTreeMap::new();
        for Use { pods, tests, rules, is_subject, ports } in policies.flat_map(uses) {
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
        let lists = entries
            .iter_mut()
            .flat_map(|entry| entry.listed.iter_mut().chain(entry.ports.values_mut()));
        let mut repeated = Vec::from_iter(lists.filter(|times| **times > 1));
        repeated.sort_by_key(|times| Reverse(**times));
        repeated.into_iter().take(REPEATED_LISTS).for_each(|times| *times = 1);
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

    /// Whether it selects every pod, or all of one namespace. No tenant can take the bits for these.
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

/// Some entries, by position, and the sums of their tests and flows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Bucket {
    pub entries: Vec<usize>,
    pub tests: u64,
    pub flows: u64,
}

/// The entries that are filed under one key.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Filed {
    any_value: Bucket,
    by_value: HashMap<String, Bucket>,
}

/// Files each entry under one label that all its pods have, and that few other entries ask for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Index {
    /// By [`Scope`].
    by_key: [HashMap<String, Filed>; 3],
    /// Those that ask for no label, and so are candidates for every pod.
    unfiled: Bucket,
}

/// The values under which a term can be filed, where `None` is any. Empty if it asks for no label.
fn wanted_values(requirement: &Requirement) -> Vec<Option<&str>> {
    match &requirement.operator {
        Operator::In(values) => values.iter().map(|value| Some(value.as_str())).collect(),
        Operator::Exists => vec![None],
        Operator::NotIn(_) | Operator::DoesNotExist => Vec::new(),
    }
}

impl Index {
    pub fn new(entries: &[Entry]) -> Self {
        let mut askers = HashMap::<_, usize>::new();
        for (scope, wanted) in entries.iter().flat_map(|entry| &entry.terms) {
            for value in wanted_values(wanted) {
                *askers.entry((*scope, &wanted.key, value)).or_default() += 1;
            }
        }
        let mut index = Self::default();
        for (position, entry) in entries.iter().enumerate() {
            let file = |bucket: &mut Bucket| {
                bucket.entries.push(position);
                bucket.tests += entry.tests();
                bucket.flows += entry.flows();
            };
            let choices = entry.terms.iter().filter_map(|(scope, wanted)| {
                let values = wanted_values(wanted);
                let most =
                    values.iter().map(|&value| askers[&(*scope, &wanted.key, value)]).max()?;
                Some((most, *scope, &wanted.key, values))
            });
            let Some((_, scope, key, values)) = choices.min_by_key(|choice| choice.0) else {
                file(&mut index.unfiled);
                continue;
            };
            let filed = index.by_key[scope as usize].entry(key.clone()).or_default();
            for value in values {
                file(match value {
                    Some(value) => filed.by_value.entry(value.to_owned()).or_default(),
                    None => &mut filed.any_value,
                });
            }
        }
        index
    }

    /// The entries that may match what has these labels.
    pub fn candidates<'a>(
        &self,
        labels: impl Iterator<Item = (Scope, &'a str, &'a str)>,
    ) -> Vec<&Bucket> {
        let mut buckets = vec![&self.unfiled];
        for (scope, key, value) in labels {
            if let Some(filed) = self.by_key[scope as usize].get(key) {
                buckets.push(&filed.any_value);
                buckets.extend(filed.by_value.get(value));
            }
        }
        buckets
    }

    /// The most that the candidates of one pod can add up to, whatever its labels.
    pub fn most(&self, amount: fn(&Bucket) -> u64) -> u64 {
        let of_key = |filed: &Filed| {
            amount(&filed.any_value) + filed.by_value.values().map(amount).max().unwrap_or(0)
        };
        amount(&self.unfiled)
            + self.by_key.iter().flat_map(HashMap::values).map(of_key).sum::<u64>()
    }
}
