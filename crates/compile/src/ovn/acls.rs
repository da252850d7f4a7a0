//! Writes the rules as one network's ACLs, with the port groups and address sets that they share. A
//! rule that denies or passes by port also drops fragments that hide their port, so that
//! fragmenting a packet does not get it past that rule.
//!
//! Namespaces often have the same rule, such as one that admits monitoring. Those rules share one ACL, for which
//! OVN makes a flow for each port and each address, and not one for each pair of them.

use foldhash::HashMap;
use tenantflow_cluster::{DEFAULT_NETWORK, OneOf, RuleOrigin, Tier};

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
    ports: HashMap<Set, Vec<&'a str>>,
    groups: HashMap<Set, Option<Name>>,
    sets: HashMap<Set, Name>,
}

impl<'a, 'w> Acls<'a, 'w> {
    pub fn new(index: &'a ClusterIndex<'w>, network: &'a str) -> Self {
        let (ports, groups, sets) = Default::default();
        Self { index, network, ports, groups, sets }
    }

    pub fn add(&mut self, rules: &[(Position, AclRule)], rows: &mut Rows<'a>) {
        // Each list has regions that differ only in their subjects. The lists are in the order of evaluation.
        let mut lists = Vec::<(Position, Vec<(&AclRule, &Region)>)>::new();
        let mut shared = HashMap::default();
        for &(position, ref rule) in rules {
            for region in &rule.regions {
                if self.is_left_out(&region.subjects, rows) {
                    // This notes that a pod's coming changes that.
                    self.group(&region.subjects, rows);
                    continue;
                }
                let mut at = lists.len();
                if may_share(rule, region, rows.settings) {
                    let likeness =
                        (rule.origin.side, position, rule.verdict, &region.peers, &region.services);
                    at = *shared.entry(likeness).or_insert(at);
                }
                lists.resize_with(lists.len().max(at + 1), || (position, Vec::new()));
                lists[at].1.push((rule, region));
            }
        }
        for (position, list) in lists {
            let (rule, region) = list[0];
            if list.iter().any(|(_, other)| other.subjects != region.subjects) {
                self.add_shared(position, &list, rows);
            } else if let Some(group) = self.group(&region.subjects, rows) {
                self.add_region(position, rule, region, &group, rows);
            }
        }
    }

    fn add_shared(
        &mut self,
        position: Position,
        list: &[(&AclRule, &Region)],
        rows: &mut Rows<'a>,
    ) {
        let (first, region) = list[0];
        let origin = format!("{}, and {} like it", origin(first), list.len() - 1);
        let acl = Acl::new(first.origin.side, position, first.verdict, &origin);
        let tests = self.tests(&acl, &region.peers, region, rows);
        let (side, network, matching) = (acl.side, self.network, Match::All(tests.clone()));
        let Position { tier, priority } = position;
        let meaning = format!(
            "pods on {network:?} with an {side} rule in tier {tier} at {priority} for {matching}"
        );
        for (_, Region { subjects, .. }) in list {
            let group = rows.extend_group(&meaning, self.ports(subjects, rows).iter().copied());
            self.note_use(subjects, Some(group), rows);
        }
        let group = rows.group(&meaning, [""; 0]);
        rows.acl(&group, &acl, tests);
    }

