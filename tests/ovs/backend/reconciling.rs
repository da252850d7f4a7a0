//! The bridge gets exactly the table, by the fewest changes.

use tenantflow::compile::Layout;
use tenantflow::compile::flow::{
    Action, CtState, Delta, Field, Flow, FlowTable, Match, Meter, Nat, Term, TunnelOption, Zone,
};
use tenantflow_testkit::generate::{self, Random};

use super::*;
use crate::shop::{CLOSED, OPEN, REVOKED};

/// How many flow mods the switch logs that it has received while `work` runs.
async fn flow_mods(live: &mut Live, work: impl AsyncFnOnce(&mut Live)) -> usize {
    messages(live, work).await.matches("OFPT_FLOW_MOD").count()
}

/// What the switch logs of OpenFlow while `work` runs.
async fn messages(live: &mut Live, work: impl AsyncFnOnce(&mut Live)) -> String {
    let switch = &mut live.testbed.switch;
    switch.appctl("vlog/set", &["vconn:console:dbg"]);
    switch.appctl("vlog/disable-rate-limit", &["vconn"]);
    let start = switch.sandbox().log(VSWITCHD).len();
    work(live).await;
    live.testbed.switch.sandbox().log(VSWITCHD)[start..].to_owned()
}

#[tokio::test]
async fn a_delta_with_a_new_meter_needs_no_reading_of_the_flows() {
    let mut live = Live::shop().await;
    let table = live.testbed.compiler.flows().iter().next().unwrap().key().table();
    let metered = |id: u32| {
        let matches = Match::any().exact(Field::InPort, (900 + id).into());
        let flow = Flow::new(table, 1, matches, [Action::Log(Meter::new(id, 10))]).unwrap();
        let mut delta = Delta::default();
        delta.add.push(flow.with_cookie(Layout::default().cookie));
        delta
    };
    let log = messages(&mut live, async |live| _ = live.bridge.update(&metered(7)).await.unwrap());
    let log = log.await;
    assert!(log.contains("OFPT_METER_MOD") && !log.contains("OFPST_FLOW request"), "{log}");
    assert!(live.testbed.switch.ofctl(&["dump-meters", BRIDGE]).contains("meter=7 "));

    live.ofctl("add-meter", "meter=8,kbps,band=type=drop,rate=1000");
    fails(live.bridge.update(&metered(8)).await, "another owner has meter 8");
}

#[tokio::test]
async fn generated_tables_and_their_deltas_equal_the_text_dump() {
    let (mut switch, mut changed) = (Switch::new([]), 0);
    for seed in 0..40 {
        let mut rng = Random::seeded(seed);
        let (cluster, mut config) = (generate::cluster(seed), generate::config(&mut rng));
        config.layout.log = (seed % 3 == 0).then(Meter::default);
        if generate::compile(&cluster, &config).is_none() {
            continue;
        }
        switch.load("");
        let mut live = Live::new(switch, cluster, config, |options| options.revalidate = false);
        let flows = live.testbed.compiler.flows().len();
        assert_eq!(live.sync().await.unwrap(), Applied::new(flows, 0), "seed {seed}");
        live.assert_in_force();
        for _ in 0..2 {
            let keys = Vec::from_iter(live.testbed.compiler.cluster().objects().map(Object::key));
            let removals = [(); 2].map(|()| Change::Remove(rng.pick(&keys)));
            let additions = [(); 4].map(|()| Change::Put(generate::object(&mut rng)));
            let delta = live.testbed.compiler.apply(removals.into_iter().chain(additions)).delta;
            live.bridge.update(&delta).await.unwrap();
            changed += delta.len();
            live.assert_in_force();
        }
        // What the switch gives back is read as what was sent.
        assert_eq!(live.sync().await.unwrap(), Applied::default(), "seed {seed}");
        switch = live.into_switch();
    }
    assert!(changed > 500, "only {changed} flows changed");
}

/// Text has names for these where the wire has masks, and an integrator's flows may use any.
#[tokio::test]
async fn every_match_on_fragments_states_and_vlans_means_the_same_as_text() {
    let mut switch = Switch::new([]);
    let config = standalone();
    let mut flows = FlowTable::default();
    for (field, values) in [(Field::IpFrag, 4), (Field::CtState, 64)] {
        for mask in 1..values {
            for value in (0..values).filter(|value| value & !mask == 0) {
                let matches = Match::ip(Family::V4).with(Term::masked(field, value, mask));
                let Ok(flow) = Flow::new(0, 1, matches, []) else { continue };
                flows.insert(flow.with_cookie(config.layout.cookie)).unwrap();
            }
        }
    }
    assert_eq!(flows.len(), 5 + 728);
    for mask in [0x0fff, 0x1000, 0x1fff, 0x3000, 0xe000, 0xf000, 0xffff] {
        for value in [0, 0x1000, 0xb005] {
            let flow = Flow::new(1, 1, Term::masked(Field::VlanTci, value, mask).into(), []);
            // Under some masks, two of the values are the same.
            let _ = flow.and_then(|flow| flows.insert(flow.with_cookie(config.layout.cookie)));
        }
    }
    switch.load(String::from_iter(flows.iter().map(|flow| format!("{flow}\n"))));
    let mut bridge = Bridge::new(options(&switch, &config));
    assert_eq!(bridge.sync(&flows).await.unwrap(), Applied::default());
}

