//! The ways to reach a server, and to miss it.

use std::fs;

use serde_json::json;
use tenantflow_ovs_backend::ovsdb::Error;
use tenantflow_ovs_backend::{ConnectError, Remote};
use tenantflow_testkit::ovs::{DATABASE, Sandbox, Switch};

use crate::support::*;

#[tokio::test]
async fn a_missing_socket_says_where_to_look() {
    let sandbox = Sandbox::default();
    for path in ["db.sock".to_owned(), "deep".repeat(40) + "/db.sock"] {
        let remote = Remote::unix(sandbox.directory().join(path));
        let error = fails(client(remote).echo().await, "set OVS_RUNDIR");
        assert!(matches!(error, Error::Connect(ConnectError::NoSocket(_))));
    }
}

#[tokio::test]
async fn a_path_too_long_for_a_socket_address_works() {
    let (sandbox, near) = database();
    let deep = sandbox.directory().join("deep".repeat(40));
    fs::create_dir(&deep).unwrap();
    fs::hard_link(sandbox.directory().join("db.sock"), deep.join("db.sock")).unwrap();
    client(Remote::unix(deep.join("db.sock"))).transact(SCHEMA, [insert("a")]).await.unwrap();
    assert_eq!(labels(&near).await, ["a"]);
}

#[tokio::test]
async fn a_bridges_socket_is_not_taken_for_a_database() {
    let switch = Switch::new([]);
    let outcome = client(Remote::unix(switch.directory().join("br0.mgmt"))).echo().await;
    assert!(matches!(fails(outcome, "a database's address"), Error::Protocol { .. }));
}

#[tokio::test]
async fn a_tcp_connection_answers_the_servers_probes() {
    let (mut sandbox, local) = database();
    let listener = json!({"target": "ptcp:0:127.0.0.1", "inactivity_probe": 2000});
    let setup = [
        json!({"op": "insert", "table": "Manager", "uuid-name": "m", "row": listener}),
        json!({"op": "insert", "table": SCHEMA, "row": {"manager_options": ["named-uuid", "m"]}}),
    ];
    local.transact(SCHEMA, setup).await.unwrap();
    let listeners = ["db:Open_vSwitch,Open_vSwitch,manager_options"];
    sandbox.control(DATABASE).call("ovsdb-server/add-remote", &listeners).unwrap();
    log_messages(&mut sandbox);

    let port = sandbox.chosen_port(DATABASE);
    let client = client(format!("tcp:127.0.0.1:{port}").parse().unwrap());
    let mut monitor = client.monitor(SCHEMA, queues()).await.unwrap();
    monitor.next().await.unwrap();
    logged(&sandbox, DATABASE, "received reply, result=[], id=\"echo\"", 1).await;
    client.transact(SCHEMA, [insert("a")]).await.unwrap();
    assert_eq!(monitor.next().await.unwrap().rows.len(), 1);
}

#[tokio::test]
async fn ssl_without_what_it_needs_says_what_is_missing() {
    let (mut sandbox, _) = database();
    sandbox.control(DATABASE).call("ovsdb-server/add-remote", &["ptcp:0:127.0.0.1"]).unwrap();
    let port = sandbox.chosen_port(DATABASE);
    let advice = if cfg!(feature = "tls") { "give a private key" } else { "the feature `tls`" };
    fails(client(format!("ssl:127.0.0.1:{port}").parse().unwrap()).echo().await, advice);
}
