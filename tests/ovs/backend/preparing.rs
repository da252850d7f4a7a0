//! With default options, the backend sets what the flows depend on.

use std::net::Ipv6Addr;

use tenantflow::compile::Layout;
use tenantflow_testkit::ovs::Frame;

use super::*;
use crate::shop::{CLOSED, OPEN, OUTSIDER};
use crate::testbed::End;

fn fail_mode(live: &Live) -> String {
    live.testbed.switch.vsctl(["get-fail-mode", BRIDGE]).trim().to_owned()
}

#[tokio::test]
async fn a_fresh_bridge_is_made_secure() {
    let switch = shop_switch();
    switch.vsctl(["del-fail-mode", BRIDGE]);
    let live = Live::start(switch, shop_cluster(), standalone()).await;
    live.assert_in_force();
    assert_eq!(fail_mode(&live), "secure");

    let mut switch = live.into_switch();
    switch.restart(VSWITCHD);
    let [request, _] = conn(CLOSED).handshake();
    assert_eq!(switch.send(request.from, &request.frame), []);
}

#[tokio::test]
async fn a_bridge_in_use_that_fails_open_gets_its_policy_but_no_success() {
    let switch = shop_switch();
    switch.vsctl(["del-fail-mode", BRIDGE]);
    let config = Config::stage(NODE_NAME, Layout::default());
    let mut live = Live::new(switch, shop_cluster(), config, |_| {});
    let cause = "br0 is not fail_mode=secure";
    fails(live.bridge.difference(live.testbed.compiler.flows()).await, cause);
    fails(live.sync().await, cause);
    fails(live.apply([PolicyStyle::AllowList.revoked()]).await, cause);
    assert!(matches!(live.bridge.status().get(), Status::Failed(Error::FailOpen(_))));
    let with_normal = format!("priority=0,actions=NORMAL\n{}", live.testbed.compiler.dump());
    assert_eq!((live.testbed.switch.diff(with_normal), fail_mode(&live)), Default::default());

    live.testbed.switch.vsctl(["set-fail-mode", BRIDGE, "secure"]);
    live.heals().await;
}

#[tokio::test]
async fn a_bridge_whose_database_is_not_known_is_no_success() {
    let mut switch = shop_switch();
    switch.vsctl(["set-controller", BRIDGE, "ptcp:0:127.0.0.1"]);
    let remote = format!("tcp:127.0.0.1:{}", switch.sandbox().chosen_port(VSWITCHD));
    let mut options = Options::new(remote.parse().unwrap(), &standalone());
    let compiler = Compiler::new(shop_cluster(), standalone()).unwrap();
    fails(Bridge::new(options.clone()).sync(compiler.flows()).await, "set `Options::database`");

    options.database = Some(Remote::unix(switch.directory().join("db.sock")));
    assert!(Bridge::new(options).sync(compiler.flows()).await.unwrap().unlimited);
    assert_eq!(switch.diff(compiler.dump()), "");
}

#[tokio::test]
async fn short_fragments_arrive_whatever_the_bridge_was_left_with_and_after_a_restart() {
    let switch = shop_switch();
    switch.ofctl(&["set-frags", BRIDGE, "drop"]);
    let mut live = Live::start(switch, shop_cluster(), standalone()).await;
    for is_restarted in [false, true] {
        if is_restarted {
            live.testbed.switch.restart(VSWITCHD);
            live.heals().await;
        }
        for family in Family::ALL {
            let conn = TestConnection::udp(CLIENT.end(family), SERVER.end(family), OPEN);
            let datagram = Frame::udp(conn.client.at, conn.server.at, &[7; 1200]);
            let fragments = datagram.fragments_for(576, 1);
            live.testbed.switch.receive(CLIENT.ofport, &fragments);
            assert_eq!(live.testbed.switch.sent().len(), 3, "{family:?}, {is_restarted}");
        }
    }
}

#[tokio::test]
async fn outside_addresses_share_megaflows_and_others_settings_stay() {
    let switch = shop_switch();
    let theirs = "-- --id=@t create Flow_Table name=theirs prefixes=tun_id \
                  -- set Bridge br0 flow_tables:2=@t flow_tables:200=@t";
    switch.vsctl(theirs.split_whitespace());
    let mut live = Live::start(switch, shop_cluster(), standalone()).await;
    let tables = |live: &Live| live.testbed.switch.vsctl(["list", "Flow_Table"]);
    let before = tables(&live);
    for table in ["flow_tables:2", "flow_tables:200"] {
        let row = live.testbed.switch.vsctl(["get", "Bridge", BRIDGE, table]);
        let settings = live.testbed.switch.vsctl(["get", "Flow_Table", row.trim(), "prefixes"]);
        assert_eq!(settings.trim(), "[tun_id]");
    }
    live.sync().await.unwrap();
    assert_eq!(tables(&live), before);

    for family in Family::ALL {
        live.testbed.switch.flush_megaflows();
        for number in 0..50 {
            let address = match family {
                Family::V4 => [100 + number, 1, 2, 3].into(),
                Family::V6 => Ipv6Addr::new(0x2400 + u16::from(number), 1, 2, 0, 0, 0, 0, 3).into(),
            };
            let outsider = End::new(OUTSIDER.ofport, OUTSIDER.mac, address);
            assert!(live.testbed.opens(TestConnection::tcp(outsider, SERVER.end(family), OPEN)));
        }
        let megaflows = live.testbed.switch.megaflows();
        assert!(megaflows.len() < 25, "{megaflows:#?}");
    }
}
