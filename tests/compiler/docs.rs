//! The manual says what the compiler does.

use std::fs;
use std::path::Path;

use tenantflow::compile::{Compiler, Config, Layout};
use tenantflow::model::Code;
use tenantflow::model::read::Reader;

use crate::{NODE, shop};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_integration_guides_layout_compiles() {
    let guide = include_str!("../../docs/guides/integration.md");
    let json = guide.split("```json").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let layout: Layout = serde_json::from_str(json).unwrap();
    let compiler = Compiler::new(shop(), Config::stage(NODE, layout)).unwrap();
    assert!(compiler.flows().iter().all(|flow| (30..60).contains(&flow.key().table())));
}

#[test]
fn the_manifests_on_the_pages_are_good_beside_their_examples() {
    for (page, example) in
        [("reference/input", "two-tenants"), ("guides/provider-networks", "provider-network")]
    {
        let page = fs::read_to_string(format!("{ROOT}/docs/{page}.md")).unwrap();
        let block = page.split("```").find_map(|block| block.strip_prefix("yaml")).unwrap();
        let mut reader = Reader::default();
        reader.read_path(Path::new(&format!("{ROOT}/examples/{example}/manifests")));
        reader.read("page", block.as_bytes());
        assert_eq!(reader.finish().diagnostics, []);
    }
}

fn text_below(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| text_below(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
    }
}

#[test]
fn the_manual_has_the_code_of_every_diagnostic() {
    let manual = text_below(&Path::new(ROOT).join("docs"));
    let mut missing = Code::ALL.to_vec();
    missing.retain(|code| !manual.contains(&format!("`{code}`")));
    assert!(missing.is_empty(), "{missing:?}");
}
