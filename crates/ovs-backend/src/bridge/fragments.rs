//! Keeps each tenant to a share of the fragments that the userspace tracker holds for reassembly.
//!
//! The tracker has one pool for all, and keeps an incomplete datagram for 15 s. A meter that kept a
//! tenant from filling it would allow 300 fragments a second at most, which honest traffic exceeds.
//! But honest fragments leave at once. So we read who holds how many, and drop the further fragments
//! of whoever is over the limit. What it holds cannot be evicted, so the pool is kept under its
//! greatest size, and grows by that much.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;

use tenantflow_compile::ZoneOwner;
use tenantflow_openflow::wire::Entry;
use tenantflow_openflow::{Field, Flow, FlowTable, Match, Term};

use super::Options;
use super::command::{Calls, Command, change};
use super::tracker::{Tracker, value};

/// How many fragments a tenant may hold. It is the size of the whole pool by default.
const LIMIT: u32 = 1000;
/// How many a remote address may hold while such addresses together are past that. Otherwise a few of
/// them could have their receiver blocked, and with it all who send to it.
const CONTENDED_LIMIT: u32 = 16;
/// The room for all that are not blocked, and the most that the switch allows.
const ROOM: u32 = 2000;
const MOST: u32 = 5000;
/// The tracker calls a shorter fragment invalid unless it is the last. It allows no lower setting.
const SHORTEST: u32 = 400;
/// As `ipf-get-status` names it.
const POOL_SIZE: &str = "max num frags (v4/v6)";

pub(super) async fn prepare(tracker: &Tracker, options: &Options) -> io::Result<()> {
    let status = tracker.call("ipf-get-status", &[]).await?;
    for family in ["v4", "v6"] {
        if figure(&status, &format!("{family} enabled")) != 1 {
            tracker.call("ipf-set-enabled", &[family]).await?;
        }
        if figure(&status, &format!("min {family} frag size")) != SHORTEST {
            tracker.call("ipf-set-min-frag", &[family, &SHORTEST.to_string()]).await?;
        }
    }
    let size = if options.watch_conntrack { ROOM } else { MOST };
    if figure(&status, POOL_SIZE) < size {
        tracker.call("ipf-set-max-nfrags", &[&size.to_string()]).await?;
    }
    Ok(())
}

fn figure(status: &str, name: &str) -> u32 {
    let mut figures = status.lines().filter_map(|line| line.trim().split_once(": "));
    figures.find(|(key, _)| *key == name).and_then(|(_, figure)| figure.parse().ok()).unwrap_or(0)
}

/// A local tenant, or an address that is none of its pods'.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Party {
    Tenant(u16),
    Address(IpAddr),
}

/// Fragments count against their sender. Those from elsewhere, whose sources may be many or forged,
/// count against their receiver too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    Sender(Party),
    Receiver(Party),
}

#[derive(Default)]
pub(super) struct Guard {
    blocked: BTreeSet<Holder>,
    flows: FlowTable,
}

impl Guard {
    pub async fn update(
        &mut self,
        tracker: &Tracker,
        options: &Options,
        calls: &Calls,
    ) -> io::Result<()> {
        let mut status = tracker.call("ipf-get-status", &[]).await?;
        if figure(&status, "num frag") > LIMIT || !self.blocked.is_empty() {
            status = tracker.call_loosely("ipf-get-status", &["-m"]).await?;
        }
        let tenants = BTreeMap::from_iter(tracker.zones.iter().filter_map(|(_, owner)| {
            let ZoneOwner::Pod { address, tenant, .. } = *owner else { return None };
            Some((address, tenant))
        }));
        let held = self.choose_blocked(&status, &tenants);
        let flows = self.flows(&tenants, options)?;
        if flows != self.flows {
            self.flows = flows.clone();
            // After an error, the reconciler goes on trying.
            change(options, calls, Command::Block(flows)).await.map_err(io::Error::other)?;
        }
        // Only now, or the flood would take the new room too.
        let size = ROOM.saturating_add(held).min(MOST);
        if figure(&status, POOL_SIZE) != size {
            tracker.call("ipf-set-max-nfrags", &[&size.to_string()]).await?;
        }
        Ok(())
    }

