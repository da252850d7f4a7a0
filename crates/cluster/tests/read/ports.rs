//! These tests hold the ports file to strict JSON, although it shares its parser with manifests.

use tenantflow_cluster::Ports;

use crate::formats::utf16;
use crate::{codes, messages};

/// The faults of a file that must be refused.
#[track_caller]
fn faults(bytes: impl AsRef<[u8]>) -> Vec<String> {
    let errors = Ports::read("in", bytes.as_ref()).expect_err("the file is refused");
    assert!(codes(&errors).iter().all(|&code| code == "bad-ports"), "{errors:?}");
    messages(&errors)
}

#[test]
fn what_a_manifest_may_have_is_refused() {
    for (text, start) in [
        ("uplink: 1", "in:1:1: expected a JSON object"),
        (r#"{"uplink": 1, "host": 2,}"#, "in:1:25: invalid JSON: trailing comma"),
        ("{} {}", "in:1:4: there is more after the object"),
        (r#"{"uplink": 1.0, "host": 2}"#, "in:1:12: uplink: expected a port number"),
        (r#"{"data": null}"#, "in:1:2: unknown field `data`"),
        (r#"{"pods": null, "pods": []}"#, "in:1:16: duplicate field `pods`"),
        (r#"{"pods": [{"addresses": []}]}"#, "in:1:11: pods[0]: `pod` is missing"),
        (r#"{"pods": [["a/b"]]}"#, "in:1:11: pods[0]: expected a JSON object"),
        (r#"{"gateways":  {}}"#, "in:1:15: gateways: expected a list"),
        (r#"{"uplink":  [], "host": 2}"#, "in:1:13: uplink: expected a port number"),
        (
            r#"{"pods": [{"pod": "a/b", "addresses": [], "network": 5}]}"#,
            "in:1:54: pods[0].network: expected a string",
        ),
    ] {
        let found = faults(text);
        assert!(found.len() == 1 && found[0].starts_with(start), "{text}: {found:?}");
    }
}

#[test]
fn nulls_and_long_names_are_accepted() {
    let entry = format!(r#"{{"pod": "a/{}", "mac": null, "addresses": []}}"#, "b".repeat(2000));
    let text = format!(r#"{{"uplink": null, "gateways": null, "pods": [{entry}]}}"#);
    assert_eq!(Ports::read("in", text.as_bytes()).unwrap().uplink_and_host(), None);
}

#[test]
fn bytes_that_are_not_text_never_drop_an_address_in_silence() {
    let found = faults(b"{\"gateways\": [\"10.0.0.\xff\"]}");
    assert_eq!(found, ["in:1:23: this is not UTF-8 text, or UTF-16 with a byte-order mark"]);
    for bytes in utf16("{}") {
        assert!(faults(bytes)[0].ends_with("UTF-16 with a byte-order mark"));
    }
}

#[test]
fn the_limit_on_the_values_of_an_object_does_not_apply() {
    let text = format!(r#"{{"gateways": [{}"::1"]}}"#, r#""::1","#.repeat(1_000_000));
    assert!(Ports::read("in", text.as_bytes()).is_ok());
}
