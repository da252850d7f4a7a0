//! This test connects a pod to itself through a load balancer. Both sides' policy must judge that
//! connection, and isolation alone must not deny it.

use tenantflow::model::{Kind, ObjectKey};
use tenantflow_testkit::ovs::{Frame, Segment};

use super::*;
use crate::testbed::End;

const SERVICE: Host = Host::new(WEB.ofport, [10, 96, 0, 1], [0xfd00, 0x96, 0, 0, 0, 0, 0, 1]);

/// Whether `web` reaches its own `port`, which is the Service's port plus 80.
fn reaches_itself(testbed: &mut OvnTestbed, family: Family, port: u16) -> bool {
    let TestConnection { client: End { at: client, .. }, server: End { at: service, .. }, .. } =
        TestConnection::tcp(WEB.end(family), SERVICE.end(family), port - 80);
    let switch = testbed.ovn.switch();
    let sent = switch.send(WEB.ofport, &Frame::tcp(client, service, Segment::Syn));
    let Some((from, to)) = sent.first().and_then(|(_, frame)| frame.endpoints()) else {
        return false;
    };
    assert_eq!((sent[0].0, to.address, to.port), (WEB.ofport, client.address, port));
    let later = [
        Frame::tcp(to, from, Segment::SynAck),
        Frame::tcp(client, service, Segment::ClientAck),
        Frame::tcp(to, from, Segment::ServerAck),
    ];
    for frame in later {
        assert_eq!(switch.send(WEB.ofport, &frame).len(), 1, "{frame:?}");
    }
    true
}

#[tokio::test]
async fn a_hairpin_is_judged_on_both_sides_and_isolation_accepts_it() {
    let mut testbed = OvnTestbed::shop(Settings::default()).await;
    for port in [1, 2] {
        testbed.ovn.nbctl(&format!(
            "--may-exist lb-add v4 10.96.0.1:{port} 10.0.0.3:8{port} \
             -- --may-exist lb-add v6 [fd00:96::1]:{port} [fd00::3]:8{port}"
        ));
    }
    testbed.ovn.nbctl("ls-lb-add pods v4 -- ls-lb-add pods v6");

    let cluster = |tier: &str, rules: &str| {
        format!(
            "{{apiVersion: policy.networking.k8s.io/v1alpha2, kind: ClusterNetworkPolicy, metadata: {{name: {}}},
              spec: {{tier: {tier}, priority: 1, subject: {{namespaces: {{}}}}, {rules}}}}}\n---\n",
            tier.to_lowercase()
        )
    };
    let own = |version: &str, kind: &str, rules: &str| {
        format!(
            "{{apiVersion: {version}, kind: {kind}, metadata: {{name: own, namespace: shop}},
              spec: {{podSelector: {{}}, {rules}}}}}\n---\n"
        )
    };
    let isolation = own("networking.k8s.io/v1", "NetworkPolicy", "policyTypes: [Ingress, Egress]");
    let deny = |rules| own("tenantflow.dev/v1alpha1", "DenyPolicy", rules);
    let from_pods = "ingress: [{action: Deny, from: [{namespaces: {}}]}]";
    let but_81 = |action| {
        format!(
            "egress: [{{action: {action}, to: [{{namespaces: {{}}}}], protocols: [{{tcp: {{destinationPort: {{number: 81}}}}}}]}},
                      {{action: Deny, to: [{{namespaces: {{}}}}]}}]"
        )
    };
    let tenancy =
        "{apiVersion: tenantflow.dev/v1alpha1, kind: TenantDefinition, metadata: {name: default},
                    spec: {labels: [team], tenancyType: Hard}}";
    let (both, neither, first) = ([true; 2], [false; 2], [true, false]);
    for (policies, expected) in [
        (isolation.clone() + tenancy, [both; 2]),
        (cluster("Admin", from_pods) + &isolation, [neither; 2]),
        (cluster("Baseline", from_pods), [neither; 2]),
        (cluster("Baseline", from_pods) + &isolation, [both; 2]),
        (cluster("Admin", &but_81("Accept")) + &deny("egress: [{}]"), [first; 2]),
        (cluster("Admin", &but_81("Pass")), [first; 2]),
        (cluster("Admin", &but_81("Pass")) + &deny("egress: [{}]"), [neither; 2]),
        (
            deny("ingress: [{from: [{podSelector: {}}], ports: [{port: 82}]}]") + &isolation,
            [first; 2],
        ),
        (deny("ingress: [{from: [{podSelector: {matchLabels: {app: db}}}]}]"), [both; 2]),
        (deny("egress: [{to: [{ipBlock: {cidr: 10.0.0.0/24}}]}]"), [neither, both]),
    ] {
        let is_policy =
            |key: &ObjectKey| ![Kind::Pod, Kind::Namespace, Kind::Node].contains(&key.kind);
        let old = testbed.planner.cluster().objects().map(Object::key).filter(is_policy);
        let old = Vec::from_iter(old.map(Change::Remove));
        testbed.apply(old.into_iter().chain(objects(&policies).into_iter().map(Change::Put))).await;
        let found = Family::ALL
            .map(|family| [81, 82].map(|port| reaches_itself(&mut testbed, family, port)));
        assert_eq!(found, expected, "{policies}");
    }
}
