//! The task that holds the wanted plan, and outlives connections.

use std::time::Duration;

use tenantflow_compile::ovn::{Delta, Plan};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::session::Session;
use super::{Description, Edit, Error, Options, difference, state};
use crate::backoff::Backoff;
use crate::{Applied, ovsdb};

pub(super) type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub(super) enum Request {
    Describe(Reply<Description>),
    Compare(Plan, Reply<Vec<Edit>>),
    Sync(Plan, Reply<Applied>),
    Update(Delta, Reply<Applied>),
}

pub(super) struct Keeper {
    options: Options,
    session: Option<Session>,
    has_connected: bool,
    wanted: Option<Plan>,
    /// When to hold the database against the plan unasked.
    due: Option<Instant>,
    backoff: Backoff,
}

/// The retries of one call.
#[derive(Default)]
struct Tries {
    backoff: Backoff,
    deadline: Option<Instant>,
}

impl Keeper {
    pub fn new(options: Options) -> Self {
        let (session, wanted, due, backoff) = Default::default();
        Self { options, session, has_connected: false, wanted, due, backoff }
    }

    pub async fn run(mut self, mut requests: mpsc::UnboundedReceiver<Request>) {
        loop {
            let news = async {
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
                news = news => {
                    self.session.take_if(|_| news.is_err());
                    if !matches!(news, Ok(false)) {
                        self.schedule();
                    }
                }
            }
        }
    }

    async fn serve(&mut self, request: Request) {
        // A caller that has gone needs no answer.
        match request {
            Request::Describe(reply) => drop(reply.send(self.read(|it| Ok(it.describe())).await)),
            Request::Compare(plan, reply) => {
                let edits =
                    self.read(|it| state::read(it).and(difference::compare(&plan, it))).await;
                drop(reply.send(edits.map(|it| it.edits)));
            }
            Request::Sync(plan, reply) => {
                self.wanted = Some(plan);
                self.session.iter_mut().for_each(Session::doubt);
                drop(reply.send(self.converge().await));
            }
            Request::Update(delta, reply) => {
                self.wanted.iter_mut().for_each(|plan| plan.apply(&delta));
                self.session.iter_mut().filter(|_| !delta.is_empty()).for_each(Session::doubt);
                drop(reply.send(self.converge().await));
            }
        }
        // The call may have failed, or taken in news that it did not act on.
        self.backoff.reset();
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
            Ok(applied) if applied == Applied::default() => return self.backoff.reset(),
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

    async fn read<T>(
        &mut self,
        look: impl Fn(&super::replica::Replica) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut tries = Tries::default();
        loop {
            match async { look(self.connect().await?.read().await?) }.await {
                Ok(found) => return Ok(found),
                Err(error) => self.pause(error, &mut tries).await?,
            }
        }
    }

    async fn converge(&mut self) -> Result<Applied, Error> {
        let mut tries = Tries::default();
        let mut applied = loop {
            match self.reconcile().await {
                Ok(applied) => break applied,
                Err(error) => self.pause(error, &mut tries).await?,
            }
        };
        let bypasses = match (&self.session, &self.wanted) {
            (Some(session), Some(plan)) if !self.options.accepts_bypasses => {
                session.check_bypasses(plan)
            }
            _ => Ok(()),
        };
        if let Some(limit) = self.options.wait {
            applied.lagging = !matches!(timeout(limit, self.await_chassis()).await, Ok(Ok(())));
        }
        bypasses.map(|()| applied)
    }

    async fn await_chassis(&mut self) -> Result<(), Error> {
        let (mut tries, mut number) = (Tries::default(), None);
        while let Err(error) =
            async { self.connect().await?.await_chassis(&mut number).await }.await
        {
            self.pause(error, &mut tries).await?;
        }
        Ok(())
    }

    /// Waits before the next try, or returns the error if there is to be none.
    async fn pause(&mut self, error: Error, tries: &mut Tries) -> Result<(), Error> {
        self.session.take_if(|_| error.is_lost_server());
        // A lone server that was never there is a mistake in the address.
        let is_absent = matches!(&error, Error::Database(it) if matches!(**it, ovsdb::Error::Connect(_) | ovsdb::Error::Timeout { .. }));
        let may_pass = error.is_lost_server() || matches!(error, Error::Contended);
        let patience = self.options.timeout.min(Duration::from_secs(86_400));
        let deadline = *tries.deadline.get_or_insert_with(|| Instant::now() + patience);
        if !may_pass || is_absent && !self.has_connected || Instant::now() >= deadline {
            return Err(error);
        }
        tracing::debug!(%error, "trying again");
        sleep(tries.backoff.next().min(deadline - Instant::now())).await;
        Ok(())
    }
}
