//! The loop that joins a watch to a backend.
//!
//! Each round takes what has arrived, compiles it, and gives the backend one delta. The cluster's changes are held back
//! while any resource is being listed, so the engine never has a part of the cluster, and what is in force stays.

use std::mem::{replace, take};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tenantflow_cluster::{Change, Diagnostic, Kind};
use tenantflow_kube::{Event, Faults, Report, Reporter, Watch};
use tenantflow_ovs_backend::Backend;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::handle::Call;
use crate::new_pods::NewPods;
use crate::{Engine, Handle, Health, InForce, NotInForce, Refused};

/// Keeps a [`Backend`] equal to what an [`Engine`] makes of a cluster, and tells owners of their objects' faults.
pub struct Driver<E, B> {
    engine: E,
    backend: B,
    watch: Watch,
    health: Arc<Health>,
    handle: Handle,
    inbox: mpsc::UnboundedReceiver<Call>,
    in_force: watch::Sender<InForce>,
    reports: mpsc::UnboundedSender<Report>,
    _reporter: JoinSet<()>,

    refused: Refused,
    faults: Faults,
    new_pods: NewPods,
    /// The changes that the engine has yet to get.
    held: Vec<Change>,
    /// The calls that have no answer yet.
    calls: Vec<Call>,
    is_synced: bool,
    /// Why the last call to the backend has failed, if it has.
    failure: Option<String>,
    /// The engine's diagnostics that have been logged.
    logged: Vec<Diagnostic>,
}

impl<E: Engine, B: Backend<State = E::State, Delta = E::Delta>> Driver<E, B> {
    /// Starts to watch with the reporter's client. Nothing is put in force before [`run`](Self::run).
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(reporter: Reporter, engine: E, backend: B, health: Arc<Health>) -> Self {
        let watch = Watch::new(&reporter.client);
        let (calls, inbox) = mpsc::unbounded_channel();
        let (reports, to_report) = mpsc::unbounded_channel();
        let (in_force, heard) = watch::channel(InForce::default());
        Self {
            handle: Handle { calls, barrier: watch.barrier(), in_force: heard },
            new_pods: NewPods::new(watch.barrier()),
            _reporter: JoinSet::from_iter([reporter.run(to_report)]),
            engine,
            backend,
            watch,
            health,
            inbox,
            in_force,
            reports,
            refused: Refused::default(),
            faults: Faults::default(),
            held: Vec::new(),
            calls: Vec::new(),
            is_synced: false,
            failure: None,
            logged: Vec::new(),
        }
    }

    /// A way to reach it while it runs.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Runs until it is dropped, which leaves the last state in force. It outlasts any outage of either side.
    pub async fn run(mut self) {
        let mut seconds = interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut is_tick = false;
            let events = tokio::select! {
                events = self.watch.events() => events,
                _ = self.inbox.recv_many(&mut self.calls, usize::MAX) => self.watch.take_events(),
                () = self.new_pods.passed() => self.watch.take_events(),
                () = self.engine.changed() => Vec::new(),
                _ = seconds.tick() => {
                    is_tick = true;
                    Vec::new()
                }
            };
            let start = Instant::now();
            self.hold(events);
            // The first state has pods that have passed no barrier, so no watch may be broken.
            if self.is_synced || self.watch.check_current().is_ok() {
                let delta = self.compile();
                self.install(&delta, is_tick, start).await;
                self.engine.applied();
            }
            let readiness = self.readiness();
            self.answer_calls(&readiness);
            self.report(readiness, is_tick);
        }
    }

    fn hold(&mut self, events: Vec<Event>) {
        for mut event in events {
            self.faults.note(&event);
            self.held.append(&mut event.changes);
        }
        for call in &mut self.calls {
            let put = call.changes.iter().filter_map(|change| {
                if let Change::Put(object) = change { Some(object.key()) } else { None }
            });
            call.needs.extend(put);
            self.held.append(&mut call.changes);
        }
    }

    fn compile(&mut self) -> E::Delta {
        let mut changes = match (self.watch.is_listed(), self.is_synced) {
            (true, true) => self.new_pods.sift(take(&mut self.held), &self.engine),
            (true, false) => take(&mut self.held),
            (false, _) => Vec::new(),
        };
        changes.push(Change::Now(Some(SystemTime::now())));
        self.refused.apply(&mut self.engine, changes, &mut self.faults)
    }

    /// After a failure, an empty delta each second asks whether the backend has recovered.
    async fn install(&mut self, delta: &E::Delta, is_tick: bool, start: Instant) {
        let outcome = if !replace(&mut self.is_synced, true) {
            self.backend.sync(&self.engine.state()).await
        } else if *delta != E::Delta::default() || is_tick && self.failure.is_some() {
            self.backend.update(delta).await
        } else {
            return;
        };
        self.health.count(outcome.as_ref().ok(), start.elapsed());
        self.failure = outcome.err().map(|error| error.to_string());
    }

    fn readiness(&self) -> Result<(), String> {
        self.watch.check_current()?;
        let fault = self.failure.clone().or_else(|| self.backend.fault());
        fault.or_else(|| self.engine.fault()).map_or(Ok(()), Err)
    }

    fn answer_calls(&mut self, readiness: &Result<(), String>) {
        for call in take(&mut self.calls) {
            let outcome = readiness.clone().and_then(|()| {
                call.needs.iter().try_for_each(|key| {
                    let namespace = key.namespace.as_deref().filter(|_| key.kind == Kind::Pod);
                    match namespace.and_then(|namespace| self.refused.policy_in(namespace)) {
                        Some(policy) => Err(format!("{policy} is past a limit, and not in force")),
                        None if self.refused.has(key) => Err(format!("{key} is past a limit")),
                        None => self
                            .engine
                            .cluster()
                            .get(key)
                            .map(drop)
                            .ok_or_else(|| format!("there is no {key}")),
                    }
                })
            });
            match outcome {
                Err(_) if Instant::now() < call.deadline => self.calls.push(call),
                outcome => drop(call.reply.send(outcome.map_err(NotInForce))),
            }
        }
    }

    fn report(&mut self, readiness: Result<(), String>, is_tick: bool) {
        let policies = Kind::ALL.into_iter().filter(|kind| kind.is_policy() && readiness.is_ok());
        let revisions = policies.map(|kind| (kind, self.watch.revision(kind))).collect();
        // Before all is listed, a policy may only seem to lack what it refers to.
        let is_due = is_tick || revisions != self.in_force.borrow().revisions;
        if is_due && self.is_synced && self.watch.is_listed() {
            self.report_faults();
        }
        if is_due {
            let in_force =
                InForce { revisions, faults: self.faults.out_of_force(self.engine.cluster()) };
            self.in_force.send_if_modified(|old| replace(old, in_force) != *old);
            self.health.count_objects(self.engine.cluster(), &self.faults);
        }
        self.health.set(readiness);
    }

    fn report_faults(&mut self) {
        let logged = replace(&mut self.logged, self.engine.diagnostics());
        for fault in self.logged.iter().filter(|fault| !logged.contains(fault)) {
            tracing::warn!("{fault}");
        }
        let cluster = self.engine.cluster();
        let writers = if E::IS_PER_NODE { cluster.nodes().count() } else { 0 };
        for report in self.faults.take_reports(cluster, self.logged.clone(), writers) {
            let _ = self.reports.send(report);
        }
    }
}
