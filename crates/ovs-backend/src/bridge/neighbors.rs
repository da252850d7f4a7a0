//! Speaks for a node's addresses on provider networks, and finds the providers' gateways.
//!
//! It announces new addresses, answers neighbour solicitations for them, and asks for each
//! gateway's MAC address until it has one. Only the address of a configured gateway is ever learnt.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use tenantflow_cluster::Mac;
use tenantflow_compile::Presence;
use tenantflow_openflow::Field;
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::{Error, Packets};
use crate::PacketIn;
use crate::discovery::{self, Message};

/// How many seconds in a row a new address is announced. The node that had it may still be sending.
const ANNOUNCEMENTS: u8 = 3;
/// After this much silence, a gateway is asked again each second.
const FRESH: Duration = Duration::from_secs(30);

/// Switches that snoop forget a listener after 260 s.
const REPORTS: Duration = Duration::from_secs(60);

/// The controller for a compiler's [`Presence`]s. It works while [`next`](Self::next) is awaited.
#[derive(Debug)]
pub struct Neighbors {
    packets: Packets,
    /// Each with the announcements that it is still due.
    presences: BTreeMap<Presence, u8>,
    heard: BTreeMap<(String, IpAddr), (Mac, Instant)>,
    seconds: Interval,
    reported: Instant,
    is_quiet: bool,
}

/// A provider's gateway, for the `gateways` of the node's `Fabric`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Neighbor {
    /// The provider network.
    pub network: String,
    /// The gateway's address.
    pub address: IpAddr,
    /// Its Ethernet address.
    pub mac: Mac,
}

impl Neighbors {
    pub(super) fn new(packets: Packets) -> Self {
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            packets,
            presences: BTreeMap::new(),
            heard: BTreeMap::new(),
            seconds,
            reported: Instant::now(),
            is_quiet: false,
        }
    }

    /// Sets the addresses, once their flows are in force. New ones are announced.
    pub fn set(&mut self, presences: &[Presence]) {
        let due = |presence| self.presences.get(presence).copied().unwrap_or(ANNOUNCEMENTS);
        self.presences = presences.iter().cloned().zip(presences.iter().map(due)).collect();
        self.heard.retain(|(network, address), _| {
            presences.iter().any(|own| own.network == *network && own.gateway == Some(*address))
        });
        if self.presences.values().any(|&due| due == ANNOUNCEMENTS) {
            self.seconds.reset_immediately();
        }
    }

    /// Set this while the addresses may be out of date. It then does not ask known gateways again, which
    /// would draw back the traffic of a router that has moved.
    pub fn set_quiet(&mut self, is_quiet: bool) {
        self.is_quiet = is_quiet;
    }

    /// The next gateway that is found, or that has another MAC. After an error, the next call backs
    /// off and connects again. It can be cancelled at no loss.
    pub async fn next(&mut self) -> Result<Neighbor, Error> {
        loop {
            self.packets.reconnect().await?;
            tokio::select! {
                _ = self.seconds.tick() => self.send_due(),
                packet = self.packets.next() => {
                    if let Some(neighbor) = self.receive(&packet?) {
                        return Ok(neighbor);
                    }
                }
            }
        }
    }

    fn send_due(&mut self) {
        let mut asked = Vec::new();
        let is_time = self.reported.elapsed() > REPORTS;
        if is_time {
            self.reported = Instant::now();
        }
        for (presence, due) in &mut self.presences {
            let mut send = |frame| {
                self.packets.send(presence.uplink, &discovery::tagged(frame, presence.vlan))
            };
            if let Some(report) =
                discovery::listener_report(presence).filter(|_| is_time || *due > 0)
            {
                send(report);
            }
            if let Some(left) = due.checked_sub(1) {
                *due = left;
                send(discovery::announcement(presence));
            }
            let Some(gateway) = presence.gateway else { continue };
            let key = (presence.network.clone(), gateway);
            let is_stale = |(_, heard): &(Mac, Instant)| heard.elapsed() > FRESH && !self.is_quiet;
            if !asked.contains(&key) && self.heard.get(&key).is_none_or(is_stale) {
                send(discovery::solicitation(presence, gateway));
                asked.push(key);
            }
        }
    }

    fn receive(&mut self, packet: &PacketIn) -> Option<Neighbor> {
        let mut here = self.presences.keys().filter(|own| own.packets.holds_for(&packet.fields));
        match discovery::read(&packet.frame)? {
            Message::Solicitation { target, from } => {
                let own = here.find(|own| own.address == target && own.gateway.is_some())?;
                let port = u16::try_from(packet.fields.reported(Field::InPort)).ok()?;
                let frame = discovery::advertisement(own, from);
                let vlan = own.vlan.filter(|_| port == own.uplink);
                self.packets.send(port, &discovery::tagged(frame, vlan));
                None
            }
            Message::Claim { address, mac } => {
                let network = here.find(|own| own.gateway == Some(address))?.network.clone();
                let old = self.heard.insert((network.clone(), address), (mac, Instant::now()));
                let is_new = old.is_none_or(|(old_mac, _)| old_mac != mac);
                is_new.then_some(Neighbor { network, address, mac })
            }
        }
    }
}
