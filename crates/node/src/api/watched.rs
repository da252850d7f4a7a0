//! How far each resource's watch has come, and which objects it has shown.

use std::collections::{BTreeMap, HashSet};

use serde_json::value::RawValue;
use tenantflow::model::read::{WatchChange, WatchEvent, watch_event};
use tenantflow::model::{Kind, ObjectKey};

use super::{Event, Metadata, Name, Resource};

#[derive(Default)]
struct State {
    names: HashSet<Name>,
    is_listed: bool,
    /// Why changes are not arriving.
    trouble: Option<String>,
}

pub struct Watched(BTreeMap<Resource, State>);

pub fn key(kind: Kind, (namespace, name): &Name) -> ObjectKey {
    ObjectKey {
        kind,
        namespace: (!namespace.is_empty()).then(|| namespace.to_string()),
        name: name.to_string(),
    }
}

/// An object in the model's form, which fails closed if it has faults.
pub fn read(object: &RawValue) -> WatchEvent {
    let line = format!(r#"{{"type":"MODIFIED","object":{object}}}"#);
    let mut event = watch_event("", 1, line.as_bytes());
    // The reader skips a route of another version. One that was read earlier must not go on admitting.
    if event.changes.is_empty() {
        event.changes.extend(route_key(object).map(WatchChange::Delete));
    }
    event
}

fn route_key(object: &RawValue) -> Option<ObjectKey> {
    #[derive(serde::Deserialize)]
    struct Object {
        kind: String,
        metadata: Metadata,
    }
    let Object { kind, metadata } = serde_json::from_str(object.get()).ok()?;
    let mut routes = [Kind::TcpRoute, Kind::UdpRoute, Kind::HttpRouteGroup].into_iter();
    Some(key(routes.find(|route| route.name() == kind)?, &metadata.name()))
}

impl Watched {
    pub fn new(resources: impl IntoIterator<Item = Resource>) -> Self {
        Self(resources.into_iter().map(|it| (it, State::default())).collect())
    }

    /// Returns the objects that have gone.
    pub fn take(&mut self, resource: Resource, event: &Event) -> Vec<Name> {
        let state = self.0.entry(resource).or_default();
        match event {
            Event::Put(metadata, _) => drop(state.names.insert(metadata.name())),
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

    /// For watches that start afresh.
    pub fn expect_lists(&mut self) {
        self.0.values_mut().for_each(|state| state.is_listed = false);
    }

    /// Whether every resource has been listed, and no list is under way.
    pub fn is_listed(&self) -> bool {
        self.0.values().all(|state| state.is_listed)
    }

    /// Whether all changes are arriving, or why not.
    pub fn currency(&self) -> Result<(), String> {
        self.0.iter().try_for_each(|(resource, state)| match &state.trouble {
            Some(trouble) => Err(format!("cannot watch {}: {trouble}", resource.api().plural)),
            None if state.is_listed => Ok(()),
            None => Err(format!("listing {}", resource.api().plural)),
        })
    }
}
