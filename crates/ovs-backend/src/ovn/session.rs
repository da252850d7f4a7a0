//! The connections to one northbound server, for as long as it is fit to serve.
//!
//! A cluster's member may answer from rows that are out of date, and a replaced leader may not know
//! it yet. So a session reports a new plan as in force only after the server has taken a write,
//! which shows that it is current.

use serde_json::Value;
use tenantflow_compile::ovn::{Delta, Plan};
use tokio::time::timeout;

use super::difference;
use super::in_step::InStep;
use super::replica::Replica;
use super::server::{NORTHBOUND, Server, raise_nb_cfg};
use super::{Error, Options, state, switches};
use crate::Applied;
use crate::ovsdb::{self, Monitor};

pub(super) struct Session {
    server: Server,
    monitor: Monitor,
    replica: Replica,
    /// Whether the server has been shown to be up to date since the plan was last given or changed.
    is_confirmed: bool,
    /// Is there while the database is known to have the plan, but for what the replica has as changed.
    in_step: Option<InStep>,
}

impl Session {
    #[tracing::instrument(name = "connect", level = "debug", skip_all)]
    pub async fn open(options: &Options) -> Result<Self, Error> {
        let server = Server::find(NORTHBOUND, &options.remotes, options.timeout).await?;
        let replica = Replica::new(&options.owner, server.client.get_schema(NORTHBOUND).await?);
        let monitor = server.client.monitor_cond(NORTHBOUND, replica.requests()).await?;
        tracing::debug!(remote = %server.remote, "following the northbound database");
        Ok(Self { server, monitor, replica, is_confirmed: false, in_step: None })
    }

    /// The database, with all that the server had before this call.
    pub async fn read(&mut self) -> Result<&Replica, Error> {
        for update in self.server.status.catch_up().await? {
            self.server.check(&update)?;
        }
        for update in self.monitor.catch_up().await? {
            self.replica.apply(update);
        }
        Ok(&self.replica)
    }

    /// Waits for an update, and returns whether it bears on a plan. Dropping the future loses none.
    pub async fn next(&mut self) -> Result<bool, Error> {
        tokio::select! {
            update = self.monitor.next() => Ok(self.replica.apply(update?)),
            update = self.server.status.next() => self.server.check(&update?).map(|()| false),
        }
    }

    /// Has the next [`Self::reconcile`] compare all rows, and make sure that the server is up to date.
    pub fn expect_another_plan(&mut self) {
        self.is_confirmed = false;
        self.in_step = None;
    }

    /// Whether the database has `plan`, as far as the server has told. This compares only what has changed.
    pub fn is_in_step(&mut self, plan: &Plan) -> bool {
        let changed = std::mem::take(&mut self.replica.changed);
        self.in_step.take_if(|in_step| !in_step.holds(changed, plan, &self.replica));
        self.in_step.is_some()
    }

