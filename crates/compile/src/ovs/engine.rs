//! Runs the passes over what has changed.
//!
//! Every id, bit and priority is a function of the current objects, never of their history. So the
//! table after any changes is that of a fresh compile, and undoing a change undoes its flows.

use std::collections::BTreeSet;
use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use tenantflow_model::{Attachment, Cluster, Diagnostic, Object, ObjectKey, Pod};

use crate::change::Target;
use crate::error::Limit;
use crate::flow::{Flow, Match};
use crate::ovs::address::{Lookups, Ports};
use crate::ovs::decide::{Encoding, Registry, Rules};
use crate::ovs::encode::{Space, Word};
use crate::ovs::pipeline::{Frame, Plan};
use crate::ovs::provider::Provider;
use crate::ovs::store::Store;
use crate::ovs::{log, zones};
use crate::rules::accounts::Accounts;
use crate::rules::lower::{lower, uses_answers, uses_definitions};
use crate::rules::owners::AddressOwners;
use crate::rules::select::{LabelSet, NamespaceLabels, Reach, SelectorId};
use crate::util::count::{decrement, increment};

pub(crate) struct Engine {
    node: String,
    pub plan: Plan,
    registry: Registry,
    pub owners: AddressOwners,
    ports: Ports,
    lookups: Lookups,
    pub rules: Rules,
    /// What the tenant comparisons leave of a word.
    space: Space,
    /// The word of unknown pods, or `None` if their ranges have changed.
    unknown_pod: Option<Word>,
    definitions_changed: bool,
    default_policy_changed: bool,
    /// In how many DNS answers each namespace has addresses of its own.
    answered: HashMap<String, usize>,
    /// Whether a namespace has come to be among those, or ceased to.
    answered_changed: bool,
    accounts: Accounts,
    /// Whether local pods, or their namespaces' labels, have changed.
    local_changed: bool,
    frame: Frame,
    /// The flows that choose a meter or a conntrack zone by a local pod's address.
    accounting: Vec<Flow>,
    pub provider: Provider,
    pub store: Store,
}

impl Engine {
    pub fn new(node: String, plan: Plan) -> Self {
        let (mut registry, frame, mut store) =
            (Registry::default(), Frame::default(), Store::default());
        store.swap([], frame.flows(&plan));
        Self {
            node,
            owners: AddressOwners::new(&mut registry.symbols),
            registry,
            ports: Ports::default(),
            lookups: Lookups::default(),
            rules: Rules::default(),
            space: plan.space(),
            unknown_pod: None,
            definitions_changed: false,
            default_policy_changed: false,
            answered: HashMap::default(),
            answered_changed: false,
            accounts: Accounts::default(),
            accounting: Vec::new(),
            local_changed: false,
            frame,
            provider: Provider::default(),
            store,
            plan,
        }
    }

    /// Takes in every object of a cluster. They come in an order in which none is read twice.
    pub fn load(&mut self, cluster: &Cluster) {
        for object in cluster.objects() {
            match object {
                Object::Attachment(attachment) => {
                    self.owners.set_attachment(attachment, true, &mut self.registry.symbols);
                }
                _ => self.change(None, Some(object), cluster),
            }
        }
        self.definitions_changed = false;
        self.default_policy_changed = false;
        self.answered_changed = false;
    }

    pub fn diagnostics(&self, cluster: &Cluster) -> Vec<Diagnostic> {
        let ports = Ports::diagnostics(&self.owners, &self.plan);
        [ports, self.provider.diagnostics.clone(), self.accounts.diagnostics(cluster)].concat()
    }

    pub fn network(&self, fields: &Match) -> Option<&str> {
        let holds = |id| self.plan.network(id).holds_for(fields);
        self.lookups.networks().iter().find(|(_, id)| holds(**id)).map(|(name, _)| name.as_str())
    }

    pub fn pod_at(&self, network: &str, address: IpAddr) -> Option<ObjectKey> {
        let network = self.lookups.networks().keys().find(|name| name.as_str() == network)?;
        self.owners.pod_at(network.clone(), address)
    }

    pub fn resolving_pods(&self) -> BTreeSet<ObjectKey> {
        let selectors = &self.registry.selectors;
        let subjects = selectors.listed.of_domains().flat_map(|id| self.rules.subjects_with(id));
        let members = |id| selectors.selection.members(id, &selectors.inventory);
        let pods = HashSet::from_iter(subjects).into_iter().flat_map(members);
        pods.map(|pod| self.owners.key_of(pod)).collect()
    }

    pub fn selector_tests(&self) -> u64 {
        self.registry.selectors.tests()
    }

    pub fn matches_name(&self, name: &str) -> bool {
        self.registry.selectors.listed.matches_name(name)
    }

