//! Labels and label selectors.

use super::Field;
use super::spelling::quote;
use crate::{Diagnostic, Labels, Operator, Requirement, Selector};

/// An object's labels, less those that cannot be read.
pub(super) fn labels(field: Field<'_>) -> Labels {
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
        field.warn("nonstandard", "this label has no value, which is read as the empty string");
        return Some("");
    }
    field.text()
}

/// A list of label keys.
pub(super) fn keys(field: Field<'_>) -> Vec<String> {
    field.each(key)
}

fn key(field: Field<'_>) -> Option<String> {
    Some(checked(field, field.word()?, b"-_./"))
}

/// Warns of text that no label on a real cluster has, such as an attempt at a wildcard.
fn checked(field: Field<'_>, text: &str, marks: &[u8]) -> String {
    if !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte)) {
        let message = format!("{} is compared as text, but no valid label has it", quote(text));
        field.warn("nonstandard", message);
    }
    text.to_owned()
}

/// A selector, if all of it can be read: part of one would select too much.
pub(super) fn selector(field: Field<'_>) -> Option<Selector> {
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
    match (matches!(operator, Operator::In(_) | Operator::NotIn(_)), has_values) {
        (true, false) => field.error("missing-field", "this operator needs at least one value"),
        (false, true) => {
            let error = Diagnostic::error("exclusive-fields", "this operator takes no values");
            field.report(error.with_help("use `In` or `NotIn` to compare values"));
        }
        _ => {}
    }
    Some(Requirement { key: key?, operator })
}
