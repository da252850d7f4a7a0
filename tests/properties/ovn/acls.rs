//! Reads a plan as OVN does, from the text of its matches. `tests/ovs/ovn` has OVN itself do so.

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::net::IpAddr;

use tenantflow::compile::ovn::{Datum, Key, Plan, Role, Row, Table};
use tenantflow::model::evaluate::{Connection, Service};
use tenantflow::model::{Cidr, Side};

/// The first packet of a connection, at one of its ports.
pub struct Packet<'a> {
    pub plan: &'a Plan,
    pub connection: &'a Connection,
    pub side: Side,
    pub port: &'a str,
}

fn text<'a>(row: &'a Row, column: &str) -> &'a str {
    let Some(Datum::Text(text)) = row.get(column) else { panic!("{row:?} has no {column}") };
    text
}

fn integer(row: &Row, column: &str) -> i64 {
    let Some(Datum::Integer(integer)) = row.get(column) else { panic!("{row:?} has no {column}") };
    *integer
}

impl Packet<'_> {
    pub fn is_allowed(&self) -> bool {
        let direction = if self.side == Side::Egress { "from-lport" } else { "to-lport" };
        let acls = self.plan.rows().filter(|it| it.0.table == Table::Acl).map(|it| it.1);
        let matching = acls
            .filter(|acl| text(acl, "direction") == direction && self.matches(text(acl, "match")));
        let mut hits = Vec::from_iter(
            matching.map(|it| (integer(it, "tier"), -integer(it, "priority"), text(it, "action"))),
        );
        hits.sort_unstable();
        for tier in hits.chunk_by(|a, b| a.0 == b.0) {
            let first =
                BTreeSet::from_iter(tier.iter().filter(|it| it.1 == tier[0].1).map(|it| it.2));
            assert_eq!(first.len(), 1, "OVN may take any of {first:?}");
            if tier[0].2 != "pass" {
                return tier[0].2 != "drop";
            }
        }
        true
    }

    fn matches(&self, text: &str) -> bool {
        let spaced = ["(", ")", "{", "}"]
            .iter()
            .fold(text.replace(',', ""), |text, it| text.replace(it, &format!(" {it} ")));
        let mut tokens = spaced.split_whitespace().peekable();
        let holds = self.expression(&mut tokens);
        assert_eq!(tokens.next(), None, "in {text}");
        holds
    }

    fn expression<'t>(&self, tokens: &mut Peekable<impl Iterator<Item = &'t str>>) -> bool {
        let mut holds = self.term(tokens);
        let Some(&operator @ ("&&" | "||")) = tokens.peek() else { return holds };
        while tokens.next_if_eq(&operator).is_some() {
            let next = self.term(tokens);
            holds = if operator == "&&" { holds && next } else { holds || next };
        }
        holds
    }

    fn term<'t>(&self, tokens: &mut Peekable<impl Iterator<Item = &'t str>>) -> bool {
        let field = tokens.next().unwrap();
        if field == "(" {
            let holds = self.expression(tokens);
            assert_eq!(tokens.next(), Some(")"));
            return holds;
        }
        if tokens.next_if_eq(&"==").is_none() {
            return match field {
                "ip" | "ct.trk" | "ct.new" => true,
                "ip4" | "ip6" => self.connection.client.is_ipv4() == (field == "ip4"),
                "0" | "ip.first_frag" | "ip.later_frag" => false,
                "tcp" | "udp" | "sctp" => {
                    matches!(self.connection.service, Service::Port(it, _) if it.name() == field)
                }
                _ => panic!("unknown predicate {field}"),
            };
        }
        let values = match tokens.next().unwrap() {
            "{" => Vec::from_iter(tokens.take_while(|&it| it != "}")),
            only => vec![only],
        };
        values.iter().any(|value| self.equals(field, value))
    }

    fn equals(&self, field: &str, value: &str) -> bool {
        let Connection { client, server, service, .. } = *self.connection;
        let row = |table| self.plan.get(&Key { table, id: value[1..].to_owned() }).unwrap();
        let members = |table, column| match row(table).get(column) {
            Some(Datum::Set(members) | Datum::Ports(members)) => members,
            _ => panic!("{value} has no {column}"),
        };
        match field.split_once('.') {
            None => {
                assert_eq!(field == "inport", self.side == Side::Egress);
                match row(Table::PortGroup).role() {
                    // The port is a planned pod's.
                    Some(role) => *role == Role::Exempt,
                    None => members(Table::PortGroup, "ports").contains(self.port),
                }
            }
            Some((ip @ ("ip4" | "ip6"), end)) => {
                members(Table::AddressSet, "addresses").iter().any(|it| {
                    let prefix =
                        it.parse().unwrap_or_else(|_| Cidr::from(it.parse::<IpAddr>().unwrap()));
                    assert_eq!(prefix.first().is_ipv4(), ip == "ip4");
                    prefix.contains(if end == "src" { client } else { server })
                })
            }
            Some((protocol, "dst")) => {
                let hex = |it: &str| u16::from_str_radix(&it[2..], 16).unwrap();
                let (value, mask) = value
                    .split_once('/')
                    .map_or_else(|| (value.parse().unwrap(), !0), |(a, b)| (hex(a), hex(b)));
                matches!(service, Service::Port(it, port) if it.name() == protocol && port & mask == value)
            }
            Some(("flags", "loopback")) => self.connection.is_hairpin,
            Some(("ct_mark" | "ct_label", _) | ("ip", "later_frag")) => value == "0",
            // Only a segment in mid-stream is asked for these.
            Some(("tcp", "flags" | "src")) => false,
            _ => panic!("unknown field {field}"),
        }
    }
}
