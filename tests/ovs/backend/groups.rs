//! Groups change in the same bundle as the flows that run them, and only ours change.

use std::collections::BTreeSet;

use tenantflow::compile::flow::{
    Action, Bucket, Field, Flow, FlowTable, Group, GroupType, Match, Nat, Zone,
};
use tenantflow_ovs_backend::{Applied, Backend, Bridge, Options, Text};
use tenantflow_testkit::ovs::{BRIDGE, Frame, Segment, Switch};

use super::{fails, options, standalone, until};
use crate::shop;

const ID: u32 = 100;

fn with_groups(switch: &Switch) -> Options {
    let mut options = options(switch, &standalone());
    options.groups = ID..ID + 10;
    options
}

/// Spreads what comes in by port 1 over these ports.
fn spreading(id: u32, ports: &[u16]) -> FlowTable {
    let mut table = FlowTable::default();
    let buckets = ports.iter().map(|&port| Bucket::new([Action::Output(port)]).with_weight(port));
    table.replace_group(Group::new(id, GroupType::Select, Vec::from_iter(buckets)).unwrap());
    let flow = Flow::new(0, 1, Match::in_port(1), [Action::Group(id)]).unwrap();
    table.replace(flow.with_cookie(standalone().layout.cookie));
    table
}

fn groups(switch: &Switch) -> Vec<Group> {
    let dump = switch.ofctl(&["dump-groups", "--no-names", BRIDGE]);
    let lines = dump.lines().filter(|line| line.contains("group_id"));
    let mut groups: Vec<Group> = lines.map(|line| line.parse().unwrap()).collect();
    groups.sort_by_key(Group::id);
    groups
}

fn reached_ports(switch: &mut Switch) -> BTreeSet<u16> {
    let (client, server) = shop::pairs().next().unwrap();
    let frame = |port| Frame::tcp(client.at.with_port(port), server.at.with_port(80), Segment::Syn);
    (40_000..40_040).flat_map(|port| switch.send(1, &frame(port))).map(|(port, _)| port).collect()
}

#[tokio::test]
async fn groups_follow_the_table_and_are_mended() {
    let mut switch = Switch::new([1, 2, 3, 4]);
    switch.ofctl(&["add-group", BRIDGE, "group_id=1,type=all,bucket=actions=output:2"]);
    let foreign = groups(&switch);
    let with = |table: &FlowTable| Vec::from_iter(foreign.iter().chain(table.groups()).cloned());
    let mut bridge = Bridge::new(with_groups(&switch));
    let first = spreading(ID, &[2, 3]);
    assert_eq!(bridge.sync(&first).await.unwrap(), Applied::new(2, 0));
    assert_eq!(reached_ports(&mut switch), [2, 3].into());

    let mut second = spreading(ID + 1, &[4]);
    let translate = Action::Translate {
        zone: Zone::Fixed(7),
        table: 1,
        nat: Nat::Destination([10, 0, 0, 1].into(), 80),
    };
    let bucket = Bucket::new([Action::DecTtl, Action::set(Field::TunId, 5), translate]);
    second.replace_group(Group::new(ID + 2, GroupType::Indirect, [bucket.clone()]).unwrap());
    second.replace_group(Group::new(ID + 3, GroupType::All, [bucket, Bucket::new([])]).unwrap());
    assert_eq!(bridge.update(&first.delta_to(&second)).await.unwrap(), Applied::new(4, 1));
    assert_eq!((reached_ports(&mut switch), groups(&switch)), ([4].into(), with(&second)));
    assert_eq!(bridge.sync(&second).await.unwrap(), Applied::default());

    // No monitor tells of this.
    switch.ofctl(&[
        "mod-group",
        BRIDGE,
        &spreading(ID + 1, &[2]).groups().next().unwrap().to_string(),
    ]);
    until(|| groups(&switch) == with(&second)).await;

    let mut dangling = second.clone();
    dangling.remove_group(ID + 1);
    fails(bridge.update(&second.delta_to(&dangling)).await, "runs a group that the table lacks");
    fails(bridge.sync(&spreading(1, &[2])).await, "group 1 has an id outside");
    assert_eq!(reached_ports(&mut switch), [4].into());

    let mut successor = Bridge::new(with_groups(&switch));
    drop(bridge);
    assert_eq!(successor.difference(&first).await.unwrap().delete_groups, [ID + 1, ID + 2, ID + 3]);
    successor.sync(&first).await.unwrap();
    assert_eq!(groups(&switch), with(&first));
}

#[tokio::test]
async fn scripts_change_groups_too() {
    let mut switch = Switch::new([1, 2, 3]);
    let (first, second) = (spreading(ID, &[2]), spreading(ID + 1, &[3]));
    assert!(Text::new(Vec::new(), &standalone().layout).sync(&first).await.is_err());
    let mut text = Text::with_groups(Vec::new(), &standalone().layout);
    for (table, is_whole, port) in [(&first, true, 2), (&second, false, 3), (&first, true, 2)] {
        if is_whole { text.sync(table).await } else { text.update(&first.delta_to(table)).await }
            .unwrap();
        std::fs::write(switch.directory().join("script"), std::mem::take(text.get_mut())).unwrap();
        switch.ofctl(&["bundle", BRIDGE, "script"]);
        switch.revalidate();
        assert_eq!(groups(&switch), Vec::from_iter(table.groups().cloned()));
        assert_eq!(reached_ports(&mut switch), [port].into());
    }
}
