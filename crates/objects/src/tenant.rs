//! The names of tenants, as grants, routers and budgets write them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use tenantflow_net::ValueError;

const SHARED: &str = "unlabeled";

/// A tenant of the definition named `default`, or of the only one, by the labels that make it.
///
/// It is written `team=red`, or `org=acme,team=red`. A namespace that is its own tenant is
/// `kubernetes.io/metadata.name=NAME`, and those that form one for lack of labels are `unlabeled`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tenant(pub(crate) BTreeMap<String, String>);

impl Tenant {
    /// Whether this is the one tenant of all namespaces that lack a tenancy label.
    pub fn is_unlabeled(&self) -> bool {
        self.0.is_empty()
    }

    /// The values of its labels, in a form that can be an object's name.
    pub fn slug(&self) -> String {
        let values =
            Vec::from_iter(self.0.values().map(|value| value.to_ascii_lowercase())).join("-");
        let slug = values.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        Some(slug.trim_matches('-')).filter(|slug| !slug.is_empty()).unwrap_or(SHARED).to_owned()
    }
}

impl FromStr for Tenant {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let mut labels = BTreeMap::new();
        for pair in text.split(',').filter(|_| text != SHARED) {
            let pair = pair.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
            let pair = pair.filter(|(key, value)| !key.is_empty() && !value.contains('='));
            if pair.is_none_or(|(key, value)| labels.insert(key.into(), value.into()).is_some()) {
                return Err(ValueError(format!("{text:?} is not a tenant such as team=red")));
            }
        }
        Ok(Self(labels))
    }
}

impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str(SHARED);
        }
        self.0.iter().enumerate().try_for_each(|(index, (key, value))| {
            let comma = if index == 0 { "" } else { "," };
            write!(f, "{comma}{}={}", key.escape_debug(), value.escape_debug())
        })
    }
}
