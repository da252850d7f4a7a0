//! Other owners' flows and meters, and taking a bridge over.

use tenantflow::compile::flow::{Action, Field, Flow, FlowTable, Match, Meter};
use tenantflow::compile::{Layout, Passage, Passages};

use super::*;
use crate::shop::{CLOSED, OPEN};

/// With fields, actions and time-outs that no flow of ours has, and a match that a switch reports
/// as another.
const FOREIGN: &str = "\
    cookie=0x1,table=0,priority=7,mpls,mpls_label=5,actions=pop_mpls:0x800,goto_table:3\n\
    cookie=0x2,table=1,tun_id=9,ip,actions=dec_ttl,learn(table=5,eth_dst=eth_src),NORMAL\n\
    priority=1000,dl_vlan=0xffff,actions=NORMAL\n\
    table=200,hard_timeout=60000,priority=1,actions=CONTROLLER:128\n";

fn stage() -> Config {
    Config::stage(NODE_NAME, Layout::default())
}

fn logging(rate: u32) -> Config {
    let mut config = standalone();
    config.layout.log = Some(Meter::new(9, rate));
    config
}

fn meters(switch: &Switch) -> String {
    switch.ofctl(&["dump-meters", BRIDGE])
}

#[tokio::test]
async fn the_standalone_pipeline_takes_a_bridge_only_when_told_to() {
    let mut switch = shop_switch();
    switch.load(FOREIGN);
    let mut live = Live::new(switch, shop_cluster(), standalone(), |_| {});
    fails(live.bridge.difference(live.testbed.compiler.flows()).await, "4 flows of other owners");
    fails(live.sync().await, "4 flows of other owners are in the way");
    let switch = live.into_switch();
    assert_eq!(switch.flows().len(), 4);

    let mut live =
        Live::new(switch, shop_cluster(), standalone(), |options| options.take_over = true);
    assert_eq!(live.sync().await.unwrap().deleted, 4);
    live.assert_in_force();
}

#[tokio::test]
async fn the_flow_that_a_bridge_starts_with_is_no_ones() {
    let switch = shop_switch();
    switch.vsctl(["del-fail-mode", BRIDGE]);
    assert_eq!(switch.flows(), ["priority=0 actions=NORMAL"]);
    Live::start(switch, shop_cluster(), standalone()).await.assert_in_force();
}

#[tokio::test]
async fn the_stage_leaves_the_hosts_tables_alone_even_when_it_takes_over() {
    let mut switch = shop_switch();
    switch.load(format_args!("{FOREIGN}table=20,priority=9,ip,actions=drop"));
    let mut live = Live::new(switch, shop_cluster(), stage(), |_| {});
    fails(live.sync().await, "a flow of another owner is in the way: cookie=0x0,table=20");

    let mut live =
        Live::new(live.into_switch(), shop_cluster(), stage(), |options| options.take_over = true);
    assert_eq!(live.sync().await.unwrap().deleted, 1);
    live.apply([PolicyStyle::DenyList.initial()]).await.unwrap();
    assert_eq!(live.testbed.switch.flows().len(), live.testbed.compiler.flows().len() + 4);
    for table in ["table=0", "table=1", "table=200"] {
        live.ofctl("del-flows", table);
    }
    live.assert_in_force();
}

#[tokio::test]
async fn no_delta_replaces_or_deletes_anothers_flow() {
    let mut live = Live::shop().await;
    let delta = live.testbed.compiler.apply([PolicyStyle::DenyList.initial()]).delta;
    let before = Compiler::new(shop_cluster(), standalone()).unwrap();
    let new = delta.add.iter().find(|flow| before.flows().get(flow.key()).is_none()).unwrap();
    let rival = format!("cookie=0x5,{},actions=drop", new.key());
    live.ofctl("add-flow", &rival);

    fails(live.bridge.update(&delta).await, "a flow of another owner is in the way");
    assert_eq!(live.testbed.switch.diff(format_args!("{}\n{rival}", before.dump())), "");
    live.ofctl("del-flows", "cookie=0x5/-1");
    live.heals().await;
}

#[tokio::test]
async fn after_a_take_over_allowed_connections_open_anew() {
    let mut switch = shop_switch();
    switch.load(
        "ip,actions=ct(commit,zone=7,table=1)\n\
         table=1,ip,nw_dst=10.0.1.3,actions=3\n\
         table=1,ip,nw_dst=10.0.1.4,actions=4",
    );
    let mut live =
        Live::new(switch, shop_cluster(), standalone(), |options| options.take_over = true);
    let [open, closed] = [OPEN, CLOSED].map(conn);
    assert!(live.testbed.opens(open) && live.testbed.opens(closed));
    live.sync().await.unwrap();
    assert_must_reopen(&mut live, open, closed);
}

