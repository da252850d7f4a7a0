//! Keeps the host's nftables table, and two rules in iptables' `FORWARD` chain.
//!
//! The table marks what the host itself sends, so that only that is exempt from policy. It also drops a pod's
//! packet if the host changes its destination, since policy has judged it by the old one.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow, ensure};
use tenantflow::model::Family;

use super::Routing;
use super::names::{DEVICE, VirtualIp};

const TABLE: &str = "inet tenantflow-agent";
/// The manifests of version 0.1.0 made this table, for masquerading.
const LEGACY_TABLE: &str = "inet tenantflow";

/// The two bits of a packet's mark that are ours. They are clear outside our own chains.
pub const MARK_MASK: u32 = 0x0300_0000;
/// A process of the host sent it.
pub const ORIGINATED: u32 = 0x0100_0000;
/// It came in by a device, and IPVS may send it on through the output hook.
const RECEIVED: u32 = 0x0200_0000;
/// The same, where the device is ours.
const FROM_BRIDGE: u32 = MARK_MASK;

/// Each program, with the file that lists its tables if it loads modules just to look at them.
const IPTABLES: [(&str, Option<&str>); 4] = [
    ("iptables-nft", None),
    ("ip6tables-nft", None),
    ("iptables-legacy", Some("/proc/net/ip_tables_names")),
    ("ip6tables-legacy", Some("/proc/net/ip6_tables_names")),
];

/// Keeps the rules in place.
#[derive(Default)]
pub struct Netfilter {
    /// The table as it was written, and as `nft` listed it then.
    installed: Option<(String, String)>,
}

impl Netfilter {
    /// `sources` are the addresses that pods may see the host by, the preferred ones first.
    pub async fn install(
        mut self,
        sources: &[IpAddr],
        routing: &Routing,
        masquerade: bool,
    ) -> Result<Self> {
        let (wanted, forwards) = (table(sources, routing, masquerade), !routing.is_policy_only);
        tokio::task::spawn_blocking(move || self.write(wanted, forwards).map(|()| self)).await?
    }

    /// `forwards` says whether the host forwards by our device.
    fn write(&mut self, wanted: String, forwards: bool) -> Result<()> {
        let list = || run("nft", &format!("list table {TABLE}"), "");
        if list().ok().is_none_or(|present| self.installed != Some((wanted.clone(), present))) {
            run("nft", "-f -", &(deletion(TABLE) + &wanted))?;
            self.installed = Some((wanted, list()?));
        }
        if !forwards {
            return Ok(());
        }
        // In any table, a chain's drop is final. Docker, for one, leaves this chain with that policy.
        // Our rules come last, so that the owner's still decide first.
        for (program, rules) in forward_chains() {
            for rule in forward_rules().iter().filter(|_| rules.contains("-P FORWARD DROP")) {
                if !rules.contains(rule) {
                    run(program, &format!("-w 5 -A {rule}"), "")?;
                }
            }
        }
        Ok(())
    }
}

pub fn remove() -> Result<()> {
    for (program, rules) in forward_chains() {
        for rule in forward_rules().iter().filter(|rule| rules.contains(*rule)) {
            run(program, &format!("-w 5 -D {rule}"), "")?;
        }
    }
    run("nft", "-f -", &(deletion(TABLE) + &deletion(LEGACY_TABLE))).map(drop)
}

/// The commands that delete a table. They add it first, so that it is no error if that is absent.
fn deletion(table: &str) -> String {
    format!("table {table}\ndelete table {table}\n")
}

/// The matches for what comes from the bridge's pods, and those for what goes to them. In policy-only mode that passes the
/// other plugin's devices, so only the addresses tell.
fn bridge_matches(routing: &Routing) -> [Vec<String>; 2] {
    let families = Family::ALL.into_iter().zip(["ip", "ip6"]);
    if !routing.is_policy_only {
        let hops = [VirtualIp::ForwardingHop, VirtualIp::OriginHop];
        let to = families.flat_map(|(family, ip)| {
            hops.map(|hop| format!("rt {ip} nexthop {}", hop.address(family)))
        });
        return [vec![format!("iifname {DEVICE}")], to.collect()];
    }
    ["saddr", "daddr"].map(|end| {
        Vec::from_iter(families.clone().filter_map(|(family, ip)| {
            let pods = Vec::from_iter(
                routing.ranges.iter().filter(|pod| pod.family() == family).map(ToString::to_string),
            );
            (!pods.is_empty()).then(|| format!("{ip} {end} {{ {} }}", pods.join(", ")))
        }))
    })
}

