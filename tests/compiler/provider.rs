//! The provider stage under changes, and its layout.

use serde_json::json;
use tenantflow::compile::{Change, Compiler, Config, Layout};
use tenantflow::model::{Cluster, Kind, Pod};
use tenantflow_testkit::example::{churn, edit, provider_network, settle};

/// The one in the manual.
fn stage() -> Config {
    let json =
        include_str!("../../docs/guides/provider-networks.md").split("```json").last().unwrap();
    Config::stage("node-1", serde_json::from_str(json.split("```").next().unwrap()).unwrap())
}

fn standalone() -> Config {
    let mut config = Config::standalone("node-1", 1, 2);
    config.layout.provider.get_or_insert_default();
    config
}

fn changes(old: &Cluster, new: &Cluster) -> Vec<Change> {
    let gone = old
        .objects()
        .map(|object| object.key())
        .filter(|key| new.get(key).is_none())
        .map(Change::Remove);
    gone.chain(
        new.objects()
            .filter(|&object| old.get(&object.key()) != Some(object))
            .cloned()
            .map(Change::Put),
    )
    .collect()
}

#[test]
fn after_any_changes_the_deltas_add_up_to_a_fresh_compile() {
    for (seed, config) in (0..24).zip([stage(), standalone()].into_iter().cycle()) {
        let mut cluster = provider_network();
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut compiler = Compiler::new(cluster.clone(), config.clone()).unwrap();
        let mut table = compiler.flows().clone();
        for step in 0..40 {
            churn(&mut cluster, &mut dice);
            if dice.bool() {
                settle(&mut cluster);
            }
            // The network goes, and comes back with the next step.
            let mut now = cluster.clone();
            if step % 13 == 12 {
                now.remove(&tenantflow_testkit::example::key(Kind::ProviderNetwork, "public"));
            }
            let update = compiler.apply(changes(compiler.cluster(), &now));
            assert_eq!(update.refused, []);
            table.apply(&update.delta);
            let fresh = Compiler::new(now, config.clone()).unwrap();
            assert_eq!(
                table.delta_to(fresh.flows()),
                Default::default(),
                "seed {seed}, step {step}"
            );
            let view = |compiler: &Compiler| {
                let faults = compiler.topology().diagnostics.iter();
                let faults = faults.map(|fault| (fault.object.clone(), fault.message.clone()));
                (
                    compiler.topology().segments.clone(),
                    Vec::from_iter(faults),
                    compiler.presences().to_vec(),
                )
            };
            assert_eq!(view(&compiler), view(&fresh), "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_routers_remote_pods_cost_it_no_flow() {
    let mut compiler = Compiler::new(provider_network(), stage()).unwrap();
    let update =
        compiler.apply([Pod::new("shop", "replica").running("node-2", [[10, 244, 2, 9].into()])]);
    assert_eq!(update.delta.len(), 1);
}

#[test]
fn a_local_pod_gets_its_router_back_with_its_address() {
    let rival = Pod::new("shop", "zebra").running("node-2", [[10, 244, 1, 6].into()]);
    let (without, mut with) = (provider_network(), provider_network());
    with.insert(rival);
    for (old, new) in [(&without, &with), (&with, &without)] {
        let mut compiler = Compiler::new(old.clone(), stage()).unwrap();
        assert!(!compiler.apply(changes(old, new)).delta.is_empty());
        let fresh = Compiler::new(new.clone(), stage()).unwrap();
        assert_eq!(compiler.flows().delta_to(fresh.flows()), Default::default());
    }
}

#[test]
fn a_refused_attachment_gets_no_flow_whatever_port_it_is_given() {
    let mut cluster = provider_network();
    let flows =
        |cluster: &Cluster| Compiler::new(cluster.clone(), stage()).unwrap().dump().to_string();
    assert!(flows(&cluster).contains("in_port=103"));
    edit(
        &mut cluster,
        Kind::ProviderNetwork,
        "public",
        json!({"spec": {"globalNamespaces": ["shop"]}}),
    );
    edit(
        &mut cluster,
        Kind::PodAttachment,
        "blog/web-net1",
        json!({"spec": {"addresses": ["203.0.113.61"]}}),
    );
    assert!(!flows(&cluster).contains("in_port=103") && !flows(&cluster).contains("output:103"));
    assert!(
        flows(&cluster).contains("nw_src=10.244.1.7"),
        "its primary address still has its router"
    );
}

#[test]
fn what_a_node_lacks_is_said() {
    let codes = |change: &dyn Fn(&mut Cluster), config| {
        let mut cluster = provider_network();
        change(&mut cluster);
        Vec::from_iter(
            Compiler::new(cluster, config)
                .unwrap()
                .diagnostics()
                .into_iter()
                .map(|found| found.code),
        )
    };
    let fabric = |spec: serde_json::Value| {
        move |cluster: &mut Cluster| {
            edit(cluster, Kind::NodeFabric, "node-1", json!({"spec": spec}))
        }
    };
    assert_eq!(codes(&|_| {}, stage()), [""; 0]);
    assert_eq!(codes(&fabric(json!({"uplinks": []})), stage()), ["no-uplink"]);
    assert_eq!(codes(&fabric(json!({"tunnel": null})), stage()), ["no-tunnel"]);
    assert_eq!(codes(&fabric(json!({"tunnel": 102})), stage()), ["port-conflict"]);
    assert_eq!(codes(&fabric(json!({"gateways": []})), stage()), ["no-gateway"; 2]);
    assert_eq!(codes(&|cluster| cluster.set_pod_cidrs([]), stage()), ["no-pod-cidr"]);
    assert!(
        codes(&|_| {}, Config::stage("node-1", Layout::default()))
            .contains(&tenantflow::model::Code::NoProviderStage)
    );
}

#[test]
fn a_layout_that_would_mix_networks_or_tables_is_refused() {
    for (provider, cause) in [
        (json!({"zones": 29000}), "one of its 8192 zones"),
        (json!({"zones": 60000}), "do not fit"),
        (json!({"scratch": "metadata[0..31]"}), "scratch"),
        (json!({"scratch": "reg3"}), "scratch"),
        (json!({"tables": ["40-79"]}), "another use"),
        (json!({"tables": ["62-70"]}), "it needs 32 tables"),
        (json!({"inbound": 70}), "an exit"),
    ] {
        let field = "metadata[0..15]";
        let layout = json!({"zone": field, "networks": {"field": field, "ids": {"default": 29696}}, "provider": provider});
        let error = Compiler::new(
            Cluster::default(),
            Config::stage("n", serde_json::from_value(layout).unwrap()),
        )
        .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let layout = serde_json::from_value(json!({"provider": {}})).unwrap();
    assert!(Compiler::new(Cluster::default(), Config::stage("n", layout)).is_err());
}
