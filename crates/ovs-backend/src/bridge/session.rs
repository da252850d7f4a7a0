//! A connection that changes flows, with what it knows of the bridge.

use std::collections::HashSet;

use tenantflow_openflow::{Delta, Flow, FlowKey, FlowTable, Match};
use tokio::sync::watch;
use tokio::time::Instant;

use super::connection::{Connection, PROBE_INTERVAL};
use super::difference::Plan;
use super::meters::{self, MeterPlan, Meters};
use super::prepare::Preparation;
use super::tracker::Tracker;
use super::{Error, Options, Status, bundle};
use crate::Applied;
use tenantflow_openflow::wire::{Entry, FlowChange, FlowMod, Part, Request};

pub(super) struct Session {
    connection: Connection,
    options: Options,
    preparation: Preparation,
    /// The keys of other owners' flows, as of the last reading.
    taken: HashSet<FlowKey>,
    /// The meters that are known to be there.
    meters: Meters,
    /// Whether someone else may have changed our flows or tables since the last reading.
    disturbed: bool,
    next_probe: Instant,
}

/// The flows of one table, or of all.
pub(super) async fn dump(
    connection: &mut Connection,
    table: Option<u8>,
) -> Result<Vec<Entry>, Error> {
    let parts = connection.query("to list its flows", Request::Flows(table)).await?;
    let entries =
        parts.flat_map(|part| if let Part::Flows(entries) = part { entries } else { vec![] });
    Ok(entries.collect())
}

impl Session {
    pub async fn open(
        options: &Options,
        tracker: watch::Sender<Option<Tracker>>,
    ) -> Result<Self, Error> {
        let mut connection = Connection::open(options).await?;
        // Before the first reading, so that no change falls between the two.
        connection
            .ask("to monitor its flows, which takes Open vSwitch 3.0 or later", &[Request::Monitor])
            .await?;
        let (taken, meters) = Default::default();
        let next_probe = Instant::now() + PROBE_INTERVAL;
        Ok(Self {
            preparation: Preparation::new(options, &mut connection, tracker).await?,
            connection,
            options: options.clone(),
            taken,
            meters,
            disturbed: true,
            next_probe,
        })
    }

    /// Reads the bridge, and sends the difference. `held` is the last table that was in force.
    /// Until there is one, any flow of another owner in our tables is an error.
    pub async fn reconcile(
        &mut self,
        wanted: &FlowTable,
        held: Option<&FlowTable>,
        report: impl Fn(Status),
    ) -> Result<Applied, Error> {
        self.options.check_cookies(wanted)?;
        report(Status::Reading);
        self.connection.changes.clear();
        self.disturbed = true;
        let mut installed = dump(&mut self.connection, None).await?;
        if self.preparation.secure(&installed).await {
            // That has deleted the bridge's one flow, of which the monitor tells.
            self.connection.ask("an echo", &[Request::Echo]).await?;
            self.connection.changes.clear();
            installed = dump(&mut self.connection, None).await?;
        }

        let needed = Meters::from_iter(wanted.unordered().flat_map(meters::of));
        let meters = MeterPlan::new(&mut self.connection, &needed, &self.options).await?;

        let renew = |flow: &Flow| meters::of(flow).any(|(id, _)| meters.new.contains_key(&id));
        let plan = Plan::new(&installed, wanted, held, &self.options, renew)?;
        if held.is_none() {
            plan.refuse_intruders()?;
        } else if let Some(flow) = plan.intruders.first() {
            let count = plan.intruders.len();
            tracing::warn!(count, example = %flow, "other owners have flows in our tables");
        }
        if !meters.requests.is_empty() {
            self.connection.ask("the meter for logging", &meters.requests).await?;
        }
        self.preparation.expect_table(&installed, wanted);
        self.preparation.prepare(&mut self.connection).await?;
        self.commit(&plan.changes(), report).await?;
        let applied = self.preparation.finish(plan.applied()).await;
        (self.taken, self.meters, self.disturbed) = (plan.taken, needed, false);
        Ok(applied)
    }

    async fn commit(
        &mut self,
        changes: &[FlowMod<'_>],
        report: impl Fn(Status),
    ) -> Result<(), Error> {
        let progress = move |sent| report(Status::Sending { sent, total: changes.len() });
        bundle::commit(&mut self.connection, changes, progress).await
    }

    /// Whether the delta can be sent as it is, with no new reading.
    pub async fn can_follow(&mut self, delta: &Delta) -> bool {
        // A busy runtime may not have let us hear of others' changes yet. If the connection is
        // broken, the new reading will say so.
        self.disturbed |= self.connection.catch_up().await.is_err();
        let is_ready = |flow: &Flow| {
            self.options.owns_cookie(flow.cookie())
                && !self.taken.contains(flow.key())
                && meters::of(flow).all(|(id, meter)| self.meters.get(&id) == Some(&meter))
        };
        delta.add.iter().all(is_ready) && !self.is_disturbed()
    }

    pub async fn follow(
        &mut self,
        delta: &Delta,
        report: impl Fn(Status),
    ) -> Result<Applied, Error> {
        let cookie = self.options.cookie();
        let deletions = delta.delete.iter().map(|key| FlowMod::Delete(key, cookie));
        let changes = Vec::from_iter(deletions.chain(delta.add.iter().map(FlowMod::Add)));
        self.preparation.prepare_for(delta).await;
        self.commit(&changes, report).await?;
        Ok(self.preparation.finish(Applied::new(delta.add.len(), delta.delete.len())).await)
    }

    /// Why the bridge is not prepared, if it is not.
    pub fn fault(&self) -> Option<Error> {
        self.preparation.fault.clone()
    }

    /// Deletes a flow that cannot exist. That changes nothing, but sets the revalidators going.
    pub async fn nudge(&mut self) -> Result<(), Error> {
        let Ok(any) = Flow::new(Flow::MAX_TABLE, 0, Match::any(), []) else { return Ok(()) };
        let (value, mask) = self.options.cookie();
        // The compiler's cookies have no bit set between the mask and the rule's number, which is
        // at most 2^31 plus the count of rules.
        let cookie = (value | u64::from(u32::MAX), mask | u64::from(u32::MAX));
        self.commit(&[FlowMod::Delete(any.key(), cookie)], drop).await
    }

    pub fn is_disturbed(&mut self) -> bool {
        for change in self.connection.changes.drain(..) {
            self.disturbed |= match change {
                FlowChange::Own => false,
                FlowChange::Flow { table, cookie } => {
                    self.options.owns_table(table) || self.options.owns_cookie(cookie)
                }
                FlowChange::Unknown => true,
            };
        }
        self.disturbed
    }

    /// Returns when the bridge is disturbed, or when it is time to [`probe`](Self::probe) it. This
    /// can be cancelled at no loss.
    pub async fn watch(&mut self) -> Result<(), Error> {
        let due = self.next_probe;
        while !self.is_disturbed() {
            match tokio::time::timeout_at(due, self.connection.receive(2 * PROBE_INTERVAL)).await {
                Ok(message) => drop(message?),
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Checks that the switch answers, and that it has our meters and settings, of which no
    /// monitor tells.
    pub async fn probe(&mut self) -> Result<(), Error> {
        self.connection.ask("an echo", &[Request::Echo]).await?;
        let meters = MeterPlan::new(&mut self.connection, &self.meters, &self.options).await?;
        self.preparation.check(&mut self.connection).await?;
        self.disturbed |= !meters.requests.is_empty() || self.preparation.fault.is_some();
        self.next_probe = Instant::now() + PROBE_INTERVAL;
        Ok(())
    }
}
