//! Joins what is known of answers to a compiler and to the flows.

use std::net::IpAddr;
use std::time::SystemTime;

use tenantflow_cluster::{Change, DEFAULT_NETWORK};
use tenantflow_compile::Compiler;
use tenantflow_compile::flow::{Delta, Flow, FlowTable};

use super::answers::Answers;
use super::flows::Client;
use super::quota::tenant_of;
use super::{Layout, Open, Replies, SavedAnswers, Settings};

/// The addresses that pods have been told for names, and the flows by which they are learnt.
pub struct DomainNames {
    answers: Answers,
    layout: Layout,
    rate: u32,
    /// What `for_clients` was made from, once it has been.
    inputs: Option<(Vec<Client>, Vec<IpAddr>)>,
    for_clients: FlowTable,
    for_addresses: FlowTable,
}

impl DomainNames {
    /// It knows no answer yet.
    pub fn new(settings: &Settings, layout: Layout) -> Self {
        let (inputs, for_clients, for_addresses) = Default::default();
        Self {
            answers: Answers::new(settings),
            layout,
            rate: settings.rate,
            inputs,
            for_clients,
            for_addresses,
        }
    }

    /// Where its flows are.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Takes over what an earlier process knew.
    pub fn restore(&mut self, saved: SavedAnswers) {
        self.answers.restore(saved);
    }

    /// Writes the files, and returns what is in them.
    pub fn save(&mut self) -> SavedAnswers {
        self.answers.save()
    }

    /// How many addresses policy has.
    pub fn addresses(&self) -> usize {
        self.answers.cache.len()
    }

    /// Takes in replies. `namespace_at` gives the namespace of the local pod that has an address.
    pub fn learn(
        &mut self,
        replies: &Replies,
        namespace_at: impl Fn(IpAddr) -> Option<String>,
        compiler: &Compiler,
    ) {
        let placed =
            replies.replies.iter().filter_map(|reply| Some((namespace_at(reply.client)?, reply)));
        self.answers.learn(placed, compiler, SystemTime::now());
    }

    /// What has been learnt or has expired, for the compiler. Call it at least once a second.
    pub fn take_changes(&mut self) -> Vec<Change> {
        self.answers.cache.take_changes(SystemTime::now())
    }

    /// Gives the compiler what pods were told before they had a rule for it. Call it after each batch, and put its delta
    /// in the same bundle, or a new rule would cut connections that it allows.
    pub fn follow_rules(&mut self, compiler: &mut Compiler) -> Delta {
        match self.answers.follow_rules(compiler, SystemTime::now()) {
            true => compiler.apply(self.take_changes()).delta,
            false => Delta::default(),
        }
    }

    /// Brings its own flows up to date. The layout must have zones for pods.
    pub fn take_delta(&mut self, compiler: &Compiler, resolvers: &[IpAddr]) -> Delta {
        let mut delta = Delta::default();
        for (address, is_current) in self.answers.cache.take_addresses() {
            let flow = self.layout.for_address(address);
            match (is_current, self.for_addresses.get(flow.key())) {
                (true, None) => delta.add.push(flow),
                (false, Some(_)) => delta.delete.push(flow.key().clone()),
                (true, Some(_)) | (false, None) => {}
            }
        }
        self.for_addresses.apply(&delta);

        let resolving = compiler.pods_with_domain_rules();
        let clients = Vec::from_iter(compiler.pod_zones().into_iter().filter_map(|zone| {
            let pod = compiler.pod_at(DEFAULT_NETWORK, zone.address)?;
            let tenant = tenant_of(compiler.cluster(), pod.namespace.as_deref()?);
            Some(Client { zone, tenant, has_domain_rules: resolving.contains(&pod) })
        }));
        if self.inputs.as_ref().is_none_or(|old| old.0 != clients || old.1 != resolvers) {
            let flows = self.layout.for_clients(&clients, resolvers, self.rate);
            delta.append(self.for_clients.delta_to(&flows));
            (self.for_clients, self.inputs) = (flows, Some((clients, resolvers.to_vec())));
        }
        delta
    }

    /// Its own flows, as of the last [`take_delta`](Self::take_delta).
    pub fn flows(&self) -> impl Iterator<Item = &Flow> {
        self.for_clients.unordered().chain(self.for_addresses.unordered())
    }

    /// Call it each second. It returns whether to dump conntrack for [`forget_closed`](Self::forget_closed).
    pub fn each_second(&mut self) -> bool {
        self.answers.each_second(SystemTime::now())
    }

    /// Forgets the expired addresses to which no connection is open.
    pub fn forget_closed(&mut self, open: &Open) {
        self.answers.forget_closed(open);
    }
}
