//! Tests policy-only mode, after the standard plugins `ptp` and `bridge`.

use tenantflow_testkit::lab::{AGENT, HUB, serve};
use tenantflow_testkit::ovs::succeed;

use super::*;

fn after(plugin: &'static str) -> Lab {
    without_agents(false).with_primary(plugin)
}

macro_rules! tests {
    ($plugin:ident) => {
        mod $plugin {
            use super::*;

            #[test]
            fn has_the_full_agents_verdicts() {
                policy::each_kind_holds(&after(stringify!($plugin)).with_agents(""));
            }

            #[test]
            fn a_new_pods_very_first_packet_obeys_policy() {
                policy::first_packets_obey(&after(stringify!($plugin)).with_agents(""));
            }

            #[test]
            fn older_pods_are_reported_and_all_go_on_after_an_uninstall() {
                from_install_to_uninstall(after(stringify!($plugin)));
            }
        }
    };
}

tests!(ptp);
tests!(bridge);

fn from_install_to_uninstall(lab: Lab) {
    let [old, old_stranger] = ["shop/old", "blog/old"].map(|name| {
        let mut pod = lab.schedule(0, name);
        pod.take(&lab.nodes[0].primary_cni("ADD", &pod).unwrap());
        serve(&pod.netns, name);
        lab.mark_running(&pod);
        pod
    });
    let mut lab = lab.with_agents(dns::FLAGS);
    lab.define_kinds();
    lab.api.apply(tenancy());
    let [web, db, stranger] = ["shop/web", "shop/db", "blog/web"].map(|name| lab.run(0, name));

    // Policy holds at the end that is policed.
    closes(&old_stranger, &db.addresses, 80);
    closes(&stranger, &old.addresses, 80);
    opens(&old, &db.addresses, 80);
    opens(&db, &old.addresses, 80);
    until("both are reported", || {
        let events = lab.api.kubectl("get events -A --field-selector reason=Unpoliced", "");
        events.matches("pod/old").count() == 2 && metric(&lab, 0, "unpoliced_pods") == 2
    });
    lab.nodes[0].cni("DEL", &old_stranger, &lab.nodes[0].network()).unwrap();
    lab.api.kubectl("delete pod old -n blog --force", "");
    until("one is left", || metric(&lab, 0, "unpoliced_pods") == 1);
    until("a denial is logged", || {
        let lines = lab.nodes[0].sandbox.output(AGENT);
        let mut denials = lines.lines().flat_map(serde_json::from_str::<Value>);
        denials.any(|denial| {
            denial["clientPod"] == json!({"kind": "Pod", "namespace": "blog", "name": "web"})
        })
    });

    // The other plugin would forward a packet from any address.
    let receiver = udp(&old.netns, 7000);
    stranger.netns.sh(&format!("ip address add {}/32 dev eth0", web.addresses[0]));
    let forger = bind(&stranger.netns, || UdpSocket::bind((web.addresses[0], 0)));
    forger.send_to(b"forged", (old.addresses[0], 7000)).unwrap();
    udp(&web.netns, 0).send_to(b"own", (old.addresses[0], 7000)).unwrap();
    until("the real one arrives", || {
        receive(&receiver).inspect(|text| assert_eq!(text, "own")).is_some()
    });
    assert_eq!(receive(&receiver), None);
    stranger.netns.sh(&format!("ip address delete {}/32 dev eth0", web.addresses[0]));

    let _resolver = dns::set_up(&lab);
    opens(&web, &dns::addresses(1), 80);
    lab.api.apply(dns::policy(&["*.example.com"]));
    closes(&web, &dns::addresses(1), 80);
    dns::resolve(&web, ip(dns::RESOLVER[0]), "200.1.example.com");
    for address in dns::addresses(1) {
        dns::first_arrives(&web, &lab.api.netns, address, 7001);
    }

    // A DEL leaves nothing of either plugin's.
    let node = &lab.nodes[0];
    let links = || node.netns.sh("ls /proc/sys/net/ipv4/conf");
    let before = links();
    node.cni("DEL", &lab.run(0, "shop/passing"), &node.network()).unwrap();
    assert_eq!(links(), before);

    lab.nodes[0].sandbox.kill(AGENT);
    let node = &lab.nodes[0];
    let folder = node.sandbox.directory().join("cni");
    let flags = format!("--cni-bin-dir {0} --cni-conf-dir {0}", folder.display());
    let mut uninstall =
        node.agent(&format!("uninstall node --node node-1 --mode policy-only {flags}"));
    node.netns.enter(|| succeed(&mut uninstall));
    opens(&stranger, &db.addresses, 80);
    opens(&old, &web.addresses, 80);
    opens(&web, &HUB.map(ip), 80);
    for address in &db.addresses {
        reach(&lab.api.netns, *address, 80);
    }
    let left = node.netns.sh("ls /proc/sys/net/ipv4/conf");
    assert!(!left.lines().any(|link| link.starts_with("tf") || link.starts_with("tn")), "{left}");
    node.primary_cni("DEL", &db).unwrap();
}
