//! `check -o sarif` prints diagnostics in SARIF 2.1.0, which code review tools show beside the
//! lines. This module builds that log, with one result for each diagnostic.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tenantflow::model::{Diagnostic, Position, Severity};

/// A path as a URI reference.
fn uri(path: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    let path = path.strip_prefix("./").unwrap_or(path);
    scheme.to_owned() + &String::from_iter(path.bytes().map(escape))
}

pub fn log(diagnostics: &[Diagnostic]) -> Value {
    let location = |Position { file, line, column, .. }: &Position| {
        json!({"physicalLocation": {
            "artifactLocation": {"uri": uri(file)},
            "region": {"startLine": line, "startColumn": column},
        }})
    };
    let result = |found: &Diagnostic| {
        let mut placeless = found.clone();
        placeless.position = None;
        json!({
            "ruleId": found.code.as_str(),
            "level": match found.severity {
                Severity::Error => "error",
                Severity::Finding => "warning",
                Severity::Warning => "note",
            },
            // A name must not become a link.
            "message": {"text": placeless.to_string().replace("](", "] (")},
            "locations": Value::from_iter(found.position.iter().map(location)),
        })
    };
    let codes = BTreeSet::from_iter(diagnostics.iter().map(|diagnostic| diagnostic.code.as_str()));
    let rules = codes.into_iter().map(|code| json!({"id": code}));
    let driver = json!({"name": "tenantflow", "version": env!("CARGO_PKG_VERSION"), "rules": Value::from_iter(rules)});
    let results = Value::from_iter(diagnostics.iter().map(result));
    let run =
        json!({"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results});
    json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})
}
