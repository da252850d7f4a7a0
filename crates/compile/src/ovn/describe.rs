//! What a set is, in words. Rows are named after these, so different sets never read the same.

use tenantflow_model::{NAME_LABEL, Operator};

use super::region::Set;
use super::tenancy::{Division, Membership};
use super::world::World;
use crate::rules::select::{Condition, Key};
use crate::rules::symbol::Symbol;
use crate::rules::tenant::Tenant;

pub(super) fn describe(set: &Set, network: &str, world: &World) -> String {
    let conditions = set.pods.iter().flat_map(|it| it.iter()).chain(&set.listed);
    let mut terms = Vec::from_iter(conditions.map(condition));
    terms.extend(set.tenants.iter().map(|&(id, it)| membership(world.division(id), it)));
    terms.extend(set.unions.iter().map(|&id| format!("among {:016x}", world.union(id).digest)));
    terms.extend(set.isolated.map(|side| format!("isolated for {side}")));
    terms.extend(set.with_expired.then(|| "expired answers too".to_owned()));
    terms.extend(
        set.prefixes.iter().map(|all| format!("in {}", list(all.iter().map(|it| it.to_string())))),
    );
    terms.sort();
    let what = if set.pods.is_some() { "pods" } else { "addresses" };
    let colon = if terms.is_empty() { "" } else { ": " };
    format!("{what} on network {network:?}{colon}{}", terms.join("; "))
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("({})", Vec::from_iter(items).join(", "))
}

fn quoted(symbol: &Symbol) -> String {
    format!("{:?}", symbol.as_str())
}

fn key(key: &Key) -> String {
    match key {
        Key::Namespace => format!("namespace label {NAME_LABEL:?}"),
        Key::NamespaceLabel(name) => format!("namespace label {}", quoted(name)),
        Key::PodLabel(name) => format!("label {}", quoted(name)),
        Key::Port(name) => format!("port {}", quoted(name)),
        Key::Account => "service account".to_owned(),
        Key::Proxy => "proxy".to_owned(),
    }
}

fn condition(condition: &Condition) -> String {
    match condition {
        Condition::Equals(Key::Namespace, name) => format!("namespace {}", quoted(name)),
        Condition::Equals(it, value) => format!("{} is {}", key(it), quoted(value)),
        Condition::InTenant(keys) => format!("of a tenant by {}", list(keys.iter().map(key))),
        Condition::In(it, values) => format!("{} in {}", key(it), list(values.iter().map(quoted))),
        Condition::NotIn(it, values) => {
            format!("{} not in {}", key(it), list(values.iter().map(quoted)))
        }
        Condition::Exists(it) => format!("with {}", key(it)),
        Condition::Absent(it) => format!("without {}", key(it)),
        Condition::AnyOf(any) => format!("selected by its policies {:016x}", any.digest),
        Condition::Domains(patterns, None) => format!("of domains {patterns:?}"),
        Condition::Domains(patterns, Some(namespace)) => {
            format!("of domains {patterns:?} for namespace {}", quoted(namespace))
        }
        Condition::Nodes(nodes) => {
            let requirements = nodes.requirements().iter().map(|it| match &it.operator {
                Operator::In(values) => format!("{:?} in {values:?}", it.key),
                Operator::NotIn(values) => format!("{:?} not in {values:?}", it.key),
                Operator::Exists => format!("with {:?}", it.key),
                Operator::DoesNotExist => format!("without {:?}", it.key),
            });
            format!("of nodes {}", list(requirements))
        }
    }
}

fn membership(division: &Division, membership: Membership) -> String {
    let which = match membership {
        Membership::Has(bit) => format!("with bit {bit}"),
        Membership::Lacks(bit) => format!("without bit {bit}"),
        Membership::Of(tenant) => match &division.tenants[tenant].0 {
            Tenant::Labelled(values) => list(values.iter().map(quoted)),
            Tenant::Namespace(name) => format!("of namespace {}", quoted(name)),
            Tenant::Shared => "of the unlabelled".to_owned(),
        },
    };
    let (labels, lacking) = (&division.comparison.labels, division.comparison.lacking);
    format!("tenant {which} by {}, else {lacking:?}", list(labels.iter().map(key)))
}
