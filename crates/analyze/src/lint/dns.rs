//! This lint finds pods that cannot resolve names.
//!
//! A pod is reported only if policy denies it UDP port 53 to every resolver, on one side or the other.

use std::borrow::Cow;
use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;
use tenantflow_cluster::{
    Cidr, Cluster, ContainerPort, DEFAULT_NETWORK, Family, Kind, Labels, Namespace, ObjectKey, Pod,
    Protocol, Side,
};
use tenantflow_evaluate::Evaluator;

use super::{Findings, Lint, Subject};
use crate::Services;
use crate::reach::{AddressSpace, Decisions, Endpoints, Regions, SideRules};
use crate::services::ServiceSets;

const NAMESPACE: &str = "kube-system";
const PORT: u16 = 53;

fn is_resolver(pod: &Pod) -> bool {
    pod.namespace == NAMESPACE
        && matches!(pod.labels.get("k8s-app"), Some("kube-dns" | "coredns"))
        && !pod.addresses.is_empty()
}

/// The cluster, with the usual resolver added if it has none. A repository seldom has that.
pub(super) fn with_resolver(cluster: &Cluster) -> (Cow<'_, Cluster>, Option<Pod>) {
    if cluster.pods().any(is_resolver) {
        return (Cow::Borrowed(cluster), None);
    }
    let mut taken = BTreeSet::new();
    taken.extend(cluster.pods().flat_map(|pod| &pod.addresses));
    taken.extend(cluster.nodes().flat_map(|node| &node.addresses));
    taken.extend(cluster.gateways().flat_map(|gateway| &gateway.addresses));
    taken.extend(cluster.attachments().flat_map(|attachment| &attachment.addresses));
    let mut pod = Pod::new(NAMESPACE, "kube-dns").with_labels([("k8s-app", "kube-dns")]);
    // It gets a free address near those of the other pods.
    for (family, length) in [(Family::V4, 16), (Family::V6, 64)] {
        let mut addresses =
            cluster.pods().filter(|pod| !pod.host_network).flat_map(|pod| &pod.addresses);
        let Some(&near) = addresses.find(|&&address| Family::of(address) == family) else {
            continue;
        };
        let given = cluster.pod_cidrs().iter().find(|cidr| cidr.contains(near));
        let regions = Regions::new(family, given.copied().or(Cidr::new(near, length).ok()));
        pod.addresses.extend(regions.0.get(1).and_then(|region| region.example(&taken)));
    }
    pod.ports = [("dns", Protocol::Udp), ("dns-tcp", Protocol::Tcp)]
        .map(|(name, protocol)| ContainerPort { name: name.into(), protocol, port: PORT })
        .into();
    let mut cluster = cluster.clone();
    if cluster.get(&ObjectKey::new(Kind::Namespace, NAMESPACE)).is_none() {
        cluster.insert(Namespace::new(NAMESPACE, Labels::default()));
    }
    cluster.insert(pod.clone());
    (Cow::Owned(cluster), Some(pod))
}

/// The pods that may answer DNS queries.
pub(super) struct Resolvers<'a> {
    classes: FixedBitSet,
    /// The ingress side of each, in order, with all classes as its endpoints.
    ingress: Vec<(Decisions, SideRules<'a>)>,
}

impl<'a> Resolvers<'a> {
    /// Where the usual resolver is only `assumed`, any pod of its namespace with `dns` in its name counts too.
    pub fn new(
        space: &AddressSpace<'a>,
        evaluator: &'a Evaluator<'a>,
        assumed: Option<&Pod>,
        sets: &mut ServiceSets,
    ) -> Self {
        let may_be = |pod: &Pod| {
            is_resolver(pod)
                || assumed.is_some() && pod.namespace == NAMESPACE && pod.workload().contains("dns")
        };
        let addresses = space.classes.iter().map(|class| class.addresses[0]);
        let mut all = Endpoints::new(evaluator, space.network, addresses);
        let classes = all
            .filter(|index| space.network == DEFAULT_NETWORK && all.pod(index).is_some_and(may_be));
        let ingress = classes.ones().map(|resolver| {
            let rules = all.rules(resolver, Side::Ingress, sets);
            (Decisions::new(&rules, &all.all(), sets), rules)
        });
        Self { ingress: ingress.collect(), classes }
    }

    pub fn check(&self, subject: &mut Subject, found: &mut Findings) {
        if subject.side != Side::Egress || self.classes.contains(subject.index) {
            return;
        }
        let Subject { coarse, representatives, .. } = *subject;
        let endpoint = |class| coarse.endpoint(representatives, class);
        let mut resolvers = FixedBitSet::with_capacity(representatives.classes.len());
        resolvers.extend(self.classes.ones().map(endpoint));
        let egress = Decisions::new(&subject.rules, &resolvers, subject.sets);
        let dns = subject.sets.id(Services::ports(Protocol::Udp, PORT.into()));
        let mut first_denial = None;
        for (resolver, (ingress, rules)) in self.classes.ones().zip(&self.ingress) {
            let sides =
                [(&egress, &subject.rules, endpoint(resolver)), (ingress, rules, subject.index)];
            let denial = sides.into_iter().find_map(|(decisions, side, peer)| {
                let (rule, _) = decisions.by_rule(side, peer, dns, subject.sets)[0];
                rule.filter(|&rule| side.denies(rule)).map(|rule| &side.rules[rule].origin)
            });
            let Some(rule) = denial else { return };
            first_denial.get_or_insert((resolver, rule));
        }
        if let Some((resolver, rule)) = first_denial {
            let example = Some(subject.example_with_class(resolver, dns));
            found.add_rule(Lint::NoDns, rule, "cuts pods off from the cluster's DNS", example);
        }
    }
}
