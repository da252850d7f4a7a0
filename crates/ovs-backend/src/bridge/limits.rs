//! Divides each tenant's limit on conntrack entries among its zones.
//!
//! A zone's limit is what it holds and a part of what its tenant has left. So the limits add up to
//! the tenant's whatever pods come and go, and the room follows the pods that use it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use tenantflow_compile::ZoneOwner;

use super::Options;
use super::tracker::{Tracker, value};

/// Whose limit some zones count against.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Account {
    Tenant(u16),
    Network(u16),
    Host,
}

#[derive(Debug, Clone, Copy, Default)]
struct Usage {
    limit: Option<u64>,
    count: u64,
}

/// Sets the limits that are lacking or no longer fit.
pub(super) async fn enforce(tracker: &Tracker, options: &Options) -> io::Result<()> {
    let accounts = accounts(tracker, options);
    if accounts.is_empty() {
        return Ok(());
    }
    let zones = Vec::from_iter(accounts.values().flatten().map(u16::to_string));
    let listing = tracker.call("ct-get-limits", &[&format!("zone={}", zones.join(","))]).await?;
    let usages = read(&listing);

    let half = tracker.capacity / 2;
    let per_tenant = options.connections_per_tenant.map_or(half, Into::into);
    let mut changes = Vec::new();
    for (account, zones) in &accounts {
        let total = match account {
            Account::Tenant(_) => per_tenant,
            // A tenant can fill its networks' zones as well as its own.
            Account::Network(_) => per_tenant / 2,
            Account::Host => half,
        };
        let usage =
            Vec::from_iter(zones.iter().map(|zone| usages.get(zone).copied().unwrap_or_default()));
        let limits = match options.watch_conntrack || options.connections_per_tenant.is_some() {
            true => divide(total.into(), &usage),
            false => divide_once(total.into(), &usage),
        };
        if needs_dividing(&usage, &limits) {
            let changed = zones.iter().zip(limits).zip(usage);
            let changed = changed.filter(|((_, limit), usage)| usage.limit != Some(*limit));
            changes.extend(changed.map(|((zone, limit), _)| format!("zone={zone},limit={limit}")));
        }
    }
    if !changes.is_empty() {
        tracker.call("ct-set-limits", &Vec::from_iter(changes.iter().map(String::as_str))).await?;
    }
    Ok(())
}

fn accounts(tracker: &Tracker, options: &Options) -> BTreeMap<Account, BTreeSet<u16>> {
    let mut accounts = BTreeMap::<_, BTreeSet<_>>::new();
    let mut seen = BTreeSet::new();
    for &(zone, owner) in tracker.zones.iter().filter(|(zone, _)| seen.insert(*zone)) {
        let nat = options.nat_zones;
        let (account, nat) = match owner {
            ZoneOwner::Pod { tenant, .. } => {
                (Account::Tenant(tenant), nat.and_then(|nat| zone.checked_add(nat.pod_offset)))
            }
            ZoneOwner::Network(id) => (Account::Network(id), None),
            ZoneOwner::Host => (Account::Host, nat.map(|nat| nat.host)),
        };
        // In the kernel, zone 0 holds the host's own connections.
        for zone in [zone].into_iter().chain(nat).filter(|&zone| zone != 0) {
            accounts.entry(account).or_default().insert(zone);
        }
    }
    accounts
}

/// A zone with no limit of its own is listed with the default, and in userspace with its count too.
fn read(listing: &str) -> BTreeMap<u16, Usage> {
    let default = listing.lines().find_map(|line| value::<u64>(line, "default limit"));
    let usage = |line| {
        let limit = value(line, "limit").filter(|&limit| Some(limit) != default)?;
        Some((value(line, "zone")?, Usage { limit: Some(limit), count: value(line, "count")? }))
    };
    listing.lines().filter_map(usage).collect()
}

/// For when nothing will move room to a zone later. A pod that gets busy then needs more than an
/// equal share, so the zones may have half as much again, which still leaves a quarter of the table.
fn divide_once(total: u64, zones: &[Usage]) -> Vec<u64> {
    let more = (total / 2 / zones.len().max(1) as u64).min(total / 8);
    divide(total, zones).into_iter().map(|limit| limit + more).collect()
}

/// Half of what is left goes to all zones alike, and half to each by what it holds.
fn divide(total: u64, zones: &[Usage]) -> Vec<u64> {
    let number = zones.len() as u64;
    let held = zones.iter().map(|zone| zone.count).sum::<u64>();
    let left = total.saturating_sub(held);
    // One pod's greed must not stop its siblings altogether, and to the kernel 0 is no limit.
    let least = (total / 32 / number.max(1)).max(1);
    let limit = |zone: &Usage| match held {
        0 => left / number,
        _ => zone.count + left / 2 / number + left / 2 * zone.count / held,
    };
    zones.iter().map(|zone| limit(zone).max(least)).collect()
}

/// The switch logs each change, so limits that serve are left as they are.
fn needs_dividing(zones: &[Usage], limits: &[u64]) -> bool {
    let is_tight = |zone: &Usage| zone.limit.is_none_or(|limit| 2 * zone.count > limit);
    let now: u64 = zones.iter().filter_map(|zone| zone.limit).sum();
    let due: u64 = limits.iter().sum();
    zones.iter().any(is_tight) || now > due + 2 * zones.len() as u64 || now < due - due / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_that_fills_each_new_pod_stays_near_its_limit() {
        let total = 100_000;
        let mut zones = Vec::new();
        for _ in 0..250 {
            zones.push(Usage::default());
            let limits = divide(total, &zones);
            for (zone, limit) in zones.iter_mut().zip(limits) {
                zone.count = limit;
            }
        }
        let held: u64 = zones.iter().map(|zone| zone.count).sum();
        assert!(held < total * 5 / 4, "{held}");
    }

    #[test]
    fn after_apply_a_tenants_pods_cannot_fill_the_table_however_many_they_are() {
        for pods in [1, 2, 16, 110, 500] {
            let limits = divide_once(131_072, &vec![Usage::default(); pods]);
            assert!((140_000..=196_608).contains(&limits.iter().sum::<u64>()), "{pods} pods");
        }
    }

    #[test]
    fn the_one_busy_pod_of_many_gets_half_at_once() {
        let mut zones = vec![Usage::default(); 200];
        zones[0].count = 10;
        let limits = divide(100_000, &zones);
        assert!(limits[0] > 50_000 && limits[1] > 200, "{limits:?}");
        assert!(limits.iter().sum::<u64>() <= 100_000);
    }
}
