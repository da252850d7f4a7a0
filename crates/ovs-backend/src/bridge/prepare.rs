//! Sets what the flows depend on outside the flow table: the fail mode, prefix tries, the handling
//! of fragments, and conntrack's limits.
//!
//! A failure to set one of these is reported, but does not keep the flows from the bridge, because
//! revoking access must not wait for a setting.

use std::collections::{BTreeSet, HashMap};

use tenantflow_compile::ZoneOwner;
use tenantflow_openflow::wire::{Entry, Request};
use tenantflow_openflow::{Delta, Flow, FlowKey, FlowTable};
use tokio::sync::watch;

use super::connection::Connection;
use super::tracker::{Tracker, Zones};
use super::tries::Tries;
use super::{Error, Identity, Options, conntrack, fragments};
use crate::ovsdb::{Client, FailMode, Settings, Vswitch};
use crate::{Applied, Remote};

/// The flags of `ovs-ofctl set-frags`, and their value for `drop`. The value for `normal` is 0.
const FRAGMENT_MODE: u16 = 0b11;
const DROP: u16 = 1;

pub(super) struct Preparation {
    options: Options,
    identity: Identity,
    vswitch: Option<Vswitch>,
    /// As of the last reading of the database, if that succeeded.
    settings: Option<Settings>,
    /// Why the bridge is not known to be secure, or lacks its tries.
    pub fault: Option<Error>,
    tries: Tries,
    /// The flows that show a zone to be in use.
    zones: HashMap<FlowKey, (u16, ZoneOwner)>,
    /// The zones before the change that is under way, if it changes them.
    former: Option<Zones>,
    is_limited: bool,
    tracker: watch::Sender<Option<Tracker>>,
}

impl Preparation {
    pub async fn new(
        options: &Options,
        connection: &mut Connection,
        tracker: watch::Sender<Option<Tracker>>,
    ) -> Result<Self, Error> {
        let socket = options.remote.path().or_else(|| options.control.as_ref()?.path());
        let beside = || Some(Remote::unix(socket?.parent()?.join("db.sock")));
        let database = options.database.clone().or_else(beside);
        let client = database.map(|remote| Client::new(remote).with_timeout(options.timeout));
        Ok(Self {
            options: options.clone(),
            identity: connection.identity().await?,
            vswitch: client.map(Vswitch::new),
            settings: None,
            fault: None,
            tries: Tries::default(),
            zones: HashMap::new(),
            former: None,
            is_limited: true,
            tracker,
        })
    }

    /// The fault that a change would end in. Nothing is changed.
    pub async fn dry_run(
        options: &Options,
        connection: &mut Connection,
        installed: &[Entry],
    ) -> Result<(), Error> {
        let mut preparation = Self::new(options, connection, watch::channel(None).0).await?;
        preparation.read().await;
        let may_secure = preparation.may_secure(installed);
        preparation.fault.filter(|_| !may_secure).map_or(Ok(()), Err)
    }

    /// Reads the database, and makes the bridge secure if that loses nothing. Returns whether it tried.
    pub async fn secure(&mut self, installed: &[Entry]) -> bool {
        self.read().await;
        let may_secure = self.may_secure(installed);
        if let (true, Some(vswitch), Some(settings)) = (may_secure, &self.vswitch, &self.settings) {
            let secured = vswitch.set_fail_mode_secure(&settings.bridge.name).await;
            self.fault = secured.err().map(Error::from);
        }
        may_secure
    }

    /// Setting the fail mode deletes all flows. A host may depend even on the initial one.
    fn may_secure(&self, installed: &[Entry]) -> bool {
        matches!(self.fault, Some(Error::FailOpen(_)))
            && self.options.tables.is_none()
            && installed.iter().all(Entry::is_initial)
    }

    async fn read(&mut self) {
        if !self.options.prepare {
            return;
        }
        (self.settings, self.fault) = match self.find().await {
            Ok(settings) => {
                let is_open = settings.bridge.fail_mode != FailMode::Secure;
                let fault = is_open.then(|| Error::FailOpen(settings.bridge.name.clone()));
                (Some(settings), fault)
            }
            Err(error) => (None, Some(error)),
        };
    }

    /// The socket's name comes first, since datapath ids need not be unique, and a restarted switch
    /// writes its own a moment late.
    async fn find(&self) -> Result<Settings, Error> {
        let unknown = || Error::NoDatabase(self.options.remote.clone());
        let socket = self.options.remote.path().and_then(|path| path.file_name()?.to_str());
        let name = socket.and_then(|socket| socket.strip_suffix(".mgmt"));
        let bridges = self.vswitch.as_ref().ok_or_else(unknown)?.settings().await?;
        let rank = |Settings { bridge, .. }: &Settings| {
            (
                name == Some(bridge.name.as_str()),
                bridge.datapath_id == Some(self.identity.datapath_id),
            )
        };
        let best = bridges.into_iter().max_by_key(rank);
        best.filter(|settings| rank(settings) != (false, false)).ok_or_else(unknown)
    }

