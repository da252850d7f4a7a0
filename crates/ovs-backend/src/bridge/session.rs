//! One connection that changes flows, with what it has learnt of the bridge.
//!
//! A session monitors the bridge's flows from before its first reading, so it knows when someone
//! else has touched ours. It sends a delta without reading again only if no one has. Meters and
//! settings are put in place before the flows that need them.

use std::collections::HashSet;

use tenantflow_openflow::wire::{FlowChange, FlowMod, Request};
use tenantflow_openflow::{Delta, Flow, FlowKey, FlowTable, Group, Match};
use tokio::sync::watch;
use tokio::time::Instant;

use super::connection::{Connection, PROBE_INTERVAL};
use super::difference::Plan;
use super::meters::{self, MeterPlan, Meters};
use super::prepare::Preparation;
use super::timeouts::Timeouts;
use super::tracker::Tracker;
use super::{Error, Options, Status, bundle, groups, tunnel_options};
use crate::Applied;

pub(super) struct Session {
    connection: Connection,
    options: Options,
    preparation: Preparation,
    /// The keys of other owners' flows, as of the last reading.
    taken: HashSet<FlowKey>,
    /// The meters that are known to be there.
    meters: Meters,
    /// The groups that are, in a table without flows.
    groups: FlowTable,
    /// Whether someone else may have changed our flows or tables since the last reading.
    stale: bool,
    next_probe: Instant,
}

impl Session {
    pub async fn open(
        options: &Options,
        tracker: watch::Sender<Option<Tracker>>,
    ) -> Result<Self, Error> {
        let mut connection = Connection::open(options).await?;
        // Before the first reading, so that no change falls between the two.
        let what = "to monitor its flows, which takes Open vSwitch 3.0 or later";
        connection.ask(what, &[Request::Monitor]).await?;
        let next_probe = Instant::now() + PROBE_INTERVAL;
        Ok(Self {
            preparation: Preparation::new(options, &mut connection, tracker).await?,
            connection,
            options: options.clone(),
            taken: HashSet::new(),
            meters: Meters::new(),
            groups: FlowTable::default(),
            stale: true,
            next_probe,
        })
    }

    /// Reads the bridge, and sends the difference. `held` is the last table that was in force.
    /// Until there is one, any flow of another owner in our tables is an error.
    pub async fn reconcile(
        &mut self,
        wanted: &FlowTable,
        held: Option<&FlowTable>,
        timeouts: &Timeouts,
        report: impl Fn(Status),
    ) -> Result<Applied, Error> {
        self.options.check(wanted)?;
        report(Status::Reading);
        self.connection.changes.clear();
        self.stale = true;
        let mut installed = self.connection.flows(None).await?;
        if self.preparation.secure(&installed).await {
            // That has deleted the bridge's one flow, of which the monitor tells.
            self.connection.ask("an echo", &[Request::Echo]).await?;
            self.connection.changes.clear();
            installed = self.connection.flows(None).await?;
        }

        let needed = Meters::from_iter(wanted.unordered().flat_map(meters::of));
        let meters = MeterPlan::new(&mut self.connection, &needed, &self.options).await?;

        let groups = groups::difference(&mut self.connection, wanted, &self.options).await?;

        let due = timeouts.due(installed.iter().filter_map(|entry| entry.key()));
        let renew = |flow: &Flow| match flow.has_timeout() {
            true => due.contains(flow.key()),
            false => meters::of(flow).any(|(id, _)| meters.new.contains_key(&id)),
        };
        let plan = Plan::new(&installed, wanted, held, &self.options, renew)?;
        if held.is_none() {
            plan.refuse_foreign()?;
        } else if let Some(flow) = plan.foreign.first() {
            let count = plan.foreign.len();
            tracing::warn!(count, example = %flow, "other owners have flows in our tables");
        }
        if !meters.requests.is_empty() {
            self.connection.ask("a meter", &meters.requests).await?;
        }
        tunnel_options::add(&mut self.connection, &self.options).await?;
        self.preparation.expect_table(&installed, wanted);
        self.preparation.prepare(&mut self.connection).await?;
        bundle::commit(&mut self.connection, &groups::around(&groups, plan.changes()), report)
            .await?;
        let Applied { written, deleted, .. } = plan.applied();
        let applied =
            Applied::new(written + groups.add_groups.len(), deleted + groups.delete_groups.len());
        let applied = self.preparation.finish(applied).await;
        self.groups = FlowTable::default();
        wanted.groups().for_each(|group| drop(self.groups.replace_group(group.clone())));
        self.taken = plan.taken;
        self.meters = needed;
        self.stale = false;
        Ok(applied)
    }

