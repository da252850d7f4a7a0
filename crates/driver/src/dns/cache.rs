//! Holds the addresses that policy has for each name, and until when.
//!
//! An address whose time is up opens no new connection. It stays, as expired, while a connection to it is open.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tenantflow_cluster::{Cluster, DnsAnswer, Kind, ObjectKey};
use tenantflow_compile::Change;

use super::Open;
use super::quota::{self, CAPACITY};

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    /// Without one, it counts for all pods.
    pub namespace: Option<String>,
    pub address: IpAddr,
    pub expires: SystemTime,
}

/// An entry's namespace and address.
type Key = (Option<String>, IpAddr);

#[derive(Default)]
pub struct Cache {
    names: BTreeMap<String, BTreeMap<Key, SystemTime>>,
    /// The entries whose time is not up, the soonest first.
    current: BTreeSet<(SystemTime, String, Key)>,
    /// How many of those each address has.
    holders: BTreeMap<IpAddr, usize>,
    len: usize,
    changed_names: BTreeSet<String>,
    changed_addresses: BTreeSet<IpAddr>,
}

impl Cache {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn has_expired(&self) -> bool {
        self.len > self.current.len()
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.names.iter().flat_map(|(name, entries)| {
            entries.iter().map(|((namespace, address), &expires)| Entry {
                name: name.clone(),
                namespace: namespace.clone(),
                address: *address,
                expires,
            })
        })
    }

    pub fn addresses(
        &self,
        namespace: &str,
        name: &str,
    ) -> impl Iterator<Item = (IpAddr, SystemTime)> {
        let entries = self.names.get(name).into_iter().flatten();
        let own = entries.filter(move |((owner, _), _)| owner.as_deref() == Some(namespace));
        own.map(|((_, address), &expires)| (*address, expires))
    }

    /// Returns whether the entry was not current before.
    pub fn insert(&mut self, Entry { name, namespace, address, expires }: Entry) -> bool {
        let entries = self.names.entry(name.clone()).or_default();
        let key = (namespace, address);
        let old = entries.get(&key).copied();
        // Another pod may hold the earlier answer for longer.
        let expires = old.map_or(expires, |old| old.max(expires));
        entries.insert(key.clone(), expires);
        let is_news =
            !old.is_some_and(|old| self.current.remove(&(old, name.clone(), key.clone())));
        if is_news {
            *self.holders.entry(address).or_default() += 1;
            self.changed_addresses.insert(address);
            self.changed_names.insert(name.clone());
        }
        self.current.insert((expires, name, key));
        self.len += usize::from(old.is_none());
        is_news
    }

    /// Expires what is due, and returns the changes for the compiler.
    pub fn take_changes(&mut self, now: SystemTime) -> Vec<Change> {
        while let Some(due) = self.current.first().filter(|(end, ..)| *end <= now).cloned() {
            self.retire(due);
        }
        let change = |name: String| {
            let Some(entries) = self.names.get(&name) else {
                return Change::Remove(ObjectKey::new(Kind::DnsAnswer, name));
            };
            let mut answer = DnsAnswer::new(name, []);
            for ((namespace, address), &expires) in entries {
                let (current, expired) = match namespace {
                    Some(namespace) => {
                        let own = answer.namespaces.entry(namespace.clone()).or_default();
                        (&mut own.addresses, &mut own.expired)
                    }
                    None => (&mut answer.addresses, &mut answer.expired),
                };
                if expires > now { current } else { expired }.push(*address);
            }
            answer.into()
        };
        mem::take(&mut self.changed_names).into_iter().map(change).collect()
    }

    /// The addresses that may have come or gone, and whether some name has each now.
    pub fn take_addresses(&mut self) -> Vec<(IpAddr, bool)> {
        let changed = mem::take(&mut self.changed_addresses).into_iter();
        changed.map(|address| (address, self.holders.contains_key(&address))).collect()
    }

    pub fn forget_closed(&mut self, open: &Open) {
        // An address counts until the next tick, so a connection may have opened that late.
        let before = open.at - Duration::from_secs(2);
        let expired = self.entries().filter(|entry| entry.expires < before);
        let closed = expired.filter(|entry| !open.servers.contains(&entry.address));
        for Entry { name, namespace, address, .. } in Vec::from_iter(closed) {
            self.forget(name, (namespace, address));
        }
    }

