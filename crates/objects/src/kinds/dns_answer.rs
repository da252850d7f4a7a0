//! DNSAnswer, with which an integrator tells the compiler the addresses of a domain name.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::{Value, json};
use tenantflow_manifest::decode::{Field, Fields, Metadata, Spec};
use tenantflow_manifest::write::sparse;
use tenantflow_manifest::{Kind, Source};

use crate::resource::{Resource, keep_shared};

/// The addresses that a domain name has now, for `domainNames` peers: the kind `DNSAnswer`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DnsAnswer {
    /// The domain name, which is also this object's. Matching ignores case and a final dot.
    pub name: String,
    /// The addresses.
    pub addresses: Vec<IpAddr>,
    /// Addresses that it no longer has. They count only for connections that opened while it did.
    pub expired: Vec<IpAddr>,
    /// Further addresses, each of which counts only for the pods of one namespace.
    pub namespaces: BTreeMap<String, DnsAddresses>,
    /// Where it was read.
    pub source: Source,
}

/// The part of a [`DnsAnswer`] that the pods of one namespace were given.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DnsAddresses {
    /// As [`DnsAnswer::addresses`].
    pub addresses: Vec<IpAddr>,
    /// As [`DnsAnswer::expired`].
    pub expired: Vec<IpAddr>,
}

impl DnsAnswer {
    /// The addresses of `name`.
    pub fn new(name: impl Into<String>, addresses: impl Into<Vec<IpAddr>>) -> Self {
        let (name, addresses) = (name.into(), addresses.into());
        let (expired, namespaces, source) = Default::default();
        Self { name, addresses, expired, namespaces, source }
    }

    /// The addresses that have not expired, whomever they count for.
    pub fn all_addresses(&self) -> impl Iterator<Item = &IpAddr> {
        self.addresses.iter().chain(self.namespaces.values().flat_map(|own| &own.addresses))
    }
}

impl Resource for DnsAnswer {
    fn identity(&self) -> (Kind, Option<&str>, &str) {
        (Kind::DnsAnswer, None, &self.name)
    }

    fn read(manifest: Fields<'_>, metadata: Metadata<'_>) -> Option<Self> {
        let spec = Spec::read(manifest, &["addresses", "expired", "namespaces"]);
        let lists =
            |fields: Spec<'_>| ["addresses", "expired"].map(|key| fields.each(key, Field::address));
        let of_namespace = |entry: Field<'_>| {
            let fields = entry.record(&["name", "addresses", "expired"])?;
            Some((fields.require("name")?.text()?.to_owned(), lists(Spec(Some(fields)))))
        };
        let mut namespaces = BTreeMap::<_, DnsAddresses>::new();
        for (namespace, [addresses, expired]) in spec.each("namespaces", of_namespace) {
            let own = namespaces.entry(namespace).or_default();
            own.addresses.extend(addresses);
            own.expired.extend(expired);
        }
        let [addresses, expired] = lists(spec);
        Some(Self { name: metadata.name, addresses, expired, namespaces, source: metadata.source })
    }

    fn write(&self) -> Value {
        let namespaces = self.namespaces.iter().map(|(name, own)| {
            sparse(json!({"name": name, "addresses": own.addresses, "expired": own.expired}))
        });
        json!({"spec": sparse(json!({
            "addresses": self.addresses,
            "expired": self.expired,
            "namespaces": Value::from_iter(namespaces),
        }))})
    }

    fn merge_conflicting(&mut self, mut copy: Self) {
        for (namespace, own) in &mut self.namespaces {
            let other = copy.namespaces.remove(namespace).unwrap_or_default();
            keep_shared(&mut own.addresses, other.addresses);
            keep_shared(&mut own.expired, other.expired);
        }
        keep_shared(&mut self.addresses, copy.addresses);
        keep_shared(&mut self.expired, copy.expired);
    }
}
