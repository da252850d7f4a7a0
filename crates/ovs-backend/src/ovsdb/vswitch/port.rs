//! Adds and removes bridges and ports.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::tables::Placement;
use super::{DATABASE, Interface, Vswitch, is_unmet_wait, named};
use crate::ovsdb::Error;

/// How often to start over when someone else has changed the port since we looked.
const RACES: u32 = 8;

/// A port to add, with one interface of the same name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PortSpec {
    name: String,
    kind: String,
    options: BTreeMap<String, String>,
    external_ids: BTreeMap<String, String>,
}

impl PortSpec {
    /// A port for an existing network device, such as one end of a veth pair.
    pub fn new(name: impl Into<String>) -> Self {
        let (kind, options, external_ids) = Default::default();
        Self { name: name.into(), kind, options, external_ids }
    }

    /// Sets the interface's type, such as `internal`.
    #[must_use]
    pub fn with_type(mut self, kind: impl Into<String>) -> Self {
        self.kind = kind.into();
        self
    }

    /// Sets one of a new interface's options, such as a tunnel's `remote_ip`.
    #[must_use]
    pub fn with_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// Sets one of the interface's external ids, such as `iface-id` or `attached-mac`.
    #[must_use]
    pub fn with_external_id(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.external_ids.insert(key.into(), value.into());
        self
    }

    fn ids(&self) -> Value {
        json!(["map", Vec::from_iter(&self.external_ids)])
    }

    /// Inserts the interface and its port, which the transaction then knows as `port`.
    fn rows(&self) -> [Value; 2] {
        let Self { name, kind, options, .. } = self;
        let options = json!(["map", Vec::from_iter(options)]);
        let interface =
            json!({"name": name, "type": kind, "options": options, "external_ids": self.ids()});
        let port = json!({"name": name, "interfaces": ["named-uuid", "interface"]});
        [
            json!({"op": "insert", "table": "Interface", "uuid-name": "interface", "row": interface}),
            json!({"op": "insert", "table": "Port", "uuid-name": "port", "row": port}),
        ]
    }

    fn conflict(&self, actual: String) -> Error {
        Error::PortConflict { name: self.name.clone(), actual }
    }
}

impl Vswitch {
    /// Adds a port, and returns its interface once that has an OpenFlow port.
    ///
    /// If the bridge has the port already, and it works, it gains these external ids and keeps its
    /// others. Otherwise a failure leaves no port behind. The exceptions are
    /// [`Error::OutcomeUnknown`] and dropping this future, after which it is safe to call this
    /// again or to [`remove_port`](Self::remove_port).
    pub async fn add_port(&self, bridge: &str, port: &PortSpec) -> Result<Interface, Error> {
        for _ in 0..RACES {
            match self.try_add_port(bridge, port).await {
                Err(error) if is_unmet_wait(&error) => {}
                outcome => return outcome,
            }
        }
        Err(port.conflict("being added and removed by someone else".to_owned()))
    }

    /// Adds a bridge that is `fail_mode=secure`, on a datapath such as `system` or `netdev`. A
    /// bridge that is there already stays as it is.
    pub async fn add_bridge(&self, name: &str, datapath_type: &str) -> Result<(), Error> {
        let [interface, port] = PortSpec::new(name).with_type("internal").rows();
        let row = json!({
            "name": name, "datapath_type": datapath_type, "fail_mode": "secure",
            "ports": ["named-uuid", "port"],
        });
        let operations = vec![
            require("Bridge", named(name), false),
            interface,
            port,
            json!({"op": "insert", "table": "Bridge", "uuid-name": "bridge", "row": row}),
            json!({
                "op": "mutate", "table": DATABASE, "where": [],
                "mutations": [["bridges", "insert", ["named-uuid", "bridge"]]],
            }),
        ];
        match self.change(operations).await {
            Err(error) if is_unmet_wait(&error) => Ok(()),
            outcome => self.in_service(name, outcome?.1).await.map(drop),
        }
    }

    /// Removes a bridge with its ports and flows. It is no error if it is gone already.
    pub async fn remove_bridge(&self, name: &str) -> Result<(), Error> {
        let select =
            json!({"op": "select", "table": "Bridge", "where": named(name), "columns": ["_uuid"]});
        let found = self.client.transact(DATABASE, [select]).await?;
        let Some(row) = found.first().and_then(|result| result["rows"].get(0)) else {
            return Ok(());
        };
        let detach = json!({
            "op": "mutate", "table": DATABASE, "where": [],
            "mutations": [["bridges", "delete", row["_uuid"]]],
        });
        let (_, change) = self.change(vec![detach]).await?;
        self.applied(change).await
    }

    /// Removes a port and its interfaces. It is no error if the port or the bridge is gone already.
    pub async fn remove_port(&self, bridge: &str, name: &str) -> Result<(), Error> {
        let tables = self.read().await?;
        let Some(place) = tables.find(name) else {
            return Ok(());
        };
        check_place(&place, bridge, name)?;
        if name == bridge {
            return Err(PortSpec::new(name).conflict("the bridge's own port".to_owned()));
        }
        let (_, change) =
            self.change(vec![detach(bridge, json!(["uuid", place.port_uuid]))]).await?;
        self.applied(change).await
    }

