//! This module generates small, dense clusters in which rules collide, and checks their flows
//! against the evaluator. Every generator draws from [`Random`], so the same code serves a seed,
//! proptest and a fuzzer.

mod boundary;
mod check;
mod config;
mod delegation;
mod inventory;
mod layout;
mod mutation;
pub mod noisy_neighbor;
mod policy;
mod random;
mod values;

use proptest::collection::vec;
use proptest::prelude::{Strategy, any, prop_oneof};
use tenantflow_cluster::{Cluster, Object};

pub use boundary::Boundaries;
pub use check::{Mismatch, check, unscheduled};
pub use config::{HOST_PORT, UPLINK, compile, config};
pub use delegation::{allow_policy, deny_policy, time, traffic_target};
pub use inventory::pod_cidrs;
pub use layout::layout;
pub use mutation::{Mutation, mutate};
pub use policy::{cluster_policy, network_policy, policy, tenant_definition};
pub use random::Random;
pub use values::{NODES, SECONDARY_NETWORKS};

const MOST_PODS: usize = 14;
const MOST_POLICIES: usize = 15;
/// One cluster in four may have this many, whose selectors outgrow a small layout's registers.
const MANY_POLICIES: usize = 50;

/// The cluster of `seed`. Most of its pods are on the first of [`NODES`].
///
/// Every attachment has a switch port of its own, numbered from 10.
pub fn cluster(seed: u64) -> Cluster {
    draw_cluster(&mut Random::seeded(seed))
}

/// A cluster like those of [`cluster`].
pub fn draw_cluster(rng: &mut Random) -> Cluster {
    let mut cluster = environment(rng);
    cluster.extend(rng.several(4, MOST_PODS, inventory::pod).into_iter().flatten());
    let most = if rng.one_in(4) { MANY_POLICIES } else { MOST_POLICIES };
    cluster.extend(rng.several(1, most, policy));
    suspend_some(rng, cluster)
}

/// Clusters like those of [`cluster`], which shrink by losing pods and policies.
pub fn clusters() -> impl Strategy<Value = Cluster> {
    let pods = vec(drawn(inventory::pod), 2..=MOST_PODS);
    let up_to = |most| vec(drawn(policy), 1..=most);
    let policies = prop_oneof![3 => up_to(MOST_POLICIES), 1 => up_to(MANY_POLICIES)];
    (drawn(environment), pods, policies, any::<u64>().no_shrink()).prop_map(
        |(mut cluster, pods, policies, seed)| {
            cluster.extend(pods.into_iter().flatten().chain(policies));
            suspend_some(&mut Random::seeded(seed), cluster)
        },
    )
}

/// A generator as a strategy whose values do not shrink.
pub fn drawn<T: std::fmt::Debug>(draw: fn(&mut Random) -> T) -> impl Strategy<Value = T> {
    any::<u64>().no_shrink().prop_map(move |seed| draw(&mut Random::seeded(seed)))
}

/// One object of any kind, which often has the key of one in a generated cluster.
pub fn object(rng: &mut Random) -> Object {
    let together = match rng.below(16) {
        0..5 => inventory::pod(rng),
        5..9 => vec![policy(rng)],
        9 => {
            let name = rng.pick(&values::NAMESPACES);
            vec![inventory::namespace(rng, name)]
        }
        10 => {
            let index = rng.below(NODES.len());
            inventory::node(rng, index)
        }
        11 => vec![policy(rng)],
        12 => vec![delegation::suspension(rng).into()],
        13 => {
            let namespace = rng.pick(&values::NAMESPACES);
            [delegation::routes(rng, namespace), vec![delegation::budget(rng).into()]].concat()
        }
        14 => vec![delegation::budget(rng).into()],
        _ => vec![inventory::dns_answer(rng)],
    };
    rng.pick(&together)
}

/// All but the pods and policies. Some namespaces and nodes stay undefined.
fn environment(rng: &mut Random) -> Cluster {
    let mut cluster = Cluster::default();
    for name in values::NAMESPACES {
        cluster.extend(delegation::routes(rng, name));
        if !rng.one_in(7) {
            cluster.insert(inventory::namespace(rng, name));
        }
    }
    for index in 0..2 + rng.below(2) {
        cluster.extend(inventory::node(rng, index));
    }
    cluster.extend(rng.several(0, 4, inventory::dns_answer));
    cluster.extend(rng.one_in(6).then(|| delegation::budget(rng)));
    cluster.set_now(time(rng));
    cluster.set_pod_cidrs(pod_cidrs(rng));
    cluster
}

fn suspend_some(rng: &mut Random, mut cluster: Cluster) -> Cluster {
    let policies = cluster.objects().filter(|object| object.kind().is_delegated() && rng.one_in(8));
    for key in Vec::from_iter(policies.map(Object::key)) {
        cluster.insert(delegation::suspension_of(rng, |_| key));
    }
    cluster
}
