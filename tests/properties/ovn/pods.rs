//! The planner follows most changes of pods without planning again. Each such delta must lead to the plan that a
//! fresh planner makes.

use std::collections::BTreeSet;
use std::net::IpAddr;

use proptest::{prop_assert, prop_assert_eq};
use tenantflow::compile::Change;
use tenantflow::compile::ovn::{Delta, Member, Planner};
use tenantflow::model::{Cluster, Kind, Pod};
use tenantflow_testkit::generate::{self, Random};

use super::settings;
use crate::runner::for_all;

/// An address of the same family near this one, which is seldom taken.
fn near(rng: &mut Random, address: IpAddr) -> IpAddr {
    let last = 64 + rng.below(128) as u8;
    match address {
        IpAddr::V4(address) => {
            (std::net::Ipv4Addr::from_bits(address.to_bits() & !0xff | u32::from(last))).into()
        }
        IpAddr::V6(address) => {
            (std::net::Ipv6Addr::from_bits(address.to_bits() & !0xff | u128::from(last))).into()
        }
    }
}

/// Without attachments, whose pods are always planned anew, and with no address that two pods claim.
fn with_plain_pods(rng: &mut Random, cluster: &Cluster) -> Cluster {
    let mut plain = cluster.clone();
    for attachment in cluster.of_kind(Kind::PodAttachment).filter(|_| !rng.one_in(8)) {
        plain.remove(&attachment.key());
    }
    for mut pod in cluster.pods().cloned() {
        pod.addresses.iter_mut().for_each(|address| *address = near(rng, *address));
        plain.insert(pod);
    }
    plain
}

/// A pod goes, changes, or gets a replica that may differ from it.
fn change(rng: &mut Random, pods: &[&Pod]) -> Change {
    let (mut pod, other) = (rng.pick(pods).clone(), rng.pick(pods));
    match rng.below(4) {
        0 => return Change::Remove(pod.key()),
        1 => {}
        _ => {
            pod.name = format!("replica-{}", rng.below(40));
            pod.addresses.iter_mut().for_each(|address| *address = near(rng, *address));
        }
    }
    match rng.below(12) {
        0 | 1 => pod.labels = other.labels.clone(),
        2 => pod.ports = other.ports.clone(),
        3 => {
            pod.node = rng
                .pick(&[None, Some(0), Some(1), Some(2)])
                .map(|at| generate::NODES[at].to_owned())
        }
        4 => pod.addresses = other.addresses.iter().map(|&address| near(rng, address)).collect(),
        5 => pod.addresses = other.addresses.clone(),
        6 => pod.finished = !pod.finished,
        7 => pod.service_account = other.service_account.clone(),
        _ => {}
    }
    pod.into()
}

#[test]
fn each_delta_of_pods_leads_to_a_fresh_plan() {
    let tally = for_all(120, |case, tally| {
        let mut rng = case.rng();
        let mut settings = settings(&mut rng);
        settings.zone = rng.one_in(2).then(|| [generate::NODES[0].to_owned()].into());
        let mut live = Planner::new(with_plain_pods(&mut rng, &case.cluster), settings.clone())?;
        let mut database = live.plan().clone();
        let (mut late, mut merged) = (database.clone(), Delta::default());
        for _ in 0..10 {
            let pods = Vec::from_iter(live.cluster().pods());
            if pods.is_empty() {
                break;
            }
            let most = rng.pick(&[1, 1, 3]);
            let changes = rng.several(1, most, |rng| change(rng, &pods));
            let delta = live.apply(changes.clone()).delta;
            database.apply(&delta);
            let fresh = Planner::new(live.cluster().clone(), settings.clone())?;
            prop_assert_eq!(
                database.delta_to(fresh.plan()),
                Delta::default(),
                "after {:?}, {:?}",
                changes,
                delta
            );
            prop_assert!(live.plan() == fresh.plan());
            prop_assert_eq!(live.diagnostics(), fresh.diagnostics());
            prop_assert_eq!(
                live.check_ports(&BTreeSet::new()),
                fresh.check_ports(&BTreeSet::new())
            );
            for mutation in &delta.mutate {
                tally.note(match &mutation.member {
                    Member::Address(text) if text.contains('/') => "a prefix",
                    Member::Address(_) => "an address",
                    Member::Port(_) => "a port",
                    Member::Planned(_) => "a pod in the zone",
                    Member::Elsewhere(..) => "a pod elsewhere",
                });
            }
            tally.note_if(!delta.put.is_empty(), "planned anew");
            tally.note_if(!delta.mutate.is_empty(), "followed");
            merged.append(delta);
        }
        late.apply(&merged);
        prop_assert!(late == database, "the deltas do not merge");
        Ok(())
    });
    tally.require(200, &["followed"]);
    tally.require(
        10,
        &[
            "a prefix",
            "an address",
            "a port",
            "a pod in the zone",
            "a pod elsewhere",
            "planned anew",
        ],
    );
}
