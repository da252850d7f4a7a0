//! Recognises the integrator's settings in OVN that defeat a plan.
//!
//! No ACL of ours can make up for them, so they are reported instead. Some let denied traffic
//! through, and the others only lose allowed traffic.

use serde_json::Value;
use tenantflow_cluster::{Code, Diagnostic};
use tenantflow_compile::ovn::{Datum, Table};

use super::replica::Stored;
use super::wire;

/// The column of a logical switch that no plan governs, but that is a hazard.
pub(super) const DNS_RECORDS: &str = "dns_records";

/// The schema of OVN 25.03, the first of which every release has the fix for CVE-2025-0650.
const FIXED_SCHEMA: [u32; 2] = [7, 11];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hazard {
    DefaultDrop,
    Translation,
    DnsRecords,
    Stateless,
    Persistent,
}

fn is_true(option: Option<&str>) -> bool {
    option.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

impl Hazard {
    pub fn of_global(options: &Datum) -> impl Iterator<Item = Self> {
        let hazards =
            [("default_acl_drop", Self::DefaultDrop), ("acl_ct_translation", Self::Translation)];
        hazards
            .into_iter()
            .filter_map(|(option, hazard)| is_true(wire::value(options, option)).then_some(hazard))
    }

    pub fn of_row(row: &Stored, schema: &Value) -> Option<Self> {
        if wire::members(&row.dns_records).is_some_and(|records| !records.is_empty()) {
            let version = schema["version"].as_str().unwrap_or_default().split('.');
            let version = version.map_while(|number| number.parse::<u32>().ok());
            version.lt(FIXED_SCHEMA).then_some(Self::DnsRecords)
        } else if row.table != Table::Acl {
            None
        } else if row.text("action") == Some("allow-stateless") {
            Some(Self::Stateless)
        } else {
            is_true(row.value("options", "persist-established")).then_some(Self::Persistent)
        }
    }

    /// Whether it lets denied traffic through. The others only lose allowed traffic.
    pub fn is_bypass(self) -> bool {
        match self {
            Self::Translation | Self::DnsRecords | Self::Persistent => true,
            Self::DefaultDrop | Self::Stateless => false,
        }
    }

    pub fn warning(self) -> Diagnostic {
        let (code, message, help) = match self {
            Self::DefaultDrop => (
                Code::DefaultDrop,
                "NB_Global has default_acl_drop, so OVN drops what no policy decides",
                "unset it, or allow the pods' IP and ARP in ACLs that come after ours",
            ),
            Self::Translation => (
                Code::CtTranslation,
                "NB_Global has acl_ct_translation, so rules may see a Service's port, not the pod's",
                "unset it",
            ),
            Self::DnsRecords => (
                Code::DnsBypass,
                "a logical switch has DNS records, so UDP from port 53 may bypass ingress policy",
                "remove them, unless this OVN has the fix for CVE-2025-0650",
            ),
            Self::Stateless => (
                Code::StatelessAcl,
                "an ACL has allow-stateless, so at any priority what it matches is not tracked",
                "keep it off the pods' traffic, whose replies policy would take for new connections",
            ),
            Self::Persistent => (
                Code::PersistentAcl,
                "an ACL has persist-established, so policy cannot cut what it has allowed",
                "keep it off the pods' traffic",
            ),
        };
        Diagnostic::warning(code, message).with_help(help)
    }
}
