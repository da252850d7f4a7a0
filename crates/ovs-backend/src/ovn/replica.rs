//! A copy of the northbound tables in which a plan has rows, and what a planner needs to know of
//! them.
//!
//! A monitor keeps the copy current, so comparing it with a plan costs no round trip. It holds
//! every owner's rows, and a row is ours only if its `external_ids` name our owner.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use tenantflow_cluster::Diagnostic;
use tenantflow_compile::ovn::{Datum, Key, Settings, Table};

use super::hazard::{DNS_RECORDS, Hazard};
use super::wire;
use crate::ovsdb::{RowChange, Update, datum};

/// The keys in `external_ids` that make a row ours.
pub(super) const OWNER: &str = "tenantflow-owner";
pub(super) const ID: &str = "tenantflow-id";
pub(super) const GLOBAL: &str = "NB_Global";

/// What a planner needs to know of a database.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Description {
    /// Whether its schema has ACL tiers, as from OVN 23.06 on.
    pub has_tiers: bool,
    /// A warning for each kind of option or row there that defeats policy.
    pub hazards: Vec<Diagnostic>,
    /// The names of the workloads' logical ports, other than ours.
    pub ports: BTreeSet<String>,
    drops_by_default: bool,
    /// Whether an ACL of the integrator's drops at priority 0 or 1.
    drops_at_lowest_priority: bool,
}

impl Description {
    /// Leaves the settings no tiers if the database has none, and keeps our ACLs off the
    /// integrator's switches if they would change what those drop.
    pub fn fit(&self, settings: &mut Settings) {
        if !self.has_tiers {
            settings.tiers = 0..=0;
        }
        // OVN drops by default only on a switch that has an ACL.
        if self.drops_by_default || settings.tiers.len() == 1 && self.drops_at_lowest_priority {
            settings.closes_new_ports = false;
        }
    }
}

/// A row of the database, whoever owns it.
pub(super) struct Stored {
    pub table: Table,
    /// In the order of [`Table::columns`].
    pub columns: Vec<Datum>,
    pub dns_records: Datum,
    pub hazard: Option<Hazard>,
}

impl Stored {
    pub fn get(&self, column: &str) -> Option<&Datum> {
        self.columns.get(self.table.columns().iter().position(|(name, _)| *name == column)?)
    }

    pub fn text(&self, column: &str) -> Option<&str> {
        if let Datum::Text(text) = self.get(column)? { Some(text) } else { None }
    }

    /// The strings or UUIDs in a column that is a set.
    pub fn members(&self, column: &str) -> impl Iterator<Item = &String> + Clone + use<'_> {
        self.get(column).and_then(wire::members).into_iter().flatten()
    }

    pub fn ports(&self) -> impl Iterator<Item = &String> + Clone {
        self.members("ports")
    }

    /// Whether a logical switch port is a VM's or a pod's, which have no type.
    pub fn is_workload(&self) -> bool {
        self.text("type") == Some("")
    }

    pub fn value(&self, column: &str, key: &str) -> Option<&str> {
        wire::value(self.get(column)?, key)
    }

    pub fn external_id(&self, key: &str) -> Option<&str> {
        self.value("external_ids", key)
    }
}

pub(super) struct Replica {
    pub owner: String,
    schema: Value,
    /// By UUID.
    pub rows: BTreeMap<String, Stored>,
    /// Those of `NB_Global`.
    pub options: Datum,
    /// Its `nb_cfg` and `hv_cfg`, once ovn-northd has made that row.
    progress: Option<[i64; 2]>,
    /// What has changed since someone last took this.
    pub changed: Changed,
}

/// The changes to a replica, as far as it takes to tell that they were a few of our own.
#[derive(Default)]
pub(super) struct Changed {
    /// The members that address sets have gained or lost, each with the UUID of its set.
    pub addresses: Vec<(String, String)>,
    /// The UUIDs of address sets whose `external_ids` have changed.
    pub external_ids: Vec<String>,
    /// Whether anything else has.
    pub other: bool,
}

impl Replica {
    pub fn new(owner: &str, schema: Value) -> Self {
        let (rows, progress, changed) = Default::default();
        Self {
            owner: owner.to_owned(),
            schema,
            rows,
            options: Datum::Map(BTreeMap::new()),
            progress,
            changed,
        }
    }

    pub fn has_column(&self, table: Table, column: &str) -> bool {
        self.schema["tables"][table.name()]["columns"].get(column).is_some()
    }

    /// What to monitor.
    pub fn requests(&self) -> Value {
        let mut requests = Map::from_iter(Table::ALL.iter().map(|&table| {
            let columns = table.columns().iter().map(|&(name, _)| name).chain([DNS_RECORDS]);
            let columns = columns.filter(|column| self.has_column(table, column));
            (table.name().to_owned(), json!({"columns": Vec::from_iter(columns)}))
        }));
        requests.insert(GLOBAL.to_owned(), json!({"columns": ["nb_cfg", "hv_cfg", "options"]}));
        requests.into()
    }

