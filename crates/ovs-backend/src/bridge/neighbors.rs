//! Speaks for a node's addresses on provider networks, and finds the providers' gateways.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use tenantflow_compile::Presence;
use tenantflow_model::Mac;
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
        let due =
            |it: &Presence| (it.clone(), self.presences.get(it).copied().unwrap_or(ANNOUNCEMENTS));
        self.presences = presences.iter().map(due).collect();
        self.heard.retain(|(network, address), _| {
            presences.iter().any(|it| it.network == *network && it.gateway == Some(*address))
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
                _ = self.seconds.tick() => self.speak(),
                packet = self.packets.next() => {
                    if let Some(news) = self.hear(&packet?) {
                        return Ok(news);
                    }
                }
            }
        }
    }

    fn speak(&mut self) {
        let (mut asked, is_time) = (Vec::new(), self.reported.elapsed() > REPORTS);
        if is_time {
            self.reported = Instant::now();
        }
        for (presence, due) in &mut self.presences {
            let mut send = |frame| {
                self.packets.send(presence.uplink, &discovery::tagged(frame, presence.vlan))
            };
            if is_time || *due > 0 {
                discovery::listener_report(presence).into_iter().for_each(&mut send);
            }
            if let Some(left) = due.checked_sub(1) {
                *due = left;
                send(discovery::announcement(presence));
            }
            let Some(key) = presence.gateway.map(|it| (presence.network.clone(), it)) else {
                continue;
            };
            if !asked.contains(&key)
                && self.heard.get(&key).is_none_or(|it| it.1.elapsed() > FRESH && !self.is_quiet)
            {
                send(discovery::question(presence, key.1));
                asked.push(key);
            }
        }
    }

    fn hear(&mut self, packet: &PacketIn) -> Option<Neighbor> {
        let mut here = self.presences.keys().filter(|it| it.packets.holds_for(&packet.fields));
        match discovery::read(&packet.frame)? {
            Message::Solicitation { target, from } => {
                let own = here.find(|it| it.address == target && it.gateway.is_some())?;
                let port = u16::try_from(packet.fields.reported(Field::InPort)).ok()?;
                let frame = discovery::advertisement(own, from);
                self.packets
                    .send(port, &discovery::tagged(frame, own.vlan.filter(|_| port == own.uplink)));
                None
            }
            Message::Claim { address, mac } => {
                let network = here.find(|it| it.gateway == Some(address))?.network.clone();
                let old = self.heard.insert((network.clone(), address), (mac, Instant::now()));
                old.is_none_or(|it| it.0 != mac).then_some(Neighbor { network, address, mac })
            }
        }
    }
}
