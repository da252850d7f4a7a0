//! The task that holds the wanted table, and brings the bridge back to it whatever happens.
//!
//! A delta is sent as it is only while the bridge is known to have the table before it. After any
//! failure, lost connection or change by someone else, the task reads the bridge and sends the
//! difference instead. It retries with growing delays until the table is in force. Meanwhile it
//! keeps the last table that the switch accepted on the bridge.

use std::time::Duration;

use tenantflow_openflow::{Delta, FlowTable};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::command::{Call, Command};
use super::session::Session;
use super::timeouts::Timeouts;
use super::tracker::Tracker;
use super::{Error, Options, Status};
use crate::Applied;
use crate::retry::Backoff;

/// After this long without a failure, the next one is retried with the shortest delay again.
const QUIET_PERIOD: Duration = Duration::from_secs(5);

pub(super) struct Reconciler {
    options: Options,
    status: watch::Sender<Status>,
    session: Option<Session>,
    tracker: watch::Sender<Option<Tracker>>,
    /// The last table given, with `blocks` in it.
    wanted: Option<FlowTable>,
    timeouts: Timeouts,
    /// The flows that stop floods of fragments.
    blocks: FlowTable,
    /// While `wanted` is not in force, the last table that was.
    accepted: Option<FlowTable>,
    /// Whether any table has been in force. Until then the bridge may be someone else's.
    established: bool,
    backoff: Backoff,
    /// When to reconcile unasked. It is `None` only while `wanted` is in force, or is `None` too.
    due: Option<Instant>,
    last_failure: Instant,
}

impl Reconciler {
    pub fn new(
        options: Options,
        status: watch::Sender<Status>,
        tracker: watch::Sender<Option<Tracker>>,
    ) -> Self {
        Self {
            options,
            status,
            session: None,
            tracker,
            wanted: None,
            timeouts: Timeouts::default(),
            blocks: FlowTable::default(),
            accepted: None,
            established: false,
            backoff: Backoff::default(),
            due: None,
            last_failure: Instant::now(),
        }
    }

    pub async fn run(mut self, mut calls: mpsc::UnboundedReceiver<Call>) {
        loop {
            tokio::select! {
                call = calls.recv() => {
                    let Some((command, reply)) = call else { return };
                    // The caller may have stopped waiting.
                    let _ = reply.send(self.execute(command).await);
                }
                woken = self.wait() => self.maintain(woken).await,
            }
        }
    }

    async fn execute(&mut self, command: Command) -> Result<Applied, Error> {
        match command {
            Command::Sync(mut table) => {
                table.apply(&FlowTable::default().delta_to(&self.blocks));
                self.timeouts.give(table.unordered());
                let old = self.wanted.replace(table).filter(|_| self.established);
                self.accepted = self.accepted.take().or(old);
                self.reconcile().await
            }
            Command::Update(delta) => self.update(&delta).await,
            Command::Block(blocks) => {
                let delta = self.blocks.delta_to(&blocks);
                self.blocks = blocks;
                self.update(&delta).await
            }
            Command::Revalidate => {
                if let Some(session) = &mut self.session
                    && let Err(error) = session.start_revalidation().await
                {
                    self.fail(&error);
                }
                Ok(Applied::default())
            }
        }
    }

    async fn update(&mut self, delta: &Delta) -> Result<Applied, Error> {
        let wanted = self.wanted.as_mut().ok_or(Error::NoTable)?;
        self.timeouts.give(delta.add.iter());
        let mut sent = None;
        if let Some(session) = self.session.as_mut().filter(|_| self.due.is_none())
            && session.can_send(delta, wanted).await
        {
            let report = |status| drop(self.status.send_replace(status));
            sent = Some(session.send_delta(delta, report).await);
        }
        // If someone interfered meanwhile, the delta may have been made to another table than ours.
        let is_stale = self.session.as_mut().is_none_or(Session::is_stale);
        if self.established && self.accepted.is_none() && !matches!(sent, Some(Ok(_))) {
            self.accepted = Some(wanted.clone());
        }
        wanted.apply(delta);
        match sent {
            Some(Ok(applied)) if is_stale => self.reconcile().await.map(|_| applied),
            Some(Ok(applied)) => self.conclude(applied),
            // The switch may have restarted just now, and be there for a new connection.
            Some(Err(Error::Lost(..))) => {
                self.session = None;
                self.reconcile().await
            }
            Some(Err(error)) => {
                self.fail(&error);
                Err(error)
            }
            None => self.reconcile().await,
        }
    }

