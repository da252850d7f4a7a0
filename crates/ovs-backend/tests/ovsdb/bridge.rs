//! Reading, securing and watching a bridge.

use std::time::Duration;

use tenantflow_ovs_backend::ovsdb::{Bridge, Error, FailMode, Vswitch, Watch};
use tenantflow_testkit::ovs::{BRIDGE, DATABASE, VSWITCHD};

use crate::support::*;

#[tokio::test]
async fn a_bridge_is_read_with_its_own_interfaces() {
    let (mut switch, vswitch) = switch();
    let bare = vswitch.bridge(BRIDGE).await.unwrap();
    assert_eq!(bare.interfaces.len(), 1);

    switch.add_ports([1, 2]);
    let setup = "add-br other -- set Bridge br0 other_config:datapath-id=00000000000000ab \
        -- set Interface p2 type=unheard-of \
        -- set Interface p1 external_ids:iface-id=web external_ids:attached-mac=\"02:00:00:00:00:01\"";
    switch.vsctl(setup.split_whitespace());
    let bridge = vswitch.bridge(BRIDGE).await.unwrap();
    assert_eq!((bridge.fail_mode, bridge.datapath_type.as_str()), (FailMode::Secure, "dummy"));
    assert_eq!(bridge.datapath_id, Some(0xab));
    let [own, pod, failed] = &bridge.interfaces[..] else { panic!("{bridge:?}") };
    assert_eq!([own.ofport, pod.ofport, failed.ofport], [Some(65534), Some(1), None]);
    assert_eq!((pod.iface_id.as_deref(), pod.external_ids.len()), (Some("web"), 2));
    assert_eq!(pod.attached_mac.unwrap().to_string(), "02:00:00:00:00:01");
    assert!(pod.error.is_none() && failed.error.is_some(), "{bridge:?}");
}

#[tokio::test]
async fn no_datapath_is_chosen_until_the_switch_has_listed_its_own() {
    let (mut sandbox, client) = database();
    let vswitch = Vswitch::new(client);
    fails(vswitch.usual_datapath().await, "has not started");
    sandbox.run("ovs-vsctl", ["--no-wait", "init"]);
    fails(vswitch.usual_datapath().await, "has not started");
    sandbox.start(VSWITCHD, "ovs-vswitchd", &["--disable-system", "--disable-system-route"]);
    sandbox.run("ovs-vsctl", ["wait-until", "Open_vSwitch", ".", "datapath_types!=[]"]);
    assert_eq!(vswitch.usual_datapath().await.unwrap(), "netdev");
}

#[tokio::test]
async fn a_missing_bridge_comes_with_a_command_that_makes_it() {
    let (switch, vswitch) = switch();
    switch.vsctl(["add-br", "alpha"]);
    fails(vswitch.set_fail_mode_secure("br-int").await, "no bridge br-int");
    let message = fails(vswitch.bridge("br-int").await, "the switch has alpha, br0").to_string();
    switch.vsctl(message.split('`').nth(1).unwrap().split(' ').skip(1));
    assert_eq!(vswitch.bridge("br-int").await.unwrap().fail_mode, FailMode::Secure);
}

#[tokio::test]
async fn an_empty_database_has_no_bridge() {
    let (_sandbox, client) = database();
    let vswitch = Vswitch::new(client);
    fails(vswitch.bridge(BRIDGE).await, "the switch has none");
    fails(vswitch.set_fail_mode_secure(BRIDGE).await, "the switch has none");
}

#[tokio::test]
async fn securing_a_bridge_deletes_its_flows_only_the_first_time() {
    let (mut switch, vswitch) = switch();
    switch.vsctl(["del-fail-mode", BRIDGE]);
    assert_eq!(vswitch.bridge(BRIDGE).await.unwrap().fail_mode, FailMode::Standalone);
    for remaining in [0, 1] {
        switch.load("actions=drop");
        vswitch.set_fail_mode_secure(BRIDGE).await.unwrap();
        assert_eq!(switch.flows().len(), remaining);
        assert_eq!(switch.vsctl(["get-fail-mode", BRIDGE]).trim(), "secure");
    }
}

#[tokio::test]
async fn securing_a_bridge_needs_the_switch() {
    let (mut switch, _) = switch();
    let vswitch = Vswitch::new(client_of(&switch).with_timeout(Duration::from_secs(3)));
    switch.sandbox().kill(VSWITCHD);
    let error = fails(vswitch.set_fail_mode_secure(BRIDGE).await, "check that it is running");
    assert!(matches!(error, Error::NotApplied { .. }));
    switch.restart(VSWITCHD);
}

/// Passes over the states on the way, none of which may repeat.
async fn until_ports(watch: &mut Watch, expected: &[u16]) {
    let mut last: Option<Bridge> = None;
    loop {
        let bridge = tokio::time::timeout(PATIENCE, watch.next()).await.unwrap().unwrap();
        let ports = bridge.interfaces.iter().map(|interface| interface.ofport);
        if ports.eq(expected.iter().copied().map(Some)) {
            return;
        }
        assert_ne!(last.replace(bridge.clone()), Some(bridge));
    }
}

#[tokio::test]
async fn a_watch_follows_its_bridge_and_no_other() {
    let (mut switch, vswitch) = switch();
    let mut watch = vswitch.watch(BRIDGE).await.unwrap();
    until_ports(&mut watch, &[65534]).await;
    switch.add_ports([7]);
    until_ports(&mut watch, &[65534, 7]).await;
    switch.vsctl(["add-br", "other"]);
    switch.vsctl(["del-br", BRIDGE]);
    fails(watch.next().await, "the switch has other");
    switch.vsctl(["del-br", "other"]);
    switch.vsctl(["add-br", BRIDGE]);
    // A watch can move to a task of its own.
    tokio::spawn(async move { until_ports(&mut watch, &[65534]).await }).await.unwrap();
}

#[tokio::test]
async fn a_watch_sees_what_changed_while_it_was_cut_off() {
    let (mut switch, vswitch) = switch();
    switch.add_ports([7]);
    let mut watch = vswitch.watch(BRIDGE).await.unwrap();
    until_ports(&mut watch, &[65534, 7]).await;
    switch.restart(DATABASE);
    fails(watch.next().await, "lost the connection");
    until_ports(&mut watch, &[65534, 7]).await;
    switch.restart(DATABASE);
    switch.vsctl(["--no-wait", "del-br", BRIDGE]);
    fails(watch.next().await, "lost the connection");
    fails(watch.next().await, "no bridge br0");
}
