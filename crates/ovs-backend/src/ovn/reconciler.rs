//! The task that holds the wanted plan, and outlives connections.
//!
//! A call is retried through lost servers and changes of leader until its time limit. Between
//! calls, the task follows the database and repairs our rows whenever they differ from the plan.

use std::time::Duration;

use tenantflow_compile::ovn::{Delta, Plan};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::session::Session;
use super::{Description, Edit, Error, Options, difference, state};
use crate::Applied;
use crate::retry::Backoff;

pub(super) type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub(super) enum Request {
    Describe(Reply<Description>),
    Compare(Plan, Reply<Vec<Edit>>),
    Sync(Plan, Reply<Applied>),
    Update(Delta, Reply<Applied>),
}

pub(super) struct Reconciler {
    options: Options,
    session: Option<Session>,
    has_connected: bool,
    wanted: Option<Plan>,
    /// When to hold the database against the plan unasked.
    due: Option<Instant>,
    backoff: Backoff,
}

impl Reconciler {
    pub fn new(options: Options) -> Self {
        let (session, wanted, due, backoff) = Default::default();
        Self { options, session, has_connected: false, wanted, due, backoff }
    }

    pub async fn run(mut self, mut requests: mpsc::UnboundedReceiver<Request>) {
        loop {
            let update = async {
                match &mut self.session {
                    Some(session) => session.next().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                request = requests.recv() => match request {
                    Some(request) => self.serve(request).await,
                    None => return,
                },
                () = sleep_until(self.due.unwrap_or_else(Instant::now)), if self.due.is_some() => {
                    self.repair().await;
                }
                update = update => {
                    self.session.take_if(|_| update.is_err());
                    if !matches!(update, Ok(false)) {
                        self.schedule();
                    }
                }
            }
        }
    }

    async fn serve(&mut self, request: Request) {
        // A caller that has gone needs no answer.
        match request {
            Request::Describe(reply) => {
                let describe =
                    async |this: &mut Self| Ok(this.connect().await?.read().await?.describe());
                drop(reply.send(self.retry(describe).await));
            }
            Request::Compare(plan, reply) => {
                drop(reply.send(self.retry(async move |this| this.compare(&plan).await).await));
            }
            Request::Sync(plan, reply) => {
                self.wanted = Some(plan);
                drop(reply.send(self.converge(true).await));
            }
            Request::Update(delta, reply) => {
                if let Some(plan) = &mut self.wanted {
                    plan.apply(&delta);
                }
                drop(reply.send(self.converge(!delta.is_empty()).await));
            }
        }
        // The call may have failed, or taken in updates that it did not act on.
        self.backoff = Backoff::default();
        self.schedule();
    }

    fn schedule(&mut self) {
        if self.wanted.is_some() && self.due.is_none() {
            self.due = Some(Instant::now() + self.backoff.next());
        }
    }

    /// Repairs come the more rarely the longer they keep being needed.
    async fn repair(&mut self) {
        self.due = None;
        match self.reconcile().await {
            Ok(applied) if applied == Applied::default() => {
                self.backoff = Backoff::default();
                return;
            }
            Ok(applied) => tracing::info!(?applied, "brought the northbound database up to date"),
            Err(error) => {
                tracing::warn!(%error, "the plan is not in force");
                self.session.take_if(|_| error.is_lost_server());
            }
        }
        self.schedule();
    }

    async fn connect(&mut self) -> Result<&mut Session, Error> {
        let session = match self.session.take() {
            Some(session) => session,
            None => Session::open(&self.options).await?,
        };
        self.has_connected = true;
        Ok(self.session.insert(session))
    }

    async fn reconcile(&mut self) -> Result<Applied, Error> {
        self.connect().await?;
        let (session, plan) =
            self.session.as_mut().zip(self.wanted.as_ref()).ok_or(Error::NotSynced)?;
        session.reconcile(plan, self.options.wait.is_some()).await
    }

    async fn compare(&mut self, plan: &Plan) -> Result<Vec<Edit>, Error> {
        let replica = self.connect().await?.read().await?;
        state::read(replica)?;
        Ok(difference::compare(plan, replica)?.edits)
    }

    /// Puts the wanted plan in force for a caller.
    async fn converge(&mut self, has_changed: bool) -> Result<Applied, Error> {
        if let Some(session) = self.session.as_mut().filter(|_| has_changed) {
            session.require_confirmation();
        }
        let mut applied = self.retry(async |this| this.reconcile().await).await?;
        let bypasses = match (&self.session, &self.wanted) {
            (Some(session), Some(plan)) if !self.options.accepts_bypasses => {
                session.check_bypasses(plan)
            }
            _ => Ok(()),
        };
        if let Some(limit) = self.options.wait {
            let mut number = None;
            let wait = self
                .retry(async move |this| this.connect().await?.await_chassis(&mut number).await);
            applied.lagging = !matches!(timeout(limit, wait).await, Ok(Ok(())));
        }
        bypasses.map(|()| applied)
    }

    /// Repeats an attempt while its error may pass, until the time limit after its first failure.
    async fn retry<T>(
        &mut self,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let patience = self.options.timeout.min(Duration::from_secs(86_400));
        let mut backoff = Backoff::default();
        let mut deadline = None;
        loop {
            let error = match attempt(self).await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error,
            };
            self.session.take_if(|_| error.is_lost_server());
            // A lone server that was never there is a mistake in the address.
            let is_absent = error.is_unreachable() && !self.has_connected;
            let may_pass = error.is_lost_server() || matches!(error, Error::Contended);
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + patience);
            if !may_pass || is_absent || Instant::now() >= deadline {
                return Err(error);
            }
            tracing::debug!(%error, "trying again");
            sleep_until(deadline.min(Instant::now() + backoff.next())).await;
        }
    }
}
