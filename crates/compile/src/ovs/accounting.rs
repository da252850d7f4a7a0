//! Keeps the flows that charge a packet to a tenant: those that choose its [`log`] meter, and those
//! that choose its conntrack [`zones`]. They are few, so they are made afresh whenever a local
//! address or its tenant changes.

use tenantflow_model::Cluster;

use crate::flow::Flow;
use crate::ovs::address::NetworkIds;
use crate::ovs::pipeline::Plan;
use crate::ovs::store::Store;
use crate::ovs::{log, zones};
use crate::rules::owners::AddressOwners;

#[derive(Default)]
pub(crate) struct Accounting(Vec<Flow>);

impl Accounting {
    pub fn emit(
        &mut self,
        payers_changed: bool,
        cluster: &Cluster,
        owners: &AddressOwners,
        networks: &NetworkIds,
        plan: &Plan,
        store: &mut Store,
    ) {
        let _span = tracing::debug_span!("emit_accounting").entered();
        if payers_changed {
            let mut flows = log::flows(cluster, owners, networks, plan);
            flows.extend(zones::flows(cluster, owners, networks, plan));
            store.swap(std::mem::replace(&mut self.0, flows.clone()), flows);
        }
    }
}