fn table(sources: &[IpAddr], routing: &Routing, masquerade: bool) -> String {
    let is = |value: u32| format!("meta mark & {MARK_MASK:#x} == {value:#x}");
    let set = |value: u32| format!("meta mark set meta mark & {:#x} | {value:#x}", !MARK_MASK);
    let [originated, received, from_bridge] = [ORIGINATED, RECEIVED, FROM_BRIDGE].map(is);
    let [set_originated, set_received, set_from_bridge, clear] =
        [ORIGINATED, RECEIVED, FROM_BRIDGE, 0].map(set);

    let [from_pods, to_pods] = bridge_matches(routing);
    let rules = |matches: &[String], rest: &str| {
        String::from_iter(matches.iter().map(|one| format!("{one} {rest}\n")))
    };
    let mark_from_bridge = rules(&from_pods, &set_from_bridge);
    let check_from_bridge = rules(&from_pods, "ct direction original jump from-bridge");
    let to_bridge = rules(&to_pods, "goto to-bridge");

    let [mut snat, mut redirected, mut link_local] = [const { String::new() }; 3];
    for (family, ip) in Family::ALL.into_iter().zip(["ip", "ip6"]) {
        // This comes before kube-proxy's masquerading, which would choose the gateway address.
        let own = Vec::from_iter(sources.iter().filter(|&&source| Family::of(source) == family));
        let sent = format!("oifname {DEVICE} {originated}");
        for source in &own {
            snat += &format!("{sent} {ip} saddr {source} snat {ip} to {source}\n");
        }
        snat.extend(own.first().map(|source| format!("{sent} snat {ip} to {source}\n")));
        // The host may redirect link-local addresses: metadata services have them, and no Service can.
        let range = if family == Family::V4 { "169.254.0.0/16" } else { "fe80::/10" };
        link_local += &format!("ct original {ip} daddr {range} return\n");
        // IPVS leaves no status when its endpoint is this node.
        for source in &own {
            redirected += &format!("{ip} daddr {source} ct original {ip} daddr != {source} drop\n");
        }
        let hairpin = VirtualIp::Hairpin.address(family);
        snat += &format!("iifname {DEVICE} {ip} saddr {hairpin} masquerade\n");
    }
    // Policy does not judge neighbour discovery and multicast listener messages, so they must not be routed. What a Linux
    // bridge passes through this chain keeps its hop limit.
    let link_messages = match routing.is_policy_only {
        true => "icmpv6 type { 130-137, 143 } ip6 hoplimit != 255 ip6 daddr != ff00::/8 drop",
        false => "",
    };
    if masquerade {
        snat += &format!("iifname {DEVICE} oifname != {DEVICE} masquerade\n");
    }

    // Policy has judged what comes from the bridge by the destination that it has then. If the host
    // changed that, a pod could reach anything by way of a Service that the bridge has not
    // translated, and other pods would see it come from the node.
    format!(
        "table {TABLE} {{
            chain before-ipvs {{
                type filter hook input priority 90
                iif != lo {set_received}
                {mark_from_bridge}
            }}
            chain after-ipvs {{
                type filter hook input priority 200
                iif != lo {clear}
                {check_from_bridge}
            }}
            chain forward {{
                type filter hook forward priority -10
                iifname {DEVICE} oifname {DEVICE} drop
                {link_messages}
                {check_from_bridge}
            }}
            chain from-bridge {{
                {link_local}
                ct status dnat drop
                {redirected}
            }}
            chain output {{
                type route hook output priority 200
                {from_bridge} drop
                {to_bridge}
            }}
            chain to-bridge {{
                {received} return
                ct direction reply return
                ct state untracked return
                {set_originated}
            }}
            chain source-nat {{
                type nat hook postrouting priority 90
                {snat}
            }}
            chain leaving {{
                type filter hook postrouting priority 200
                oifname {DEVICE} meta mark set 0
                {received} {clear}
            }}
        }}\n"
    )
}

/// As `iptables -S` prints them.
fn forward_rules() -> [String; 2] {
    let accept = "-m comment --comment tenantflow -j ACCEPT";
    [
        format!("FORWARD -i {DEVICE} {accept}"),
        format!("FORWARD -o {DEVICE} -m conntrack --ctstate RELATED,ESTABLISHED,DNAT {accept}"),
    ]
}

/// Each form of iptables that the host has, with what its chain holds.
fn forward_chains() -> impl Iterator<Item = (&'static str, String)> {
    let has_filter =
        |file| std::fs::read_to_string(file).is_ok_and(|names| names.contains("filter"));
    let in_use = IPTABLES.into_iter().filter(move |(_, tables)| tables.is_none_or(has_filter));
    in_use.filter_map(|(program, _)| {
        let rules = run(program, "-w 5 -S FORWARD", "");
        Some((program, rules.inspect_err(|error| tracing::debug!("{error:#}")).ok()?))
    })
}

fn run(program: &str, arguments: &str, input: &str) -> Result<String> {
    let mut command = Command::new(program);
    let path = std::env::var("PATH").unwrap_or_default();
    command.args(arguments.split(' ')).env("PATH", format!("{path}:/usr/sbin:/sbin"));
    let output = crate::process::feed(command.stderr(Stdio::piped()), input).map_err(|error| {
        let is_absent = error.kind() == ErrorKind::NotFound;
        if is_absent {
            anyhow!("the program {program} is not installed")
        } else {
            anyhow!("cannot run {program}: {error}")
        }
    })?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {arguments}` failed: {}", complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