    pub fn make_room(&mut self, cluster: &Cluster) {
        if self.len <= CAPACITY {
            return;
        }
        let entries = self.names.iter().flat_map(|(name, entries)| {
            entries.iter().map(|(key, &expires)| {
                (key.0.as_deref().unwrap_or_default(), expires, (name.clone(), key.clone()))
            })
        });
        for (tenant, excess) in quota::excess(entries, cluster) {
            let count = excess.len();
            tracing::warn!(
                "more than {CAPACITY} addresses from DNS; forgetting {count} of {tenant}"
            );
            for (name, key) in excess {
                self.forget(name, key);
            }
        }
    }

    fn retire(&mut self, entry: (SystemTime, String, Key)) {
        let was_current = self.current.remove(&entry);
        let (_, name, (_, address)) = entry;
        if was_current {
            let holders = self.holders.remove(&address).filter(|&count| count > 1);
            self.holders.extend(holders.map(|count| (address, count - 1)));
            self.changed_addresses.insert(address);
        }
        self.changed_names.insert(name);
    }

    fn forget(&mut self, name: String, key: Key) {
        let Some(entries) = self.names.get_mut(&name) else { return };
        let Some(expires) = entries.remove(&key) else { return };
        if entries.is_empty() {
            self.names.remove(&name);
        }
        self.len -= 1;
        self.retire((expires, name, key));
    }
}

#[cfg(test)]
mod tests {
    use tenantflow_cluster::{Namespace, Object, TenantDefinition};

    use super::*;

    const ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn entry(namespace: &str, name: impl ToString, expires: u64) -> Entry {
        let namespace = Some(namespace.to_owned());
        Entry { name: name.to_string(), namespace, address: ADDRESS, expires: at(expires) }
    }

    fn states(cache: &mut Cache, seconds: u64) -> Vec<&'static str> {
        Vec::from_iter(cache.take_changes(at(seconds)).into_iter().map(|change| {
            let Change::Put(Object::DnsAnswer(answer)) = change else { return "gone" };
            if answer.all_addresses().count() > 0 { "current" } else { "expired" }
        }))
    }

    #[test]
    fn an_address_lasts_for_its_longest_answer_and_then_for_its_connections() {
        let mut cache = Cache::default();
        for (name, expires) in [("a", 165), ("a", 106), ("b", 105)] {
            cache.insert(entry("shop", name, expires));
        }
        assert_eq!(states(&mut cache, 104), ["current"; 2]);
        assert_eq!(states(&mut cache, 164), ["expired"]);
        assert_eq!(cache.take_addresses(), [(ADDRESS, true)]);
        assert_eq!(states(&mut cache, 165), ["expired"]);
        assert_eq!(cache.take_addresses(), [(ADDRESS, false)]);
        cache.forget_closed(&Open { servers: [ADDRESS].into(), at: at(200) });
        assert_eq!(cache.len(), 2);
        cache.forget_closed(&Open { servers: [].into(), at: at(200) });
        assert_eq!((states(&mut cache, 200), cache.len()), (vec!["gone"; 2], 0));
    }

    #[test]
    fn an_entry_without_a_namespace_counts_for_all_pods() {
        let saved = r#"{"name":"a","address":"192.0.2.1","expires":{"secs_since_epoch":9,"nanos_since_epoch":0}}"#;
        let mut cache = Cache::default();
        cache.insert(serde_json::from_str(saved).unwrap());
        let [Change::Put(answer)] = &cache.take_changes(at(0))[..] else { panic!() };
        assert_eq!(*answer, DnsAnswer::new("a", [ADDRESS]).into());
    }

    #[test]
    fn a_full_cache_takes_from_the_tenant_that_has_most_however_many_namespaces_it_has() {
        let mut cluster = Cluster::from_iter([TenantDefinition::new("default", ["tenant"])]);
        let mut cache = Cache::default();
        for number in 0..CAPACITY {
            let namespace = format!("blog-{}", number % 100);
            cache.insert(entry(&namespace, number, 1000 + number as u64));
            let labels = tenantflow_cluster::Labels::from_iter([("tenant", "blue")]);
            cluster.insert(Namespace::new(namespace, labels));
        }
        for number in 0..5000 {
            cache.insert(entry("shop", number, 10));
        }
        cache.make_room(&cluster);
        assert_eq!((cache.len(), cache.current.len()), (CAPACITY / 8 * 7, CAPACITY / 8 * 7));
        assert_eq!(cache.entries().filter(|entry| entry.expires == at(10)).count(), 5000);
        assert!(cache.names.contains_key(&(CAPACITY - 1).to_string()));
    }
}
