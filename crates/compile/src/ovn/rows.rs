//! Gathers a plan's rows, and names them. A row's name is a digest of what it means, so it stays
//! the same while other rows come and go, and two meanings never share a name.

use std::fmt::Display;

use foldhash::HashMap;
use tenantflow_cluster::{Cidr, Diagnostic, Family, Side};

use super::expression::{Match, Name};
use super::members::Uses;
use super::ports::Ports;
use super::{Datum, Key, Member, Plan, Role, Row, Settings, Table};
use crate::util::digest::Digest;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Verdict {
    Allow,
    /// Like `Allow`, but it leaves conntrack off on a switch that has it off.
    AllowUntracked,
    Drop,
    Reject,
    Pass,
}

impl Verdict {
    pub fn denies(self) -> bool {
        match self {
            Self::Drop | Self::Reject => true,
            Self::Allow | Self::AllowUntracked | Self::Pass => false,
        }
    }
}

/// An ACL's tier and priority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Position {
    pub tier: u8,
    pub priority: u16,
}

/// How a rule's ACLs are logged.
pub(super) struct Log {
    pub name: String,
    /// Whose meter they have. Audits have their own, so that they displace no denial.
    pub payer: String,
}

pub(super) struct Acl<'a> {
    pub side: Side,
    pub position: Position,
    pub verdict: Verdict,
    pub origin: &'a str,
    pub log: Option<&'a Log>,
    /// What it writes into the connections that it allows, or 0.
    pub label: u32,
}

impl<'a> Acl<'a> {
    pub fn new(side: Side, position: Position, verdict: Verdict, origin: &'a str) -> Self {
        Self { side, position, verdict, origin, log: None, label: 0 }
    }
}

pub(super) struct Rows<'a> {
    pub settings: &'a Settings,
    pub ports: &'a Ports,
    /// What the plan leaves out, and why.
    pub diagnostics: Vec<Diagnostic>,
    pub plan: Plan,
    pub uses: Uses,
    /// What each name that is in use stands for.
    meanings: HashMap<Name, String>,
}

impl<'a> Rows<'a> {
    pub fn new(settings: &'a Settings, ports: &'a Ports, diagnostics: Vec<Diagnostic>) -> Self {
        Self {
            settings,
            ports,
            diagnostics,
            plan: Plan::default(),
            uses: Uses::default(),
            meanings: HashMap::default(),
        }
    }

    /// A name that stays the same as long as its meaning does, and that no other meaning has.
    pub fn name(&mut self, kind: &str, meaning: &str) -> Name {
        let mut digest = Digest::default().text(meaning);
        loop {
            let name =
                Name::new(&format!("{}_{kind}_{:016x}", self.settings.owner, digest.finish()));
            if self.meanings.entry(name.clone()).or_insert_with(|| meaning.to_owned()) == meaning {
                return name;
            }
            digest = digest.number(1);
        }
    }

    pub fn insert(&mut self, table: Table, id: impl Display, row: Row) -> Key {
        let key = Key { table, id: id.to_string() };
        self.plan.0.entry(key.clone()).or_insert(row);
        key
    }

    pub fn named(&mut self, table: Table, name: impl Display, row: Row) -> Key {
        self.insert(table, &name, row.text("name", &name))
    }

    pub fn refer(&mut self, parent: &Key, child: Key) {
        self.row(parent).refer(parent.table, child);
    }

    fn row(&mut self, key: &Key) -> &mut Row {
        self.plan.0.get_mut(key).expect("a key comes from adding its row")
    }

    /// Adds a row that has no name. Of two that `meaning` does not tell apart, the first stays.
    pub fn child(&mut self, parent: &Key, table: Table, meaning: impl Display, row: Row) {
        let id = self.name("row", &format!("{parent} {meaning}"));
        let key = self.insert(table, id, row);
        self.refer(parent, key);
    }

    pub fn group(&mut self, meaning: &str, ports: impl IntoIterator<Item: Into<String>>) -> Name {
        let name = self.name("ports", meaning);
        if self.plan.get(&Self::key_of(&name)).is_none() {
            let ports = Datum::Ports(ports.into_iter().map(Into::into).collect());
            self.named(Table::PortGroup, &name, Row::new(meaning).with("ports", ports));
        }
        name
    }

    /// Adds a port group whose members the backend finds.
    pub fn group_in_role(&mut self, meaning: &str, role: Role) -> Name {
        let name = self.name("ports", meaning);
        self.named(Table::PortGroup, &name, Row::new(meaning).in_role(role));
        name
    }

