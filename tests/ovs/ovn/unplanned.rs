//! Logical ports whose pod is not planned.

use tenantflow::compile::ovn::Plan;
use tenantflow::model::Gateway;
use tenantflow_testkit::ovs::{Frame, Segment};

use super::*;

const NEW: Place = Place::new(6, [10, 0, 0, 6], [0xfd00, 0, 0, 0, 0, 0, 0, 6]);
const GATEWAY: Place = Place::new(7, [10, 0, 0, 2], [0xfd00, 0, 0, 0, 0, 0, 0, 2]);
const MANAGEMENT: Place = Place::new(8, [10, 0, 0, 8], [0xfd00, 0, 0, 0, 0, 0, 0, 8]);
/// A pod of another zone, which the input lacks.
const UNKNOWN: Place = Place::new(1, [10, 0, 2, 9], [0xfd00, 0, 0, 2, 0, 0, 0, 9]);
/// On a switch of its own, behind a router.
const FAR: Place = Place::new(9, [10, 0, 1, 9], [0xfd00, 0, 0, 1, 0, 0, 0, 9]);

fn ranges() -> Change {
    Change::PodCidrs(["10.0.0.0/16", "fd00::/48"].map(|range| range.parse().unwrap()).into())
}

impl Rig {
    fn plug(&mut self, switch: &str, name: &str, place: Place) {
        let Place { ofport, mac, addresses: [ipv4, ipv6] } = place;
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
        (options.timeout, options.wait) = (PATIENCE, Some(PATIENCE));
        self.northbound = Northbound::new(options);
    }

    /// Whether the router with this MAC carries a connection's first packet.
    fn routes(&mut self, client: Place, router: &str, server: Place) -> bool {
        let talk = Talk::tcp(client.end(Family::V4), server.end(Family::V4), 80);
        let frame = Frame::tcp(talk.client.at, talk.server.at, Segment::Syn);
        let frame = frame.with_destination_mac(router.parse().unwrap());
        self.ovn.switch().send(client.ofport, &frame).iter().any(|sent| sent.0 == server.ofport)
    }
}

#[tokio::test]
async fn a_port_is_closed_from_its_creation_until_its_pod_is_planned() {
    let mut rig = Rig::shop(Settings::default()).await;
    rig.plug("pods", "k8s-node-1", MANAGEMENT);
    rig.ovn.nbctl("acl-add pods to-lport 2 tcp.dst==25 drop");
    rig.apply([ranges(), Gateway::new("node-1", GATEWAY.addresses).into()]).await;
    rig.stop();
    rig.plug("pods", "shop_new", NEW);
    rig.plug("pods", "gateway_port", GATEWAY);

    for _ in ["before a sync has seen the ports", "after"] {
        for other in [WEB, OUTSIDE] {
            assert!(!rig.reaches(NEW, other, 80) && !rig.reaches(other, NEW, 80));
        }
        for other in [DB, OUTSIDE, UNKNOWN, GATEWAY, MANAGEMENT] {
            assert!(rig.reaches(WEB, other, 80) && rig.reaches(other, WEB, 80), "{other:?}");
        }
        assert!(!rig.reaches(WEB, DB, 25), "the integrator's ACL is hidden");
        rig.sync().await;
    }
    let link_local = Place::new(NEW.ofport, [169, 254, 0, 6], [0xfe80, 0, 0, 0, 0, 0, 0, 6]);
    assert!(!rig.reaches(link_local, WEB, 80));

    rig.apply([Pod::new("shop", "new").running("node-1", NEW.addresses)]).await;
    assert!(rig.reaches(NEW, WEB, 80) && rig.reaches(OUTSIDE, NEW, 80));
    assert_eq!(rig.sync().await, Applied::default());
    rig.northbound.sync(&Plan::default()).await.unwrap();
    assert_eq!(rig.ovn.nbctl("--bare --columns=match list ACL"), "tcp.dst==25");
}