    /// Returns when there is something to do unasked. This can be cancelled at no loss.
    async fn wait(&mut self) -> Result<(), Error> {
        match (self.due, &mut self.session) {
            (Some(due), _) => tokio::time::sleep_until(due).await,
            (None, Some(session)) => session.watch().await?,
            (None, None) => std::future::pending().await,
        }
        Ok(())
    }

    async fn maintain(&mut self, woken: Result<(), Error>) {
        let result = match (woken, &mut self.session) {
            (Err(error), _) => Err(error),
            (Ok(()), Some(session)) if self.due.is_none() => {
                if session.is_stale() {
                    self.status.send_replace(Status::Reading);
                    // Waiting lets a burst end, and keeps a fight with another owner slow.
                    return self.schedule();
                }
                session.probe().await
            }
            (Ok(()), _) => return self.repair().await,
        };
        if let Err(error) = result {
            self.fail(&error);
        }
    }

    async fn repair(&mut self) {
        let started = Instant::now();
        match self.reconcile().await {
            Ok(Applied { written: 0, deleted: 0, .. }) => {}
            Ok(Applied { written, deleted, .. }) => {
                tracing::info!(written, deleted, "repaired the flows")
            }
            // A large table that is refused again and again must not keep the switch busy.
            Err(error) if !error.is_fatal() => {
                self.due = self.due.map(|due| due + 4 * started.elapsed());
            }
            Err(_) => {}
        }
    }

    #[tracing::instrument(level = "debug", skip_all, fields(remote = %self.options.remote))]
    async fn reconcile(&mut self) -> Result<Applied, Error> {
        let was_connected = self.session.is_some();
        let mut result = self.attempt().await;
        if was_connected && matches!(result, Err(Error::Lost(..))) {
            self.session = None;
            result = self.attempt().await;
        }
        let applied = result.inspect_err(|error| self.fail(error))?;
        self.conclude(applied)
    }

    async fn attempt(&mut self) -> Result<Applied, Error> {
        let wanted = self.wanted.as_ref().ok_or(Error::NoTable)?;
        let session = match &mut self.session {
            Some(session) => session,
            empty => empty.insert(Session::open(&self.options, self.tracker.clone()).await?),
        };
        // While we retry, the status keeps showing the failure and not our progress.
        let report = |status| {
            self.status.send_if_modified(|shown| {
                let failing = matches!(shown, Status::Failed(_));
                if !failing {
                    *shown = status;
                }
                !failing
            });
        };
        let held = self.established.then(|| self.accepted.as_ref().unwrap_or(wanted));
        let result = session.reconcile(wanted, held, &self.timeouts, report).await;
        // A restarted switch is better off with the old table than with none.
        if let (Err(error), Some(accepted)) = (&result, &self.accepted)
            && !error.is_fatal()
            && let Err(fatal) = session.reconcile(accepted, held, &self.timeouts, drop).await
            && fatal.is_fatal()
        {
            return Err(fatal);
        }
        result
    }

    /// The wanted table is on the bridge. That is success unless the bridge is not prepared.
    fn conclude(&mut self, applied: Applied) -> Result<Applied, Error> {
        self.established = true;
        self.accepted = None;
        self.timeouts.sent();
        if let Some(error) = self.session.as_ref().and_then(Session::fault) {
            self.fail(&error);
            return Err(error);
        }
        self.due = None;
        self.status.send_if_modified(|shown| {
            !matches!(std::mem::replace(shown, Status::InForce), Status::InForce)
        });
        Ok(applied)
    }

    fn fail(&mut self, error: &Error) {
        if error.is_fatal() {
            self.session = None;
            self.tracker.send_replace(None);
        }
        let text = error.to_string();
        if !matches!(&*self.status.borrow(), Status::Failed(last) if last.to_string() == text) {
            tracing::warn!(error = text, "the flows are not in force");
        }
        self.status.send_replace(Status::Failed(error.clone()));
        self.schedule();
    }

    fn schedule(&mut self) {
        if self.due.is_none() && self.last_failure.elapsed() > QUIET_PERIOD {
            self.backoff = Backoff::default();
        }
        self.last_failure = Instant::now();
        self.due = Some(self.last_failure + self.backoff.next());
    }
}
