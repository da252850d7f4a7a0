//! The flows and the evaluator must give the same verdicts. The test also counts which tiers, kinds
//! and layouts it met, and fails if one was rare.

use tenantflow::compile::flow::Action;
use tenantflow::compile::{Compiler, Config, Conntrack, Layout, Passages, Pipeline};
use tenantflow::model::evaluate::{Connection, Evaluator, Outcome, SideVerdict};
use tenantflow::model::{DEFAULT_NETWORK, RuleName, Side};
use tenantflow_testkit::generate::{self, HOST_PORT, NODES, Random, UPLINK};

use crate::runner::{Tally, for_all};

#[test]
fn flows_agree_with_the_evaluator_at_the_boundaries() {
    let tally = for_all(350, |case, tally| {
        let Some(compiler) = generate::compile(&case.cluster, &case.config) else {
            tally.note("too many comparisons");
            return Ok(());
        };
        let connections = case.connections(40);
        let accepted = generate::check(&compiler, &case.config, &connections)?;
        note_pipeline(tally, &compiler, &case.config);
        let evaluator = Evaluator::new(&case.cluster);
        for (connection, _) in
            connections.iter().zip(accepted).filter(|(_, accepted)| accepted.is_some())
        {
            note_verdict(tally, &evaluator, &case.config.node, connection);
        }
        Ok(())
    });
    tally.require(
        10,
        &[
            "standalone",
            "per side",
            "host conntrack",
            "deny exit",
            "few registers",
            "conjunctions",
            "IPv4",
            "IPv6",
            "secondary network",
            "OwnAddress",
            "OwnNode",
            "UnknownPod",
            "default accept",
            "Admin pass",
            "Baseline pass",
            "Admin accept by AdminNetworkPolicy",
            "Admin deny by AdminNetworkPolicy",
            "Admin accept by ClusterNetworkPolicy",
            "Admin deny by ClusterNetworkPolicy",
            "Admin deny by TenantDefinition",
            "Admin deny by tenancy",
            "Admin deny by ClusterDefaultPolicy",
            "Namespace accept by NetworkPolicy",
            "Namespace accept by AllowPolicy",
            "Deny deny by DenyPolicy",
            "Namespace accept by TrafficTarget",
            "isolated",
            "Baseline accept by tenancy",
            "Baseline deny by tenancy",
            "Baseline accept by ClusterNetworkPolicy",
            "Baseline deny by ClusterNetworkPolicy",
            "Baseline deny by BaselineAdminNetworkPolicy",
            "Baseline deny by ClusterDefaultPolicy",
        ],
    );
}

/// A check that passes whatever it is given would make all these properties empty.
#[test]
fn the_check_notices_flows_that_were_compiled_for_something_else() {
    let cluster = generate::cluster(1);
    let connections =
        generate::Boundaries::new(&cluster, NODES[0]).sample(&mut Random::seeded(0), 200);
    let check = |compiled_for: &Config, checked_as: &Config| {
        let compiler = generate::compile(&cluster, compiled_for).expect("it fits");
        generate::check(&compiler, checked_as, &connections)
    };
    let standalone = Config::standalone(NODES[0], UPLINK, HOST_PORT);
    let stage = Config::stage(NODES[0], Layout::default());
    check(&standalone, &standalone).unwrap();
    check(&stage, &stage).unwrap();

    assert!(check(&Config::standalone(NODES[0], HOST_PORT, UPLINK), &standalone).is_err());
    assert!(check(&Config::stage("another-node", Layout::default()), &stage).is_err());
    let mut fewer_owned = stage.clone();
    fewer_owned.layout.owned.pop_first();
    assert!(check(&stage, &fewer_owned).is_err());
}

fn note_pipeline(tally: &Tally, compiler: &Compiler, config: &Config) {
    let layout = &config.layout;
    tally.note_if(config.pipeline != Pipeline::StageOnly, "standalone");
    tally.note_if(matches!(layout.passages, Passages::PerSide { .. }), "per side");
    tally.note_if(layout.conntrack == Conntrack::Host, "host conntrack");
    tally.note_if(layout.deny.is_some(), "deny exit");
    tally.note_if(layout.owned.union(&layout.borrowed).count() <= 8, "few registers");
    let mut actions = compiler.flows().iter().flat_map(|flow| flow.actions());
    tally.note_if(
        actions.any(|action| matches!(action, Action::Conjunction { .. })),
        "conjunctions",
    );
}

fn note_verdict(tally: &Tally, evaluator: &Evaluator, node: &str, connection: &Connection) {
    tally.note(if connection.client.is_ipv4() { "IPv4" } else { "IPv6" });
    tally.note_if(connection.network != DEFAULT_NETWORK, "secondary network");
    let verdict = evaluator.evaluate(connection);
    for (side, address) in Side::ALL.into_iter().zip([connection.client, connection.server]) {
        let side = verdict.side(side);
        if let SideVerdict::Exempt(why) = side {
            tally.note(format!("{why:?}"));
            continue;
        }
        let pod = evaluator.pod_at(&connection.network, address);
        if pod.is_none_or(|pod| pod.node.as_deref() != Some(node)) {
            continue;
        }
        tally.note_if(side.decided_by().is_empty(), "default accept");
        for step in side.steps() {
            let tier = step.tier;
            match &step.outcome {
                Outcome::NoMatch => {}
                Outcome::Pass(_) => tally.note(format!("{tier:?} pass")),
                Outcome::Isolated(_) => tally.note("isolated"),
                Outcome::Accept(rule) | Outcome::Deny(rule) => {
                    let action = if side.is_allowed() { "accept" } else { "deny" };
                    let implied = matches!(rule.rule, RuleName::Tenancy(_));
                    let by = if implied { "tenancy" } else { rule.policy.kind.name() };
                    tally.note(format!("{tier:?} {action} by {by}"));
                }
            }
        }
    }
}
