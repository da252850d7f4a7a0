//! These tests check the rows that the backend writes, and its repairs. They need only the
//! database.

use std::fs;
use std::time::Instant;

use tenantflow::backend::ovn::Error;
use tenantflow::compile::ovn::Delta;
use tenantflow_testkit::ovn::SCHEMA;
use tenantflow_testkit::ovs::Sandbox;

use super::*;

struct Database {
    northbound: Northbound,
    planner: Planner,
    options: Options,
    sandbox: Sandbox,
}

impl Database {
    async fn new() -> Self {
        let (mut sandbox, mut settings) = (Sandbox::default(), Settings::default());
        let options =
            Options::new([sandbox.start_database("nb", SCHEMA).parse().unwrap()], &settings);
        let mut northbound = Northbound::new(options.clone());
        northbound.describe().await.unwrap().fit(&mut settings);
        let mut cluster = shop();
        cluster.extend(objects(DB_POLICY));
        let mut this = Self {
            northbound,
            planner: Planner::new(cluster, settings).unwrap(),
            options,
            sandbox,
        };
        this.nbctl("init -- ls-add pods -- lsp-add pods shop_db");
        this.northbound.sync(this.planner.plan()).await.unwrap();
        this
    }

    fn nbctl(&self, arguments: &str) -> String {
        self.sandbox.run("ovn-nbctl", ["--db=unix:nb.sock"].into_iter().chain(arguments.split(' ')))
    }

