//! Services, endpoints and `.expect` files.

use tenantflow_cluster::{Attachment, Diagnostic, IpBlock, NetworkPeer};
use tenantflow_evaluate::{Service, expect};

use super::*;

fn dual_stack() -> Cluster {
    let dual = |name, v4, v6| Pod::new("red", name).running("node-1", [ip(v4), ip(v6)]).into();
    let only_v4 = NetworkPeer::IpBlock(IpBlock::from(cidr("10.0.0.0/8")));
    cluster([
        dual("web", "10.0.0.2", "fd00::2"),
        dual("db", "10.0.0.3", "fd00::3"),
        Pod::new("red", "pending").into(),
        isolating("np", [NetworkRule::new(OneOf::Only(vec![only_v4]), OneOf::Any)]).into(),
    ])
}

fn texts(diagnostics: &[Diagnostic]) -> Vec<String> {
    diagnostics.iter().map(ToString::to_string).collect()
}

#[test]
fn services_read_back_what_they_display() {
    for text in
        ["tcp/80", "udp/0", "sctp/65535", "icmp", "icmp6", "icmp/13", "icmp6/128/1", "ip/47"]
    {
        assert_eq!(text.parse::<Service>().unwrap().to_string(), text);
    }
    assert_eq!("TCP/80".parse::<Service>(), "tcp/80".parse());
    for text in [
        "",
        "80",
        "tcp",
        "tcp/",
        "tcp/65536",
        "tcp/+80",
        "tcp/http",
        "icmp/256",
        "icmp/9",
        "ip/6",
        "ip/256",
    ] {
        assert!(text.parse::<Service>().is_err(), "{text}");
    }
}

#[test]
fn endpoints_pair_up_in_each_family_and_network() {
    let mut cluster = dual_stack();
    for (pod, network, address) in
        [("web", "a", "10.9.0.2"), ("db", "a", "10.9.0.3"), ("db", "b", "10.9.0.4")]
    {
        let mut attachment = Attachment::new("red", pod);
        attachment.name = format!("{pod}-{network}");
        (attachment.network, attachment.addresses) = (network.to_owned(), vec![ip(address)]);
        cluster.insert(attachment);
    }
    let evaluator = Evaluator::new(&cluster);
    let pairs = |client| {
        let connections = evaluator.connections(client, "red/db", "icmp".parse().unwrap()).unwrap();
        connections.iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    let all = [
        "10.9.0.2 -> 10.9.0.3 icmp on network a",
        "10.0.0.2 -> 10.0.0.3 icmp",
        "fd00::2 -> fd00::3 icmp6",
    ];
    assert_eq!(pairs("red/web"), all);
    assert_eq!(pairs("fd00::2"), all[2..]);
    let count = |client, service: &str| {
        let connections = evaluator.connections(client, "red/db", service.parse().unwrap());
        connections.map(|all| all.len()).ok()
    };
    assert_eq!(
        [count("red/web", "icmp/13"), count("red/web", "icmp6/139"), count("fd00::2", "icmp/13")],
        [Some(2), Some(1), None]
    );
}

#[test]
fn a_line_must_hold_in_every_family() {
    let text = "\u{feff}# comment\r\n\r\nallow red/web red/db tcp/80 # both\r\n\tallow blue/web red/db udp/53";
    let (lines, errors) = expect::parse("a.expect", text);
    assert_eq!(errors, []);
    let positions: Vec<_> = lines.iter().map(|line| format!("{} {line}", line.position)).collect();
    assert_eq!(
        positions,
        ["a.expect:3:1 allow red/web red/db tcp/80", "a.expect:4:2 allow blue/web red/db udp/53"]
    );

    let cluster = dual_stack();
    let evaluator = Evaluator::new(&cluster);
    let misses = lines[0].check(&evaluator).unwrap();
    assert_eq!(misses.len(), 1);
    assert_eq!(misses[0].connection.to_string(), "fd00::2 -> fd00::3 tcp/80");
    assert_eq!(
        path(&evaluator.evaluate(&misses[0].connection).ingress),
        "Namespace deny np isolation"
    );
    assert_eq!(lines[1].check(&evaluator), Ok(Vec::new()));
}

#[test]
fn every_syntax_error_is_reported_at_its_word() {
    let text = "alow é/a b/b tcp\ndeny a/a b/b\ndeny a/a b/b tcp/1 more\ndeny a/a b/b tcp/1\n";
    let (lines, errors) = expect::parse("f", text);
    assert_eq!(lines.len(), 1);
    let places: Vec<_> =
        errors.iter().map(|error| error.position.as_ref().unwrap().to_string()).collect();
    assert_eq!(places, ["f:1:1", "f:1:14", "f:2:1", "f:3:20"]);
    assert_eq!(errors[1].message, "\"tcp\" is not a service: tcp needs a port, as in tcp/80");
}

#[test]
fn endpoints_that_stand_for_nothing_are_errors() {
    let cluster = dual_stack();
    let errors =
        |line| texts(&expect::parse("f", line).0[0].check(&Evaluator::new(&cluster)).unwrap_err());
    assert_eq!(
        errors("deny blue/wbe red/pending tcp/1"),
        [
            "f:1:6: there is no pod \"blue/wbe\" (did you mean \"blue/web\"?)",
            "f:1:15: the pod \"red/pending\" has no address"
        ]
    );
    assert_eq!(
        errors("deny pending 10.0.0.0/8 tcp/1"),
        [
            "f:1:6: \"pending\" is neither namespace/pod nor an IP address (did you mean \"red/pending\"?)",
            "f:1:14: \"10.0.0.0/8\" is neither namespace/pod nor an IP address"
        ]
    );
    assert_eq!(
        errors("deny fd00::9 blue/web tcp/1"),
        ["f:1:6: \"fd00::9\" and \"blue/web\" have no IP family in common on any network"]
    );
}

#[test]
fn an_unusual_line_end_hides_no_line() {
    for (end, name) in [('\r', "000D"), ('\u{85}', "0085"), ('\u{2028}', "2028")] {
        let text = format!("allow a/b a/c icmp\r\n# why{end}deny a/b a/d icmp{end}");
        let (good, errors) = expect::parse("in", &text);
        assert_eq!(good.len(), 1);
        let message = format!("in:2:6: a line ends with U+{name} alone (save it with LF or CRLF)");
        assert_eq!(texts(&errors), [message]);
    }
}
