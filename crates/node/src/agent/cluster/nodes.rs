//! Where each node is, and which pods are behind it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::core::v1::Node;
use serde_json::value::RawValue;
use tenantflow::compile::Change;
use tenantflow::model::{Cidr, Family, Gateway, Kind, ObjectKey};

use crate::agent::host::Routing;

#[derive(Clone, PartialEq)]
pub struct Member {
    /// Its InternalIPs.
    pub addresses: Vec<IpAddr>,
    /// Its `podCIDRs`, each with its gateway: the first address after the range's own.
    pub ranges: Vec<(Cidr, IpAddr)>,
}

impl Member {
    fn read(object: &RawValue) -> Option<Self> {
        let node: Node = serde_json::from_str(object.get()).ok()?;
        let ranges = node.spec.and_then(|spec| spec.pod_cidrs).into_iter().flatten();
        let ranges = ranges.filter_map(|text| text.parse::<Cidr>().ok());
        let ranges = ranges.filter_map(|range| Some((range, range.nth(1)?)));
        let addresses = node.status.and_then(|status| status.addresses).into_iter().flatten();
        let internal = addresses
            .filter(|it| it.type_ == "InternalIP")
            .filter_map(|it| it.address.parse().ok());
        Some(Self { addresses: internal.collect(), ranges: ranges.collect() })
    }

    pub fn gateways(&self) -> impl Iterator<Item = IpAddr> {
        self.ranges.iter().map(|&(_, gateway)| gateway)
    }

    /// The ends of the tunnel to another. Both nodes choose the same: IPv4 ones if they can.
    pub fn tunnel_to(&self, other: &Self) -> Option<[IpAddr; 2]> {
        let of = |member: &Self, family| {
            member.addresses.iter().copied().find(|&it| Family::of(it) == family)
        };
        let ends = Family::ALL.into_iter().find_map(|it| Some([of(self, it)?, of(other, it)?]));
        ends.filter(|[near, far]| near != far)
    }

    pub fn overlaps(&self, other: Cidr) -> bool {
        self.ranges.iter().any(|&(range, _)| range.overlaps(other))
    }
}

pub struct Nodes {
    own: String,
    members: BTreeMap<String, Member>,
    /// The nodes of whose change the compiler has not heard.
    untold: BTreeSet<String>,
    changed: bool,
}

impl Nodes {
    pub fn new(own: &str) -> Self {
        Self {
            own: own.to_owned(),
            members: BTreeMap::new(),
            untold: BTreeSet::new(),
            changed: false,
        }
    }

    pub fn set(&mut self, name: &str, object: Option<&RawValue>) {
        let member = object.and_then(Member::read);
        // Most updates of a Node are heartbeats.
        if member.as_ref() != self.members.get(name) {
            match member {
                Some(member) => self.members.insert(name.to_owned(), member),
                None => self.members.remove(name),
            };
            self.untold.insert(name.to_owned());
            self.changed = true;
        }
    }

    pub fn named(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.members.iter()
    }

    pub fn own(&self) -> Result<&Member, String> {
        let (name, own) = (&self.own, self.members.get(&self.own));
        match own.ok_or_else(|| format!("there is no Node {name}"))? {
            own if own.ranges.is_empty() => Err(format!(
                "Node {name} has no podCIDRs; run kube-controller-manager with --allocate-node-cidrs"
            )),
            own => Ok(own),
        }
    }

    /// The gateways, for the compiler.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let gateway = |name: String| match self.members.get(&name) {
            Some(member) => Gateway::new(name, Vec::from_iter(member.gateways())).into(),
            None => Change::Remove(ObjectKey::new(Kind::NodeGateway, name)),
        };
        std::mem::take(&mut self.untold).into_iter().map(gateway).collect()
    }

    /// Whether any node has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    /// `others` are the ranges that lead to the bridge besides those of nodes.
    pub fn routing(&self, others: &[Cidr]) -> Option<Routing> {
        let ranges = self.ranges().chain(others.iter().copied()).collect();
        Some(Routing { gateways: self.own().ok()?.gateways().collect(), ranges })
    }

    fn ranges(&self) -> impl Iterator<Item = Cidr> {
        self.members.values().flat_map(|member| member.ranges.iter().map(|&(range, _)| range))
    }
}