    /// Writes a delta that changes only addresses, without comparing any other row. `plan` has the delta, and the
    /// session was in step before that. Returns `None` if the plan takes a [`Self::reconcile`] instead.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn mutate(
        &mut self,
        delta: &Delta,
        plan: &Plan,
        will_wait: bool,
    ) -> Result<Option<Applied>, Error> {
        let Some(mut in_step) = self.in_step.take() else { return Ok(None) };
        let Some(mutations) = in_step.operations(delta, plan) else { return Ok(None) };
        let applied = Applied::new(mutations.len(), 0);
        if !mutations.is_empty() {
            let state = state::at(&self.replica, Some(&in_step.state))?;
            let before = state.generation();
            let fence = state.fence(true, will_wait);
            self.commit(fence.into_iter().chain(mutations).chain(will_wait.then(raise_nb_cfg)))
                .await?;
            // The replica then has all that came before, by which the rest of the plan is judged.
            self.await_generation_after(before, Some(&in_step.state)).await?;
            in_step.expect_next_generation();
        }
        self.in_step = Some(in_step);
        Ok(self.is_in_step(plan).then_some(applied))
    }

    /// Makes our rows those of the plan, in one transaction or none.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn reconcile(&mut self, plan: &Plan, will_wait: bool) -> Result<Applied, Error> {
        let has_rows = plan.rows().len() > 0;
        loop {
            self.read().await?;
            if self.is_in_step(plan) {
                return Ok(Applied::default());
            }
            let state = state::read(&self.replica)?;
            let difference = difference::compare(plan, &self.replica)?;
            // Chassis report only on a change that has a number.
            let is_in_force = difference.operations.is_empty()
                && (!will_wait || state.is_numbered())
                && (has_rows || state.generation().is_none());
            // A leader that has been replaced does not know it at once, but its writes fail.
            if !self.is_confirmed && (is_in_force || self.server.may_lag && !self.server.leads) {
                self.confirm().await?;
                self.is_confirmed = true;
                continue;
            }
            if is_in_force {
                self.in_step = InStep::new(plan, &self.replica, &state);
                return Ok(Applied::default());
            }
            let mut operations = Vec::from(state.fence(has_rows, will_wait));
            operations.extend(difference.operations);
            operations.extend(will_wait.then(raise_nb_cfg));
            self.commit(operations).await?;
            self.is_confirmed = true;
            return Ok(difference.edits[..].into());
        }
    }

    /// Returns once the replica has all that any member had committed before this call.
    ///
    /// A member answers by itself whatever changes nothing, from rows that may be old. So this
    /// raises the generation, which takes the cluster's consent, and waits to see it.
    async fn confirm(&mut self) -> Result<(), Error> {
        if !self.server.may_lag {
            return self.server.check_active().await;
        }
        let state = state::read(&self.replica)?;
        let before = state.generation();
        self.commit(state.fence(true, state.is_numbered())).await?;
        self.await_generation_after(before, None).await
    }

    /// `uuid` is that of the row with the generation, if it is known.
    async fn await_generation_after(
        &mut self,
        before: Option<u64>,
        uuid: Option<&str>,
    ) -> Result<(), Error> {
        let (remote, limit) = (self.server.remote.clone(), self.server.timeout);
        let generation = |replica: &Replica| {
            let state =
                if uuid.is_some() { state::at(replica, uuid) } else { state::read(replica) };
            state.map(|state| state.generation())
        };
        let seen = async {
            while generation(&self.replica)? == before {
                self.next().await?;
            }
            Ok(())
        };
        timeout(limit, seen).await.map_err(|_| ovsdb::Error::Timeout { remote, limit })?
    }

    /// The first operation is the fence's check.
    async fn commit(&mut self, operations: impl IntoIterator<Item = Value>) -> Result<(), Error> {
        match self.server.client.transact(NORTHBOUND, operations).await {
            Ok(_) => Ok(()),
            Err(ovsdb::Error::Operation { index: 0, error, .. }) if error.is_unmet_wait() => {
                Err(Error::Contended)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Fails if the integrator has something that lets denied traffic reach or leave the pods.
    pub fn check_bypasses(&self, plan: &Plan) -> Result<(), Error> {
        let known = self.in_step.as_ref().map(|in_step| in_step.bypasses.clone());
        let found = known.unwrap_or_else(|| switches::bypasses(plan, &self.replica)).into_iter();
        let found = Vec::from_iter(found.map(|hazard| hazard.warning().message));
        if found.is_empty() { Ok(()) } else { Err(Error::Bypassed(found)) }
    }

    /// Waits until every chassis has the change with this number, or else the last one.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn await_chassis(&mut self, number: &mut Option<i64>) -> Result<(), Error> {
        self.read().await?;
        loop {
            if let Some([last, installed]) = self.replica.progress()
                && installed >= *number.get_or_insert(last)
            {
                return Ok(());
            }
            self.next().await?;
        }
    }
}
