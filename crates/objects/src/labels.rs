//! Labels and label selectors. A selector keeps its requirements sorted, so two spellings of one
//! selector are equal.

/// The label that every namespace has, with its name as the value.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The label of a Pod or Namespace that has an error. See [`Quarantine`](crate::Quarantine).
pub(crate) const QUARANTINE_LABEL: &str = "tenantflow.dev/unreadable";

/// An object's labels.
// A sorted list: most objects have few labels, and a tree node for each costs ten times as much.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Labels(Vec<(String, String)>);

impl Labels {
    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.position(key).ok().map(|at| self.0[at].1.as_str())
    }

    /// Sets `key` to `value`.
    pub fn insert(&mut self, key: impl Into<String>, value: impl Into<String>) {
        let key = key.into();
        match self.position(&key) {
            Ok(at) => self.0[at].1 = value.into(),
            Err(at) => self.0.insert(at, (key, value.into())),
        }
    }

    /// The labels, by key.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Keeps only the labels that `other` has too.
    pub(crate) fn keep_shared(&mut self, other: &Self) {
        self.0.retain(|(key, value)| other.get(key) == Some(value));
    }

    pub(crate) fn quarantine(&mut self) {
        self.insert(QUARANTINE_LABEL, "true");
    }

    fn position(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(have, _)| have.as_str().cmp(key))
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Labels {
    /// Of two values for one key, the last stays.
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<(String, String)> =
            pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        pairs.reverse();
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|a, b| a.0 == b.0);
        pairs.shrink_to_fit();
        Self(pairs)
    }
}

impl<K: Into<String>, V: Into<String>, const N: usize> From<[(K, V); N]> for Labels {
    fn from(pairs: [(K, V); N]) -> Self {
        pairs.into_iter().collect()
    }
}

/// What a selector asks of one label.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operator {
    /// The label has one of these values.
    In(Vec<String>),
    /// The label is absent, or has none of these values.
    NotIn(Vec<String>),
    /// The label is present.
    Exists,
    /// The label is absent.
    DoesNotExist,
}

/// One entry of `matchLabels` or `matchExpressions`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Requirement {
    /// The label's key.
    pub key: String,
    /// What must hold of it.
    pub operator: Operator,
}

impl Requirement {
    /// Whether it holds of this value of its label. Its values must be sorted, as a selector's are.
    pub fn holds(&self, value: Option<&str>) -> bool {
        let is_in = |values: &[String]| {
            value.is_some_and(|value| {
                values.binary_search_by(|listed| listed.as_str().cmp(value)).is_ok()
            })
        };
        match &self.operator {
            Operator::In(values) => is_in(values),
            Operator::NotIn(values) => !is_in(values),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

/// A label selector: all of its requirements must hold.
///
/// Requirements and their values are kept sorted, so spellings that differ in order are equal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector(Vec<Requirement>);

impl Selector {
    /// The empty selector, which selects everything.
    pub const fn all() -> Self {
        Self(Vec::new())
    }

    /// Selects what has all of these labels, as `matchLabels` does.
    pub fn matching(labels: impl Into<Labels>) -> Self {
        let equals = |(key, value)| Requirement { key, operator: Operator::In(vec![value]) };
        labels.into().0.into_iter().map(equals).collect()
    }

    /// The requirements, by key.
    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    /// Whether it selects what has these labels. The compiler has its own opinion.
    pub fn selects<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|requirement| requirement.holds(label(&requirement.key)))
    }
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        let mut requirements = Vec::from_iter(requirements);
        for requirement in &mut requirements {
            if let Operator::In(values) | Operator::NotIn(values) = &mut requirement.operator {
                values.sort_unstable();
                values.dedup();
                values.shrink_to_fit();
            }
        }
        requirements.sort_unstable();
        requirements.dedup();
        requirements.shrink_to_fit();
        Self(requirements)
    }
}