#[tokio::test]
async fn a_hosts_actions_and_fields_mean_the_same_as_text() {
    let mut switch = Switch::new([]);
    let config = standalone();
    let mut flows = FlowTable::default();
    let (zone, table, to) = (Zone::Fixed(7), 3, "reg3[4..19]".parse().unwrap());
    for (address, tunnel) in [
        ("10.0.0.9", [Field::TunIpv4Src, Field::TunIpv4Dst]),
        ("fd00::9", [Field::TunIpv6Src, Field::TunIpv6Dst]),
    ] {
        let address = address.parse().unwrap();
        let translations =
            [Nat::Known, Nat::Commit, Nat::Source(address), Nat::Destination(address, 80)];
        let actions =
            translations.map(|nat| Action::Translate { zone, table, nat }).into_iter().chain([
                Action::Mark { zone: Zone::Field(to), bit: 31 },
                Action::Multipath { choices: 1, to },
                Action::Multipath { choices: 65_535, to },
                Action::Controller(5),
                Action::Label { zone, from: to, to: "ct_label[100..115]".parse().unwrap() },
                Action::SetField(Term::prefix(tunnel[1], address)),
                Action::Output(Action::IN_PORT),
            ]);
        let matches = Match::ip(Family::of(address)).with(Term::prefix(tunnel[0], address));
        for (action, priority) in actions.zip(1..) {
            let flow = Flow::new(0, priority, matches.clone().exact(Field::CtMark, 4), [action]);
            flows.insert(flow.unwrap().with_cookie(config.layout.cookie)).unwrap();
        }
    }
    let text = String::from_iter(flows.iter().map(|flow| format!("{flow}\n")));
    let mut bridge = Bridge::new(options(&switch, &config));
    bridge.sync(&flows).await.unwrap();
    assert_eq!(switch.diff(&text), "");
    assert_eq!(bridge.sync(&flows).await.unwrap(), Applied::default());
    switch.load(text);
    assert_eq!(bridge.sync(&flows).await.unwrap(), Applied::default());
}

/// A match that a switch reports as another could never be found again, and so never deleted.
#[tokio::test]
async fn every_field_that_a_flow_may_match_is_read_back() {
    let switch = Switch::new([]);
    let config = standalone();
    let mut flows = FlowTable::default();
    let neighbor = Match::neighbor_discovery;
    let known = |family| Match::ip(family).exact(Field::CtState, CtState::TRACKED | CtState::NEW);
    let mut contexts = vec![Match::any(), Match::arp()];
    contexts.extend([6, 17, 132].map(|protocol| Match::protocol(Family::V4, protocol)));
    contexts.extend(Family::ALL.map(Match::icmp));
    contexts.extend([neighbor(135), neighbor(136), known(Family::V4), known(Family::V6)]);
    contexts.push(known(Family::V4).exact(Field::CtIpProto, 6));
    for (field, priority) in Field::all().zip(1..) {
        let value = if field == Field::VlanTci { 0x1001 } else { 1 };
        let flow =
            |context: &Match| Flow::new(0, priority, context.clone().exact(field, value), []).ok();
        let valid = Vec::from_iter(contexts.iter().filter_map(flow));
        assert!(!valid.is_empty(), "{field}");
        for flow in valid {
            flows.insert(flow.with_cookie(config.layout.cookie)).unwrap();
        }
    }
    let mut options = options(&switch, &config);
    options.tunnel_options.extend((0..4).map(|index| TunnelOption {
        index,
        class: 0xffff,
        option_type: index,
    }));
    let mut bridge = Bridge::new(options);
    bridge.sync(&flows).await.unwrap();
    let difference = bridge.difference(&flows).await.unwrap();
    assert_eq!(Vec::from_iter(difference.add.iter().map(Flow::to_string)), [""; 0]);
}

#[tokio::test]
async fn a_new_process_sends_only_the_difference() {
    let (mut cluster, config) = (large_cluster(), Config::standalone("node-0", UPLINK, HOST));
    let first = Live::start(Switch::new([]), cluster.clone(), config.clone()).await;
    first.assert_in_force();

    let mut live = Live::new(first.into_switch(), cluster.clone(), config.clone(), |_| {});
    let unchanged = async |live: &mut Live| assert_eq!(live.sync().await.unwrap().written, 0);
    assert_eq!(flow_mods(&mut live, unchanged).await, 0);

    let mut replica = cluster.pods().last().unwrap().clone();
    (replica.name, replica.node) = ("replica".into(), Some("node-1".into()));
    replica.addresses = vec![[10, 0, 1, 250].into()];
    cluster.insert(replica);
    let mut live = Live::new(live.into_switch(), cluster, config, |_| {});
    let sent = flow_mods(&mut live, async |live| _ = live.sync().await.unwrap()).await;
    assert!((1..=10).contains(&sent), "{sent}");
    live.assert_in_force();
}

