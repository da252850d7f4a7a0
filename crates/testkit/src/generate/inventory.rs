//! This module generates namespaces, nodes and pods, and the attachments and DNS answers that an
//! integrator supplies. It includes the awkward cases, such as two pods that claim one address.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use tenantflow_cluster::{
    Attachment, Cidr, ContainerPort, DEFAULT_NETWORK, DnsAnswer, Family, Gateway, Mac, Namespace,
    Node, Object, Pod, SwitchPort,
};

use super::Random;
use super::values::{self, NAMESPACES, NODES, SECONDARY_NETWORKS};

const POD_NAMES: [&str; 4] = ["p", "q", "r", "s"];
const GATEWAY_HOST: u8 = 1;
/// Pods of any node claim this host of the first node's range.
const CONTESTED_HOST: u8 = 99;

pub(super) fn namespace(rng: &mut Random, name: &str) -> Object {
    Namespace::new(name, values::labels(rng, values::NAMESPACE_LABELS)).into()
}

pub(super) fn node(rng: &mut Random, index: usize) -> Vec<Object> {
    let families = values::families(rng).iter();
    let addresses: Vec<_> = families.map(|&family| values::node_address(family, index)).collect();
    let mut node = Node::new(NODES[index], addresses);
    node.labels = values::labels(rng, values::NODE_LABELS);
    if rng.one_in(4) {
        // An external address, which two nodes may share.
        node.addresses.push([192, 0, 2, rng.pick(&[127, 200])].into());
    }
    if rng.one_in(2) {
        let range =
            |family| Cidr::new(values::pod_address(family, index, 0), Family::bits(family) - 8);
        node.pod_cidrs.extend(values::families(rng).iter().flat_map(|&family| range(family)));
    }
    let mut objects = vec![node.into()];
    if rng.one_in(2) {
        objects.push(Gateway::new(NODES[index], addresses_of(rng, index, GATEWAY_HOST)).into());
    }
    objects
}

/// A pod and its attachments, which all have switch ports that no other pod has.
pub(super) fn pod(rng: &mut Random) -> Vec<Object> {
    let (namespace, name) = (rng.below(NAMESPACES.len()), rng.below(POD_NAMES.len()));
    let serial = (namespace * POD_NAMES.len() + name) as u8;
    let node = rng.pick(&[0, 0, 0, 0, 1, 1, 2]);
    let own_addresses = match rng.below(12) {
        10 | 11 => addresses_of(rng, 0, CONTESTED_HOST),
        _ => addresses_of(rng, node, 2 + serial),
    };
    let mut pod = Pod::new(NAMESPACES[namespace], POD_NAMES[name])
        .with_labels(values::labels(rng, values::POD_LABELS))
        .running(NODES[node], own_addresses);
    pod.ports = rng.several(0, 3, |rng| ContainerPort {
        name: rng.pick(&values::PORT_NAMES).to_owned(),
        protocol: values::protocol(rng),
        port: rng.pick(&values::PORTS),
    });
    pod.service_account = rng.one_in(2).then(|| rng.pick(&values::ACCOUNTS).into());
    pod.has_proxy = rng.one_in(2);
    pod.terminating = rng.one_in(5);
    pod.finished = rng.one_in(14);
    let age = rng.pick(&[None, None, Some(1), Some(2)]);
    pod.created = age.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));

    let mut first = attachment(&pod, serial, 0, DEFAULT_NETWORK);
    match rng.below(16) {
        11 | 12 => first.addresses = pod.addresses.clone(),
        // The addresses have yet to reach the status.
        13 => first.addresses = std::mem::take(&mut pod.addresses),
        14 => {
            pod.host_network = true;
            let families = values::families(rng).iter();
            pod.addresses = families.map(|&family| values::node_address(family, node)).collect();
        }
        15 if rng.one_in(2) => pod.addresses.clear(),
        15 => pod.node = None,
        _ => {}
    }
    let mut attachments = vec![first];
    if rng.one_in(8) {
        let mut second = attachment(&pod, serial, 1, DEFAULT_NETWORK);
        second.addresses = addresses_of(rng, node, 130 + serial);
        attachments.push(second);
    }
    for (interface, network) in (2..).zip(SECONDARY_NETWORKS) {
        if rng.one_in(usize::from(interface)) {
            let mut secondary = attachment(&pod, serial, interface, network);
            let host = GATEWAY_HOST + rng.below(10) as u8;
            secondary.addresses = addresses_of(rng, 0, host);
            attachments.push(secondary);
        }
    }
    attachments.into_iter().map(Object::from).chain([pod.into()]).collect()
}

fn attachment(pod: &Pod, serial: u8, interface: u8, network: &str) -> Attachment {
    let mut attachment = Attachment::new(&pod.namespace, &pod.name);
    attachment.name = format!("{}-{interface}", pod.name);
    attachment.network = network.to_owned();
    attachment.port = Some(SwitchPort {
        ofport: 10 + 4 * u16::from(serial) + u16::from(interface),
        mac: Mac([0x0a, 0x58, 0, 0, interface, serial]),
    });
    attachment
}

fn addresses_of(rng: &mut Random, node: usize, host: u8) -> Vec<IpAddr> {
    values::families(rng).iter().map(|&family| values::pod_address(family, node, host)).collect()
}

pub(super) fn dns_answer(rng: &mut Random) -> Object {
    let names = ["example.com", "www.example.com", "A.b.Example.com.", "badexample.com", "x.org"];
    let addresses =
        ["192.0.2.200", "192.0.2.7", "198.51.100.1", "2001:db8::1", "10.0.1.3", "192.168.0.2"];
    let name = rng.pick(&names);
    let address =
        |rng: &mut Random| rng.pick(&addresses).parse().expect("the list holds addresses");
    let mut answer = DnsAnswer::new(name, rng.several(0, 3, address));
    answer.expired = rng.several(0, 2, address);
    // What has expired for all is current for one namespace or another.
    for (index, &address) in answer.expired.iter().enumerate() {
        let namespace = NAMESPACES[(name.len() + index) % NAMESPACES.len()];
        answer.namespaces.entry(namespace.to_owned()).or_default().addresses.push(address);
    }
    answer.into()
}

/// None, or ranges that hold some or all of the pods.
pub fn pod_cidrs(rng: &mut Random) -> Vec<Cidr> {
    let choices: [&[&str]; 5] = [
        &[],
        &[],
        &["10.0.0.0/16", "fd00:10::/64"],
        &["10.0.1.0/24", "10.0.2.0/24", "fd00:10::1:0/112"],
        &["10.0.1.8/29", "192.168.0.0/24"],
    ];
    rng.pick(&choices).iter().map(|text| text.parse().expect("the list holds prefixes")).collect()
}
