//! Finds the translated connections that no longer fit the topology.
//!
//! Conntrack keeps a translation for as long as packets come, and the flows then drop them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use tenantflow::compile::Compiler;
use tenantflow::model::provider::Segment;
use tenantflow::model::{DEFAULT_NETWORK, Protocol};

/// How often to look although nothing has changed, for the connections of remote pods that have gone.
const CENSUS: Duration = Duration::from_secs(60);

/// What some connections of one network have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Translation {
    pub pod: IpAddr,
    /// The address on the provider network.
    pub address: IpAddr,
    pub way: Way,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    Out,
    /// With the protocol, the external port and the internal one, if it has ports.
    In(Option<(Protocol, u16, u16)>),
}

#[derive(Default)]
pub struct Translations {
    /// The networks with routers, as they were at the last look, less their pods.
    segments: Vec<Segment>,
    looked: Option<Instant>,
    /// The addresses that no pod had at the last look and the one before. A new pod's may take a moment.
    unheld: [BTreeSet<IpAddr>; 2],
}

impl Translations {
    /// The ids of the networks whose connections are to be listed now.
    pub fn due(&mut self, compiler: &Compiler) -> Vec<u16> {
        let segments = || compiler.topology().segments.iter().filter(|it| !it.routers.is_empty());
        let parts = |it: &'_ Segment, old: &'_ Segment| {
            (it.id, &it.routers, &it.floating) == (old.id, &old.routers, &old.floating)
        };
        let is_same = segments().count() == self.segments.len()
            && segments().zip(&self.segments).all(|it| parts(it.0, it.1));
        if self.looked.is_none_or(|at| at.elapsed() > CENSUS) {
            (self.looked, self.unheld[1]) =
                (Some(Instant::now()), std::mem::take(&mut self.unheld[0]));
        } else if is_same {
            return Vec::new();
        }
        self.segments = segments().cloned().collect();
        self.segments.iter_mut().for_each(|it| it.ports = Vec::new());
        let is_here = |it: &&Segment| {
            compiler
                .presences()
                .iter()
                .any(|own| own.network == it.network && own.gateway.is_some())
        };
        segments().filter(is_here).map(|it| it.id).collect()
    }

    pub fn is_stale(
        &mut self,
        network: u16,
        Translation { pod, address, way }: Translation,
        compiler: &Compiler,
    ) -> bool {
        let Some(segment) = compiler.topology().segments.iter().find(|it| it.id == network) else {
            return true;
        };
        let leading = segment
            .floating
            .iter()
            .flat_map(|it| it.mappings.iter().map(move |one| (it.address, one)));
        let mut leading = leading.filter(|it| it.1.address == pod);
        if let Way::In(ports) = way {
            return !leading.any(|(own, mapping)| {
                own == address && (mapping.ports.is_none() || mapping.ports == ports)
            });
        }
        if let Some((own, _)) = leading.find(|it| it.1.ports.is_none()) {
            return own != address;
        }
        if compiler.pod_at(DEFAULT_NETWORK, pod).is_none() {
            self.unheld[0].insert(pod);
            return self.unheld[1].contains(&pod);
        }
        !segment.routers.iter().any(|it| it.addresses.contains(&address))
    }
}
