//! This is a small blocking client of the northbound database. It shares no code with the backend,
//! so tests can use it to check that.

use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Deserializer, Value, json};

/// How long OVN may take over one change. A million flows take it about half a minute.
const TIMEOUT: Duration = Duration::from_secs(900);

/// A connection to the northbound database. Operations are those of RFC 7047.
#[derive(Debug)]
pub struct Northbound {
    stream: BufReader<UnixStream>,
}

impl Northbound {
    pub(super) fn connect(remote: &str) -> Self {
        let path = remote.strip_prefix("unix:").expect("the remote is a Unix socket");
        let stream = UnixStream::connect(path).expect("cannot reach the northbound database");
        let mut northbound = Self { stream: BufReader::new(stream) };
        // ovn-northd creates this row.
        northbound.transact(vec![wait_for("nb_cfg", 0)]);
        northbound
    }

    /// Commits the operations, which must succeed, and returns a result for each.
    pub fn transact(&mut self, operations: Vec<Value>) -> Vec<Value> {
        self.exchange(&request(operations))
    }

    /// Commits the operations and waits until the switch has their flows.
    ///
    /// Returns the time from sending them until ovn-controller saw the flows installed, by its own
    /// report, which is in whole milliseconds.
    pub fn realize(&mut self, mut operations: Vec<Value>) -> Duration {
        let sequence = 1 + self.global("nb_cfg");
        let row = json!({"nb_cfg": sequence});
        operations.push(json!({"op": "update", "table": "NB_Global", "where": [], "row": row}));
        let request = request(operations);
        let start = SystemTime::now();
        self.exchange(&request);

        self.transact(vec![wait_for("hv_cfg", sequence)]);
        self.installed_at().duration_since(start).unwrap_or_default()
    }

    /// When ovn-controller saw the flows of the last numbered change installed.
    pub fn installed_at(&mut self) -> SystemTime {
        let stamp = self.global("hv_cfg_timestamp");
        UNIX_EPOCH + Duration::from_millis(stamp)
    }

    fn global(&mut self, column: &str) -> u64 {
        let read = json!({"op": "select", "table": "NB_Global", "where": []});
        self.transact(vec![read])[0]["rows"][0][column].as_u64().expect("NB_Global has that number")
    }

    fn exchange(&mut self, request: &str) -> Vec<Value> {
        self.stream.get_mut().write_all(request.as_bytes()).expect("cannot send a transaction");
        let reply = Deserializer::from_reader(&mut self.stream).into_iter::<Value>().next();
        let mut reply = reply.expect("the database hung up").expect("cannot read a reply");
        let Value::Array(results) = reply["result"].take() else {
            panic!("the database refused a request: {}", reply["error"]);
        };
        if let Some(failure) = results.iter().find(|result| result.get("error").is_some()) {
            panic!("a northbound transaction failed: {failure}");
        }
        results
    }
}

/// Inserts a row, to which the same transaction can refer by `name`.
pub fn insert(table: &str, name: &str, row: Value) -> Value {
    json!({"op": "insert", "table": table, "uuid-name": name, "row": row})
}

/// The set of the rows that the same transaction inserts under these names.
pub fn references(names: impl IntoIterator<Item: AsRef<str>>) -> Value {
    let rows = names.into_iter().map(|name| json!(["named-uuid", name.as_ref()]));
    json!(["set", Value::from_iter(rows)])
}

fn request(operations: Vec<Value>) -> String {
    let params = Value::from_iter([json!("OVN_Northbound")].into_iter().chain(operations));
    format!(r#"{{"id":0,"method":"transact","params":{params}}}"#)
}

fn wait_for(column: &str, value: u64) -> Value {
    json!({
        "op": "wait", "table": "NB_Global", "where": [], "timeout": TIMEOUT.as_secs() * 1000,
        "columns": [column], "until": "==", "rows": [{column: value}],
    })
}
