//! These tests cover the cases in which conntrack is wrong about a packet's direction, as after it
//! has lost an entry. A denied connection must not pass as the reply to an allowed one.

use tenantflow::model::Protocol;
use tenantflow::model::evaluate::Service;

use super::*;

#[tokio::test]
async fn a_lost_entry_comes_back_with_its_ends_as_they_were() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    let conn = |client: Host, family| TestConnection::tcp(client.end(family), DB.end(family), 5432);
    let [kept, revoked] = [WEB, BLOG].map(|client| Family::ALL.map(|family| conn(client, family)));
    assert!(kept.iter().chain(&revoked).all(|&conn| testbed.opens(conn)));

    testbed.ovn.switch().flush_conntrack();
    for [request, reply] in kept.iter().chain(&revoked).map(|conn| conn.established()) {
        testbed.delivers(&reply);
        assert!(testbed.delivers(&request) && testbed.delivers(&reply));
    }
    testbed.apply(objects(DB_POLICY)).await;
    for _ in ["with the entries", "without them"] {
        for [request, reply] in revoked.map(TestConnection::established) {
            assert!(
                !testbed.delivers(&request)
                    && !testbed.delivers(&reply)
                    && !testbed.delivers(&request)
            );
        }
        assert!(
            kept.iter().flat_map(|conn| conn.established()).all(|packet| testbed.delivers(&packet))
        );
        testbed.ovn.switch().flush_conntrack();
    }
}

#[tokio::test]
async fn a_segment_that_may_be_either_ends_passes_only_if_it_could_be_both() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    testbed.apply(objects(DB_POLICY)).await;
    for (client_port, port) in [(40_000, 50_051), (700, 2049)] {
        for (server, is_allowed) in [(DB, false), (WEB, true)] {
            let mut conn = TestConnection::tcp(BLOG.end(Family::V4), server.end(Family::V4), port);
            conn.client.at.port = client_port;
            for packet in conn.established().iter().rev() {
                assert_eq!(testbed.delivers(packet), is_allowed, "{packet:?}");
            }
        }
    }
}

#[tokio::test]
async fn an_sctp_association_passes_as_the_reply_to_another_only_where_the_manual_says() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    testbed.apply(objects(DB_POLICY)).await;
    let conn = |client: Host, server: Host| {
        TestConnection::new(
            client.end(Family::V4),
            server.end(Family::V4),
            Service::Port(Protocol::Sctp, 9),
        )
    };
    assert!(!testbed.opens(conn(BLOG, DB)) && testbed.opens(conn(DB, BLOG)));
    let ignores_ports = testbed.ovn.switch().version() < (3, 2);
    assert_eq!(testbed.delivers(&conn(BLOG, DB).handshake()[0]), ignores_ports);
}

#[tokio::test]
async fn a_server_on_a_high_port_does_not_pass_for_the_client_of_a_low_one() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    testbed.apply(objects(DB_POLICY)).await;
    let mut conn = TestConnection::tcp(BLOG.end(Family::V4), DB.end(Family::V4), 50_051);
    conn.client.at.port = 2000;
    let [request, reply] = conn.established();
    assert!(!testbed.delivers(&reply) && !testbed.delivers(&request));
}
