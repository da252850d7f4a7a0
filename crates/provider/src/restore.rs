//! Keeps allocations for holders that a restore has yet to bring back.
//!
//! A backup comes back in any order, so in a restored record a missing holder may be merely late.

use std::time::{Duration, SystemTime};

use tenantflow_objects::{AllocationRecord, Kind, Objects};

/// Many pods never come back under their names, and those that replace them need the addresses.
const FOR_A_POD: Duration = Duration::from_hours(1);
const FOR_OTHERS: Duration = Duration::from_hours(24);

/// The record without the allocations whose reservations have run out. If it `is_restored`, the
/// allocation of each missing holder is reserved afresh instead.
pub fn with_reservations(
    record: &AllocationRecord,
    cluster: &Objects,
    is_restored: bool,
    now: SystemTime,
) -> AllocationRecord {
    let mut record = record.clone();
    record.allocations.retain_mut(|allocation| {
        let is_missing = cluster.get(&allocation.holder).is_none();
        if is_missing && is_restored {
            let time = if allocation.holder.kind == Kind::Pod { FOR_A_POD } else { FOR_OTHERS };
            allocation.reserved_until = Some(now + time);
        }
        !is_missing || allocation.reserved_until.is_none_or(|until| until > now)
    });
    record
}
