//! The task that holds the wanted plan, and outlives connections.
//!
//! A call is retried through lost servers and changes of leader until its time limit. Between
//! calls, the task follows the database and repairs our rows whenever they differ from the plan.

use std::time::Duration;

use tenantflow_compile::ovn::{Delta, Plan};
use tokio::sync::{mpsc, oneshot, watch};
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
    /// Why the last call or repair has failed, if it has.
    fault: watch::Sender<Option<String>>,
}

impl Reconciler {
    pub fn new(options: Options, fault: watch::Sender<Option<String>>) -> Self {
        let (session, wanted, due, backoff) = Default::default();
        Self { options, session, has_connected: false, wanted, due, backoff, fault }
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
                self.session.iter_mut().for_each(Session::expect_another_plan);
                drop(reply.send(self.converge(None).await));
            }
            Request::Update(delta, reply) => {
                let mutated = self.update(&delta).await;
                drop(reply.send(self.converge(mutated).await));
            }
        }
        // The call may have failed, or taken in updates that it did not act on.
        self.backoff = Backoff::default();
        self.schedule();
    }

    /// Changes the wanted plan. Returns what was written, if the database has that plan already.
    async fn update(&mut self, delta: &Delta) -> Option<Applied> {
        let plan = self.wanted.as_mut().filter(|_| !delta.is_empty())?;
        let is_in_step = self.session.as_mut().is_some_and(|session| session.is_in_step(plan));
        plan.apply(delta);
        let session = self.session.as_mut()?;
        let will_wait = self.options.wait.is_some();
        let outcome =
            if is_in_step { session.mutate(delta, plan, will_wait).await } else { Ok(None) };
        if let Ok(Some(applied)) = outcome {
            return Some(applied);
        }
        session.expect_another_plan();
        self.session.take_if(|_| outcome.is_err_and(|error| error.is_lost_server()));
        None
    }

    fn schedule(&mut self) {
        if self.wanted.is_some() && self.due.is_none() {
            self.due = Some(Instant::now() + self.backoff.next());
        }
    }

    /// Repairs come the more rarely the longer they keep being needed.
    async fn repair(&mut self) {
        self.due = None;
        let outcome = self.reconcile().await;
        let fault = outcome.as_ref().err().map(Error::to_string);
        self.fault.send_replace(fault.or_else(|| Some(self.check_bypasses().err()?.to_string())));
        match outcome {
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

    fn check_bypasses(&self) -> Result<(), Error> {
        match (&self.session, &self.wanted) {
            (Some(session), Some(plan)) if !self.options.accepts_bypasses => {
                session.check_bypasses(plan)
            }
            _ => Ok(()),
        }
    }

    /// Puts the wanted plan in force for a caller, unless `mutated` says that the database has it.
    async fn converge(&mut self, mutated: Option<Applied>) -> Result<Applied, Error> {
        let mut applied = match mutated {
            Some(applied) => applied,
            None => self.retry(async |this| this.reconcile().await).await?,
        };
        let bypasses = self.check_bypasses();
        self.fault.send_replace(bypasses.as_ref().err().map(Error::to_string));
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
