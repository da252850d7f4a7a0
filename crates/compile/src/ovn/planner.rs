//! The public face of the planner for OVN, and the list of its passes in `Outcome::new`.
//!
//! The plan depends on the objects alone. Most changes are to pods, and alter only the members of address
//! sets and port groups, which [`Members`] works out from the pod itself. For any other change the passes
//! run again, over policies that stay lowered, and the delta is the difference of two plans.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::SystemTime;

use foldhash::HashSet;
use tenantflow_cluster::provider::Topology;
use tenantflow_cluster::{Cluster, Code, Diagnostic, Kind, Object, ObjectKey, Pod, Role, Side};

use super::acls::Acls;
use super::index::ClusterIndex;
use super::members::Members;
use super::order::{RuleOrder, why_not_audited};
use super::ports::Ports;
use super::rows::Rows;
use super::{Delta, Plan, Settings, guards, hairpin, midstream, provider, unplanned};
use crate::change::{self, Change, Target};
use crate::rules::accounts::Accounts;
use crate::rules::platform::PlatformPolicies;
use crate::rules::rule::{Policy, PolicyChange};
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
/// The plan depends on the objects alone, and not on the changes that led to them.
pub struct Planner {
    cluster: Cluster,
    engine: Engine,
}

struct Engine {
    settings: Settings,
    symbols: Symbols,
    platform: PlatformPolicies,
    accounts: Accounts,
    policies: BTreeMap<ObjectKey, Policy>,
    outcome: Outcome,
    /// Whether the passes must run again.
    is_stale: bool,
    /// Otherwise, the pods that have changed, each as it was.
    changed_pods: BTreeMap<ObjectKey, Option<Pod>>,
    delta: Delta,
}

#[derive(Default)]
struct Outcome {
    plan: Plan,
    ports: Ports,
    topology: Topology,
    diagnostics: Vec<Diagnostic>,
    /// `None` if a pod's rows depend on more than the pod, as with provider networks.
    members: Option<Members>,
}

impl Planner {
    /// Plans `cluster`. What cannot be understood, or expressed in OVN, fails closed.
    pub fn new(cluster: Cluster, settings: Settings) -> Result<Self, CompileError> {
        let _span = tracing::debug_span!("plan").entered();
        settings.check()?;
        let (symbols, platform, accounts, policies, outcome, changed_pods, delta) =
            Default::default();
        let mut engine = Engine {
            settings,
            symbols,
            platform,
            accounts,
            policies,
            outcome,
            is_stale: true,
            changed_pods,
            delta,
        };
        for object in cluster.objects() {
            engine.platform.notice(None, Some(object));
        }
        engine.outcome = engine.plan(&cluster)?;
        Ok(Self { cluster, engine })
    }

    /// Makes the changes, or refuses them, as [`Compiler::apply`](crate::Compiler::apply) does.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = impl Into<Change>>) -> Update {
        let _span = tracing::debug_span!("update").entered();
        let refused = change::apply(changes, &mut self.cluster, &mut self.engine);
        Update { delta: std::mem::take(&mut self.engine.delta), refused }
    }

    /// Changes [`Settings::chassis`].
    pub fn set_chassis(&mut self, chassis: BTreeMap<String, String>) -> Update {
        let known = &mut self.engine.settings.chassis;
        self.engine.is_stale |= known.replace(chassis) != *known;
        self.apply(Vec::<Change>::new())
    }

    /// The cluster as it stands, without the changes that were refused.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// When the plan may change next by itself, as a suspension ends. Send a [`Change::Now`] then.
    pub fn next_change(&self) -> Option<SystemTime> {
        self.cluster.next_change()
    }

    /// Whether the pod's logical port is closed until the plan has the pod's addresses.
    pub fn keeps_closed(&self, pod: &Pod) -> bool {
        self.engine.settings.closes_new_ports && self.engine.settings.has_port_for(pod)
    }

    /// All rows.
    pub fn plan(&self) -> &Plan {
        &self.engine.outcome.plan
    }

    /// What is allocated on provider networks. An attached pod needs the MAC that it has there.
    pub fn topology(&self) -> &Topology {
        &self.engine.outcome.topology
    }

    /// What is left out, as OVN cannot express it, its port is another's or it is over its budget.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let mut found = self.engine.accounts.diagnostics(&self.cluster);
        found.extend_from_slice(&self.engine.outcome.diagnostics);
        change::locate(found, &self.cluster)
    }

    /// Holds the pods against the names of the integrator's logical ports, and warns of each pod
    /// without a port and each port without a pod. One with the name of an attachment is an error.
    pub fn check_ports(&self, existing: &BTreeSet<String>) -> Vec<Diagnostic> {
        change::locate(self.engine.outcome.ports.check(existing), &self.cluster)
    }
}

