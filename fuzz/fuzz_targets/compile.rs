//! The input chooses a cluster and a layout, whose flows must agree with the evaluator.
#![no_main]

use tenantflow_testkit::generate::{self, Boundaries, Dice};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut dice = Dice::from_bytes(bytes);
    let seed = dice.below(256) as u64;
    let config = generate::config(&mut dice);
    let cluster = generate::draw_cluster(&mut dice);
    if let Some(compiler) = generate::compile(&cluster, &config) {
        let connections =
            Boundaries::new(&cluster, &config.node).sample(&mut Dice::seeded(seed), 32);
        generate::check(&compiler, &config, &connections).unwrap();
    }
});
