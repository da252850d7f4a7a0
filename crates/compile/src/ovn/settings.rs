//! Says how the plan fits into an integrator's OVN: which tiers and priorities it may use, and what
//! ports and chassis are called. The planner refuses settings that cannot work before it makes any
//! row.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use tenantflow_cluster::{Cidr, Family, Pod};

use crate::CompileError;

const LAST_TIER: u8 = 3;
const LAST_PRIORITY: u16 = 32_767;
const LONGEST_OWNER: usize = 24;

/// Where the plan goes in a northbound database.
///
/// A name is a pattern, in which each `{word}` stands for a value.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// Marks our rows, and begins their names: a letter, and then letters and digits.
    pub owner: String,
    /// The nodes whose ports the database has, or `None` for all.
    pub zone: Option<BTreeSet<String>>,
    /// The name of a pod's logical port, from `{namespace}` and `{pod}`.
    pub port_name: String,
    /// That of each further interface, which may also have `{network}` and `{attachment}`.
    pub attachment_name: String,
    /// The ACL tiers to use. With only one, Pass is resolved in the plan. An OVN without tiers
    /// needs `0..=0`.
    pub tiers: RangeInclusive<u8>,
    /// The ACL priorities to use in each.
    pub priorities: RangeInclusive<u16>,
    /// Whether the integrator's switches get ACLs that close a port in the pod ranges from its
    /// creation. They must not if OVN drops by default, or with one tier at priority 0 or 1.
    pub closes_new_ports: bool,
    /// Has denials logged, at most so many a second for the platform's rules and for each tenant's.
    pub log_rate: Option<u32>,
    /// The logical router of the pod network, to which tenants' routers are linked.
    pub router: Option<String>,
    /// The IPv4 addresses for those links, four for each.
    pub link_cidr: Cidr,
    /// The name of a node's chassis, from `{node}`.
    pub chassis_name: String,
    /// The chassis by their nodes, as read from OVN. If they are given, `chassis_name` is not used.
    pub chassis: Option<BTreeMap<String, String>>,
    /// Gives attached pods their IPv6 addresses, although OVN lets them send router advertisements
    /// whatever the network's `portSecurity` says.
    pub allow_router_advertisements: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let links = Ipv4Addr::new(100, 66, 0, 0).into();
        Self {
            owner: "tenantflow".to_owned(),
            zone: None,
            port_name: "{namespace}_{pod}".to_owned(),
            attachment_name: "{namespace}_{pod}_{attachment}".to_owned(),
            tiers: 1..=LAST_TIER,
            priorities: 1000..=30_000,
            closes_new_ports: true,
            log_rate: None,
            router: None,
            link_cidr: Cidr::new(links, 16).unwrap_or(links.into()),
            chassis_name: "{node}".to_owned(),
            chassis: None,
            allow_router_advertisements: false,
        }
    }
}

impl Settings {
    /// Says what cannot work, as [`Planner::new`](super::Planner::new) would.
    pub fn check(&self) -> Result<(), CompileError> {
        self.fault().map_err(CompileError::Settings)
    }

    fn fault(&self) -> Result<(), String> {
        let Self { owner, tiers, priorities, link_cidr, .. } = self;
        let is_word = owner.starts_with(|first: char| first.is_ascii_alphabetic())
            && owner.chars().all(|character| character.is_ascii_alphanumeric());
        if !is_word || owner.len() > LONGEST_OWNER {
            return Err(format!(
                "the owner {owner:?} is not a letter and then letters and digits, {LONGEST_OWNER} at most"
            ));
        }
        if tiers.is_empty() || *tiers.end() > LAST_TIER {
            return Err(format!("the tiers must be a rising range within 0-{LAST_TIER}"));
        }
        if priorities.is_empty() || *priorities.end() > LAST_PRIORITY {
            return Err(format!("the priorities must be a rising range within 0-{LAST_PRIORITY}"));
        }
        if link_cidr.family() != Family::V4 || !(8..=28).contains(&link_cidr.length()) {
            return Err(format!("the links' range {link_cidr} is not IPv4 from /8 to /28"));
        }
        if self.log_rate == Some(0) {
            return Err("the rate of the log is 0".to_owned());
        }
        check_pattern(&self.port_name, &["namespace", "pod"], 1..2)?;
        check_pattern(&self.attachment_name, &["namespace", "pod", "network", "attachment"], 0..0)?;
        check_pattern(&self.chassis_name, &["node"], 0..1)
    }

    /// Whether the pod may have a logical port in the zone.
    pub(super) fn has_port_for(&self, pod: &Pod) -> bool {
        !pod.host_network && self.has_node(pod.node.as_deref())
    }

    /// Whether the pod is on a node of another zone.
    pub(super) fn is_elsewhere(&self, pod: &Pod) -> bool {
        pod.node.is_some() && !self.has_node(pod.node.as_deref())
    }

    pub(super) fn chassis_of(&self, node: &str) -> Option<String> {
        match &self.chassis {
            Some(known) => known.get(node).cloned(),
            None => Some(fill(&self.chassis_name, &[("node", node)])),
        }
    }

    pub(super) fn has_node(&self, node: Option<&str>) -> bool {
        self.zone.as_ref().is_none_or(|zone| node.is_some_and(|node| zone.contains(node)))
    }
}

fn check_pattern(
    pattern: &str,
    words: &[&str],
    needed: std::ops::Range<usize>,
) -> Result<(), String> {
    let blanks = Vec::from_iter(words.iter().map(|&word| (word, "")));
    if pattern.is_empty() || fill(pattern, &blanks).contains(['{', '}']) {
        return Err(format!("the name {pattern:?} must be text and {{{}}}", words.join("}, {")));
    }
    match words[needed].iter().find(|word| !pattern.contains(&format!("{{{word}}}"))) {
        Some(word) => Err(format!("the name {pattern:?} lacks {{{word}}}")),
        None => Ok(()),
    }
}

/// Whether some values would make `name` of a pattern that has been checked.
pub(super) fn fits(pattern: &str, name: &str) -> bool {
    let mut texts = Vec::from_iter(pattern.split(['{', '}']).step_by(2)).into_iter();
    let rest = name.strip_prefix(texts.next().unwrap_or_default());
    let rest = rest.and_then(|rest| rest.strip_suffix(texts.next_back().unwrap_or_default()));
    rest.and_then(|rest| texts.try_fold(rest, |rest, text| Some(rest.split_once(text)?.1)))
        .is_some()
}

/// Puts in the values. One that looks like a `{word}` stays as it is.
pub(super) fn fill(pattern: &str, values: &[(&str, &str)]) -> String {
    let mut pieces = pattern.split('{');
    let mut name = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let known = piece.split_once('}').and_then(|(word, rest)| {
            values.iter().find(|&&(name, _)| name == word).map(|&(_, value)| [value, rest])
        });
        name.extend(known.unwrap_or(["{", piece]));
    }
    name
}
