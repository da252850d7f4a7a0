//! This module reads the events of a Kubernetes watch, one line of JSON at a time. An object gets the
//! same checks as in a file, and a malformed event asks for no change at all.

use tenantflow_manifest::Input;
use tenantflow_manifest::decode::{Context, Field, ItemType, List, Metadata};
use tenantflow_manifest::parse::{Builder, json};

use crate::{Code, Diagnostic, Object, ObjectKey, Quarantine};

/// One change to a cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WatchChange {
    /// Adds the object, or replaces the one with its key.
    Put(Object),
    /// Removes the object with this key.
    Delete(ObjectKey),
}

/// What a watch event asks for.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct WatchEvent {
    /// Usually one change. None for a bookmark, a kind that is not read or a malformed event. A
    /// Pod or Namespace with an error comes after the policy that quarantines it.
    pub changes: Vec<WatchChange>,
    /// The faults of the event and of its object.
    pub diagnostics: Vec<Diagnostic>,
}

/// Reads one event, `{"type": "ADDED", "object": {...}}`, from line `line` of the stream `name`.
///
/// An object with an error comes in the form that fails closed. A deletion needs only `apiVersion`,
/// `kind` and the names, and is dropped if those have an error. A blank line asks for nothing.
/// If `name` is empty, objects and diagnostics get no position.
pub fn watch_event(name: &str, line: u32, bytes: &[u8]) -> WatchEvent {
    let input = Input::new(name, line, bytes);
    let refuse = |error| WatchEvent { changes: Vec::new(), diagnostics: vec![error] };
    if let Some(error) = input.encoding_error() {
        return refuse(error);
    }
    let text = input.text.trim_end();
    if text.is_empty() {
        return WatchEvent::default();
    }
    let mut builder = Builder::event();
    if let Err(error) = json::parse_one(text, "event", &mut builder) {
        return refuse(error.locate(Some(&input)));
    }

    let mut event = WatchEvent::default();
    let envelope = Context::new(&builder.tree, 0, Some(&input));
    let request = request(envelope.root());
    event.diagnostics = envelope.finish();
    let Some((request, object)) = request.filter(|_| event.diagnostics.is_empty()) else {
        return event;
    };
    let context = Context::new(&builder.tree, object.id(), Some(&input));
    let root = context.root();
    if request == EventType::Deleted {
        let metadata = root.whole(|root| Metadata::require(root.mapping()?, &ItemType::Own));
        event.changes.extend(metadata.map(|metadata| WatchChange::Delete(metadata.key())));
    } else if List::read(root).is_some() {
        root.error(Code::WrongType, "an event holds one object, not a list");
    } else if let Some(object) = Object::read(root, &ItemType::Own) {
        event.diagnostics.extend(object.validate());
        let policy = Quarantine::of(&object).map(Quarantine::policy);
        event.changes.extend(policy.into_iter().chain([object]).map(WatchChange::Put));
    }
    event.diagnostics.splice(..0, context.finish());
    event
}

#[derive(Clone, Copy, PartialEq)]
enum EventType {
    Put,
    Deleted,
    Bookmark,
    Error,
}

const TYPES: &[(&str, EventType)] = &[
    ("ADDED", EventType::Put),
    ("MODIFIED", EventType::Put),
    ("DELETED", EventType::Deleted),
    ("BOOKMARK", EventType::Bookmark),
    ("ERROR", EventType::Error),
];

/// The event's type and object, if it asks for a change.
fn request(root: Field<'_>) -> Option<(EventType, Field<'_>)> {
    let event = root.mapping()?;
    match event.require("type")?.choice(TYPES)? {
        EventType::Bookmark => None,
        EventType::Error => {
            let status = event.get("object").and_then(Field::mapping);
            let cause = status.and_then(|status| status.get("message")?.text());
            let cause = cause.unwrap_or("no reason given").escape_debug();
            root.error(Code::WatchError, format!("the watch failed: {cause}"));
            None
        }
        change @ (EventType::Put | EventType::Deleted) => {
            Some((change, event.require("object")?.mapping()?.field))
        }
    }
}
