//! Following tables.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use tenantflow_ovs_backend::ovsdb::{Error, Update};
use tenantflow_testkit::ovs::DATABASE;
use tokio::time;

use crate::support::*;

fn new_labels(update: &Update) -> Vec<String> {
    let mut labels = Vec::from_iter(update.rows.iter().flat_map(|row| &row.new).map(label));
    labels.sort();
    labels
}

#[tokio::test]
async fn a_snapshot_comes_first_and_then_each_change() {
    let (_sandbox, client) = database();
    let inserted = client.transact(SCHEMA, [insert("a")]).await.unwrap();
    let mut monitor = client.monitor(SCHEMA, queues()).await.unwrap();
    let update = json!({"op": "update", "table": "Queue", "where": [], "row": insert("b")["row"]});
    let delete = json!({"op": "delete", "table": "Queue", "where": []});
    for (operation, expected) in [
        (None, (true, None, Some("a"))),
        (Some(update), (false, Some("a"), Some("b"))),
        (Some(delete), (false, Some("b"), None)),
    ] {
        client.transact(SCHEMA, operation).await.unwrap();
        let update = monitor.next().await.unwrap();
        let [row] = &update.rows[..] else { panic!("{update:?}") };
        let [old, new] = [&row.old, &row.new].map(|row| row.as_ref().map(label));
        assert_eq!((update.is_snapshot, old.as_deref(), new.as_deref()), expected);
        assert_eq!((row.table.as_str(), &json!(row.uuid)), ("Queue", &inserted[0]["uuid"][1]));
    }
}

#[tokio::test]
async fn a_monitor_of_no_such_table_is_refused() {
    let (_sandbox, client) = database();
    let error = fails(client.monitor(SCHEMA, json!({"Missing": {}})).await, "Missing");
    assert!(matches!(error, Error::Refused(_)));
}

#[tokio::test]
async fn a_reader_that_falls_far_behind_misses_nothing() {
    let (_sandbox, client) = database();
    let mut monitor = client.monitor(SCHEMA, queues()).await.unwrap();
    let mut unseen = BTreeSet::from_iter((0..2000).map(|row| format!("{row:1000}")));
    for label in &unseen {
        client.transact(SCHEMA, [insert(label)]).await.unwrap();
    }
    assert_eq!(monitor.next().await.unwrap().rows, []);
    while !unseen.is_empty() {
        let update = time::timeout(PATIENCE, monitor.next()).await.unwrap().unwrap();
        assert!(
            !update.is_snapshot && new_labels(&update).iter().all(|label| unseen.remove(label))
        );
    }
}

#[tokio::test]
async fn a_crash_is_reported_and_followed_by_a_new_snapshot() {
    let (mut sandbox, client) = database();
    client.transact(SCHEMA, [insert("a")]).await.unwrap();
    let mut monitor = client.monitor(SCHEMA, queues()).await.unwrap();
    monitor.next().await.unwrap();
    sandbox.kill(DATABASE);
    fails(monitor.next().await, "lost the connection");
    fails(monitor.next().await, "refused the connection");
    sandbox.restart(DATABASE);
    client.transact(SCHEMA, [insert("b")]).await.unwrap();

    // A caller that keeps dropping the future, as `select!` does, must get there too.
    let impatient = async {
        loop {
            if let Ok(outcome) = time::timeout(Duration::from_millis(1), monitor.next()).await {
                return outcome.unwrap();
            }
        }
    };
    let snapshot = time::timeout(PATIENCE, impatient).await.unwrap();
    assert!(snapshot.is_snapshot);
    assert_eq!(new_labels(&snapshot), ["a", "b"]);
    client.transact(SCHEMA, [insert("c")]).await.unwrap();
    assert_eq!(new_labels(&monitor.next().await.unwrap()), ["c"]);
}

#[tokio::test]
async fn a_probe_tells_a_stalled_server_from_a_quiet_one() {
    let (mut sandbox, client) = database();
    let mut monitor = client.monitor(SCHEMA, queues()).await.unwrap();
    monitor.next().await.unwrap();
    log_messages(&mut sandbox);
    logged(&sandbox, DATABASE, "send reply, result=[], id=\"probe\"", 1).await;
    client.transact(SCHEMA, [insert("a")]).await.unwrap();
    assert!(!monitor.next().await.unwrap().is_snapshot);

    sandbox.pause(DATABASE);
    time::pause();
    assert!(matches!(monitor.next().await, Err(Error::Timeout { .. })));
    time::resume();
    sandbox.resume(DATABASE);
    assert!(monitor.next().await.unwrap().is_snapshot);
}
