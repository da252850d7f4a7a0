//! The agent's one owner of state. It turns each batch of inputs into one bundle of flows.

mod calls;
mod standby;

use std::collections::BTreeSet;
use std::mem::take;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use tenantflow::backend::{Backend, Bridge, Status, ovsdb};
use tenantflow::compile::flow::Delta;
use tenantflow::compile::{Change, Compiler, Config, PodZone};
use tenantflow::model::{Cidr, Cluster, Family};
use tokio::sync::{mpsc, oneshot, watch};

use super::cluster::{Listener, Objects};
use super::conntrack::{Connection, Conntrack, Tracked};
use super::dns::{self, Answers};
use super::flows::{Part, Parts};
use super::health::Health;
use super::host::{self, Routing, Virtual};
use super::pipeline::{LocalPod, Pipeline, Routed};
use super::pods::Pods;
use super::provider::{self, Provider};
use super::refused::Refused;
use super::sandboxes::Sandboxes;
use super::settings::{Resolver, Settings};
use super::translations::Translations;
use super::{Input, socket};
use crate::api::Report;
use crate::protocol::Request;

/// The most inputs in one bundle.
pub const BATCH: usize = 256;

/// What the node acts through.
pub struct Links {
    pub bridge: Bridge,
    pub conntrack: Conntrack,
    pub routes: watch::Sender<Option<Routing>>,
    /// The Node's UID, while its Lease is missing.
    pub unregistered: watch::Sender<Option<String>>,
    pub reports: mpsc::UnboundedSender<Report>,
    pub health: Arc<Health>,
    pub sandboxes: Sandboxes,
}

/// What is due once a batch is in force.
#[derive(Default)]
struct Afterwards {
    held_answers: Vec<oneshot::Sender<()>>,
    freed_addresses: Vec<IpAddr>,
    /// Those that may lead to an endpoint that has gone.
    connections: Vec<Connection>,
    stops: bool,
}

pub struct Node {
    settings: Settings,
    links: Links,
    compiler: Compiler,
    refused: Refused,
    objects: Objects,
    pods: Pods,
    answers: Answers,
    provider: Provider,
    translations: Translations,
    ports: Option<ovsdb::Bridge>,
    /// The pods' MTU, once the host is set up.
    host: Result<u32, String>,
    /// What `parts` were made for. `None` until the bridge has been given a table.
    pipeline: Option<Pipeline>,
    /// Whether the bridge has missed a delta, so that it needs the whole table.
    is_behind: bool,
    admitted: Vec<LocalPod>,
    zones: Vec<PodZone>,
    routed: Routed,
    service_ranges: Vec<Cidr>,
    /// Those whose flows are out of date.
    listeners: BTreeSet<Listener>,
    parts: Parts,
    /// The calls that have no answer yet, and since when.
    calls: Vec<(Request, socket::Reply, Instant)>,
}

impl Node {
    pub fn new(
        settings: Settings,
        config: Config,
        state: &Path,
        links: Links,
        presences: watch::Sender<provider::Presences>,
    ) -> Result<Self> {
        Ok(Self {
            compiler: Compiler::new(Cluster::default(), config)?,
            objects: Objects::new(&settings),
            answers: Answers::new(
                state,
                Duration::from_secs(settings.dns_grace.into()),
                &settings.cluster_domain,
            ),
            refused: Refused::default(),
            pods: Pods::default(),
            provider: Provider::load(state, presences),
            translations: Translations::default(),
            routed: Routed::default(),
            service_ranges: Vec::new(),
            ports: None,
            host: Err("the bridge is not set up yet".to_owned()),
            pipeline: None,
            is_behind: true,
            admitted: Vec::new(),
            zones: Vec::new(),
            listeners: BTreeSet::new(),
            parts: Parts::default(),
            calls: Vec::new(),
            settings,
            links,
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
            }
            let (start, mut afterwards) = (Instant::now(), Afterwards::default());
            let changes =
                Vec::from_iter(batch.into_iter().flat_map(|it| self.take(it, &mut afterwards)));
            let delta = self.compile(changes);
            self.install(delta, start).await;

            drop(afterwards.held_answers);
            afterwards
                .freed_addresses
                .into_iter()
                .for_each(|it| self.links.conntrack.forget_pod(it));
            if !self.is_behind {
                self.flush_stale(afterwards.connections);
                self.provider.follow(&self.compiler, self.objects.watched.currency().is_err());
                self.translations
                    .due(&self.compiler)
                    .into_iter()
                    .for_each(|it| self.links.conntrack.list_translated(it));
            }
            let readiness = self.readiness();
            let uid = self.objects.nodes.unregistered().filter(|_| readiness.is_ok());
            self.links.unregistered.send_replace(uid.map(str::to_owned));
            let (sandboxes, ports) = (&self.links.sandboxes, self.ports.as_ref());
            if !self.is_behind || self.pipeline.is_none() {
                sandboxes.follow(ports);
            }
            self.links.health.set(readiness.and_then(|()| sandboxes.readiness(ports)));
            self.answer_calls();
            if afterwards.stops {
                return;
            }
        }
    }

