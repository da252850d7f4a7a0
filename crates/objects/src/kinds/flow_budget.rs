//! FlowBudget, which limits how many flows the namespaces' own policies may cost. A field with an
//! error keeps its default.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec};
use tenantflow_manifest::write::sparse;
use tenantflow_manifest::{Kind, Source};
use tenantflow_net::ValueError;

use crate::Tenant;
use crate::resource::Resource;

/// The FlowBudget: how many flows namespaces' own policies may cost.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FlowBudget {
    /// The most for a namespace.
    pub per_namespace: u64,
    /// The most for all of a tenant's namespaces together.
    pub per_tenant: u64,
    /// Namespaces' own budgets. These do not count towards their tenant's.
    pub namespaces: BTreeMap<String, u64>,
    /// Tenants' own budgets.
    pub tenants: BTreeMap<Tenant, u64>,
    /// Something could not be understood. The rest counts.
    pub unreadable: bool,
    /// Where it was read.
    pub source: Source,
}

impl FlowBudget {
    /// The name of the one object.
    pub const NAME: &str = "default";
}

/// What holds in a cluster that has none.
impl Default for FlowBudget {
    fn default() -> Self {
        let (namespaces, tenants, unreadable, source) = Default::default();
        Self {
            per_namespace: 100_000,
            per_tenant: 1_000_000,
            namespaces,
            tenants,
            unreadable,
            source,
        }
    }
}

impl Resource for FlowBudget {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::FlowBudget, None, Self::NAME)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        if metadata.name != Self::NAME {
            let message = format!("the one FlowBudget is named `{}`", Self::NAME);
            return metadata.fields?.get("name")?.invalid(message);
        }
        let spec = Spec::read(manifest, &["perNamespace", "perTenant", "namespaces", "tenants"]);
        let default = Self::default();
        Some(Self {
            per_namespace: spec
                .get("perNamespace")
                .and_then(flows)
                .unwrap_or(default.per_namespace),
            per_tenant: spec.get("perTenant").and_then(flows).unwrap_or(default.per_tenant),
            namespaces: overrides(spec.get("namespaces"), |name| Ok(name.to_owned())),
            tenants: overrides(spec.get("tenants"), str::parse),
            unreadable: manifest.field.is_faulty(),
            source: metadata.source,
        })
    }

    fn write(&self) -> Value {
        let tenants = self.tenants.iter().map(|(tenant, &flows)| (tenant.to_string(), flows));
        json!({"spec": sparse(json!({
            "perNamespace": self.per_namespace,
            "perTenant": self.per_tenant,
            "namespaces": self.namespaces,
            "tenants": Value::from_iter(tenants),
            "unreadable": self.unreadable,
        }))})
    }

    fn merge_conflicting(&mut self, _: Self) {
        self.unreadable = true;
    }

    fn fails_closed_whole(&self) -> bool {
        self.unreadable
    }
}

fn flows(field: Field<'_>) -> Option<u64> {
    field.ok(field.integer()?.try_into().map_err(|_| "a budget cannot be negative"))
}

fn overrides<K: Ord>(
    field: Option<Field<'_>>,
    parse: impl Fn(&str) -> Result<K, ValueError>,
) -> BTreeMap<K, u64> {
    let entries = field.and_then(Field::mapping).into_iter().flat_map(|map| map.field.children());
    entries.filter_map(|entry| entry.ok(parse(entry.key())).zip(flows(entry))).collect()
}

#[cfg(feature = "crd")]
pub(super) mod schema {
    use crate::crd::schema::*;
    use std::collections::BTreeMap;

    pub fn crd() -> Crd {
        Crd::new::<FlowBudgetSpec>(
            "How many flows namespaces' own policies may cost. The one is named `default`.",
        )
    }

    schemas! {
        #[serde(rename_all = "camelCase")]
        pub struct FlowBudgetSpec {
            /// The most for a namespace. The default is 100,000.
            #[schemars(range(min = 0))]
            per_namespace: Option<i64>,
            /// The most for all of a tenant's namespaces together. The default is 1,000,000.
            #[schemars(range(min = 0))]
            per_tenant: Option<i64>,
            /// Namespaces' own budgets, by name. These do not count towards their tenant's.
            namespaces: Option<BTreeMap<String, i64>>,
            /// Tenants' own budgets, by their labels, such as `team=red`.
            tenants: Option<BTreeMap<String, i64>>,
        }
    }
}
