//! What a driver needs of a compiler, so that one driver serves both Open vSwitch and OVN.

use std::borrow::Cow;

use tenantflow_cluster::{Change, Cluster, Code, Diagnostic, Pod};
use tenantflow_compile::Compiler;
use tenantflow_compile::flow::{self, FlowTable};
use tenantflow_compile::ovn::{self, Plan, Planner};

/// Turns a cluster into the state of a backend. Implement it around a [`Compiler`] to add flows of your own.
pub trait Engine {
    /// All that is to be in force.
    type State: Clone;
    /// A change to that. The default one changes nothing.
    type Delta: Default + PartialEq;
    /// Whether every node runs one. Nodes then take turns to write the status that all would write.
    const IS_PER_NODE: bool = true;

    /// Makes the changes. Returns their effect, and an error for each that it has refused.
    fn apply(&mut self, changes: Vec<Change>) -> (Self::Delta, Vec<Diagnostic>);

    /// The whole state.
    fn state(&self) -> Cow<'_, Self::State>;

    /// The objects that it has taken.
    fn cluster(&self) -> &Cluster;

    /// What it does not enforce as written. The owners of those policies are told.
    fn diagnostics(&self) -> Vec<Diagnostic>;

    /// Why its state does not enforce policy, if it does not. The driver is then not ready.
    fn fault(&self) -> Option<String> {
        None
    }

    /// Whether it keeps this pod closed until it knows the pod's addresses. If so, the driver gives it those only once all
    /// policy that was written before the pod has arrived.
    fn keeps_closed(&self, _pod: &Pod) -> bool {
        false
    }

    /// Returns when the engine has news of its own for the next [`apply`](Self::apply). It must lose nothing if it is
    /// cancelled.
    fn changed(&mut self) -> impl Future<Output = ()> {
        std::future::pending()
    }

    /// Is called once the backend has been given the last delta.
    fn applied(&mut self) {}
}

impl Engine for Compiler {
    type State = FlowTable;
    type Delta = flow::Delta;

    fn apply(&mut self, changes: Vec<Change>) -> (flow::Delta, Vec<Diagnostic>) {
        let update = Self::apply(self, changes);
        (update.delta, update.refused)
    }

    fn state(&self) -> Cow<'_, FlowTable> {
        Cow::Borrowed(self.flows())
    }

    fn cluster(&self) -> &Cluster {
        Self::cluster(self)
    }

    /// The compiler's other diagnostics are about this node's ports, and pass while a pod starts.
    fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut found = Self::diagnostics(self);
        found.retain(|fault| [Code::OverBudget, Code::AuditOverBudget].contains(&fault.code));
        found
    }
}

impl Engine for Planner {
    type State = Plan;
    type Delta = ovn::Delta;
    const IS_PER_NODE: bool = false;

    fn apply(&mut self, changes: Vec<Change>) -> (ovn::Delta, Vec<Diagnostic>) {
        let update = Self::apply(self, changes);
        (update.delta, update.refused)
    }

    fn state(&self) -> Cow<'_, Plan> {
        Cow::Borrowed(self.plan())
    }

    fn cluster(&self) -> &Cluster {
        Self::cluster(self)
    }

    fn diagnostics(&self) -> Vec<Diagnostic> {
        Self::diagnostics(self)
    }

    fn fault(&self) -> Option<String> {
        let fault = "no Node has podCIDRs and no pod range is given, so a new pod's port is open until the pod is known";
        self.cluster().pod_cidrs().is_empty().then(|| fault.to_owned())
    }

    fn keeps_closed(&self, pod: &Pod) -> bool {
        Self::keeps_closed(self, pod)
    }
}
