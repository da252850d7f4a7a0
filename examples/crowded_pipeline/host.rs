//! The host's pipeline, and the room that it gives the policy stage.
//!
//! ```text
//! admit ─▶ undo SNAT ─▶ DNAT ─▶ route ─▶ STAGE ─▶ undo DNAT ─▶ SNAT ─▶ output
//!                                          └─▶ denied
//! ```
//!
//! Policy is about pods' real addresses, and the stage's own conntrack zone translates nothing. So
//! whatever reveals a real address comes before the stage, and whatever hides one comes after it,
//! for replies as for requests.
//!
//! Open vSwitch 3.1 drops a packet after six recirculations. Each `ct(table=)` is one, and the
//! stage takes one. The longest way here, a pod's first packet to itself through a Service, takes
//! four. ARP, neighbour discovery and tunnels are left out.
//!
//! The userspace datapath of 3.1 and 3.5 garbles the source address that an ICMPv6 error quotes
//! when it undoes DNAT on TCP. That happens with or without the stage.

use std::fmt::{self, Display, Formatter};

use tenantflow::compile::flow::{FlowError, Register, Subfield, Term, Zone};
use tenantflow::compile::{Compiler, Conntrack, Layout, Passage, Passages};

use super::cluster::{
    Dual, NODE_ADDRESSES, POD_PORT, POD_RANGE, PODS, SERVICE_PORT, SERVICE_RANGE, SERVICES,
};

pub const UPLINK: u16 = 1;
pub const GATEWAY: u16 = 2;
/// Where a collector listens for denied packets.
pub const COLLECTOR: u16 = 3;

/// The source that a pod sees when it reaches itself through a Service.
pub const HAIRPIN: Dual = ["169.254.0.253", "fc01::fd"];

const ADMIT: u8 = 0;
const PREPARE: u8 = 1;
const UNDO_SNAT: u8 = 2;
const SERVICE: u8 = 3;
const BALANCE: u8 = 4;
const DNAT: u8 = 5;
const ROUTE: u8 = 6;
const STAGE: u8 = 20;
const ACCEPTED: u8 = 60;
const UNDO_DNAT: u8 = 61;
const SNAT: u8 = 62;
const OUTPUT: u8 = 63;
const DENIED: u8 = 70;

pub const POLICY_ZONE: u16 = 100;
const DNAT_ZONE: u16 = 65520;
const SNAT_ZONE: u16 = 65521;

// reg0 says where a packet comes from, and whether it goes to a Service. reg1 holds its output port,
// and before that its endpoint's index. reg9 holds the policy zone.
const FROM_POD: &str = "0x1/0x3";
const FROM_NODE: &str = "0x2/0x3";
const FROM_UPLINK: &str = "0x3/0x3";
const TO_SERVICE: &str = "0x4/0x4";

/// These stand for the state of the host's other features. The stage borrows their registers, and
/// both of its exits check that it gave them back.
const OTHER_STATE: [(&str, &str); 8] = [
    ("reg2", "0x22222222"),
    ("reg3", "0x33333333"),
    ("reg4", "0x44444444"),
    ("reg5", "0x55555555"),
    ("reg6", "0x66666666"),
    ("reg7", "0x77777777"),
    ("reg8", "0x88888888"),
    ("xxreg3", "0xccccccccddddddddeeeeeeeeffffffff"),
];

/// For each family: its index in a [`Dual`], its match, and its source and destination fields.
const FAMILIES: [(usize, &str, &str, &str); 2] =
    [(0, "ip", "nw_src", "nw_dst"), (1, "ipv6", "ipv6_src", "ipv6_dst")];

/// What the stage may use, and what it must know of the host.
pub fn layout() -> Result<Layout, FlowError> {
    let mut layout = Layout::default();
    layout.passages = Passages::Both(Passage { entry: STAGE, accept: ACCEPTED });
    layout.tables = (STAGE + 1..ACCEPTED).collect();
    layout.deny = Some(DENIED);
    layout.owned = [Register::ALL[10], Register::ALL[11]].into();
    layout.borrowed = Register::ALL.into();
    layout.conntrack = Conntrack::Stage(Zone::Field("reg9[0..15]".parse()?));
    layout.host_origin = Some(Term::new("reg0[0..1]".parse::<Subfield>()?, 2));
    Ok(layout)
}

