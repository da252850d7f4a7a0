//! An audit must change no verdict. The flows must count and log exactly the audited denials that
//! the evaluator names, and hand over for an answer exactly what it says is rejected.

use proptest::{prop_assert, prop_assert_eq};
use tenantflow::analyze::{Interpreter, Packet, Tracking};
use tenantflow::compile::flow::Meter;
use tenantflow::compile::{Config, Layout};
use tenantflow::model::evaluate::{Connection, Evaluator, Exemption, SideVerdict};
use tenantflow::model::{
    Action, Cluster, DEFAULT_NETWORK, DefaultAction, DefaultPolicy, DefaultScope, Mode, Namespace,
    Object, Pod, Side, TenancyType, TenantDefinition,
};
use tenantflow_testkit::generate;

use crate::runner::for_all;

#[test]
fn audits_change_no_verdict() {
    let tally = for_all(150, |case, tally| {
        let mut without = case.cluster.clone();
        for object in case.cluster.objects().filter(|object| object.mode() == Mode::Audit) {
            // Other policies may use a definition's tenants, so only its own rules go.
            if let Object::TenantDefinition(mut definition) = object.clone() {
                (definition.tenancy_type, definition.rules) = (None, Vec::new());
                without.insert(definition);
            } else {
                without.remove(&object.key());
            }
        }
        let (audited, plain) = (Evaluator::new(&case.cluster), Evaluator::new(&without));
        let connections = case.connections(30);
        for connection in &connections {
            let (one, other) = (audited.evaluate(connection), plain.evaluate(connection));
            for (one, other) in Side::ALL.map(|side| (one.side(side), other.side(side))) {
                prop_assert_eq!(one.decided_by(), other.decided_by());
                for rule in one.would_deny() {
                    tally.note(rule.policy.kind.name());
                }
            }
        }
        let accepted =
            [&case.cluster, &without].map(|cluster| case.accepted(cluster, &connections));
        if let [Some(one), Some(other)] = [accepted[0].clone()?, accepted[1].clone()?] {
            prop_assert_eq!(one, other);
        }
        Ok(())
    });
    tally.require(
        10,
        &[
            "DenyPolicy",
            "NetworkPolicy",
            "ClusterNetworkPolicy",
            "TenantDefinition",
            "ClusterDefaultPolicy",
        ],
    );
}

#[test]
fn the_flows_count_and_log_what_an_audit_would_deny() {
    let tally = for_all(200, |case, tally| {
        let (drawn, mut layout) = (generate::layout(&mut case.rng()), Layout::default());
        (layout.owned, layout.borrowed, layout.log) =
            (drawn.owned, drawn.borrowed, Some(Meter::default()));
        layout.reject = Some(Layout::REJECT);
        let (counters, config) = (layout.counter_table(), Config::stage(&case.config.node, layout));
        let Some(compiler) = generate::compile(&case.cluster, &config) else { return Ok(()) };
        let (flows, evaluator) =
            (Interpreter::new(compiler.flows()).with_exits([50]), Evaluator::new(&case.cluster));
        for connection in
            case.connections(30).iter().filter(|connection| connection.network == DEFAULT_NETWORK)
        {
            let (&Connection { client, server, .. }, verdict) =
                (connection, evaluator.evaluate(connection));
            let exempt = [Exemption::OwnAddress, Exemption::OwnNode].map(SideVerdict::Exempt);
            if exempt.contains(&verdict.ingress) {
                continue;
            }
            let packet = Packet::opening(connection).unwrap();
            let trace = flows.run(10, packet, &Tracking::New)?;
            let hits = || trace.hits.iter().map(|hit| hit.flow);
            let counted = hits().filter(|flow| Some(flow.key().table()) == counters);
            let counted = counted.filter_map(|flow| compiler.rule(flow.cookie()));
            let counted = Vec::from_iter(counted.filter(|rule| rule.audit == Some(Action::Deny)));
            let (mut wanted, mut is_rejected) = (Vec::new(), false);
            for (side, address) in Side::ALL.into_iter().zip([client, server]) {
                let pod = evaluator.pod_at(DEFAULT_NETWORK, address);
                if pod.is_some_and(|pod| pod.node.as_ref() == Some(&config.node)) {
                    wanted.extend(
                        Some(verdict.side(side).would_deny()).filter(|rules| !rules.is_empty()),
                    );
                    if !verdict.side(side).is_allowed() {
                        is_rejected =
                            verdict.side(side).decided_by().iter().any(|rule| rule.rejects);
                        break;
                    }
                }
            }
            let agrees = counted.len() == wanted.len()
                && counted.iter().zip(&wanted).all(|(rule, any)| any.contains(rule));
            prop_assert!(agrees, "{}: {:?}, not {:?}\n{}", connection, counted, wanted, trace);
            let meters = hits().flat_map(|flow| flow.meters());
            let (answers, logs): (Vec<_>, Vec<_>) =
                meters.partition(|meter| meter.id >= Layout::REJECT.id);
            prop_assert_eq!(answers.len(), usize::from(is_rejected), "{}", trace);
            tally.note_if(is_rejected, "rejected");
            prop_assert_eq!(
                logs.len(),
                counted.len() + usize::from(trace.exits.is_empty()),
                "{}",
                trace
            );
            for rule in &counted {
                tally.note(rule.tier.to_string());
            }
            tally.note_if(!counted.is_empty() && trace.exits.is_empty(), "and then denied");
        }
        Ok(())
    });
    tally.require(10, &["Admin", "Deny", "Namespace", "Baseline", "and then denied", "rejected"]);
}

#[test]
fn an_audited_default_policy_shows_what_it_would_deny_inside_a_tenant() {
    let pod = |name, host: u8| Pod::new("shop", name).running("node-1", [[10, 0, 0, host].into()]);
    let mut cluster = Cluster::from_iter([pod("web", 1), pod("db", 2)]);
    cluster.insert(Namespace::new("shop", [("team", "red")]));
    cluster.insert(TenantDefinition::new("default", ["team"]).with_type(TenancyType::Soft));
    let mut policy = DefaultPolicy::default();
    (policy.tenancy_labels, policy.mode) = (vec!["team".to_owned()], Mode::Audit);
    policy.ingress.insert(DefaultScope::WithinTenant, DefaultAction::DefaultDeny);
    cluster.insert(policy);
    let connection =
        Connection::new([10, 0, 0, 1].into(), [10, 0, 0, 2].into(), "tcp/80".parse().unwrap());
    let verdict = Evaluator::new(&cluster).evaluate(&connection);
    assert!(verdict.is_allowed() && !verdict.ingress.would_deny().is_empty(), "{verdict:?}");
}
