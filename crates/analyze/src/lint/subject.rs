//! Most lints look at one side of one class of pods at a time, which is their subject.

use fixedbitset::FixedBitSet;
use tenantflow_cluster::{Pod, Side};

use super::Example;
use crate::reach::{Class, CoarseClasses, Endpoints, Representatives, SideRules};
use crate::services::{Id, ServiceSets};

pub(super) struct Subject<'s, 'a> {
    pub coarse: &'s CoarseClasses<'s, 'a>,
    /// The classes that are its endpoints.
    pub representatives: &'s Representatives,
    /// The index of its class.
    pub index: usize,
    pub pod: &'a Pod,
    pub side: Side,
    pub rules: SideRules<'a>,
    /// The endpoints with which it can have a connection.
    pub others: FixedBitSet,
    pub endpoints: &'s mut Endpoints<'a>,
    pub sets: &'s mut ServiceSets,
}

impl Subject<'_, '_> {
    /// A connection with this endpoint, on one of these services.
    pub fn example(&self, peer: usize, services: Id) -> Example {
        self.example_with_class(self.representatives.classes[peer], services)
    }

    pub fn example_with_class(&self, peer: usize, services: Id) -> Example {
        let space = self.coarse.space;
        let name = |pod: &Pod| format!("{}/{}", pod.namespace, pod.name);
        let Class { pod, second_pod, addresses, .. } = &space.classes[peer];
        let other = match second_pod.filter(|_| *pod == Some(self.pod)).or(*pod) {
            Some(pod) => name(pod),
            None => addresses[0].iter().map(ToString::to_string).collect(),
        };
        let (client, server) = match self.side {
            Side::Egress => (name(self.pod), other),
            Side::Ingress => (other, name(self.pod)),
        };
        Example { client, server, service: self.sets.get(services).example(space.family) }
    }
}
