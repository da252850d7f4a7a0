//! Whatever fails, the bridge has the old table or the new one, and the error says what to do.

use std::io::Write;
use std::os::unix::net::UnixListener;

use tenantflow::compile::flow::{Action, Flow, Match};
use tenantflow::model::Kind;
use tenantflow_ovs_backend::ConnectError;
use tenantflow_testkit::ovs::DATABASE;

use super::*;

/// Runs an update of thousands of flows, with `fault` done once its bundle is partly sent.
async fn interrupt(live: &mut Live, fault: impl FnOnce(&mut Switch)) -> Result<Applied, Error> {
    let Live { testbed: Testbed { switch, compiler }, bridge } = live;
    let old = compiler.dump().to_string();
    let delta = compiler.apply(large_cluster().objects().cloned()).delta;
    let mut status = bridge.status();
    let saboteur = async {
        while !matches!(status.changed().await, Some(Status::Sending { sent: 1.., .. })) {}
        assert_eq!(switch.diff(old), "", "a part of the bundle is in force");
        fault(switch);
    };
    tokio::join!(bridge.update(&delta), saboteur).0
}

async fn empty_node() -> Live {
    Live::start(Switch::new([]), Cluster::default(), Config::standalone("node-0", UPLINK, HOST))
        .await
}

#[tokio::test]
async fn a_switch_killed_in_a_bundle_gets_the_table_when_it_is_back() {
    let mut live = empty_node().await;
    let outcome = interrupt(&mut live, |switch| switch.sandbox().kill(VSWITCHD)).await;
    fails(outcome, "is running");
    live.testbed.switch.restart(VSWITCHD);
    live.heals().await;
}

#[tokio::test]
async fn an_update_right_after_a_restart_succeeds() {
    let mut live = Live::shop().await;
    live.testbed.switch.restart(VSWITCHD);
    live.apply([PolicyStyle::DenyList.initial()]).await.unwrap();
    live.assert_in_force();
}

#[tokio::test]
async fn a_database_killed_in_a_bundle_holds_the_table_back_until_it_returns() {
    let mut live = empty_node().await;
    let kill = |switch: &mut Switch| {
        switch.sandbox().kill(DATABASE);
        tokio::time::pause();
    };
    // ovs-vswitchd leaves OpenFlow unanswered while it has no database.
    fails(interrupt(&mut live, kill).await, "that ovsdb-server runs");
    tokio::time::resume();
    live.testbed.switch.restart(DATABASE);
    live.heals().await;
}

#[tokio::test]
async fn a_full_table_names_the_rule_and_keeps_the_old_flows() {
    let counters = standalone().layout.counter_table().unwrap();
    let mut live = Live::start(shop_switch(), shop::cluster(), standalone()).await;
    let old = live.testbed.compiler.dump().to_string();
    let limit = format!(
        "-- --id=@t create Flow_Table flow_limit=2 overflow_policy=refuse \
         -- set Bridge {BRIDGE} flow_tables:{counters}=@t"
    );
    live.testbed.switch.vsctl(limit.split(' '));

    let error = fails(live.apply([PolicyStyle::AllowList.initial()]).await, "OFPFMFC_TABLE_FULL");
    let rule = live.testbed.compiler.rule(error.flow().unwrap().cookie()).unwrap();
    assert_eq!((rule.policy.kind, &*rule.policy.name), (Kind::NetworkPolicy, "gate"));
    assert_eq!(live.testbed.switch.diff(&old), "");

    // A restarted switch gets the last table that it accepted.
    live.testbed.switch.restart(VSWITCHD);
    until(|| live.testbed.switch.diff(&old).is_empty()).await;

    // The next delta follows the refused one.
    fails(live.apply([remote_pod(1)]).await, "OFPFMFC_TABLE_FULL");
    live.testbed.switch.vsctl(["clear", "Bridge", BRIDGE, "flow_tables"]);
    live.heals().await;
}

/// The switch refuses this one as it is added to the bundle, and would commit the others.
#[tokio::test]
async fn a_malformed_flow_keeps_all_others_out() {
    let bad = Flow::new(7, 1, Match::any(), [Action::Output(0xff10)]).unwrap();
    let bad = bad.with_cookie(standalone().layout.cookie);
    for changes in [vec![], vec![PolicyStyle::DenyList.initial()]] {
        let mut live = Live::shop().await;
        let old = live.testbed.compiler.dump().to_string();
        let mut delta = live.testbed.compiler.apply(changes).delta;
        delta.add.push(bad.clone());
        let error = fails(live.bridge.update(&delta).await, "OFPBAC_BAD_OUT_PORT");
        assert_eq!(error.flow(), Some(&bad));
        assert_eq!(live.testbed.switch.diff(old), "");
        live.sync().await.unwrap();
        live.assert_in_force();
    }
}

#[tokio::test]
async fn a_stalled_switch_is_a_time_out_and_is_caught_up_later() {
    let mut live = Live::shop().await;
    live.testbed.switch.sandbox().pause(VSWITCHD);
    tokio::time::pause();
    // In an exchange, and then before the hello.
    for change in [PolicyStyle::DenyList.initial(), remote_pod(1)] {
        let error = fails(live.apply([change]).await, "stopped or overloaded");
        assert!(matches!(error, Error::Timeout(..)));
    }
    fails(live.bridge.counters().await, "has not answered");
    tokio::time::resume();
    live.testbed.switch.sandbox().resume(VSWITCHD);
    live.heals().await;
}

#[tokio::test]
async fn a_stall_is_noticed_with_nothing_to_send() {
    let mut live = Live::shop().await;
    let mut status = live.bridge.status();
    live.testbed.switch.sandbox().pause(VSWITCHD);
    tokio::time::pause();
    while !matches!(status.changed().await.unwrap(), Status::Failed(Error::Timeout(..))) {}
}

#[tokio::test]
async fn a_bridge_without_openflow_15_is_told_how_to_allow_it() {
    let switch = shop_switch();
    switch.vsctl(["set", "Bridge", BRIDGE, "protocols=OpenFlow10,OpenFlow13"]);
    let mut live = Live::new(switch, shop_cluster(), standalone(), |_| {});
    fails(live.sync().await, "add OpenFlow15 to the bridge's protocols");
    live.testbed.switch.vsctl(["add", "Bridge", BRIDGE, "protocols", "OpenFlow15"]);
    live.heals().await;
}

#[tokio::test]
async fn a_socket_that_is_missing_or_is_not_a_bridges_is_an_error() {
    let switch = Switch::new([]);
    let identity = async |name: &str| {
        let mut options = options(&switch, &standalone());
        options.remote = Remote::unix(switch.directory().join(name));
        Bridge::new(options).identity().await
    };
    let error = fails(identity("br1.mgmt").await, "makes a socket for each bridge that exists");
    assert!(matches!(error, Error::Connect(cause) if matches!(*cause, ConnectError::NoSocket(_))));
    fails(identity("db.sock").await, "db.sock: the switch closed it");

    let listener = UnixListener::bind(switch.directory().join("other")).unwrap();
    let other = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(&[6, 0, 0, 3, 0, 0, 0, 0]).map(|()| stream)
    });
    fails(identity("other").await, "does not speak OpenFlow");
    other.join().unwrap().unwrap();
}
