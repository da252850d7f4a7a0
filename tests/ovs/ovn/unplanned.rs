//! These tests create logical ports whose pod is not in the plan. Such a port must be closed from
//! its creation, and the integrator's own ports must stay open.

use tenantflow::compile::ovn::Plan;
use tenantflow::model::Gateway;
use tenantflow_testkit::ovs::{Frame, Segment};

use super::*;

const NEW: Host = Host::new(6, [10, 0, 0, 6], [0xfd00, 0, 0, 0, 0, 0, 0, 6]);
const GATEWAY: Host = Host::new(7, [10, 0, 0, 2], [0xfd00, 0, 0, 0, 0, 0, 0, 2]);
const MANAGEMENT: Host = Host::new(8, [10, 0, 0, 8], [0xfd00, 0, 0, 0, 0, 0, 0, 8]);
/// A pod of another zone, which the input lacks.
const UNKNOWN: Host = Host::new(1, [10, 0, 2, 9], [0xfd00, 0, 0, 2, 0, 0, 0, 9]);
/// On a switch of its own, behind a router.
const FAR: Host = Host::new(9, [10, 0, 1, 9], [0xfd00, 0, 0, 1, 0, 0, 0, 9]);

fn ranges() -> Change {
    Change::PodCidrs(["10.0.0.0/16", "fd00::/48"].map(|range| range.parse().unwrap()).into())
}

impl OvnTestbed {
    fn plug(&mut self, switch: &str, name: &str, host: Host) {
        let Host { ofport, mac, addresses: [ipv4, ipv6] } = host;
        self.ovn.switch().add_ports([ofport]);
        self.ovn.nbctl(&format!(
            "lsp-add {switch} {name} -- lsp-set-addresses {name} {mac}~{ipv4}~{ipv6}"
        ));
        self.ovn.bind(&[(ofport, name.to_owned())]);
        self.ovn.revalidate();
    }

    /// Nothing of ours runs until the next `sync`, as after `apply`.
    fn stop(&mut self) {
        let mut options = Options::new([self.ovn.remote().parse().unwrap()], &Settings::default());
        (options.timeout, options.wait) = (TIMEOUT, Some(TIMEOUT));
        self.northbound = Northbound::new(options);
    }

    /// Whether the router with this MAC carries a connection's first packet.
    fn routes(&mut self, client: Host, router: &str, server: Host) -> bool {
        let conn = TestConnection::tcp(client.end(Family::V4), server.end(Family::V4), 80);
        let frame = Frame::tcp(conn.client.at, conn.server.at, Segment::Syn);
        let frame = frame.with_destination_mac(router.parse().unwrap());
        self.ovn.switch().send(client.ofport, &frame).iter().any(|sent| sent.0 == server.ofport)
    }
}

#[tokio::test]
async fn a_port_is_closed_from_its_creation_until_its_pod_is_planned() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    testbed.plug("pods", "k8s-node-1", MANAGEMENT);
    testbed.ovn.nbctl("acl-add pods to-lport 2 tcp.dst==25 drop");
    testbed.apply([ranges(), Gateway::new("node-1", GATEWAY.addresses).into()]).await;
    testbed.stop();
    testbed.plug("pods", "shop_new", NEW);
    testbed.plug("pods", "gateway_port", GATEWAY);

    for _ in ["before a sync has seen the ports", "after"] {
        for other in [WEB, OUTSIDE] {
            assert!(!testbed.reaches(NEW, other, 80) && !testbed.reaches(other, NEW, 80));
        }
        for other in [DB, OUTSIDE, UNKNOWN, GATEWAY, MANAGEMENT] {
            assert!(
                testbed.reaches(WEB, other, 80) && testbed.reaches(other, WEB, 80),
                "{other:?}"
            );
        }
        assert!(!testbed.reaches(WEB, DB, 25), "the integrator's ACL is hidden");
        testbed.sync().await;
    }
    let link_local = Host::new(NEW.ofport, [169, 254, 0, 6], [0xfe80, 0, 0, 0, 0, 0, 0, 6]);
    assert!(!testbed.reaches(link_local, WEB, 80));

    testbed.apply([Pod::new("shop", "new").running("node-1", NEW.addresses)]).await;
    assert!(testbed.reaches(NEW, WEB, 80) && testbed.reaches(OUTSIDE, NEW, 80));
    assert_eq!(testbed.sync().await, Applied::default());
    testbed.northbound.sync(&Plan::default()).await.unwrap();
    assert_eq!(testbed.ovn.nbctl("--bare --columns=match list ACL"), "tcp.dst==25");
}

