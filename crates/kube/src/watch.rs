//! Joins the watches of several resources into one stream of changes.
//!
//! Each object is read once, here. One with an error comes in the form that fails closed, so it harms no other.

use std::sync::Arc;

use futures_util::Stream;
use kube::Client;
use tenantflow_cluster::{Change, Diagnostic, Kind, ObjectKey};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::manifest::key;
use super::watched::Watched;
use super::watcher::{Message, Watcher};
use super::{Barrier, Manifest, Name, Resource, Selection};

/// The most events that wait, and so the most in one batch.
const BATCH: usize = 256;

/// Lists and watches an API server, for as long as it lives.
///
/// It reconnects, lists again when it must, and reports what was deleted meanwhile. A kind whose CRD is absent has no
/// objects until the CRD comes. It needs a tokio runtime.
pub struct Watch {
    client: Client,
    selections: Vec<Selection>,
    messages: mpsc::Receiver<(Resource, Message)>,
    watched: Watched,
    barrier: Arc<Barrier>,
    /// What [`Self::changes`] holds back during a list.
    held: Vec<Change>,
    has_given_changes: bool,
    tasks: JoinSet<()>,
}

/// A new version of one object, or its deletion.
#[non_exhaustive]
pub struct Event {
    /// Its resource.
    pub resource: Resource,
    /// Its namespace and name.
    pub name: Name,
    /// The object, or `None` if it has gone.
    pub manifest: Option<Manifest>,
    /// What that means to a compiler. There are none for a resource that is not a [`Resource::Model`].
    pub changes: Vec<Change>,
    /// The faults that the object has by itself.
    pub diagnostics: Vec<Diagnostic>,
}

impl Event {
    fn new(resource: Resource, name: Name, manifest: Option<Manifest>) -> Self {
        let (changes, diagnostics) = match (resource, &manifest) {
            (Resource::Model(kind), Some(manifest)) => manifest.read(kind),
            (Resource::Model(kind), None) => (vec![Change::Remove(key(kind, &name))], Vec::new()),
            _ => Default::default(),
        };
        Self { resource, name, manifest, changes, diagnostics }
    }

    /// The object's key, if it is of a kind that a compiler takes.
    pub fn key(&self) -> Option<ObjectKey> {
        if let Resource::Model(kind) = self.resource { Some(key(kind, &self.name)) } else { None }
    }
}

impl Watch {
    /// Watches every kind that a compiler takes.
    pub fn new(client: &Client) -> Self {
        Self::of(client, Resource::models())
    }

    /// Watches these resources.
    pub fn of(client: &Client, selections: impl IntoIterator<Item: Into<Selection>>) -> Self {
        let selections: Vec<Selection> = selections.into_iter().map(Into::into).collect();
        let watched = Watched::new(selections.iter().map(|selection| selection.resource));
        let (inbox, messages) = mpsc::channel(BATCH);
        let barrier = Arc::new(Barrier::new(client.clone()));
        let tasks = JoinSet::from_iter(selections.iter().cloned().map(|selection| {
            let progress = barrier.progress(selection.resource);
            Watcher::new(client.clone(), selection, progress, inbox.clone()).run()
        }));
        Self {
            client: client.clone(),
            selections,
            messages,
            watched,
            barrier,
            held: Vec::new(),
            has_given_changes: false,
            tasks,
        }
    }

    /// Lists everything afresh, for a program that must not act on a watch that may lag. It gets a new barrier.
    pub fn list_again(&mut self) {
        let fresh = Self::of(&self.client, self.selections.clone());
        (self.messages, self.barrier, self.tasks) = (fresh.messages, fresh.barrier, fresh.tasks);
        self.watched.expect_lists();
    }

    /// Waits for the next batch of changes. The first has the whole cluster, and none ends in the middle of a list, so
    /// it is safe to put each in force. This can be cancelled at no loss.
    pub async fn changes(&mut self) -> Vec<Change> {
        while !self.is_listed() || self.held.is_empty() && self.has_given_changes {
            let events = self.events().await;
            self.held.extend(events.into_iter().flat_map(|event| event.changes));
        }
        self.has_given_changes = true;
        std::mem::take(&mut self.held)
    }

    /// The batches of [`changes`](Self::changes), without end.
    pub fn into_stream(self) -> impl Stream<Item = Vec<Change>> {
        futures_util::stream::unfold(self, async |mut watch| Some((watch.changes().await, watch)))
    }

    /// Waits for news, in place of [`changes`](Self::changes). There may be no event, if the news is that a list has ended
    /// or a watch has broken. This can be cancelled at no loss.
    ///
    /// Put nothing in force unless [`is_listed`](Self::is_listed) holds. Policy from a part of the cluster would open some
    /// connections and break others.
    pub async fn events(&mut self) -> Vec<Event> {
        let mut messages = Vec::new();
        tokio::select! {
            1.. = self.messages.recv_many(&mut messages, BATCH) => {}
            // A watch that has ended must not pass for a quiet one.
            Some(Err(ended)) = self.tasks.join_next() => std::panic::resume_unwind(ended.into_panic()),
            else => std::future::pending().await,
        }
        self.read(messages)
    }

    /// The events that have arrived. After the [`Barrier`] has been passed, they include all that it waited for.
    pub fn take_events(&mut self) -> Vec<Event> {
        let messages =
            Vec::from_iter(std::iter::from_fn(|| self.messages.try_recv().ok()).take(BATCH));
        self.read(messages)
    }

    fn read(&mut self, messages: Vec<(Resource, Message)>) -> Vec<Event> {
        let mut events = Vec::with_capacity(messages.len());
        for (resource, message) in messages {
            let gone = self.watched.take(resource, &message);
            events.extend(gone.into_iter().map(|name| Event::new(resource, name, None)));
            if let Message::Put(manifest) = message {
                events.push(Event::new(resource, manifest.metadata.name(), Some(manifest)));
            }
        }
        events
    }

    /// Whether every resource has been listed, and no list is under way.
    pub fn is_listed(&self) -> bool {
        self.watched.is_listed()
    }

    /// Whether all changes are arriving, or why not.
    pub fn check_current(&self) -> Result<(), String> {
        self.watched.check_current()
    }

    /// Whether one resource is listed, and its changes are arriving.
    pub fn is_current(&self, resource: Resource) -> bool {
        self.watched.is_current(resource)
    }

    /// Once a kind is listed, each of its objects has come as it was at this `resourceVersion`, or later.
    pub fn revision(&self, kind: Kind) -> u64 {
        self.watched.revision(Resource::Model(kind))
    }

    /// The barrier for new pods. It works only if every kind of [`new`](Self::new) is watched.
    pub fn barrier(&self) -> Arc<Barrier> {
        self.barrier.clone()
    }
}
