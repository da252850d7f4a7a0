//! Interned labels, and the conditions that selectors put on them. A pod's namespace, service
//! account and named ports count as labels too, so one mechanism selects on all of them. Conditions
//! are kept as sorted sets, so selectors that ask the same are equal and share their flows.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use tenantflow_cluster::{self as model, NAME_LABEL, Operator, Protocol};

use crate::rules::symbol::{Symbol, Symbols};
use crate::util::digest::Digest;

const DEFAULT_ACCOUNT: &str = "default";

/// Something of a pod that has at most one value.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key {
    /// The namespace's name.
    Namespace,
    NamespaceLabel(Symbol),
    PodLabel(Symbol),
    /// A port's name. The value lists what it resolves to: see [`Key::ports`].
    Port(Symbol),
    /// The service account. Pods that run as `default` have no value.
    Account,
    /// It has a value if a proxy enforces the pod's HTTP rules.
    Proxy,
}

impl Key {
    fn of_namespace_label(label: &str, symbols: &mut Symbols) -> Self {
        if label == NAME_LABEL {
            Self::Namespace
        } else {
            Self::NamespaceLabel(symbols.intern(label))
        }
    }

    /// The keys as a sorted set.
    pub fn of_namespace_labels(labels: &[String], symbols: &mut Symbols) -> Box<[Self]> {
        let mut keys: Vec<_> =
            labels.iter().map(|label| Self::of_namespace_label(label, symbols)).collect();
        keys.sort();
        keys.dedup();
        keys.into()
    }

    /// The ports in the value of a [`Key::Port`].
    pub fn ports(value: &Symbol) -> impl Iterator<Item = (Protocol, u16)> {
        value.as_str().split(' ').filter_map(|port| {
            let (protocol, number) = port.split_once('/')?;
            Some((protocol.parse().ok()?, number.parse().ok()?))
        })
    }

    pub fn is_of_namespace(&self) -> bool {
        matches!(self, Self::Namespace | Self::NamespaceLabel(_))
    }

    pub fn digest(&self, digest: Digest) -> Digest {
        match self {
            Self::Namespace => digest.number(0),
            Self::NamespaceLabel(name) => digest.number(1).number(name.digest()),
            Self::PodLabel(name) => digest.number(2).number(name.digest()),
            Self::Port(name) => digest.number(3).number(name.digest()),
            Self::Account => digest.number(4),
            Self::Proxy => digest.number(5),
        }
    }
}

/// The values of a pod's or a namespace's keys.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct LabelSet(Box<[(Key, Symbol)]>);

impl LabelSet {
    fn new(mut labels: Vec<(Key, Symbol)>) -> Self {
        labels.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        Self(labels.into())
    }

    /// A pod's labels, named ports and identity.
    pub fn of_pod(pod: &model::Pod, symbols: &mut Symbols) -> Self {
        let mut labels = Vec::with_capacity(pod.labels.iter().len() + pod.ports.len());
        for (key, value) in pod.labels.iter() {
            labels.push((Key::PodLabel(symbols.intern(key)), symbols.intern(value)));
        }
        if pod.account() != DEFAULT_ACCOUNT {
            labels.push((Key::Account, symbols.intern(pod.account())));
        }
        labels.extend(pod.has_proxy.then(|| (Key::Proxy, symbols.intern(""))));
        let mut ports = BTreeMap::<&str, String>::new();
        for port in &pod.ports {
            let list = ports.entry(&port.name).or_default();
            list.extend([port.protocol.name(), "/", &port.port.to_string(), " "]);
        }
        for (name, list) in ports {
            labels.push((Key::Port(symbols.intern(name)), symbols.intern(&list)));
        }
        Self::new(labels)
    }

    pub fn get(&self, key: &Key) -> Option<&Symbol> {
        // Equality reads no symbol's text, so a scan of a short list beats a search.
        if self.0.len() <= 16 {
            return self.0.iter().find(|(have, _)| have == key).map(|(_, value)| value);
        }
        self.0.binary_search_by(|(have, _)| have.cmp(key)).ok().map(|at| &self.0[at].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Key, Symbol)> {
        self.0.iter()
    }
}

/// What conditions can tell about a namespace.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct NamespaceLabels {
    pub name: Symbol,
    pub defined: bool,
    pub labels: LabelSet,
}

impl NamespaceLabels {
    pub fn undefined(name: Symbol) -> Self {
        Self { labels: LabelSet::new(vec![(Key::Namespace, name.clone())]), name, defined: false }
    }

    pub fn of(namespace: &model::Namespace, symbols: &mut Symbols) -> Self {
        let name = symbols.intern(&namespace.name);
        let mut labels = vec![(Key::Namespace, name.clone())];
        for (key, value) in namespace.labels.iter().filter(|&(key, _)| key != NAME_LABEL) {
            labels.push((Key::NamespaceLabel(symbols.intern(key)), symbols.intern(value)));
        }
        Self { name, defined: true, labels: LabelSet::new(labels) }
    }
}

