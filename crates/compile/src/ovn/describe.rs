//! Describes a set in words. Rows are named after these descriptions, so two different sets must
//! never read the same, and a change of wording renames rows in every user's database.

use tenantflow_cluster::{Cidr, NAME_LABEL, Operator};

use super::index::ClusterIndex;
use super::region::Set;
use super::tenancy::{Membership, Partition};
use crate::rules::select::{Condition, Key};
use crate::rules::symbol::Symbol;
use crate::rules::tenant::Tenant;

pub(super) fn describe(set: &Set, network: &str, index: &ClusterIndex) -> String {
    let conditions = set.pods.iter().flat_map(|pods| pods.iter()).chain(&set.listed);
    let mut terms = Vec::from_iter(conditions.map(condition));
    terms.extend(
        set.tenants.iter().map(|&(id, member)| membership(&index.lookups.partitions[id], member)),
    );
    terms.extend(
        set.unions.iter().map(|&id| format!("among {:016x}", index.lookups.unions[id].digest)),
    );
    terms.extend(set.isolated.map(|side| format!("isolated for {side}")));
    terms.extend(set.with_expired.then(|| "expired answers too".to_owned()));
    if let Some(prefixes) = &set.prefixes {
        terms.push(format!("in {}", list(prefixes.iter().map(Cidr::to_string))));
    }
    terms.sort();
    let what = if set.pods.is_some() { "pods" } else { "addresses" };
    let colon = if terms.is_empty() { "" } else { ": " };
    format!("{what} on network {network:?}{colon}{}", terms.join("; "))
}

fn list(texts: impl IntoIterator<Item = String>) -> String {
    format!("({})", Vec::from_iter(texts).join(", "))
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
        Condition::Equals(label, value) => format!("{} is {}", key(label), quoted(value)),
        Condition::InTenant(keys) => format!("of a tenant by {}", list(keys.iter().map(key))),
        Condition::In(label, values) => {
            format!("{} in {}", key(label), list(values.iter().map(quoted)))
        }
        Condition::NotIn(label, values) => {
            format!("{} not in {}", key(label), list(values.iter().map(quoted)))
        }
        Condition::Exists(label) => format!("with {}", key(label)),
        Condition::Absent(label) => format!("without {}", key(label)),
        Condition::AnyOf(any) => format!("selected by its policies {:016x}", any.digest),
        Condition::Domains(patterns, None) => format!("of domains {patterns:?}"),
        Condition::Domains(patterns, Some(namespace)) => {
            format!("of domains {patterns:?} for namespace {}", quoted(namespace))
        }
        Condition::Nodes(nodes) => {
            let requirements =
                nodes.requirements().iter().map(|requirement| match &requirement.operator {
                    Operator::In(values) => format!("{:?} in {values:?}", requirement.key),
                    Operator::NotIn(values) => format!("{:?} not in {values:?}", requirement.key),
                    Operator::Exists => format!("with {:?}", requirement.key),
                    Operator::DoesNotExist => format!("without {:?}", requirement.key),
                });
            format!("of nodes {}", list(requirements))
        }
    }
}

fn membership(partition: &Partition, membership: Membership) -> String {
    let which = match membership {
        Membership::Has(bit) => format!("with bit {bit}"),
        Membership::Lacks(bit) => format!("without bit {bit}"),
        Membership::Of(tenant) => match &partition.tenants[tenant].0 {
            Tenant::Labelled(values) => list(values.iter().map(quoted)),
            Tenant::Namespace(name) => format!("of namespace {}", quoted(name)),
            Tenant::Shared => "of the unlabelled".to_owned(),
        },
    };
    let labels = &partition.comparison.labels;
    let missing_labels = partition.comparison.missing_labels;
    format!("tenant {which} by {}, else {missing_labels:?}", list(labels.iter().map(key)))
}