    /// Returns whether the update may bear on a plan.
    pub fn apply(&mut self, update: Update) -> bool {
        let mut bears = false;
        for row in update.rows {
            match Table::ALL.iter().find(|table| table.name() == row.table) {
                Some(&table) => {
                    self.note(table, &row);
                    self.apply_row(table, row);
                    bears = true;
                }
                None => bears |= self.apply_global(row),
            }
        }
        bears
    }

    fn note(&mut self, table: Table, row: &RowChange) {
        let columns = row.difference.as_ref().and_then(Value::as_object);
        let Some(columns) = columns.filter(|_| table == Table::AddressSet && !self.changed.other)
        else {
            self.changed.other = true;
            return;
        };
        for (column, difference) in columns {
            match column.as_str() {
                "addresses" => self
                    .changed
                    .addresses
                    .extend(datum::strings(difference).map(|text| (row.uuid.clone(), text))),
                "external_ids" => self.changed.external_ids.push(row.uuid.clone()),
                _ => self.changed.other = true,
            }
        }
    }

    fn apply_row(&mut self, table: Table, RowChange { uuid, new, difference, .. }: RowChange) {
        let mut stored = match (new, difference, self.rows.remove(&uuid)) {
            (Some(new), ..) => {
                let columns =
                    table.columns().iter().map(|(name, like)| wire::read(&new[name], like));
                let dns_records = wire::read(&new[DNS_RECORDS], &Datum::Ports(BTreeSet::new()));
                Stored { table, columns: columns.collect(), dns_records, hazard: None }
            }
            (None, Some(differences), Some(mut stored)) => {
                let columns =
                    table.columns().iter().map(|&(name, _)| name).zip(&mut stored.columns);
                for (name, datum) in columns.chain([(DNS_RECORDS, &mut stored.dns_records)]) {
                    let Some(difference) = differences.get(name) else { continue };
                    let most = &self.schema["tables"][table.name()]["columns"][name]["type"]["max"];
                    wire::patch(datum, difference, !most.is_null() && *most != 1);
                }
                stored
            }
            (None, ..) => return,
        };
        stored.hazard = Hazard::of_row(&stored, &self.schema);
        self.rows.insert(uuid, stored);
    }

    /// Returns whether the options have changed.
    fn apply_global(&mut self, row: RowChange) -> bool {
        if row.difference.is_none() {
            self.options = Datum::Map(BTreeMap::new());
            self.progress = row.new.is_some().then_some([0; 2]);
        }
        let columns = row.new.or(row.difference).unwrap_or_default();
        for (number, name) in self.progress.iter_mut().flatten().zip(["nb_cfg", "hv_cfg"]) {
            *number = columns[name].as_i64().unwrap_or(*number);
        }
        let options = columns.get("options");
        options.inspect(|options| wire::patch(&mut self.options, options, true));
        self.changed.other |= options.is_some();
        options.is_some()
    }

    /// A row's key, if it is ours.
    pub fn key(&self, row: &Stored) -> Option<Key> {
        let id = row.external_id(ID).unwrap_or_default();
        (row.external_id(OWNER)? == self.owner).then(|| Key { table: row.table, id: id.to_owned() })
    }

    /// The last change that was numbered, and the last that every chassis has.
    pub fn progress(&self) -> Option<[i64; 2]> {
        self.progress
    }

    /// The rows of a table that no tenantflow owns, with their UUIDs.
    pub fn integrators(&self, table: Table) -> impl Iterator<Item = (&String, &Stored)> {
        let unowned = self.rows.iter().filter(|(_, row)| row.external_id(OWNER).is_none());
        unowned.filter(move |(_, row)| row.table == table)
    }

    pub fn describe(&self) -> Description {
        let workloads = self.integrators(Table::SwitchPort).filter(|(_, port)| port.is_workload());
        let ports = workloads.filter_map(|(_, port)| port.text("name"));
        let hazards = self.rows.values().filter_map(|row| row.hazard);
        let hazards = BTreeSet::from_iter(hazards.chain(Hazard::of_global(&self.options)));
        let drops_at_lowest_priority = self.integrators(Table::Acl).any(|(_, acl)| {
            matches!(acl.get("priority"), Some(Datum::Integer(0 | 1)))
                && matches!(acl.text("action"), Some("drop" | "reject"))
        });
        Description {
            drops_by_default: hazards.contains(&Hazard::DefaultDrop),
            drops_at_lowest_priority,
            has_tiers: self.has_column(Table::Acl, "tier"),
            hazards: hazards.into_iter().map(Hazard::warning).collect(),
            ports: ports.map(str::to_owned).collect(),
        }
    }
}