    async fn try_add_port(&self, bridge: &str, port: &PortSpec) -> Result<Interface, Error> {
        let tables = self.read().await?;
        tables.bridge_row(bridge)?;
        match tables.find(&port.name) {
            Some(place) => self.adopt(bridge, port, &place).await,
            None => self.create(bridge, port).await,
        }
    }

    async fn create(&self, bridge: &str, port: &PortSpec) -> Result<Interface, Error> {
        let name = &port.name;
        let [interface, port_row] = port.rows();
        let operations = vec![
            require("Bridge", named(bridge), true),
            require("Port", named(name), false),
            interface,
            port_row,
            json!({
                "op": "mutate", "table": "Bridge", "where": named(bridge),
                "mutations": [["ports", "insert", ["named-uuid", "port"]]],
            }),
        ];
        let (results, change) = self.change(operations).await?;
        let outcome = self.in_service(name, change).await;
        if outcome.is_err() {
            // By UUID, since the name may be someone else's by now.
            let undo = detach(bridge, results[3]["uuid"].clone());
            self.change(vec![undo]).await.map_err(|error| match error {
                Error::OutcomeUnknown(_) => error,
                error => Error::OutcomeUnknown(error.into()),
            })?;
        }
        outcome
    }

    async fn adopt(
        &self,
        bridge: &str,
        port: &PortSpec,
        place: &Placement<'_>,
    ) -> Result<Interface, Error> {
        check_place(place, bridge, &port.name)?;
        if place.interface["name"] != port.name {
            return Err(port.conflict("a port whose interfaces have other names".to_owned()));
        }
        let kinds = [place.interface["type"].as_str().unwrap_or_default(), &port.kind];
        let [actual, wanted] = kinds.map(|kind| if kind.is_empty() { "system" } else { kind });
        if actual != wanted {
            return Err(port.conflict(format!("a port of type {actual}, not {wanted}")));
        }
        // A change makes the switch try a failed device again. The ids wait until it works, so
        // that a failure leaves nothing to undo.
        let (_, change) = self.change(Vec::new()).await?;
        let ofport = self.in_service(&port.name, change).await?.ofport;
        let this =
            json!([["_uuid", "==", ["uuid", place.interface_uuid]], ["ofport", "==", ofport]]);
        let keys = json!(["set", Vec::from_iter(port.external_ids.keys())]);
        let label = json!({
            "op": "mutate", "table": "Interface", "where": this,
            "mutations": [["external_ids", "delete", keys], ["external_ids", "insert", port.ids()]],
        });
        let operations = [require("Interface", this, true), label, select_interface(&port.name)];
        working(&port.name, &self.client.transact(DATABASE, operations).await?)
    }

    async fn in_service(&self, name: &str, change: i64) -> Result<Interface, Error> {
        self.applied(change).await?;
        working(name, &self.client.transact(DATABASE, [select_interface(name)]).await?)
    }
}

fn check_place(place: &Placement<'_>, bridge: &str, name: &str) -> Result<(), Error> {
    let actual = if place.port != name {
        format!("an interface of port {}", place.port)
    } else if place.bridge != bridge {
        format!("a port of bridge {}, not {bridge}", place.bridge)
    } else {
        return Ok(());
    };
    Err(Error::PortConflict { name: name.to_owned(), actual })
}

/// The interface that the last of `results` selected, if it has an OpenFlow port.
fn working(name: &str, results: &[Value]) -> Result<Interface, Error> {
    let row = results.last().and_then(|result| result["rows"].get(0));
    let reason = match row.map(Interface::read) {
        Some(interface @ Interface { ofport: Some(_), .. }) => return Ok(interface),
        Some(Interface { error: Some(error), .. }) => error,
        Some(_) => "it got no OpenFlow port; see ovs-vswitchd's log".to_owned(),
        None => "someone else removed it".to_owned(),
    };
    Err(Error::PortFailed { name: name.to_owned(), reason })
}

fn select_interface(name: &str) -> Value {
    let columns = ["name", "ofport", "error", "external_ids"];
    json!({"op": "select", "table": "Interface", "where": named(name), "columns": columns})
}

/// Fails its transaction, as an unmet wait, unless such a row does or does not exist.
fn require(table: &str, conditions: Value, exists: bool) -> Value {
    json!({
        "op": "wait", "table": table, "where": conditions, "timeout": 0,
        "columns": ["name"], "until": if exists { "!=" } else { "==" }, "rows": [],
    })
}

/// The server deletes a port that no bridge refers to, and then its interfaces.
fn detach(bridge: &str, port: Value) -> Value {
    json!({
        "op": "mutate", "table": "Bridge", "where": named(bridge),
        "mutations": [["ports", "delete", port]],
    })
}
