//! Where each node is, and which pods are behind it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::net::IpAddr;
use std::ops::Bound;

use serde::Deserialize;
use serde_json::value::RawValue;
use tenantflow::compile::Change;
use tenantflow::model::{Cidr, Diagnostic, Family, Gateway, Kind, Node, ObjectKey};

use crate::agent::host::Routing;
use crate::api::Report;

const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone, PartialEq)]
pub struct Member {
    /// Its InternalIPs.
    pub addresses: Vec<IpAddr>,
    /// Its ExternalIPs.
    pub external: Vec<IpAddr>,
    /// Its `podCIDRs`, each with its gateway: the first address after the range's own.
    pub ranges: Vec<(Cidr, IpAddr)>,
    /// Whether an agent has registered there, so that the tunnel leads to its host.
    pub has_agent: bool,
}

impl Member {
    pub fn gateways(&self) -> impl Iterator<Item = IpAddr> {
        self.ranges.iter().map(|&(_, gateway)| gateway)
    }

    /// The addresses at which it has node ports.
    pub fn all_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().chain(&self.external).copied().chain(self.gateways())
    }

    /// The ends of the tunnel to another. Both nodes choose the same: IPv4 ones if they can.
    pub fn tunnel_to(&self, other: &Self) -> Option<[IpAddr; 2]> {
        let of = |member: &Self, family| {
            member.addresses.iter().copied().find(|&address| Family::of(address) == family)
        };
        let ends = Family::ALL
            .into_iter()
            .find_map(|family| Some([of(self, family)?, of(other, family)?]));
        ends.filter(|[near, far]| near != far)
    }

    pub fn overlaps(&self, other: Cidr) -> bool {
        self.ranges.iter().any(|&(range, _)| range.overlaps(other))
    }
}

/// A Node as the API server has it.
#[derive(PartialEq)]
struct Listed {
    node: Node,
    internal: Vec<IpAddr>,
    /// In a form that sorts by time.
    created: String,
    uid: String,
}

/// What the model does not keep of a Node.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    uid: String,
    creation_timestamp: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<Address>,
}

#[derive(Deserialize)]
struct Address {
    r#type: String,
    address: String,
}

#[derive(Default)]
pub struct Nodes {
    own: String,
    listed: BTreeMap<String, Listed>,
    /// The names of the Leases by which agents register.
    leases: BTreeSet<String>,
    api_servers: BTreeSet<IpAddr>,
    members: BTreeMap<String, Member>,
    /// Why a node's `podCIDR` is not used.
    refusals: BTreeMap<String, String>,
    reports: Vec<Report>,
    /// The nodes of whose change the compiler has not heard.
    untold: BTreeSet<String>,
    /// Whether `members` must be worked out again.
    is_stale: bool,
    changed: bool,
}

impl Nodes {
    pub fn new(own: &str) -> Self {
        Self { own: own.to_owned(), ..Self::default() }
    }

