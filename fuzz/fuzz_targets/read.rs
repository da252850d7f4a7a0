//! The input is a manifest file. Nothing panics, and whatever was read compiles to the right flows.
#![no_main]

use tenantflow::compile::{CompileError, Compiler, Config, Layout};
use tenantflow::model::read::Reader;
use tenantflow_testkit::generate::{self, Boundaries, Random};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut reader = Reader::default();
    reader.read("input", bytes);
    let manifests = reader.finish();
    for diagnostic in &manifests.diagnostics {
        assert!(!diagnostic.to_string().contains('\n'), "input breaks a line in {diagnostic:?}");
    }

    let cluster = manifests.cluster;
    let node = cluster.pods().find_map(|pod| pod.node.clone()).unwrap_or_else(|| "node".to_owned());
    let connections = Boundaries::new(&cluster, &node).sample(&mut Random::seeded(0), 8);
    let config = Config::stage(node, Layout::default());
    match Compiler::new(cluster, config.clone()) {
        Ok(compiler) => drop(generate::check(&compiler, &config, &connections).unwrap()),
        Err(error) => assert!(matches!(error, CompileError::Limit(_)), "{error}"),
    }
});