    pub fn domain_patterns(&self) -> BTreeSet<String> {
        self.registry.selectors.listed.patterns().cloned().collect()
    }

    /// The new version counts first, so that a namespace in both is no change.
    fn count_answered(&mut self, old: Option<&Object>, new: Option<&Object>) {
        if let Some(Object::DnsAnswer(answer)) = new {
            for namespace in answer.namespaces.keys() {
                self.answered_changed |= increment(&mut self.answered, namespace.clone());
            }
        }
        if let Some(Object::DnsAnswer(answer)) = old {
            for namespace in answer.namespaces.keys() {
                self.answered_changed |= decrement(&mut self.answered, namespace);
            }
        }
    }

    fn settle_encoding(&mut self, cluster: &Cluster) {
        let Registry { selectors, codes, tenants, .. } = &mut self.registry;
        let changed =
            tenants.settle(&mut self.space, &selectors.inventory, &self.plan, &mut self.store);
        changed.pods.into_iter().for_each(|pod| self.owners.touch_pod(pod));
        if changed.everything {
            self.owners.touch_where(|_| true);
            self.rules.touch_tenant_rules();
        }
        for id in codes.settle(&selectors.selection, &self.space) {
            self.rules.touch_users(id);
            self.touch_members(id, cluster);
        }
    }

    fn touch_members(&mut self, id: SelectorId, cluster: &Cluster) {
        let Registry { selectors, codes, .. } = &mut self.registry;
        let selector = selectors.selection.get(id);
        if selector.reach == Reach::Listed {
            let used = codes.get(id).is_some();
            selector.conditions.iter().for_each(|c| selectors.listed.follow(id, c, used, cluster));
        } else if !self.owners.is_all_stale() {
            let members = selectors.selection.members(id, &selectors.inventory);
            members.into_iter().for_each(|pod| self.owners.touch_pod(pod));
        }
    }

    fn settle_addresses(&mut self, mut tenants_changed: bool, cluster: &Cluster) {
        let Registry { symbols, selectors, codes, tenants } = &mut self.registry;
        let (owners, plan, store) = (&mut self.owners, &self.plan, &mut self.store);
        if let Some(networks) = self.ports.settle(owners, symbols, plan, store) {
            self.lookups.set_networks(networks, owners, selectors);
            tenants_changed = true;
        }
        if tenants_changed {
            let mut flows = log::flows(cluster, owners, self.lookups.networks(), plan);
            flows.extend(zones::flows(cluster, owners, self.lookups.networks(), plan));
            store.swap(std::mem::replace(&mut self.accounting, flows.clone()), flows);
        }
        let mut unknown_pod = codes.unknown_pod();
        unknown_pod |= tenants.unknown_pod();
        if self.unknown_pod.replace(unknown_pod) != Some(unknown_pod) {
            self.lookups.set_unknown(
                cluster.pod_cidrs(),
                unknown_pod,
                (owners, selectors),
                plan,
                store,
            );
        }
        for selector in self.lookups.settle(owners, (selectors, codes, tenants), plan, store) {
            self.rules.touch_users(selector);
        }
    }

    fn change_policy(&mut self, object: &Object, on: bool, cluster: &Cluster) {
        match on.then(|| lower(object, cluster, &mut self.registry.symbols)).flatten() {
            Some(policy) => self.rules.put(policy, &mut self.registry),
            None => self.rules.remove(&object.key(), &mut self.registry),
        }
    }

    fn set_attachment(&mut self, attachment: &Attachment, on: bool, cluster: &Cluster) {
        self.owners.set_attachment(attachment, on, &mut self.registry.symbols);
        self.remove_pod(&attachment.namespace, &attachment.pod);
        let key = attachment.pod_key();
        if let Some(pod) = cluster.pod(&key) {
            self.add_pod(pod);
        }
    }

    fn add_pod(&mut self, pod: &Pod) {
        let Registry { symbols, selectors, .. } = &mut self.registry;
        let local = pod.node.as_ref() == Some(&self.node);
        self.owners.add_pod(pod, local, symbols, |namespace, symbols| {
            let id = selectors.inventory.add_pod(namespace, LabelSet::of_pod(pod, symbols), local);
            selectors.selection.join(&mut selectors.inventory.pods[id]);
            id
        });
        self.local_changed |= local;
    }

    fn remove_pod(&mut self, namespace: &str, name: &str) {
        let Registry { symbols, selectors, .. } = &mut self.registry;
        let Some(id) = self.owners.remove_pod(symbols.intern(namespace), name) else { return };
        let pod = &mut selectors.inventory.pods[id];
        self.local_changed |= pod.local;
        selectors.selection.leave(pod);
        selectors.inventory.remove_pod(id);
    }