#[tokio::test]
async fn flows_that_ofctl_loaded_are_taken_as_they_are() {
    let Testbed { switch, .. } = shop::standalone(PolicyStyle::AllowList.initial());
    let mut live = Live::new(switch, shop_cluster(), standalone(), |_| {});
    assert_eq!(live.sync().await.unwrap(), Applied::default());
}

#[tokio::test]
async fn the_difference_is_what_a_sync_then_does() {
    let mut live = Live::shop().await;
    let before = live.testbed.switch.flows();
    let delta = live.testbed.compiler.apply([PolicyStyle::DenyList.initial()]).delta;
    let difference = live.bridge.difference(live.testbed.compiler.flows()).await.unwrap();
    assert_eq!(live.testbed.switch.flows(), before);

    let written = difference.add.len() + difference.replace.len();
    assert_eq!((written, difference.delete.len()), (delta.add.len(), delta.delete.len()));
    assert_eq!(live.sync().await.unwrap(), Applied::new(written, difference.delete.len()));
    live.assert_in_force();
}

#[tokio::test]
async fn a_change_is_in_force_for_cached_flows_when_it_returns() {
    let switch = shop_switch();
    // The control socket is found by the daemon's pidfile.
    let file = |name: &str| switch.directory().join(name);
    std::fs::write(file("ovs-vswitchd.pid"), "7\n").unwrap();
    std::os::unix::fs::symlink(file("vswitchd.ctl"), file("ovs-vswitchd.7.ctl")).unwrap();
    let mut live =
        Live::new(switch, shop_cluster(), standalone(), |options| options.control = None);
    live.testbed.switch.appctl("vlog/set", &["unixctl:console:dbg"]);
    live.sync().await.unwrap();
    assert!(live.testbed.switch.sandbox().log(VSWITCHD).contains("revalidator/wait"));

    let conn = conn(REVOKED);
    assert!(live.testbed.opens(conn));
    for _ in 0..20 {
        for (policy, is_open) in
            [(PolicyStyle::AllowList.revoked(), false), (PolicyStyle::AllowList.initial(), true)]
        {
            live.apply([policy]).await.unwrap();
            assert_eq!(
                conn.established().map(|packet| live.testbed.delivers(&packet)),
                [is_open; 2]
            );
        }
    }
}

#[tokio::test]
async fn a_cache_that_cannot_be_waited_for_is_reported() {
    let switch = shop_switch();
    let nowhere = Remote::unix(switch.directory().join("gone.ctl"));
    let mut live =
        Live::new(switch, shop_cluster(), standalone(), |options| options.control = Some(nowhere));
    assert!(live.sync().await.unwrap().lagging);
    live.assert_in_force();
}

#[tokio::test]
async fn a_listener_on_tcp_serves_as_well() {
    let mut switch = shop_switch();
    switch.vsctl(["set-controller", BRIDGE, "ptcp:0:127.0.0.1"]);
    let port = switch.sandbox().chosen_port(VSWITCHD);
    let remote = format!("tcp:127.0.0.1:{port}").parse().unwrap();
    let mut live =
        Live::new(switch, shop_cluster(), standalone(), |options| options.remote = remote);
    live.sync().await.unwrap();
    live.assert_in_force();
    assert!(live.testbed.opens(conn(OPEN)) && !live.testbed.opens(conn(CLOSED)));
}

#[tokio::test]
async fn misuse_changes_nothing() {
    let switch = Switch::new([]);
    let mut bridge = Bridge::new(options(&switch, &Config::stage("node", Layout::default())));
    fails(bridge.update(&Delta::default()).await, "call `sync` first");

    let mut flows = FlowTable::default();
    flows.insert(Flow::new(11, 1, Match::any(), []).unwrap()).unwrap();
    fails(bridge.sync(&flows).await, "lacks the layout's cookie");
    assert_eq!(switch.flows(), [""; 0]);
}

#[tokio::test]
async fn a_stray_flow_leaves_the_old_table_until_a_delta_takes_it_back() {
    let (switch, layout) = (Switch::new([]), Layout::default());
    let mut bridge = Bridge::new(options(&switch, &Config::stage("node", layout.clone())));
    let table = |priority, cookie| {
        let mut flows = FlowTable::default();
        flows
            .insert(Flow::new(11, priority, Match::any(), []).unwrap().with_cookie(cookie))
            .unwrap();
        flows
    };
    let ours = table(1, layout.cookie);
    bridge.sync(&ours).await.unwrap();
    let (before, stray, mended) = (switch.flows(), table(2, 0), table(3, layout.cookie));
    fails(bridge.update(&ours.delta_to(&stray)).await, "lacks the layout's cookie");
    assert_eq!((before.len(), &before), (1, &switch.flows()));
    bridge.update(&stray.delta_to(&mended)).await.unwrap();
    let after = switch.flows();
    assert!(matches!(&after[..], [only] if only.contains("priority=3")), "{after:?}");
}
