//! A repository holds more than finished manifests. This module tells the rest apart.
//!
//! Helm's input is refused, because reading it as it is would give wrong verdicts in silence. Files of
//! other tools are skipped, but only if nothing in them looks like a Kubernetes object, because a
//! skipped policy would deny nothing.

use std::path::{Path, PathBuf};

use tenantflow_manifest::decode::spelling::is_near;
use tenantflow_manifest::decode::{self, Field};

use crate::{Code, Diagnostic, Kind};

/// The folder of the Helm chart, if `file` is a template with something to fill in, or brings in other charts.
pub(super) fn chart_of(file: &Path, bytes: &[u8]) -> Option<PathBuf> {
    let file = std::path::absolute(file).ok()?;
    if file.ends_with("Chart.yaml") {
        let mut lines = bytes.split(|&byte| byte == b'\n');
        return file
            .parent()
            .filter(|_| lines.any(|line| line.starts_with(b"dependencies:")))
            .map(Path::to_owned);
    }
    let folders = file.ancestors().filter(|folder| folder.ends_with("templates"));
    let chart =
        folders.filter_map(Path::parent).find(|chart| chart.join("Chart.yaml").is_file())?;
    bytes.windows(2).any(|pair| pair == b"{{").then(|| chart.to_owned())
}

pub(super) fn needs_helm(chart: &Path) -> Diagnostic {
    let chart = chart.display();
    let message = format!("{chart} is a Helm chart, whose templates are not manifests yet");
    let help = format!("run `helm template RELEASE {chart}`, and give its output with -f -");
    Diagnostic::error(Code::NotRendered, message).with_help(help)
}

/// Whether a document may be a Kubernetes object, however badly it is spelt.
pub(super) fn resembles_object(root: Field<'_>) -> bool {
    let has = |key| root.child(key).is_some();
    let names_type = |entry: Field<'_>| {
        let (key, Some(text)) = (entry.key(), entry.peek()) else { return false };
        // A chart's own file has `apiVersion: v1` or `v2`.
        is_near(key, "apiVersion") && text.contains(['.', '/'])
            || key == "kind"
            || is_near(key, "kind") && decode::nearest(text).is_some()
    };
    // kubectl's complaint parses as a mapping, and a failed export may hold it.
    let is_complaint = |entry: Field<'_>| entry.key().to_lowercase().starts_with("error");
    has("apiVersion") && has("metadata")
        || ["spec", "podSelector", "policyTypes"].into_iter().any(has)
        || root.children().any(names_type)
        || root.children().map(is_complaint).eq([true])
}

/// A warning about the first whole policy inside a document of another tool, as Helm's values may have.
pub(super) fn nested_policy(field: Field<'_>) -> Option<Diagnostic> {
    let kind = field.child("kind").and_then(Field::peek).filter(|_| field.child("spec").is_some());
    match Kind::ALL.into_iter().find(|known| known.is_policy() && Some(known.name()) == kind) {
        Some(kind) => {
            let message =
                format!("this {kind} is inside another tool's file, and is skipped with it");
            Some(Diagnostic {
                position: field.source().0,
                ..Diagnostic::warning(Code::NotRendered, message)
            })
        }
        None => field.children().find_map(nested_policy),
    }
}

/// Whether text that could not be parsed to its end may have a Kubernetes object in the rest.
pub(super) fn mentions_object(text: &str) -> bool {
    ["apiVersion", "kind:", "\"kind\"", "podSelector"].iter().any(|word| text.contains(word))
}
