//! The live planner.

use std::collections::BTreeSet;
use std::fmt;
use std::time::SystemTime;

use tenantflow_model::provider::Topology;
use tenantflow_model::{Cluster, Diagnostic, Object, Side};

use super::acls::Acls;
use super::ladder::{Ladder, hindrance};
use super::ports::Ports;
use super::rows::Rows;
use super::world::World;
use super::{Delta, Plan, Settings, guards, hairpin, midstream, provider, unplanned};
use crate::change::{self, Change, Target};
use crate::rules::lower::{lower, lower_account};
use crate::rules::rule::Policy;
use crate::rules::symbol::Symbols;
use crate::{CompileError, Limit};

/// What came of some changes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the database needs the delta"]
pub struct Update {
    /// What turns the plan as it was into the plan as it is.
    pub delta: Delta,
    /// An error for each change that was not made. The others were.
    pub refused: Vec<Diagnostic>,
}

/// Holds a cluster and its plan, and keeps the plan current as the cluster changes.
///
/// The plan depends on the objects alone. It is made afresh for each batch of changes.
pub struct Planner {
    cluster: Cluster,
    settings: Settings,
    outcome: Outcome,
}

#[derive(Default)]
struct Outcome {
    plan: Plan,
    ports: Ports,
    topology: Topology,
    diagnostics: Vec<Diagnostic>,
}

impl Planner {
    /// Plans `cluster`. What cannot be understood, or expressed in OVN, fails closed.
    pub fn new(cluster: Cluster, settings: Settings) -> Result<Self, CompileError> {
        settings.check()?;
        let outcome = Outcome::new(&cluster, &settings)?;
        Ok(Self { cluster, settings, outcome })
    }

    /// Makes the changes, or refuses them, as [`Compiler::apply`](crate::Compiler::apply) does.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = impl Into<Change>>) -> Update {
        let mut draft = Draft { settings: &self.settings, is_stale: false, outcome: None };
        let refused = change::apply(changes, &mut self.cluster, &mut draft);
        let Some(outcome) = draft.outcome else { return Update { refused, ..Update::default() } };
        let old = std::mem::replace(&mut self.outcome, outcome);
        Update { delta: old.plan.delta_to(self.plan()), refused }
    }

    /// The cluster as it stands, without the changes that were refused.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// When the plan may change next by itself, as a suspension ends. Send a [`Change::Now`] then.
    pub fn next_change(&self) -> Option<SystemTime> {
        self.cluster.next_change()
    }

    /// All rows.
    pub fn plan(&self) -> &Plan {
        &self.outcome.plan
    }

    /// What is allocated on provider networks. An attached pod needs the MAC that it has there.
    pub fn topology(&self) -> &Topology {
        &self.outcome.topology
    }

    /// What is left out, as OVN cannot express it, its port is another's or it is over its budget.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        self.located(self.outcome.diagnostics.clone())
    }

    /// Holds the pods against the names of the integrator's logical ports, and warns of each pod
    /// without a port and each port without a pod. One with the name of an attachment is an error.
    pub fn check_ports(&self, existing: &BTreeSet<String>) -> Vec<Diagnostic> {
        self.located(self.outcome.ports.check(existing))
    }

    fn located(&self, mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
        diagnostics.iter_mut().for_each(|it| change::locate(it, &self.cluster));
        diagnostics
    }
}

impl Outcome {
    fn new(cluster: &Cluster, settings: &Settings) -> Result<Self, Limit> {
        let topology = Topology::new(cluster);
        let mut world = World::new(cluster, &topology);
        let (policies, mut diagnostics) = policies(cluster, settings, &mut world.symbols);
        for namespace in policies.iter().filter_map(|it| it.key.namespace.as_deref()) {
            world.namespace(namespace);
        }
        let mut rows = Rows::new(settings);
        let ports = Ports::new(&world, &topology, settings, &mut diagnostics);
        let mut rungs = Vec::new();
        for side in Side::ALL {
            let ladder = Ladder::new(side, &policies, &mut world);
            for network in ports.networks() {
                hairpin::add(&ladder, network, &world, &ports, &mut rows);
            }
            rungs.extend(ladder.seat(settings, &mut world)?);
        }

        let all = guards::add(&world, &ports, &mut rows);
        let nodes = guards::exempt_nodes(&world, &ports, &mut rows);
        diagnostics.extend(unplanned::add(&nodes, &world, &ports, &mut rows));
        midstream::add(&all, &rungs, &world, &ports, &mut rows);
        diagnostics.extend(provider::add(&world, &topology, &ports, &mut rows)?);
        for network in ports.networks() {
            let mut acls = Acls::new(&world, &ports, network);
            rungs.iter().for_each(|(seat, rung)| acls.add(*seat, rung, &mut rows));
        }
        Ok(Self { plan: rows.finish(), ports, topology, diagnostics })
    }
}

/// Those that get ACLs, in the order that breaks ties, and why any others do not.
fn policies(
    cluster: &Cluster,
    settings: &Settings,
    symbols: &mut Symbols,
) -> (Vec<Policy>, Vec<Diagnostic>) {
    let platform = cluster.objects().filter(|it| !it.kind().is_delegated());
    let mut policies = Vec::from_iter(platform.filter_map(|it| lower(it, cluster, symbols)));
    policies.sort_by_cached_key(Policy::tie_order);
    let mut diagnostics = Vec::new();
    for account in cluster.accounts() {
        policies.extend(lower_account(&account, cluster, symbols));
        diagnostics.extend(account.diagnostic(cluster));
    }
    policies.retain(|policy| {
        let Some(cause) = hindrance(policy, settings) else { return true };
        let warning = Diagnostic::warning("not-audited", format!("{cause}, so this is left out"));
        let warning = warning.with_help("explain a connection to see what it would deny");
        diagnostics.push(warning.about(policy.key.clone(), &Default::default()));
        false
    });
    (policies, diagnostics)
}

/// The outcome of a batch so far.
struct Draft<'a> {
    settings: &'a Settings,
    is_stale: bool,
    outcome: Option<Outcome>,
}

impl Target for Draft<'_> {
    fn change(&mut self, _: Option<&Object>, _: Option<&Object>, _: &Cluster) {
        self.is_stale = true;
    }

    fn change_pod_cidrs(&mut self) {
        self.is_stale = true;
    }

    fn settle(&mut self, cluster: &Cluster) -> Result<(), Limit> {
        if std::mem::take(&mut self.is_stale) {
            self.outcome = Some(Outcome::new(cluster, self.settings)?);
        }
        Ok(())
    }
}

impl fmt::Debug for Planner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (objects, rows) = (self.cluster.objects().len(), self.plan().rows().len());
        f.debug_struct("Planner").field("objects", &objects).field("rows", &rows).finish()
    }
}
