//! A [`Setup`] is a workload as the measured node sees it: the cluster, the local pods and their
//! ports. Both tenantflow and OVN get the same one.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use tenantflow::compile::{Compiler, Config};
use tenantflow::model::evaluate::{Connection, Service, SideVerdict, Verdict};
use tenantflow::model::{
    Cluster, Labels, Mac, Operator, Pod, Protocol, Selector, Side, SwitchPort,
};
use tenantflow_testkit::ovs::{Endpoint, Frame, Segment, Switch};
use tenantflow_testkit::workload::{self, HOST, Shape, UPLINK, Workload};

pub const NODE: &str = "node-0";
/// The next hop towards everything that is not on the node.
pub const ROUTER: Mac = Mac([0x0a, 0x58, 0xff, 0, 0, 1]);

pub struct Setup {
    pub workload: Workload,
    /// With a switch port for each local pod.
    pub cluster: Cluster,
    pub local: Vec<(Pod, SwitchPort)>,
    namespaces: BTreeMap<String, (Labels, Vec<Pod>)>,
    ports: HashMap<IpAddr, SwitchPort>,
}

impl Setup {
    pub fn new(shape: Shape, pods: usize) -> Self {
        let workload = Workload { pods, ..Workload::new(shape) };
        let mut cluster = workload.cluster();
        workload::attach(&mut cluster, NODE);
        let mut namespaces: BTreeMap<_, _> = cluster
            .namespaces()
            .map(|namespace| (namespace.name.clone(), (namespace.labels.clone(), vec![])))
            .collect();
        for pod in cluster.pods() {
            namespaces.get_mut(&pod.namespace).expect("it is defined").1.push(pod.clone());
        }
        let local = Vec::from_iter(cluster.attachments().filter_map(|attachment| {
            let pod =
                namespaces[&attachment.namespace].1.iter().find(|pod| pod.name == attachment.pod);
            pod.cloned().zip(attachment.port)
        }));
        let ports = local.iter().map(|(pod, port)| (address(pod), *port)).collect();
        Self { workload, cluster, local, namespaces, ports }
    }

    pub fn config() -> Config {
        Config::standalone(NODE, UPLINK, HOST)
    }

    pub fn compile(&self) -> Compiler {
        Compiler::new(self.cluster.clone(), Self::config()).expect("the workload compiles")
    }

    pub fn ofports(&self) -> impl Iterator<Item = u16> {
        [UPLINK, HOST].into_iter().chain(self.local.iter().map(|(_, port)| port.ofport))
    }

    pub fn switch(&self) -> Switch {
        Switch::new(self.ofports())
    }

    pub fn port(&self, address: IpAddr) -> Option<SwitchPort> {
        self.ports.get(&address).copied()
    }

    pub fn pods_in(&self, namespace: &str) -> &[Pod] {
        &self.namespaces[namespace].1
    }

    /// A workload has at most one definition, by one label.
    pub fn tenant(&self, pod: &Pod) -> Option<&str> {
        let key = &self.cluster.tenant_definitions().next()?.labels[0];
        self.namespaces[&pod.namespace].0.get(key)
    }

    pub fn select(&self, namespaces: &Selector, pods: &Selector) -> Vec<&Pod> {
        let chosen = self.namespaces.values().filter(|(labels, _)| selects(namespaces, labels));
        chosen.flat_map(|(_, all)| all).filter(|pod| selects(pods, &pod.labels)).collect()
    }

    /// New replicas on another node, each with the local pod that it copies.
    pub fn replicas(&self) -> impl Iterator<Item = (&Pod, Pod)> {
        self.local.iter().zip(201..=211).map(|((sibling, _), number)| {
            let replica = Pod::new(&sibling.namespace, format!("replica-{number}"));
            let replica = replica.with_labels(sibling.labels.clone());
            (sibling, replica.running("node-1", [IpAddr::from([10, 0, 1, number])]))
        })
    }

    /// The sides that this node judges.
    pub fn own_sides<'a>(
        &self,
        connection: &Connection,
        verdict: &'a Verdict,
    ) -> Vec<&'a SideVerdict> {
        let ends = [(Side::Egress, connection.client), (Side::Ingress, connection.server)];
        let local = ends.into_iter().filter(|&(_, address)| self.port(address).is_some());
        local.map(|(side, _)| verdict.side(side)).collect()
    }

    /// The port behind which an address is.
    pub fn ofport(&self, address: IpAddr) -> u16 {
        self.port(address).map_or(UPLINK, |port| port.ofport)
    }

    pub fn first_frame(&self, connection: &Connection, client_port: u16) -> Frame {
        self.frame(connection, client_port, Segment::Syn)
    }

    pub fn frame(&self, connection: &Connection, client_port: u16, segment: Segment) -> Frame {
        let end = |address, port| Endpoint {
            mac: self.port(address).map_or(ROUTER, |local| local.mac),
            address,
            port,
        };
        let Service::Port(Protocol::Tcp, port) = connection.service else {
            panic!("{connection} is not TCP");
        };
        let (client, server) = (end(connection.client, client_port), end(connection.server, port));
        match segment {
            Segment::Syn | Segment::ClientAck => Frame::tcp(client, server, segment),
            Segment::SynAck | Segment::ServerAck => Frame::tcp(server, client, segment),
        }
    }
}

/// How many pods a shape has while the others have `pods`. kube-burner's test runs at 2,400.
pub fn size(shape: Shape, pods: usize) -> usize {
    if shape == Shape::Burner { pods * 24 / 100 } else { pods }
}

/// A workload's pods have one address each.
pub fn address(pod: &Pod) -> IpAddr {
    pod.addresses[0]
}

pub fn selects(selector: &Selector, labels: &Labels) -> bool {
    selector.requirements().iter().all(|requirement| {
        let value = labels.get(&requirement.key);
        let among = |values: &[String]| values.iter().any(|listed| Some(&**listed) == value);
        match &requirement.operator {
            Operator::In(values) => among(values),
            Operator::NotIn(values) => !among(values),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    })
}
