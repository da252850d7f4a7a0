//! Where conntrack's word on a packet's direction is wrong.

use tenantflow::model::Protocol;
use tenantflow::model::evaluate::Service;

use super::*;

#[tokio::test]
async fn a_lost_entry_comes_back_with_its_ends_as_they_were() {
    let mut rig = Rig::shop(Settings::default()).await;
    let talk = |client: Place, family| Talk::tcp(client.end(family), DB.end(family), 5432);
    let [kept, revoked] = [WEB, BLOG].map(|client| Family::ALL.map(|family| talk(client, family)));
    assert!(kept.iter().chain(&revoked).all(|&talk| rig.opens(talk)));

    rig.ovn.switch().flush_conntrack();
    for [request, reply] in kept.iter().chain(&revoked).map(|talk| talk.sequel()) {
        rig.carries(&reply);
        assert!(rig.carries(&request) && rig.carries(&reply));
    }
    rig.apply(objects(DB_POLICY)).await;
    for _ in ["with the entries", "without them"] {
        for [request, reply] in revoked.map(Talk::sequel) {
            assert!(!rig.carries(&request) && !rig.carries(&reply) && !rig.carries(&request));
        }
        assert!(kept.iter().flat_map(|talk| talk.sequel()).all(|trip| rig.carries(&trip)));
        rig.ovn.switch().flush_conntrack();
    }
}

#[tokio::test]
async fn a_segment_that_may_be_either_ends_passes_only_if_it_could_be_both() {
    let mut rig = Rig::shop(Settings::default()).await;
    rig.apply(objects(DB_POLICY)).await;
    for (client_port, port) in [(40_000, 50_051), (700, 2049)] {
        for (server, is_allowed) in [(DB, false), (WEB, true)] {
            let mut talk = Talk::tcp(BLOG.end(Family::V4), server.end(Family::V4), port);
            talk.client.at.port = client_port;
            for trip in talk.sequel().iter().rev() {
                assert_eq!(rig.carries(trip), is_allowed, "{trip:?}");
            }
        }
    }
}

#[tokio::test]
async fn an_sctp_association_passes_as_the_reply_to_another_only_where_the_manual_says() {
    let mut rig = Rig::shop(Settings::default()).await;
    rig.apply(objects(DB_POLICY)).await;
    let talk = |client: Place, server: Place| {
        Talk::new(client.end(Family::V4), server.end(Family::V4), Service::Port(Protocol::Sctp, 9))
    };
    assert!(!rig.opens(talk(BLOG, DB)) && rig.opens(talk(DB, BLOG)));
    let ignores_ports = rig.ovn.switch().version() < (3, 2);
    assert_eq!(rig.carries(&talk(BLOG, DB).opening()[0]), ignores_ports);
}

#[tokio::test]
async fn a_server_on_a_high_port_does_not_pass_for_the_client_of_a_low_one() {
    let mut rig = Rig::shop(Settings::default()).await;
    rig.apply(objects(DB_POLICY)).await;
    let mut talk = Talk::tcp(BLOG.end(Family::V4), DB.end(Family::V4), 50_051);
    talk.client.at.port = 2000;
    let [request, reply] = talk.sequel();
    assert!(!rig.carries(&reply) && !rig.carries(&request));
}