    /// Returns the changes for the compiler.
    fn take(&mut self, input: Input, afterwards: &mut Afterwards) -> Vec<Change> {
        match input {
            Input::Cluster(resource, event) => return self.objects.take(resource, event),
            Input::Ports(bridge) => {
                afterwards.freed_addresses.extend(self.pods.set_ports(&bridge));
                self.ports = Some(bridge);
                self.provider.touch();
            }
            Input::Host(outcome) => self.host = outcome,
            Input::ApiServer(addresses) => self.objects.api_server = addresses,
            Input::Backend => {}
            Input::Gateway(neighbor) => self.provider.learn(neighbor),
            Input::Stop => afterwards.stops = true,
            Input::Answers(replies, held) => {
                let replies = replies.iter();
                let placed = replies
                    .filter_map(|reply| Some((self.pods.namespace_at(&reply.client)?, reply)));
                self.answers.learn(placed, &self.compiler, SystemTime::now());
                afterwards.held_answers.push(held);
            }
            Input::Open(open) => self.answers.forget_closed(&open),
            Input::Tracked(tracked) => self.sweep(tracked, afterwards),
            Input::Translated(network, all) => {
                let stale = all.into_iter().filter(|&it| {
                    !self.is_behind && self.translations.is_stale(network, it, &self.compiler)
                });
                stale.for_each(|it| self.links.conntrack.forget_translation(network, it));
            }
            Input::Call(request, reply) => self.calls.push((request, reply, Instant::now())),
        }
        Vec::new()
    }

    fn compile(&mut self, mut changes: Vec<Change>) -> Delta {
        let nodes = self.objects.take_node_changes();
        if !nodes.is_empty() {
            self.provider.touch();
        }
        changes.extend(nodes);
        changes.extend(self.provider.take_change(
            &self.settings,
            &self.objects.nodes,
            &self.service_ranges,
            self.ports.as_ref(),
        ));
        changes.extend(self.answers.take_changes(SystemTime::now()));
        changes.push(Change::Now(Some(SystemTime::now())));
        changes.extend(self.pods.attachments(&self.compiler, &self.objects));
        let (update, again) = self.refused.apply(&mut self.compiler, changes);
        self.objects.refuse(again.iter(), update.refused);
        let mut delta = update.delta;
        // In the same bundle as a new rule, or it would cut connections that it allows.
        if self.answers.follow_rules(&self.compiler, SystemTime::now()) {
            delta.append(self.compiler.apply(self.answers.take_changes(SystemTime::now())).delta);
        }
        delta
    }

    /// Finds the connections of pods that have gone, which a flush has missed or which went while no
    /// agent was running.
    fn sweep(&self, Tracked { addresses, connections }: Tracked, afterwards: &mut Afterwards) {
        let Ok(own) = self.objects.nodes.own() else { return };
        let is_pods = |&it: &IpAddr| own.overlaps(it.into()) && own.gateways().all(|own| own != it);
        let free = addresses.into_iter().filter(|it| is_pods(it) && !self.pods.has(it));
        afterwards.freed_addresses.extend(free);
        afterwards.connections = connections;
    }

    /// Call it once the flows are in force, or a client's next packet would get the old endpoint again.
    fn flush_stale(&mut self, mut connections: Vec<Connection>) {
        if !connections.is_empty() {
            self.objects.services.keep_stale(&mut connections, &self.objects.nodes);
        }
        connections.into_iter().for_each(|stale| self.links.conntrack.forget_connection(stale));
        if self.objects.services.take_lost_endpoints() {
            self.links.conntrack.list_tracked();
        }
    }

    /// Brings the Services up to date, and gives the host its routes. Returns whether the nodes have
    /// changed, and whether the Services' ranges have.
    fn follow_cluster(&mut self) -> (bool, bool) {
        let (Objects { nodes, services, .. }, topology) =
            (&mut self.objects, self.compiler.topology());
        let old = std::mem::replace(&mut self.routed, Routed::of(topology));
        let nodes_changed = nodes.take_changed() | (old != self.routed);
        if nodes_changed {
            services.touch_nodes();
            let hairpins = Family::ALL.map(|family| Virtual::Hairpin.address(family).into());
            let ranges = nodes.ranges().chain(self.routed.pools.iter().copied()).chain(hairpins);
            services.set_reserved(ranges.chain(self.routed.published.iter().copied()).collect());
        }
        self.listeners.append(&mut services.settle(self.compiler.cluster(), nodes));
        let ranges_changed = services.take_changed_ranges();
        if ranges_changed {
            self.service_ranges = services.ranges();
            self.provider.touch();
        }
        if nodes_changed || ranges_changed {
            let routing = nodes.routing(&[&self.service_ranges[..], &self.routed.pools].concat());
            self.links.routes.send_if_modified(|old| std::mem::replace(old, routing) != *old);
        }
        (nodes_changed, ranges_changed)
    }

