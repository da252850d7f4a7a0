//! Compares a plan with the replica, and gives the operations that make the database match the
//! plan.
//!
//! Our own rows are inserted, updated and deleted. Another owner's row only gains or loses
//! references to ours, and is never deleted with a row of ours that holds it. This module does no
//! I/O.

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
use crate::ovsdb::transaction::{insert, mutate, update};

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
        let Some(origin) = &self.origin else { return Ok(()) };
        write!(f, "  # {}", origin.replace(char::is_control, " "))
    }
}

#[derive(Default)]
pub(super) struct Difference {
    pub operations: Vec<Value>,
    pub edits: Vec<Edit>,
}

/// A column's name, and the value that it has when it is empty.
type Column = (&'static str, Datum);

/// What is to change in one row.
#[derive(Default)]
struct Patch {
    /// The columns that are written whole.
    values: Map<String, Value>,
    /// The members that sets gain and lose.
    mutations: Vec<Value>,
    /// Both, for [`Edit::columns`].
    shown: Vec<(&'static str, String)>,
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
                let id = stored.text("name").unwrap_or(uuid).to_owned();
                let key = Key { table: stored.table, id };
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
                    if plan.get(&key).is_some_and(|row| !row.is_foreign())
                        && !this.places.contains_key(&key) =>
                {
                    this.places.insert(key, uuid.clone());
                }
                (Some(_), _) => drop(this.stale.insert(uuid)),
                (None, Some(name)) => foreign.entry((stored.table, name)).or_default().push(uuid),
                (None, None) => {}
            }
        }
        for (&(_, name), uuids) in
            foreign.iter().filter(|((table, _), _)| *table == Table::SwitchPort)
        {
            this.ports.extend(uuids.first().map(|&uuid| (name, uuid.clone())));
        }
        for (key, row) in plan.rows() {
            let namesakes = foreign.get(&(key.table, key.id.as_str()));
            let place = match namesakes.map_or(&[][..], Vec::as_slice) {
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
    fn wanted<'r>(&self, key: &Key, row: &'r Row, (name, empty): &'r Column) -> Cow<'r, Datum> {
        let planned = row.get(name).unwrap_or(empty);
        Cow::Owned(match planned {
            Datum::Map(ids) if *name == "external_ids" => {
                let ours =
                    [(OWNER.into(), self.replica.owner.clone()), (ID.into(), key.id.clone())];
                Datum::Map(ids.clone().into_iter().chain(ours).collect())
            }
            &Datum::Rows(table, ref ids) => {
                let place = |id: &String| self.places.get(&Key { table, id: id.clone() }).cloned();
                Datum::Rows(table, ids.iter().filter_map(place).collect())
            }
            Datum::Ports(names) => {
                let found = match row.role() {
                    Some(Role::Unplanned(_)) => &self.switches.unplanned[..],
                    Some(Role::Exempt) => &self.switches.exempt[..],
                    Some(Role::OnSwitches) | None => &[],
                };
                let ports = self.resolve(names).chain(self.ports_leaving(key, row));
                Datum::Ports(ports.chain(found.iter().copied()).cloned().collect())
            }
            Datum::Integer(_)
            | Datum::Optional(_)
            | Datum::Boolean(_)
            | Datum::Text(_)
            | Datum::Set(_)
            | Datum::Map(_) => return Cow::Borrowed(planned),
        })
    }

    fn resolve(&self, ports: &BTreeSet<String>) -> impl Iterator<Item = &String> {
        ports.iter().filter_map(|name| self.ports.get(name.as_str()))
    }

    /// The integrator's ports that have left another group, and that this one
    /// [takes](Row::takes_ports_leaving).
    fn ports_leaving(&self, taker: &Key, row: &Row) -> Vec<&'a String> {
        let Some(id) = row.takes_ports_leaving() else { return Vec::new() };
        let group = Key { table: taker.table, id: id.to_owned() };
        let staying = match self.plan.get(&group).and_then(|row| row.get("ports")) {
            Some(Datum::Ports(names)) => BTreeSet::from_iter(self.resolve(names)),
            _ => BTreeSet::new(),
        };
        let stored = [&group, taker].map(|key| self.replica.rows.get(self.places.get(key)?));
        let members = stored.into_iter().flatten().flat_map(Stored::ports);
        members.filter(|port| !staying.contains(port) && !self.is_ours(port)).collect()
    }

    fn insert(&mut self, key: &Key, row: &Row, place: &str) -> Result<(), Error> {
        let mut patch = Patch::default();
        for column @ (name, empty) in key.table.columns() {
            let wanted = self.wanted(key, row, column);
            if *wanted != *empty {
                self.set(key, name, &wanted, &mut patch)?;
            }
        }
        let values = std::mem::take(&mut patch.values);
        self.result.operations.push(insert(key.table.name(), place, values.into()));
        self.record(Verb::Insert, key.clone(), origin(row), patch);
        Ok(())
    }

    fn update(&mut self, key: &Key, row: &Row, uuid: &str, stored: &Stored) -> Result<(), Error> {
        let mut patch = Patch::default();
        for (column @ (name, _), have) in key.table.columns().iter().zip(&stored.columns) {
            let wanted = self.wanted(key, row, column);
            let members = match (&*wanted, have) {
                _ if *wanted == *have => continue,
                // Other tables' sets are written whole, since some of them may never be empty.
                (Datum::Set(new), Datum::Set(old)) if key.table == Table::AddressSet => {
                    [old - new, new - old].map(Datum::Set)
                }
                (Datum::Ports(new), Datum::Ports(old)) => [old - new, new - old].map(Datum::Ports),
                (Datum::Rows(table, new), Datum::Rows(_, old)) => {
                    let gone = old.difference(new).filter(|place| self.is_ours(place));
                    [gone.cloned().collect(), new - old].map(|rows| Datum::Rows(*table, rows))
                }
                (wanted, _) => {
                    self.set(key, name, wanted, &mut patch)?;
                    continue;
                }
            };
            self.mutate(name, members, &mut patch);
        }
        self.apply(key.clone(), origin(row), uuid, patch);
        Ok(())
    }

    /// Another owner's row gains the references that the plan gives it, and loses those to our rows
    /// that go. Nothing else in it changes.
    fn link(&mut self, key: Key, row: Option<&Row>, uuid: &str, stored: &Stored) {
        let mut patch = Patch::default();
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
            self.mutate(column.0, [gone, come].map(|rows| Datum::Rows(*table, rows)), &mut patch);
        }
        self.apply(key, None, uuid, patch);
    }

    /// A row of ours that holds another owner's is only emptied, or that one would go with it.
    fn delete(&mut self, key: Key, uuid: &str, stored: &Stored) {
        let mut conditions = vec![at(uuid)];
        for ((name, _), have) in key.table.columns().iter().zip(&stored.columns) {
            let Datum::Rows(_, rows) = have else { continue };
            if !rows.iter().all(|place| self.is_ours(place)) {
                return self.link(key, None, uuid, stored);
            }
            // If a reference has been added since we read the row, the operation deletes nothing.
            conditions.push(json!([name, "==", wire::write(have)]));
        }
        let operation = json!({"op": "delete", "table": key.table.name(), "where": conditions});
        self.result.operations.push(operation);
        let origin = stored.external_id(Row::ORIGIN).map(str::to_owned);
        self.record(Verb::Delete, key, origin, Patch::default());
    }

    fn is_ours(&self, uuid: &str) -> bool {
        let owner = self.replica.rows.get(uuid).and_then(|row| row.external_id(OWNER));
        owner == Some(&self.replica.owner)
    }

    /// Writes a whole column.
    fn set(
        &self,
        key: &Key,
        name: &'static str,
        datum: &Datum,
        patch: &mut Patch,
    ) -> Result<(), Error> {
        if !self.replica.has_column(key.table, name) {
            return Err(Error::NoSuchColumn(key.clone(), name));
        }
        patch.values.insert(name.to_owned(), wire::write(datum));
        patch.shown.push((name, self.show(datum, "")));
        Ok(())
    }

    /// Changes some members of a set, which leaves alone those that someone else adds meanwhile.
    fn mutate(&self, column: &'static str, [gone, come]: [Datum; 2], patch: &mut Patch) {
        let mut shown = Vec::new();
        for (mutator, sign, members) in [("delete", "-", gone), ("insert", "+", come)] {
            if !wire::members(&members).is_some_and(BTreeSet::is_empty) {
                patch.mutations.push(json!([column, mutator, wire::write(&members)]));
                shown.push(self.show(&members, sign));
            }
        }
        patch.shown.extend((!shown.is_empty()).then(|| (column, shown.join(","))));
    }

    /// Adds the operations that patch an existing row, if anything in it changes.
    fn apply(&mut self, key: Key, origin: Option<String>, uuid: &str, mut patch: Patch) {
        if !patch.values.is_empty() {
            let values = std::mem::take(&mut patch.values).into();
            self.result.operations.push(update(key.table.name(), json!([at(uuid)]), values));
        }
        if !patch.mutations.is_empty() {
            let mutations = std::mem::take(&mut patch.mutations).into();
            self.result.operations.push(mutate(key.table.name(), json!([at(uuid)]), mutations));
        }
        if !patch.shown.is_empty() {
            self.record(Verb::Update, key, origin, patch);
        }
    }

    fn record(&mut self, verb: Verb, key: Key, origin: Option<String>, patch: Patch) {
        let mut columns = patch.shown;
        // These only repeat the key and the origin.
        let id = format!("{:?}", key.id);
        columns.retain(|(name, value)| *name != "external_ids" && *value != id);
        self.result.edits.push(Edit { verb, key, origin, columns });
    }

    fn show(&self, datum: &Datum, sign: &str) -> String {
        let name = |place: &String| match self.replica.rows.get(place) {
            Some(row) => row.external_id(ID).or(row.text("name")).unwrap_or(place).to_owned(),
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
            Datum::Integer(_) | Datum::Boolean(_) => return wire::write(datum).to_string(),
        };
        Vec::from_iter(members.iter().map(|member| format!("{sign}{member:?}"))).join(",")
    }
}

pub(super) fn at(uuid: &str) -> Value {
    json!(["_uuid", "==", wire::reference(uuid)])
}

fn origin(row: &Row) -> Option<String> {
    let Datum::Map(ids) = row.get("external_ids")? else { return None };
    ids.get(Row::ORIGIN).cloned()
}