    pub fn put(&mut self, node: Node, object: &RawValue) {
        let Manifest { metadata, status } = serde_json::from_str(object.get()).unwrap_or_default();
        let internal = status.addresses.iter().filter(|entry| entry.r#type == "InternalIP");
        let internal = internal.filter_map(|entry| entry.address.parse().ok()).collect();
        let name = node.name.clone();
        let listed =
            Listed { node, internal, created: metadata.creation_timestamp, uid: metadata.uid };
        // Most updates of a Node are heartbeats.
        if self.listed.get(&name) != Some(&listed) {
            self.listed.insert(name.clone(), listed);
            self.untold.insert(name);
            self.is_stale = true;
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.listed.remove(name);
        self.untold.insert(name.to_owned());
        self.is_stale = true;
    }

    pub fn set_lease(&mut self, name: &str, is_present: bool) {
        self.is_stale |=
            if is_present { self.leases.insert(name.to_owned()) } else { self.leases.remove(name) };
    }

    pub fn set_api_servers(&mut self, addresses: BTreeSet<IpAddr>) {
        self.is_stale |= addresses != self.api_servers;
        self.api_servers = addresses;
    }

    pub fn named(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.members.iter()
    }

    pub fn get(&self, name: &str) -> Option<&Member> {
        self.members.get(name)
    }

    pub fn own(&self) -> Result<&Member, String> {
        let name = &self.own;
        let own = self.members.get(name).ok_or_else(|| format!("there is no Node {name}"))?;
        if !own.ranges.is_empty() {
            return Ok(own);
        }
        Err(self.refusals.get(name).cloned().unwrap_or_else(|| {
            format!(
                "Node {name} has no podCIDRs; run kube-controller-manager with --allocate-node-cidrs"
            )
        }))
    }

    pub fn own_zone(&self) -> Option<&str> {
        self.listed.get(&self.own)?.node.labels.get(ZONE)
    }

    /// The UID of this node, if its agent has yet to register.
    pub fn unregistered(&self) -> Option<&str> {
        self.listed.get(&self.own).filter(|_| !self.leases.contains(&self.own)).map(|own| &*own.uid)
    }

    /// The nodes and their gateways, for the compiler.
    pub fn take_changes(&mut self) -> Vec<Change> {
        if take(&mut self.is_stale) {
            self.admit();
        }
        let changes = |name: String| match self.listed.get(&name).zip(self.members.get(&name)) {
            Some((listed, member)) => {
                let mut node = listed.node.clone();
                node.pod_cidrs = member.ranges.iter().map(|&(range, _)| range).collect();
                [node.into(), Gateway::new(name, Vec::from_iter(member.gateways())).into()]
            }
            None => [Kind::Node, Kind::NodeGateway]
                .map(|kind| Change::Remove(ObjectKey::new(kind, &name))),
        };
        take(&mut self.untold).into_iter().flat_map(changes).collect()
    }

    /// Decides which `podCIDRs` count. One that covers an address that is in use would send its
    /// traffic into a tunnel, and if that is the API server's, no one would hear of the correction.
    /// Older nodes come first, so that a new one cannot take anything from them.
    fn admit(&mut self) {
        let mut by_age = Vec::from_iter(&self.listed);
        by_age.sort_by_key(|&(name, listed)| (&listed.created, name));
        let api_servers = self.api_servers.iter().map(|&address| (address, None));
        let mut holders = BTreeMap::from_iter(api_servers);
        let own = self.listed.get(&self.own).into_iter().flat_map(|own| &own.node.addresses);
        holders.extend(own.map(|&address| (address, Some(&self.own))));

        let (mut members, mut refusals) = (BTreeMap::new(), BTreeMap::new());
        let mut taken = BTreeMap::<IpAddr, (Cidr, &String)>::new();
        for (name, Listed { node, internal, .. }) in by_age {
            for &address in &node.addresses {
                holders.entry(address).or_insert(Some(name));
            }
            let mut ranges = Vec::new();
            for &range in &node.pod_cidrs {
                let covered = holders.range(range.first()..=range.last()).next();
                let before = taken.range((Bound::Unbounded, Bound::Included(range.last())));
                let rival = before.map(|(_, rival)| rival).next_back();
                let cause = match (covered, rival.filter(|(other, _)| other.overlaps(range))) {
                    (Some((address, None)), _) => format!("covers the API server's {address}"),
                    (Some((address, Some(holder))), _) => format!("covers {holder}'s {address}"),
                    (None, Some((other, holder))) => format!("overlaps {holder}'s {other}"),
                    (None, None) => {
                        taken.insert(range.first(), (range, name));
                        ranges.extend(range.nth(1).map(|gateway| (range, gateway)));
                        continue;
                    }
                };
                let refusal = format!("the podCIDR {range} of Node {name} is not used: it {cause}");
                refusals.insert(name.clone(), refusal);
            }
            let external = node.addresses.iter().filter(|address| !internal.contains(address));
            let member = Member {
                addresses: internal.clone(),
                external: external.copied().collect(),
                ranges,
                has_agent: self.leases.contains(name),
            };
            if self.members.get(name) != Some(&member) {
                self.untold.insert(name.clone());
            }
            members.insert(name.clone(), member);
        }

        for (name, refusal) in &refusals {
            if self.refusals.get(name) != Some(refusal) {
                self.reports.push(Report {
                    key: ObjectKey::new(Kind::Node, name),
                    uid: self.listed[name].uid.clone(),
                    generation: 0,
                    faults: vec![Diagnostic::error("pod-cidr", refusal)],
                    accepted: None,
                });
            }
        }
        self.changed |= members != self.members;
        (self.members, self.refusals) = (members, refusals);
    }

    /// Whether any node has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        take(&mut self.changed)
    }

    pub fn take_reports(&mut self) -> Vec<Report> {
        take(&mut self.reports)
    }

    /// `others` are the ranges that lead to the bridge besides those of nodes.
    pub fn routing(&self, others: &[Cidr]) -> Option<Routing> {
        let own = self.own().ok()?;
        Some(Routing {
            addresses: own.addresses.clone(),
            gateways: own.gateways().collect(),
            ranges: self.ranges().chain(others.iter().copied()).collect(),
        })
    }

    pub fn ranges(&self) -> impl Iterator<Item = Cidr> {
        self.members.values().flat_map(|member| member.ranges.iter().map(|&(range, _)| range))
    }
}