    /// Settles who is blocked, and returns how many fragments they hold.
    fn choose_blocked(&mut self, status: &str, tenants: &BTreeMap<IpAddr, u16>) -> u32 {
        let party = |address| {
            tenants.get(&address).map_or(Party::Address(address), |&tenant| Party::Tenant(tenant))
        };
        let datagram = |line| {
            let (source, destination) = (value(line, "src")?, value(line, "dst")?);
            Some((party(source), party(destination), value::<u16>(line, "num_fragments")?))
        };
        let mut datagrams = Vec::from_iter(status.lines().filter_map(datagram));
        let remote = datagrams.iter().filter(|(sender, ..)| matches!(sender, Party::Address(_)));
        let remote: u32 = remote.map(|&(.., count)| u32::from(count)).sum();
        let mut blocked = BTreeSet::new();
        let mut held = 0;
        for by_sender in [true, false] {
            let holder = |&(sender, receiver, _): &(Party, Party, u16)| match sender {
                _ if by_sender => Some(Holder::Sender(sender)),
                Party::Address(_) => Some(Holder::Receiver(receiver)),
                Party::Tenant(_) => None,
            };
            let mut counts = BTreeMap::<Holder, u32>::new();
            for datagram @ &(.., count) in &datagrams {
                let Some(holder) = holder(datagram) else { continue };
                *counts.entry(holder).or_default() += u32::from(count);
            }
            for (holder, count) in counts {
                let was_blocked = self.blocked.contains(&holder);
                let limit = if was_blocked { LIMIT / 2 } else { LIMIT };
                let is_contending = matches!(holder, Holder::Sender(Party::Address(_)))
                    && remote > limit
                    && count > CONTENDED_LIMIT;
                if count > limit || is_contending {
                    if !was_blocked {
                        tracing::warn!(?holder, count, "too many fragments await reassembly");
                    }
                    blocked.insert(holder);
                    held += count;
                }
            }
            datagrams.retain(|datagram| holder(datagram).is_none_or(|by| !blocked.contains(&by)));
        }
        self.blocked = blocked;
        held
    }

    fn flows(&self, tenants: &BTreeMap<IpAddr, u16>, options: &Options) -> io::Result<FlowTable> {
        // Flows of the host's own may send a packet to conntrack before the stage does.
        let tables = match options.tables {
            None => vec![0],
            Some(_) => options.layout.entry_points().iter().map(|passage| passage.entry).collect(),
        };
        let mut flows = FlowTable::default();
        for &holder in &self.blocked {
            let (Holder::Sender(party) | Holder::Receiver(party)) = holder;
            let addresses = match party {
                Party::Address(address) => vec![address],
                Party::Tenant(tenant) => {
                    tenants.iter().filter(|pod| *pod.1 == tenant).map(|pod| *pod.0).collect()
                }
            };
            for address in addresses {
                let end = match holder {
                    Holder::Sender(_) => Match::source(address),
                    Holder::Receiver(_) => Match::destination(address),
                };
                for &table in &tables {
                    let flow = Flow::new(table, u16::MAX, end.clone().with(fragment()), []);
                    flows.replace(
                        flow.map_err(io::Error::other)?.with_cookie(options.layout.cookie),
                    );
                }
            }
        }
        Ok(flows)
    }
}

fn fragment() -> Term {
    Term::masked(Field::IpFrag, Field::FRAGMENT, Field::FRAGMENT)
}

/// Whether the flow has the shape of those that a [`Guard`] adds.
pub(super) fn is_blocking(flow: &Flow) -> bool {
    let key = flow.key();
    key.priority() == u16::MAX
        && flow.actions().is_empty()
        && key.matches().terms().len() == 3
        && key.matches().term(Field::IpFrag) == Some(&fragment())
}

/// Whether an installed flow is one that our [`Guard`] added.
pub(super) fn is_block(entry: &Entry, options: &Options) -> bool {
    options.owns_cookie(entry.cookie) && entry.flow().is_some_and(is_blocking)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Who is blocked while so many remote addresses each hold so many fragments for a local pod.
    fn blocked(senders: u8, count: u16) -> BTreeSet<Holder> {
        let line = |sender| {
            format!("frag list elem=(src=192.0.2.{sender},dst=10.0.0.1,num_fragments={count})\n")
        };
        let mut guard = Guard::default();
        let tenants = [([10, 0, 0, 1].into(), 7)].into();
        guard.choose_blocked(&String::from_iter((0..senders).map(line)), &tenants);
        guard.blocked
    }

    #[test]
    fn a_few_remote_senders_are_blocked_in_place_of_their_receiver() {
        let sender = |host| Holder::Sender(Party::Address([192, 0, 2, host].into()));
        assert_eq!(blocked(2, 500), BTreeSet::new());
        assert_eq!(blocked(2, 510), [sender(0), sender(1)].into());
        assert_eq!(blocked(250, 5), [Holder::Receiver(Party::Tenant(7))].into());
    }
}
