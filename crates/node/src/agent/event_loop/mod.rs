//! The agent's event loop, which owns the state of every feature.
//!
//! Each round takes a batch of inputs, compiles it, and puts the compiler's flows and the features' in force
//! as one atomic bundle. Only then does it release DNS answers, flush connections and answer calls. So no pod
//! starts or learns an address before the flows for it are there.

mod calls;
mod flows;
mod in_force;
mod snapshot;
mod standby;
mod watch;

use std::mem::take;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use tenantflow::backend::{Bridge, Status, ovsdb};
use tenantflow::compile::flow::Delta;
use tenantflow::compile::{Change, Compiler, Config};
use tenantflow::model::Cluster;
use tokio::sync::{mpsc, oneshot, watch::Sender};

use super::conntrack::dump::{Connection, Tracked};
use super::conntrack::{Conntrack, Listing};
use super::dns::{self, Answers};
use super::health::Health;
use super::host::Routing;
use super::input::{Caller, Input, Inspection};
use super::pods::{Pods, Sandboxes};
use super::policy::{Faults, Refused};
use super::provider::{self, Presences, Provider, Translations};
use super::services::Services;
use super::settings::Settings;
use super::tunnels::Nodes;
use crate::agent_api::InForce;
use crate::api::{Report, Resource, Watched};
use crate::protocol::Request;
use flows::Installed;
use in_force::Announcement;
pub use snapshot::Dump;

/// The most inputs in one bundle.
pub const BATCH: usize = 256;

/// What the loop acts through.
pub struct Outputs {
    pub bridge: Bridge,
    pub conntrack: Conntrack,
    pub routes: Sender<Option<Routing>>,
    /// The Node's UID, while its Lease is missing.
    pub unregistered: Sender<Option<String>>,
    pub presences: Sender<Presences>,
    pub reports: mpsc::UnboundedSender<Report>,
    pub sandboxes: Sandboxes,
    pub in_force: Sender<InForce>,
}

/// What waits until a batch is in force.
#[derive(Default)]
struct Deferred {
    held_answers: Vec<oneshot::Sender<()>>,
    freed_addresses: Vec<IpAddr>,
    /// Those that may lead to an endpoint that has gone.
    connections: Vec<Connection>,
    inspections: Vec<Inspection>,
    dumps: Vec<oneshot::Sender<Result<Dump, String>>>,
    stops: bool,
}

pub struct EventLoop {
    settings: Settings,
    outputs: Outputs,
    health: Arc<Health>,
    watched: Watched,

    compiler: Compiler,
    refused: Refused,
    faults: Faults,
    pods: Pods,
    services: Services,
    pub answers: Answers,
    nodes: Nodes,
    provider: Provider,
    translations: Translations,

    /// The addresses at which this agent reaches the API server.
    api_server: Vec<IpAddr>,
    ports: Option<ovsdb::Bridge>,
    /// The pods' MTU, once the host is set up.
    host: Result<u32, String>,
    installed: Installed,
    announcement: Announcement,
    /// The calls that have no answer yet, and since when.
    calls: Vec<(Request, Caller, Instant)>,
}

impl EventLoop {
    pub fn new(
        settings: &Settings,
        config: Config,
        state: &Path,
        outputs: Outputs,
        health: Arc<Health>,
    ) -> Result<Self> {
        Ok(Self {
            settings: settings.clone(),
            outputs,
            health,
            watched: Watched::new(Resource::all()),
            compiler: Compiler::new(Cluster::default(), config)?,
            refused: Refused::default(),
            faults: Faults::default(),
            pods: Pods::default(),
            services: Services::new(&settings.node, &settings.service_cidrs),
            answers: Answers::new(state, settings),
            nodes: Nodes::new(&settings.node),
            provider: Provider::load(state),
            translations: Translations::default(),
            api_server: Vec::new(),
            ports: None,
            host: Err("the bridge is not set up yet".to_owned()),
            installed: Installed::default(),
            announcement: Announcement::default(),
            calls: Vec::new(),
        })
    }

