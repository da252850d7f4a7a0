//! These tests use a replicated northbound database whose members die, stall or lag. The backend
//! must converge on the plan, with no row lost or doubled.

use std::collections::BTreeSet;
use std::time::Instant;

use tenantflow::backend::ovn::Error;
use tenantflow::model::{Kind, NetworkPolicy, ObjectKey, Selector, Side};
use tenantflow_testkit::ovn::SCHEMA;
use tenantflow_testkit::ovs::Sandbox;

use super::*;

const MEMBERS: [&str; 3] = ["a", "b", "c"];
const DATABASE: &str = "OVN_Northbound";

fn leader(sandbox: &mut Sandbox) -> &'static str {
    let start = Instant::now();
    loop {
        let leads = |name: &&str| {
            sandbox
                .control(name)
                .call("cluster/status", &[DATABASE])
                .is_ok_and(|status| status.contains("Role: leader"))
        };
        if let [only] = Vec::from_iter(MEMBERS.into_iter().filter(leads))[..] {
            return only;
        }
        assert!(start.elapsed() < TIMEOUT, "there is no leader");
    }
}

/// A pod and a policy come, and an earlier policy goes.
fn changes(step: u8) -> [Change; 3] {
    let app = [("app", format!("app-{step}"))];
    let policy = NetworkPolicy::new("shop", format!("p{step}"), Selector::matching(app.clone()));
    [
        Pod::new("shop", format!("p{step}"))
            .with_labels(app)
            .running("node-1", [[10, 1, 0, step].into()])
            .into(),
        policy.isolating(Side::Egress, []).into(),
        Change::Remove(ObjectKey::namespaced(
            Kind::NetworkPolicy,
            "shop",
            format!("p{}", step / 2),
        )),
    ]
}

#[tokio::test]
async fn nothing_is_lost_or_doubled_when_the_leader_dies_or_stalls() {
    let (mut sandbox, mut settings) = (Sandbox::default(), Settings::default());
    let remotes = sandbox.start_cluster(&MEMBERS, DATABASE, SCHEMA);
    let mut options =
        Options::new(remotes.iter().rev().map(|remote| remote.parse().unwrap()), &settings);
    options.timeout = Duration::from_secs(3);
    let mut northbound = Northbound::new(options.clone());
    northbound.describe().await.unwrap().fit(&mut settings);
    let mut cluster = shop();
    cluster.extend(objects(&DB_POLICY.replace("{app: web}", "{}")));
    let mut planner = Planner::new(cluster, settings).unwrap();
    northbound.sync(planner.plan()).await.unwrap();

    for round in 0..6 {
        let (victim, stalls) = (leader(&mut sandbox), round == 3);
        let updating = async {
            for step in 1..=8 {
                // After an error the next delta follows, and makes up for it.
                let _ = northbound.update(&planner.apply(changes(8 * round + step)).delta).await;
            }
        };
        // Each round strikes at another point of an update.
        let striking = async {
            tokio::time::sleep(Duration::from_millis(2 + 5 * u64::from(round))).await;
            if stalls { sandbox.pause(victim) } else { sandbox.kill(victim) }
        };
        tokio::join!(updating, striking);
        if stalls {
            sandbox.resume(victim)
        } else {
            drop(sandbox.restart(victim))
        }
        let remote = format!("unix:{victim}.sock");
        sandbox.run("ovsdb-client", ["--timeout=300", "wait", &remote, DATABASE, "connected"]);
    }

    let (mut bystander, start) = (Northbound::new(options.clone()), Instant::now());
    while !bystander.difference(planner.plan()).await.is_ok_and(|edits| edits.is_empty()) {
        assert!(start.elapsed() < TIMEOUT, "it does not converge");
    }
    let list = |what: &str| {
        let database = format!("--db={}", remotes.join(","));
        sandbox.run(
            "ovn-nbctl",
            [&database, "--timeout=300", "--bare"].into_iter().chain(what.split(' ')),
        )
    };
    let ids = list("--columns=external_ids list ACL -- --columns=external_ids list Port_Group");
    let ids = Vec::from_iter(
        ids.split_whitespace().filter_map(|pair| pair.strip_prefix("tenantflow-id=")),
    );
    let planned =
        planner.plan().rows().filter(|(key, _)| ["ACL", "Port_Group"].contains(&key.table.name()));
    let planned = BTreeSet::from_iter(planned.map(|(key, _)| key.id.as_str()));
    assert_eq!((ids.len(), BTreeSet::from_iter(ids)), (planned.len(), planned));
    assert_eq!(list("--columns=addresses list Address_Set").matches("10.1.0.").count(), 48);
    assert_eq!(northbound.sync(planner.plan()).await.unwrap(), Applied::default());

    let leader = leader(&mut sandbox);
    options.remotes.retain(|remote| !remote.to_string().ends_with(&format!("/{leader}.sock")));
    options.timeout = Duration::from_millis(500);
    let error = Northbound::new(options).describe().await.unwrap_err();
    assert!(matches!(error, Error::NoLeader(_)), "{error}");
}