    pub fn key_of(group: &Name) -> Key {
        Key { table: Table::PortGroup, id: group.to_string() }
    }

    pub fn key_of_addresses(sets: &Name, family: Family) -> Key {
        Key { table: Table::AddressSet, id: sets.id_of_family(family) }
    }

    /// Adds ports to a group, which may have some already.
    pub fn extend_group(
        &mut self,
        meaning: &str,
        ports: impl IntoIterator<Item: Into<String>>,
    ) -> Name {
        let name = self.group(meaning, [""; 0]);
        let row = self.row(&Self::key_of(&name));
        ports.into_iter().for_each(|port| row.mutate(&Member::Port(port.into()), true));
        name
    }

    /// See [`Row::takes_ports_leaving`].
    pub fn catch_leaving_ports(&mut self, group: &Name, catcher: &Name) {
        self.row(&Self::key_of(catcher)).take_ports_leaving(group);
    }

    /// Adds an address set for each family.
    pub fn addresses(&mut self, meaning: &str, prefixes: &[Cidr]) -> Name {
        let name = self.name("addresses", meaning);
        for family in Family::ALL {
            let addresses = prefixes
                .iter()
                .copied()
                .filter(|prefix| prefix.family() == family)
                .map(prefix_text);
            let row = Row::new(meaning).set("addresses", addresses);
            self.named(Table::AddressSet, name.id_of_family(family), row);
        }
        name
    }

    /// Adds an ACL for the ports of a group.
    pub fn acl(&mut self, group: &Name, acl: &Acl, tests: impl IntoIterator<Item = Match>) {
        let matching = tests.into_iter().fold(Match::Group(acl.side, group.clone()), Match::and);
        let parent = Self::key_of(group);
        if acl.verdict != Verdict::Reject {
            return self.acl_on(&parent, acl, &matching);
        }
        // OVN would answer from the multicast address.
        self.acl_on(&parent, acl, &matching.clone().and(Match::Multicast(false)));
        self.acl_on(
            &parent,
            &Acl { verdict: Verdict::Drop, ..*acl },
            &matching.and(Match::Multicast(true)),
        );
    }

    pub fn acl_on(&mut self, parent: &Key, acl: &Acl, matching: &Match) {
        self.add_acl(parent, acl, matching, Row::new(acl.origin));
    }

    /// Adds an ACL for all ports of the integrator's switches. A group holds it too, since the
    /// database deletes an ACL that nothing refers to.
    pub fn acl_on_switches(&mut self, group: &Name, acl: &Acl, matching: &Match) {
        let row = Row::new(acl.origin).in_role(Role::OnSwitches);
        self.add_acl(&Self::key_of(group), acl, matching, row);
    }

    fn add_acl(&mut self, parent: &Key, acl: &Acl, matching: &Match, mut row: Row) {
        let &Acl { side, position, verdict, log, label, .. } = acl;
        let action = match verdict {
            Verdict::Allow => "allow-related",
            Verdict::AllowUntracked => "allow",
            Verdict::Drop => "drop",
            Verdict::Reject => "reject",
            Verdict::Pass => "pass",
        };
        let matching = matching.to_string();
        row = row.integer("tier", position.tier).integer("priority", position.priority);
        row = row.text("match", &matching).text("action", action).integer("label", label);
        row = match side {
            // Policy judges real addresses, so a Service's must be translated first.
            Side::Egress => {
                row.text("direction", "from-lport").map("options", [("apply-after-lb", "true")])
            }
            Side::Ingress => row.text("direction", "to-lport"),
        };
        if let Some((Log { name, payer }, rate)) = log.zip(self.settings.log_rate) {
            let meter = self.meter(payer, rate);
            row = row.with("log", Datum::Boolean(true)).set("name", [name]).set("meter", [meter]);
        }
        // ACLs come in their order of evaluation, so one that repeats another would never match.
        self.child(parent, Table::Acl, format_args!("{} {action} {matching}", position.tier), row);
    }

    fn meter(&mut self, payer: &str, rate: u32) -> Name {
        let name = self.name("log", payer);
        let origin = format!("the log of {payer}");
        let meter = self.named(Table::Meter, &name, Row::new(&origin).text("unit", "pktps"));
        let band = Row::new(origin).text("action", "drop").integer("rate", rate);
        self.child(&meter, Table::MeterBand, "", band.integer("burst_size", rate));
        name
    }
}

/// A prefix as an address set has it.
pub(super) fn prefix_text(prefix: Cidr) -> String {
    let is_host = prefix.length() == prefix.family().bits();
    if is_host { prefix.first().to_string() } else { prefix.to_string() }
}
