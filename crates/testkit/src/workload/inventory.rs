//! This module builds the nodes, namespaces and pods that all shapes share. Pods are spread over
//! the nodes at random, by the workload's seed.

use std::net::{IpAddr, Ipv4Addr};

use fastrand::Rng;
use tenantflow_cluster::{
    Cluster, ContainerPort, Labels, NAME_LABEL, Namespace, Node, Pod, Protocol,
};

const PODS_A_NODE: usize = 100;
const REPLICAS: usize = 5;
pub(super) const PODS_A_NAMESPACE: usize = APPS.len() * REPLICAS;

/// A set of replicas that serve one TCP port.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct App {
    pub name: &'static str,
    pub port: u16,
}

pub(super) const WEB: App = App { name: "web", port: 8080 };
pub(super) const API: App = App { name: "api", port: 8443 };
pub(super) const WORKER: App = App { name: "worker", port: 9000 };
pub(super) const CACHE: App = App { name: "cache", port: 6379 };
pub(super) const DB: App = App { name: "db", port: 5432 };
pub(super) const APPS: [App; 5] = [WEB, API, WORKER, CACHE, DB];

/// An app of the platform, and the namespace that it has to itself.
pub(super) type SystemApp = (&'static str, App);

pub(super) const DNS: SystemApp = ("kube-system", App { name: "dns", port: 53 });
pub(super) const MONITORING: SystemApp = ("monitoring", App { name: "prometheus", port: 9090 });
pub(super) const EDGE: SystemApp = ("edge", App { name: "gateway", port: 443 });

/// A namespace label with few values, so that each value selects much of the cluster.
#[derive(Clone, Copy)]
pub(super) struct Group {
    key: &'static str,
    values: &'static [&'static str],
}

pub(super) const ORG: Group = Group {
    key: "org",
    values: &[
        "org-0", "org-1", "org-2", "org-3", "org-4", "org-5", "org-6", "org-7", "org-8", "org-9",
    ],
};
pub(super) const GROUPS: [Group; 3] = [
    Group { key: "env", values: &["prod", "staging", "dev"] },
    ORG,
    Group { key: "data", values: &["public", "internal", "secret", "regulated"] },
];

impl Group {
    /// The label with the value at `index`, which wraps around.
    pub fn label(self, index: usize) -> (&'static str, &'static str) {
        (self.key, self.values[index % self.values.len()])
    }

    pub fn any_label(self, rng: &mut Rng) -> (&'static str, &'static str) {
        (self.key, pick(rng, self.values))
    }
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

pub(super) fn cluster(rng: &mut Rng, namespaces: &[String], tenants: usize) -> Cluster {
    let system = [DNS, MONITORING, EDGE];
    let mut cluster = Cluster::default();
    cluster.extend(system.map(|(name, _)| Namespace::new(name, [(NAME_LABEL, name)])));
    for (index, name) in namespaces.iter().enumerate() {
        let mut labels = Labels::from(GROUPS.map(|group| group.any_label(rng)));
        labels.insert(NAME_LABEL, name);
        labels.insert("tenant", format!("t{}", index * tenants / namespaces.len()));
        cluster.insert(Namespace::new(name, labels));
    }

    let mut slots: Vec<usize> = (0..namespaces.len() * PODS_A_NAMESPACE).collect();
    rng.shuffle(&mut slots);
    cluster.extend(nodes(slots.len()));
    let user = namespaces.iter().flat_map(|name| APPS.map(|app| (name.as_str(), app)));
    let apps = system.into_iter().chain(user.skip(system.len()));
    for ((namespace, app), slots) in apps.zip(slots.chunks(REPLICAS)) {
        let pods = slots.iter().enumerate();
        cluster.extend(pods.map(|(replica, &slot)| pod(namespace, app, replica, slot)));
    }
    cluster
}

/// Enough for so many pods.
pub(super) fn nodes(pods: usize) -> impl Iterator<Item = Node> {
    let node = |index| Node::new(format!("node-{index}"), [after([172, 18, 0, 1], index)]);
    (0..pods.div_ceil(PODS_A_NODE)).map(node)
}

pub(super) fn pod(namespace: &str, app: App, replica: usize, slot: usize) -> Pod {
    let (node, place) = (slot / PODS_A_NODE, slot % PODS_A_NODE);
    let name = format!("{}-{replica}", app.name);
    let mut pod = Pod::new(namespace, &name)
        .with_labels([("app", app.name), ("statefulset.kubernetes.io/pod-name", &name)])
        .running(format!("node-{node}"), [after([10, 0, 0, 10], node * 256 + place)]);
    pod.ports =
        vec![ContainerPort { name: "main".into(), protocol: Protocol::Tcp, port: app.port }];
    pod
}

fn after(base: [u8; 4], steps: usize) -> IpAddr {
    let steps = u32::try_from(steps).expect("the workload fits IPv4");
    Ipv4Addr::from_bits(u32::from_be_bytes(base) + steps).into()
}
