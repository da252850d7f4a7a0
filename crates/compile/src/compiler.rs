//! The live compiler.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use tenantflow_model::provider::Topology;
use tenantflow_model::{Cidr, Cluster, Diagnostic, Object, ObjectKey, RuleOrigin};

use crate::dump::Dump;
use crate::engine::Engine;
use crate::flow::{Delta, FlowTable, Match};
use crate::lower::is_unreadable;
use crate::pipeline::Plan;
use crate::{CompileError, Config, Layout, Presence};

/// One change to the cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
// Most changes are puts, and none is kept, so a box would only cost an allocation.
#[allow(clippy::large_enum_variant)]
pub enum Change {
    /// Adds an object, or replaces the one with its key.
    Put(Object),
    /// Removes an object, if it is there.
    Remove(ObjectKey),
    /// Sets [`Cluster::pod_cidrs`].
    PodCidrs(Vec<Cidr>),
}

impl<O: Into<Object>> From<O> for Change {
    fn from(object: O) -> Self {
        Self::Put(object.into())
    }
}

/// What came of some changes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the switch needs the delta"]
pub struct Update {
    /// What turns the table as it was into the table as it is.
    pub delta: Delta,
    /// An error for each change that was not made. The others were.
    pub refused: Vec<Diagnostic>,
}

/// Holds a cluster and the flows of one node, and keeps the flows current as the cluster changes.
///
/// The flows depend on the cluster's objects alone, not on the order or the changes by which they
/// came. So a compiler that is started afresh agrees with its predecessor, flow for flow.
pub struct Compiler {
    cluster: Cluster,
    engine: Engine,
}

impl Compiler {
    /// Compiles `cluster`. Policy in it that cannot be understood fails closed.
    pub fn new(cluster: Cluster, config: Config) -> Result<Self, CompileError> {
        let plan = Plan::new(&config).map_err(CompileError::Layout)?;
        let mut engine = Engine::new(config.node, plan);
        engine.load(&cluster);
        engine.settle(&cluster)?;
        Ok(Self { cluster, engine })
    }

