//! The backend puts the flows back unasked.

use tenantflow::compile::flow::Meter;

use super::*;
use crate::shop::{CLOSED, OPEN};

#[tokio::test]
async fn deleted_changed_and_stray_flows_are_put_right() {
    let live = Live::shop().await;
    let stray = format!("cookie={:#x},table=0,priority=999,actions=4", standalone().layout.cookie);
    for (command, flow) in [
        ("del-flows", "table=0,in_port=3"),
        ("mod-flows", "table=0,in_port=3,actions=NORMAL"),
        ("add-flow", &stray),
        ("add-flow", &stray.replace("priority=999", "priority=9,tun_id=5,dl_vlan=0xffff")),
        ("add-flow", "table=47,priority=0,actions=resubmit(,50)"),
        ("del-flows", ""),
    ] {
        live.ofctl(command, flow);
        assert_ne!(live.testbed.switch.diff(live.testbed.compiler.dump()), "");
        live.heals().await;
    }
}

#[tokio::test]
async fn an_update_right_after_interference_still_leaves_the_whole_table() {
    let mut live = Live::shop().await;
    live.ofctl("del-flows", "table=0");
    live.apply([PolicyStyle::DenyList.initial()]).await.unwrap();
    live.assert_in_force();
}

#[tokio::test]
async fn a_restarted_switch_gets_its_flows_and_meter_back() {
    let mut config = standalone();
    config.layout.log = Some(Meter::default());
    let mut live = Live::start(shop_switch(), shop_cluster(), config).await;
    let mut denials = live.bridge.denials().await.unwrap();
    for _ in 0..2 {
        live.testbed.switch.restart(VSWITCHD);
        assert_eq!(live.testbed.switch.flows().len(), 0);
        live.heals().await;
    }
    assert!(
        live.testbed
            .switch
            .ofctl(&["dump-meters", BRIDGE])
            .contains(&format!("meter={}", live.a_meter()))
    );

    // The log says that it has a gap, and goes on.
    fails(denials.next().await, "lost the connection");
    let start = Instant::now();
    while tokio::time::timeout(Duration::from_millis(200), denials.next()).await.is_err() {
        assert!(start.elapsed() < TIMEOUT, "the log stays silent");
        let [request, _] = conn(CLOSED).handshake();
        live.testbed.switch.receive(request.from, &[request.frame]);
    }
}

#[tokio::test]
async fn a_deleted_meter_comes_back() {
    let mut config = standalone();
    config.layout.log = Some(Meter::default());
    let mut live = Live::start(shop_switch(), shop_cluster(), config).await;
    let meter = format!("meter={}", live.a_meter());
    live.ofctl("del-meters", &meter);
    // Calls do not put the check off.
    let start = Instant::now();
    while !live.testbed.switch.ofctl(&["dump-meters", BRIDGE]).contains(&meter) {
        assert!(start.elapsed() < TIMEOUT, "the meter stays away");
        live.apply([remote_pod(1)]).await.unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    live.heals().await;
}

#[tokio::test]
async fn changes_made_while_the_switch_is_away_arrive_with_it() {
    let mut live = Live::shop().await;
    live.testbed.switch.sandbox().kill(VSWITCHD);
    for change in [PolicyStyle::DenyList.initial(), remote_pod(1)] {
        fails(live.apply([change]).await, "br0.mgmt");
    }
    assert!(matches!(live.bridge.status().get(), Status::Failed(Error::Connect(_))));
    live.testbed.switch.restart(VSWITCHD);
    live.heals().await;
}

#[tokio::test]
async fn dropping_the_backend_leaves_the_flows() {
    let Live { mut testbed, bridge } = Live::shop().await;
    let mut status = bridge.status();
    drop(bridge);
    while status.changed().await.is_some() {}
    assert_holds_the_dump(&testbed);
    assert!(testbed.opens(conn(OPEN)));
}