/// One thing that a selector asks.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Condition {
    Equals(Key, Symbol),
    /// The namespace has all of these labels, or is not defined.
    InTenant(Box<[Key]>),
    In(Key, Box<[Symbol]>),
    NotIn(Key, Box<[Symbol]>),
    Exists(Key),
    Absent(Key),
    AnyOf(Arc<Alternatives>),
    /// The address is a selected node's. No pod meets this by its labels.
    Nodes(model::Selector),
    /// The address is that of a name which one of these patterns matches. No pod meets this by its labels.
    ///
    /// With a namespace, the answers for that one count. Without, those for all pods do.
    Domains(std::sync::Arc<[String]>, Option<Symbol>),
}

/// Selectors of which a pod must meet one. There may be thousands, so they hash by their digest.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Alternatives {
    pub digest: u64,
    selectors: Box<[Conditions]>,
}

impl Hash for Alternatives {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

/// A domain name or pattern in the one spelling that is compared.
pub(super) fn canonical_domain(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}

impl Condition {
    fn new(key: Key, operator: &Operator, symbols: &mut Symbols) -> Self {
        match operator {
            Operator::In(values) if values.len() == 1 => {
                Self::Equals(key, symbols.intern(&values[0]))
            }
            Operator::In(values) => Self::In(key, symbols.set(values)),
            Operator::NotIn(values) => Self::NotIn(key, symbols.set(values)),
            Operator::Exists => Self::Exists(key),
            Operator::DoesNotExist => Self::Absent(key),
        }
    }

    pub fn account(name: &str, symbols: &mut Symbols) -> Self {
        match name {
            DEFAULT_ACCOUNT => Self::Absent(Key::Account),
            _ => Self::Equals(Key::Account, symbols.intern(name)),
        }
    }

    pub fn any_of(mut selectors: Vec<Conditions>) -> Self {
        selectors.sort_unstable();
        selectors.dedup();
        let digest =
            Digest::default().each(&selectors, |digest, selector| selector.digest(digest)).finish();
        Self::AnyOf(Arc::new(Alternatives { digest, selectors: selectors.into() }))
    }

    pub fn domains(patterns: &[String], namespace: Option<Symbol>) -> Self {
        let mut patterns: Vec<_> = patterns.iter().map(|name| canonical_domain(name)).collect();
        patterns.sort();
        patterns.dedup();
        Self::Domains(patterns.into(), namespace)
    }

    /// The namespace whose DNS answers it is about, if it is about one's.
    pub fn answered_namespace(&self) -> Option<&Symbol> {
        let Self::Domains(_, namespace) = self else { return None };
        namespace.as_ref()
    }

    pub fn is_of_namespace(&self) -> bool {
        match self {
            Self::InTenant(_) => true,
            Self::AnyOf(_) | Self::Nodes(_) | Self::Domains(..) => false,
            Self::Equals(key, _)
            | Self::In(key, _)
            | Self::NotIn(key, _)
            | Self::Exists(key)
            | Self::Absent(key) => key.is_of_namespace(),
        }
    }

    /// The key that whatever meets it must have, and the values that it may have, if only some.
    /// Indexes find members by this.
    pub fn required_label(&self) -> Option<(&Key, Option<&[Symbol]>)> {
        match self {
            Self::Equals(key, value) => Some((key, Some(std::slice::from_ref(value)))),
            Self::In(key, values) => Some((key, Some(values))),
            Self::Exists(key) => Some((key, None)),
            Self::InTenant(_) | Self::NotIn(..) | Self::Absent(_) => None,
            Self::AnyOf(_) | Self::Nodes(_) | Self::Domains(..) => None,
        }
    }

    /// `pod` may be left out for a condition on the namespace.
    pub fn holds(&self, namespace: &NamespaceLabels, pod: Option<&LabelSet>) -> bool {
        let get = |key: &Key| {
            if key.is_of_namespace() { namespace.labels.get(key) } else { pod?.get(key) }
        };
        let among = |key, values: &[Symbol]| {
            get(key).is_some_and(|value| values.binary_search(value).is_ok())
        };
        match self {
            Self::Equals(key, value) => get(key) == Some(value),
            Self::InTenant(keys) => !namespace.defined || keys.iter().all(|key| get(key).is_some()),
            Self::In(key, values) => among(key, values),
            Self::NotIn(key, values) => !among(key, values),
            Self::Exists(key) => get(key).is_some(),
            Self::Absent(key) => get(key).is_none(),
            Self::AnyOf(any) => any.selectors.iter().any(|all| all.hold(namespace, pod)),
            Self::Nodes(_) | Self::Domains(..) => false,
        }
    }

