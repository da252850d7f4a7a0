//! Remembers what the resolver has told each namespace that is in no flow.
//!
//! Those are aliases, and the addresses of names that have no rule yet. When a rule comes, they count at once, so
//! a pod need not ask again.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tenantflow_cluster::Cluster;

use super::quota::{self, CAPACITY};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fact {
    Address(IpAddr),
    /// The name is where this other one leads.
    TargetOf(String),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Record {
    pub namespace: String,
    pub name: String,
    pub fact: Fact,
}

#[derive(Default)]
pub struct Recent(BTreeMap<Record, SystemTime>);

impl Recent {
    pub fn insert(&mut self, record: Record, expires: SystemTime) {
        let end = self.0.entry(record).or_insert(expires);
        *end = expires.max(*end);
    }

    pub fn records(&self) -> impl Iterator<Item = (&Record, SystemTime)> {
        self.0.iter().map(|(record, &expires)| (record, expires))
    }

    pub fn about(&self, namespace: &str, name: &str) -> impl Iterator<Item = (&Fact, SystemTime)> {
        let fact = Fact::Address(Ipv4Addr::UNSPECIFIED.into());
        let first = Record { namespace: namespace.to_owned(), name: name.to_owned(), fact };
        let records = self.0.range(first..);
        records
            .take_while(move |(record, _)| record.namespace == namespace && record.name == name)
            .map(|(record, &expires)| (&record.fact, expires))
    }

    pub fn extract(&mut self, wanted: impl Fn(&Record) -> bool) -> Vec<(Record, SystemTime)> {
        self.0.extract_if(.., |record, _| wanted(record)).collect()
    }

    pub fn expire(&mut self, now: SystemTime) {
        self.0.retain(|_, expires| *expires > now);
    }

    pub fn make_room(&mut self, cluster: &Cluster) {
        if self.0.len() > CAPACITY {
            let entries = self.records().map(|(record, end)| (&*record.namespace, end, record));
            let excess = quota::excess(entries, cluster).into_values().flatten();
            for record in Vec::from_iter(excess.cloned()) {
                self.0.remove(&record);
            }
        }
    }
}
