//! The Helm chart's CRDs and RBAC rules come from two files, which this test holds against the table
//! of kinds. With `UPDATE_CHART=1` it writes them.

use serde_json::{Value, json};
use tenantflow_objects::{Kind, Role, crd};

fn check(file: &str, wanted: &Value) {
    let path = format!("{}/../../charts/tenantflow/files/{file}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UPDATE_CHART").is_some() {
        std::fs::write(&path, format!("{wanted:#}\n")).unwrap();
    }
    let stored: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(
        stored == *wanted,
        "run this test with UPDATE_CHART=1, and then scripts/generate-deploy"
    );
}

#[test]
fn the_chart_has_the_crds_of_the_kinds() {
    check("crds.json", &crd::all());
}

#[test]
fn the_chart_has_each_kind_that_an_api_server_stores() {
    let stored = Kind::ALL.into_iter().filter(|kind| kind.role() != Role::Supplied);
    let rows = stored.map(|kind| {
        let role = format!("{:?}", kind.role());
        json!({"group": kind.group(), "plural": kind.plural(), "role": role, "custom": kind.is_custom()})
    });
    check("kinds.json", &rows.collect());
}