#[tokio::test]
async fn a_switch_without_a_pod_closes_its_first_port_and_one_between_routers_is_left_alone() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    let macs = ["02:00:00:00:00:01", "02:00:00:00:00:02", "02:00:00:00:00:03"];
    testbed.ovn.nbctl("lr-add router -- ls-add far -- ls-add join");
    let subnets = [("pods", "10.0.0.1/24"), ("far", "10.0.1.1/24"), ("join", "100.64.0.1/16")];
    for ((switch, subnet), mac) in subnets.into_iter().zip(macs) {
        testbed.ovn.nbctl(&format!(
            "lrp-add router to_{switch} {mac} {subnet} -- lsp-add {switch} from_{switch} \
             -- set Logical_Switch_Port from_{switch} type=router addresses=router \
             options:router-port=to_{switch}"
        ));
    }
    let mut node = Node::new("node-1", NODE.addresses);
    node.pod_cidrs = vec!["10.0.0.0/23".parse().unwrap()];
    testbed.apply([node]).await;
    testbed.stop();
    testbed.plug("far", "shop_far", FAR);
    assert!(!testbed.routes(FAR, macs[1], WEB) && !testbed.routes(WEB, macs[0], FAR));
    assert_eq!(testbed.ovn.nbctl("acl-list join"), "");

    testbed.sync().await;
    let pod = Pod::new("shop", "far").running("node-1", FAR.addresses);
    testbed.apply(objects(DB_POLICY).into_iter().chain([pod.into()])).await;
    assert!(testbed.routes(FAR, macs[1], WEB) && testbed.routes(WEB, macs[0], FAR));
    assert!(!testbed.routes(FAR, macs[1], DB));
}

#[tokio::test]
async fn zones_that_share_a_switch_leave_each_others_pods_open() {
    let zone = |owner: &str, node: &str| {
        let mut settings = Settings::default();
        (settings.owner, settings.zone) = (owner.to_owned(), Some([node.to_owned()].into()));
        settings
    };
    let mut testbed = OvnTestbed::shop(zone("tenantflow", "node-1")).await;
    let mut settings = zone("other", "node-2");
    let mut options = Options::new([testbed.ovn.remote().parse().unwrap()], &settings);
    (options.timeout, options.wait) = (TIMEOUT, Some(TIMEOUT));
    let mut other = Northbound::new(options);
    other.describe().await.unwrap().fit(&mut settings);
    let mut planner = Planner::new(shop(), settings).unwrap();
    let _ = planner.apply([ranges()]);
    other.sync(planner.plan()).await.unwrap();
    testbed.plug("pods", "shop_new", NEW);
    testbed.apply([ranges()]).await;
    assert!(!testbed.reaches(NEW, WEB, 80) && testbed.reaches(DB, WEB, 80));

    // Only its own zone hears of the pod.
    let update = planner.apply([Pod::new("shop", "new").running("node-2", NEW.addresses)]);
    let applied = other.update(&update.delta).await.unwrap();
    testbed.settled(applied);
    assert!(testbed.reaches(NEW, WEB, 80) && testbed.reaches(WEB, NEW, 80));
}

#[tokio::test]
async fn the_exemption_overrides_no_drop_of_the_integrators() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    testbed.ovn.nbctl("acl-add pods to-lport 0 tcp.dst==25 drop");
    testbed.plug("pods", "shop_new", NEW);
    testbed.stop();
    let mut testbed = OvnTestbed::new(testbed.ovn, shop(), Settings::default()).await;
    testbed.apply([ranges()]).await;
    assert!(
        testbed.reaches(WEB, DB, 80)
            && !testbed.reaches(WEB, DB, 25)
            && !testbed.reaches(NEW, DB, 80)
    );
}

#[tokio::test]
async fn a_zone_keeps_a_port_closed_while_it_knows_the_pod_as_unscheduled_or_elsewhere() {
    let mut settings = Settings::default();
    settings.zone = Some(["node-1".to_owned()].into());
    let mut testbed = OvnTestbed::shop(settings).await;
    testbed.apply([ranges()]).await;
    testbed.plug("pods", "shop_new", NEW);
    let new = || Pod::new("shop", "new");
    for (pod, is_open) in [
        (new(), false),
        (new().running("node-2", UNKNOWN.addresses), false),
        (new().running("node-1", NEW.addresses), true),
    ] {
        testbed.apply([pod.clone()]).await;
        testbed.sync().await;
        assert_eq!(
            [testbed.reaches(NEW, WEB, 80), testbed.reaches(WEB, NEW, 80)],
            [is_open; 2],
            "{pod:?}"
        );
    }
}
