//! The operations that make a database's rows those of a plan. This does no I/O.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fmt;

use serde_json::{Map, Value, json};
use tenantflow_compile::ovn::{Datum, Key, Plan, Role, Row, Table};

use super::Error;
use super::replica::{ID, OWNER, Replica, Stored};
use super::state::STATE;
use super::switches::Switches;
use super::wire::{self, NEW};
use crate::Applied;

/// What happens to a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Verb {
    Insert,
    Update,
    Delete,
}

/// A change to one row. It displays on one line.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edit {
    /// What happens.
    pub verb: Verb,
    /// The row.
    pub key: Key,
    /// The rule or object that it comes from, if it is ours.
    pub origin: Option<String>,
    /// Each column's new value for people to read. A set's members have `+` or `-` before them.
    pub columns: Vec<(&'static str, String)>,
}

impl From<&[Edit]> for Applied {
    fn from(edits: &[Edit]) -> Self {
        let deleted = edits.iter().filter(|edit| edit.verb == Verb::Delete).count();
        Self::new(edits.len() - deleted, deleted)
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = match self.verb {
            Verb::Insert => '+',
            Verb::Update => '~',
            Verb::Delete => '-',
        };
        write!(f, "{sign}{}", self.key)?;
        self.columns.iter().try_for_each(|(column, value)| write!(f, " {column}={value}"))?;
        self.origin
            .iter()
            .try_for_each(|origin| write!(f, "  # {}", origin.replace(char::is_control, " ")))
    }
}

#[derive(Default)]
pub(super) struct Difference {
    pub operations: Vec<Value>,
    pub edits: Vec<Edit>,
}

struct Comparison<'a> {
    plan: &'a Plan,
    replica: &'a Replica,
    /// Where each row of the plan is: its UUID, or its name in the transaction.
    places: HashMap<Key, String>,
    /// The same for all logical switch ports, by name.
    ports: HashMap<&'a str, String>,
    /// The id or name of each row that the transaction inserts.
    inserted: HashMap<String, &'a str>,
    /// The UUIDs of our rows that the plan does not have.
    stale: BTreeSet<&'a str>,
    switches: Switches<'a>,
    /// Where the ACLs are that belong on those switches.
    switch_acls: BTreeSet<String>,
    result: Difference,
}

pub(super) fn compare(plan: &Plan, replica: &Replica) -> Result<Difference, Error> {
    let mut this = Comparison::new(plan, replica)?;
    for (key, row) in plan.rows() {
        let Some(place) = this.places.get(key).cloned() else { continue };
        match replica.rows.get(&place) {
            None => this.insert(key, row, &place)?,
            Some(stored) if !row.is_foreign() => this.update(key, row, &place, stored)?,
            Some(_) => {}
        }
    }
    for (uuid, stored) in &replica.rows {
        match replica.key(stored) {
            Some(key) if this.stale.contains(uuid.as_str()) => this.delete(key, uuid, stored),
            Some(_) => {}
            None => {
                let key =
                    Key { table: stored.table, id: stored.text("name").unwrap_or(uuid).to_owned() };
                let row = plan.get(&key).filter(|_| this.places.get(&key) == Some(uuid));
                this.link(key, row, uuid, stored);
            }
        }
    }
    Ok(this.result)
}