#[tokio::test]
async fn connections_outlive_a_change_of_tables_but_not_of_zone() {
    let mut live = Live::shop().await;
    let [open, closed] = [OPEN, CLOSED].map(conn);
    assert!(live.testbed.opens(open));

    // Other tables and registers: the connection is still known, so the server may speak first.
    let mut config = standalone();
    config.layout.tables = (100..130).collect();
    config.layout.passages = Passages::Both(Passage { entry: 90, accept: 140 });
    config.layout.owned.retain(|register| register.to_string().len() == "reg10".len());
    let mut live = Live::start(live.into_switch(), shop_cluster(), config.clone()).await;
    live.assert_in_force();
    assert!(open.established().iter().rev().all(|packet| live.testbed.delivers(packet)));

    // Another zone and cookie: the old flows are now a stranger's, and the connection is forgotten.
    let moved: Layout = serde_json::from_str(r#"{"zone": 5}"#).unwrap();
    (config.layout.conntrack, config.layout.cookie) = (moved.conntrack, 0x11 << 48);
    let mut live =
        Live::new(live.into_switch(), shop_cluster(), config, |options| options.take_over = true);
    live.sync().await.unwrap();
    live.assert_in_force();
    assert_must_reopen(&mut live, open, closed);
}

/// Conntrack cannot tell which end is the client, and policy allows only one. So it must open anew.
#[track_caller]
fn assert_must_reopen(live: &mut Live, open: TestConnection, closed: TestConnection) {
    assert!(
        ![open, closed]
            .iter()
            .flat_map(|conn| conn.established())
            .any(|packet| live.testbed.delivers(&packet))
    );
    assert!(
        live.testbed.opens(open)
            && open.established().iter().all(|packet| live.testbed.delivers(packet))
    );
    assert!(!live.testbed.opens(closed));
}

#[tokio::test]
async fn a_table_is_refused_if_packets_in_flight_would_skip_policy() {
    let mut live = Live::shop().await;
    let actions = live.testbed.compiler.flows().iter().flat_map(Flow::actions);
    let mut returns = actions.filter_map(|action| {
        if let Action::Track { table, .. } = *action { Some(table) } else { None }
    });
    let table = returns.next().unwrap();
    drop(returns);
    let deliver = Flow::new(table, 1, Match::any().exact(Field::InPort, 3), [Action::Output(4)]);
    let mut flows = FlowTable::default();
    flows.insert(deliver.unwrap().with_cookie(Layout::default().cookie)).unwrap();
    assert!(matches!(live.bridge.sync(&flows).await, Err(Error::Unguarded(at)) if at == table));
    live.assert_in_force();

    let mut config = standalone();
    config.layout = serde_json::from_str(&format!(
        r#"{{"entry": 100, "accept": {table}, "tables": ["101-139"], "cookie": "0x100000000/0xff00000000"}}"#
    )).unwrap();
    let mut live =
        Live::new(live.into_switch(), shop_cluster(), config, |options| options.take_over = true);
    assert!(matches!(live.sync().await, Err(Error::Unguarded(_))));
}

#[tokio::test]
async fn the_meter_follows_the_layout_and_is_never_deleted() {
    let mut switch = shop_switch();
    for (config, rate) in [(logging(10), 10), (logging(20), 20), (standalone(), 20)] {
        // With no flow to show that the meter is ours.
        switch.load("");
        let live = Live::start(switch, shop_cluster(), config).await;
        live.assert_in_force();
        switch = live.into_switch();
        assert!(meters(&switch).contains(&format!("rate={rate} ")), "{}", meters(&switch));
    }
}

#[tokio::test]
async fn anothers_meter_is_not_changed() {
    let switch = shop_switch();
    let config = Config::stage(NODE_NAME, logging(10).layout);
    let mut live = Live::new(switch, shop_cluster(), config, |options| options.take_over = true);
    let id = live.a_meter();
    live.ofctl("add-meter", &format!("meter={id},kbps,band=type=drop,rate=1000"));
    let (before, cause) = (meters(&live.testbed.switch), format!("another owner has meter {id}"));
    fails(live.bridge.difference(live.testbed.compiler.flows()).await, &cause);
    fails(live.sync().await, &cause);
    let switch = live.into_switch();
    assert_eq!((meters(&switch), switch.flows().len()), (before, 0));
}