    pub fn digest(&self, digest: Digest) -> Digest {
        let among = |tag, key: &Key, values: &[Symbol]| {
            key.digest(digest.text(tag)).each(values, |digest, value| digest.number(value.digest()))
        };
        let texts =
            |digest: Digest, texts: &[String]| digest.each(texts, |digest, text| digest.text(text));
        match self {
            Self::Equals(key, value) => among("in", key, std::slice::from_ref(value)),
            Self::InTenant(keys) => {
                digest.text("tenant").each(keys, |digest, key| key.digest(digest))
            }
            Self::In(key, values) => among("in", key, values),
            Self::NotIn(key, values) => among("not in", key, values),
            Self::Exists(key) => among("exists", key, &[]),
            Self::Absent(key) => among("absent", key, &[]),
            Self::AnyOf(any) => digest.text("any").number(any.digest),
            Self::Domains(patterns, None) => texts(digest.text("domains"), patterns),
            Self::Domains(patterns, Some(namespace)) => {
                texts(digest.text("domains for").number(namespace.digest()), patterns)
            }
            Self::Nodes(nodes) => digest.each(nodes.requirements(), |digest, requirement| {
                let digest = digest.text(&requirement.key);
                match &requirement.operator {
                    Operator::In(values) => texts(digest.text("in"), values),
                    Operator::NotIn(values) => texts(digest.text("not in"), values),
                    Operator::Exists => digest.text("exists"),
                    Operator::DoesNotExist => digest.text("absent"),
                }
            }),
        }
    }
}

/// Conditions that must all hold, as a sorted set.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Conditions(Arc<[Condition]>);

impl FromIterator<Condition> for Conditions {
    fn from_iter<I: IntoIterator<Item = Condition>>(conditions: I) -> Self {
        Self::new(conditions.into_iter().collect())
    }
}

impl Conditions {
    fn new(mut conditions: Vec<Condition>) -> Self {
        // Every namespace has a name, and only a selector with no conditions matches unknown pods.
        conditions.retain(|condition| *condition != Condition::Exists(Key::Namespace));
        conditions.sort_unstable();
        conditions.dedup();
        Self(conditions.into())
    }

    pub fn every_pod() -> Self {
        Self(Arc::default())
    }

    pub fn of(namespaces: &model::Selector, pods: &model::Selector, symbols: &mut Symbols) -> Self {
        let conditions = namespaces.requirements().iter().map(|requirement| {
            let key = Key::of_namespace_label(&requirement.key, symbols);
            Condition::new(key, &requirement.operator, symbols)
        });
        Self::with_pods(conditions.collect(), pods, symbols)
    }

    pub fn in_namespace(namespace: &str, pods: &model::Selector, symbols: &mut Symbols) -> Self {
        let namespace = Condition::Equals(Key::Namespace, symbols.intern(namespace));
        Self::with_pods(vec![namespace], pods, symbols)
    }

    fn with_pods(mut all: Vec<Condition>, pods: &model::Selector, symbols: &mut Symbols) -> Self {
        all.extend(pods.requirements().iter().map(|requirement| {
            let key = Key::PodLabel(symbols.intern(&requirement.key));
            Condition::new(key, &requirement.operator, symbols)
        }));
        Self::new(all)
    }

    pub fn and(&self, condition: Condition) -> Self {
        Self::new(self.0.iter().cloned().chain([condition]).collect())
    }

    pub fn hold(&self, namespace: &NamespaceLabels, pod: Option<&LabelSet>) -> bool {
        self.iter().all(|condition| condition.holds(namespace, pod))
    }

    /// All the pods of the one namespace that they name, or else every pod.
    pub fn namespace_alone(&self) -> Self {
        Self(self.0[..usize::from(self.is_confined())].into())
    }

    /// Whether any asks for something other than one value of a key.
    pub fn needs_flags(&self) -> bool {
        self.iter().any(|condition| !matches!(condition, Condition::Equals(..)))
    }

    /// Whether two of them want different values for one key, so that nothing meets them.
    pub fn is_contradictory(&self) -> bool {
        self.0.windows(2).any(|pair| {
            matches!(pair, [Condition::Equals(one, _), Condition::Equals(other, _)] if one == other)
        })
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Condition> + Clone {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The one namespace that they name, if they do.
    pub fn namespace(&self) -> Option<&Symbol> {
        let Condition::Equals(Key::Namespace, name) = self.0.first()? else { return None };
        Some(name)
    }

    /// Whether they name one namespace.
    pub fn is_confined(&self) -> bool {
        self.namespace().is_some()
    }

    pub fn digest(&self, digest: Digest) -> Digest {
        digest.each(self.iter(), |digest, condition| condition.digest(digest))
    }
}
