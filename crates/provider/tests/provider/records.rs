//! How allocations are stored: in records of a bounded size, which survive a backup.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use tenantflow_cluster::Object;
use tenantflow_cluster::provider::{AllocationRecord, RECORDS_ANNOTATION, with_reservations};
use tenantflow_cluster::read::Reader;

use super::*;

fn records(cluster: &Cluster) -> Vec<AllocationRecord> {
    cluster.allocation_records().cloned().collect()
}

#[test]
fn the_first_releases_record_opens_whole() {
    let mut reader = Reader::default();
    reader.read("allocations.json", include_bytes!("first-release.json"));
    assert_eq!(records(&reader.finish().cluster), records(&provider_network()));

    let mut cluster = provider_network();
    edit(&mut cluster, Kind::AllocationRecord, "public", json!({"status": {"id": 7}}));
    assert!(records(&cluster)[0].unreadable, "nothing says which of the two parts is right");
}

#[test]
fn a_large_network_has_several_small_records_and_nothing_moves_between_them() {
    let mut cluster = provider_network();
    edit(&mut cluster, Kind::ProviderNetwork, "public", json!({"spec": {"portQuota": 60_000}}));
    let (before, pod) = (held(&cluster).len(), |number| format!("shop/pod-{number}"));
    let networks = ["default/routed"; 32].join(",");
    let places = |cluster: &mut Cluster| {
        settle(cluster);
        assert_eq!(Topology::new(cluster).diagnostics, []);
        let all = cluster.allocation_records().flat_map(|record| {
            assert!(json!(Object::from(record.clone())).to_string().len() < 256 << 10);
            record.allocations.iter().map(|held| (held.mac, record.name.clone()))
        });
        BTreeMap::from_iter(all)
    };
    (0..160).for_each(|number| ask(&mut cluster, &pod(number), &networks));
    let first = places(&mut cluster);
    assert_eq!(first.len(), before + 160 * 32);

    (0..80).for_each(|number| _ = cluster.remove(&key(Kind::Pod, &pod(2 * number))));
    ask(&mut cluster, "shop/another", &networks);
    let second = places(&mut cluster);
    let stayed = second.iter().filter(|(mac, record)| first.get(mac) == Some(record));
    assert_eq!((second.len(), stayed.count()), (before + 81 * 32, before + 80 * 32));

    (0..160).for_each(|number| _ = cluster.remove(&key(Kind::Pod, &pod(number))));
    cluster.remove(&key(Kind::Pod, "shop/another"));
    settle(&mut cluster);
    settle(&mut cluster);
    assert!(records(&cluster).iter().all(|record| !record.allocations.is_empty()));
}

#[test]
fn a_backup_that_comes_back_in_any_order_moves_no_address() {
    for seed in 0..30 {
        let (mut backup, mut dice) = (provider_network(), fastrand::Rng::with_seed(seed));
        for _ in 0..20 {
            churn(&mut backup, &mut dice);
            settle(&mut backup);
        }
        settle(&mut backup);
        let listed = json!({"metadata": {"annotations": {RECORDS_ANNOTATION: "public"}}});
        edit(&mut backup, Kind::ProviderNetwork, "public", listed);
        let mut objects = Vec::from_iter(backup.objects().cloned());
        dice.shuffle(&mut objects);

        let mut cluster = Cluster::default();
        for object in objects {
            let restored = object
                .downcast()
                .map(|record| with_reservations(record, &cluster, true, UNIX_EPOCH));
            cluster.insert(restored.map_or(object, Object::from));
            settle(&mut cluster);
        }
        let addresses = |cluster| {
            Vec::from_iter(held(cluster).into_iter().map(|held| Allocation { node: None, ..held }))
        };
        // There may be more, as a request that a clash had kept out can come back before its rival.
        let (mut lost, after) = (addresses(&backup), addresses(&cluster));
        lost.retain(|held| !after.contains(held));
        assert_eq!(lost, [], "seed {seed}");
    }
}

#[test]
fn a_reservation_holds_its_address_but_no_quota_and_runs_out() {
    let mut cluster = provider_network();
    let floating = key(Kind::FloatingIp, "shop/web");
    cluster.remove(&floating);
    cluster.remove(&key(Kind::Pod, "shop/edge"));
    let at = |cluster: &mut Cluster, is_restored, hours| {
        let now = UNIX_EPOCH + Duration::from_hours(hours);
        let record = with_reservations(&records(cluster)[0], cluster, is_restored, now);
        cluster.insert(record);
        settle(cluster);
        held(cluster).iter().filter(|held| held.reserved_until.is_some()).count()
    };
    assert_eq!(at(&mut cluster, true, 0), 2);

    let errors = |cluster: &Cluster| {
        Vec::from_iter(allocate(cluster).diagnostics.iter().map(|fault| fault.code.as_str()))
    };
    edit(&mut cluster, Kind::ProviderNetwork, "public", json!({"spec": {"floatingIPQuota": 2}}));
    edit(&mut cluster, Kind::FloatingIp, "shop/new", json!({"spec": {"pod": "web"}}));
    assert_eq!(errors(&cluster), [""; 0]);
    let same = json!({"spec": {"floatingIPAddress": "203.0.113.50"}});
    edit(&mut cluster, Kind::FloatingIp, "shop/new", same);
    assert_eq!(errors(&cluster), ["address-conflict"]);
    assert_eq!([1, 23, 24].map(|hours| at(&mut cluster, false, hours)), [1, 1, 0]);
    assert_eq!(errors(&cluster), [""; 0]);
}
