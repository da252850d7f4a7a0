//! Calls to a healthy server.

use serde_json::json;
use tenantflow_ovs_backend::ovsdb::Error;
use tenantflow_testkit::ovs::DATABASE;

use crate::support::*;

#[tokio::test]
async fn a_transaction_has_a_result_for_each_operation() {
    let (_sandbox, client) = database();
    let awkward = "}\"{\\ é\n";
    let results = client.transact(SCHEMA, [insert("a"), insert(awkward)]).await.unwrap();
    assert_eq!(Vec::from_iter(results.iter().map(|result| &result["uuid"][0])), ["uuid", "uuid"]);
    assert_eq!(labels(&client).await, ["a", awkward]);
    assert!(client.transact(SCHEMA, []).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_failed_operation_is_named_and_undoes_the_others() {
    let (_sandbox, client) = database();
    let bad = json!({"op": "insert", "table": "Queue", "row": {"dscp": 64}});
    let outcome = client.transact(SCHEMA, [insert("a"), bad, insert("b")]).await;
    let error = fails(outcome, "operation 1 (insert on Queue) failed: constraint violation: 64");
    assert!(matches!(error, Error::Operation { index: 1, .. }));
    fails(client.transact(SCHEMA, [json!(7)]).await, "operation 0 (malformed)");
    assert!(labels(&client).await.is_empty());
}

#[tokio::test]
async fn a_failed_commit_is_an_error() {
    let (_sandbox, client) = database();
    let root = json!({"op": "insert", "table": "Open_vSwitch", "row": {}});
    let error = fails(client.transact(SCHEMA, [root.clone(), root]).await, "constraint violation");
    assert!(matches!(error, Error::Commit(_)));
}

#[tokio::test]
async fn only_a_database_that_exists_has_a_schema() {
    let (_sandbox, client) = database();
    let refused = |error| matches!(error, Error::Refused(_));
    assert!(refused(fails(client.get_schema("None").await, "unknown database")));
    assert!(refused(fails(client.transact("None", [insert("a")]).await, "unknown database")));
    assert!(client.get_schema(SCHEMA).await.unwrap()["tables"]["Bridge"].is_object());
}

#[tokio::test]
async fn large_messages_pass_both_ways_at_once() {
    let (_sandbox, client) = database();
    let expected = Vec::from_iter((0..2000).map(|row| format!("{row:04}").repeat(1000)));
    let write = || client.transact(SCHEMA, expected.iter().map(|label| insert(label)));
    write().await.unwrap();
    let (read, written) = tokio::join!(biased; labels(&client), write());
    assert!(read == expected);
    assert_eq!(written.unwrap().len(), expected.len());
}

#[tokio::test]
async fn a_waiting_transaction_does_not_hold_up_other_calls() {
    let (mut sandbox, client) = database();
    log_messages(&mut sandbox);
    let clone = client.clone();
    let waiting =
        tokio::spawn(async move { clone.transact(SCHEMA, [wait_for_a_row(), insert("b")]).await });
    logged(&sandbox, DATABASE, "received request, method=\"transact\"", 1).await;
    client.transact(SCHEMA, [insert("a")]).await.unwrap();
    waiting.await.unwrap().unwrap();
    assert_eq!(labels(&client).await, ["a", "b"]);
}

#[tokio::test]
async fn the_northbound_database_is_served_too() {
    let (mut sandbox, _) = database();
    let client = client(sandbox.start_database("nb", "ovn/ovn-nb.ovsschema").parse().unwrap());
    let insert = json!({"op": "insert", "table": "Address_Set", "row": {"name": "web"}});
    client.transact("OVN_Northbound", [insert]).await.unwrap();
    let mut monitor = client.monitor("OVN_Northbound", json!({"Address_Set": {}})).await.unwrap();
    assert_eq!(monitor.next().await.unwrap().rows[0].new.as_ref().unwrap()["name"], "web");
}
