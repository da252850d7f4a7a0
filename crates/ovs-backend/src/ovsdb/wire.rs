//! Translates between OVSDB's JSON-RPC 1.0 and the 2.0 that jsonrpsee speaks.
//!
//! It also sorts out the messages that jsonrpsee must not see: echoes, and a monitor's updates. A
//! malformed message is an error, and is never skipped.

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// Asks whether the server is alive. jsonrpsee's ids are numbers, so it never sees the answer.
pub const PROBE: &str = r#"{"id":"probe","method":"echo","params":[]}"#;

/// A message from the server, by who deals with it.
#[derive(Debug, PartialEq)]
pub enum Inbound {
    /// A reply, in 2.0 form. The `data` of an error is OVSDB's error.
    Reply(String),
    /// What to send back to the server's `echo`.
    Answer(String),
    /// A monitor's `<table-updates>`. These go around jsonrpsee, which drops what it cannot hold.
    Update(Value),
    /// The answer to a probe, or a notification that we did not ask for.
    Other,
}

#[derive(Deserialize)]
struct Message<'a> {
    method: Option<String>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// Sorts and translates one framed message.
pub fn inbound(message: &[u8]) -> serde_json::Result<Inbound> {
    let Message { method, id, params, result, error } = serde_json::from_slice(message)?;
    let params = params.map_or("[]", RawValue::get);
    Ok(match (method.as_deref(), id.map(RawValue::get)) {
        (Some("echo"), Some(id)) => {
            Inbound::Answer(format!(r#"{{"id":{id},"result":{params},"error":null}}"#))
        }
        (Some("update" | "update2"), _) => {
            Inbound::Update(serde_json::from_str::<(IgnoredAny, _)>(params)?.1)
        }
        (Some(_), _) | (None, Some(r#""probe""#)) => Inbound::Other,
        (None, Some(id)) => Inbound::Reply(reply(serde_json::from_str(id)?, result, error)),
        (None, None) => return Err(serde_json::Error::custom("a message has no method and no id")),
    })
}

fn reply(id: u64, result: Option<&RawValue>, error: Option<&RawValue>) -> String {
    // 1.0 sends both members, one of them null. 2.0 forbids that.
    match (error, result.map_or("null", RawValue::get)) {
        (None, result) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#),
        (Some(error), _) => format!(
            r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":0,"message":"","data":{error}}}}}"#
        ),
    }
}

/// Translates a request. The server hangs up on one that has `jsonrpc` or lacks `params`.
pub fn outbound(request: &str) -> serde_json::Result<String> {
    #[derive(Deserialize, Serialize)]
    struct Request<'a> {
        id: u64,
        method: &'a str,
        #[serde(borrow)]
        params: Option<&'a RawValue>,
    }
    let mut request: Request = serde_json::from_str(request)?;
    request.params = request.params.or(Some(serde_json::from_str("[]")?));
    serde_json::to_string(&request)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_loses_its_version_and_gains_parameters() {
        let request = outbound(r#"{"jsonrpc":"2.0","id":3,"method":"list_dbs"}"#).unwrap();
        assert_eq!(request, r#"{"id":3,"method":"list_dbs","params":[]}"#);
    }

    #[test]
    fn each_message_goes_its_way() {
        for (message, expected) in [
            (
                r#"{"id":1,"result":[2],"error":null}"#,
                Inbound::Reply(r#"{"jsonrpc":"2.0","id":1,"result":[2]}"#.into()),
            ),
            (
                r#"{"id":"echo","method":"echo","params":[7]}"#,
                Inbound::Answer(r#"{"id":"echo","result":[7],"error":null}"#.into()),
            ),
            (r#"{"id":null,"method":"update","params":[0,{}]}"#, Inbound::Update(json!({}))),
            (r#"{"id":null,"method":"locked","params":["a"]}"#, Inbound::Other),
            (r#"{"id":"probe","result":[],"error":null}"#, Inbound::Other),
        ] {
            assert_eq!(inbound(message.as_bytes()).unwrap(), expected);
        }
    }

    #[test]
    fn a_malformed_message_is_an_error_and_not_passed_over() {
        for message in ["{}", "{]}", r#"{"id":"x"}"#, r#"{"method":"update","params":[0]}"#] {
            assert!(inbound(message.as_bytes()).is_err(), "{message}");
        }
    }
}
