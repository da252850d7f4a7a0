//! Expresses Same and NotSame as products of sets, since a match cannot compare two fields.
//!
//! Same is one product for each tenant. For NotSame each tenant gets a code, a number of which half
//! the bits are set. Two such codes differ just if the first has a bit that the second lacks, so
//! there is one product for each bit: eleven for a hundred tenants.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::rules::select::NamespaceLabels;
use crate::rules::tenant::{Comparison, Tenant};
use crate::util::slots::Slots;

pub(super) type PartitionId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Membership {
    /// Of the tenant with this index.
    Of(usize),
    /// Of a tenant whose code has this bit, or of none.
    Has(u32),
    /// Of a tenant whose code lacks it, or an unknown pod.
    Lacks(u32),
}

/// A comparison's tenants, among the namespaces that there are.
pub(super) struct Partition {
    pub comparison: Arc<Comparison>,
    /// Each with its namespaces.
    pub tenants: Vec<(Tenant, Vec<usize>)>,
    of_namespace: Vec<Option<usize>>,
    codes: Codes,
}

impl Partition {
    pub fn new<'a>(
        comparison: Arc<Comparison>,
        namespaces: impl ExactSizeIterator<Item = &'a NamespaceLabels>,
    ) -> Self {
        let mut of_namespace = vec![None; namespaces.len()];
        let mut tenants = BTreeMap::<_, Vec<_>>::new();
        for (namespace, tenant) in namespaces.map(|labels| comparison.tenant(labels)).enumerate() {
            if let Some(tenant) = tenant {
                tenants.entry(tenant).or_default().push(namespace);
            }
        }
        for (tenant, namespaces) in tenants.values().enumerate() {
            for &namespace in namespaces {
                of_namespace[namespace] = Some(tenant);
            }
        }
        let codes = Codes::new(tenants.keys().map(Tenant::digest));
        Self { comparison, tenants: tenants.into_iter().collect(), of_namespace, codes }
    }

    pub fn holds(&self, membership: Membership, namespace: usize) -> bool {
        let tenant = self.of_namespace[namespace];
        match membership {
            Membership::Of(wanted) => tenant == Some(wanted),
            Membership::Has(bit) => tenant.is_none_or(|tenant| self.codes.has(tenant, bit)),
            Membership::Lacks(bit) => tenant.is_some_and(|tenant| !self.codes.has(tenant, bit)),
        }
    }

    /// The subject's and the peer's side of each product, for subjects in these namespaces.
    pub fn pairs(&self, same: bool, subjects: impl Iterator<Item = usize>) -> Vec<[Membership; 2]> {
        if same {
            let tenants =
                BTreeSet::from_iter(subjects.filter_map(|subject| self.of_namespace[subject]));
            tenants.into_iter().map(|tenant| [Membership::Of(tenant); 2]).collect()
        } else {
            let differ_at = |bit| [Membership::Has(bit), Membership::Lacks(bit)];
            (0..self.codes.width).map(differ_at).collect()
        }
    }
}

/// A code for each of some tenants. It mostly stays while others come and go.
pub(super) struct Codes {
    pub width: u32,
    codes: Vec<u64>,
}

impl Codes {
    pub fn new(digests: impl ExactSizeIterator<Item = u64>) -> Self {
        let mut codes = vec![0; digests.len()];
        let bits = 1 + digests.len().next_power_of_two().ilog2();
        let fits = |&width: &u32| choose(width, width / 2) >> bits > 0;
        let width = (2..u64::BITS).find(fits).unwrap_or(u64::BITS);
        for (tenant, id) in Slots::assign(bits as u8, digests.zip(0..)) {
            // The combinatorial number system gives each id a code of its own.
            let mut rest = u64::from(id);
            let mut ones = width / 2;
            for bit in (0..width).rev() {
                if ones > 0 && choose(bit, ones) <= rest {
                    codes[tenant] |= 1 << bit;
                    rest -= choose(bit, ones);
                    ones -= 1;
                }
            }
        }
        Self { width, codes }
    }

    pub fn has(&self, tenant: usize, bit: u32) -> bool {
        self.codes[tenant] >> bit & 1 == 1
    }
}

fn choose(from: u32, count: u32) -> u64 {
    (0..count).fold(1, |ways, at| ways * u64::from(from.saturating_sub(at)) / u64::from(at + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_code_has_a_bit_that_each_other_lacks() {
        for count in [0, 1, 2, 3, 64, 65, 300] {
            // Equal digests are the worst case.
            let Codes { codes, .. } =
                Codes::new((0..count).map(|tenant: u32| u64::MAX << (tenant % 2)));
            for (at, one) in codes.iter().enumerate() {
                assert_ne!(*one, 0, "an unknown pod would be no stranger to it");
                assert_eq!(codes.iter().position(|other| one & !other == 0), Some(at));
            }
        }
        assert_eq!(Codes::new((0..100u32).map(u64::from)).width, 11);
    }
}
