//! Keeps the work for one pod from growing with the cluster.
//!
//! A rule's peers are either broad, such as all of production, or a few namespaces or addresses. A
//! *coarse class* is a set of classes that the broad peers of no rule tell apart. A namespace is then
//! judged only against its *representatives*: the classes that its own rules single out, and one
//! other of each coarse class.
//!
//! # Why it is right
//!
//! The evaluator [lists](PeerTest) all that a rule can tell about a peer. Each test either passes for
//! few namespaces or classes, which every namespace under that rule then singles out, or its outcome
//! is part of what the members of a coarse class agree in. A namespace also singles out itself, and
//! its group under each comparison unless that is large and so part of the coarse class. So none of
//! its rules tells apart two members of a coarse class that it does not single out.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::{HashMap, HashSet};
use tenantflow_cluster::{Cidr, Cluster, Pod, PortMatch, Selector, Side};
use tenantflow_evaluate::{Comparison, Evaluator, Peer, PeerKey, PeerTest, Rule};

use super::{AddressSpace, Endpoints, Referenced, Regions};

/// The most namespaces, or addresses outside pods, that a test may pass for and still not be broad.
const MAX_FEW: usize = 16;

/// The coarse classes that each rule matches, if that is all there is to say about its peers.
pub(super) type BroadPeers<'a> = HashMap<PeerKey<'a>, FixedBitSet>;

/// What one version of the cluster has to say.
struct Version<'a> {
    evaluator: &'a Evaluator<'a>,
    /// The classes that a rule singles out, if any, by where the rule is in memory.
    by_rule: HashMap<usize, Vec<Range<usize>>>,
    /// Those that each namespace singles out as its groups.
    by_namespace: Vec<Vec<Range<usize>>>,
    broad: Arc<BroadPeers<'a>>,
}

pub(crate) struct CoarseClasses<'s, 'a> {
    pub space: &'s AddressSpace<'a>,
    /// The classes of each namespace, in order. All later classes are no pods.
    pub namespaces: Vec<Range<usize>>,
    /// That of each class.
    pub of: Vec<usize>,
    /// The classes in each, in order.
    pub members: Vec<Vec<usize>>,
    versions: Vec<Version<'a>>,
}

/// The classes against which one namespace is judged.
pub(crate) struct Representatives {
    /// In order. An endpoint is a place in this list.
    pub classes: Vec<usize>,
    /// Those that stand only for themselves, in order.
    pub singled_out: Vec<usize>,
    /// For each coarse class, the first member that is not singled out.
    pub of_coarse: Vec<Option<usize>>,
}