    /// Takes note of what a table needs, which is about to replace the installed flows.
    pub fn expect_table(&mut self, installed: &[Entry], wanted: &FlowTable) {
        let ours = installed.iter().filter(|entry| self.options.owns_cookie(entry.cookie));
        let former = ours.filter_map(|entry| self.options.stage.limited_zone(entry.flow()?));
        self.former = Some(former.collect());
        self.tries = Tries::default();
        self.zones.clear();
        for flow in wanted.unordered() {
            self.expect_tries(flow);
            let zone = self.options.stage.limited_zone(flow);
            self.zones.extend(zone.map(|zone| (flow.key().clone(), zone)));
        }
    }

    fn expect_tries(&mut self, flow: &Flow) -> bool {
        self.options.owns_table(flow.key().table())
            && !fragments::is_blocking(flow)
            && self.tries.add(flow)
    }

    /// Sets all that is lacking, by the last reading of the database.
    pub async fn prepare(&mut self, connection: &mut Connection) -> Result<(), Error> {
        if !self.options.prepare {
            return Ok(());
        }
        if self.options.tables.is_none() && connection.flags().await? & FRAGMENT_MODE == DROP {
            // The request also asks for packets, which the session's connection must not get.
            let mut other = Connection::open(&self.options).await?;
            other.ask("to let fragments by", &[Request::SetConfiguration(0)]).await?;
        }
        self.set_tries().await;
        self.limit().await;
        Ok(())
    }

    /// Reads the settings afresh, and puts back what someone has changed.
    pub async fn check(&mut self, connection: &mut Connection) -> Result<(), Error> {
        self.read().await;
        self.prepare(connection).await
    }

    /// Sets what a delta newly needs. For most that is nothing, and costs no round trip.
    pub async fn prepare_for(&mut self, delta: &Delta) {
        if !self.options.prepare {
            return;
        }
        let mut needs_tries = false;
        let mut changes = Vec::from_iter(delta.delete.iter().map(|key| (key, None)));
        for flow in &delta.add {
            needs_tries |= self.expect_tries(flow);
            changes.push((flow.key(), self.options.stage.limited_zone(flow)));
        }
        changes.retain(|(key, zone)| zone.is_some() || self.zones.contains_key(key));
        if needs_tries {
            self.read().await;
            self.set_tries().await;
        }
        if changes.is_empty() {
            return;
        }
        let former = self.zones();
        for (key, zone) in changes {
            match zone {
                Some(zone) => self.zones.insert(key.clone(), zone),
                None => self.zones.remove(key),
            };
        }
        if former != self.zones() {
            self.former = Some(former);
            self.limit().await;
        }
    }

    /// Once the change is made, empties the zones that have lost their pods. Otherwise a tenant
    /// could fill one zone after another, and leave each to the next pod at that address.
    pub async fn finish(&mut self, mut applied: Applied) -> Applied {
        let tracker = self.tracker.borrow().clone();
        if let (Some(former), Some(tracker)) = (self.former.take(), tracker) {
            let staying = pod_zones(&tracker.zones).collect();
            let before = BTreeSet::from_iter(pod_zones(&former));
            let mut left = BTreeSet::from_iter(before.iter().map(|&(zone, ..)| zone));
            for (zone, ..) in before.intersection(&staying) {
                left.remove(zone);
            }
            if let Err(error) = conntrack::flush(&tracker, &left, &self.options).await {
                tracing::warn!(%error, "cannot forget the connections of pods that have gone");
            }
        }
        applied.unlimited = !self.is_limited;
        applied
    }

    fn zones(&self) -> Zones {
        self.zones.values().copied().collect()
    }

    async fn set_tries(&mut self) {
        let (Some(vswitch), Some(settings)) = (&self.vswitch, &self.settings) else { return };
        let lacking = self.tries.lacking(&settings.prefixes, &self.identity.version);
        if !lacking.is_empty()
            && let Err(error) = vswitch.set_prefixes(settings, &lacking).await
        {
            self.fault.get_or_insert(error.into());
        }
    }

    async fn limit(&mut self) {
        let Some(settings) = &self.settings else { return };
        let outcome = conntrack::prepare(&settings.bridge, self.zones(), &self.options).await;
        if let (Err(error), true) = (&outcome, self.is_limited) {
            tracing::warn!(%error, "cannot set conntrack's limits, or its settings for fragments");
        }
        self.is_limited = outcome.is_ok();
        self.tracker.send_replace(outcome.ok());
    }
}

/// Each pod's zone, with what tells the pod from the next at its address.
fn pod_zones(zones: &Zones) -> impl Iterator<Item = (u16, impl Ord + use<>)> {
    zones.iter().filter_map(|&(zone, owner)| match owner {
        ZoneOwner::Pod { address, namespace, .. } => Some((zone, (address, namespace))),
        ZoneOwner::Network(_) | ZoneOwner::Host => None,
    })
}
