//! Compares a bridge's flows with the wanted table, and plans the fewest changes between them.
//!
//! The plan replaces or deletes only flows that are ours, or that the options let us take over. It
//! fails if another owner has a flow where we need one. This module does no I/O.

use std::collections::{BTreeSet, HashSet};

use tenantflow_openflow::wire::{Entry, FlowMod};
use tenantflow_openflow::{Action, Flow, FlowKey, FlowTable, Group};

use super::{Error, Options};
use crate::Applied;

/// What would have to change for a bridge to have a table.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Difference {
    /// The flows that it lacks.
    pub add: Vec<Flow>,
    /// The flows that have the match and priority of a wanted one, each with that one.
    pub replace: Vec<(Entry, Flow)>,
    /// The flows that must go.
    pub delete: Vec<Entry>,
    /// The groups that it lacks, or has in another form.
    pub add_groups: Vec<Group>,
    /// The ids of the groups that must go.
    pub delete_groups: Vec<u32>,
}

/// A [`Difference`] that borrows its flows.
#[derive(Default)]
pub(super) struct Plan<'a> {
    add: Vec<&'a Flow>,
    replace: Vec<(&'a Entry, &'a Flow)>,
    delete: Vec<&'a Entry>,
    /// The tables and cookies of flows that cannot be named one by one. A switch reports some
    /// matches on VLANs as others, so deleting a stranger's flow by its match may delete nothing.
    swept: BTreeSet<(u8, u64)>,
    /// Other owners' flows in our tables, which stay.
    pub foreign: Vec<Entry>,
    /// The keys of all other owners' flows that stay. Adding a flow there would replace theirs.
    pub taken: HashSet<FlowKey>,
}

impl<'a> Plan<'a> {
    /// Flows for which `renew` holds are sent again although they are there. Any other that has a timeout, and is
    /// missing, has expired. What has the key of a
    /// flow in `held` has overwritten that flow, and so is ours to replace.
    pub fn new(
        installed: &'a [Entry],
        wanted: &'a FlowTable,
        held: Option<&FlowTable>,
        options: &Options,
        renew: impl Fn(&Flow) -> bool,
    ) -> Result<Self, Error> {
        let mut plan = Self::default();
        let mut present = HashSet::new();
        let mut blocking = Vec::new();
        let is_swept = |entry: &&Entry| match options.owns_cookie(entry.cookie) {
            true => entry.key().is_none(),
            false => options.take_over && options.owns_table(entry.table),
        };
        plan.swept.extend(installed.iter().filter(is_swept).map(|old| (old.table, old.cookie)));
        for entry in installed {
            let rival = entry.key().and_then(|key| wanted.get(key));
            let in_our_table = options.owns_table(entry.table);
            let swept = plan.swept.contains(&(entry.table, entry.cookie));
            let ours = options.owns_cookie(entry.cookie)
                || swept
                || (in_our_table && entry.is_initial())
                || (options.take_over && rival.is_some())
                || entry.key().zip(held).is_some_and(|(key, held)| held.get(key).is_some());
            present.extend(rival.map(Flow::key));
            match rival {
                Some(_) if !ours => blocking.push(entry.clone()),
                Some(flow) if entry.flow() == Some(flow) && !swept && !renew(flow) => {}
                Some(flow) => plan.replace.push((entry, flow)),
                None if ours => plan.delete.push(entry),
                None => {
                    plan.taken.extend(entry.key().cloned());
                    plan.foreign.extend(in_our_table.then(|| entry.clone()));
                }
            }
        }
        if !blocking.is_empty() {
            return Err(Error::Foreign([blocking, plan.foreign].concat()));
        }
        if present.len() < wanted.len() {
            // Conjunctions that share a match load fastest in ascending order of priority.
            let missing = wanted.iter().rev().filter(|flow| !present.contains(flow.key()));
            plan.add.extend(missing.filter(|flow| !flow.has_timeout() || renew(flow)));
        }
        plan.check_returns(wanted)?;
        Ok(plan)
    }

    /// Cached flows go on sending packets from conntrack to the old table for a moment after the
    /// commit. Any table of the stage drops them, but one that delivers would not.
    fn check_returns(&self, wanted: &FlowTable) -> Result<(), Error> {
        let going = self.delete.iter().chain(self.replace.iter().map(|(old, _)| old));
        let mut returns =
            BTreeSet::from_iter(going.filter_map(|old| old.flow()).flat_map(returns_of));
        if returns.is_empty() {
            return Ok(());
        }
        for table in wanted.unordered().flat_map(returns_of) {
            returns.remove(&table);
        }
        let delivering = wanted.unordered().filter(|flow| delivers(flow));
        let tables = delivering.map(|flow| flow.key().table());
        let exposed = tables.filter(|table| returns.contains(table)).min();
        exposed.map_or(Ok(()), |table| Err(Error::Unguarded(table)))
    }

    pub fn refuse_foreign(&self) -> Result<(), Error> {
        if self.foreign.is_empty() { Ok(()) } else { Err(Error::Foreign(self.foreign.clone())) }
    }

    pub fn changes(&self) -> Vec<FlowMod<'a>> {
        let written = self.replace.iter().map(|&(_, flow)| flow).chain(self.add.iter().copied());
        let sweeps = self.swept.iter().map(|&(table, cookie)| FlowMod::DeleteAll(table, cookie));
        let named = self.delete.iter().filter(|old| !self.swept.contains(&(old.table, old.cookie)));
        // Under a full mask, the switch would search all flows that have the cookie.
        let deletions = named.filter_map(|old| Some(FlowMod::Delete(old.key()?, (old.cookie, !1))));
        sweeps.chain(deletions).chain(written.map(FlowMod::Add)).collect()
    }

    pub fn applied(&self) -> Applied {
        Applied::new(self.add.len() + self.replace.len(), self.delete.len())
    }

    pub fn difference(&self) -> Difference {
        Difference {
            add: self.add.iter().rev().copied().cloned().collect(),
            replace: self.replace.iter().map(|&(old, new)| (old.clone(), new.clone())).collect(),
            delete: self.delete.iter().copied().cloned().collect(),
            ..Difference::default()
        }
    }
}

/// The tables in which a flow's packets go on after conntrack.
fn returns_of(flow: &Flow) -> impl Iterator<Item = u8> {
    flow.actions().iter().filter_map(|action| {
        let (Action::Track { table, .. } | Action::Translate { table, .. }) = *action else {
            return None;
        };
        Some(table)
    })
}

fn delivers(flow: &Flow) -> bool {
    flow.actions().iter().any(|action| matches!(action, Action::Output(_) | Action::Group(_)))
}
