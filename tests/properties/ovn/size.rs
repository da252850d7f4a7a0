//! This test measures what one wide rule costs the plan. The cost must grow with the sum of its
//! peers and named ports, not with their product.

use tenantflow::compile::ovn::{Datum, Planner, Settings};
use tenantflow::model::evaluate::{Connection, Service};
use tenantflow::model::read::Reader;
use tenantflow::model::{Protocol, Side};

use super::acls::Packet;

/// One rule with `count` selectors, `count` blocks and `count` named ports, which both pods have.
fn planner(side: Side, count: u16) -> Planner {
    let list = |entry: &dyn Fn(u16) -> String| Vec::from_iter((0..count).map(entry)).join(", ");
    let ports = list(&|at| format!("{{name: p{at}, containerPort: {}}}", 1000 + at));
    let pod = |name, host| {
        format!(
            "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}, labels: {{app: {name}}}}},
              spec: {{nodeName: node, containers: [{{name: main, ports: [{ports}]}}]}},
              status: {{phase: Running, podIP: 10.0.0.{host}}}}}\n---\n"
        )
    };
    let peers = list(&|at| {
        format!(
            "{{podSelector: {{matchLabels: {{app: a{at}}}}}}}, {{ipBlock: {{cidr: 10.{at}.0.3/32}}}}"
        )
    });
    let (names, key) =
        (list(&|at| format!("{{port: p{at}}}")), if side == Side::Egress { "to" } else { "from" });
    let policy = format!(
        "{{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {{name: wide}},
          spec: {{podSelector: {{matchLabels: {{app: subject}}}}, {side}: [{{{key}: [{peers}], ports: [{names}]}}]}}}}"
    );
    let pods = [pod("subject", 1), pod("a7", 2), pod("in-block", 3), pod("other", 4)];
    let mut reader = Reader::default();
    reader.read("test", (pods.concat() + &policy).as_bytes());
    let planner = Planner::new(reader.finish().cluster, Settings::default()).unwrap();
    assert_eq!(planner.diagnostics(), []);
    planner
}

#[test]
fn peers_and_named_ports_cost_their_sum() {
    for side in Side::ALL {
        let planners = [20, 80].map(|count| planner(side, count));
        let [small, large] = planners.each_ref().map(|planner| {
            let texts = planner
                .plan()
                .rows()
                .flat_map(|(_, row)| ["match", "external_ids"].map(|column| row.get(column)));
            texts.flatten().map(|text: &Datum| format!("{text:?}").len()).sum::<usize>()
        });
        assert!(large < 4 * small, "{side}: {small} bytes, then {large}");

        for (host, port, is_allowed) in
            [(2, 1079, true), (3, 1000, true), (4, 1000, false), (2, 1080, false)]
        {
            let (subject, peer) = ([10, 0, 0, 1].into(), [10, 0, 0, host].into());
            let (client, server) =
                if side == Side::Egress { (subject, peer) } else { (peer, subject) };
            let connection = Connection::new(client, server, Service::Port(Protocol::Tcp, port));
            let packet = Packet {
                plan: planners[1].plan(),
                connection: &connection,
                side,
                port: "default_subject",
            };
            assert_eq!(packet.is_allowed(), is_allowed, "{side} {connection}");
        }
    }
}
