//! Label selectors.

use serde_json::{Map, Value, json};

use super::sparse;
use crate::{Operator, Requirement, Selector};

pub(super) fn selector(selector: &Selector) -> Value {
    let mut labels = Map::new();
    let mut expressions = Vec::new();
    for Requirement { key, operator } in selector.requirements() {
        let (operator, values) = match operator {
            // Manifests cannot have empty lists of values.
            Operator::In(values) if values.is_empty() => return nothing(),
            Operator::NotIn(values) if values.is_empty() => continue,
            Operator::In(values) if values.len() == 1 && !labels.contains_key(key) => {
                labels.insert(key.clone(), values[0].as_str().into());
                continue;
            }
            Operator::In(values) => ("In", Some(values)),
            Operator::NotIn(values) => ("NotIn", Some(values)),
            Operator::Exists => ("Exists", None),
            Operator::DoesNotExist => ("DoesNotExist", None),
        };
        expressions.push(sparse(json!({"key": key, "operator": operator, "values": values})));
    }
    let labels = Some(labels).filter(|labels| !labels.is_empty());
    sparse(json!({"matchLabels": labels, "matchExpressions": expressions}))
}

/// Selects nothing. It stands for an empty list of peers or ports, which a manifest reads as all.
pub(super) fn nothing() -> Value {
    let requirement = |operator| json!({"key": "tenantflow.dev/nothing", "operator": operator});
    json!({"matchExpressions": [requirement("Exists"), requirement("DoesNotExist")]})
}