impl<'s, 'a> CoarseClasses<'s, 'a> {
    /// `versions` are the clusters that the space's classes were made from.
    pub fn new(space: &'s AddressSpace<'a>, versions: &[(&'a Cluster, &'a Evaluator<'a>)]) -> Self {
        let namespace = |class: &super::Class<'a>| class.pod.map(|pod| &*pod.namespace);
        let (mut names, mut namespaces) = (Vec::new(), Vec::<Range<usize>>::new());
        for classes in space.classes.chunk_by(|one, next| namespace(one) == namespace(next)) {
            let first = namespaces.last().map_or(0, |last| last.end);
            names.extend(namespace(&classes[0]));
            namespaces.extend(namespace(&classes[0]).map(|_| first..first + classes.len()));
        }
        let mut of = vec![0; space.classes.len()];
        let versions = versions.iter().enumerate().map(|(index, &(cluster, evaluator))| {
            let addresses = space.classes.iter().map(|class| class.addresses[index]);
            let peers = addresses.map(|address| Some(evaluator.peer(space.network, address?)));
            let mut tests = Tests::new(evaluator, &names, &namespaces, peers.collect());
            let by_rule = tests.sort_rules();
            let by_namespace = tests.compare_namespaces();
            tests.divide(&mut of, space, cluster);
            Version { evaluator, by_rule, by_namespace, broad: Arc::default() }
        });
        let mut versions = Vec::from_iter(versions);
        let mut members = vec![Vec::new(); of.iter().max().map_or(0, |last| last + 1)];
        for (class, &coarse) in of.iter().enumerate() {
            members[coarse].push(class);
        }
        for (index, version) in versions.iter_mut().enumerate() {
            let firsts = members.iter().map(|members| space.classes[members[0]].addresses[index]);
            let endpoints = Endpoints::new(version.evaluator, space.network, firsts);
            let subject = space.classes.first().and_then(|class| class.pod);
            version.broad =
                subject.map(|pod| version.broad_peers(&endpoints, pod)).unwrap_or_default().into();
        }
        Self { space, namespaces, of, members, versions }
    }

    /// Those of the namespace with this index.
    pub fn representatives(&self, namespace: usize) -> Representatives {
        let own = self.namespaces[namespace].clone();
        let mut ranges = HashSet::from_iter([&own]);
        for (index, version) in self.versions.iter().enumerate() {
            let Version { evaluator, by_rule, by_namespace, .. } = version;
            ranges.extend(&by_namespace[namespace]);
            let addresses =
                self.space.classes[own.clone()].iter().map(|class| class.addresses[index]);
            let pods =
                addresses.filter_map(|address| evaluator.pod_at(self.space.network, address?));
            let sides = pods.flat_map(|pod| Side::ALL.map(|side| (pod, side)));
            for rule in sides.flat_map(|(pod, side)| evaluator.rules(pod, side)) {
                ranges.extend(by_rule.get(&place(rule)).into_iter().flatten());
            }
        }
        let singled_out = BTreeSet::from_iter(ranges.into_iter().flat_map(Range::clone));
        let first_other = |members: &Vec<usize>| {
            members.iter().copied().find(|class| !singled_out.contains(class))
        };
        let of_coarse = Vec::from_iter(self.members.iter().map(first_other));
        let singled_out = Vec::from_iter(singled_out);
        let mut classes =
            Vec::from_iter(singled_out.iter().chain(of_coarse.iter().flatten()).copied());
        classes.sort_unstable();
        Representatives { classes, singled_out, of_coarse }
    }

    /// The representatives as endpoints, in one version of the cluster.
    pub fn endpoints(&self, representatives: &Representatives, version: usize) -> Endpoints<'a> {
        let Version { evaluator, broad, .. } = &self.versions[version];
        let classes = representatives.classes.iter();
        let addresses = classes.clone().map(|&class| self.space.classes[class].addresses[version]);
        Endpoints::new(evaluator, self.space.network, addresses)
            .with_broad_peers(broad.clone(), classes.map(|&class| self.of[class]).collect())
    }

    /// The endpoint that stands for a class.
    pub fn endpoint(&self, representatives: &Representatives, class: usize) -> usize {
        let Representatives { classes, of_coarse, .. } = representatives;
        let standing = || classes.binary_search(&of_coarse[self.of[class]]?).ok();
        let found = classes.binary_search(&class).ok().or_else(standing);
        found.expect("a coarse class has a representative unless all its members are singled out")
    }
}

fn place(rule: &Rule) -> usize {
    std::ptr::from_ref(rule).addr()
}

impl<'a> Version<'a> {
    /// `firsts` has one member of each coarse class, and `subject` is any pod.
    fn broad_peers(&self, firsts: &Endpoints<'a>, subject: &'a Pod) -> BroadPeers<'a> {
        let mut broad = BroadPeers::default();
        for rule in self.evaluator.all_rules() {
            let key = rule.peer_key(subject);
            if key.is_for_any_subject() && !self.by_rule.contains_key(&place(rule)) {
                broad.entry(key).or_insert_with(|| firsts.ask(rule, subject));
            }
        }
        broad
    }
}

/// Sorts the tests of one version's rules into the broad ones and the others.
struct Tests<'t, 'a> {
    evaluator: &'a Evaluator<'a>,
    names: &'t [&'a str],
    namespaces: &'t [Range<usize>],
    /// By class.
    peers: Vec<Option<Peer<'a>>>,
    /// It shrinks with a small cluster, which then takes the same paths as a large one.
    few: usize,
    /// Equal for the namespaces that no broad test tells apart.
    namespace_classes: Vec<usize>,
    /// What broad tests read of pods and addresses.
    broad: Referenced<'a>,
    port_names: HashSet<&'a str>,
    node_selectors: HashSet<&'a Selector>,
    comparisons: HashSet<Comparison<'a>>,
}

