//! A database to test with. Its table `Queue` takes rows that nothing refers to.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tenantflow_ovs_backend::Remote;
use tenantflow_ovs_backend::ovsdb::{Client, Error, Vswitch};
use tenantflow_testkit::ovs::{DATABASE, Sandbox, Switch};

pub const SCHEMA: &str = "Open_vSwitch";

/// Only a hang comes near this, however loaded the machine is.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn database() -> (Sandbox, Client) {
    let mut sandbox = Sandbox::default();
    let remote = sandbox.start_database(DATABASE, "openvswitch/vswitch.ovsschema");
    (sandbox, client(remote.parse().unwrap()))
}

pub fn switch() -> (Switch, Vswitch) {
    let switch = Switch::new([]);
    let vswitch = Vswitch::new(client_of(&switch));
    (switch, vswitch)
}

pub fn client_of(switch: &Switch) -> Client {
    client(Remote::unix(switch.directory().join("db.sock")))
}

pub fn client(remote: Remote) -> Client {
    Client::new(remote).with_timeout(PATIENCE)
}

pub fn insert(label: &str) -> Value {
    json!({"op": "insert", "table": "Queue", "row": {"external_ids": ["map", [["label", label]]]}})
}

/// Holds its transaction back until there is a row in `Queue`.
pub fn wait_for_a_row() -> Value {
    json!({"op": "wait", "table": "Queue", "where": [], "columns": ["dscp"], "until": "!=", "rows": []})
}

pub fn label(row: &Value) -> String {
    row["external_ids"][1][0][1].as_str().unwrap().to_owned()
}

/// The labels of all rows, in order.
pub async fn labels(client: &Client) -> Vec<String> {
    let select = json!({"op": "select", "table": "Queue", "where": []});
    let results = client.transact(SCHEMA, [select]).await.unwrap();
    let mut labels: Vec<_> = results[0]["rows"].as_array().unwrap().iter().map(label).collect();
    labels.sort();
    labels
}

pub fn queues() -> Value {
    json!({"Queue": {"columns": ["external_ids"]}})
}

pub fn log_messages(sandbox: &mut Sandbox) {
    sandbox.control(DATABASE).call("vlog/set", &["jsonrpc:console:dbg"]).unwrap();
}

/// Waits until a daemon has logged `text` this often, and returns the log after the last of those.
pub async fn logged(sandbox: &Sandbox, daemon: &str, text: &str, times: usize) -> String {
    let start = Instant::now();
    loop {
        let log = sandbox.log(daemon);
        if let Some(rest) =
            log.splitn(times + 1, text).nth(times).filter(|rest| rest.contains('\n'))
        {
            return rest.to_owned();
        }
        assert!(start.elapsed() < PATIENCE, "no {text:?} in:\n{log}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Checks that a call failed with this in its message.
#[track_caller]
pub fn fails<T: Debug>(outcome: Result<T, Error>, message: &str) -> Error {
    let error = outcome.unwrap_err();
    assert!(error.to_string().contains(message), "no {message:?} in: {error}");
    error
}
