//! The addresses that names have had, and until when.
//!
//! One whose time is up stays, as expired, while a connection to it is open. The cache is saved,
//! as pods keep their answers through a restart of the agent.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tenantflow::compile::Change;
use tenantflow::model::{DnsAnswer, Kind, ObjectKey};

use super::Answer;
use crate::agent::conntrack::Open;
use crate::agent::state;

/// The most pairs of name and address. A wildcard lets a pod ask for any number.
const CAPACITY: usize = 16_384;
const LONGEST_TTL: u32 = 7 * 24 * 3600;
/// How often conntrack is asked which expired addresses are still in use.
const CENSUS: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Saved {
    name: String,
    address: IpAddr,
    expires: SystemTime,
}

pub struct Cache {
    file: PathBuf,
    grace: Duration,
    names: BTreeMap<String, BTreeMap<IpAddr, SystemTime>>,
    /// The pairs whose time is not up, the soonest first.
    current: BTreeSet<(SystemTime, IpAddr, String)>,
    /// How many of those each address has.
    holders: BTreeMap<IpAddr, usize>,
    len: usize,
    changed_names: BTreeSet<String>,
    changed_addresses: BTreeSet<IpAddr>,
    unsaved: bool,
    next_census: SystemTime,
}

impl Cache {
    pub fn load(state: &Path, grace: Duration) -> Self {
        let (names, current, holders, changed_names, changed_addresses) = Default::default();
        let mut cache = Self {
            file: state.join("dns.json"),
            grace,
            names,
            current,
            holders,
            len: 0,
            changed_names,
            changed_addresses,
            unsaved: false,
            next_census: SystemTime::UNIX_EPOCH,
        };
        for Saved { name, address, expires } in state::load::<Vec<_>>(&cache.file) {
            cache.insert(name, address, expires);
        }
        cache
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn learn(&mut self, answers: impl Iterator<Item = Answer>, now: SystemTime) {
        let mut is_news = false;
        for Answer { name, address, ttl } in answers {
            let expires = now + Duration::from_secs(ttl.min(LONGEST_TTL).into()) + self.grace;
            is_news |= self.insert(name, address, expires);
        }
        if self.len > CAPACITY {
            self.make_room();
        }
        if is_news {
            self.save();
        }
    }

    /// Expires what is due, and returns the changes for the compiler.
    pub fn take_changes(&mut self, now: SystemTime) -> Vec<Change> {
        while let Some((expires, address, name)) =
            self.current.first().filter(|it| it.0 <= now).cloned()
        {
            self.retire(name, address, expires);
        }
        let change = |name: String| {
            let Some(addresses) = self.names.get(&name) else {
                return Change::Remove(ObjectKey::new(Kind::DnsAnswer, name));
            };
            let mut answer = DnsAnswer::new(name, []);
            (answer.addresses, answer.expired) =
                addresses.keys().partition(|it| addresses[it] > now);
            answer.into()
        };
        mem::take(&mut self.changed_names).into_iter().map(change).collect()
    }

    /// The addresses that may have come or gone, and whether some name has each now.
    pub fn take_addresses(&mut self) -> Vec<(IpAddr, bool)> {
        let changed = mem::take(&mut self.changed_addresses).into_iter();
        changed.map(|address| (address, self.holders.contains_key(&address))).collect()
    }

    /// Saves renewed times. Returns whether to ask for the open connections.
    pub fn tend(&mut self, now: SystemTime) -> bool {
        if self.unsaved {
            self.save();
        }
        let is_due = self.len > self.current.len() && now >= self.next_census;
        if is_due {
            self.next_census = now + CENSUS;
        }
        is_due
    }

    pub fn forget_closed(&mut self, open: &Open) {
        // An address counts until the next tick, so a connection may have opened that late.
        let before = open.at - Duration::from_secs(2);
        self.forget(|address, expires| expires < before && !open.servers.contains(&address));
    }

    /// Returns whether the pair was not current before.
    fn insert(&mut self, name: String, address: IpAddr, expires: SystemTime) -> bool {
        let addresses = self.names.entry(name.clone()).or_default();
        let old = addresses.get(&address).copied();
        // Another pod may hold the earlier answer for longer.
        let expires = old.map_or(expires, |old| old.max(expires));
        addresses.insert(address, expires);
        let is_news = !old.is_some_and(|old| self.current.remove(&(old, address, name.clone())));
        if is_news {
            *self.holders.entry(address).or_default() += 1;
            self.changed_addresses.insert(address);
            self.changed_names.insert(name.clone());
        }
        self.current.insert((expires, address, name));
        (self.len, self.unsaved) = (self.len + usize::from(old.is_none()), true);
        is_news
    }

    fn retire(&mut self, name: String, address: IpAddr, expires: SystemTime) {
        if self.current.remove(&(expires, address, name.clone())) {
            let holders = self.holders.remove(&address).filter(|&count| count > 1);
            self.holders.extend(holders.map(|count| (address, count - 1)));
            self.changed_addresses.insert(address);
        }
        self.changed_names.insert(name);
    }

    fn forget(&mut self, mut is_gone: impl FnMut(IpAddr, SystemTime) -> bool) {
        let mut gone = Vec::new();
        self.names.retain(|name, addresses| {
            let extracted =
                addresses.extract_if(.., |&address, expires| is_gone(address, *expires));
            gone.extend(extracted.map(|(address, expires)| (name.clone(), address, expires)));
            !addresses.is_empty()
        });
        (self.len, self.unsaved) = (self.len - gone.len(), self.unsaved || !gone.is_empty());
        gone.into_iter().for_each(|(name, address, expires)| self.retire(name, address, expires));
    }

    /// Forgets an eighth: what expired first, or will.
    fn make_room(&mut self) {
        let mut times = Vec::from_iter(self.names.values().flat_map(BTreeMap::values).copied());
        let mut excess = self.len - CAPACITY / 8 * 7;
        let last = *times.select_nth_unstable(excess).1;
        tracing::warn!("more than {CAPACITY} addresses from DNS; forgetting {excess}");
        self.forget(|_, expires| {
            expires <= last && excess.checked_sub(1).map(|left| excess = left).is_some()
        });
    }

    fn save(&mut self) {
        let saved = Vec::from_iter(self.names.iter().flat_map(|(name, addresses)| {
            addresses.iter().map(|(&address, &expires)| Saved {
                name: name.clone(),
                address,
                expires,
            })
        }));
        state::save(&self.file, &saved);
        self.unsaved = false;
    }
}

#[cfg(test)]
mod tests {
    use tenantflow::model::Object;