/// The host's tables around a compiled stage. It displays as `ovs-ofctl` reads it.
pub struct Pipeline<'a>(pub &'a Compiler);

impl Display for Pipeline<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        admit(f)?;
        reveal_addresses(f)?;
        route(f)?;
        writeln!(f, "\n{}", self.0.dump())?;
        exits(f)?;
        hide_addresses(f)?;
        output(f)
    }
}

/// Writes one flow: `flow!(f, TABLE, PRIORITY, "match" => "actions")`.
macro_rules! flow {
    ($f:expr, $table:expr, $priority:expr, $matches:literal => $actions:literal) => {{
        let (matches, actions) = (format!($matches), format!($actions));
        let comma = if matches.is_empty() { "" } else { "," };
        writeln!($f, "table={},priority={}{comma}{matches},actions={actions}", $table, $priority)?
    }};
}

fn local_pods() -> impl Iterator<Item = (u16, &'static str, Dual)> {
    PODS.into_iter().filter_map(|pod| pod.local.map(|(port, mac)| (port, mac, pod.addresses)))
}

fn admit(f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "# Admit. The stage believes source addresses, so the host must check them.")?;
    for (i, ip, src, _) in FAMILIES {
        for (port, mac, addresses) in local_pods() {
            let pod = addresses[i];
            flow!(f, ADMIT, 30, "in_port={port},eth_src={mac},{ip},{src}={pod}"
                => "set_field:{FROM_POD}->reg0,goto_table:{PREPARE}");
            flow!(f, ADMIT, 20, "{ip},{src}={pod}" => "drop");
        }
        for (port, origin) in [(GATEWAY, FROM_NODE), (UPLINK, FROM_UPLINK)] {
            flow!(f, ADMIT, 10, "in_port={port},{ip}"
                => "set_field:{origin}->reg0,goto_table:{PREPARE}");
        }
    }

    writeln!(f, "\n# Prepare: name the policy zone, and fill the other registers.")?;
    let fill = OTHER_STATE.map(|(register, value)| format!("set_field:{value}->{register}"));
    let fill = fill.join(",");
    flow!(f, PREPARE, 0, "" => "set_field:{POLICY_ZONE}->reg9,{fill},goto_table:{UNDO_SNAT}");
    Ok(())
}

fn reveal_addresses(f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "\n# Undo SNAT: replies and ICMP errors get their real destination back.")?;
    for (i, ip, _, dst) in FAMILIES {
        for address in [NODE_ADDRESSES[i], HAIRPIN[i]] {
            flow!(f, UNDO_SNAT, 10, "{ip},{dst}={address}"
                => "ct(zone={SNAT_ZONE},nat,table={SERVICE})");
        }
    }
    flow!(f, UNDO_SNAT, 0, "" => "goto_table:{SERVICE}");

    writeln!(f, "\n# Services: a known connection keeps its endpoint. Replies pass by untouched.")?;
    for (i, ip, _, dst) in FAMILIES {
        let services = SERVICE_RANGE[i];
        flow!(f, SERVICE, 10, "{ip},{dst}={services}"
            => "set_field:{TO_SERVICE}->reg0,ct(zone={DNAT_ZONE},nat,table={BALANCE})");
    }
    flow!(f, SERVICE, 0, "" => "goto_table:{ROUTE}");

    writeln!(f, "\n# A new connection picks an endpoint, and is translated to it.")?;
    flow!(f, BALANCE, 20, "ct_state=+trk+dnat" => "goto_table:{ROUTE}");
    for (app, addresses) in SERVICES {
        let endpoints: Vec<_> = PODS.iter().filter(|pod| pod.app == app).collect();
        let count = endpoints.len();
        for (i, ip, _, dst) in FAMILIES {
            let service = format!("{ip},nw_proto=6,{dst}={},tp_dst={SERVICE_PORT}", addresses[i]);
            flow!(f, BALANCE, 10, "ct_state=+trk+new,{service}"
                => "multipath(symmetric_l3l4,0,modulo_n,{count},0,reg1),goto_table:{DNAT}");
            for (index, endpoint) in endpoints.iter().enumerate() {
                let pod = endpoint.addresses[i];
                let pod = if ip == "ip" { pod.to_owned() } else { format!("[{pod}]") };
                flow!(f, DNAT, 10, "{service},reg1={index}"
                    => "ct(commit,zone={DNAT_ZONE},nat(dst={pod}:{POD_PORT}),table={ROUTE})");
            }
        }
    }
    Ok(())
}

