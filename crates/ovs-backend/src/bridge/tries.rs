//! Works out which prefix tries each table needs. This module does no I/O.
//!
//! Without a trie for a field, a megaflow matches as many of its bits as any flow of the table
//! does, so each outside address costs a megaflow of its own. Another owner's settings for a table
//! stay as they are.

use std::collections::{BTreeMap, BTreeSet};

use tenantflow_openflow::{Field, Flow};

/// In the order in which they get a trie where there is no room for all.
const FIELDS: [(Field, &str); 4] = [
    (Field::Ipv4Dst, "ip_dst"),
    (Field::Ipv4Src, "ip_src"),
    (Field::Ipv6Dst, "ipv6_dst"),
    (Field::Ipv6Src, "ipv6_src"),
];

/// The address fields that each table matches, as places in [`FIELDS`].
#[derive(Default)]
pub(super) struct Tries(BTreeMap<u8, BTreeSet<usize>>);

impl Tries {
    /// Returns whether the flow is its table's first to match one of the fields.
    pub fn add(&mut self, flow: &Flow) -> bool {
        let mut is_first = false;
        for (at, &(field, _)) in FIELDS.iter().enumerate() {
            if flow.key().matches().term(field).is_some() {
                is_first |= self.0.entry(flow.key().table()).or_default().insert(at);
            }
        }
        is_first
    }

    /// The tables that lack a trie, each with all that it should have. `present` is as in `Settings`.
    pub fn lacking(
        &self,
        present: &BTreeMap<u8, Option<Vec<String>>>,
        version: &str,
    ) -> BTreeMap<u8, Vec<&'static str>> {
        let mut numbers = version.split('.').map_while(|number| number.parse::<u32>().ok());
        let is_old = numbers.next().zip(numbers.next()).is_none_or(|version| version < (3, 5));
        let (by_default, room) = if is_old { (2, 3) } else { (4, 4) };
        let lack = |(&table, matched): (&u8, &BTreeSet<usize>)| {
            let has = |&at: &usize| match present.get(&table) {
                None => at < by_default,
                Some(Some(ours)) => ours.iter().any(|name| name == FIELDS[at].1),
                // Another owner's row stays as it is.
                Some(None) => true,
            };
            let spare = (0..FIELDS.len()).filter(|at| !matched.contains(at));
            let fields = matched.iter().copied().chain(spare).take(room).map(|at| FIELDS[at].1);
            (!matched.iter().take(room).all(has)).then(|| (table, fields.collect()))
        };
        self.0.iter().filter_map(lack).collect()
    }
}
