//! Runs the compiler's passes. [`Engine::settle`] is their list.
//!
//! There is no separate batch compiler: a first compile is a change from nothing. A change only
//! marks things as stale, and each pass then redoes the stale part of its own result and tells the
//! later passes what that changed. No pass makes work for an earlier one, so one run from top to
//! bottom is enough.
//!
//! Every id, bit and priority is a function of the current objects, never of their history. So the
//! table after any changes is that of a fresh compile, and undoing a change undoes its flows.

use tenantflow_cluster::{Cluster, Object};

use crate::change::Target;
use crate::error::Limit;
use crate::flow::Flow;
use crate::ovs::address::{Lookups, Ports};
use crate::ovs::decide::{Encoding, Rules};
use crate::ovs::endpoints::Endpoints;
use crate::ovs::pipeline::{FixedFlows, Plan};
use crate::ovs::provider::Provider;
use crate::ovs::registry::Registry;
use crate::ovs::store::Store;
use crate::ovs::{log, zones};
use crate::rules::accounts::Accounts;
use crate::rules::owners::AddressOwners;
use crate::rules::platform::PlatformPolicies;

pub(crate) struct Engine {
    pub plan: Plan,
    pub registry: Registry,
    pub endpoints: Endpoints,
    pub passes: Passes,
    pub store: Store,
    pod_ranges_changed: bool,
}

/// What each pass keeps from one run to the next, in the order in which they run.
#[derive(Default)]
pub(crate) struct Passes {
    pub provider: Provider,
    platform: PlatformPolicies,
    pub accounts: Accounts,
    pub rules: Rules,
    ports: Ports,
    pub lookups: Lookups,
    /// The flows that choose a tenant's log meter or conntrack zone. They are few, so they are made
    /// afresh whenever a local address or its tenant changes.
    accounting: Vec<Flow>,
    fixed: FixedFlows,
}

impl Engine {
    /// Takes in every object of a cluster. There are no flows until [`Self::settle`].
    pub fn new(node: String, plan: Plan, cluster: &Cluster) -> Self {
        let mut registry = Registry::default();
        let owners = AddressOwners::new(&mut registry.symbols);
        let endpoints = Endpoints { node, owners, local_changed: false };
        let (passes, store) = Default::default();
        let mut engine =
            Self { plan, registry, endpoints, passes, store, pod_ranges_changed: true };
        for object in cluster.objects() {
            if let Object::Attachment(attachment) = object {
                // Attachments come before pods, so no pod has to be entered again for one.
                let symbols = &mut engine.registry.symbols;
                engine.endpoints.owners.set_attachment(attachment, true, symbols);
            } else {
                engine.change(None, Some(object), cluster);
            }
        }
        engine
    }
}

impl Target for Engine {
    fn change(&mut self, old: Option<&Object>, new: Option<&Object>, cluster: &Cluster) {
        self.passes.platform.notice(old, new);
        for (object, present) in [(old, false), (new, true)] {
            let Some(object) = object else { continue };
            self.passes.provider.notice(object);
            self.passes.accounts.notice(object, present, cluster);
            self.endpoints.notice(object, present, new.is_some(), cluster, &mut self.registry);
        }
    }

    fn change_pod_cidrs(&mut self) {
        self.pod_ranges_changed = true;
        self.passes.provider.touch();
    }

    /// Each pass reads only its arguments, which are the cluster and what earlier passes gave.
    /// Those that take `store` emit flows.
    fn settle(&mut self, cluster: &Cluster) -> Result<(), Limit> {
        let Self { plan, registry, endpoints, passes, store, pod_ranges_changed } = self;
        let Passes { provider, platform, accounts, rules, ports, lookups, accounting, fixed } =
            passes;
        let pod_ranges = std::mem::take(pod_ranges_changed).then(|| cluster.pod_cidrs());
        let definitions_changed = platform.changed.definitions;

        // 1. Provider networks go first, because they give pods further addresses.
        provider.emit(cluster, endpoints, registry, plan, store);
        let local_changed = std::mem::take(&mut endpoints.local_changed);

        // 2. Policies become rules. Those that govern a local pod register their selectors.
        let Registry { symbols, selectors, .. } = registry;
        let mut policies = platform.lower(cluster, symbols);
        let local =
            || selectors.inventory.local_namespaces().map(|labels| labels.name.as_str()).collect();
        policies.extend(accounts.lower(local_changed.then(local), cluster, symbols));
        rules.activate(policies, registry);

        // 3. Tenant comparisons get bits of the identity, and selectors get what they leave.
        let Registry { selectors, codes, tenants, .. } = registry;
        let changed_tenants = tenants.encode(local_changed, &selectors.inventory, plan, store);
        let mut changed_selectors = codes.encode(&selectors.selection, &tenants.free_bits);
        endpoints.mark_stale(&changed_tenants, &changed_selectors, cluster, registry);

        // 4. Addresses get their flows: the local ports, the lookups, then meters and zones.
        let owners = &mut endpoints.owners;
        let networks = ports.emit(owners, &mut registry.symbols, plan, store);
        let payers_changed = networks.is_some() || local_changed || definitions_changed;
        changed_selectors.extend(lookups.emit(networks, pod_ranges, owners, registry, plan, store));
        if payers_changed {
            let mut flows = log::flows(cluster, owners, &lookups.networks, plan);
            flows.extend(zones::flows(cluster, owners, &lookups.networks, plan));
            store.swap(std::mem::replace(accounting, flows.clone()), flows);
        }

        // 5. Rules get their flows, and the fixed flows lead to the tables that have any.
        let Registry { selectors, codes, tenants, .. } = registry;
        let selection = &selectors.selection;
        let encoding = Encoding { plan, selection, codes, classes: &lookups.classes, tenants };
        rules.emit(changed_tenants.everything, &changed_selectors, &encoding, store);
        fixed.emit(
            rules.occupied_tables().collect(),
            tenants.steps(),
            rules.match_icmp(),
            plan,
            store,
        );
        selectors.selection.sweep(&mut selectors.inventory);

        // 6. Past a limit the table is wrong, and the caller undoes the change.
        tenants.check(plan)?;
        rules.check(plan)?;
        lookups.classes.check()?;
        Ports::check(&lookups.networks, plan)
    }
}