    /// Adds the agent's own flows to the stage's delta, and puts all in force together.
    async fn install(&mut self, mut delta: Delta, start: Instant) {
        // A table made from a part of the cluster would open some connections and break others.
        if !self.objects.watched.is_listed() {
            self.is_behind = true;
            return;
        }
        let (nodes_changed, ranges_changed) = self.follow_cluster();
        if ranges_changed {
            // The provider stage keeps those ranges from routers.
            delta.append(self.compile(Vec::new()));
        }
        let (is_first, fresh) = (self.pipeline.is_none(), self.plan().ok());
        let is_new = fresh.is_some() && fresh != self.pipeline;
        let Some(pipeline) = fresh.or(self.pipeline.take()) else { return };

        let admitted = self.pods.admitted(&self.compiler, &self.objects);
        if is_new {
            self.parts.set(Part::Frame, pipeline.frame(), &mut delta);
        }
        if is_new || nodes_changed {
            self.parts.set(
                Part::Nodes,
                pipeline.nodes(self.objects.nodes.named(), &self.routed),
                &mut delta,
            );
        }
        let zones = self.compiler.pod_zones();
        if is_new || admitted != self.admitted || zones != self.zones {
            self.parts.set(Part::Pods, pipeline.pods(&admitted, &zones), &mut delta);
        }
        if is_new || ranges_changed {
            let flows = pipeline.service_ranges(&self.service_ranges);
            self.parts.set(Part::ServiceRanges, flows, &mut delta);
        }
        for listener in take(&mut self.listeners) {
            let flows = pipeline.listener(listener, &self.objects.services.claims(listener));
            self.parts.set(Part::Listener(listener), flows, &mut delta);
        }
        for (address, is_current) in self.answers.take_addresses() {
            self.parts.set(Part::Answer(address), pipeline.answer(address, is_current), &mut delta);
        }
        (self.pipeline, self.admitted, self.zones) = (Some(pipeline), admitted, zones);

        if is_first {
            self.links.conntrack.list_tracked();
        }
        let outcome = if take(&mut self.is_behind) {
            let (mut table, mut own) = (self.compiler.flows().clone(), Delta::default());
            own.add.extend(self.parts.flows().cloned());
            table.apply(&own);
            self.links.bridge.sync(&table).await
        } else if delta.is_empty() {
            return;
        } else {
            self.links.bridge.update(&delta).await
        };
        // After an error, the backend goes on trying by itself.
        let health = &self.links.health;
        let Ok(applied) = outcome else {
            health.update_errors.inc();
            return;
        };
        health.flow_changes.inc_by((applied.written + applied.deleted) as u64);
        health.update_seconds.observe(start.elapsed().as_secs_f64());
        tracing::debug!(applied.written, applied.deleted, "the flows are in force");
    }

    fn plan(&self) -> Result<Pipeline, String> {
        let own = self.objects.nodes.own()?;
        let ofport = |name: &str| {
            let ofport = self.ports.as_ref().and_then(|bridge| bridge.ofport(name));
            ofport.ok_or_else(|| format!("the bridge has no working port {name}"))
        };
        let ports =
            ofport(host::PORT).and_then(|host| Ok((host, ofport(&self.settings.tunnel_name())?)));
        let (host, tunnel) = ports.map_err(|lack| self.host.clone().err().unwrap_or(lack))?;
        let resolvers = self.settings.resolvers.iter().flat_map(|resolver| match resolver {
            Resolver::Address(address) => vec![*address],
            Resolver::Service(name) => self.objects.services.addresses(name),
        });
        let is_userspace = self.ports.as_ref().is_some_and(ovsdb::Bridge::is_userspace);
        Ok(Pipeline::new(
            &self.settings,
            own.clone(),
            [host, tunnel],
            is_userspace,
            resolvers.collect(),
        ))
    }

    /// Whether the flows follow the cluster, or why not.
    fn readiness(&self) -> Result<(), String> {
        self.objects.watched.currency()?;
        self.plan()?;
        self.host.clone()?;
        match self.links.bridge.status().get() {
            Status::InForce => Ok(()),
            Status::Failed(error) => Err(error.to_string()),
            _ => Err("the flows are being installed".to_owned()),
        }
    }

    fn each_second(&mut self) {
        if self.answers.tend(SystemTime::now()) {
            self.links.conntrack.list_open();
        }
        let refusal = match self.links.bridge.status().get() {
            Status::Failed(error) => {
                let rule = error.flow().and_then(|flow| self.compiler.rule(flow.cookie()));
                rule.map(|rule| (rule.policy, error.to_string()))
            }
            _ => None,
        };
        let has_address = |name: &_| !self.objects.services.addresses(name).is_empty();
        let warnings =
            dns::missing_resolvers(&self.settings.resolvers, has_address, self.compiler.cluster());
        for report in self.objects.take_reports(&self.compiler, refusal, warnings) {
            let _ = self.links.reports.send(report);
        }
        if !self.is_behind {
            self.provider.report(&self.compiler);
        }
        let health = &self.links.health;
        for (gauge, count) in [
            (&health.objects, self.compiler.cluster().objects().len()),
            (&health.faulty_objects, self.objects.faulty()),
            (&health.pods, self.admitted.len()),
            (&health.flows, self.compiler.flows().len() + self.parts.len()),
            (&health.dns_addresses, self.answers.len()),
        ] {
            gauge.set(count as i64);
        }
    }
}
