//! Generates the lists of tables and bits in `docs/reference/pipeline.md`.

use std::{env, fs};

use super::control::{self, Bits};
use super::{Plan, Table};
use crate::Config;
use crate::ovs::encode::Pattern;
use crate::ovs::provider;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/pipeline.md");

fn span(first: u8, last: u8) -> String {
    if first == last { first.to_string() } else { format!("{first} to {last}") }
}

fn tables() -> String {
    let plan = Plan::new(&Config::standalone("node", 1, 2)).unwrap();
    let all =
        Vec::from_iter((0..=u8::MAX).filter_map(|number| Some((number, plan.table(number)?))));
    let rows = all.chunk_by(|(_, one), (_, next)| one.to_string() == next.to_string()).map(|run| {
        let ((first, table), last) = (run[0], run[run.len() - 1].0);
        format!("| {} | {table} | {} |\n", span(first, last), table.purpose())
    });
    rows.collect()
}

fn provider_tables() -> String {
    let all = [provider::Table::Ingress, provider::Table::Egress].into_iter();
    let all = all.chain(provider::Table::INNER.iter().copied());
    all.map(|table| format!("| {table:?} | {} |\n", Table::Provider(table).purpose())).collect()
}

/// They must fill a register, so that a bit that moves or comes is noticed.
fn bits(fields: &[(Bits, &str)]) -> String {
    let mut next = 0;
    let rows = String::from_iter(fields.iter().map(|&((offset, width), meaning)| {
        assert_eq!(std::mem::replace(&mut next, offset + width), offset, "{meaning}");
        format!("| {} | {meaning} |\n", span(offset, next - 1))
    }));
    assert_eq!(next, 32);
    rows
}

fn control_bits() -> String {
    let same = (control::same(0).0, control::COMPARISONS as u8);
    bits(&[
        (
            control::PORT,
            "The server's port, or one that no rule can tell from it. For ICMP, the type and code",
        ),
        (control::PROTOCOL, "The protocol: none, TCP, UDP or SCTP"),
        (same, "Whether both ends have the same tenant, for each comparison"),
        (control::DIRECTION, "The direction, if there is one for each side"),
        (control::AUDITED, "An audit rule would have decided this side"),
        (control::AUDIT_PASSED, "An audit rule would have passed out of Admin"),
        (control::PROVISIONAL, "The ingress direction is still to come, so do not commit"),
        (control::DRY_RUN, "The rule that logs only audits"),
        (control::ACCEPTED, "Accepted"),
    ])
}

fn identity_bits() -> String {
    let of = |pattern: Pattern| {
        (pattern.mask.0[0].trailing_zeros() as u8, pattern.mask.0[0].count_ones() as u8)
    };
    let flags = of(Pattern::HAIRPIN).0 + 1;
    let class = of(Pattern::class(0));
    let first = bits(&[
        (of(Pattern::LOCAL), "The address is a local pod's"),
        (of(Pattern::HOST), "It is this node's"),
        (of(Pattern::POD), "It is a pod's. This is set only while a selector needs it."),
        (of(Pattern::HAIRPIN), "In the client's identity: the packet is a hairpin"),
        ((flags, class.0 - flags), "Flags"),
        (class, "The class"),
    ]);
    first + "| 32 and up | Tenant ids, fields and more flags |\n"
}

#[test]
fn the_page_is_current() {
    let old = fs::read_to_string(PAGE).unwrap();
    let mut new = old.clone();
    for (heading, rows) in [
        ("| Table | Name | What it does |\n|---|---|---|\n", tables()),
        ("| Control bits | Hold |\n|---|---|\n", control_bits()),
        ("| Identity bits | Hold |\n|---|---|\n", identity_bits()),
        ("| Table | Does |\n|---|---|\n", provider_tables()),
    ] {
        let start = new.find(heading).expect(heading) + heading.len();
        let stale = new[start..].split_inclusive('\n').take_while(|line| line.starts_with('|'));
        new.replace_range(start..start + stale.map(str::len).sum::<usize>(), &rows);
    }
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(PAGE, new).unwrap();
    }
    assert!(old == new, "run `UPDATE_DOCS=1 cargo test -p tenantflow-compile manual`");
}
