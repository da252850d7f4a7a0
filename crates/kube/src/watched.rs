//! Tracks how far each resource's watch has come, and which objects it has shown.
//!
//! An object that is deleted while its watch is broken gets no event of its own. This module finds such
//! objects at the end of the next list, so its caller hears of every deletion.

use std::collections::{BTreeMap, HashSet};

use super::watcher::Message;
use super::{Name, Resource};

#[derive(Default)]
struct State {
    names: HashSet<Name>,
    is_listed: bool,
    /// The highest `resourceVersion` among the objects that have come since the last list began.
    revision: u64,
    /// Why changes are not arriving.
    trouble: Option<String>,
}

pub struct Watched(BTreeMap<Resource, State>);

impl Watched {
    pub fn new(resources: impl IntoIterator<Item = Resource>) -> Self {
        Self(resources.into_iter().map(|resource| (resource, State::default())).collect())
    }

    /// Records an event, and returns the objects that it shows to be gone.
    pub fn take(&mut self, resource: Resource, event: &Message) -> Vec<Name> {
        let state = self.0.entry(resource).or_default();
        match event {
            Message::Put(manifest) => {
                state.names.insert(manifest.metadata.name());
                state.revision = state.revision.max(manifest.metadata.revision());
            }
            Message::Delete(name) => return Vec::from_iter(state.names.take(name)),
            Message::Listing => (state.is_listed, state.revision) = (false, 0),
            Message::Listed(names) => {
                state.is_listed = true;
                return state.names.extract_if(|name| !names.contains(name)).collect();
            }
            Message::Unserved => state.is_listed = true,
            Message::Current(outcome) => state.trouble = outcome.clone().err(),
        }
        Vec::new()
    }

    /// Forgets that any resource was listed, for watches that start afresh.
    pub fn expect_lists(&mut self) {
        self.0.values_mut().for_each(|state| state.is_listed = false);
    }

    /// Once a resource is listed, each of its objects has come as it was at this `resourceVersion`, or later.
    pub fn revision(&self, resource: Resource) -> u64 {
        self.0.get(&resource).map_or(0, |state| state.revision)
    }

    /// Whether one resource is listed, and its changes are arriving.
    pub fn is_current(&self, resource: Resource) -> bool {
        self.0.get(&resource).is_some_and(|state| state.is_listed && state.trouble.is_none())
    }

    /// Whether every resource has been listed, and no list is under way.
    pub fn is_listed(&self) -> bool {
        self.0.values().all(|state| state.is_listed)
    }

    /// Whether all changes are arriving, or why not.
    pub fn check_current(&self) -> Result<(), String> {
        self.0.iter().try_for_each(|(resource, state)| match &state.trouble {
            Some(trouble) => Err(format!("cannot watch {}: {trouble}", resource.api().plural)),
            None if state.is_listed => Ok(()),
            None => Err(format!("listing {}", resource.api().plural)),
        })
    }
}
