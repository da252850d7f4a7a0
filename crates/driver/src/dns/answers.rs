//! Decides which names an answer counts for.
//!
//! Whoever answers for a name can say anything about where it leads, also that it is an alias of an
//! allowed name and that this has some address. So addresses count for the name that was asked for,
//! and for names that lead to it, but not for names that it leads to. The one exception is an alias
//! among the cluster's Services, whose target the resolver looks up itself.

use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tenantflow_compile::{Compiler, DomainRules};

use super::Reply;
use super::cache::{Cache, Entry};
use super::recent::{Fact, Recent, Record};
use super::{CACHE_FILE, Open, RECENT_FILE, Settings};
use crate::StateFile;

const LONGEST_TTL: u32 = 7 * 24 * 3600;
/// For how many aliases of a name its addresses count. A pod could multiply its work by more.
const MOST_ALIASES: usize = 32;
/// How often conntrack is asked which expired addresses are still in use.
const SCAN_INTERVAL: Duration = Duration::from_secs(10);

/// The answers that one process leaves to the next.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    cache: Vec<Entry>,
    recent: Vec<(Record, SystemTime)>,
}

impl Saved {
    pub(super) fn load(state: &Path) -> Self {
        let cache = StateFile::new(state.join(CACHE_FILE)).load();
        Self { cache, recent: StateFile::new(state.join(RECENT_FILE)).load() }
    }
}

pub struct Answers {
    grace: Duration,
    /// How the names of Services end, such as `.svc.cluster.local`.
    service_suffix: String,
    rules: DomainRules,
    /// What policy has.
    pub cache: Cache,
    recent: Recent,
    /// Pods keep their answers through a restart.
    cache_file: StateFile,
    recent_file: StateFile,
    next_scan: SystemTime,
}

impl Answers {
    pub fn new(settings: &Settings) -> Self {
        let file = |name| {
            settings
                .state
                .as_ref()
                .map_or_else(StateFile::default, |state| StateFile::new(state.join(name)))
        };
        let domain = settings.cluster_domain.trim_matches('.').to_ascii_lowercase();
        Self {
            grace: settings.grace,
            service_suffix: format!(".svc.{domain}"),
            rules: DomainRules::default(),
            cache: Cache::default(),
            recent: Recent::default(),
            cache_file: file(CACHE_FILE),
            recent_file: file(RECENT_FILE),
            next_scan: SystemTime::UNIX_EPOCH,
        }
    }

    pub fn restore(&mut self, Saved { cache, recent }: Saved) {
        for entry in cache {
            self.cache.insert(entry);
        }
        for (record, expires) in recent {
            self.recent.insert(record, expires);
        }
        self.rules = DomainRules::default();
        self.cache_file.touch();
    }

    /// Writes the files, and returns what is in them.
    pub fn save(&mut self) -> Saved {
        let recent = self.recent.records().map(|(record, expires)| (record.clone(), expires));
        let saved = Saved { cache: self.cache.entries().collect(), recent: recent.collect() };
        self.cache_file.save(&saved.cache);
        self.recent_file.save(&saved.recent);
        saved
    }

    /// Takes in replies, each with the namespace of the pod that it is for.
    pub fn learn<'a>(
        &mut self,
        replies: impl Iterator<Item = (String, &'a Reply)>,
        compiler: &Compiler,
        now: SystemTime,
    ) {
        let mut is_news = false;
        for (namespace, reply) in replies {
            is_news |= self.learn_reply(&namespace, reply, now);
            self.recent_file.touch();
        }
        self.cache.make_room(compiler.cluster());
        self.recent.make_room(compiler.cluster());
        if is_news {
            self.save_cache();
        }
    }

    /// Gives policy what pods were told before they had a rule for it. Returns whether there was any.
    pub fn follow_rules(&mut self, compiler: &Compiler, now: SystemTime) -> bool {
        let rules = compiler.domain_rules();
        if rules == self.rules {
            return false;
        }
        self.rules = rules;
        self.recent.expire(now);
        let wanted = self.recent.extract(|Record { namespace, name, fact }| {
            matches!(fact, Fact::Address(_)) && self.rules.covers(namespace, name)
        });
        let is_news = !wanted.is_empty();
        for (Record { namespace, name, fact }, expires) in wanted {
            if let Fact::Address(address) = fact {
                self.cache.insert(Entry { name, namespace: Some(namespace), address, expires });
                self.cache_file.touch();
            }
        }
        self.cache.make_room(compiler.cluster());
        is_news
    }