fn route(f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "\n# Route, and enter the stage. Both addresses are now the real ones.")?;
    for (i, ip, _, dst) in FAMILIES {
        for (port, mac, addresses) in local_pods() {
            let pod = addresses[i];
            flow!(f, ROUTE, 10, "{ip},{dst}={pod}"
                => "set_field:{port}->reg1,set_field:{mac}->eth_dst,goto_table:{STAGE}");
        }
        let node = NODE_ADDRESSES[i];
        flow!(f, ROUTE, 10, "{ip},{dst}={node}" => "set_field:{GATEWAY}->reg1,goto_table:{STAGE}");
    }
    flow!(f, ROUTE, 0, "" => "set_field:{UPLINK}->reg1,goto_table:{STAGE}");
    Ok(())
}

fn exits(f: &mut Formatter<'_>) -> fmt::Result {
    let other = OTHER_STATE.map(|(register, value)| format!("{register}={value}")).join(",");
    let intact = format!("reg0=0/0xfffffff8,{other},reg9={POLICY_ZONE},reg11=0");

    writeln!(
        f,
        "# Accepted. A real host need not check its registers; this one shows that it may."
    )?;
    flow!(f, ACCEPTED, 10, "{intact},reg10=0" => "goto_table:{UNDO_DNAT}");

    writeln!(f, "\n# Denied. reg10 names the rule; the collector finds it in the source MAC.")?;
    flow!(f, DENIED, 10, "{intact}" => "move:reg10->eth_src[0..31],output:{COLLECTOR}");
    Ok(())
}

fn hide_addresses(f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(
        f,
        "\n# Undo DNAT: replies get the Service's address back. The stage has overwritten"
    )?;
    writeln!(f, "# the ct_* fields, so this also tells SNAT which packets are replies.")?;
    flow!(f, UNDO_DNAT, 20, "reg0={TO_SERVICE}" => "goto_table:{SNAT}");
    for (_, ip, _, _) in FAMILIES {
        // `nat(src)` changes no address. A commit with a bare `nat` crashes OVS 3.5.
        flow!(f, UNDO_DNAT, 10, "{ip}" => "ct(commit,zone={DNAT_ZONE},nat(src),table={SNAT})");
    }

    writeln!(
        f,
        "\n# SNAT: for a pod that is its own endpoint, and for pods' calls to the outside."
    )?;
    for (i, ip, _, dst) in FAMILIES {
        let (hairpin, pods, node) = (HAIRPIN[i], POD_RANGE[i], NODE_ADDRESSES[i]);
        for (port, _, _) in local_pods() {
            flow!(f, SNAT, 30, "{ip},reg0={TO_SERVICE},in_port={port},reg1={port}"
                => "ct(commit,zone={SNAT_ZONE},nat(src={hairpin}),table={OUTPUT})");
        }
        flow!(f, SNAT, 20, "{ip},{dst}={pods}" => "goto_table:{OUTPUT}");
        flow!(f, SNAT, 10, "{ip},reg0={FROM_POD},reg1={UPLINK},ct_state=+trk-rpl"
            => "ct(commit,zone={SNAT_ZONE},nat(src={node}),table={OUTPUT})");
    }
    flow!(f, SNAT, 0, "" => "goto_table:{OUTPUT}");
    Ok(())
}

fn output(f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "\n# Output. A packet goes back by its own port only when told so.")?;
    for (port, _, _) in local_pods() {
        flow!(f, OUTPUT, 10, "in_port={port},reg1={port}" => "in_port");
    }
    flow!(f, OUTPUT, 0, "" => "output:reg1");
    Ok(())
}