#[tokio::test]
async fn of_an_active_and_a_backup_server_it_writes_to_the_active_one() {
    let (mut sandbox, mut settings) = (Sandbox::default(), Settings::default());
    let (names, remotes) =
        (["a", "b"], ["a", "b"].map(|name| sandbox.start_database(name, SCHEMA)));
    let options = Options::new(remotes.iter().map(|remote| remote.parse().unwrap()), &settings);
    let mut northbound = Northbound::new(options);
    northbound.describe().await.unwrap().fit(&mut settings);
    let mut planner = Planner::new(shop(), settings).unwrap();
    northbound.sync(planner.plan()).await.unwrap();
    for step in 1..=4 {
        let (active, backup) = (usize::from(step % 2), usize::from(1 - step % 2));
        let mut call = |at: usize, command: &str, arguments: &[&str]| {
            let command = format!("ovsdb-server/{command}-active-ovsdb-server");
            sandbox.control(names[at]).call(&command, arguments).unwrap();
        };
        call(active, "disconnect", &[]);
        call(backup, "set", &[&remotes[active]]);
        call(backup, "connect", &[]);
        northbound.update(&planner.apply(changes(step)).delta).await.unwrap();
        let options = Options::new([remotes[active].parse().unwrap()], &Settings::default());
        assert_eq!(Northbound::new(options).difference(planner.plan()).await.unwrap(), []);
    }
}

#[tokio::test]
async fn a_follower_that_lags_leaves_no_revoked_rule_in_force() {
    let (mut sandbox, mut settings) = (Sandbox::default(), Settings::default());
    let remotes = sandbox.start_cluster(&MEMBERS, DATABASE, SCHEMA);
    let leader = leader(&mut sandbox);
    let lagging = MEMBERS.iter().position(|&name| name != leader).unwrap();
    let connect = |remotes: &[String], timeout| {
        let remotes = remotes.iter().map(|remote| remote.parse().unwrap());
        let mut options = Options::new(remotes, &Settings::default());
        options.timeout = timeout;
        Northbound::new(options)
    };
    let mut bystander = connect(&remotes, TIMEOUT);
    bystander.describe().await.unwrap().fit(&mut settings);
    let plan = |policy: &str| {
        let mut cluster = shop();
        cluster.extend(objects(policy));
        Planner::new(cluster, settings.clone()).unwrap().plan().clone()
    };
    let (revoked, granted) = (plan(DB_POLICY), plan(&DB_POLICY.replace("{app: web}", "{}")));
    let follower = &remotes[lagging..=lagging];
    connect(follower, TIMEOUT).sync(&revoked).await.unwrap();
    let mut running = connect(follower, Duration::from_secs(1));
    while !running.difference(&revoked).await.is_ok_and(|edits| edits.is_empty()) {}

    // Until its election timer runs out, it takes itself to be up to date.
    let mut control = sandbox.control(MEMBERS[lagging]);
    control.call("cluster/failure-test", &["stop-raft-rpc"]).unwrap();
    connect(&remotes, TIMEOUT).sync(&granted).await.unwrap();
    let outcome = running.sync(&revoked).await;
    assert_ne!(bystander.difference(&revoked).await.unwrap(), []);
    assert!(outcome.is_err(), "it reports success from the follower's old rows");

    control.call("cluster/failure-test", &["clear"]).unwrap();
    let start = Instant::now();
    while !bystander.difference(&revoked).await.unwrap().is_empty() {
        assert!(start.elapsed() < TIMEOUT, "it does not converge");
    }
}
