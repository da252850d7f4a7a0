//! The changes that a compiler takes.

use std::time::SystemTime;

use crate::read::WatchChange;
use crate::{Cidr, Object, ObjectKey};

/// One change to the cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
// Most changes are puts, and none is kept, so a box would only cost an allocation.
#[allow(clippy::large_enum_variant)]
pub enum Change {
    /// Adds an object, or replaces the one with its key.
    Put(Object),
    /// Removes an object, if it is there. Nothing goes with it: the pods and policies of a Namespace stay, and so do the
    /// attachments of a Pod.
    Remove(ObjectKey),
    /// Gives the [pod ranges](crate::Cluster::set_pod_cidrs). With none, the Nodes' `podCIDRs` are used.
    PodCidrs(Vec<Cidr>),
    /// Sets [`Cluster::now`](crate::Cluster::now).
    Now(Option<SystemTime>),
}

impl<O: Into<Object>> From<O> for Change {
    fn from(object: O) -> Self {
        Self::Put(object.into())
    }
}

impl From<WatchChange> for Change {
    fn from(change: WatchChange) -> Self {
        match change {
            WatchChange::Put(object) => Self::Put(object),
            WatchChange::Delete(key) => Self::Remove(key),
        }
    }
}
