//! The provider stage in the standalone pipeline, on a flat network. `crates/node` tests the rest.

use serde_json::json;
use tenantflow::backend::{Applied, Backend, Bridge, Options, Remote};
use tenantflow::compile::{Compiler, Config};
use tenantflow::model::{Kind, Mac, Ports, Wiring};
use tenantflow_testkit::example::{edit, provider_network, settle};
use tenantflow_testkit::ovs::{BRIDGE, Endpoint, Frame, IcmpError, Switch};

const UPLINK: u16 = 100;
const GATEWAY: Mac = Mac([2, 0, 0, 0, 0, 1]);

fn compile(spec: serde_json::Value) -> (Compiler, Config) {
    let (mut cluster, mut config) = (provider_network(), Config::standalone("node-1", 1, 2));
    edit(&mut cluster, Kind::ProviderNetwork, "public", json!({"spec": spec}));
    settle(&mut cluster);
    Wiring::new(Ports::automatic(), "node-1", &mut cluster);
    config.layout.provider.get_or_insert_default();
    (Compiler::new(cluster, config.clone()).unwrap(), config)
}

#[tokio::test]
async fn the_switch_holds_the_dump_and_reports_it_as_it_was_sent() {
    let switch = Switch::new([]);
    for spec in [json!({"mtu": 1500}), json!({"portSecurity": false})] {
        let (compiler, config) = compile(spec);
        let mut bridge = Bridge::new(Options::new(
            Remote::unix(switch.directory().join(format!("{BRIDGE}.mgmt"))),
            &config,
        ));
        bridge.sync(compiler.flows()).await.unwrap();
        assert_eq!(switch.diff(compiler.dump()), "");
        assert_eq!(bridge.sync(compiler.flows()).await.unwrap(), Applied::default());
    }
}

#[test]
fn a_flat_network_carries_no_tag_and_errors_come_back_through_nat() {
    let (compiler, _) = compile(json!({"networkType": "flat", "segmentationID": null}));
    let mut switch = Switch::new([1, 2, 3, 4, 5, UPLINK, 101, 102, 103]);
    switch.load(compiler.dump());
    let end = |mac, address: &str, port| Endpoint { mac, address: address.parse().unwrap(), port };
    let (router, server) = (end(GATEWAY, "203.0.113.1", 0), end(GATEWAY, "198.51.100.2", 53));

    for (ofport, last, external) in [(4, 6, "203.0.113.10"), (5, 5, "203.0.113.50")] {
        let pod = end(Mac([0x0a, 0x58, 10, 244, 1, last]), &format!("10.244.1.{last}"), 4000);
        let own =
            compiler.presences().iter().find(|it| it.address.to_string() == external).unwrap();
        let own = end(own.mac, external, 4000);
        assert_eq!(
            switch.send(UPLINK, &Frame::arp_request(router, own.address)),
            [(UPLINK, Frame::arp_reply(own, router))]
        );

        let (question, sent) = (Frame::udp(pod, server, b"?"), Frame::udp(own, server, b"?"));
        assert_eq!(switch.send(ofport, &question), [(UPLINK, sent.clone())]);
        let ends = |frames: Vec<(u16, Frame)>| {
            Vec::from_iter(
                frames.into_iter().map(|(port, it)| (port, it.endpoints().unwrap().1.address)),
            )
        };
        let answer = Frame::udp(server, own, b"!");
        assert_eq!(ends(switch.send(UPLINK, &answer)), [(ofport, pod.address)]);
        assert_eq!(switch.send(UPLINK, &answer.tagged(100)), []);
        let error = switch.send(UPLINK, &Frame::icmp_error(router, own, IcmpError::TooBig, &sent));
        assert!(
            error[0].0 == ofport && error[0].1.bytes()[54..58] == [10, 244, 1, last],
            "it quotes the pod's address"
        );
    }
}
