//! Tracks how far each resource's watch has come, and which objects it has shown.
//!
//! An object that is deleted while its watch is broken gets no event of its own. This module finds such
//! objects at the end of the next list, so its caller hears of every deletion.

use std::collections::{BTreeMap, HashSet};

use super::{Event, Name, Resource};

#[derive(Default)]
struct State {
    names: HashSet<Name>,
    is_listed: bool,
    /// Why changes are not arriving.
    trouble: Option<String>,
}

pub struct Watched(BTreeMap<Resource, State>);

impl Watched {
    pub fn new(resources: impl IntoIterator<Item = Resource>) -> Self {
        Self(resources.into_iter().map(|resource| (resource, State::default())).collect())
    }

    /// Records an event, and returns the objects that it shows to be gone.
    pub fn take(&mut self, resource: Resource, event: &Event) -> Vec<Name> {
        let state = self.0.entry(resource).or_default();
        match event {
            Event::Put(manifest) => drop(state.names.insert(manifest.metadata.name())),
            Event::Delete(name) => return Vec::from_iter(state.names.take(name)),
            Event::Listing => state.is_listed = false,
            Event::Listed(names) => {
                state.is_listed = true;
                return state.names.extract_if(|name| !names.contains(name)).collect();
            }
            Event::Unserved => state.is_listed = true,
            Event::Current(outcome) => state.trouble = outcome.clone().err(),
        }
        Vec::new()
    }

    /// Forgets that any resource was listed, for watches that start afresh.
    pub fn expect_lists(&mut self) {
        for state in self.0.values_mut() {
            state.is_listed = false;
        }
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
