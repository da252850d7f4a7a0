//! The live compiler.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::time::SystemTime;

use tenantflow_model::provider::Topology;
use tenantflow_model::{Cluster, Diagnostic, ObjectKey, RuleOrigin};

use crate::change::{self, Change, Target};
use crate::flow::{Delta, FlowTable, Match};
use crate::ovs::dump::Dump;
use crate::ovs::engine::Engine;
use crate::ovs::pipeline::Plan;
use crate::ovs::zones;
use crate::{CompileError, Config, Layout, PodZone, Presence};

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
        self.engine.store.record();
        let refused = change::apply(changes, &mut self.cluster, &mut self.engine);
        Update { delta: self.engine.store.take_delta(), refused }
    }

    /// The cluster as it stands, without the changes that were refused.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// When the table may change next by itself, as a suspension ends. Send a [`Change::Now`] then.
    pub fn next_change(&self) -> Option<SystemTime> {
        self.cluster.next_change()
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

    /// The names and wildcards in those rules, in lower case and without a final dot.
    pub fn domain_patterns(&self) -> BTreeSet<String> {
        self.engine.domain_patterns()
    }

    /// How many conditions of selectors it has tested pods and namespaces against so far. Tests
    /// count this in place of time.
    #[doc(hidden)]
    pub fn selector_tests(&self) -> u64 {
        self.engine.selector_tests()
    }

    /// The conntrack zone of each local pod address, if the layout has [`PodZones`](crate::PodZones).
    pub fn pod_zones(&self) -> Vec<PodZone> {
        let listed = zones::list(&self.engine.owners, &self.engine.plan.layout);
        listed.into_iter().map(|(zone, _)| zone).collect()
    }

    /// What is in force on provider networks, and why anything else is not.
    pub fn topology(&self) -> &Topology {
        &self.engine.provider.topology
    }

    /// The addresses that this node has there.
    pub fn presences(&self) -> &[Presence] {
        &self.engine.provider.presences
    }

    /// What is amiss on this node, such as a pod without a port, or a namespace over its budget.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut diagnostics = self.engine.diagnostics(&self.cluster);
        diagnostics.iter_mut().for_each(|it| change::locate(it, &self.cluster));
        diagnostics
    }
}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (objects, flows) = (self.cluster.objects().len(), self.flows().len());
        f.debug_struct("Compiler").field("objects", &objects).field("flows", &flows).finish()
    }
}