impl<'a> Comparison<'a> {
    fn new(plan: &'a Plan, replica: &'a Replica) -> Result<Self, Error> {
        let (places, ports, inserted, stale, switch_acls, result) = Default::default();
        let switches = Switches::new(plan, replica);
        let mut this =
            Self { plan, replica, places, ports, inserted, stale, switches, switch_acls, result };
        let mut foreign = HashMap::<_, Vec<_>>::new();
        for (uuid, stored) in &replica.rows {
            match (replica.key(stored), stored.text("name")) {
                (Some(key), _) if key.table == Table::AddressSet && key.id == STATE => {}
                (Some(key), _)
                    if plan.get(&key).is_some_and(|it| !it.is_foreign())
                        && !this.places.contains_key(&key) =>
                {
                    this.places.insert(key, uuid.clone());
                }
                (Some(_), _) => drop(this.stale.insert(uuid)),
                (None, Some(name)) => foreign.entry((stored.table, name)).or_default().push(uuid),
                (None, None) => {}
            }
        }
        for (&(_, name), uuids) in foreign.iter().filter(|it| it.0.0 == Table::SwitchPort) {
            this.ports.extend(uuids.first().map(|&uuid| (name, uuid.clone())));
        }
        for (key, row) in plan.rows() {
            let place = match foreign
                .get(&(key.table, key.id.as_str()))
                .map_or(&[][..], Vec::as_slice)
            {
                [only] if row.is_foreign() => (*only).clone(),
                all if row.is_foreign() => return Err(Error::NoSuchRow(key.clone(), all.len())),
                [] => this.places.get(key).cloned().unwrap_or_else(|| {
                    let place = format!("{NEW}{}", this.inserted.len());
                    this.inserted.insert(place.clone(), &key.id);
                    place
                }),
                // Tenants choose these names, so one must not hold up everybody's policy.
                _ if key.table == Table::SwitchPort && row.get("type").is_none() => {
                    tracing::warn!(%key, "another owner has this port, so its pod is not attached");
                    this.ports.remove(key.id.as_str());
                    continue;
                }
                _ => return Err(Error::Taken(key.clone())),
            };
            if key.table == Table::SwitchPort {
                this.ports.insert(&key.id, place.clone());
            }
            if row.role() == Some(&Role::OnSwitches) {
                this.switch_acls.insert(place.clone());
            }
            this.places.insert(key.clone(), place);
        }
        Ok(this)
    }

