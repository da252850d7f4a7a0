//! Finds the translated connections that no longer fit the topology.
//!
//! Conntrack keeps an old translation for as long as packets come, while the new flows drop them. So such an
//! entry must be flushed, after which the next packet is translated anew.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use tenantflow::compile::Compiler;
use tenantflow::model::DEFAULT_NETWORK;
use tenantflow::model::provider::Segment;

use crate::agent::conntrack::dump::{Direction, Translation};

/// How often to look although nothing has changed, for the connections of remote pods that have gone.
const SCAN_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Translations {
    /// The networks with routers, as they were at the last look, less their pods.
    segments: Vec<Segment>,
    scanned: Option<Instant>,
    /// The addresses that no pod had at the last look and the one before. A new pod's may take a moment.
    unheld: [BTreeSet<IpAddr>; 2],
}

impl Translations {
    /// The ids of the networks whose connections are to be listed now.
    pub fn due(&mut self, compiler: &Compiler) -> Vec<u16> {
        let all = compiler.topology().segments.iter();
        let segments = all.filter(|segment| !segment.routers.is_empty());
        let is_same = segments.clone().map(translating).eq(self.segments.iter().map(translating));
        if self.scanned.is_none_or(|at| at.elapsed() > SCAN_INTERVAL) {
            self.scanned = Some(Instant::now());
            self.unheld[1] = std::mem::take(&mut self.unheld[0]);
        } else if is_same {
            return Vec::new();
        }
        self.segments = segments.cloned().collect();
        for segment in &mut self.segments {
            segment.ports = Vec::new();
        }
        let has_router_here = |segment: &&Segment| {
            let mut presences = compiler.presences().iter();
            presences.any(|own| own.network == segment.network && own.gateway.is_some())
        };
        self.segments.iter().filter(has_router_here).map(|segment| segment.id).collect()
    }

    /// Whether the topology would translate these connections otherwise, or not at all.
    pub fn is_stale(
        &mut self,
        network: u16,
        translation: Translation,
        compiler: &Compiler,
    ) -> bool {
        let Translation { pod, address, direction } = translation;
        let mut segments = compiler.topology().segments.iter();
        let Some(segment) = segments.find(|segment| segment.id == network) else { return true };
        // The floating addresses that lead to the pod, each with its ports if it forwards only some.
        let mut leading = segment.floating.iter().flat_map(|floating| {
            let mappings = floating.mappings.iter().filter(|mapping| mapping.address == pod);
            mappings.map(|mapping| (floating.address, mapping.ports))
        });
        match direction {
            Direction::Inbound(ports) => {
                !leading.any(|(own, only)| own == address && (only.is_none() || only == ports))
            }
            Direction::Outbound => match leading.find(|(_, only)| only.is_none()) {
                Some((own, _)) => own != address,
                None if compiler.pod_at(DEFAULT_NETWORK, pod).is_none() => {
                    self.unheld[0].insert(pod);
                    self.unheld[1].contains(&pod)
                }
                None => !segment.routers.iter().any(|router| router.addresses.contains(&address)),
            },
        }
    }
}

/// The parts of a network that its translations depend on.
fn translating(segment: &Segment) -> impl PartialEq {
    (segment.id, &segment.routers, &segment.floating)
}
