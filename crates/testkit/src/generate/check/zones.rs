//! This module checks the conntrack zones that the flows choose. A connection must keep to one
//! zone, and no two networks may share one.

use std::collections::BTreeMap;

use tenantflow_analyze::Trace;

use super::probe::Probe;

#[derive(Default)]
pub(super) struct Zones {
    /// The network that each zone has served.
    networks: BTreeMap<u16, String>,
    /// The zone of the connection under check.
    connection: Option<u16>,
}

impl Zones {
    pub(super) fn start_connection(&mut self) {
        self.connection = None;
    }

    /// `given` is the zone that the stage's host chose, which any network may have.
    pub(super) fn check(
        &mut self,
        probe: &Probe,
        trace: &Trace,
        given: Option<u16>,
    ) -> Result<(), String> {
        let Trace { tracked, commits, .. } = trace;
        if commits.iter().any(|zone| Some(zone) != tracked.last().or(given.as_ref())) {
            return Err(format!("it is tracked in {tracked:?}, but committed in {commits:?}"));
        }
        let is_from_an_end =
            [probe.connection.client, probe.connection.server].contains(&probe.source);
        if let Some(&zone) = tracked.first().filter(|_| is_from_an_end) {
            let known = *self.connection.get_or_insert(zone);
            if known != zone {
                return Err(format!("it is tracked in zone {zone}, its connection in {known}"));
            }
        }
        let network = &probe.connection.network;
        for &zone in tracked.iter().filter(|&&zone| Some(zone) != given) {
            let owner = self.networks.entry(zone).or_insert_with(|| network.clone());
            if owner != network {
                return Err(format!("zone {zone} also serves the network {owner}"));
            }
        }
        Ok(())
    }
}