    /// A column as the database is to have it.
    fn wanted<'r>(
        &self,
        key: &Key,
        row: &'r Row,
        (column, empty): &'r (&str, Datum),
    ) -> Cow<'r, Datum> {
        Cow::Owned(match row.get(column).unwrap_or(empty) {
            Datum::Map(ids) if *column == "external_ids" => {
                let ours = [(OWNER, &self.replica.owner), (ID, &key.id)];
                Datum::Map(
                    ids.clone()
                        .into_iter()
                        .chain(ours.map(|it| (it.0.to_owned(), it.1.clone())))
                        .collect(),
                )
            }
            &Datum::Rows(table, ref ids) => {
                let places =
                    ids.iter().filter_map(|id| self.places.get(&Key { table, id: id.clone() }));
                Datum::Rows(table, places.cloned().collect())
            }
            Datum::Ports(names) => {
                let found = match row.role() {
                    Some(Role::Unplanned(_)) => &self.switches.unplanned[..],
                    Some(Role::Exempt) => &self.switches.exempt[..],
                    _ => &[],
                };
                let ports = self.resolve(names).chain(self.orphans(key, row));
                Datum::Ports(ports.chain(found.iter().copied()).cloned().collect())
            }
            plain => return Cow::Borrowed(plain),
        })
    }

    fn resolve(&self, ports: &BTreeSet<String>) -> impl Iterator<Item = &String> {
        ports.iter().filter_map(|name| self.ports.get(name.as_str()))
    }

    /// The ports that a group has as [heir](Row::takes_ports_leaving) to another.
    fn orphans(&self, heir: &Key, row: &Row) -> Vec<&'a String> {
        let Some(id) = row.takes_ports_leaving() else { return Vec::new() };
        let group = Key { table: heir.table, id: id.to_owned() };
        let staying = match self.plan.get(&group).and_then(|it| it.get("ports")) {
            Some(Datum::Ports(names)) => BTreeSet::from_iter(self.resolve(names)),
            _ => BTreeSet::new(),
        };
        let stored = [&group, heir].map(|key| self.replica.rows.get(self.places.get(key)?));
        let members = stored.into_iter().flatten().flat_map(Stored::ports);
        members.filter(|it| !staying.contains(it) && !self.is_ours(it)).collect()
    }

    fn value(
        &self,
        key: &Key,
        column: &'static str,
        datum: &Datum,
    ) -> Result<(String, Value), Error> {
        match self.replica.has_column(key.table, column) {
            true => Ok((column.to_owned(), wire::write(datum))),
            false => Err(Error::NoSuchColumn(key.clone(), column)),
        }
    }

    fn insert(&mut self, key: &Key, row: &Row, place: &str) -> Result<(), Error> {
        let (mut values, mut shown) = (Map::new(), Vec::new());
        for column @ (name, empty) in key.table.columns() {
            let wanted = self.wanted(key, row, column);
            if *wanted != *empty {
                values.extend([self.value(key, name, &wanted)?]);
                shown.push((*name, self.show(&wanted, "")));
            }
        }
        let operation =
            json!({"op": "insert", "table": key.table.name(), "uuid-name": place, "row": values});
        self.result.operations.push(operation);
        self.record(Verb::Insert, key.clone(), origin(row), shown);
        Ok(())
    }

    fn update(&mut self, key: &Key, row: &Row, uuid: &str, stored: &Stored) -> Result<(), Error> {
        let (mut values, mut mutations, mut shown) = (Map::new(), Vec::new(), Vec::new());
        for (column @ (name, _), have) in key.table.columns().iter().zip(&stored.columns) {
            let wanted = self.wanted(key, row, column);
            match (&*wanted, have) {
                _ if *wanted == *have => {}
                // A set of one may be a column that must have one.
                (Datum::Set(new), Datum::Set(old)) if key.table == Table::AddressSet => {
                    let [gone, come] = [old - new, new - old].map(Datum::Set);
                    shown.extend(self.mutate(name, gone, come, &mut mutations));
                }
                (Datum::Ports(new), Datum::Ports(old)) => {
                    let [gone, come] = [old - new, new - old].map(Datum::Ports);
                    shown.extend(self.mutate(name, gone, come, &mut mutations));
                }
                (Datum::Rows(table, new), Datum::Rows(_, old)) => {
                    let mut gone = old - new;
                    gone.retain(|it| self.is_ours(it));
                    let [gone, come] = [gone, new - old].map(|it| Datum::Rows(*table, it));
                    shown.extend(self.mutate(name, gone, come, &mut mutations));
                }
                (wanted, _) => {
                    values.extend([self.value(key, name, wanted)?]);
                    shown.push((*name, self.show(wanted, "")));
                }
            }
        }
        if !values.is_empty() {
            self.operate("update", key.table, uuid, ("row", values.into()));
        }
        self.finish_update(key.clone(), origin(row), uuid, mutations, shown);
        Ok(())
    }

    /// Another owner's row gains the references that the plan gives it, and loses those to our rows
    /// that go. Nothing else in it changes.
    fn link(&mut self, key: Key, row: Option<&Row>, uuid: &str, stored: &Stored) {
        let (mut mutations, mut shown) = (Vec::new(), Vec::new());
        for (column, have) in key.table.columns().iter().zip(&stored.columns) {
            let Datum::Rows(table, old) = have else { continue };
            let is_guarded = self.switches.for_pods.contains(uuid);
            let goes = |place: &&String| {
                self.stale.contains(place.as_str())
                    || !is_guarded && self.switch_acls.contains(*place)
            };
            let gone = old.iter().filter(goes).cloned().collect();
            let come = match row.map(|row| self.wanted(&key, row, column)).as_deref() {
                Some(Datum::Rows(_, new)) => new - old,
                _ if is_guarded && *table == Table::Acl => &self.switch_acls - old,
                _ => BTreeSet::new(),
            };
            let [gone, come] = [gone, come].map(|it| Datum::Rows(*table, it));
            shown.extend(self.mutate(column.0, gone, come, &mut mutations));
        }
        self.finish_update(key, None, uuid, mutations, shown);
    }

    /// A row of ours that holds another owner's is only emptied, or that one would go with it.
    fn delete(&mut self, key: Key, uuid: &str, stored: &Stored) {
        let columns = || key.table.columns().iter().zip(&stored.columns);
        let references = columns().filter_map(|((name, _), have)| match have {
            Datum::Rows(_, rows) => Some((name, have, rows)),
            _ => None,
        });
        if references.clone().flat_map(|it| it.2).all(|it| self.is_ours(it)) {
            // Should one have been added since, this deletes nothing.
            let unchanged =
                references.map(|(name, have, _)| json!([name, "==", wire::write(have)]));
            let conditions = Value::from_iter([at(uuid)].into_iter().chain(unchanged));
            self.result
                .operations
                .push(json!({"op": "delete", "table": key.table.name(), "where": conditions}));
            let origin = stored.external_id(Row::ORIGIN).map(str::to_owned);
            self.record(Verb::Delete, key, origin, Vec::new());
        } else {
            self.link(key, None, uuid, stored);
        }
    }

    fn is_ours(&self, uuid: &str) -> bool {
        self.replica
            .rows
            .get(uuid)
            .is_some_and(|it| it.external_id(OWNER) == Some(&self.replica.owner))
    }

    fn mutate(
        &self,
        column: &'static str,
        gone: Datum,
        come: Datum,
        mutations: &mut Vec<Value>,
    ) -> Option<(&'static str, String)> {
        let mut shown = Vec::new();
        for (mutator, sign, members) in [("delete", "-", gone), ("insert", "+", come)] {
            if !matches!(&members, Datum::Set(it) | Datum::Ports(it) | Datum::Rows(_, it) if it.is_empty())
            {
                mutations.push(json!([column, mutator, wire::write(&members)]));
                shown.push(self.show(&members, sign));
            }
        }
        (!shown.is_empty()).then(|| (column, shown.join(",")))
    }

    fn finish_update(
        &mut self,
        key: Key,
        origin: Option<String>,
        uuid: &str,
        mutations: Vec<Value>,
        shown: Vec<(&'static str, String)>,
    ) {
        if !mutations.is_empty() {
            self.operate("mutate", key.table, uuid, ("mutations", mutations.into()));
        }
        if !shown.is_empty() {
            self.record(Verb::Update, key, origin, shown);
        }
    }

    fn operate(&mut self, kind: &str, table: Table, uuid: &str, (member, value): (&str, Value)) {
        let operation =
            json!({"op": kind, "table": table.name(), "where": [at(uuid)], member: value});
        self.result.operations.push(operation);
    }

    fn record(
        &mut self,
        verb: Verb,
        key: Key,
        origin: Option<String>,
        mut columns: Vec<(&'static str, String)>,
    ) {
        // These only repeat the key and the origin.
        columns
            .retain(|(name, value)| *name != "external_ids" && *value != format!("{:?}", key.id));
        self.result.edits.push(Edit { verb, key, origin, columns });
    }

    fn show(&self, datum: &Datum, sign: &str) -> String {
        let name = |place: &String| match self.replica.rows.get(place) {
            Some(stored) => {
                stored.external_id(ID).or(stored.text("name")).unwrap_or(place).to_owned()
            }
            None => self.inserted.get(place).map_or(place.as_str(), |id| id).to_owned(),
        };
        let members: Vec<String> = match datum {
            Datum::Text(text) => return format!("{text:?}"),
            Datum::Optional(integer) => integer.iter().map(i64::to_string).collect(),
            Datum::Set(set) => set.iter().cloned().collect(),
            Datum::Map(map) => map.iter().map(|(key, value)| format!("{key}={value}")).collect(),
            Datum::Rows(_, rows) | Datum::Ports(rows) => {
                BTreeSet::from_iter(rows.iter().map(name)).into_iter().collect()
            }
            other => return wire::write(other).to_string(),
        };
        Vec::from_iter(members.iter().map(|it| format!("{sign}{it:?}"))).join(",")
    }
}

fn at(uuid: &str) -> Value {
    json!(["_uuid", "==", wire::reference(uuid)])
}

fn origin(row: &Row) -> Option<String> {
    let Datum::Map(ids) = row.get("external_ids")? else { return None };
    ids.get(Row::ORIGIN).cloned()
}
