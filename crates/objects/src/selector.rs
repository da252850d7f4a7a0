//! Labels and label selectors in manifests. A selector is read whole or not at all, because part of
//! one would select too much.

use serde_json::{Map, Value, json};
use tenantflow_manifest::decode::spelling::quote;
use tenantflow_manifest::decode::{Field, Metadata};
use tenantflow_manifest::write::sparse;
use tenantflow_manifest::{Code, Diagnostic};

use crate::{Labels, Operator, Requirement, Selector};

/// An object's labels, less those that cannot be read.
pub fn read_labels(field: Field<'_>) -> Labels {
    field.mapping().map(|_| field.children().filter_map(label).collect()).unwrap_or_default()
}

fn label(entry: Field<'_>) -> Option<(&str, &str)> {
    if entry.is_damaged(entry.key()) {
        entry.fail();
        return None;
    }
    Some((entry.key(), value(entry)?))
}

fn value(field: Field<'_>) -> Option<&str> {
    if field.is_null() {
        field.warn(Code::Nonstandard, "this label has no value, which is read as the empty string");
        return Some("");
    }
    field.text()
}

/// A list of label keys.
pub(crate) fn read_label_keys(field: Field<'_>) -> Vec<String> {
    field.each(key)
}

fn key(field: Field<'_>) -> Option<String> {
    Some(checked(field, field.name()?, b"-_./"))
}

/// Warns of text that no label on a real cluster has, such as an attempt at a wildcard.
fn checked(field: Field<'_>, text: &str, marks: &[u8]) -> String {
    if !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte)) {
        let message = format!("{} is compared as text, but no valid label has it", quote(text));
        field.warn(Code::Nonstandard, message);
    }
    text.to_owned()
}

/// A selector, if all of it can be read: part of one would select too much.
pub(crate) fn read_selector(field: Field<'_>) -> Option<Selector> {
    field.whole(|field| {
        let selector = field.record(&["matchLabels", "matchExpressions"])?;
        let labels = selector.get("matchLabels").and_then(Field::mapping);
        let labels = labels.iter().flat_map(|labels| labels.field.children()).filter_map(|entry| {
            let (key, value) = label(entry)?;
            let operator = Operator::In(vec![checked(entry, value, b"-_.")]);
            Some(Requirement { key: checked(entry, key, b"-_./"), operator })
        });
        let expressions = selector.get("matchExpressions").and_then(Field::list);
        Some(labels.chain(expressions.into_iter().flatten().filter_map(expression)).collect())
    })
}

type MakeOperator = fn(Vec<String>) -> Operator;

const OPERATORS: &[(&str, MakeOperator)] = &[
    ("In", Operator::In),
    ("NotIn", Operator::NotIn),
    ("Exists", |_| Operator::Exists),
    ("DoesNotExist", |_| Operator::DoesNotExist),
];

fn expression(field: Field<'_>) -> Option<Requirement> {
    let expression = field.record(&["key", "operator", "values"])?;
    let key = expression.require("key").and_then(key);
    let operator = expression.require("operator").and_then(|field| field.choice(OPERATORS));
    let values = match expression.meant_as("values").next() {
        Some(list) => {
            list.whole(|list| Some(list.each(|field| Some(checked(field, value(field)?, b"-_.")))))?
        }
        None => Vec::new(),
    };
    let has_values = !values.is_empty();
    let operator = operator?(values);
    let needs_values = match operator {
        Operator::In(_) | Operator::NotIn(_) => true,
        Operator::Exists | Operator::DoesNotExist => false,
    };
    match (needs_values, has_values) {
        (true, false) => field.error(Code::MissingField, "this operator needs at least one value"),
        (false, true) => {
            let error = Diagnostic::error(Code::ExclusiveFields, "this operator takes no values");
            field.report(error.with_help("use `In` or `NotIn` to compare values"));
        }
        (true, true) | (false, false) => {}
    }
    Some(Requirement { key: key?, operator })
}

/// The labels in an object's metadata.
pub(crate) fn labels_of(metadata: &Metadata<'_>) -> Labels {
    metadata.fields.and_then(|fields| fields.expect("labels")).map(read_labels).unwrap_or_default()
}

/// A manifest with nothing but these labels.
pub(crate) fn write_labels(labels: &Labels) -> Value {
    let labels = (labels.iter().len() > 0).then(|| labels.iter().collect::<Value>());
    json!({"metadata": sparse(json!({"labels": labels}))})
}

pub(crate) fn write_selector(selector: &Selector) -> Value {
    let mut labels = Map::new();
    let mut expressions = Vec::new();
    for Requirement { key, operator } in selector.requirements() {
        let (operator, values) = match operator {
            // Manifests cannot have empty lists of values.
            Operator::In(values) if values.is_empty() => return select_nothing(),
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
pub(crate) fn select_nothing() -> Value {
    let requirement = |operator| json!({"key": "tenantflow.dev/nothing", "operator": operator});
    json!({"matchExpressions": [requirement("Exists"), requirement("DoesNotExist")]})
}
