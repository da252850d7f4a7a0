//! The input chooses a cluster and a layout, whose flows must agree with the evaluator.
#![no_main]

use tenantflow_testkit::generate::{self, Boundaries, Random};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut rng = Random::from_bytes(bytes);
    let seed = rng.below(256) as u64;
    let config = generate::config(&mut rng);
    let cluster = generate::draw_cluster(&mut rng);
    if let Some(compiler) = generate::compile(&cluster, &config) {
        let connections =
            Boundaries::new(&cluster, &config.node).sample(&mut Random::seeded(seed), 32);
        generate::check(&compiler, &config, &connections).unwrap();
    }
});