impl<'t, 'a> Tests<'t, 'a> {
    fn new(
        evaluator: &'a Evaluator<'a>,
        names: &'t [&'a str],
        namespaces: &'t [Range<usize>],
        peers: Vec<Option<Peer<'a>>>,
    ) -> Self {
        let few = names.len().isqrt().min(MAX_FEW);
        let namespace_classes = vec![0; names.len()];
        let (broad, port_names, node_selectors, comparisons) = Default::default();
        Self {
            evaluator,
            names,
            namespaces,
            peers,
            few,
            namespace_classes,
            broad,
            port_names,
            node_selectors,
            comparisons,
        }
    }

    /// Takes note of the broad tests. Returns the classes that each rule singles out.
    fn sort_rules(&mut self) -> HashMap<usize, Vec<Range<usize>>> {
        let selects =
            Vec::from_iter(self.names.iter().map(|name| self.evaluator.namespace_test(name)));
        let addresses = self
            .peers
            .iter()
            .zip(0..)
            .filter_map(|(peer, class)| Some(((*peer)?.address(), class)));
        let addresses = BTreeSet::from_iter(addresses);
        // For each selector of namespaces, the classes in them, or `None` if they are many.
        let mut selected = HashMap::default();
        let mut by_rule = HashMap::<_, Vec<_>>::default();
        for rule in self.evaluator.all_rules() {
            for port in rule.ports.listed() {
                match port {
                    PortMatch::Named(_, name) if rule.origin.side == Side::Egress => {
                        self.port_names.insert(name);
                    }
                    PortMatch::Named(..) | PortMatch::Range(..) | PortMatch::Icmp(_) => {}
                }
            }
            for test in rule.peer_tests() {
                let singled_out = match test {
                    PeerTest::Pods(namespaces, pods) => {
                        let known = selected.entry(namespaces).or_insert_with(|| {
                            self.sort_selector(Vec::from_iter(
                                selects.iter().map(|test| test(namespaces)),
                            ))
                        });
                        if known.is_none() {
                            self.broad.add_selector(pods);
                        }
                        known.clone()
                    }
                    PeerTest::InNamespace(name) => {
                        let index = self.names.binary_search(&name).ok();
                        Some(Vec::from_iter(index.map(|index| self.namespaces[index].clone())))
                    }
                    PeerTest::Prefix(cidr) => self.sort_prefix(cidr, &addresses),
                    PeerTest::Related(comparison, pods) => {
                        self.comparisons.insert(comparison);
                        pods.into_iter().for_each(|pods| self.broad.add_selector(pods));
                        None
                    }
                    PeerTest::Nodes(selector) => {
                        self.node_selectors.insert(selector);
                        None
                    }
                };
                if let Some(classes) = singled_out {
                    by_rule.entry(place(rule)).or_default().extend(classes);
                }
            }
        }
        by_rule
    }

    /// Given whether each namespace passes a test, returns the classes of those that do, unless they are many.
    fn sort_selector(&mut self, passes: Vec<bool>) -> Option<Vec<Range<usize>>> {
        let passing = self.namespaces.iter().zip(&passes).filter(|(_, passes)| **passes);
        let few = Vec::from_iter(passing.take(self.few + 1).map(|(classes, _)| classes.clone()));
        if few.len() > self.few {
            refine(&mut self.namespace_classes, passes);
        }
        Some(few).filter(|few| few.len() <= self.few)
    }

    fn sort_prefix(
        &mut self,
        cidr: Cidr,
        addresses: &BTreeSet<(std::net::IpAddr, usize)>,
    ) -> Option<Vec<Range<usize>>> {
        let inside = addresses.range((cidr.first(), 0)..=(cidr.last(), usize::MAX));
        let few = Vec::from_iter(inside.take(self.few + 1).map(|&(_, class)| class..class + 1));
        self.broad.cidrs.extend((few.len() > self.few).then_some(cidr));
        Some(few).filter(|few| few.len() <= self.few)
    }

    /// Takes note of the large groups of namespaces. Returns the classes in each namespace's small ones.
    fn compare_namespaces(&mut self) -> Vec<Vec<Range<usize>>> {
        let mut by_namespace = vec![Vec::new(); self.names.len()];
        for &comparison in &self.comparisons {
            let groups =
                self.names.iter().map(|name| self.evaluator.namespace_group(comparison, name));
            let groups = Vec::from_iter(groups);
            let mut members = HashMap::<_, Vec<_>>::default();
            for (group, classes) in groups.iter().zip(self.namespaces) {
                members.entry(group).or_default().push(classes.clone());
            }
            let is_small = |group| members[group].len() <= self.few;
            let outcomes = groups.iter().zip(&mut by_namespace).map(|(group, singled_out)| {
                let is_own = group.as_ref().is_some_and(|own| own.is_tenant()) && is_small(group);
                singled_out.extend(members[group].iter().take_while(|_| is_own).cloned());
                (!is_own).then_some(group)
            });
            refine(&mut self.namespace_classes, outcomes);
        }
        by_namespace
    }

    /// Divides the coarse classes by the outcomes of the broad tests.
    fn divide(&self, coarse: &mut [usize], space: &AddressSpace<'a>, cluster: &'a Cluster) {
        let cidrs = self.broad.cidrs.iter().chain(cluster.pod_cidrs());
        let regions = Regions::new(space.family, cidrs.copied());
        let of_namespaces = self.namespaces.iter().zip(&self.namespace_classes);
        let of_namespaces =
            of_namespaces.flat_map(|(classes, own)| classes.clone().map(move |_| Some(own)));
        let of_namespaces = of_namespaces.chain(std::iter::repeat(None));
        let outcomes = self.peers.iter().zip(of_namespaces).map(|(peer, namespace)| {
            let of_peer = peer.map(|peer| {
                let pod = peer.pod().map(|pod| {
                    let named =
                        pod.ports.iter().filter(|port| self.port_names.contains(&*port.name));
                    (
                        self.broad.labels_of(pod),
                        Vec::from_iter(named.map(|port| (&port.name, port.protocol, port.port))),
                    )
                });
                let nodes = self
                    .node_selectors
                    .iter()
                    .map(|nodes| self.evaluator.is_selected_node(nodes, peer));
                let answer = self.evaluator.has_domain_name(peer).then(|| peer.address());
                (pod, peer.is_pod(), regions.of(peer.address()), Vec::from_iter(nodes), answer)
            });
            (namespace, of_peer)
        });
        refine(coarse, outcomes);
    }
}

/// Numbers some items anew, in order, so that two have one number only if they had, and have equal outcomes.
fn refine<T: Hash + Eq>(numbers: &mut [usize], outcomes: impl IntoIterator<Item = T>) {
    let mut known = HashMap::default();
    for (number, outcome) in numbers.iter_mut().zip(outcomes) {
        let next = known.len();
        *number = *known.entry((*number, outcome)).or_insert(next);
    }
}