impl Engine {
    /// Lowers what has changed. Returns whether there was any.
    fn lower(&mut self, governed: Option<HashSet<&str>>, cluster: &Cluster) -> bool {
        let mut changes = self.platform.lower(cluster, &mut self.symbols);
        changes.extend(self.accounts.lower(governed, cluster, &mut self.symbols));
        let has_changed = !changes.is_empty();
        for change in changes {
            match change {
                PolicyChange::Put(policy) => self.policies.insert(policy.key.clone(), policy),
                PolicyChange::Remove(key) => self.policies.remove(&key),
            };
        }
        has_changed
    }

    fn plan(&mut self, cluster: &Cluster) -> Result<Outcome, Limit> {
        self.lower(Some(governed(cluster, &self.settings)), cluster);
        let outcome =
            Outcome::new(cluster, &self.settings, self.policies.values(), &mut self.symbols)?;
        self.is_stale = false;
        Ok(outcome)
    }

    /// Follows the pods that have changed, if that changes nothing but members.
    fn follow(
        &mut self,
        pods: &BTreeMap<ObjectKey, Option<Pod>>,
        cluster: &Cluster,
    ) -> Option<Delta> {
        // A pod's labels and ports are part of its namespace's price.
        if self.lower(None, cluster) {
            return None;
        }
        let Outcome { plan, ports, members, .. } = &mut self.outcome;
        let versions = pods.iter().map(|(key, old)| [old.as_ref(), cluster.pod(key)]);
        let mutate =
            members.as_mut()?.follow(versions, &self.settings, &mut self.symbols, plan, ports)?;
        Some(Delta { mutate, ..Delta::default() })
    }
}

/// The namespaces whose own policies get ACLs. A zone needs only those of its pods.
fn governed<'a>(cluster: &'a Cluster, settings: &Settings) -> HashSet<&'a str> {
    if settings.zone.is_none() {
        let policies =
            Kind::with_role(Role::NamespacePolicy).flat_map(|kind| cluster.of_kind(kind));
        return policies.filter_map(Object::namespace).collect();
    }
    let local = cluster.pods().filter(|pod| settings.has_port_for(pod));
    local.map(|pod| pod.namespace.as_str()).collect()
}

impl Target for Engine {
    fn change(&mut self, old: Option<&Object>, new: Option<&Object>, cluster: &Cluster) {
        self.platform.notice(old, new);
        for (object, present) in [(old, false), (new, true)] {
            object.into_iter().for_each(|object| self.accounts.notice(object, present, cluster));
        }
        match old.or(new).and_then(Object::downcast::<Pod>) {
            Some(pod) if !self.is_stale => {
                self.changed_pods
                    .entry(pod.key())
                    .or_insert_with(|| old.is_some().then(|| pod.clone()));
            }
            Some(_) | None => self.is_stale = true,
        }
    }

    fn change_pod_cidrs(&mut self) {
        self.is_stale = true;
    }

    /// Past a limit the plan stays as it was, and is stale until the change is undone.
    fn settle(&mut self, cluster: &Cluster) -> Result<(), Limit> {
        let pods = std::mem::take(&mut self.changed_pods);
        if !self.is_stale && !pods.is_empty() {
            match self.follow(&pods, cluster) {
                Some(delta) => self.delta.append(delta),
                None => self.is_stale = true,
            }
        }
        if self.is_stale {
            let outcome = self.plan(cluster)?;
            self.delta.append(self.outcome.plan.delta_to(&outcome.plan));
            self.outcome = outcome;
        }
        Ok(())
    }
}

impl Outcome {
    /// Each pass reads only what the passes before it gave. Those that take `rows` add to the plan.
    fn new<'a>(
        cluster: &Cluster,
        settings: &Settings,
        policies: impl Iterator<Item = &'a Policy>,
        symbols: &mut Symbols,
    ) -> Result<Self, Limit> {
        // 1. Find the pods, their addresses and their logical ports.
        let topology = Topology::new(cluster);
        let mut index = ClusterIndex::new(cluster, &topology, symbols);
        let (policies, mut diagnostics) = with_acls(policies, settings);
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
            Acls::new(&index, network).add(&rules, &mut rows);
        }
        let Rows { plan, diagnostics, uses, .. } = rows;
        let members = Members::new(index, uses, settings);
        Ok(Self { plan, ports, topology, diagnostics, members })
    }
}

/// Those that get ACLs, in the order that breaks ties, and why any others do not.
fn with_acls<'a>(
    policies: impl Iterator<Item = &'a Policy>,
    settings: &Settings,
) -> (Vec<&'a Policy>, Vec<Diagnostic>) {
    let mut policies = Vec::from_iter(policies);
    policies.sort_by_cached_key(|policy| (policy.key.namespace.clone(), policy.tie_order()));
    let mut diagnostics = Vec::new();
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

impl fmt::Debug for Planner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (objects, rows) = (self.cluster.objects().len(), self.plan().rows().len());
        f.debug_struct("Planner").field("objects", &objects).field("rows", &rows).finish()
    }
}