    /// Each transaction that has changed the database.
    fn log(&self) -> Vec<serde_json::Value> {
        let log = fs::read_to_string(self.sandbox.directory().join("nb.db")).unwrap();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Waits, as a bystander, until the plan is in force.
    async fn await_repair(&self) {
        let (mut bystander, start) = (Northbound::new(self.options.clone()), Instant::now());
        while !bystander.difference(self.planner.plan()).await.unwrap().is_empty() {
            assert!(start.elapsed() < TIMEOUT);
        }
    }
}

#[tokio::test]
async fn a_pod_is_one_transaction_on_sets_and_groups_and_the_same_input_is_none() {
    let mut database = Database::new().await;
    database.nbctl("lsp-add pods shop_new");
    let before = database.log().len();
    let pod = Pod::new("shop", "new")
        .with_labels([("app", "web")])
        .running("node-1", [[10, 0, 0, 9].into()]);
    let update = database.planner.apply([pod]);
    database.northbound.update(&update.delta).await.unwrap();
    let log = database.log();
    let tables =
        log.last().unwrap().as_object().unwrap().keys().filter(|key| !key.starts_with('_'));
    assert_eq!(
        (log.len() - before, Vec::from_iter(tables.map(String::as_str))),
        (1, vec!["Address_Set", "Port_Group"])
    );

    assert_eq!(database.northbound.update(&Delta::default()).await.unwrap(), Applied::default());
    let mut successor = Northbound::new(database.options.clone());
    assert_eq!(successor.sync(database.planner.plan()).await.unwrap(), Applied::default());
    assert_eq!(database.log(), log);
}

#[tokio::test]
async fn remote_pods_are_one_transaction_each_and_hide_no_damage() {
    let mut database = Database::new().await;
    let mut settings = Settings::default();
    settings.zone = Some(["node-1".to_owned()].into());
    database.northbound.describe().await.unwrap().fit(&mut settings);
    database.planner = Planner::new(database.planner.cluster().clone(), settings).unwrap();
    database.northbound.sync(database.planner.plan()).await.unwrap();
    for host in 10..20 {
        let sets = database.nbctl("--bare --columns=_uuid find Address_Set addresses{>=}10.0.0.3");
        let is_damaged = host % 3 == 0;
        if is_damaged {
            database.nbctl(&format!("add Address_Set {} addresses 192.0.2.66", &sets[..36]));
        }
        let before = database.log().len();
        let pod = Pod::new("shop", format!("far-{host}")).with_labels([("app", "web")]);
        let delta =
            database.planner.apply([pod.running("node-2", [[10, 0, 1, host].into()])]).delta;
        assert!(delta.put.is_empty() && !delta.mutate.is_empty());
        database.northbound.update(&delta).await.unwrap();
        assert!(database.nbctl("list Address_Set").contains(&format!("10.0.1.{host}")));
        assert!(is_damaged || database.log().len() == before + 1);
        database.await_repair().await;
    }
}

#[tokio::test]
async fn late_ports_join_their_groups_and_damage_is_repaired() {
    let mut database = Database::new().await;
    let first = |table: &str| {
        database.nbctl(&format!("--bare --columns=_uuid list {table}"))[..36].to_owned()
    };
    let (acl, group) = (first("ACL"), first("Port_Group"));
    for damage in [
        "lsp-add pods shop_web".to_owned(),
        format!("set ACL {acl} match=1 priority=9 log=true"),
        format!("destroy Port_Group {group}"),
        "create Address_Set name=old external_ids:tenantflow-owner=tenantflow".to_owned(),
    ] {
        database.nbctl(&damage);
        let damaged = database.log().len();
        database.await_repair().await;
        assert_eq!(database.log().len(), damaged + 1, "{damage}");
    }
    database.sandbox.restart("nb");
    database.nbctl("--all destroy Address_Set");
    database.await_repair().await;
}

#[tokio::test]
async fn what_cannot_be_done_is_an_error_that_changes_nothing() {
    let mut database = Database::new().await;
    let mut other = Northbound::new(database.options.clone());
    assert!(matches!(other.update(&Delta::default()).await, Err(Error::NotSynced)));
    if !other.describe().await.unwrap().has_tiers {
        let tiered = Planner::new(shop(), Settings::default()).unwrap();
        assert!(matches!(
            other.difference(tiered.plan()).await,
            Err(Error::NoSuchColumn(_, "tier"))
        ));
    }

    // No ovn-northd runs, so no chassis ever has the change.
    database.options.wait = Some(Duration::from_millis(50));
    database.northbound = Northbound::new(database.options.clone());
    assert!(
        database.northbound.sync(database.planner.plan()).await.unwrap().lagging,
        "nor an earlier one"
    );
    assert!(database.northbound.sync(&Default::default()).await.unwrap().lagging);
    database.northbound.sync(database.planner.plan()).await.unwrap();

    database.nbctl("set Address_Set tenantflow_state external_ids:tenantflow-format=2");
    let log = database.log();
    assert!(matches!(database.northbound.sync(&Default::default()).await, Err(Error::Format(_))));
    assert!(matches!(
        database.northbound.difference(&Default::default()).await,
        Err(Error::Format(_))
    ));
    assert_eq!(database.log(), log);
}

#[tokio::test]
async fn a_port_that_cannot_be_made_holds_up_nothing_else() {
    let mut database = Database::new().await;
    let mut settings = Settings::default();
    database.nbctl("lsp-add pods blog_web_net1");
    let description = database.northbound.describe().await.unwrap();
    description.fit(&mut settings);
    let mut cluster = tenantflow_testkit::example::provider_network();
    let mut nameless = cluster.pods().find(|pod| pod.name == "edge").unwrap().clone();
    (nameless.name, nameless.addresses) = ("x\0y".to_owned(), Vec::new());
    cluster.insert(nameless);
    tenantflow_testkit::example::settle(&mut cluster);
    let planner = Planner::new(cluster, settings).unwrap();
    let errors = [planner.diagnostics(), planner.check_ports(&description.ports)].concat();
    for code in ["invalid-value", "port-conflict"] {
        assert!(errors.iter().any(|error| error.code == code && error.is_error()), "{errors:?}");
    }

    database.northbound.sync(planner.plan()).await.unwrap();
    assert_eq!(database.northbound.sync(planner.plan()).await.unwrap(), Applied::default());
    assert!(database.nbctl("lsp-get-ls shop_edge_net1").contains("tenantflow_network"));
    let theirs = database.nbctl("get Logical_Switch_Port blog_web_net1 _uuid");
    assert!(!database.nbctl("list Port_Group").contains(theirs.trim()));
}