    /// Makes the changes, in order, and returns their net effect on the flows.
    ///
    /// It refuses a change that would go past a limit, and an unreadable version of a cluster-scoped
    /// policy of which it holds a readable one.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = impl Into<Change>>) -> Update {
        let mut changes: Vec<Change> = changes.into_iter().map(Into::into).collect();
        // Whether a policy is readable depends on the definitions, wherever in the batch they are.
        changes.sort_by_key(|change| !is_definition(change));
        self.engine.store.record();
        let mut refused = Vec::new();
        self.apply_within_limits(changes, &mut refused);
        Update { delta: self.engine.store.take_delta(), refused }
    }

    /// The cluster as it stands, without the changes that were refused.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The whole table.
    pub fn flows(&self) -> &FlowTable {
        self.engine.store.table()
    }

    /// The whole table as `ovs-ofctl` reads it, with comments that name ports, tables and rules.
    pub fn dump(&self) -> impl fmt::Display {
        Dump(&self.engine)
    }

    /// The rule that a flow's cookie, or the register at the exit for denied packets, names.
    ///
    /// A rule keeps its cookie while others come and go: it is a hash of the policy's key and the
    /// rule's name, or of what the rule says if it has no name.
    pub fn rule(&self, cookie: u64) -> Option<RuleOrigin> {
        let Layout { cookie: ours, cookie_mask, .. } = self.engine.plan.layout;
        let is_ours = cookie >> 32 == 0 || cookie & cookie_mask == ours;
        self.engine.rules.origin(cookie as u32).filter(|_| is_ours)
    }

    /// The name of the network that a packet is on, given its registers and metadata.
    pub fn network(&self, fields: &Match) -> Option<&str> {
        self.engine.network(fields)
    }

    /// The pod that holds an address.
    pub fn pod_at(&self, network: &str, address: IpAddr) -> Option<ObjectKey> {
        self.engine.pod_at(network, address)
    }

    /// The local pods that have a `domainNames` rule. Only their DNS answers matter here.
    pub fn pods_with_domain_rules(&self) -> BTreeSet<ObjectKey> {
        self.engine.resolving_pods()
    }

    /// Whether one of those rules matches this domain name.
    pub fn has_domain_rule(&self, name: &str) -> bool {
        self.engine.matches_name(name)
    }

    /// What is in force on provider networks, and why anything else is not.
    pub fn topology(&self) -> &Topology {
        &self.engine.provider.topology
    }

    /// The addresses that this node has there.
    pub fn presences(&self) -> &[Presence] {
        &self.engine.provider.presences
    }

    /// What is amiss on this node, such as a pod without a port or a port that two pods have.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut diagnostics = self.engine.diagnostics();
        for diagnostic in &mut diagnostics {
            let object = diagnostic.object.as_ref().and_then(|key| self.cluster.get(key));
            diagnostic.position = object.and_then(|object| object.source().0.clone());
        }
        diagnostics
    }

    /// Past a limit, undoes the batch and tries each half, to refuse no more than it must.
    fn apply_within_limits(&mut self, changes: Vec<Change>, refused: &mut Vec<Diagnostic>) {
        let mut undo = Vec::with_capacity(changes.len());
        for change in changes {
            match self.objection(&change) {
                Some(objection) => refused.push(objection),
                None => undo.push(self.make(change)),
            }
        }
        let Err(limit) = self.engine.settle(&self.cluster) else { return };
        let mut changes: Vec<Change> = undo.into_iter().rev().map(|undo| self.make(undo)).collect();
        changes.reverse();
        let restored = self.engine.settle(&self.cluster);
        debug_assert_eq!(restored, Ok(()));
        if changes.len() > 1 {
            let later = changes.split_off(changes.len() / 2);
            self.apply_within_limits(changes, refused);
            self.apply_within_limits(later, refused);
            return;
        }
        let mut refusal = Diagnostic::error("limit", format!("the change is refused: {limit}"));
        match changes.pop() {
            Some(Change::Put(object)) => refusal = refusal.about(object.key(), object.source()),
            Some(Change::Remove(key)) => refusal.object = Some(key),
            _ => {}
        }
        refused.push(refusal);
    }

    fn objection(&self, change: &Change) -> Option<Diagnostic> {
        let Change::Put(object) = change else { return None };
        let readable = |object| !is_unreadable(object, &self.cluster);
        if readable(object) || !self.cluster.get(&object.key()).is_some_and(readable) {
            return None;
        }
        let message = "this version cannot be understood, so the earlier one stays";
        Some(Diagnostic::error("refused", message).about(object.key(), object.source()))
    }

    /// Makes a change, and returns the one that undoes it.
    fn make(&mut self, change: Change) -> Change {
        let (key, old) = match change {
            Change::Put(object) => (object.key(), self.cluster.insert(object)),
            Change::Remove(key) => {
                let old = self.cluster.remove(&key);
                (key, old)
            }
            Change::PodCidrs(cidrs) => {
                let old = self.cluster.pod_cidrs().to_vec();
                self.cluster.set_pod_cidrs(cidrs);
                self.engine.change_pod_cidrs();
                return Change::PodCidrs(old);
            }
        };
        let new = self.cluster.get(&key);
        if old.as_ref() != new {
            self.engine.change(old.as_ref(), new, &self.cluster);
        }
        old.map_or(Change::Remove(key), Change::Put)
    }
}

fn is_definition(change: &Change) -> bool {
    match change {
        Change::Put(object) => matches!(object, Object::TenantDefinition(_)),
        Change::Remove(key) => key.kind == tenantflow_model::Kind::TenantDefinition,
        Change::PodCidrs(_) => false,
    }
}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (objects, flows) = (self.cluster.objects().len(), self.flows().len());
        f.debug_struct("Compiler").field("objects", &objects).field("flows", &flows).finish()
    }
}