    /// Saves renewed times. Returns whether to ask for the open connections.
    pub fn each_second(&mut self, now: SystemTime) -> bool {
        if self.cache_file.is_stale() {
            self.save_cache();
        }
        if now < self.next_scan {
            return false;
        }
        self.next_scan = now + SCAN_INTERVAL;
        self.recent.expire(now);
        if self.recent_file.is_stale() {
            self.recent_file.save(&Vec::from_iter(self.recent.records()));
        }
        self.cache.has_expired()
    }

    pub fn forget_closed(&mut self, open: &Open) {
        self.cache.forget_closed(open);
        self.cache_file.touch();
    }

    fn save_cache(&mut self) {
        self.cache_file.save(&Vec::from_iter(self.cache.entries()));
    }

    /// Returns whether policy gains an address.
    fn learn_reply(&mut self, namespace: &str, reply: &Reply, now: SystemTime) -> bool {
        let grace = self.grace;
        let end = |ttl: u32| now + Duration::from_secs(ttl.min(LONGEST_TTL).into()) + grace;
        let last = reply.aliases.last().map_or(&reply.question, |(target, _)| target);
        let mut addresses =
            Vec::from_iter(reply.addresses.iter().map(|&(address, ttl)| (address, end(ttl))));
        if addresses.is_empty() {
            // The pod need not ask for a target that it knows.
            addresses = self.addresses(namespace, last, now);
        }

        // Each name that the reply counts for, with its place in the chain and until when it is there.
        let mut names = self.aliases_of(namespace, &reply.question, now);
        names.push((reply.question.clone(), 0, end(LONGEST_TTL)));
        let mut owner = &reply.question;
        for (place, (target, _)) in (1..).zip(&reply.aliases) {
            if !self.is_resolvers_own(owner, target) {
                break;
            }
            names.push((target.clone(), place, end(LONGEST_TTL)));
            owner = target;
        }

        let mut is_news = false;
        let record =
            |name: &str, fact| Record { namespace: namespace.into(), name: name.into(), fact };
        for (name, place, since) in names {
            let mut lasts = end(LONGEST_TTL);
            for (target, ttl) in &reply.aliases[place..] {
                lasts = lasts.min(end(*ttl));
                self.recent.insert(record(target, Fact::TargetOf(name.clone())), lasts.min(since));
            }
            let has_rule = self.rules.covers(namespace, &name);
            for &(address, expires) in &addresses {
                let expires = expires.min(lasts);
                if has_rule {
                    let name = name.clone();
                    let namespace = Some(namespace.to_owned());
                    is_news |= self.cache.insert(Entry { name, namespace, address, expires });
                    self.cache_file.touch();
                } else {
                    self.recent.insert(record(&name, Fact::Address(address)), expires);
                }
            }
        }
        is_news
    }

    /// Whether the resolver has made this alias itself, and so has looked its target up.
    fn is_resolvers_own(&self, alias: &str, target: &str) -> bool {
        let in_namespace = alias.strip_suffix(&self.service_suffix);
        let Some((name, _)) = in_namespace.and_then(|rest| rest.rsplit_once('.')) else {
            return false;
        };
        // A name of one label may be an ExternalName Service's. Any other is the search path's, whose
        // target CoreDNS takes from the answer that it got, where a zone could have put anything.
        let rest = target.strip_prefix(name);
        !name.contains('.') || rest.is_some_and(|rest| ["", &self.service_suffix].contains(&rest))
    }

    /// The names that lead to this one. Those with a rule go first, and then those that last longest.
    fn aliases_of(
        &self,
        namespace: &str,
        name: &str,
        now: SystemTime,
    ) -> Vec<(String, usize, SystemTime)> {
        let facts = self.recent.about(namespace, name).filter(|&(_, expires)| expires > now);
        let mut aliases = Vec::from_iter(facts.filter_map(|(fact, expires)| match fact {
            Fact::TargetOf(alias) => Some((alias, expires)),
            Fact::Address(_) => None,
        }));
        if aliases.len() > MOST_ALIASES {
            aliases.sort_by_cached_key(|&(alias, expires)| {
                std::cmp::Reverse((self.rules.covers(namespace, alias), expires))
            });
            aliases.truncate(MOST_ALIASES);
        }
        aliases.into_iter().map(|(alias, expires)| (alias.clone(), 0, expires)).collect()
    }

    fn addresses(&self, namespace: &str, name: &str, now: SystemTime) -> Vec<(IpAddr, SystemTime)> {
        let recent = self.recent.about(namespace, name).filter_map(|(fact, expires)| match fact {
            Fact::Address(address) => Some((*address, expires)),
            Fact::TargetOf(_) => None,
        });
        let known = recent.chain(self.cache.addresses(namespace, name));
        known.filter(|&(_, expires)| expires > now).collect()
    }
}
