//! Calls to a server that dies or stalls.

use tenantflow_ovs_backend::ovsdb::Error;
use tenantflow_testkit::ovs::DATABASE;
use tokio::time;

use crate::support::*;

#[tokio::test]
async fn a_crash_during_a_transaction_leaves_its_outcome_unknown() {
    let (mut sandbox, client) = database();
    log_messages(&mut sandbox);
    let (write, read, ()) = tokio::join!(
        client.transact(SCHEMA, [insert("a"), never()]),
        client.transact(SCHEMA, [never()]),
        async {
            logged(&sandbox, DATABASE, "received request, method=\"transact\"", 2).await;
            sandbox.restart(DATABASE);
        }
    );
    assert!(matches!(fails(write, "lost the connection"), Error::OutcomeUnknown(_)));
    assert!(matches!(read, Err(Error::Disconnected { .. })), "{read:?}");
    assert!(labels(&client).await.is_empty());
}

fn never() -> serde_json::Value {
    let mut wait = wait_for_a_row();
    wait["table"] = "QoS".into();
    wait["columns"][0] = "type".into();
    wait
}

#[tokio::test]
async fn a_crash_between_transactions_costs_nothing() {
    let (mut sandbox, client) = database();
    client.transact(SCHEMA, [insert("a")]).await.unwrap();
    // This blocks the runtime, so the client has no chance to notice.
    sandbox.restart(DATABASE);
    client.transact(SCHEMA, [insert("b")]).await.unwrap();
    assert_eq!(labels(&client).await, ["a", "b"]);
}

#[tokio::test]
async fn a_dead_server_leaves_no_doubt_and_is_found_again() {
    let (mut sandbox, client) = database();
    client.echo().await.unwrap();
    sandbox.kill(DATABASE);
    let error = fails(client.transact(SCHEMA, [insert("a")]).await, "that the daemon is running");
    assert!(matches!(error, Error::Connect(_)));
    sandbox.restart(DATABASE);
    assert!(labels(&client).await.is_empty());
}

#[tokio::test]
async fn every_call_to_a_stalled_server_times_out() {
    let (mut sandbox, client) = database();
    client.echo().await.unwrap();
    sandbox.pause(DATABASE);
    // From here, the clock jumps to the next deadline whenever there is nothing to do.
    time::pause();
    // More than a socket holds, so that the write stalls too.
    let outcome = client.transact(SCHEMA, [insert(&"a".repeat(4 << 20))]).await;
    assert!(matches!(fails(outcome, "did not answer"), Error::OutcomeUnknown(_)));
    for outcome in [
        client.transact(SCHEMA, [insert("b")]).await.map(drop),
        client.echo().await,
        client.get_schema(SCHEMA).await.map(drop),
        client.monitor(SCHEMA, queues()).await.map(drop),
    ] {
        assert!(matches!(outcome, Err(Error::Timeout { .. })), "{outcome:?}");
    }
    time::resume();
    sandbox.resume(DATABASE);
    assert!(!labels(&client).await.contains(&"b".to_owned()));
}
