//! What a bridge lacks, and what it has too much. No I/O.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use tenantflow_compile::flow::{Action, Flow, FlowKey, FlowTable};

use super::{Error, Options};
use crate::Applied;
use crate::openflow::{Entry, FlowMod};

/// A flow on a bridge. It displays as `ovs-ofctl` reads it, with `...` for what we never send.
#[derive(Debug, Clone)]
pub struct Installed(Entry);

impl Installed {
    /// The cookie.
    pub fn cookie(&self) -> u64 {
        self.0.cookie
    }

    /// The flow, if it has only the fields and actions that a [`Flow`] can have.
    pub fn flow(&self) -> Option<&Flow> {
        self.0.flow()
    }
}

impl fmt::Display for Installed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What would have to change for a bridge to have a table.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Difference {
    /// The flows that it lacks.
    pub add: Vec<Flow>,
    /// The flows that have the match and priority of a wanted one, each with that one.
    pub replace: Vec<(Installed, Flow)>,
    /// The flows that must go.
    pub delete: Vec<Installed>,
}

/// A [`Difference`] that borrows its flows.
#[derive(Default)]
pub(super) struct Plan<'a> {
    add: Vec<&'a Flow>,
    replace: Vec<(&'a Entry, &'a Flow)>,
    delete: Vec<&'a Entry>,
    /// Other owners' flows in our tables, which stay.
    pub intruders: Vec<&'a Entry>,
    /// The keys of all other owners' flows that stay. Adding a flow there would replace theirs.
    pub taken: HashSet<FlowKey>,
}

impl<'a> Plan<'a> {
    /// Flows for which `renew` holds are sent again although they are there.
    pub fn new(
        installed: &'a [Entry],
        wanted: &'a FlowTable,
        options: &Options,
        renew: impl Fn(&Flow) -> bool,
    ) -> Result<Self, Error> {
        let (mut plan, mut present, mut blocking) = (Self::default(), HashSet::new(), Vec::new());
        for entry in installed {
            let rival = entry.key().and_then(|key| wanted.get(key));
            let in_our_table = options.owns_table(entry.table);
            let ours = options.owns_cookie(entry.cookie)
                || (in_our_table && entry.is_initial())
                || (options.take_over && (in_our_table || rival.is_some()));
            present.extend(rival.map(Flow::key));
            match rival {
                Some(_) if !ours => blocking.push(entry),
                Some(flow) if entry.flow() == Some(flow) && !renew(flow) => {}
                Some(flow) => plan.replace.push((entry, flow)),
                None if ours => plan.delete.push(entry),
                None => {
                    plan.taken.extend(entry.key().cloned());
                    plan.intruders.extend(in_our_table.then_some(entry));
                }
            }
        }
        if !blocking.is_empty() {
            return Err(foreign(blocking.iter().chain(&plan.intruders)));
        }
        if present.len() < wanted.len() {
            // Conjunctions that share a match load fastest in ascending order of priority.
            plan.add.extend(wanted.iter().rev().filter(|flow| !present.contains(flow.key())));
        }
        plan.check_returns(wanted, options)?;
        Ok(plan)
    }

    /// Cached flows go on sending packets from conntrack to the old table for a moment after the
    /// commit. Any table of the stage drops them, but one that delivers would not.
    fn check_returns(&self, wanted: &FlowTable, options: &Options) -> Result<(), Error> {
        let going = self.delete.iter().chain(self.replace.iter().map(|(old, _)| old));
        let going =
            going.filter(|old| options.owns_cookie(old.cookie)).filter_map(|old| old.flow());
        let mut returns = BTreeSet::from_iter(going.flat_map(returns_of));
        if returns.is_empty() {
            return Ok(());
        }
        let flows = Vec::from_iter(wanted.iter());
        for table in flows.iter().copied().flat_map(returns_of) {
            returns.remove(&table);
        }
        let delivers =
            |flow: &Flow| flow.actions().iter().any(|it| matches!(it, Action::Output(_)));
        let exposed = flows.iter().find(|it| returns.contains(&it.key().table()) && delivers(it));
        exposed.map_or(Ok(()), |flow| Err(Error::Unguarded(flow.key().table())))
    }

    pub fn refuse_intruders(&self) -> Result<(), Error> {
        if self.intruders.is_empty() { Ok(()) } else { Err(foreign(&self.intruders)) }
    }

    pub fn changes(&self) -> Vec<FlowMod<'a>> {
        let written = self.replace.iter().map(|&(_, flow)| flow).chain(self.add.iter().copied());
        self.delete.iter().copied().map(FlowMod::Remove).chain(written.map(FlowMod::Add)).collect()
    }

    pub fn applied(&self) -> Applied {
        Applied::new(self.add.len() + self.replace.len(), self.delete.len())
    }

    pub fn difference(&self) -> Difference {
        let own = |entry: &Entry| Installed(entry.clone());
        Difference {
            add: self.add.iter().rev().map(|&flow| flow.clone()).collect(),
            replace: self.replace.iter().map(|&(old, new)| (own(old), new.clone())).collect(),
            delete: self.delete.iter().copied().map(own).collect(),
        }
    }
}

fn returns_of(flow: &Flow) -> impl Iterator<Item = u8> {
    flow.actions().iter().filter_map(|action| match *action {
        Action::Track { table, .. } => Some(table),
        _ => None,
    })
}

fn foreign<'a>(entries: impl IntoIterator<Item = &'a &'a Entry>) -> Error {
    Error::Foreign(entries.into_iter().map(|&entry| Installed(entry.clone())).collect())
}
