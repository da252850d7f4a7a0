//! A rule's cookie lasts, so that counters and logs do.

use std::collections::BTreeMap;

use tenantflow::compile::Compiler;
use tenantflow::model::{ClusterRule, NetworkPolicy, Selector, Side};

use crate::{admin, compile, deny, shop};

fn cookies(compiler: &Compiler) -> BTreeMap<String, u64> {
    let named = compiler.flows().iter().filter_map(|flow| {
        compiler.rule(flow.cookie()).map(|origin| (origin.to_string(), flow.cookie()))
    });
    named.collect()
}

fn named(name: &str, port: u16) -> ClusterRule {
    let mut rule = deny(port);
    rule.name = Some(name.to_owned());
    rule
}

/// Users keep these numbers in logs, and nodes of different versions must agree on them.
#[test]
fn cookies_are_the_same_in_every_release() {
    let mut cluster = shop();
    cluster.insert(admin("guard", 10, [named("ssh", 22), deny(23)]));
    cluster
        .insert(NetworkPolicy::new("shop", "closed", Selector::all()).isolating(Side::Egress, []));
    let found = Vec::from_iter(cookies(&compile(cluster)).into_values());
    let pinned = [0x7466_0000_0db3_57ef, 0x7466_0000_32a3_47aa, 0x7466_0000_1afc_7251];
    assert_eq!(found, pinned, "{found:#x?}");
}

#[test]
fn a_rule_keeps_its_cookie_when_it_moves_or_is_named_and_edited() {
    let mut compiler = compile(shop());
    let mut after = |priority, rules: Vec<ClusterRule>| {
        assert_eq!(compiler.apply([admin("guard", priority, rules)]).refused, []);
        Vec::from_iter(cookies(&compiler).into_values())
    };
    let first = after(10, vec![named("ssh", 22), deny(23)]);
    let second = after(20, vec![deny(21), named("ssh", 2222), deny(23)]);
    assert_eq!((first.len(), &second[1..]), (2, &first[..]));
    assert!(!first.contains(&second[0]));
}

#[test]
fn twin_rules_have_a_cookie_each() {
    let mut cluster = shop();
    cluster.insert(admin("guard", 10, [deny(22), deny(22), named("x", 1), named("x", 2)]));
    let mut found = Vec::from_iter(cookies(&compile(cluster)).into_values());
    found.sort_unstable();
    found.dedup();
    assert_eq!(found.len(), 4);
}
