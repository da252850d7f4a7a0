//! This test checks that OVN and the evaluator agree on generated clusters. One OVN serves all the
//! clusters, so each plan also has to replace the one before.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use tenantflow::model::evaluate::{Connection, Evaluator, Service};
use tenantflow::model::{Attachment, DEFAULT_NETWORK, Mac, Protocol};
use tenantflow_testkit::generate::{self, Boundaries, NODES, Random, SECONDARY_NETWORKS};

use super::*;
use crate::testbed::End;

const SEEDS: u64 = 30;
const CONNECTIONS: usize = 60;

/// Where the addresses of no pod are, on each network.
fn outside(network: &str, address: IpAddr) -> End {
    let index = SECONDARY_NETWORKS.iter().position(|&name| name == network).map_or(1, |at| at + 2);
    End::new(index as u16, Mac([2, 0, 0, 0, 0, index as u8]), address)
}

fn locate(cluster: &Cluster, evaluator: &Evaluator, network: &str, address: IpAddr) -> End {
    let Some(pod) = evaluator.pod_at(network, address) else { return outside(network, address) };
    let is_own = |attachment: &&Attachment| {
        (&attachment.namespace, &attachment.pod, &*attachment.network)
            == (&pod.namespace, &pod.name, network)
    };
    let attachment = cluster
        .attachments()
        .filter(is_own)
        .min_by_key(|attachment| !attachment.addresses.contains(&address));
    let port = attachment.and_then(|attachment| attachment.port).unwrap();
    End::new(port.ofport, port.mac, address)
}

/// A switch for each network, with every port that one of the clusters has.
fn start(clusters: &[Cluster]) -> Ovn {
    let mut ports = BTreeMap::new();
    for Attachment { namespace, pod, name, network, port, .. } in
        clusters.iter().flat_map(|cluster| cluster.attachments())
    {
        let further = if name.ends_with("-0") { String::new() } else { format!("_{name}") };
        let port = port.unwrap();
        ports.insert(
            port.ofport,
            (format!("{namespace}_{pod}{further}"), network.as_str(), port.mac),
        );
    }
    let mut commands = String::new();
    for network in SECONDARY_NETWORKS.into_iter().chain([DEFAULT_NETWORK]) {
        let End { ofport, at } = outside(network, OUTSIDE.addresses[0]);
        ports.insert(ofport, (format!("outside-{network}"), network, at.mac));
        commands += &format!(" -- ls-add {network}");
    }
    for (name, network, mac) in ports.values() {
        commands += &format!(" -- lsp-add {network} {name} -- lsp-set-addresses {name} {mac}");
    }
    let mut ovn = Ovn::new(Switch::new(ports.keys().copied()));
    ovn.nbctl(&commands);
    ovn.bind(&Vec::from_iter(ports.into_iter().map(|(ofport, port)| (ofport, port.0))));
    ovn
}

#[tokio::test]
async fn ovn_gives_the_verdicts_of_the_evaluator() {
    let clusters = Vec::from_iter((0..SEEDS).map(generate::cluster));
    let mut testbed =
        OvnTestbed::new(start(&clusters), Cluster::default(), Settings::default()).await;
    testbed.rejects = true;
    let (database, mut verdicts) = (testbed.northbound.describe().await.unwrap(), [0; 2]);
    for (cluster, seed) in clusters.iter().zip(0..) {
        let mut settings = Settings::default();
        settings.tiers = [1..=3, 0..=1, 2..=2][seed as usize % 3].clone();
        settings.log_rate = (seed % 2 == 1).then_some(1);
        database.fit(&mut settings);
        testbed.planner = Planner::new(cluster.clone(), settings).unwrap();
        testbed.sync().await;
        testbed.ovn.switch().flush_conntrack();

        let (evaluator, mut portless) = (Evaluator::new(cluster), BTreeSet::new());
        for connection in
            Boundaries::new(cluster, NODES[0]).sample(&mut Random::seeded(seed), CONNECTIONS)
        {
            let Connection { ref network, client, server, service, .. } = connection;
            let is_distinct = match service {
                Service::Port(_, 0) => false,
                Service::Port(Protocol::Tcp | Protocol::Udp, _) => true,
                Service::Icmp(request) => crate::generated::is_tracked(request),
                // Conntrack may know these by their addresses alone.
                Service::Port(Protocol::Sctp, _) | Service::Other(_) => portless.insert((
                    network.clone(),
                    client.min(server),
                    client.max(server),
                    service.protocol_number(),
                )),
            };
            if is_distinct && evaluator.pod_at(network, client) != evaluator.pod_at(network, server)
            {
                let [client, server] =
                    [client, server].map(|address| locate(cluster, &evaluator, network, address));
                let verdict = evaluator.evaluate(&connection);
                let opens = testbed.opens(TestConnection::new(client, server, service));
                assert_eq!(opens, verdict.is_allowed(), "seed {seed}: {connection}: {verdict:#?}");
                verdicts[usize::from(opens)] += 1;
            }
        }
    }
    assert!(verdicts.iter().all(|&count| count > 200), "a lopsided sample: {verdicts:?}");
}
