//! A bridge and its interfaces, as the database describes them.
//!
//! These are plain values of one moment. What ovs-vswitchd has not filled in yet is `None`.

use std::collections::BTreeMap;

use serde_json::Value;
use tenantflow_cluster::Mac;

use crate::ovsdb::datum;

/// A bridge at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bridge {
    /// Its name.
    pub name: String,
    /// What it does without a controller.
    pub fail_mode: FailMode,
    /// What it calls itself in OpenFlow, once ovs-vswitchd has set it up.
    pub datapath_id: Option<u64>,
    /// Such as `netdev`. Empty means `system`, the kernel's datapath.
    pub datapath_type: String,
    /// The interfaces of all its ports, its own internal one too, in order of name.
    pub interfaces: Vec<Interface>,
}

/// What a bridge does without a controller, as after a restart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailMode {
    /// It forwards everything, as a learning switch. This is the default.
    Standalone,
    /// It forwards only what its flows say.
    Secure,
}

/// A network device on a bridge.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interface {
    /// The device's name.
    pub name: String,
    /// Its OpenFlow port, unless it has failed or is too new to have one.
    pub ofport: Option<u16>,
    /// Why ovs-vswitchd cannot use it.
    pub error: Option<String>,
    /// `external_ids:iface-id`, which names what is attached.
    pub iface_id: Option<String>,
    /// `external_ids:attached-mac`, if that is a MAC address.
    pub attached_mac: Option<Mac>,
    /// All its external ids.
    pub external_ids: BTreeMap<String, String>,
}

impl Bridge {
    /// Whether it is on a userspace datapath, and not the kernel's.
    pub fn is_userspace(&self) -> bool {
        !["", "system"].contains(&self.datapath_type.as_str())
    }

    pub(super) fn read(row: &Value, mut interfaces: Vec<Interface>) -> Self {
        interfaces.sort_by(|left, right| left.name.cmp(&right.name));
        Self {
            name: datum::string(&row["name"]).unwrap_or_default(),
            fail_mode: match datum::string(&row["fail_mode"]).as_deref() {
                Some("secure") => FailMode::Secure,
                _ => FailMode::Standalone,
            },
            datapath_id: datum::string(&row["datapath_id"])
                .and_then(|id| u64::from_str_radix(&id, 16).ok()),
            datapath_type: datum::string(&row["datapath_type"]).unwrap_or_default(),
            interfaces,
        }
    }
}

impl Interface {
    pub(super) fn read(row: &Value) -> Self {
        let external_ids = datum::map(&row["external_ids"]);
        // A failed interface has -1.
        let ofport = datum::set(&row["ofport"]).first().and_then(Value::as_u64);
        Self {
            name: datum::string(&row["name"]).unwrap_or_default(),
            ofport: ofport.and_then(|ofport| ofport.try_into().ok()).filter(|&ofport| ofport != 0),
            error: datum::string(&row["error"]),
            iface_id: external_ids.get("iface-id").cloned(),
            attached_mac: external_ids.get("attached-mac").and_then(|mac| mac.parse().ok()),
            external_ids,
        }
    }
}