    fn set_namespace(&mut self, labels: NamespaceLabels) {
        let selectors = &mut self.registry.selectors;
        let pods = selectors.inventory.pods_in(&labels.name);
        selectors.inventory.set_namespace(labels);
        for id in pods {
            let pod = &mut selectors.inventory.pods[id];
            selectors.selection.leave(pod);
            selectors.selection.join(pod);
            self.owners.touch_pod(id);
            self.local_changed |= pod.local;
        }
    }
}

impl Target for Engine {
    fn change(&mut self, old: Option<&Object>, new: Option<&Object>, cluster: &Cluster) {
        self.count_answered(old, new);
        for (object, on) in [(old, false), (new, true)] {
            let Some(object) = object else { continue };
            self.provider.notice(object, &self.node);
            self.accounts.notice(object, on, cluster);
            let symbols = &mut self.registry.symbols;
            match object {
                Object::Pod(pod) if on => self.add_pod(pod),
                Object::Pod(pod) => self.remove_pod(&pod.namespace, &pod.name),
                Object::Namespace(namespace) if on => {
                    let labels = NamespaceLabels::of(namespace, symbols);
                    self.set_namespace(labels);
                }
                Object::Namespace(namespace) if new.is_none() => {
                    let labels = NamespaceLabels::undefined(symbols.intern(&namespace.name));
                    self.set_namespace(labels);
                }
                Object::Attachment(attachment) => self.set_attachment(attachment, on, cluster),
                Object::Node(node) => {
                    self.owners.set_node_addresses(&node.addresses, node.name == self.node, on);
                    self.registry.selectors.listed.set(object, on, cluster);
                }
                Object::Gateway(gateway) => {
                    self.owners.set_node_addresses(
                        &gateway.addresses,
                        gateway.node == self.node,
                        on,
                    );
                    self.registry.selectors.listed.set(object, on, cluster);
                }
                Object::DnsAnswer(_) => self.registry.selectors.listed.set(object, on, cluster),
                Object::ClusterPolicy(_)
                | Object::TenantDefinition(_)
                | Object::DefaultPolicy(_) => self.change_policy(object, on, cluster),
                _ => {}
            }
            self.definitions_changed |= matches!(object, Object::TenantDefinition(_));
            self.default_policy_changed |= matches!(object, Object::DefaultPolicy(_));
        }
    }

    fn change_pod_cidrs(&mut self) {
        self.unknown_pod = None;
        self.provider.touch();
    }

    fn settle(&mut self, cluster: &Cluster) -> Result<(), Limit> {
        let definitions_changed = std::mem::take(&mut self.definitions_changed);
        if definitions_changed {
            for policy in cluster.cluster_policies().filter(|policy| uses_definitions(policy)) {
                self.change_policy(&policy.clone().into(), true, cluster);
            }
        }
        if std::mem::take(&mut self.answered_changed) {
            for policy in cluster.cluster_policies().filter(|policy| uses_answers(policy)) {
                self.change_policy(&policy.clone().into(), true, cluster);
            }
        }
        if std::mem::take(&mut self.default_policy_changed) {
            // It decides whether tenancy accepts the same tenant.
            for definition in cluster.tenant_definitions() {
                self.change_policy(&definition.clone().into(), true, cluster);
            }
        }
        self.provider.notice_holders(&self.owners);
        if let Some(attachments) = self.provider.resolve(cluster, &self.node) {
            attachments.iter().for_each(|(it, on)| self.set_attachment(it, *on, cluster));
            self.provider.lower(cluster, &self.node, &mut self.owners, &self.plan, &mut self.store);
        }
        let local_changed = std::mem::take(&mut self.local_changed);
        if local_changed {
            self.registry.tenants.touch();
            let gone = self.accounts.govern(&self.registry.selectors.inventory, cluster);
            self.rules.apply(gone, &mut self.registry);
        }
        let lowered = self.accounts.lower(cluster, &mut self.registry.symbols);
        self.rules.apply(lowered, &mut self.registry);
        self.rules.activate(&mut self.registry);
        self.settle_encoding(cluster);
        self.settle_addresses(local_changed || definitions_changed, cluster);

        let Registry { selectors, codes, tenants, .. } = &mut self.registry;
        let encoding =
            Encoding { plan: &self.plan, codes, classes: &self.lookups.classes, tenants };
        self.rules.emit(&encoding, &mut self.store);
        selectors.selection.sweep(&mut selectors.inventory);

        let frame =
            Frame { occupied: BTreeSet::from_iter(self.rules.occupied()), steps: tenants.steps() };
        if frame != self.frame {
            self.store.swap(self.frame.flows(&self.plan), frame.flows(&self.plan));
            self.frame = frame;
        }
        tenants.check(&self.plan)?;
        self.rules.check(&self.plan)?;
        self.lookups.classes.check()?;
        Ports::check(self.lookups.networks(), &self.plan)
    }
}
