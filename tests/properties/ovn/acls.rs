//! This module evaluates a plan as OVN does, from the text of its matches. It panics on a match
//! that it does not know. `tests/ovs/ovn` has the real OVN do the same.

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::net::IpAddr;

use tenantflow::compile::ovn::{Datum, Key, Plan, Role, Row, Table};
use tenantflow::model::evaluate::{Connection, Service};
use tenantflow::model::{Cidr, Icmp, Side};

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
        let acls = self.plan.rows().filter(|(key, _)| key.table == Table::Acl).map(|(_, row)| row);
        let matching = acls
            .filter(|acl| text(acl, "direction") == direction && self.matches(text(acl, "match")));
        let rank = |acl| (integer(acl, "tier"), -integer(acl, "priority"), text(acl, "action"));
        let mut hits = Vec::from_iter(matching.map(rank));
        hits.sort_unstable();
        for tier in hits.chunk_by(|(tier, ..), (next, ..)| tier == next) {
            let (_, best, action) = tier[0];
            let ties = tier.iter().filter(|&&(_, priority, _)| priority == best);
            let actions = BTreeSet::from_iter(ties.map(|&(.., action)| action));
            assert_eq!(actions.len(), 1, "OVN may take any of {actions:?}");
            if action != "pass" {
                return !["drop", "reject"].contains(&action);
            }
        }
        true
    }

    fn matches(&self, text: &str) -> bool {
        let spaced = ["(", ")", "{", "}"].iter().fold(text.replace(',', ""), |text, bracket| {
            text.replace(bracket, &format!(" {bracket} "))
        });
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
                "icmp4" | "icmp6" => self.icmp(field).is_some(),
                "tcp" | "udp" | "sctp" => {
                    matches!(self.connection.service, Service::Port(protocol, _) if protocol.name() == field)
                }
                _ => panic!("unknown predicate {field}"),
            };
        }
        let values = match tokens.next().unwrap() {
            "{" => Vec::from_iter(tokens.take_while(|&token| token != "}")),
            only => vec![only],
        };
        values.iter().any(|value| self.equals(field, value))
    }

    /// The request, if the connection is of this version of ICMP.
    fn icmp(&self, name: &str) -> Option<Icmp> {
        let Service::Icmp(request) = self.connection.service else { return None };
        (self.connection.client.is_ipv4() == (name == "icmp4")).then_some(request)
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
                members(Table::AddressSet, "addresses").iter().any(|member| {
                    let prefix = member
                        .parse()
                        .unwrap_or_else(|_| Cidr::from(member.parse::<IpAddr>().unwrap()));
                    assert_eq!(prefix.first().is_ipv4(), ip == "ip4");
                    prefix.contains(if end == "src" { client } else { server })
                })
            }
            Some((protocol, "dst")) => {
                let hex = |digits: &str| u16::from_str_radix(&digits[2..], 16).unwrap();
                let (value, mask) = value.split_once('/').map_or_else(
                    || (value.parse().unwrap(), !0),
                    |(value, mask)| (hex(value), hex(mask)),
                );
                matches!(service, Service::Port(own, port) if own.name() == protocol && port & mask == value)
            }
            Some((icmp @ ("icmp4" | "icmp6"), part)) => self.icmp(icmp).is_some_and(|request| {
                value.parse() == Ok(if part == "type" { request.r#type } else { request.code })
            }),
            Some(("eth", "mcast")) => value == "0",
            Some(("flags", "loopback")) => self.connection.is_hairpin,
            Some(("ct_mark" | "ct_label", _) | ("ip", "later_frag")) => value == "0",
            // Only a segment in mid-stream is asked for these.
            Some(("tcp", "flags" | "src")) => false,
            _ => panic!("unknown field {field}"),
        }
    }
}
