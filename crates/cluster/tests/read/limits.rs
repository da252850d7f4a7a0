//! Input past a limit is refused, and large honest input is not.

use std::fmt::Write;
use std::io::{self, Read};

use tenantflow_cluster::read::Reader;

use crate::{DEFAULT_NAMESPACE, clean, codes, pod, read};

#[test]
fn an_endless_stream_stops_at_the_size_limit() {
    let mut reader = Reader::with_size_limit(1 << 16);
    reader.read_stream("endless", io::repeat(b' '));
    reader.read_stream("full", DEFAULT_NAMESPACE.as_bytes().chain(io::repeat(b' ')).take(1 << 16));
    let found = reader.finish();
    assert_eq!((codes(&found.diagnostics), found.cluster.objects().len()), (vec!["limit"], 1));
}

#[test]
fn a_stream_of_zeros_stops_at_once() {
    let mut zeros = io::repeat(0).take(1 << 24);
    let mut reader = Reader::default();
    reader.read_stream("zeros", &mut zeros);
    assert_eq!(codes(&reader.finish().diagnostics), ["io"]);
    assert!(zeros.limit() > 1 << 23);
}

#[test]
fn an_oversized_file_is_refused_by_its_size() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(9 << 30).unwrap();
    let mut reader = Reader::default();
    reader.read_path(file.path());
    assert_eq!(codes(&reader.finish().diagnostics), ["limit"]);
}

#[test]
fn nesting_is_bounded() {
    let nested = |depth: usize| {
        let value = "[".repeat(depth - 1) + &"]".repeat(depth - 1);
        format!(r#"{{"apiVersion": "a.example/v1", "kind": "Other", "spec": {value}}}"#)
    };
    for prefix in ["", "# YAML\n"] {
        clean(format!("{prefix}{}", nested(100)));
        for depth in [101, 100_000] {
            assert_eq!(codes(&read(format!("{prefix}{}", nested(depth))).diagnostics), ["limit"]);
        }
    }
    assert_eq!(codes(&read(format!("a:\n{}", "- ".repeat(100_000))).diagnostics), ["limit"]);
    let mut chain = "a0: &a0 []\n".to_owned();
    for level in 1..200 {
        writeln!(chain, "a{level}: &a{level} [*a{}]", level - 1).unwrap();
    }
    assert_eq!(codes(&read(chain).diagnostics), ["limit"]);
}

#[test]
fn alias_bombs_are_refused() {
    let mut laughs = "a0: &a0 [lol]\n".to_owned();
    for level in 1..40 {
        let aliases = format!("*a{},", level - 1).repeat(9);
        writeln!(laughs, "a{level}: &a{level} [{aliases}]").unwrap();
    }
    let long = format!("a: &a {}\nb: [{}]\n", "x".repeat(100_000), "*a,".repeat(1000));
    for bomb in [laughs, long] {
        let found = read(format!("{bomb}---\n{DEFAULT_NAMESPACE}"));
        assert_eq!((codes(&found.diagnostics), found.cluster.objects().len()), (vec!["limit"], 1));
    }
}

#[test]
fn the_limit_on_values_is_for_one_object_and_not_for_a_list() {
    let object = |values: usize| {
        let values = "0,".repeat(values);
        format!(r#"{{"apiVersion": "a.example/v1", "kind": "Other", "spec": [{values}0]}}"#)
    };
    clean(format!(r#"{{"items": [{0}, {0}], "kind": "List"}}"#, object(500_000)));
    assert_eq!(codes(&read(object(1_000_000)).diagnostics), ["limit"]);
}

#[test]
fn a_repeat_is_found_in_a_huge_mapping() {
    let labels: String = (0..50_000).map(|index| format!("k{index}: v, ")).collect();
    let found = read(pod(&format!("name: a, labels: {{{labels} k7: w}}"), "10.0.0.1"));
    assert_eq!(codes(&found.diagnostics), ["duplicate-key"]);
}

#[test]
fn names_and_diagnostics_are_bounded() {
    assert_eq!(
        codes(&read(pod(&format!("name: {}", "a".repeat(1025)), "10.0.0.1")).diagnostics),
        ["limit"]
    );
    let found = read(format!("[{}0]", "0,".repeat(100_100)));
    assert_eq!(
        (found.diagnostics.len(), found.diagnostics[100_000].code.as_str()),
        (100_001, "limit")
    );
}

#[test]
fn a_pod_may_give_one_name_to_16_different_ports() {
    let with = |numbers: &mut dyn Iterator<Item = u16>| {
        let ports = String::from_iter(
            numbers.map(|port| format!("{{name: web, containerPort: {port}}}, ")),
        );
        read(
            pod("name: web", "10.0.0.1") + &format!("spec: {{containers: [{{ports: [{ports}]}}]}}"),
        )
    };
    assert_eq!(codes(&with(&mut (1..=16).chain(1..=16)).diagnostics), [""; 0]);
    let past = with(&mut (1..=1000));
    assert_eq!(codes(&past.diagnostics), ["limit"]);
    let pod = past.cluster.pods().next().unwrap();
    assert_eq!((pod.ports.len(), pod.labels.get("tenantflow.dev/unreadable")), (16, Some("true")));
}
