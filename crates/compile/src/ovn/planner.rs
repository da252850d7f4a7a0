//! The public face of the planner for OVN, and the list of its passes in `Outcome::new`. The plan
//! is made afresh for each batch of changes, so it depends on the objects alone, and a delta is the
//! difference of two plans.

use std::collections::BTreeSet;
use std::fmt;
use std::time::SystemTime;

use tenantflow_cluster::provider::Topology;
use tenantflow_cluster::{Cluster, Code, Diagnostic, Kind, Object, Role, Side};

use super::acls::Acls;
use super::index::ClusterIndex;
use super::order::{RuleOrder, why_not_audited};
use super::ports::Ports;
use super::rows::Rows;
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
        let _span = tracing::debug_span!("plan").entered();
        settings.check()?;
        let outcome = Outcome::new(&cluster, &settings)?;
        Ok(Self { cluster, settings, outcome })
    }

    /// Makes the changes, or refuses them, as [`Compiler::apply`](crate::Compiler::apply) does.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = impl Into<Change>>) -> Update {
        let _span = tracing::debug_span!("update").entered();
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
        change::locate(self.outcome.diagnostics.clone(), &self.cluster)
    }

    /// Holds the pods against the names of the integrator's logical ports, and warns of each pod
    /// without a port and each port without a pod. One with the name of an attachment is an error.
    pub fn check_ports(&self, existing: &BTreeSet<String>) -> Vec<Diagnostic> {
        change::locate(self.outcome.ports.check(existing), &self.cluster)
    }
}

impl Outcome {
    /// Each pass reads only what the passes before it gave. Those that take `rows` add to the plan.
    fn new(cluster: &Cluster, settings: &Settings) -> Result<Self, Limit> {
        // 1. Find the pods, their addresses and their logical ports, and lower the policies.
        let topology = Topology::new(cluster);
        let mut index = ClusterIndex::new(cluster, &topology);
        let (policies, mut diagnostics) = policies(cluster, settings, &mut index.symbols);
        for namespace in policies.iter().filter_map(|policy| policy.key.namespace.as_deref()) {
            index.namespace(namespace);
        }
        let ports = Ports::new(&index, &topology, settings, &mut diagnostics);

        // 2. Order each side's rules. Hairpins need them as they are before they get priorities.
        let mut rows = Rows::new(settings, &ports, diagnostics);
        let mut rules = Vec::new();
        for side in Side::ALL {
            let order = RuleOrder::new(side, &policies, &mut index);
            for network in ports.networks() {
                hairpin::add(&order, network, &index, &mut rows);
            }
            rules.extend(order.assign(settings, &mut index)?);
        }

        // 3. Add what stands around the rules.
        let all = guards::add(&index, &mut rows);
        let nodes = guards::exempt_nodes(&index, &mut rows);
        unplanned::add(&nodes, &index, &mut rows);
        midstream::add(&all, &rules, &index, &mut rows);
        provider::add(&index, &topology, &mut rows)?;

        // 4. Write the rules as ACLs.
        for network in ports.networks() {
            let _span = tracing::debug_span!("add_acls", network).entered();
            let mut acls = Acls::new(&index, network);
            for (position, rule) in &rules {
                acls.add(*position, rule, &mut rows);
            }
        }
        let Rows { plan, diagnostics, .. } = rows;
        Ok(Self { plan, ports, topology, diagnostics })
    }
}

/// Those that get ACLs, in the order that breaks ties, and why any others do not.
fn policies(
    cluster: &Cluster,
    settings: &Settings,
    symbols: &mut Symbols,
) -> (Vec<Policy>, Vec<Diagnostic>) {
    let _span = tracing::debug_span!("lower").entered();
    let platform = Kind::with_role(Role::ClusterPolicy).flat_map(|kind| cluster.of_kind(kind));
    let mut policies =
        Vec::from_iter(platform.filter_map(|policy| lower(policy, cluster, symbols)));
    policies.sort_by_cached_key(Policy::tie_order);
    let mut diagnostics = Vec::new();
    for account in cluster.accounts() {
        policies.extend(lower_account(&account, cluster, symbols));
        diagnostics.extend(account.diagnostic(cluster));
    }
    policies.retain(|policy| {
        let Some(cause) = why_not_audited(policy, settings) else { return true };
        let warning =
            Diagnostic::warning(Code::NotAudited, format!("{cause}, so this is left out"));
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
