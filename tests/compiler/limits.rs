//! What the compiler refuses, and that a refusal costs nothing else.

use tenantflow::compile::flow::Register;
use tenantflow::compile::{Change, CompileError, Compiler, Config, Layout};
use tenantflow::model::{
    Attachment, Cluster, Mac, Object, Pod, SwitchPort, TenancyType, TenantDefinition,
};
use tenantflow_testkit::generate;

use crate::{NODE, admin, compile, config, deny, shop};

fn definition(index: usize) -> TenantDefinition {
    TenantDefinition::new(format!("by-{index}"), [format!("key-{index}")])
        .with_type(TenancyType::Hard)
}

fn with_definitions(count: usize) -> Cluster {
    let mut cluster = shop();
    cluster.extend((0..count).map(definition));
    cluster
}

#[test]
fn tenant_comparisons_are_limited_by_the_registers() {
    for (registers, most) in [(6, 2), (7, 4), (9, 6), (11, 8), (16, 8)] {
        let mut layout = Layout::default();
        layout.owned = Register::ALL[..registers].iter().copied().collect();
        layout.borrowed.clear();
        let compile =
            |count| Compiler::new(with_definitions(count), Config::stage(NODE, layout.clone()));
        assert!(compile(most).is_ok(), "{registers} registers");
        let error = compile(most + 1).unwrap_err().to_string();
        let expected = format!("tenant comparisons: {}, where the limit is {most} ", most + 1);
        assert!(error.contains(&expected), "{registers} registers: {error}");
    }
}

#[test]
fn the_default_definition_counts_before_any_tenant_uses_it() {
    for (others, fits) in [(7, true), (8, false)] {
        let mut cluster = with_definitions(others);
        cluster.insert(TenantDefinition::new("default", ["team"]));
        assert_eq!(Compiler::new(cluster, config()).is_ok(), fits);
    }
}

#[test]
fn a_change_past_a_limit_is_refused_and_the_rest_of_its_batch_is_made() {
    let mut compiler = compile(with_definitions(8));
    let mut table = compiler.flows().clone();
    let pod = Pod::new("shop", "db").running("node-1", [[10, 0, 1, 5].into()]);
    let guard = admin("guard", 1, [deny(22)]);
    let update =
        compiler.apply([Change::from(pod.clone()), definition(8).into(), guard.clone().into()]);

    let [refusal] = &update.refused[..] else { panic!("{:?}", update.refused) };
    assert_eq!(refusal.object, Some(Object::from(definition(8)).key()));
    assert!(refusal.message.contains("too many tenant comparisons: 9"), "{refusal}");
    let mut expected = with_definitions(8);
    expected.extend([Object::from(pod), guard.into()]);
    table.apply(&update.delta);
    assert!(&table == compile(expected).flows() && &table == compiler.flows());
}

#[test]
fn ordered_rules_are_limited_by_the_tables() {
    let mut cluster = shop();
    for priority in 0..656 {
        cluster.insert(admin(&format!("p{priority}"), priority, (1..=100).map(deny)));
    }
    let mut layout = Layout::default();
    layout.tables = (11..).take(Layout::MIN_TABLES).collect();
    let error = Compiler::new(cluster, Config::stage(NODE, layout)).unwrap_err().to_string();
    assert!(error.contains("one tier: 65600, where the limit is 65535"), "{error}");
}

#[test]
fn an_unreadable_version_does_not_replace_a_readable_one() {
    let mut compiler = compile(shop());
    let mut policy = admin("guard", 1, [deny(22)]);
    assert_eq!(compiler.apply([policy.clone()]).refused, []);
    policy.unreadable = true;
    let update = compiler.apply([policy]);
    assert_eq!((update.delta.len(), update.refused.len()), (0, 1));
}

#[test]
fn two_pods_cannot_have_one_port() {
    let mut compiler = compile(shop());
    let taken = compiler.cluster().attachments().next().unwrap().port.unwrap().ofport;
    let mut attachment = Attachment::new("shop", "db");
    attachment.port = Some(SwitchPort { ofport: taken, mac: Mac([0x0a, 0x58, 0, 1, 0, 0]) });
    let pod = Pod::new("shop", "db").running(NODE, [[10, 0, 0, 6].into()]);
    assert_eq!(compiler.apply([Change::from(pod), attachment.into()]).refused, []);
    assert!(compiler.diagnostics().iter().any(|found| found.code == "port-conflict"));
    let sender = format!("in_port={taken},");
    assert!(!compiler.dump().to_string().contains(&sender), "the port may still send");
}

#[test]
fn a_layout_that_cannot_work_says_why() {
    for (layout, cause) in [
        (r#"{"tables": ["11-20"]}"#, "needs 19 tables, and has 10"),
        (r#"{"entry": 12}"#, "table 12 is an entry and has another use too"),
        (r#"{"accept": 12}"#, "table 12 is an exit"),
        (r#"{"accept": 254}"#, "table 254 is over 253"),
        (r#"{"owned": ["reg1"]}"#, "needs 2 registers of its own"),
        (r#"{"owned": ["xreg0"], "borrowed": ["reg5"]}"#, "it owns 2 and can borrow 1"),
        (r#"{"cookie": "0x1/0xff"}"#, "low 32 bits clear"),
        (r#"{"zone": "reg0[0..15]"}"#, "reads reg0, so the stage cannot own it"),
        (r#"{"deny": 60}"#, "is for the stage alone"),
    ] {
        let mut config = config();
        config.layout = serde_json::from_str(layout).unwrap();
        let Err(CompileError::Layout(error)) = Compiler::new(shop(), config) else {
            panic!("{layout} is taken");
        };
        assert!(error.contains(cause), "{layout}: {error}");
    }
}

#[test]
fn a_layout_reads_back_as_it_was_written() {
    for seed in 0..200 {
        let mut layout = generate::config(&mut generate::Random::seeded(seed)).layout;
        layout.provider = (seed % 2 == 0).then(Default::default);
        let text = serde_json::to_string(&layout).unwrap();
        assert_eq!(serde_json::from_str::<Layout>(&text).unwrap(), layout, "{text}");
    }
}
