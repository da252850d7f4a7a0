//! The trait that every backend implements, and what a backend reports of a change.
//!
//! A caller that is written against [`Backend`] can send its flows to a switch, to a script, or to
//! a backend of its own. Each change is made whole or not at all.

/// Puts what a compiler produces in force.
///
/// A backend is given the whole state once, and then each delta in order. It applies each as a
/// whole or not at all. After an error it still takes the next delta, which follows the one that
/// failed, so the caller need only report the error and go on.
///
/// ```
/// use std::convert::Infallible;
/// use tenantflow_openflow::{Delta, FlowTable};
/// use tenantflow_ovs_backend::{Applied, Backend};
///
/// /// Keeps the flows in memory.
/// struct Mirror(FlowTable);
///
/// impl Backend for Mirror {
///     type State = FlowTable;
///     type Delta = Delta;
///     type Error = Infallible;
///
///     async fn sync(&mut self, flows: &FlowTable) -> Result<Applied, Infallible> {
///         self.update(&self.0.delta_to(flows)).await
///     }
///
///     async fn update(&mut self, delta: &Delta) -> Result<Applied, Infallible> {
///         self.0.apply(delta);
///         Ok(Applied::new(delta.add.len(), delta.delete.len()))
///     }
/// }
/// ```
pub trait Backend {
    /// All that is to be in force. For a switch, a flow table.
    type State;
    /// A change to that.
    type Delta;
    /// Why a change is not in force.
    type Error: std::error::Error + Send + Sync + 'static;

    /// Puts `state` in force, whatever was before, and returns once it is.
    fn sync(
        &mut self,
        state: &Self::State,
    ) -> impl Future<Output = Result<Applied, Self::Error>> + Send;

    /// Changes the state that was last given, and returns once the change is in force.
    fn update(
        &mut self,
        delta: &Self::Delta,
    ) -> impl Future<Output = Result<Applied, Self::Error>> + Send;

    /// Why the state is not in force now, if the backend has found that out between calls.
    fn fault(&self) -> Option<String> {
        None
    }
}

/// How much a backend had to do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Applied {
    /// The flows, groups or rows that it added or replaced.
    pub written: usize,
    /// Those that it deleted.
    pub deleted: usize,
    /// The change is made, but the wait for cached decisions, or for OVN's chassis, to follow it
    /// failed or timed out.
    pub lagging: bool,
    /// The change is made, but conntrack has neither its limits nor its settings for fragments,
    /// because ovs-vswitchd's control socket is out of reach or refused them.
    pub unlimited: bool,
}

impl Applied {
    /// The two counts.
    pub const fn new(written: usize, deleted: usize) -> Self {
        Self { written, deleted, lagging: false, unlimited: false }
    }
}

impl From<&tenantflow_openflow::Delta> for Applied {
    fn from(delta: &tenantflow_openflow::Delta) -> Self {
        Self::new(
            delta.add.len() + delta.add_groups.len(),
            delta.delete.len() + delta.delete_groups.len(),
        )
    }
}
