//! Writes the rules as one network's ACLs, with the port groups and address sets that they share. A
//! rule that denies or passes by port also drops fragments that hide their port, so that
//! fragmenting a packet does not get it past that rule.

use foldhash::HashMap;
use tenantflow_cluster::{DEFAULT_NETWORK, RuleOrigin, Tier};

use super::Settings;
use super::describe::describe;
use super::expression::{End, Match, Name};

use super::index::ClusterIndex;
use super::members::Use;
use super::order::AclRule;

use super::region::{Region, Set};
use super::rows::{Acl, Log, Position, Rows, Verdict};
use crate::rules::tenant;
use crate::util::digest::Digest;

/// The label of connections that a DNS answer let open. They outlast it.
const ANSWERED: u32 = 0x7466_0001;
const LONGEST_LOG_NAME: usize = 63;

impl Log {
    pub fn of(rule: &AclRule, index: &ClusterIndex, settings: &Settings) -> Option<Self> {
        let audits = rule.origin.audit.is_some();
        (settings.log_rate.is_some() && (audits || rule.verdict.denies())).then(|| {
            let namespace = rule.origin.policy.namespace.as_ref();
            let payer = namespace
                .map_or("the platform".to_owned(), |name| tenant::payer(index.cluster, name));
            let payer = if audits { format!("the audits of {payer}") } else { payer };
            Self { name: log_name(rule), payer }
        })
    }
}

pub(super) struct Acls<'a, 'w> {
    index: &'a ClusterIndex<'w>,

    network: &'a str,
    groups: HashMap<Set, Option<Name>>,
    sets: HashMap<Set, Name>,
}

impl<'a, 'w> Acls<'a, 'w> {
    pub fn new(index: &'a ClusterIndex<'w>, network: &'a str) -> Self {
        Self { index, network, groups: HashMap::default(), sets: HashMap::default() }
    }

    pub fn add(&mut self, position: Position, rule: &AclRule, rows: &mut Rows) {
        let origin = origin(rule);
        let audits = rule.origin.audit.is_some();
        let log = Log::of(rule, self.index, rows.settings);
        let mut acl = Acl::new(rule.origin.side, position, rule.verdict, &origin);
        acl.log = log.as_ref();
        for region in &rule.regions {
            let Some(group) = self.group(&region.subjects, rows) else { continue };
            let restricts = match rule.verdict {
                Verdict::Drop | Verdict::Pass => true,
                Verdict::Allow | Verdict::AllowUntracked => rule.after.is_some(),
            };
            if restricts && !audits {
                let origin = "a fragment that hides its port from a rule that denies or passes";
                let mut guard = rows.first(acl.side, Verdict::Drop, origin);
                // A namespace overturns no Admin Accept.
                if rule.origin.tier == Tier::Deny {
                    guard.position = position;
                }
                for protocol in region.ports().unwrap_or_default().into_keys() {
                    rows.acl(&group, &guard, [Match::HiddenPort(protocol)]);
                }
            }
            let is_answered = |set: &Set| set.has_domains() && rule.verdict == Verdict::Allow;
            let (names, others): (Vec<_>, Vec<_>) =
                region.peers.iter().cloned().partition(is_answered);
            if !others.is_empty() {
                let tests = self.tests(&acl, &others, region, rows);
                rows.acl(&group, &acl, tests);
            }
            if !names.is_empty() {
                let tests = self.tests(&acl, &names, region, rows);
                rows.acl(&group, &Acl { label: ANSWERED, ..acl }, tests);
                let ever =
                    Vec::from_iter(names.into_iter().map(|set| Set { with_expired: true, ..set }));
                let tests = self.tests(&acl, &ever, region, rows);
                rows.acl(&group, &acl, tests.into_iter().chain([Match::Labelled(ANSWERED)]));
            }
        }
    }

    fn tests(&mut self, acl: &Acl, peers: &[Set], region: &Region, rows: &mut Rows) -> Vec<Match> {
        let mut tests = Vec::new();
        if !peers.contains(&Set::default()) {
            let mut names = Vec::from_iter(peers.iter().map(|set| self.addresses(set, rows)));
            names.sort();
            names.dedup();
            tests.push(Match::address(End::peer(acl.side), &names));
        }
        tests.extend(region.ports().map(Match::services));
        if tests.is_empty() { vec![Match::Ip] } else { tests }
    }

    /// Without a zone, the pod network has each group even while it is empty, so that a pod's coming
    /// changes no ACL. But few policies govern a pod of any one zone, or of any one other network.
    fn group(&mut self, subjects: &Set, rows: &mut Rows) -> Option<Name> {
        let Self { index, network, groups, .. } = self;
        let add = |subjects: &Set| {
            let members =
                index.pods(subjects).into_iter().flat_map(|pod| rows.ports.of(pod, network));
            let members = Vec::from_iter(members);
            let count = members.len();
            let is_optional = *network != DEFAULT_NETWORK || rows.settings.zone.is_some();
            let group = (!is_optional || count > 0)
                .then(|| rows.group(&describe(subjects, network, index), members));
            let usage = match group.clone() {
                Some(group) if !is_optional => Use::Group(group),
                group => Use::OptionalGroup(group, count),
            };
            rows.uses
                .of_sets
                .extend((*network == DEFAULT_NETWORK).then(|| (subjects.clone(), usage)));
            group
        };
        groups.entry(subjects.clone()).or_insert_with_key(add).clone()
    }

    fn addresses(&mut self, set: &Set, rows: &mut Rows) -> Name {
        let Self { index, network, sets, .. } = self;
        let add = |set: &Set| {
            let has_pods = set.pods.is_some() || !set.unions.is_empty();
            let network = if has_pods { *network } else { DEFAULT_NETWORK };
            let name =
                rows.addresses(&describe(set, network, index), &index.addresses(set, network));
            if has_pods && network == DEFAULT_NETWORK {
                rows.uses.of_sets.push((set.clone(), Use::Addresses(name.clone())));
            }
            name
        };
        sets.entry(set.clone()).or_insert_with_key(add).clone()
    }
}

fn origin(rule: &AclRule) -> String {
    let whole = |rule: &RuleOrigin| format!("{rule} ({})", rule.owner());
    match &rule.after {
        None if rule.origin.audit.is_some() => format!("would deny {}", whole(&rule.origin)),
        None => whole(&rule.origin),
        Some(pass) if *pass != rule.origin => format!("{}, after {pass}", whole(&rule.origin)),
        Some(pass) if rule.verdict.denies() => {
            format!("isolation (the pod's namespace), after {pass}")
        }
        Some(pass) => format!("the default, after {pass}"),
    }
}

/// The origin, shortened to what OVN takes. ovn-northd copies it into an action as it is, where a
/// quote would void the whole ACL.
fn log_name(rule: &AclRule) -> String {
    let origin = origin(rule);
    let is_plain =
        |character: &char| character.is_ascii_alphanumeric() || " ()-./_".contains(*character);
    let mut name = String::from_iter(origin.chars().filter(is_plain));
    if name.len() > LONGEST_LOG_NAME {
        let suffix = format!("~{:06x}", Digest::of(&origin) >> 40);
        name.truncate(LONGEST_LOG_NAME - suffix.len());
        name.push_str(&suffix);
    }
    name
}
