//! Finds the workload that a pod of the log belongs to, and the labels that will go on selecting it.

use std::collections::{BTreeMap, BTreeSet};

use tenantflow_cluster::{Cluster, Kind, Labels, Object, ObjectKey, Pod, Selector};

/// The labels by which people name a workload, from the most usual.
const USUAL_KEYS: [&str; 7] = [
    "app.kubernetes.io/name",
    "app",
    "k8s-app",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/component",
    "component",
    "name",
];

/// How the keys end whose values change from one pod, run or release of a workload to the next.
const VOLATILE_KEYS: [&str; 10] = [
    "-hash",
    "-generation",
    "pod-name",
    "-index",
    "controller-uid",
    "job-name",
    "version",
    "revision",
    "chart",
    "release-date",
];

/// The characters of the hashes and random suffixes in the names that Kubernetes generates.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";

type Label<'a> = (&'a str, &'a str);

/// The pods of one workload.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Workload<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    labels: BTreeMap<&'a str, &'a str>,
    /// Whether another workload's pods have all of those labels too.
    pub selects_others: bool,
}

impl Workload<'_> {
    pub fn selector(&self) -> Selector {
        Selector::matching(Labels::from_iter(self.labels.iter().map(|(&key, &value)| (key, value))))
    }
}

/// What the pods of one workload have in common: their namespace, their workload's name and, if no
/// controller vouches that they are alike, their lasting labels.
type Group<'a> = (&'a str, &'a str, Vec<Label<'a>>);

fn group(pod: &Pod) -> Group<'_> {
    let labels = lasting_labels(pod).filter(|_| pod.controller.is_none());
    (&pod.namespace, pod.workload(), labels.collect())
}

fn lasting_labels(pod: &Pod) -> impl Iterator<Item = Label<'_>> {
    pod.labels.iter().filter(|(key, _)| !VOLATILE_KEYS.iter().any(|end| key.ends_with(end)))
}

pub struct Workloads<'a> {
    cluster: &'a Cluster,
    known: BTreeMap<Group<'a>, Result<Workload<'a>, String>>,
    /// The selectors that their reader should check.
    pub warnings: BTreeSet<String>,
}

impl<'a> Workloads<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, known: BTreeMap::new(), warnings: BTreeSet::new() }
    }

    /// A pod of the workload that made a pod which has gone.
    pub fn successor(&self, gone: &ObjectKey) -> Option<&'a Pod> {
        let made_it = |pod: &&Pod| {
            let rest = gone.name.strip_prefix(pod.workload());
            rest.and_then(|rest| rest.strip_prefix('-')).is_some_and(is_generated)
        };
        let makers = self.pods_in(gone.namespace.as_deref()?).filter(made_it);
        makers.max_by_key(|pod| (pod.workload().len(), pod.controller.is_some()))
    }

    pub fn of(&mut self, pod: &'a Pod) -> Result<Workload<'a>, String> {
        let group = group(pod);
        if let Some(known) = self.known.get(&group) {
            return known.clone();
        }
        let workload = self.select(pod, &group);
        self.known.insert(group, workload.clone());
        workload
    }

    fn pods_in(&self, namespace: &str) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let pods =
            self.cluster.objects_in(Kind::Pod, namespace).filter_map(Object::downcast::<Pod>);
        Vec::from_iter(pods.filter(|pod| !pod.host_network)).into_iter()
    }

    /// Picks few lasting labels that all pods of a workload have, and no other pod of its namespace.
    /// An unusual key may hold a build's number, so it is taken only where the usual ones fall short.
    fn select(&mut self, pod: &'a Pod, own: &Group<'a>) -> Result<Workload<'a>, String> {
        let &(namespace, name, _) = own;
        let (own, mut others): (Vec<_>, Vec<_>) =
            self.pods_in(namespace).partition(|pod| group(pod) == *own);
        let has = |pod: &Pod, (key, value): Label<'_>| pod.labels.get(key) == Some(value);
        let shared = lasting_labels(pod).filter(|&label| own.iter().all(|pod| has(pod, label)));
        let rank = |key: &str| USUAL_KEYS.iter().position(|&usual| usual == key);
        let (candidates, mut labels) = (Vec::from_iter(shared), BTreeMap::new());
        loop {
            let also_selected = |label| others.iter().filter(|pod| has(pod, label)).count();
            let narrows =
                |&label: &Label<'a>| labels.is_empty() || also_selected(label) < others.len();
            let best = (candidates.iter().copied().filter(narrows)).min_by_key(|&label| {
                (rank(label.0).is_none(), also_selected(label), rank(label.0))
            });
            let Some(label) = best else { break };
            others.retain(|pod| has(pod, label));
            labels.extend([label]);
        }
        if labels.is_empty() {
            return Err(format!("{namespace}/{name} is left out: its pods share no lasting label"));
        }
        self.warnings.extend(labels.keys().filter(|key| rank(key).is_none()).map(|key| {
            format!("{namespace}/{name} is selected by {key:?}: check that this label outlasts a rollout")
        }));
        self.warnings.extend(others.first().map(|other| {
            let other = &other.name;
            format!(
                "no label tells {namespace}/{name} from the pod {other}, so its rules cover both"
            )
        }));
        Ok(Workload { namespace, name, labels, selects_others: !others.is_empty() })
    }
}

/// Whether a controller could have put this after its own name: an ordinal, or a random suffix that
/// may follow a ReplicaSet's hash or a Job's number.
fn is_generated(suffix: &str) -> bool {
    let is_number = |part: &str| part.parse::<u64>().is_ok();
    let is_random = |part: &str, lengths: std::ops::RangeInclusive<usize>| {
        lengths.contains(&part.len()) && part.chars().all(|letter| GENERATED.contains(letter))
    };
    match suffix.split_once('-') {
        None => is_number(suffix) || is_random(suffix, 5..=5),
        Some((middle, last)) => {
            (is_number(middle) || is_random(middle, 6..=10)) && is_random(last, 5..=5)
        }
    }
}
