//! This module generates a namespace that tries to cost a node as much as it can, to test budgets.
//!
//! Costs that get out of hand are products: of pods and selectors, of peers and ports, and so on.
//! So each namespace is large in two or three of its dimensions, and the rest is drawn at random.

use tenantflow_cluster::{
    Cluster, ContainerPort, DenyPolicy, Kind, Labels, Namespace, NetworkPeer, NetworkPolicy,
    NetworkRule, Object, OneOf, Operator, Pod, PortMatch, PortRoute, Protocol, Requirement,
    Selector, ServiceAccount, Side, TargetRule, TrafficTarget,
};

use super::Random;

/// Its name, and its value of the label `tenant`.
pub const NAME: &str = "noisy";

#[derive(Debug, Clone, Copy)]
struct Sizes {
    /// Of each pod.
    container_ports: usize,
    /// Of each policy.
    rules: usize,
    /// Of each rule.
    peers: usize,
    ports: usize,
    /// Of each selector.
    requirements: usize,
}

/// The namespace with its pods, a tenth of which are on `node`, and its policies. The pods may be in
/// another namespace instead, all but one. No dimension is over `most`.
pub fn namespace(rng: &mut Random, node: &str, most: usize) -> Vec<Object> {
    let mut sizes = [1; 7];
    // Each group multiplies in the text, so only one of its dimensions is large.
    for group in [&[0, 0, 1][..], &[2, 3, 3, 4, 6], &[5]] {
        sizes[rng.pick(group)] = rng.pick(&[1, most / 8, most / 2, most, most]);
    }
    let [pods, container_ports, policies, rules, peers, ports, requirements] = sizes;
    let ports = if policies * rules > 1 { ports.min(3) } else { ports };
    let peers = if peers == 1 && rng.one_in(4) { 5 } else { peers };
    let sizes = Sizes { container_ports, rules, peers, ports, requirements };

    let mut objects = vec![Namespace::new(NAME, [("tenant", NAME)]).into()];
    let ports_differ = rng.one_in(2);
    objects.extend((0..pods).map(|index| pod(index, node, sizes, ports_differ).into()));
    if rng.one_in(3) {
        for object in &mut objects[2..] {
            let Object::Pod(pod) = object else { continue };
            pod.namespace = format!("{NAME}-pods");
        }
    }
    match rng.below(8) {
        7 => objects.extend(targets(most)),
        kind => {
            let style = Style::draw(rng, sizes);
            objects.extend((0..policies).map(|index| style.policy(index, kind == 6)));
        }
    }
    if rng.one_in(2) {
        objects.push(exhausting_policy().into());
    }
    objects
}

fn pod(index: usize, node: &str, sizes: Sizes, ports_differ: bool) -> Pod {
    let bits = (0..10).filter(|bit| index >> bit & 1 == 1).map(|bit| format!("bit-{bit}"));
    let mut labels = Labels::from_iter(bits.chain([format!("key-{index}")]).map(|key| (key, "x")));
    labels.insert("app", NAME);
    labels.insert("id", index.to_string());
    let node = if index.is_multiple_of(10) { node } else { "elsewhere" };
    let address = [10, 250, (index / 256) as u8, index as u8].into();
    let mut pod =
        Pod::new(NAME, format!("pod-{index}")).with_labels(labels).running(node, [address]);
    pod.ports.extend((0..sizes.container_ports).map(|number| ContainerPort {
        name: format!("port-{}", if ports_differ { number / 16 } else { number }),
        protocol: Protocol::Tcp,
        port: (1 + number + if ports_differ { index } else { 0 }) as u16,
    }));
    pod
}

/// What all the policies of one namespace have in common.
struct Style {
    sizes: Sizes,
    side: Side,
    subject: MakeRequirement,
    peer: MakeRequirement,
    reaches_beyond: bool,
    names_ports: bool,
    /// Whether a rule's peers differ in one requirement alone.
    peers_are_alike: bool,
}

/// Makes the requirement with some number.
type MakeRequirement = fn(usize) -> (String, Operator);

const REQUIREMENTS: [MakeRequirement; 8] = [
    |_| ("app".into(), Operator::In(vec![NAME.into()])),
    |number| ("id".into(), Operator::In(vec![number.to_string()])),
    |number| (format!("key-{number}"), Operator::In(vec!["x".into()])),
    |number| (format!("key-{number}"), Operator::DoesNotExist),
    |number| ("id".into(), Operator::NotIn(vec![number.to_string()])),
    |number| ("app".into(), Operator::In(vec![NAME.into(), "app-0".into(), number.to_string()])),
    |number| (format!("bit-{}", number % 10), Operator::Exists),
    |number| ("app".into(), Operator::NotIn(vec![number.to_string()])),
];

impl Style {
    fn draw(rng: &mut Random, sizes: Sizes) -> Self {
        Self {
            sizes,
            side: rng.pick(&Side::ALL),
            subject: rng.pick(&REQUIREMENTS),
            peer: rng.pick(&REQUIREMENTS),
            reaches_beyond: rng.one_in(2),
            names_ports: rng.one_in(2),
            peers_are_alike: rng.one_in(2),
        }
    }

    fn selector(&self, make: MakeRequirement, first: usize) -> Selector {
        let requirements = (first..first + self.sizes.requirements).map(make);
        requirements.map(|(key, operator)| Requirement { key, operator }).collect()
    }

