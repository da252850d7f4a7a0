//! What the backend writes, and what it does unasked. These need only the database.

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
    let mut it = Database::new().await;
    it.nbctl("lsp-add pods shop_new");
    let before = it.log().len();
    let pod = Pod::new("shop", "new")
        .with_labels([("app", "web")])
        .running("node-1", [[10, 0, 0, 9].into()]);
    let update = it.planner.apply([pod]);
    it.northbound.update(&update.delta).await.unwrap();
    let log = it.log();
    let tables = log.last().unwrap().as_object().unwrap().keys().filter(|it| !it.starts_with('_'));
    assert_eq!(
        (log.len() - before, Vec::from_iter(tables.map(String::as_str))),
        (1, vec!["Address_Set", "Port_Group"])
    );

    assert_eq!(it.northbound.update(&Delta::default()).await.unwrap(), Applied::default());
    let mut successor = Northbound::new(it.options.clone());
    assert_eq!(successor.sync(it.planner.plan()).await.unwrap(), Applied::default());
    assert_eq!(it.log(), log);
}

#[tokio::test]
async fn late_ports_join_their_groups_and_damage_is_repaired() {
    let mut it = Database::new().await;
    let first =
        |table: &str| it.nbctl(&format!("--bare --columns=_uuid list {table}"))[..36].to_owned();
    let (acl, group) = (first("ACL"), first("Port_Group"));
    for damage in [
        "lsp-add pods shop_web".to_owned(),
        format!("set ACL {acl} match=1 priority=9 log=true"),
        format!("destroy Port_Group {group}"),
        "create Address_Set name=old external_ids:tenantflow-owner=tenantflow".to_owned(),
    ] {
        it.nbctl(&damage);
        let damaged = it.log().len();
        it.await_repair().await;
        assert_eq!(it.log().len(), damaged + 1, "{damage}");
    }
    it.sandbox.restart("nb");
    it.nbctl("--all destroy Address_Set");
    it.await_repair().await;
}

#[tokio::test]
async fn what_cannot_be_done_is_an_error_that_changes_nothing() {
    let mut it = Database::new().await;
    let mut other = Northbound::new(it.options.clone());
    assert!(matches!(other.update(&Delta::default()).await, Err(Error::NotSynced)));
    if !other.describe().await.unwrap().has_tiers {
        let tiered = Planner::new(shop(), Settings::default()).unwrap();
        assert!(matches!(
            other.difference(tiered.plan()).await,
            Err(Error::NoSuchColumn(_, "tier"))
        ));
    }

    // No ovn-northd runs, so no chassis ever has the change.
    it.options.wait = Some(Duration::from_millis(50));
    it.northbound = Northbound::new(it.options.clone());
    assert!(it.northbound.sync(it.planner.plan()).await.unwrap().lagging, "nor an earlier one");
    assert!(it.northbound.sync(&Default::default()).await.unwrap().lagging);
    it.northbound.sync(it.planner.plan()).await.unwrap();

    it.nbctl("set Address_Set tenantflow_state external_ids:tenantflow-format=2");
    let log = it.log();
    assert!(matches!(it.northbound.sync(&Default::default()).await, Err(Error::Format(_))));
    assert!(matches!(it.northbound.difference(&Default::default()).await, Err(Error::Format(_))));
    assert_eq!(it.log(), log);
}

#[tokio::test]
async fn a_port_that_cannot_be_made_holds_up_nothing_else() {
    let (mut it, mut settings) = (Database::new().await, Settings::default());
    it.nbctl("lsp-add pods blog_web_net1");
    let database = it.northbound.describe().await.unwrap();
    database.fit(&mut settings);
    let mut cluster = tenantflow_testkit::example::provider_network();
    let mut nameless = cluster.pods().find(|it| it.name == "edge").unwrap().clone();
    (nameless.name, nameless.addresses) = ("x\0y".to_owned(), Vec::new());
    cluster.insert(nameless);
    tenantflow_testkit::example::settle(&mut cluster);
    let planner = Planner::new(cluster, settings).unwrap();
    let errors = [planner.diagnostics(), planner.check_ports(&database.ports)].concat();
    for code in ["invalid-value", "port-conflict"] {
        assert!(errors.iter().any(|it| it.code == code && it.is_error()), "{errors:?}");
    }

    it.northbound.sync(planner.plan()).await.unwrap();
    assert_eq!(it.northbound.sync(planner.plan()).await.unwrap(), Applied::default());
    assert!(it.nbctl("lsp-get-ls shop_edge_net1").contains("tenantflow_network"));
    let theirs = it.nbctl("get Logical_Switch_Port blog_web_net1 _uuid");
    assert!(!it.nbctl("list Port_Group").contains(theirs.trim()));
}