    use super::*;

    const ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn answer(name: impl ToString, ttl: u32) -> Answer {
        Answer { name: name.to_string(), address: ADDRESS, ttl }
    }

    fn states(cache: &mut Cache, seconds: u64) -> Vec<&'static str> {
        Vec::from_iter(cache.take_changes(at(seconds)).into_iter().map(|change| match change {
            Change::Put(Object::DnsAnswer(answer)) if answer.expired.is_empty() => "current",
            Change::Put(_) => "expired",
            _ => "gone",
        }))
    }

    #[test]
    fn an_address_lasts_for_its_longest_answer_and_then_for_its_connections() {
        let state = tempfile::tempdir().unwrap();
        let load = || Cache::load(state.path(), Duration::from_secs(5));
        let mut cache = load();
        cache.learn([answer("a", 60), answer("a", 1), answer("b", 0)].into_iter(), at(100));
        assert_eq!(states(&mut cache, 104), ["current"; 2]);
        assert_eq!(
            (states(&mut cache, 164), cache.take_addresses()),
            (vec!["expired"], vec![(ADDRESS, true)])
        );

        let mut cache = load();
        assert_eq!(states(&mut cache, 164), ["current", "expired"]);
        assert_eq!(
            (states(&mut cache, 165), cache.take_addresses()),
            (vec!["expired"], vec![(ADDRESS, false)])
        );
        cache.forget_closed(&Open { servers: [ADDRESS].into(), at: at(200) });
        assert_eq!(cache.len(), 2);
        cache.forget_closed(&Open { servers: [].into(), at: at(200) });
        assert_eq!((states(&mut cache, 200), cache.len()), (vec!["gone"; 2], 0));
    }

    #[test]
    fn a_full_cache_forgets_what_expires_first() {
        let state = tempfile::tempdir().unwrap();
        let mut cache = Cache::load(state.path(), Duration::ZERO);
        cache.learn(
            (0..CAPACITY).map(|name| answer(name, 10)).chain([answer("lasting", 20)]),
            at(0),
        );
        assert_eq!((cache.len(), cache.current.len()), (CAPACITY / 8 * 7, CAPACITY / 8 * 7));
        assert!(cache.names.contains_key("lasting"));
    }
}
