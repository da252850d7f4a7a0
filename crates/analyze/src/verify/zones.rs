//! This module records which network each conntrack zone serves.
//!
//! The flows may choose zones, but no two networks may share one unless the layout says so, because their
//! addresses may overlap.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use tenantflow_cluster::DEFAULT_NETWORK;
use tenantflow_compile::Conntrack;
use tenantflow_compile::flow::Zone;

use super::scope::Scope;

pub(super) struct ZoneOwners(Mutex<BTreeMap<u128, String>>);

impl ZoneOwners {
    /// Starts with the zones that the layout gives out.
    pub fn new(scope: &Scope) -> Self {
        let given = match (scope.layout.conntrack, &scope.layout.networks) {
            (Conntrack::Stage(Zone::Fixed(zone)), _) => {
                BTreeMap::from([(zone.into(), DEFAULT_NETWORK.to_owned())])
            }
            (Conntrack::Stage(Zone::Field(field)), Some(networks)) if field == networks.field => {
                networks.ids.iter().map(|(name, &id)| (id.into(), name.clone())).collect()
            }
            (Conntrack::Stage(Zone::Field(_)) | Conntrack::Host, _) => BTreeMap::new(),
        };
        Self(given.into())
    }

    /// Gives `zone` to `network`, unless another has it.
    pub fn claim(&self, zone: u128, network: &str) -> bool {
        let mut owners = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        owners.entry(zone).or_insert_with(|| network.to_owned()) == network
    }
}
