//! Compares a bridge's groups with the wanted ones.
//!
//! A group has no cookie, so those with one of [`Options::groups`] as their id are ours.

use std::collections::BTreeMap;

use tenantflow_openflow::wire::{FlowMod, Reply, Request};
use tenantflow_openflow::{Delta, Flow, FlowTable};

use super::connection::Connection;
use super::{Error, Options};

/// What gives the bridge the groups of `wanted`, and no other of ours.
pub(super) async fn difference(
    connection: &mut Connection,
    wanted: &FlowTable,
    options: &Options,
) -> Result<Delta, Error> {
    let mut present = BTreeMap::new();
    if options.groups.is_empty() {
        return Ok(Delta::default());
    }
    for reply in connection.ask("to list its groups", &[Request::Groups]).await? {
        if let Reply::Groups(groups) = reply {
            present.extend(groups.into_iter().filter(|(id, _)| options.groups.contains(id)));
        }
    }
    let mut delta = Delta::default();
    let lacking = wanted
        .groups()
        .filter(|&group| present.remove(&group.id()).flatten().as_ref() != Some(group));
    delta.add_groups = lacking.cloned().collect();
    delta.delete_groups = present.into_keys().collect();
    Ok(delta)
}

/// Puts the changes to flows between the delta's changes to groups. A flow needs its group first, and a group takes
/// its flows with it.
pub(super) fn around<'a>(
    delta: &'a Delta,
    flows: impl IntoIterator<Item = FlowMod<'a>>,
) -> Vec<FlowMod<'a>> {
    let deletions = delta.delete_groups.iter().copied().map(FlowMod::DeleteGroup);
    delta.add_groups.iter().map(FlowMod::AddGroup).chain(flows).chain(deletions).collect()
}

/// Whether a flow runs a group that the delta deletes, once the delta is made to `table`.
pub(super) fn deletes_one_in_use(delta: &Delta, table: &FlowTable) -> bool {
    if delta.delete_groups.is_empty() {
        return false;
    }
    let runs_one = |flow: &&Flow| flow.groups().any(|id| delta.delete_groups.contains(&id));
    let mut users = FlowTable::default();
    table.unordered().filter(runs_one).for_each(|flow| drop(users.replace(flow.clone())));
    users.apply(delta);
    users.unordered().any(|flow| runs_one(&flow))
}
