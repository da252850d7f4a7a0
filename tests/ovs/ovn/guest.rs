//! These tests put our ACLs beside an integrator's. Theirs must keep their place in the order, and
//! no row of theirs may be changed.

use tenantflow::backend::ovn::Error;
use tenantflow::compile::ovn::Plan;

use super::*;

#[tokio::test]
async fn theirs_go_before_and_after_ours_as_the_settings_say() {
    beside_theirs("acl-add pods to-lport", DB_POLICY).await;
    beside_theirs("--apply-after-lb acl-add pods from-lport", DB_GUARD).await;
}

/// From the clients' side, only port 5432 of `db` is open.
const DB_GUARD: &str = "
apiVersion: policy.networking.k8s.io/v1alpha1
kind: AdminNetworkPolicy
metadata: {name: db}
spec:
  priority: 1
  subject: {namespaces: {}}
  egress:
  - {action: Allow, to: &db [{networks: [10.0.0.4/32, 'fd00::4/128']}], ports: [{portNumber: {port: 5432}}]}
  - {action: Deny, to: *db}
";

async fn beside_theirs(add: &str, policy: &str) {
    let mut settings = Settings::default();
    (settings.port_name, settings.owner) = ("pod.{pod}.{namespace}".to_owned(), "ours".to_owned());
    (settings.tiers, settings.priorities) = (1..=2, 500..=520);
    let mut testbed = OvnTestbed::shop(settings).await;
    let has_tiers = testbed.northbound.describe().await.unwrap().has_tiers;
    // With tiers, their priorities are on the wrong side of ours.
    let (before, after) = match has_tiers {
        true => (format!("--tier=0 {add} 1"), format!("--tier=3 {add} 30000")),
        false => (format!("{add} 521"), format!("{add} 499")),
    };
    testbed.ovn.nbctl(&format!(
        "-- {before} tcp.dst==22 allow-related -- {after} tcp.dst=={{25,5432}} drop"
    ));
    let theirs = testbed.ovn.nbctl("list Logical_Switch -- acl-list pods");
    testbed.apply(objects(policy)).await;

    assert!(testbed.reaches(BLOG, DB, 22) && !testbed.reaches(BLOG, DB, 23));
    assert!(
        testbed.reaches(WEB, DB, 5432)
            && !testbed.reaches(WEB, BLOG, 25)
            && testbed.reaches(WEB, BLOG, 26)
    );
    let ours =
        testbed.ovn.nbctl("--bare --columns=priority find ACL external_ids:tenantflow-owner=ours");
    let ours =
        Vec::from_iter(ours.split_whitespace().map(|priority| priority.parse::<u16>().unwrap()));
    let strays = Vec::from_iter(ours.iter().filter(|priority| !(500..=520).contains(*priority)));
    assert_eq!(strays, if has_tiers { vec![&0] } else { vec![] });

    testbed.northbound.sync(&Plan::default()).await.unwrap();
    assert_eq!(testbed.ovn.nbctl("list Port_Group -- list Address_Set"), "");
    assert_eq!(testbed.ovn.nbctl("list Logical_Switch -- acl-list pods"), theirs);
}

#[tokio::test]
async fn another_owner_keeps_its_rows_even_inside_ours() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    let mut settings = Settings::default();
    settings.owner = "other".to_owned();
    let mut other =
        Northbound::new(Options::new([testbed.ovn.remote().parse().unwrap()], &settings));
    other.describe().await.unwrap().fit(&mut settings);
    let plan = Planner::new(shop(), settings).unwrap();
    other.sync(plan.plan()).await.unwrap();

    let before = testbed.ovn.nbctl("--bare --columns=name list Port_Group");
    testbed.apply(objects(DB_POLICY)).await;
    let groups = testbed.ovn.nbctl("--bare --columns=name list Port_Group");
    let group = groups.split_whitespace().find(|group| !before.contains(group)).unwrap();
    testbed.ovn.nbctl(&format!("acl-add {group} to-lport 7 tcp.dst==7 drop"));
    assert_eq!(testbed.sync().await, Applied::default());

    testbed.northbound.sync(&Plan::default()).await.unwrap();
    assert_eq!(
        testbed.ovn.nbctl(&format!("acl-list {group}")).trim(),
        "to-lport     7 (tcp.dst==7) drop"
    );
    assert_eq!(testbed.northbound.sync(&Plan::default()).await.unwrap(), Applied::default());
    assert_eq!(other.difference(plan.plan()).await.unwrap(), []);

    // Their row is in the way of one of ours, so nothing is written.
    testbed.ovn.nbctl(&format!("clear Port_Group {group} external_ids"));
    let error = testbed.northbound.sync(testbed.planner.plan()).await.unwrap_err();
    assert!(matches!(&error, Error::Taken(key) if key.id == group), "{error}");
    assert_eq!(testbed.ovn.nbctl("find Address_Set external_ids:tenantflow-owner=tenantflow"), "");
}

#[tokio::test]
async fn a_zone_governs_its_own_ports_and_knows_all_pods() {
    let mut settings = Settings::default();
    settings.zone = Some(["node-1".to_owned()].into());
    let mut testbed = OvnTestbed::shop(settings).await;
    let remote = |name, host: Host| {
        Pod::new("shop", name).with_labels([("app", name)]).running("node-2", host.addresses)
    };
    testbed.apply(objects(DB_POLICY).into_iter().chain([remote("web", OUTSIDE).into()])).await;
    assert!(testbed.reaches(OUTSIDE, DB, 5432) && !testbed.reaches(BLOG, DB, 5432));
}

#[tokio::test]
async fn a_port_that_outlives_its_pod_is_closed_until_the_pod_is_back() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    let web = shop()
        .pods()
        .find(|pod| pod.addresses == WEB.addresses)
        .cloned()
        .map(Object::from)
        .unwrap();
    testbed.apply([Change::Remove(web.key())]).await;
    assert_eq!(testbed.sync().await, Applied::default());
    assert!(
        !testbed.reaches(WEB, DB, 22)
            && !testbed.reaches(DB, WEB, 22)
            && testbed.reaches(BLOG, DB, 22)
    );
    testbed.apply([web]).await;
    assert!(testbed.reaches(WEB, DB, 22));
}