    /// Whether the delta to `table` can be sent as it is, with no new reading. It adds the meters that
    /// only the delta has, as each tenant that is new to a node brings some.
    pub async fn can_send(&mut self, delta: &Delta, table: &FlowTable) -> bool {
        // A busy runtime may not have let us hear of others' changes yet. If the connection is
        // broken, the new reading will say so.
        self.stale |= self.connection.catch_up().await.is_err();
        let is_ready = |flow: &Flow| {
            self.options.owns_cookie(flow.cookie()) && !self.taken.contains(flow.key())
        };
        let mut ids =
            delta.add_groups.iter().map(Group::id).chain(delta.delete_groups.iter().copied());
        delta.add.iter().all(is_ready)
            && ids.all(|id| self.options.groups.contains(&id))
            && !groups::deletes_one_in_use(delta, table)
            && !self.is_stale()
            // A new reading meets the same error, and reports it.
            && self.add_meters(delta).await.unwrap_or(false)
    }

    /// Returns whether the bridge then has each of the delta's meters as the delta has it.
    async fn add_meters(&mut self, delta: &Delta) -> Result<bool, Error> {
        let needed = || delta.add.iter().flat_map(meters::of);
        let new = Meters::from_iter(needed().filter(|(id, _)| !self.meters.contains_key(id)));
        let plan = MeterPlan::new(&mut self.connection, &new, &self.options).await?;
        if !plan.requests.is_empty() {
            self.connection.ask("a meter", &plan.requests).await?;
        }
        self.meters.extend(new);
        Ok(needed().all(|(id, meter)| self.meters.get(&id) == Some(&meter)))
    }

    pub async fn send_delta(
        &mut self,
        delta: &Delta,
        report: impl Fn(Status),
    ) -> Result<Applied, Error> {
        let cookie = self.options.cookie();
        let deletions = delta.delete.iter().map(|key| FlowMod::Delete(key, cookie));
        let changes = groups::around(delta, deletions.chain(delta.add.iter().map(FlowMod::Add)));
        self.preparation.prepare_for(delta).await;
        bundle::commit(&mut self.connection, &changes, report).await?;
        delta.delete_groups.iter().for_each(|&id| drop(self.groups.remove_group(id)));
        delta.add_groups.iter().for_each(|group| drop(self.groups.replace_group(group.clone())));
        Ok(self.preparation.finish(delta.into()).await)
    }

    /// Why the bridge is not prepared, if it is not.
    pub fn fault(&self) -> Option<Error> {
        self.preparation.fault.clone()
    }

    /// Deletes a flow that cannot exist. That changes nothing, but sets the revalidators going.
    pub async fn start_revalidation(&mut self) -> Result<(), Error> {
        let any = FlowKey::trusted(Flow::MAX_TABLE, 0, Match::any());
        let (value, mask) = self.options.cookie();
        // The compiler's cookies have no bit set between the mask and the rule's number, which is
        // at most 2^31 plus the count of rules.
        let cookie = (value | u64::from(u32::MAX), mask | u64::from(u32::MAX));
        bundle::commit(&mut self.connection, &[FlowMod::Delete(&any, cookie)], drop).await
    }

    /// Takes in the flow monitor's reports, and says whether the bridge must be read again.
    pub fn is_stale(&mut self) -> bool {
        for change in self.connection.changes.drain(..) {
            self.stale |= match change {
                FlowChange::Own | FlowChange::Expired => false,
                FlowChange::Flow(table, cookie) => {
                    self.options.owns_table(table) || self.options.owns_cookie(cookie)
                }
                FlowChange::Unknown => true,
            };
        }
        self.stale
    }

    /// Returns when the last reading is stale, or when it is time to [`probe`](Self::probe) it. This
    /// can be cancelled at no loss.
    pub async fn watch(&mut self) -> Result<(), Error> {
        let due = self.next_probe;
        while !self.is_stale() {
            match tokio::time::timeout_at(due, self.connection.receive(2 * PROBE_INTERVAL)).await {
                Ok(message) => drop(message?),
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Checks that the switch answers, and that it has our meters, groups and settings, of which no
    /// monitor tells.
    pub async fn probe(&mut self) -> Result<(), Error> {
        self.connection.ask("an echo", &[Request::Echo]).await?;
        let meters = MeterPlan::new(&mut self.connection, &self.meters, &self.options).await?;
        self.stale |= !groups::difference(&mut self.connection, &self.groups, &self.options)
            .await?
            .is_empty();
        self.preparation.check(&mut self.connection).await?;
        self.stale |= !meters.requests.is_empty() || self.preparation.fault.is_some();
        self.next_probe = Instant::now() + PROBE_INTERVAL;
        Ok(())
    }
}