#[tokio::test]
async fn a_switch_without_a_pod_closes_its_first_port_and_one_between_routers_is_left_alone() {
    let mut rig = Rig::shop(Settings::default()).await;
    let macs = ["02:00:00:00:00:01", "02:00:00:00:00:02", "02:00:00:00:00:03"];
    rig.ovn.nbctl("lr-add router -- ls-add far -- ls-add join");
    let subnets = [("pods", "10.0.0.1/24"), ("far", "10.0.1.1/24"), ("join", "100.64.0.1/16")];
    for ((switch, subnet), mac) in subnets.into_iter().zip(macs) {
        rig.ovn.nbctl(&format!(
            "lrp-add router to_{switch} {mac} {subnet} -- lsp-add {switch} from_{switch} \
             -- set Logical_Switch_Port from_{switch} type=router addresses=router \
             options:router-port=to_{switch}"
        ));
    }
    let mut node = Node::new("node-1", NODE.addresses);
    node.pod_cidrs = vec!["10.0.0.0/23".parse().unwrap()];
    rig.apply([node]).await;
    rig.stop();
    rig.plug("far", "shop_far", FAR);
    assert!(!rig.routes(FAR, macs[1], WEB) && !rig.routes(WEB, macs[0], FAR));
    assert_eq!(rig.ovn.nbctl("acl-list join"), "");

    rig.sync().await;
    let pod = Pod::new("shop", "far").running("node-1", FAR.addresses);
    rig.apply(objects(DB_POLICY).into_iter().chain([pod.into()])).await;
    assert!(rig.routes(FAR, macs[1], WEB) && rig.routes(WEB, macs[0], FAR));
    assert!(!rig.routes(FAR, macs[1], DB));
}

#[tokio::test]
async fn zones_that_share_a_switch_leave_each_others_pods_open() {
    let zone = |owner: &str, node: &str| {
        let mut settings = Settings::default();
        (settings.owner, settings.zone) = (owner.to_owned(), Some([node.to_owned()].into()));
        settings
    };
    let mut rig = Rig::shop(zone("tenantflow", "node-1")).await;
    let mut settings = zone("other", "node-2");
    let mut options = Options::new([rig.ovn.remote().parse().unwrap()], &settings);
    (options.timeout, options.wait) = (PATIENCE, Some(PATIENCE));
    let mut other = Northbound::new(options);
    other.describe().await.unwrap().fit(&mut settings);
    let mut planner = Planner::new(shop(), settings).unwrap();
    let _ = planner.apply([ranges()]);
    other.sync(planner.plan()).await.unwrap();
    rig.plug("pods", "shop_new", NEW);
    rig.apply([ranges()]).await;
    assert!(!rig.reaches(NEW, WEB, 80) && rig.reaches(DB, WEB, 80));

    // Only its own zone hears of the pod.
    let update = planner.apply([Pod::new("shop", "new").running("node-2", NEW.addresses)]);
    let applied = other.update(&update.delta).await.unwrap();
    rig.settled(applied);
    assert!(rig.reaches(NEW, WEB, 80) && rig.reaches(WEB, NEW, 80));
}

#[tokio::test]
async fn the_exemption_overrides_no_drop_of_the_integrators() {
    let mut rig = Rig::shop(Settings::default()).await;
    rig.ovn.nbctl("acl-add pods to-lport 0 tcp.dst==25 drop");
    rig.plug("pods", "shop_new", NEW);
    rig.stop();
    let mut rig = Rig::new(rig.ovn, shop(), Settings::default()).await;
    rig.apply([ranges()]).await;
    assert!(rig.reaches(WEB, DB, 80) && !rig.reaches(WEB, DB, 25) && !rig.reaches(NEW, DB, 80));
}

#[tokio::test]
async fn a_zone_keeps_a_port_closed_while_it_knows_the_pod_as_unscheduled_or_elsewhere() {
    let mut settings = Settings::default();
    settings.zone = Some(["node-1".to_owned()].into());
    let mut rig = Rig::shop(settings).await;
    rig.apply([ranges()]).await;
    rig.plug("pods", "shop_new", NEW);
    let new = || Pod::new("shop", "new");
    for (pod, is_open) in [
        (new(), false),
        (new().running("node-2", UNKNOWN.addresses), false),
        (new().running("node-1", NEW.addresses), true),
    ] {
        rig.apply([pod.clone()]).await;
        rig.sync().await;
        assert_eq!([rig.reaches(NEW, WEB, 80), rig.reaches(WEB, NEW, 80)], [is_open; 2], "{pod:?}");
    }
}
