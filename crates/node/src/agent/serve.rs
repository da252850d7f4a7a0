//! One spell of an agent's work: it lists the cluster, takes the node over, serves it, and stops.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tenantflow::backend::ovsdb::{Client, Vswitch};
use tenantflow::backend::{Bridge, Options, Remote};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::dns::{Learnt, Relay};
use super::handover::{self, Holder, Lock, Signals};
use super::health::{self, Health};
use super::node::{self, Links, Node};
use super::settings::Settings;
use super::{
    Inbox, Input, RETRY, conntrack, host, lease, pipeline, provider, responder, sandboxes, shaping,
    socket,
};
use crate::api::{self, Resource};
use crate::http;
use crate::protocol::SOCKET;

/// How long the last DNS answers and the last bundle may take, if the switch is stuck.
const LAST_WAIT: Duration = Duration::from_secs(20);

/// How long an agent that has taken the node from another may take to get ready.
const PROBATION: Duration = Duration::from_secs(120);

/// What lasts from one spell to the next.
pub struct Agent<'a> {
    pub settings: Settings,
    pub state: &'a Path,
    pub health: Arc<Health>,
    pub lock: Lock,
}

impl Agent<'_> {
    /// Returns on a signal, or when another agent has the node. The flows stay either way.
    pub async fn serve(&mut self, holder: Option<Holder>, signals: &mut Signals) -> Result<()> {
        let (settings, state, health) = (self.settings.clone(), self.state, self.health.clone());
        health.set(Err("the agent is starting".to_owned()));
        let client = api::client().await.context("cannot find the API server")?;
        let (inbox, mut inputs) = mpsc::channel(node::BATCH);
        let (routes, wanted_routes) = watch::channel(None);
        let (reports, to_report) = mpsc::unbounded_channel();
        let (unregistered, to_register) = watch::channel(None);
        let (presences, to_speak_for) = watch::channel(Default::default());

        let config = pipeline::config(&settings);
        let mut options = Options::new(Remote::management(&settings.bridge), &config);
        (options.tables, options.take_over) = (None, true);
        options.learned_tables.insert(pipeline::LEARNED_TABLE);
        options.nat_zones = Some(pipeline::SERVICE_ZONES);
        let vswitch = Vswitch::new(Client::new(Remote::database()));

        // These only read.
        let mut tasks = JoinSet::new();
        let _ = inbox.send(Input::ApiServer(api::addresses().await)).await;
        let barrier = Arc::new(api::Barrier::new(client.clone()));
        for resource in Resource::ALL {
            let namespace = (resource == Resource::Lease).then(|| settings.namespace.clone());
            tasks.spawn(barrier.watch(resource, namespace, inbox.clone()));
        }
        tasks.spawn(host::watch_ports(settings.bridge.clone(), vswitch.clone(), inbox.clone()));
        let bridge = Bridge::new(options.clone());
        let (mut status, backend) = (bridge.status(), inbox.clone());
        tasks.spawn(async move {
            while status.changed().await.is_some() && backend.send(Input::Backend).await.is_ok() {}
        });
        let conntrack = conntrack::Conntrack::new(options.clone(), inbox.clone());
        let (sandboxes, reconciler) = sandboxes::Sandboxes::new(state, vswitch.clone());
        let links = Links {
            bridge,
            conntrack,
            routes,
            unregistered,
            reports,
            health: health.clone(),
            sandboxes,
        };
        let mut node = Node::new(settings.clone(), config, state, links, presences)?;

        let has_predecessor = holder.is_some();
        let taken = tokio::select! {
            taken = self.take_over(holder, &mut node, &mut inputs, (&options, &inbox)) => taken?,
            ended = tasks.join_next() => bail!("a task has ended: {ended:?}"),
            _ = signals.next() => None,
        };
        let Some((relay, learnt)) = taken else { return Ok(()) };
        health.set(Err("the flows are being installed".to_owned()));
        health.has_node.store(true, Relaxed);
        node.answers().restore(learnt.answers);
        relay.resume(learnt.relay);

        // These need the lock.
        let (namespace, name) = (settings.namespace.clone(), settings.node.clone());
        tasks.spawn(lease::register(client.clone(), namespace, name, to_register));
        tasks.spawn(responder::respond(Bridge::new(options.clone())));
        tasks.spawn(api::report(client, "tenantflow-agent", settings.node.clone(), to_report));
        tasks.spawn(host::keep(settings.clone(), vswitch, wanted_routes, inbox.clone()));
        tasks.spawn(reconciler);
        tasks.spawn(shaping::keep(state.to_owned()));
        tasks.spawn(provider::speak(Bridge::new(options), to_speak_for, inbox.clone()));
        tasks.spawn(socket::serve(socket::bind(&state.join(SOCKET))?, barrier, inbox.clone()));
        tasks.spawn(health::serve(http::bind(settings.listen).await?, health.clone()));

        let (successor, relayed) = {
            let mut running = std::pin::pin!(node.run(&mut inputs));
            let successor = tokio::select! {
                successor = handover::await_end(&self.lock, settings.generation, signals) => successor,
                ended = tasks.join_next() => bail!("a task has ended: {ended:?}"),
                () = relay.ended() => bail!("the relay of DNS answers has ended"),
                cause = health.never_ready(PROBATION), if has_predecessor => {
                    bail!("leaving the node to the last agent, as this one is not ready: {cause}")
                }
                () = &mut running => bail!("the node has stopped"),
            };
            let stop = async {
                let saved = relay.stop().await;
                let _ = inbox.send(Input::Stop).await;
                saved
            };
            let stopped = tokio::time::timeout(LAST_WAIT, async { tokio::join!(stop, running).0 });
            (successor, stopped.await.unwrap_or_default())
        };
        let learnt = Learnt { answers: node.answers().save(), relay: relayed };
        self.health.has_node.store(false, Relaxed);
        drop((node, relay));
        tasks.shutdown().await;
        match successor {
            Some(successor) => {
                self.lock.hand_over(successor, &learnt).await?;
                tracing::info!("handed the node over");
            }
            None => learnt.save(state),
        }
        Ok(())
    }

    /// Follows the cluster until this agent has the lock. Returns `None` if a newer one has it.
    async fn take_over(
        &mut self,
        mut holder: Option<Holder>,
        node: &mut Node,
        inputs: &mut mpsc::Receiver<Input>,
        (options, inbox): (&Options, &Inbox),
    ) -> Result<Option<(Relay, Learnt)>> {
        while !self.lock.try_take()? {
            if holder.is_none() {
                holder = self.lock.holder().await;
            }
            if holder.as_ref().is_some_and(|holder| holder.supersedes(self.settings.generation)) {
                return Ok(None);
            }
            let preparedness = node.preparedness();
            if let Some(holder) = holder.take_if(|_| preparedness.is_ok()) {
                let relay = Relay::start(options.clone(), inbox.clone()).await?;
                match holder.replace(&mut self.lock).await {
                    Ok(learnt) => {
                        tracing::info!("took the node over");
                        return Ok(Some((relay, learnt)));
                    }
                    Err(error) => tracing::warn!("the other agent did not hand over: {error:#}"),
                }
            } else {
                // A holder that does not answer gives the node up only when its pod is deleted, and
                // a rolling update does that only once this one is ready.
                self.health.set(preparedness);
            }
            node.follow(inputs).await;
        }
        // An answer is learnt for the namespace of the port that it is for.
        let (relay, start) = (Relay::start(options.clone(), inbox.clone()).await?, Instant::now());
        while !node.knows_ports() && start.elapsed() < RETRY {
            node.follow(inputs).await;
        }
        Ok(Some((relay, Learnt::load(self.state))))
    }

    /// Returns when the node needs this agent again, with its holder if it has one.
    pub async fn rest(&mut self) -> Result<Option<Holder>> {
        tracing::info!("resting while another agent has the node");
        // Kubernetes deletes an old pod that is not ready, which could then not take the node back.
        let stay_ready = async {
            loop {
                self.health.set(Ok(()));
                tokio::time::sleep(RETRY).await;
            }
        };
        tokio::select! {
            holder = self.lock.rest() => holder,
            never = stay_ready => never,
        }
    }
}