    pub async fn run(&mut self, inputs: &mut mpsc::Receiver<Input>) {
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let mut batch = Vec::new();
            tokio::select! {
                _ = inputs.recv_many(&mut batch, BATCH) => {}
                _ = seconds.tick() => self.each_second(),
                () = self.announcement.due() => {}
            }
            let start = Instant::now();
            let (delta, deferred) = self.take_batch(batch);
            self.install(delta, start).await;
            drop(deferred.held_answers);
            self.flush_connections(deferred.freed_addresses, deferred.connections);
            self.publish();
            self.answer_calls();
            self.announce();
            deferred.inspections.into_iter().for_each(|inspect| inspect(self));
            for reply in deferred.dumps {
                let _ = reply.send(self.dump().await);
            }
            if deferred.stops {
                return;
            }
        }
    }

    /// Returns the change to the compiler's flows, and what must wait until that is in force.
    fn take_batch(&mut self, batch: Vec<Input>) -> (Delta, Deferred) {
        let mut deferred = Deferred::default();
        let changes = batch.into_iter().flat_map(|input| self.take(input, &mut deferred)).collect();
        (self.compile(changes), deferred)
    }

    /// Gives an input to the feature that it is for, and returns the changes for the compiler.
    fn take(&mut self, input: Input, deferred: &mut Deferred) -> Vec<Change> {
        match input {
            Input::Cluster(resource, event) => return self.take_event(resource, event),
            Input::Ports(bridge) => {
                deferred.freed_addresses.extend(self.pods.set_ports(&bridge));
                self.ports = Some(bridge);
                self.provider.touch();
            }
            Input::Host(outcome) => self.host = outcome,
            Input::ApiServer(addresses) => self.api_server = addresses,
            Input::Backend => {}
            Input::Gateway(neighbor) => self.provider.learn(neighbor),
            Input::Inspect(inspection) => deferred.inspections.push(inspection),
            Input::Dump(reply) => deferred.dumps.push(reply),
            Input::Stop => deferred.stops = true,
            Input::Answers(replies, held) => {
                let replies = replies.iter();
                let placed = replies
                    .filter_map(|reply| Some((self.pods.namespace_at(&reply.client)?, reply)));
                self.answers.learn(placed, &self.compiler, SystemTime::now());
                deferred.held_answers.push(held);
            }
            Input::Open(open) => self.answers.forget_closed(&open),
            Input::Tracked(tracked) => self.sweep(tracked, deferred),
            Input::Translated(network, all) => {
                for translation in all.into_iter().filter(|_| self.installed.is_synced) {
                    if self.translations.is_stale(network, translation, &self.compiler) {
                        self.outputs.conntrack.forget_translation(network, translation);
                    }
                }
            }
            Input::Call(request, caller) => self.calls.push((request, caller, Instant::now())),
        }
        Vec::new()
    }

    /// Gives the compiler the objects' changes, together with those that the features supply.
    fn compile(&mut self, mut changes: Vec<Change>) -> Delta {
        let now = SystemTime::now();
        let api_servers = self.services.api_servers().chain(self.api_server.iter().copied());
        self.nodes.set_api_servers(api_servers.collect());
        let node_changes = self.nodes.take_changes();
        if !node_changes.is_empty() {
            self.provider.touch();
        }
        changes.extend(node_changes);
        let Self { provider, settings, nodes, services, ports, .. } = self;
        changes.extend(provider.take_change(settings, nodes, &services.ranges, ports.as_ref()));
        changes.extend(self.answers.cache.take_changes(now));
        changes.push(Change::Now(Some(now)));
        changes.extend(self.pods.attachments(&self.compiler));
        let (mut update, offered_again) = self.refused.apply(&mut self.compiler, changes);
        self.faults.refuse(&offered_again, update.refused);
        // Earlier answers go in the same bundle as a new rule, or it would cut connections that it allows.
        if self.answers.follow_rules(&self.compiler, SystemTime::now()) {
            let answers = self.answers.cache.take_changes(SystemTime::now());
            update.delta.append(self.compiler.apply(answers).delta);
        }
        update.delta
    }

    /// Finds the connections of pods that have gone, which a flush has missed or which went while no
    /// agent was running.
    fn sweep(&self, Tracked { mut addresses, connections }: Tracked, deferred: &mut Deferred) {
        let Ok(own) = self.nodes.own() else { return };
        addresses.retain(|&ip| own.overlaps(ip.into()) && own.gateways().all(|own| own != ip));
        deferred.freed_addresses.extend(addresses.iter().filter(|ip| !self.pods.has(ip)));
        deferred.connections = connections;
    }

    /// Call it once the flows are in force, or a client's next packet would get the old endpoint again.
    fn flush_connections(&mut self, freed: Vec<IpAddr>, mut connections: Vec<Connection>) {
        let conntrack = &self.outputs.conntrack;
        for address in freed {
            conntrack.forget_pod(address);
        }
        if !self.installed.is_synced {
            return;
        }
        if !connections.is_empty() {
            self.services.keep_stale(&mut connections, &self.nodes);
        }
        for stale in connections {
            conntrack.forget_connection(stale);
        }
        if take(&mut self.services.has_lost_endpoints) {
            conntrack.list(Listing::Tracked);
        }
        for network in self.translations.due(&self.compiler) {
            conntrack.list(Listing::Translated(network));
        }
    }

    /// Tells the other tasks what is in force, and whether the node is ready.
    fn publish(&self) {
        let Outputs { presences, unregistered, sandboxes, .. } = &self.outputs;
        if self.installed.is_synced {
            provider::announce(presences, &self.compiler, self.watched.check_current().is_err());
        }
        let readiness = self.readiness();
        let uid = self.nodes.unregistered().filter(|_| readiness.is_ok());
        unregistered.send_replace(uid.map(str::to_owned));
        if self.installed.is_synced || self.installed.pipeline.is_none() {
            sandboxes.follow(self.ports.as_ref());
        }
        self.health.set(readiness.and_then(|()| sandboxes.readiness(self.ports.as_ref())));
    }

    /// Whether the flows follow the cluster, or why not.
    fn readiness(&self) -> Result<(), String> {
        self.watched.check_current()?;
        self.pipeline()?;
        self.host.clone()?;
        self.backend_readiness()
    }

    fn backend_readiness(&self) -> Result<(), String> {
        #[expect(
            clippy::wildcard_enum_match_arm,
            reason = "every other status is a step on the way"
        )]
        match self.outputs.bridge.status().get() {
            Status::InForce => Ok(()),
            Status::Failed(error) => Err(error.to_string()),
            _ => Err("the flows are being installed".to_owned()),
        }
    }

    fn each_second(&mut self) {
        if self.answers.each_second(SystemTime::now()) {
            self.outputs.conntrack.list(Listing::Open);
        }
        // Before all is listed, a policy may only seem to lack what it refers to.
        if self.watched.is_listed() {
            self.report_faults();
            self.announce_faults();
        }
        if self.installed.is_synced {
            self.provider.report(&self.compiler);
        }
        let Self { health, compiler, installed, .. } = &*self;
        health.objects.set(compiler.cluster().objects().len() as i64);
        health.faulty_objects.set(self.faults.count() as i64);
        health.pods.set(installed.pods.len() as i64);
        health.flows.set((compiler.flows().len() + installed.parts.len()) as i64);
        health.dns_addresses.set(self.answers.cache.len() as i64);
    }

    fn report_faults(&mut self) {
        let mut refusal = None;
        if let Status::Failed(error) = self.outputs.bridge.status().get() {
            let rule = error.flow().and_then(|flow| self.compiler.rule(flow.cookie()));
            refusal = rule.map(|rule| (rule.policy, error.to_string()));
        }
        let has_address = |name: &_| !self.services.addresses(name).is_empty();
        let warnings =
            dns::missing_resolvers(&self.settings.resolvers, has_address, self.compiler.cluster());
        let reports = self.faults.take_reports(&self.compiler, refusal, warnings).into_iter();
        for report in
            reports.chain(self.nodes.reports.drain(..)).chain(self.services.reports.drain(..))
        {
            let _ = self.outputs.reports.send(report);
        }
    }
}
