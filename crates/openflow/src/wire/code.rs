//! The errors that a switch answers with.
//!
//! Those that our requests can meet display under the names in Open vSwitch's logs, so that a user
//! can search for them. Any other displays as its numbers.

use std::fmt;

use bytes::Buf;

use super::NICIRA;
use super::tlv::Result;

/// An OpenFlow error. It displays as its name in Open vSwitch's logs, and what it means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ErrorCode {
    /// 0 for the standard's own errors.
    vendor: u32,
    kind: u16,
    code: u16,
}

const EXPERIMENTER: u16 = 0xffff;

/// Each type of error, its prefix, and its codes from 0 up.
const STANDARD: [(u16, &str, &str); 10] = [
    (0, "OFPHFC", "INCOMPATIBLE EPERM"),
    (
        1,
        "OFPBRC",
        "BAD_VERSION BAD_TYPE BAD_STAT BAD_VENDOR BAD_SUBTYPE EPERM BAD_LEN BUFFER_EMPTY \
         BUFFER_UNKNOWN BAD_TABLE_ID IS_SECONDARY BAD_PORT BAD_PACKET",
    ),
    (
        2,
        "OFPBAC",
        "BAD_TYPE BAD_LEN BAD_VENDOR BAD_VENDOR_TYPE BAD_OUT_PORT BAD_ARGUMENT EPERM TOO_MANY \
         BAD_QUEUE BAD_OUT_GROUP MATCH_INCONSISTENT UNSUPPORTED_ORDER BAD_TAG BAD_SET_TYPE \
         BAD_SET_LEN BAD_SET_ARGUMENT BAD_SET_MASK BAD_METER",
    ),
    (3, "OFPBIC", "UNKNOWN_INST UNSUP_INST BAD_TABLE_ID"),
    (
        4,
        "OFPBMC",
        "BAD_TYPE BAD_LEN BAD_TAG BAD_DL_ADDR_MASK BAD_NW_ADDR_MASK BAD_WILDCARDS BAD_FIELD \
         BAD_VALUE BAD_MASK BAD_PREREQ DUP_FIELD EPERM",
    ),
    (
        5,
        "OFPFMFC",
        "UNKNOWN TABLE_FULL BAD_TABLE_ID OVERLAP EPERM BAD_TIMEOUT BAD_COMMAND BAD_FLAGS",
    ),
    (6, "OFPGMFC", "GROUP_EXISTS INVALID_GROUP WEIGHT_UNSUPPORTED OUT_OF_GROUPS OUT_OF_BUCKETS"),
    (
        12,
        "OFPMMFC",
        "UNKNOWN METER_EXISTS INVALID_METER UNKNOWN_METER BAD_COMMAND BAD_FLAGS BAD_RATE BAD_BURST \
         BAD_BAND BAD_BAND_VALUE OUT_OF_METERS OUT_OF_BANDS",
    ),
    (16, "OFPMOFC", "UNKNOWN MONITOR_EXISTS INVALID_MONITOR UNKNOWN_MONITOR BAD_COMMAND BAD_FLAGS"),
    (
        17,
        "OFPBFC",
        "UNKNOWN EPERM BAD_ID BUNDLE_EXIST BUNDLE_CLOSED OUT_OF_BUNDLES BAD_TYPE BAD_FLAGS \
         MSG_BAD_LEN MSG_BAD_XID MSG_UNSUP MSG_CONFLICT MSG_TOO_MANY MSG_FAILED TIMEOUT",
    ),
];

const NICIRA_CODES: [(u16, &str); 7] = [
    (2, "NXBRC_NXM_INVALID"),
    (3, "NXBRC_NXM_BAD_TYPE"),
    (11, "NXBAC_MUST_BE_ZERO"),
    (13, "NXFMFC_BAD_TABLE_ID"),
    (15, "NXBAC_BAD_CONJUNCTION"),
    (42, "NXBAC_CT_DATAPATH_SUPPORT"),
    (43, "NXBMC_CT_DATAPATH_SUPPORT"),
];

impl ErrorCode {
    pub(super) fn decode(mut input: &[u8]) -> Result<Self> {
        let (kind, code) = (input.try_get_u16()?, input.try_get_u16()?);
        let vendor = if kind == EXPERIMENTER { input.try_get_u32()? } else { 0 };
        Ok(Self { vendor, kind, code })
    }

    /// Such as `OFPFMFC_TABLE_FULL`, if this is an error that our requests can meet.
    pub fn name(self) -> Option<String> {
        if self.vendor == NICIRA {
            let (_, name) = NICIRA_CODES.into_iter().find(|&(code, _)| code == self.code)?;
            return Some(name.to_owned());
        }
        let (_, prefix, names) = STANDARD.iter().find(|(kind, ..)| *kind == self.kind)?;
        Some(format!("{prefix}_{}", names.split(' ').nth(self.code.into())?))
    }
}

fn meaning(name: &str) -> Option<&'static str> {
    Some(match name {
        "OFPFMFC_TABLE_FULL" => "the table is full; raise the flow_limit of its Flow_Table",
        "OFPBRC_IS_SECONDARY" | "OFPBRC_EPERM" => "this connection may not make changes",
        "OFPBAC_BAD_OUT_PORT" => "no port can have that number",
        "OFPBAC_BAD_SET_ARGUMENT" => "this datapath cannot set that field",
        "OFPMMFC_OUT_OF_METERS" => "the datapath has no meter with so high an id, or none at all",
        "OFPBFC_TIMEOUT" => "the bundle was idle for longer than other_config:bundle-idle-timeout",
        "NXBAC_CT_DATAPATH_SUPPORT" | "NXBMC_CT_DATAPATH_SUPPORT" => {
            "this datapath lacks a connection tracking feature"
        }
        _ => return None,
    })
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { vendor, kind, code } = *self;
        let name = self.name();
        match (&name, name.as_deref().and_then(meaning)) {
            (Some(name), Some(meaning)) => write!(f, "{name} ({meaning})"),
            (Some(name), None) => f.write_str(name),
            (None, _) if kind == EXPERIMENTER => write!(f, "error {code} of vendor {vendor:#x}"),
            (None, _) => write!(f, "error {code} of type {kind}"),
        }
    }
}
