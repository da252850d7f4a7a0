//! Reads and writes the layout file, whose fields and numbers are written as in `ovs-ofctl`. A field that is
//! left out gets its default, and an unknown field is an error.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Conntrack, Layout, Networks, Passage, Passages, PodZones, ProviderLayout};
use crate::flow::{Field, Meter, Register, Subfield, Term, Zone};

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct LayoutFile {
    tables: Option<Vec<Scalar>>,
    entry: Option<u8>,
    accept: Option<u8>,
    egress: Option<Passage>,
    ingress: Option<Passage>,
    deny: Option<u8>,
    owned: Option<Vec<String>>,
    borrowed: Option<Vec<String>>,
    cookie: Option<String>,
    host_origin: Option<String>,
    conntrack: Option<Runner>,
    zone: Option<Scalar>,
    pod_zones: Option<PodZonesFile>,
    networks: Option<NetworksFile>,
    log: Option<MeterFile>,
    reject: Option<MeterFile>,
    answer_mark: Option<u8>,
    provider: Option<ProviderFile>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct ProviderFile {
    ingress: Option<Passage>,
    egress: Option<Passage>,
    inbound: Option<u8>,
    tables: Option<Vec<Scalar>>,
    zones: Option<u16>,
    scratch: Option<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct MeterFile {
    meter: Option<u32>,
    rate: Option<u32>,
}

impl MeterFile {
    fn or(self, default: Meter) -> Meter {
        Meter::new(self.meter.unwrap_or(default.id), self.rate.unwrap_or(default.rate))
    }
}

impl From<Meter> for MeterFile {
    fn from(meter: Meter) -> Self {
        Self { meter: Some(meter.id), rate: Some(meter.rate) }
    }
}

#[derive(Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a number from 0 to 65535, or a string")]
enum Scalar {
    Number(u16),
    Text(String),
}

#[derive(Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a zone from 1 to 57344, or false")]
enum PodZonesFile {
    From(u16),
    Wanted(bool),
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Runner {
    Stage,
    Host,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct NetworksFile {
    field: String,
    ids: BTreeMap<String, u32>,
}

impl TryFrom<LayoutFile> for Layout {
    type Error = String;

    fn try_from(file: LayoutFile) -> Result<Self, String> {
        let default = Self::default();
        let both = default.entry_points()[0];
        let passages = match (file.egress, file.ingress, file.entry.or(file.accept)) {
            (None, None, _) => Passages::Both(Passage {
                entry: file.entry.unwrap_or(both.entry),
                accept: file.accept.unwrap_or(both.accept),
            }),
            (Some(egress), Some(ingress), None) => Passages::PerSide { egress, ingress },
            _ => return Err("give either entry and accept, or egress and ingress".to_owned()),
        };
        let conntrack = match (file.conntrack, file.zone) {
            (Some(Runner::Host), None) => Conntrack::Host,
            (Some(Runner::Host), Some(_)) => {
                return Err("zone has no use when the host runs conntrack".to_owned());
            }
            (_, None) => default.conntrack,
            (_, Some(Scalar::Number(zone))) => Conntrack::Stage(Zone::Fixed(zone)),
            (_, Some(Scalar::Text(zone))) => {
                Conntrack::Stage(Zone::Field(within("zone", zone.parse())?))
            }
        };
        let pod_zones = match file.pod_zones {
            None => PodZones::Auto,
            Some(PodZonesFile::From(first)) => PodZones::From(first),
            Some(PodZonesFile::Wanted(false)) => PodZones::Off,
            Some(PodZonesFile::Wanted(true)) => {
                return Err("podZones: give the first zone, such as 40960, or false".to_owned());
            }
        };
        let cookie = file.cookie.map(|text| within("cookie", cookie(&text))).transpose()?;
        let (cookie, cookie_mask) = cookie.unwrap_or((default.cookie, default.cookie_mask));
        let networks = file.networks.map(|NetworksFile { field, ids }| {
            within("networks.field", field.parse()).map(|field| Networks { field, ids })
        });
        Ok(Self {
            tables: within("tables", file.tables.map_or(Ok(default.tables), tables))?,
            passages,
            deny: file.deny,
            owned: within("owned", file.owned.map_or(Ok(default.owned), registers))?,
            borrowed: within("borrowed", file.borrowed.map_or(Ok(default.borrowed), registers))?,
            cookie,
            cookie_mask,
            host_origin: within("hostOrigin", file.host_origin.as_deref().map(term).transpose())?,
            conntrack,
            pod_zones,
            networks: networks.transpose()?,
            answer_mark: file.answer_mark,
            provider: file.provider.map(provider).transpose()?,
            log: file.log.map(|log| log.or(Meter::default())),
            reject: file.reject.map(|reject| reject.or(Self::REJECT)),
        })
    }
}

impl From<Layout> for LayoutFile {
    fn from(layout: Layout) -> Self {
        let tables = |tables: BTreeSet<u8>| {
            Some(tables.into_iter().map(|table| Scalar::Number(table.into())).collect())
        };
        let names = |set: BTreeSet<Register>| Some(set.iter().map(Register::to_string).collect());
        let (both, egress, ingress) = match layout.passages {
            Passages::Both(both) => (Some(both), None, None),
            Passages::PerSide { egress, ingress } => (None, Some(egress), Some(ingress)),
        };
        let (conntrack, zone) = match layout.conntrack {
            Conntrack::Host => (Runner::Host, None),
            Conntrack::Stage(Zone::Fixed(zone)) => (Runner::Stage, Some(Scalar::Number(zone))),
            Conntrack::Stage(Zone::Field(field)) => {
                (Runner::Stage, Some(Scalar::Text(field.to_string())))
            }
        };
        Self {
            tables: tables(layout.tables),
            entry: both.map(|both| both.entry),
            accept: both.map(|both| both.accept),
            egress,
            ingress,
            deny: layout.deny,
            owned: names(layout.owned),
            borrowed: names(layout.borrowed),
            cookie: Some(format!("{:#x}/{:#x}", layout.cookie, layout.cookie_mask)),
            host_origin: layout
                .host_origin
                .map(|Term { field, value, mask, .. }| format!("{field}={value:#x}/{mask:#x}")),
            conntrack: Some(conntrack),
            zone,
            pod_zones: match layout.pod_zones {
                PodZones::Auto => None,
                PodZones::From(first) => Some(PodZonesFile::From(first)),
                PodZones::Off => Some(PodZonesFile::Wanted(false)),
            },
            networks: layout
                .networks
                .map(|Networks { field, ids }| NetworksFile { field: field.to_string(), ids }),
            log: layout.log.map(Into::into),
            reject: layout.reject.map(Into::into),
            answer_mark: layout.answer_mark,
            provider: layout.provider.map(|provider| ProviderFile {
                ingress: Some(provider.ingress),
                egress: Some(provider.egress),
                inbound: Some(provider.inbound),
                tables: tables(provider.tables),
                zones: Some(provider.zones),
                scratch: Some(provider.scratch.to_string()),
            }),
        }
    }
}

fn provider(file: ProviderFile) -> Result<ProviderLayout, String> {
    let default = ProviderLayout::default();
    let scratch = file.scratch.map_or(Ok(default.scratch), |text| text.parse());
    Ok(ProviderLayout {
        ingress: file.ingress.unwrap_or(default.ingress),
        egress: file.egress.unwrap_or(default.egress),
        inbound: file.inbound.unwrap_or(default.inbound),
        tables: within("provider.tables", file.tables.map_or(Ok(default.tables), tables))?,
        zones: file.zones.unwrap_or(default.zones),
        scratch: within("provider.scratch", scratch)?,
    })
}

fn within<T>(setting: &str, result: Result<T, impl std::fmt::Display>) -> Result<T, String> {
    result.map_err(|cause| format!("{setting}: {cause}"))
}

/// Numbers, and ranges such as `"11-49"`.
fn tables(entries: Vec<Scalar>) -> Result<BTreeSet<u8>, String> {
    let mut tables = BTreeSet::new();
    for entry in entries {
        let text = match entry {
            Scalar::Number(table) => table.to_string(),
            Scalar::Text(text) => text,
        };
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        match (first.parse::<u8>(), last.parse()) {
            (Ok(first), Ok(last)) if first <= last => tables.extend(first..=last),
            _ => return Err(format!("{text:?} is not a table, or a range such as \"11-49\"")),
        }
    }
    Ok(tables)
}

/// Names such as `reg3`, `xreg1` and `xxreg0`.
fn registers(names: Vec<String>) -> Result<BTreeSet<Register>, String> {
    let mut registers = BTreeSet::new();
    for name in names {
        let group =
            [("reg", 1), ("xreg", 2), ("xxreg", 4)].into_iter().find_map(|(prefix, width)| {
                let index: u8 = name.strip_prefix(prefix)?.parse().ok()?;
                Register::ALL.chunks(width).nth(index.into())
            });
        registers.extend(group.ok_or_else(|| format!("{name:?} is not a register such as reg3"))?);
    }
    Ok(registers)
}

fn number(text: &str) -> Result<u64, String> {
    let parsed = match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => text.parse(),
    };
    parsed.map_err(|_| format!("{text:?} is not a number"))
}

/// `VALUE/MASK`.
fn cookie(text: &str) -> Result<(u64, u64), String> {
    let (value, mask) = text.split_once('/').ok_or("write it as VALUE/MASK")?;
    Ok((number(value)?, number(mask)?))
}

/// `FIELD=VALUE/MASK` or `SUBFIELD=VALUE`.
fn term(text: &str) -> Result<Term, String> {
    let (field, value) =
        text.split_once('=').ok_or("write it as FIELD=VALUE or FIELD=VALUE/MASK")?;
    let Some((value, mask)) = value.split_once('/') else {
        let subfield = field.parse::<Subfield>().map_err(|error| error.to_string())?;
        return Ok(Term::new(subfield, number(value)?.into()));
    };
    let (value, mask) = (number(value)?, number(mask)?);
    if value & !mask != 0 {
        return Err("the value has bits outside its mask".to_owned());
    }
    let field = field.parse::<Field>().map_err(|error| error.to_string())?;
    Ok(Term::masked(field, value.into(), mask.into()))
}
