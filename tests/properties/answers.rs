//! A DNS answer for one namespace must count for that namespace's pods alone. This test narrows
//! generated answers to a few namespaces, and checks the flows against the evaluator.

use tenantflow::compile::{Change, Compiler, Config, Layout};
use tenantflow::model::{Cluster, DnsAnswer};
use tenantflow_testkit::generate::{self, Boundaries, NODES, Random};

/// Gives each address to one or two of the namespaces that have pods.
fn narrowed(cluster: &Cluster, rng: &mut Random) -> Vec<DnsAnswer> {
    let mut namespaces = Vec::from_iter(cluster.pods().map(|pod| pod.namespace.clone()));
    namespaces.push("absent".to_owned());
    Vec::from_iter(cluster.dns_answers().cloned().map(|mut answer| {
        for address in std::mem::take(&mut answer.addresses) {
            for namespace in rng.several(1, 2, |rng| rng.pick(&namespaces)) {
                answer.namespaces.entry(namespace).or_default().addresses.push(address);
            }
        }
        answer
    }))
}

#[test]
fn flows_follow_the_answers_of_namespaces_as_the_evaluator_does() {
    let mut narrower = 0;
    for seed in 0..600 {
        let wide = generate::cluster(seed);
        let rng = &mut Random::seeded(seed);
        let config = Config::stage(NODES[0], Layout::default());
        let Some(mut compiler) = generate::compile(&wide, &config) else { continue };
        if compiler.pods_with_domain_rules().is_empty() {
            continue;
        }
        let before = compiler.flows().clone();
        let mut table = before.clone();
        let mut update = compiler.apply(narrowed(&wide, rng));
        update.delta.append(compiler.apply(narrowed(&wide, rng)).delta);
        table.apply(&update.delta);
        let narrow = compiler.cluster().clone();
        let fresh = Compiler::new(narrow.clone(), config.clone()).unwrap();
        assert!(table == *fresh.flows() && table == *compiler.flows(), "seed {seed}");

        let connections = Boundaries::new(&narrow, NODES[0]).sample(rng, 300);
        let accepted = generate::check(&compiler, &config, &connections)
            .unwrap_or_else(|mismatch| panic!("seed {seed}: {mismatch}"));

        let _ = compiler.apply(wide.dns_answers().cloned().map(Change::from));
        assert!(*compiler.flows() == before, "seed {seed}");
        // This only shows that the cases are sensitive, so it stops once that is shown.
        if narrower < 3 {
            let wide_accepted = generate::check(&compiler, &config, &connections).unwrap();
            narrower += usize::from(wide_accepted != accepted);
        }
    }
    assert!(narrower >= 3, "the namespaces made a difference in {narrower} clusters only");
}
