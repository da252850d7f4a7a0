//! This module makes the changes that are measured. Each kind comes in many seeded instances, and
//! each instance has a batch that undoes it, so that every measurement starts from the same
//! cluster.

use std::net::IpAddr;

use fastrand::Rng;
use tenantflow::compile::{Change, Compiler};
use tenantflow::model::{
    Action, Attachment, Cluster, ClusterPolicy, Mac, NetworkPeer, Object, OneOf, Pod, PortMatch,
    Protocol, RuleName, Selector, Side, SwitchPort,
};
use tenantflow_testkit::stress::NODE;

const INSTANCES: usize = 1000;

/// A batch of changes, and the batch that restores what was there.
pub struct Edit {
    pub make: Vec<Change>,
    pub undo: Vec<Change>,
}

impl Edit {
    fn adding(objects: Vec<Object>) -> Self {
        let undo = objects.iter().map(|object| Change::Remove(object.key())).collect();
        Self { make: objects.into_iter().map(Change::Put).collect(), undo }
    }

    fn replacing<O: Into<Object> + Clone>(old: &O, edit: impl FnOnce(&mut O)) -> Self {
        let mut new = old.clone();
        edit(&mut new);
        Self { make: vec![Change::Put(new.into())], undo: vec![Change::Put(old.clone().into())] }
    }
}

/// Edits of random items. `edit` also gets a number that no other instance has.
fn instances<'a, T: 'a>(
    items: impl Iterator<Item = &'a T>,
    mut edit: impl FnMut(&T, usize, &mut Rng) -> Edit,
) -> Vec<Edit> {
    let items = Vec::from_iter(items);
    let mut rng = Rng::with_seed(1);
    (0..INSTANCES).map(|number| edit(items[rng.usize(..items.len())], number, &mut rng)).collect()
}

/// One more replica of `pod`, at an address that the workloads leave free in the range of `beside`.
pub fn replica(pod: &Pod, beside: &Pod, number: usize) -> Pod {
    let IpAddr::V4(address) = beside.addresses[0] else { panic!("workloads are IPv4") };
    let [a, b, c, _] = address.octets();
    let mut replica = pod.clone();
    replica.name = format!("extra-{number}");
    replica.labels.insert("statefulset.kubernetes.io/pod-name", &replica.name);
    replica.node.clone_from(&beside.node);
    replica.addresses = vec![[a, b, c, 128 + (number % 100) as u8].into()];
    replica
}

fn is_local(pod: &Pod) -> bool {
    pod.node.as_deref() == Some(NODE)
}

pub fn remote_replicas(cluster: &Cluster) -> Vec<Edit> {
    let remote = cluster.pods().filter(|pod| !is_local(pod));
    instances(remote, |pod, number, _| Edit::adding(vec![replica(pod, pod, number).into()]))
}

/// A replica of any pod, so mostly of a namespace that has none here yet, with its port.
pub fn local_pods(cluster: &Cluster) -> Vec<Edit> {
    let neighbor = cluster.pods().find(|pod| is_local(pod)).expect("the node has pods");
    instances(cluster.pods(), |pod, number, _| {
        let pod = replica(pod, neighbor, number);
        let mut attachment = Attachment::new(&pod.namespace, &pod.name);
        attachment.port = Some(SwitchPort { ofport: 1000, mac: Mac([0x0a, 0x58, 0, 1, 0, 0]) });
        Edit::adding(vec![attachment.into(), pod.into()])
    })
}

/// A remote replica that asks for an interface on the provider network.
pub fn attached_pods(cluster: &Cluster) -> Vec<Edit> {
    let remote = cluster.pods().filter(|pod| !is_local(pod));
    instances(remote, |pod, number, _| {
        let mut pod = replica(pod, pod, number);
        pod.networks = Some("default/public".into());
        Edit::adding(vec![pod.into()])
    })
}

/// Another port and one more peer, in a policy that governs a local pod. The peer is an app in
/// these namespaces, or in the policy's own.
pub fn policy_edits(cluster: &Cluster, namespaces: Option<Selector>) -> Vec<Edit> {
    let local: Vec<_> = cluster.pods().filter(|pod| is_local(pod)).collect();
    let governing = cluster.network_policies().filter(|policy| {
        let app = Some(policy.name.as_str());
        local.iter().any(|pod| pod.namespace == policy.namespace && pod.labels.get("app") == app)
    });
    instances(governing, |policy, _, rng| {
        Edit::replacing(policy, |policy| {
            let rule = &mut policy.ingress.as_mut().expect("it isolates ingress")[0];
            rule.ports = OneOf::Only(vec![PortMatch::Range(Protocol::Tcp, rng.u16(1..).into())]);
            let app = ["web", "api", "worker", "cache", "db"][rng.usize(..5)];
            if let OneOf::Only(peers) = &mut rule.peers {
                peers.push(NetworkPeer::Pods {
                    namespaces: namespaces.clone(),
                    pods: Selector::matching([("app", app)]),
                });
            }
        })
    })
}

/// A namespace takes another's value of the label `key`.
pub fn relabellings(cluster: &Cluster, key: &str) -> Vec<Edit> {
    let labelled = || cluster.namespaces().filter(|namespace| namespace.labels.get(key).is_some());
    instances(labelled(), |namespace, _, rng| {
        let values = labelled().filter_map(|other| other.labels.get(key));
        let others: Vec<_> =
            values.filter(|&value| Some(value) != namespace.labels.get(key)).collect();
        Edit::replacing(namespace, |namespace| {
            namespace.labels.insert(key, others[rng.usize(..others.len())])
        })
    })
}

/// A copy of a rule that has flows on this node, as a Deny at the head of the very first policy.
pub fn first_admin_rules(compiler: &Compiler) -> Vec<Edit> {
    let cluster = compiler.cluster();
    let first = cluster.cluster_policies().find(|policy| policy.name == "platform");
    let first = first.expect("`mixed` has it");
    let origins = compiler.flows().iter().filter_map(|flow| compiler.rule(flow.cookie()));
    let in_use: Vec<_> = origins
        .filter_map(|origin| {
            let Object::ClusterPolicy(policy) = cluster.get(&origin.policy)? else { return None };
            let RuleName::Listed { index, .. } = origin.rule else { return None };
            Some((origin.side, policy.rules(origin.side)[index].clone()))
        })
        .collect();
    instances(in_use.iter(), |(side, rule), _, _| {
        Edit::replacing(first, |policy: &mut ClusterPolicy| {
            let rules =
                if *side == Side::Egress { &mut policy.egress } else { &mut policy.ingress };
            rules.insert(0, rule.clone());
            rules[0].action = Action::Deny;
        })
    })
}
