//! A subscriber sees a span for each compile, update and pass, in the order in which they run.

use std::sync::{Arc, Mutex};

use tenantflow_cluster::{Cluster, Pod};
use tenantflow_compile::ovn::{Planner, Settings};
use tenantflow_compile::{Compiler, Config};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

#[derive(Default)]
struct SpanNames(Mutex<Vec<&'static str>>);

impl Subscriber for SpanNames {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.0.lock().unwrap().push(span.metadata().name());
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn both_targets_name_their_passes() {
    let names = Arc::new(SpanNames::default());
    let _guard = tracing::subscriber::set_default(names.clone());
    let take = || std::mem::take(&mut *names.0.lock().unwrap()).join(" ");

    let mut compiler = Compiler::new(Cluster::default(), Config::standalone("here", 1, 2)).unwrap();
    let early = "emit_provider lower_platform lower_namespaces activate_rules encode_tenants \
                 encode_selectors mark_addresses emit_ports emit_lookups";
    assert_eq!(take(), format!("compile {early} emit_meters emit_zones emit_rules emit_fixed"));

    // A remote pod changes no meter and no zone.
    let _ = compiler.apply([Pod::new("shop", "web").running("there", [[10, 0, 0, 5].into()])]);
    assert_eq!(take(), format!("update {early} emit_rules emit_fixed"));

    Planner::new(Cluster::default(), Settings::default()).unwrap();
    let first = "lower_platform lower_namespaces index_cluster name_ports";
    let side = "order_rules add_hairpins assign_priorities";
    let rest = "add_guards exempt_nodes close_new_ports add_midstream add_provider add_acls";
    assert_eq!(take(), format!("plan {first} {side} {side} {rest} index_members"));
}