    fn add_region(
        &mut self,
        position: Position,
        rule: &AclRule,
        region: &Region,
        group: &Name,
        rows: &mut Rows,
    ) {
        let origin = origin(rule);
        let log = Log::of(rule, self.index, rows.settings);
        let mut acl = Acl::new(rule.origin.side, position, rule.verdict, &origin);
        acl.log = log.as_ref();
        if restricts(rule) && rule.origin.audit.is_none() {
            let origin = "a fragment that hides its port from a rule that denies or passes";
            let mut guard = rows.first(acl.side, Verdict::Drop, origin);
            // A namespace overturns no Admin Accept.
            if rule.origin.tier == Tier::Deny {
                guard.position = position;
            }
            for hidden in Match::hidden(region.services.listed()) {
                rows.acl(group, &guard, [hidden]);
            }
        }
        let is_answered = |set: &Set| set.has_domains() && rule.verdict == Verdict::Allow;
        let (names, others): (Vec<_>, Vec<_>) = region.peers.iter().cloned().partition(is_answered);
        if !others.is_empty() {
            let tests = self.tests(&acl, &others, region, rows);
            rows.acl(group, &acl, tests);
        }
        if !names.is_empty() {
            let tests = self.tests(&acl, &names, region, rows);
            rows.acl(group, &Acl { label: ANSWERED, ..acl }, tests);
            let ever =
                Vec::from_iter(names.into_iter().map(|set| Set { with_expired: true, ..set }));
            let tests = self.tests(&acl, &ever, region, rows);
            rows.acl(group, &acl, tests.into_iter().chain([Match::Labelled(ANSWERED)]));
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
        if let OneOf::Only(services) = &region.services {
            tests.push(Match::any_of(services));
        }
        if tests.is_empty() { vec![Match::Ip] } else { tests }
    }

    fn ports(&mut self, subjects: &Set, rows: &Rows<'a>) -> &[&'a str] {
        if !self.ports.contains_key(subjects) {
            let pods = self.index.pods(subjects).into_iter();
            let ports = pods.flat_map(|pod| rows.ports.of(pod, self.network)).collect();
            self.ports.insert(subjects.clone(), ports);
        }
        &self.ports[subjects]
    }

    /// Without a zone, the pod network has each group even while it is empty, so that a pod's coming
    /// changes no ACL. But few policies govern a pod of any one zone, or of any one other network.
    fn are_groups_optional(&self, settings: &Settings) -> bool {
        self.network != DEFAULT_NETWORK || settings.zone.is_some()
    }

    fn is_left_out(&mut self, subjects: &Set, rows: &Rows<'a>) -> bool {
        self.are_groups_optional(rows.settings) && self.ports(subjects, rows).is_empty()
    }

    fn group(&mut self, subjects: &Set, rows: &mut Rows<'a>) -> Option<Name> {
        if let Some(group) = self.groups.get(subjects) {
            return group.clone();
        }
        let group = (!self.is_left_out(subjects, rows)).then(|| {
            let meaning = describe(subjects, self.network, self.index);
            rows.group(&meaning, self.ports(subjects, rows).iter().copied())
        });
        self.note_use(subjects, group.clone(), rows);
        self.groups.insert(subjects.clone(), group.clone());
        group
    }

    fn note_use(&mut self, subjects: &Set, group: Option<Name>, rows: &mut Rows<'a>) {
        let usage = match group {
            Some(group) if !self.are_groups_optional(rows.settings) => Use::Group(group),
            group => Use::OptionalGroup(group, self.ports(subjects, rows).len()),
        };
        rows.uses
            .of_sets
            .extend((self.network == DEFAULT_NETWORK).then(|| (subjects.clone(), usage)));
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

/// Whether the rule may keep out a connection that would otherwise get through.
fn restricts(rule: &AclRule) -> bool {
    match rule.verdict {
        Verdict::Drop | Verdict::Reject | Verdict::Pass => true,
        Verdict::Allow | Verdict::AllowUntracked => rule.after.is_some(),
    }
}

/// Whether a namespace's rule is one plain ACL, which need not name the rule in the log.
fn may_share(rule: &AclRule, region: &Region, settings: &Settings) -> bool {
    let is_logged = settings.log_rate.is_some() && rule.verdict != Verdict::Allow;
    let has_guard = restricts(rule) && region.services != OneOf::Any;
    let is_one = !region.peers.is_empty() && !region.peers.iter().any(Set::has_domains);
    rule.origin.tier == Tier::Namespace && is_one && !is_logged && !has_guard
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
