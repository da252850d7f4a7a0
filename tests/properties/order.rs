//! The order in which objects arrive must change no byte of the output. These tests shuffle both
//! the changes and the manifests.

use proptest::prop_assert_eq;
use tenantflow::compile::{Change, Compiler};
use tenantflow::model::read::Reader;
use tenantflow::model::{Cluster, Object};
use tenantflow_testkit::generate;

use crate::runner::{Case, for_all};

fn shuffled(case: &Case) -> Vec<&Object> {
    let (mut objects, mut rng) = (Vec::from_iter(case.cluster.objects()), case.rng());
    for last in (1..objects.len()).rev() {
        objects.swap(last, rng.below(last + 1));
    }
    objects
}

#[test]
fn the_order_of_changes_changes_no_byte() {
    let tally = for_all(100, |case, tally| {
        let Some(at_once) = generate::compile(&case.cluster, &case.config) else { return Ok(()) };
        let mut one_by_one = Compiler::new(Cluster::default(), case.config.clone())?;
        let puts = shuffled(case).into_iter().cloned().map(Change::Put);
        let mut changes = puts.chain([
            Change::PodCidrs(case.cluster.given_pod_cidrs().to_vec()),
            Change::Now(case.cluster.now()),
        ]);
        // A part of a cluster can need more tenant comparisons than the whole, and be refused.
        if changes.all(|change| one_by_one.apply([change]).refused.is_empty()) {
            prop_assert_eq!(one_by_one.dump().to_string(), at_once.dump().to_string());
            tally.note("compared");
        }
        Ok(())
    });
    tally.require(70, &["compared"]);
}

#[test]
fn the_order_of_manifests_changes_no_byte() {
    let tally = for_all(60, |case, tally| {
        let dump = |objects: Vec<&Object>| {
            // Each has a file of its own, so that its position does not depend on the order.
            let mut reader = Reader::default();
            for object in objects {
                reader.read(&object.key().to_string(), &serde_json::to_vec(object).unwrap());
            }
            generate::compile(&reader.finish().cluster, &case.config)
                .map(|compiler| compiler.dump().to_string())
        };
        let sorted = dump(case.cluster.objects().collect());
        tally.note_if(sorted.is_some(), "compared");
        prop_assert_eq!(dump(shuffled(case)), sorted);
        Ok(())
    });
    tally.require(40, &["compared"]);
}
