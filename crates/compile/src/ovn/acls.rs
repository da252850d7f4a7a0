//! One network's ACLs for the rules, with the groups and sets that they share.

use foldhash::HashMap;
use tenantflow_model::{DEFAULT_NETWORK, RuleOrigin, Tier};

use super::Settings;
use super::describe::describe;
use super::expression::{End, Match, Name};
use super::guards;
use super::ladder::Rung;
use super::ports::Ports;
use super::region::{Region, Set};
use super::rows::{Acl, Rows, Seat, Verdict};
use super::world::World;
use crate::rules::tenant;
use crate::util::digest::Digest;

/// The label of connections that a DNS answer let open. They outlast it.
const ANSWERED: u32 = 0x7466_0001;
const LONGEST_LOG_NAME: usize = 63;

/// How a rule's ACLs are logged.
pub(super) struct Log {
    pub name: String,
    /// Whose meter they have. Audits have their own, so that they crowd out no denial.
    pub payer: String,
}

impl Log {
    pub fn of(rung: &Rung, world: &World, settings: &Settings) -> Option<Self> {
        let audits = rung.origin.audit.is_some();
        (settings.log_rate.is_some() && (audits || rung.verdict == Verdict::Drop)).then(|| {
            let namespace = rung.origin.policy.namespace.as_ref();
            let payer = namespace
                .map_or("the platform".to_owned(), |name| tenant::payer(world.cluster, name));
            let payer = if audits { format!("the audits of {payer}") } else { payer };
            Self { name: log_name(rung), payer }
        })
    }
}

pub(super) struct Acls<'a, 'w> {
    world: &'a World<'w>,
    ports: &'a Ports,
    network: &'a str,
    groups: HashMap<Set, Option<Name>>,
    sets: HashMap<Set, Name>,
}

impl<'a, 'w> Acls<'a, 'w> {
    pub fn new(world: &'a World<'w>, ports: &'a Ports, network: &'a str) -> Self {
        Self { world, ports, network, groups: HashMap::default(), sets: HashMap::default() }
    }

    pub fn add(&mut self, seat: Seat, rung: &Rung, rows: &mut Rows) {
        let (origin, audits) = (origin(rung), rung.origin.audit.is_some());
        let log = Log::of(rung, self.world, rows.settings);
        let acl =
            Acl { log: log.as_ref(), ..Acl::new(rung.origin.side, seat, rung.verdict, &origin) };
        for region in &rung.regions {
            let Some(group) = self.group(&region.subjects, rows) else { continue };
            if !audits && (rung.verdict != Verdict::Allow || rung.after.is_some()) {
                let origin = "a fragment that hides its port from a rule that denies or passes";
                let mut guard = guards::first(rows.settings, acl.side, Verdict::Drop, origin);
                // A namespace overturns no Admin Accept.
                if rung.origin.tier == Tier::Deny {
                    guard.seat = seat;
                }
                for protocol in region.ports().unwrap_or_default().into_keys() {
                    rows.acl(&group, &guard, [Match::HiddenPort(protocol)]);
                }
            }
            let (names, others): (Vec<_>, Vec<_>) = region
                .peers
                .iter()
                .cloned()
                .partition(|it| it.has_domains() && rung.verdict == Verdict::Allow);
            if !others.is_empty() {
                let tests = self.tests(&acl, &others, region, rows);
                rows.acl(&group, &acl, tests);
            }
            if !names.is_empty() {
                let tests = self.tests(&acl, &names, region, rows);
                rows.acl(&group, &Acl { label: ANSWERED, ..acl }, tests);
                let ever =
                    Vec::from_iter(names.into_iter().map(|it| Set { with_expired: true, ..it }));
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
        tests.extend(region.ports().map(|ports| {
            Match::Any(
                ports
                    .into_iter()
                    .map(|(protocol, ports)| Match::Service(protocol, ports))
                    .collect(),
            )
        }));
        if tests.is_empty() { vec![Match::Ip] } else { tests }
    }

    /// The pod network has each group even while it is empty, so that a pod's coming changes no
    /// ACL. Few policies govern a pod of any one other network.
    fn group(&mut self, subjects: &Set, rows: &mut Rows) -> Option<Name> {
        let Self { world, ports, network, groups, .. } = self;
        let add = |subjects: &Set| {
            let members = world.pods(subjects).into_iter().flat_map(|pod| ports.of(pod, network));
            let members = Vec::from_iter(members);
            let is_needed = *network == DEFAULT_NETWORK || !members.is_empty();
            is_needed.then(|| rows.group(&describe(subjects, network, world), members))
        };
        groups.entry(subjects.clone()).or_insert_with_key(add).clone()
    }

    fn addresses(&mut self, set: &Set, rows: &mut Rows) -> Name {
        let Self { world, network, sets, .. } = self;
        let add = |set: &Set| {
            let has_pods = set.pods.is_some() || !set.unions.is_empty();
            let network = if has_pods { *network } else { DEFAULT_NETWORK };
            rows.addresses(&describe(set, network, world), &world.addresses(set, network))
        };
        sets.entry(set.clone()).or_insert_with_key(add).clone()
    }
}

fn origin(rung: &Rung) -> String {
    let whole = |rule: &RuleOrigin| format!("{rule} ({})", rule.owner());
    match &rung.after {
        None if rung.origin.audit.is_some() => format!("would deny {}", whole(&rung.origin)),
        None => whole(&rung.origin),
        Some(pass) if *pass != rung.origin => format!("{}, after {pass}", whole(&rung.origin)),
        Some(pass) if rung.verdict == Verdict::Drop => {
            format!("isolation (the pod's namespace), after {pass}")
        }
        Some(pass) => format!("the default, after {pass}"),
    }
}

/// The origin, shortened to what OVN takes. ovn-northd copies it into an action as it is, where a
/// quote would void the whole ACL.
fn log_name(rung: &Rung) -> String {
    let origin = origin(rung);
    let is_plain = |it: &char| it.is_ascii_alphanumeric() || " ()-./_".contains(*it);
    let mut name = String::from_iter(origin.chars().filter(is_plain));
    if name.len() > LONGEST_LOG_NAME {
        let suffix = format!("~{:06x}", Digest::default().text(&origin).finish() >> 40);
        name.truncate(LONGEST_LOG_NAME - suffix.len());
        name.push_str(&suffix);
    }
    name
}
