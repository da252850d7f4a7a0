//! These tests read input in the forms that people have it in: any encoding, YAML or JSON, lists and
//! streams. The form must not change what is read.

use tenantflow_cluster::read::decode_text;
use tenantflow_cluster::{NetworkRule, OneOf, PortMatch, Protocol};

use crate::{EVERY_KIND, clean, codes, manifest, messages, network_policy, pod, read};

#[track_caller]
fn names(text: &str) -> Vec<String> {
    clean(text).objects().map(|object| object.key().to_string()).collect()
}

fn namespace(name: &str) -> String {
    format!(r#"{{"apiVersion": "v1", "kind": "Namespace", "metadata": {{"name": "{name}"}}}}"#)
}

/// The text in UTF-16, in both byte orders.
pub fn utf16(text: &str) -> [Vec<u8>; 2] {
    [u16::to_le_bytes, u16::to_be_bytes].map(|order| text.encode_utf16().flat_map(order).collect())
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    let expected = clean(EVERY_KIND);
    let json = serde_json::to_string_pretty(&expected).unwrap();
    for text in [format!("# é 🙂\n{EVERY_KIND}"), json] {
        for text in [text.replace('\n', "\r\n"), text] {
            let marked = format!("\u{feff}{text}");
            let [little, big] = utf16(&marked);
            for bytes in [text.clone().into_bytes(), marked.into_bytes(), little, big] {
                assert_eq!(clean(&bytes), expected);
                assert_eq!(decode_text(&bytes), text);
            }
        }
    }
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused_whole() {
    for text in [EVERY_KIND.to_owned(), serde_json::to_string(&clean(EVERY_KIND)).unwrap()] {
        for bytes in utf16(&text) {
            let found = read(bytes);
            assert_eq!(found.diagnostics[0].code, "encoding");
            assert_eq!(found.cluster.objects().len(), 0);
        }
    }
}

#[test]
fn a_line_end_that_only_kubectl_sees_hides_nothing() {
    let policy = manifest("NetworkPolicy", "podSelector: {}");
    for (end, name) in [('\u{85}', "U+0085"), ('\u{2028}', "U+2028"), ('\u{2029}', "U+2029")] {
        for (text, objects) in [
            (policy.replace('\n', &end.to_string()), 1),
            (format!("# all\n{policy}").replace('\n', &end.to_string()), 1),
            (format!("# first{end}# second\n---\n{policy}"), 2),
            (format!("{policy}\n# note{end}status: {{}}"), 2),
            (format!("{policy}\nstatus: |\n  a{end}b: c"), 2),
        ] {
            let found = read(format!("{text}\n---\n{}", namespace("next")));
            let messages = messages(&found.diagnostics);
            assert!(
                messages.iter().any(|message| message.contains(name)),
                "{text:?}: {messages:?}"
            );
            assert_eq!(found.cluster.objects().count(), objects, "{text:?}");
        }
        assert!(!read(format!("# all{end}kind: Pod")).diagnostics.is_empty());
        let quoted = format!("{policy}\nstatus: ['a{end}b', \"c{end}\"]\n");
        assert_eq!(clean(quoted), clean(&policy));
    }
}

#[test]
fn bytes_that_are_not_text_cost_only_the_value_that_holds_them() {
    let text =
        manifest("NetworkPolicy", "ingress: [{}, {from: [{podSelector: {matchLabels: {a: ?b}}}]}]");
    for bad in [0xe9, 0] {
        let bytes: Vec<u8> =
            text.bytes().map(|byte| if byte == b'?' { bad } else { byte }).collect();
        let found = read(bytes);
        assert_eq!(
            messages(&found.diagnostics),
            ["in:5:62: this is not UTF-8 text, or UTF-16 with a byte-order mark"]
        );
        let rules = network_policy(&found.cluster).ingress.as_ref().unwrap();
        assert_eq!((&rules[0].peers, &rules[1].peers), (&OneOf::Any, &OneOf::Only(vec![])));
    }
    assert_eq!(read(b"\xff\xfe#\0 \0\x00\xd8").diagnostics[0].code, "encoding");
    assert_eq!(read(b"\xff\xfe#\0 \0x").diagnostics[0].code, "encoding");
}

#[test]
fn empty_documents_and_other_kinds_are_skipped() {
    let text = "---\n# Source: a.yaml\n---\n---\nnull\n---\n{}\n---
apiVersion: batch/v1\nkind: Job\nspec: {a: 1, a: 2}\n---
apiVersion: longhorn.io/v1beta2\nkind: Node\nmetadata: {name: a}\n---
apiVersion: example.com/v1\nkind: Menu\nitems: [1, {kind: Pod}]\n---
apiVersion: v1\nkind: List\nitems: null\n...\n";
    assert_eq!(names(&format!("{text}---\n{}", namespace("a"))), ["Namespace a"]);
    assert!(names(text).is_empty());
}

#[test]
fn lists_nest_and_values_follow_each_other() {
    let (a, b) = (namespace("a"), namespace("b"));
    for text in [
        format!("{a}{b}"),
        format!("{a}\n{b}\n"),
        format!("{a}\n---\n{b}\n"),
        format!("[{a}, {b}]"),
        format!(r#"{{"items": [{a}, {{"kind": "List", "items": [{b}]}}], "kind": "List"}}"#),
        format!("{{kind: List, items: [{a}, {b},]}} # flow style"),
        format!("items:\n- {a}\n- {b}\nkind: List\n"),
        format!("<<: {{items: [{a}, {b}]}}\nkind: List\n"),
    ] {
        assert_eq!(names(&text), ["Namespace a", "Namespace b"], "{text}");
    }
}

#[test]
fn a_typed_list_gives_its_items_their_kind_wherever_that_is() {
    let items = r#""items": [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}]"#;
    let pods = r#""apiVersion": "v1", "kind": "PodList""#;
    let nodes = format!(r#"{{{items}, "apiVersion": "v1", "kind": "NodeList"}}"#);
    for list in [format!("{{{pods}, {items}}}"), format!("{{{items}, {pods}}}")] {
        let nested = format!(r#"{{"items": [{list}, {nodes}], "kind": "List"}}"#);
        for text in [format!("# YAML\n{nested}"), nested] {
            assert_eq!(names(&text), ["Node a", "Node b", "Pod default/a", "Pod default/b"]);
        }
    }
    assert_eq!(
        codes(&read(format!(r#"{{{items}, "kind": "List"}}"#)).diagnostics),
        ["missing-field"; 2]
    );
}

#[test]
fn aliases_and_merge_keys_work_across_items() {
    let cluster = clean(
        "kind: List
items:
- &pod
  apiVersion: v1
  kind: Pod
  metadata:
    name: a
    annotations: &skipped {x: first, z: first}
    labels: &labels {x: second, w: &value second}
- <<: *pod
  metadata:
    name: b
    labels: {z: own, <<: [*skipped, *labels], v: *value}
",
    );
    let labels = [("v", "second"), ("w", "second"), ("x", "first"), ("z", "own")];
    assert_eq!(cluster.pods().nth(1).unwrap().labels, labels.into());
    assert_eq!(codes(&read("a: &a [*a]").diagnostics), ["syntax"]);
    assert_eq!(codes(&read("a: *nothing").diagnostics), ["syntax"]);
    assert_eq!(codes(&read("a: {<<: 1}").diagnostics), ["syntax"]);
}

#[test]
fn label_values_stay_as_typed() {
    let label = |text: String| {
        let found = read(text);
        let value = found.cluster.pods().next().unwrap().labels.get("a").map(str::to_owned);
        (value.unwrap(), codes(&found.diagnostics))
    };
    let yaml = |value: &str| label(pod(&format!("name: a, labels: {{a: {value} }}"), "10.0.0.1"));
    for typed in ["yes", "n", "True", "1.10", "010", "1e1", "0x1f", "1_000"] {
        assert_eq!(yaml(typed), (typed.to_owned(), vec!["unquoted-text"]));
        assert_eq!(yaml(&format!("'{typed}'")), (typed.to_owned(), vec![]));
        assert_eq!(yaml(&format!("!!str {typed}")), (typed.to_owned(), vec![]));
    }
    for text in ["64e895786", "1.2.3", "v1", "nan"] {
        assert_eq!(yaml(text), (text.to_owned(), vec![]));
    }
    assert_eq!(yaml(""), (String::new(), vec!["nonstandard"]));
    let json = r#"{"apiVersion": "v1", "kind": "Pod",
        "metadata": {"annotations": {"x": "[1"}, "name": "\u0061", "labels": {"a": 1.10}}}"#;
    assert_eq!(label(json.to_owned()), ("1.10".to_owned(), vec!["unquoted-text"]));
}

#[test]
fn numbers_are_read_as_kubectl_reads_them() {
    for (typed, port, warnings) in [
        ("0443", 291, &["octal-number"][..]),
        ("0x50", 80, &[]),
        ("80.0", 80, &[]),
        ("089", 89, &[]),
    ] {
        let found = read(manifest("NetworkPolicy", &format!("ingress: [ports: [port: {typed}]]")));
        assert_eq!(codes(&found.diagnostics), warnings);
        let ports = OneOf::Only(vec![PortMatch::Range(Protocol::Tcp, port.into())]);
        let rules = vec![NetworkRule::new(OneOf::Any, ports)];
        assert_eq!(network_policy(&found.cluster).ingress, Some(rules));
    }
}

#[test]
fn objects_and_rules_know_their_place() {
    let cluster = clean(EVERY_KIND);
    let policy = network_policy(&cluster);
    let line_of = |text| EVERY_KIND[..EVERY_KIND.find(text).unwrap()].matches('\n').count() + 1;
    let place = |source: &tenantflow_cluster::Source| source.0.as_ref().unwrap().to_string();
    assert_eq!(place(&policy.source), format!("in:{}:1", line_of("apiVersion: networking")));
    let rule = &policy.ingress.as_ref().unwrap()[0];
    assert_eq!(place(&rule.source), format!("in:{}:5", line_of("- from:")));
}
