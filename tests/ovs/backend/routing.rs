//! What a host's pipeline needs beside policy: `dec_ttl`, `learn`, timeouts and tunnel options.

use tenantflow::compile::flow::{Delta, Flow, FlowTable, FlowText, TunnelOption};
use tenantflow_ovs_backend::{Applied, Backend, Bridge};
use tenantflow_testkit::ovs::{BRIDGE, Switch};

use super::{fails, options, standalone, until};

fn table(lines: &[&str]) -> FlowTable {
    let mut table = FlowTable::default();
    for line in lines {
        table
            .insert(line.parse::<Flow>().unwrap().with_cookie(standalone().layout.cookie))
            .unwrap();
    }
    table
}

/// The flows as `ovs-ofctl` prints them.
fn dumped(switch: &Switch) -> FlowTable {
    let mut table = FlowTable::default();
    for line in switch.ofctl(&["dump-flows", "--no-names", BRIDGE]).lines() {
        table.apply(&Delta::new(
            Vec::from_iter(
                FlowText::from_dump_line(line).unwrap().map(|flow| flow.parse().unwrap()),
            ),
            Vec::new(),
        ));
    }
    table
}

#[tokio::test]
async fn the_wire_and_both_texts_agree() {
    let mut switch = Switch::new([]);
    let flows = table(&[
        "priority=1,ip,actions=dec_ttl,output:1",
        "priority=2,actions=learn(table=9,idle_timeout=60,vlan_tci[0..11],eth_dst[]=eth_src[],output:in_port[])",
        "priority=3,tcp6,actions=learn(table=9,priority=5,cookie=0x7,limit=9,hard_timeout=1,delete_learned,eth_type=0x86dd,\
         nw_proto=6,ipv6_src=fd00::1,tcp_src[]=tcp_dst[],reg1[4..7]=0x5,load:0x1->reg0[3],load:reg2[]->reg3[])",
        "priority=4,tun_metadata0=0x5,actions=set_field:0x100->tun_metadata1,move:tun_metadata0[0..15]->reg0[0..15]",
        "priority=5,tun_metadata1=0x100/0xf00,tun_gbp_id=7,actions=set_field:0->tun_metadata0,load:1->tun_metadata1[9]",
        "priority=6,ipv6,actions=ct(commit,table=1,zone=5,nat(dst=[fd00::1]:80)),controller(id=5)",
        "priority=7,ipv6,actions=multipath(symmetric_l3l4+udp,0,hrw,4,0,reg0[]),ct(commit,table=1,nat(src=fd00::1))",
    ]);
    let mut options = options(&switch, &standalone());
    options.tunnel_options.extend([0, 1].map(|index| TunnelOption {
        index,
        class: 0x102,
        option_type: 0x80 + index,
    }));
    let mut bridge = Bridge::new(options.clone());
    bridge.sync(&flows).await.unwrap();
    assert_eq!(dumped(&switch).delta_to(&flows), Delta::default());
    assert_eq!(bridge.sync(&flows).await.unwrap(), Applied::default());
    drop(bridge);
    switch.load(String::from_iter(flows.iter().map(|flow| format!("{flow}\n"))));
    assert_eq!(Bridge::new(options.clone()).sync(&flows).await.unwrap(), Applied::default());

    options.tunnel_options[0].class = 0x103;
    fails(Bridge::new(options).sync(&flows).await, "{class=0x103,type=0x80,len=4}->tun_metadata0");
}

#[tokio::test]
async fn a_flow_that_has_timed_out_comes_back_only_when_it_is_given_again() {
    let switch = Switch::new([]);
    let lasting =
        ["priority=1,actions=drop", "priority=2,idle_timeout=3000,hard_timeout=4000,actions=drop"];
    let flows = table(&[lasting[0], lasting[1], "priority=3,hard_timeout=1,actions=drop"]);
    let mut bridge = Bridge::new(options(&switch, &standalone()));
    assert_eq!(bridge.sync(&flows).await.unwrap().written, 3);
    until(|| dumped(&switch) == table(&lasting)).await;

    // The repair puts back only what cannot have expired.
    switch.ofctl(&["del-flows", BRIDGE]);
    until(|| !dumped(&switch).is_empty()).await;
    assert_eq!(dumped(&switch), table(&lasting));

    let again = FlowTable::default().delta_to(&table(&["priority=3,hard_timeout=1,actions=drop"]));
    assert_eq!(bridge.update(&again).await.unwrap().written, 1);
}
