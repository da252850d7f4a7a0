//! Small, dense clusters in which rules collide, and the check of their flows against the evaluator.
//!
//! Every generator draws from [`Dice`], so the same code serves a seed, proptest and a fuzzer.

mod boundary;
mod check;
mod config;
mod delegation;
mod dice;
pub mod greedy;
mod inventory;
mod layout;
mod mutation;
mod policy;
mod words;

use proptest::collection::vec;
use proptest::prelude::{Strategy, any, prop_oneof};
use tenantflow_model::{Cluster, Object};

pub use boundary::Boundaries;
pub use check::{Mismatch, check};
pub use config::{HOST_PORT, UPLINK, compile, config};
pub use delegation::{deny_policy, time, traffic_target};
pub use dice::Dice;
pub use inventory::pod_cidrs;
pub use layout::layout;
pub use mutation::{MUTATIONS, mutate};
pub use policy::{cluster_policy, network_policy, policy, tenant_definition};
pub use words::{NODES, SECONDARY_NETWORKS};

const MOST_PODS: usize = 14;
const MOST_POLICIES: usize = 15;
/// One cluster in four may have this many, whose selectors outgrow a small layout's registers.
const CROWD_OF_POLICIES: usize = 50;

/// The cluster of `seed`. Most of its pods are on the first of [`NODES`].
///
/// Every attachment has a switch port of its own, numbered from 10.
pub fn cluster(seed: u64) -> Cluster {
    draw_cluster(&mut Dice::seeded(seed))
}

/// A cluster like those of [`cluster`].
pub fn draw_cluster(dice: &mut Dice) -> Cluster {
    let mut cluster = surroundings(dice);
    cluster.extend(dice.several(4, MOST_PODS, inventory::pod).into_iter().flatten());
    let most = if dice.one_in(4) { CROWD_OF_POLICIES } else { MOST_POLICIES };
    cluster.extend(dice.several(1, most, policy));
    suspend_some(dice, cluster)
}

/// Clusters like those of [`cluster`], which shrink by losing pods and policies.
pub fn clusters() -> impl Strategy<Value = Cluster> {
    let pods = vec(drawn(inventory::pod), 2..=MOST_PODS);
    let up_to = |most| vec(drawn(policy), 1..=most);
    let policies = prop_oneof![3 => up_to(MOST_POLICIES), 1 => up_to(CROWD_OF_POLICIES)];
    (drawn(surroundings), pods, policies, any::<u64>().no_shrink()).prop_map(
        |(mut cluster, pods, policies, seed)| {
            cluster.extend(pods.into_iter().flatten().chain(policies));
            suspend_some(&mut Dice::seeded(seed), cluster)
        },
    )
}

/// A generator as a strategy whose values do not shrink.
pub fn drawn<T: std::fmt::Debug>(draw: fn(&mut Dice) -> T) -> impl Strategy<Value = T> {
    any::<u64>().no_shrink().prop_map(move |seed| draw(&mut Dice::seeded(seed)))
}

/// One object of any kind, which often has the key of one in a generated cluster.
pub fn object(dice: &mut Dice) -> Object {
    let together = match dice.below(16) {
        0..5 => inventory::pod(dice),
        5..9 => vec![policy(dice)],
        9 => {
            let name = dice.pick(&words::NAMESPACES);
            vec![inventory::namespace(dice, name)]
        }
        10 => {
            let index = dice.below(NODES.len());
            inventory::node(dice, index)
        }
        11 => vec![policy(dice)],
        12 => vec![delegation::suspension(dice).into()],
        13 => {
            let namespace = dice.pick(&words::NAMESPACES);
            [delegation::routes(dice, namespace), vec![delegation::budget(dice).into()]].concat()
        }
        14 => vec![delegation::budget(dice).into()],
        _ => vec![inventory::dns_answer(dice)],
    };
    dice.pick(&together)
}

/// All but the pods and policies. Some namespaces and nodes stay undefined.
fn surroundings(dice: &mut Dice) -> Cluster {
    let mut cluster = Cluster::default();
    for name in words::NAMESPACES {
        cluster.extend(delegation::routes(dice, name));
        if !dice.one_in(7) {
            cluster.insert(inventory::namespace(dice, name));
        }
    }
    for index in 0..2 + dice.below(2) {
        cluster.extend(inventory::node(dice, index));
    }
    cluster.extend(dice.several(0, 4, inventory::dns_answer));
    cluster.extend(dice.one_in(6).then(|| delegation::budget(dice)));
    cluster.set_now(time(dice));
    cluster.set_pod_cidrs(pod_cidrs(dice));
    cluster
}

fn suspend_some(dice: &mut Dice, mut cluster: Cluster) -> Cluster {
    let policies = cluster.objects().filter(|it| it.kind().is_delegated() && dice.one_in(8));
    for key in Vec::from_iter(policies.map(Object::key)) {
        cluster.insert(delegation::suspension_of(dice, |_| key));
    }
    cluster
}
