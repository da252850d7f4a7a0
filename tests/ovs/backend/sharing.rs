//! One tenant cannot take all of conntrack.

use tenantflow::model::{Attachment, Namespace, SwitchPort, TenantDefinition};
use tenantflow_testkit::ovs::Frame;

use super::*;
use crate::shop::{OPEN, OUTSIDER};
use crate::testbed::Host;

/// The size of the connection table in these tests.
const TABLE: usize = 200;

/// The pods of the tenant `blog`, each in a namespace of its own.
const BLOGS: [Host; 3] = [blog(6), blog(7), blog(8)];
/// Its address would have the higher priority.
const DNS: Host = blog(9);

const fn blog(ofport: u16) -> Host {
    Host::new(ofport, [10, 0, 1, ofport as u8], [0xfd00, 1, 0, 0, 0, 0, 0, ofport])
}

fn pod(namespace: &str, tenant: &str, host: Host) -> [Object; 3] {
    let mut attachment = Attachment::new(namespace, "pod");
    attachment.port = Some(SwitchPort { ofport: host.ofport, mac: host.mac });
    let pod = Pod::new(namespace, "pod").running(NODE_NAME, host.addresses);
    [Namespace::new(namespace, [("tenant", tenant)]).into(), pod.into(), attachment.into()]
}

async fn tenants() -> Live {
    let mut cluster = shop::cluster();
    cluster.insert(TenantDefinition::new("default", ["tenant"]));
    for host in BLOGS {
        cluster.extend(pod(&format!("blog-{}", host.ofport), "blog", host));
    }
    cluster.extend(pod("kube-system", "platform", DNS));
    let mut switch = Switch::new(shop_ports().chain(6..=9));
    switch.appctl("dpctl/ct-set-maxconns", &[&TABLE.to_string()]);
    Live::start(switch, cluster, standalone()).await
}

fn opens(live: &mut Live, client: Host, server: Host, family: Family) -> bool {
    let conn = TestConnection::tcp(client.end(family), server.end(family), OPEN);
    conn.handshake().iter().all(|packet| live.testbed.delivers(packet))
}

/// Opens connections from each of the pods until it is refused, and returns how many opened.
fn exhaust(live: &mut Live, clients: &[Host], server: Host) -> usize {
    let senders = clients.iter().flat_map(|&client| Family::ALL.map(|family| (client, family)));
    senders
        .map(|(client, family)| {
            (0..=TABLE).take_while(|_| opens(live, client, server, family)).count()
        })
        .sum()
}

#[tokio::test]
async fn one_tenant_opens_connections_until_it_is_refused_and_anothers_still_open() {
    let mut live = tenants().await;
    for server in [OUTSIDER, DNS] {
        let opened = exhaust(&mut live, &BLOGS, server);
        assert!((TABLE / 3..=TABLE / 2).contains(&opened), "{opened}");
        for family in Family::ALL {
            for (client, server) in [(CLIENT, OUTSIDER), (CLIENT, DNS), (DNS, OUTSIDER)] {
                assert!(opens(&mut live, client, server, family), "{client:?} to {server:?}");
            }
        }
        // A restart forgets the limits.
        live.testbed.switch.restart(VSWITCHD);
        live.testbed.switch.appctl("dpctl/ct-set-maxconns", &[&TABLE.to_string()]);
        live.heals().await;
    }
}

#[tokio::test]
async fn a_busy_pod_gets_the_room_that_its_siblings_leave() {
    let (mut live, mut opened) = (tenants().await, 0);
    until(|| {
        opened += exhaust(&mut live, &BLOGS[..1], OUTSIDER);
        opened > TABLE * 3 / 8
    })
    .await;
    assert!(opened <= TABLE / 2, "{opened}");
}

#[tokio::test]
async fn connections_outlast_a_change_of_tenant_but_not_their_pod() {
    let mut live = tenants().await;
    let conns = [OUTSIDER, SERVER]
        .map(|server| TestConnection::tcp(BLOGS[0].end(Family::V4), server.end(Family::V4), OPEN));
    assert!(conns.into_iter().all(|conn| live.testbed.opens(conn)));
    live.apply([Namespace::new("blog-6", [("tenant", "shop")])].map(Object::from)).await.unwrap();
    assert!(conns.iter().all(|conn| live.testbed.delivers(&conn.established()[1])));

    // Another namespace's pod takes the address over, and does not inherit a full zone.
    exhaust(&mut live, &BLOGS[1..2], OUTSIDER);
    let gone = pod("blog-7", "blog", BLOGS[1]).map(|object| Change::Remove(object.key()));
    live.apply(gone.into_iter().chain(pod("wiki", "wiki", BLOGS[1]).map(Change::Put)))
        .await
        .unwrap();
    assert!(!live.testbed.switch.appctl("dpctl/dump-conntrack", &[]).contains("10.0.1.7"));
}

/// Sends so many datagrams in three fragments, or only the first of each. Returns how many
/// fragments arrive.
fn send(live: &mut Live, ends: (Host, Host), ids: std::ops::Range<u16>, parts: usize) -> usize {
    let conn = TestConnection::udp(ends.0.end(Family::V4), ends.1.end(Family::V4), OPEN);
    let datagram = Frame::udp(conn.client.at, conn.server.at, &[7; 3000]);
    let fragments =
        Vec::from_iter(ids.flat_map(|id| datagram.fragments(id).into_iter().take(parts)));
    // The tracker releases whole datagrams only as far as a batch of 32 has room.
    let batch = if parts == 1 { 100 } else { 30 };
    for chunk in fragments.chunks(batch) {
        live.testbed.switch.receive(ends.0.ofport, chunk);
    }
    live.testbed.switch.sent().iter().filter(|(_, frame)| fragments.contains(frame)).count()
}

#[tokio::test]
async fn a_flood_of_incomplete_datagrams_leaves_room_for_other_tenants() {
    let mut live = tenants().await;
    // Whole datagrams are not limited, however many there are.
    assert_eq!(send(&mut live, (BLOGS[0], OUTSIDER), 0..350, 3), 1050);

    // On a slow machine, the flood's fragments expire and it must go on.
    let mut floods = (0..).map(|round| round % 25 * 2100).map(|first| first..first + 2100);
    until(|| {
        let status = live.testbed.switch.appctl("dpctl/ipf-get-status", &[]);
        let figure = |name: &str| -> u32 {
            status.lines().find_map(|line| line.trim().strip_prefix(name)).unwrap().parse().unwrap()
        };
        if figure("num frag: ") <= 1000 {
            send(&mut live, (BLOGS[0], OUTSIDER), floods.next().unwrap(), 1);
        }
        figure("max num frags (v4/v6): ") > 3000
    })
    .await;
    assert_eq!(send(&mut live, (CLIENT, OUTSIDER), 0..10, 3), 30);
    // The tenant cannot take the new room from another pod.
    assert_eq!(send(&mut live, (BLOGS[1], OUTSIDER), 0..10, 3), 0);
    assert!(opens(&mut live, BLOGS[0], OUTSIDER, Family::V4));

    // Those who read the bridge see the policy, and no more.
    let flows = live.testbed.compiler.flows();
    assert_eq!(&live.bridge.flows(|_| true).await.unwrap(), flows);
    assert!(live.bridge.difference(flows).await.unwrap().delete.is_empty());

    // The block lasts only as long as the fragments do.
    live.testbed.switch.restart(VSWITCHD);
    live.heals().await;
    assert_eq!(send(&mut live, (BLOGS[0], OUTSIDER), 0..1, 3), 3);
}
