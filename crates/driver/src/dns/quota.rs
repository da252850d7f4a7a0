//! Shares the entries of a bounded table among tenants.
//!
//! A tenant that has no more than an equal share loses nothing, however many names another one asks for.

use std::collections::BTreeMap;
use std::time::SystemTime;

use tenantflow_cluster::{Cluster, Tenant};

/// The most entries in a table. A wildcard lets a pod ask for any number.
pub const CAPACITY: usize = 16_384;

/// A name for the namespace's tenant. One that has no tenant stands alone.
pub fn tenant_of(cluster: &Cluster, namespace: &str) -> String {
    match Tenant::of(cluster, namespace) {
        Some(tenant) => format!("tenant {tenant}"),
        None => format!("namespace {namespace}"),
    }
}

/// The entries to forget so that an eighth of the room is free. Each is given with its namespace
/// and its end.
///
/// Those that end first go, but only of the tenants that have most. So a tenant loses nothing while
/// it has no more than an equal share.
pub fn excess<'a, Key>(
    entries: impl Iterator<Item = (&'a str, SystemTime, Key)>,
    cluster: &Cluster,
) -> BTreeMap<String, Vec<Key>> {
    let mut by_namespace = BTreeMap::new();
    for (namespace, expires, key) in entries {
        by_namespace.entry(namespace).or_insert_with(Vec::new).push((expires, key));
    }
    let mut by_tenant = BTreeMap::new();
    for (namespace, held) in by_namespace {
        by_tenant.entry(tenant_of(cluster, namespace)).or_insert_with(Vec::new).extend(held);
    }
    let mut tenants = Vec::from_iter(by_tenant);
    tenants.sort_by_key(|(_, held)| held.len());
    let mut room = CAPACITY / 8 * 7;
    let mut excess = BTreeMap::new();
    for (left, (tenant, mut held)) in (1..=tenants.len()).rev().zip(tenants) {
        let kept = held.len().min(room / left);
        room -= kept;
        if kept < held.len() {
            held.sort_by_key(|&(expires, _)| expires);
            held.truncate(held.len() - kept);
            excess.insert(tenant, held.into_iter().map(|(_, key)| key).collect());
        }
    }
    excess
}
