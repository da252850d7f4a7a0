//! This module speaks to a daemon's control socket, as `ovs-appctl` does. It keeps the connection
//! open, so a command starts no process.

use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Deserializer, Value, json};

use super::sandbox::TIMEOUT;

/// A connection to a daemon's control socket. A call costs far less than running `ovs-appctl`.
#[derive(Debug)]
pub struct Control(BufReader<UnixStream>);

impl Control {
    pub(super) fn new(stream: UnixStream) -> Self {
        stream.set_read_timeout(Some(TIMEOUT)).expect("cannot set a timeout");
        Self(BufReader::new(stream))
    }

    /// Runs a command, and returns its output or why it failed.
    pub fn call(&mut self, command: &str, args: &[&str]) -> Result<String, String> {
        let request = json!({"id": 0, "method": command, "params": args}).to_string();
        self.0.get_mut().write_all(request.as_bytes()).map_err(|error| error.to_string())?;
        let reply = Deserializer::from_reader(&mut self.0).into_iter::<Value>().next();
        let reply = reply.ok_or("the daemon hung up")?.map_err(|error| error.to_string())?;
        if !reply["error"].is_null() {
            return Err(reply["error"].to_string());
        }
        Ok(reply["result"].as_str().unwrap_or_default().to_owned())
    }
}
