//! No input panics, and nothing fails closed in silence.

use tenantflow_cluster::read::{decode_text, watch_event};
use tenantflow_cluster::{Cluster, Object};
use tenantflow_testkit::generate::Random;

use crate::{EVERY_KIND, clean, read};

const PIECES: &[&str] = &[
    "{",
    "}",
    "[",
    "]",
    ",",
    ": ",
    "- ",
    "? ",
    "\n",
    "\r",
    "\t",
    "  ",
    "\"",
    "'",
    "\\",
    "#",
    "|",
    "é",
    "\0",
    "\u{feff}",
    "\n---\n",
    "\n{",
    "&a ",
    "*a ",
    "<<: ",
    "!!str ",
    "null",
    "-1",
    "1e999",
    "0x",
    "items: ",
    "\"items\": [",
    "List",
    "\\u00e9",
    "\\ud800",
];

fn mutate(original: &[u8], rng: &mut Random) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..=rng.below(4) {
        let at = rng.below(bytes.len() + 1);
        let span = at..bytes.len().min(at + rng.below(24));
        let (replaced, with) = match rng.below(16) {
            0 => (at..bytes.len(), Vec::new()),
            1..3 => (at..at, vec![rng.below(256) as u8]),
            3..6 => (span, Vec::new()),
            6..8 => (at..at, bytes[span].to_vec()),
            _ => (at..at, rng.pick(PIECES).into()),
        };
        bytes.splice(replaced, with);
    }
    bytes
}

fn is_unreadable(cluster: &Cluster) -> bool {
    serde_json::to_string(cluster).unwrap().contains("unreadable")
}

#[test]
fn mutated_manifests() {
    let json = serde_json::to_string(&clean(EVERY_KIND)).unwrap();
    let rng = &mut Random::seeded(1);
    let mut contained = 0;
    for original in [EVERY_KIND, &json].repeat(400) {
        let bytes = mutate(original.as_bytes(), rng);
        let (found, text) = (read(&bytes), decode_text(&bytes));
        if is_unreadable(&found.cluster) {
            assert!(found.has_errors(), "{text}");
            contained += 1;
        }
        for place in found.diagnostics.iter().filter_map(|found| found.position.as_ref()) {
            let line = text.split('\n').nth(place.line as usize - 1).expect("the line exists");
            assert!(place.column as usize <= line.chars().count() + 1, "{place} in {text}");
        }
    }
    assert!(contained > 100, "the mutations reach too few policies: {contained}");
}

#[test]
fn mutated_events_and_serde_input() {
    let rng = &mut Random::seeded(2);
    for object in clean(EVERY_KIND).objects() {
        let json = serde_json::to_vec(object).unwrap();
        for _ in 0..300 {
            let bytes = mutate(&json, rng);
            let found = watch_event(
                "-",
                1,
                &[br#"{"type": "ADDED", "object": "#, &bytes[..], b"}"].concat(),
            );
            // Serde is the stricter way in, so what it takes has no error as an event.
            if serde_json::from_slice::<Object>(&bytes).is_ok() && str::from_utf8(&bytes).is_ok() {
                assert!(found.diagnostics.iter().all(|found| !found.is_error()), "{found:?}");
                assert_eq!(found.changes.len(), 1);
            }
        }
    }
}