    fn peer(&self, rule: usize, index: usize) -> Selector {
        if !self.peers_are_alike || self.sizes.peers == 1 {
            return self.selector(self.peer, rule + index);
        }
        let own = Requirement { key: "id".into(), operator: Operator::In(vec![index.to_string()]) };
        self.selector(self.peer, rule).requirements().iter().cloned().chain([own]).collect()
    }

    fn rule(&self, number: usize) -> NetworkRule {
        let peer = |index| NetworkPeer::Pods {
            namespaces: self.reaches_beyond.then(Selector::all),
            pods: self.peer(number, index),
        };
        let port = |index| match self.names_ports {
            true => PortMatch::Named(Some(Protocol::Tcp), format!("port-{index}")),
            false => PortMatch::Range(Protocol::Tcp, ((1 + number + 2 * index) as u16).into()),
        };
        let peers = OneOf::Only((0..self.sizes.peers).map(peer).collect());
        NetworkRule::new(peers, OneOf::Only((0..self.sizes.ports).map(port).collect()))
    }

    fn policy(&self, index: usize, denies: bool) -> Object {
        let (name, subject) = (format!("policy-{index}"), self.selector(self.subject, index));
        let rules = Vec::from_iter((0..self.sizes.rules).map(|rule| self.rule(index + rule)));
        if !denies {
            return NetworkPolicy::new(NAME, name, subject).isolating(self.side, rules).into();
        }
        let mut policy = DenyPolicy::new(NAME, name, subject);
        match self.side {
            Side::Egress => policy.egress = rules,
            Side::Ingress => policy.ingress = rules,
        }
        policy.into()
    }
}

/// Many TrafficTargets that share one long route.
fn targets(count: usize) -> impl Iterator<Item = Object> {
    let route =
        PortRoute::tcp(NAME, "route", Vec::from_iter((1..=count).map(|port| 2 * port as u16)));
    let target = |index| {
        let mut target =
            TrafficTarget::new(format!("target-{index}"), ServiceAccount::new(NAME, "default"));
        target.sources.push(ServiceAccount::new(NAME, format!("account-{index}")));
        target.rules.push(TargetRule::new(Kind::TcpRoute, "route"));
        target.into()
    };
    (0..count).map(target).chain([route.into()])
}

/// Another namespace's policy, whose selectors give each of the first `pods` pods a class of its own.
pub fn dividing_policy(namespace: &str, pods: usize) -> NetworkPolicy {
    let peer = |index: usize| {
        let operator = Operator::In(vec![index.to_string(), "none".into()]);
        let pods = Selector::from_iter([Requirement { key: "id".into(), operator }]);
        NetworkPeer::Pods { namespaces: Some(Selector::all()), pods }
    };
    let rule = NetworkRule::new(OneOf::Only((0..pods).map(peer).collect()), OneOf::Any);
    NetworkPolicy::new(namespace, "dividing", Selector::all()).isolating(Side::Ingress, [rule])
}

/// A cheap policy that uses up the register bits, so that other selectors go by classes.
fn exhausting_policy() -> NetworkPolicy {
    let peer = |number: usize| NetworkPeer::Pods {
        namespaces: Some(Selector::all()),
        pods: Selector::matching([(format!("unused-{}", number / 2), number.to_string())]),
    };
    let rule = NetworkRule::new(OneOf::Only((0..60).map(peer).collect()), OneOf::Any);
    NetworkPolicy::new(NAME, "exhausting", Selector::all()).isolating(Side::Ingress, [rule])
}

/// 40 pods of another namespace, each with a class and a port of its own, and three namespaces on
/// `node` whose `rules` rules a side all name those pods and that port.
pub fn repeating(node: &str, rules: u16) -> Cluster {
    let mut cluster = Cluster::default();
    for number in 0..40 {
        let labels = [("id", number.to_string()), ("half", (number % 2).to_string())];
        let mut pod = Pod::new("many", format!("pod-{number}")).with_labels(labels);
        pod.ports.push(ContainerPort {
            name: "web".into(),
            protocol: Protocol::Tcp,
            port: 1000 + number,
        });
        cluster.insert(pod.running("elsewhere", [[10, 0, 1, number as u8].into()]));
    }
    for (index, name) in ["shop", "blog", "mail"].into_iter().enumerate() {
        for number in 0..8 {
            let labels = [("id", number.to_string()), ("half", (number % 2).to_string())];
            let pod = Pod::new(name, format!("pod-{number}")).with_labels(labels);
            cluster.insert(pod.running(node, [[10, 0, 2 + index as u8, number].into()]));
        }
        let operator = Operator::NotIn(vec![(index % 2).to_string()]);
        let half = Selector::from_iter([Requirement { key: "half".into(), operator }]);
        let rule = |port: u16| {
            let peers = OneOf::Only(vec![NetworkPeer::Pods {
                namespaces: Some(Selector::all()),
                pods: half.clone(),
            }]);
            let named = PortMatch::Named(Some(Protocol::Tcp), "web".into());
            let ports =
                vec![PortMatch::Range(Protocol::Tcp, (port + 100 * index as u16).into()), named];
            NetworkRule::new(peers, OneOf::Only(ports))
        };
        let all = || Vec::from_iter((1..=rules).map(rule));
        cluster.insert(
            NetworkPolicy::new(name, "repeating", half.clone())
                .isolating(Side::Ingress, all())
                .isolating(Side::Egress, all()),
        );
    }
    cluster.insert(dividing_policy("mail", 40));
    cluster
}
