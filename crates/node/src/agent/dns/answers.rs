//! Which names an answer counts for.
//!
//! Whoever answers for a name can say anything about where it leads, also that it is an alias of an
//! allowed name and that this has some address. So addresses count for the name that was asked for,
//! and for names that lead to it, but not for names that it leads to. The one exception is an alias
//! among the cluster's Services, whose target the resolver looks up itself.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tenantflow::compile::{Change, Compiler};

use super::Reply;
use super::cache::{Cache, Entry};
use super::recent::{Fact, Recent, Record};
use crate::agent::conntrack::Open;
use crate::agent::state::StateFile;

const CACHE_FILE: &str = "dns.json";
const RECENT_FILE: &str = "dns-recent.json";
const LONGEST_TTL: u32 = 7 * 24 * 3600;
/// For how many aliases of a name its addresses count. A pod could multiply its work by more.
const MOST_ALIASES: usize = 32;
/// How often conntrack is asked which expired addresses are still in use.
const CENSUS: Duration = Duration::from_secs(10);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    cache: Vec<Entry>,
    recent: Vec<(Record, SystemTime)>,
}

impl Saved {
    pub(super) fn load(state: &Path) -> Self {
        let (cache, recent) =
            (StateFile::new(state, CACHE_FILE), StateFile::new(state, RECENT_FILE));
        Self { cache: cache.load(), recent: recent.load() }
    }
}

/// The `domainNames` rules of the node's pods.
#[derive(Default, PartialEq)]
struct Rules {
    patterns: BTreeSet<String>,
    namespaces: BTreeSet<String>,
}

pub struct Answers {
    grace: Duration,
    /// How the names of Services end, such as `.svc.cluster.local`.
    service_suffix: String,
    rules: Rules,
    cache: Cache,
    recent: Recent,
    /// Pods keep their answers through a restart of the agent.
    cache_file: StateFile,
    recent_file: StateFile,
    next_census: SystemTime,
}

impl Answers {
    pub fn new(state: &Path, grace: Duration, cluster_domain: &str) -> Self {
        Self {
            grace,
            service_suffix: format!(
                ".svc.{}",
                cluster_domain.trim_matches('.').to_ascii_lowercase()
            ),
            rules: Rules::default(),
            cache: Cache::default(),
            recent: Recent::default(),
            cache_file: StateFile::new(state, CACHE_FILE),
            recent_file: StateFile::new(state, RECENT_FILE),
            next_census: SystemTime::UNIX_EPOCH,
        }
    }

    pub fn restore(&mut self, Saved { cache, recent }: Saved) {
        cache.into_iter().for_each(|entry| _ = self.cache.insert(entry));
        recent.into_iter().for_each(|(record, expires)| self.recent.insert(record, expires));
        self.rules = Rules::default();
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

    /// How many addresses policy has.
    pub fn len(&self) -> usize {
        self.cache.len()
    }

    /// Takes in replies, each with the namespace of the pod that it is for.
    pub fn learn<'a>(
        &mut self,
        replies: impl Iterator<Item = (&'a str, &'a Reply)>,
        compiler: &Compiler,
        now: SystemTime,
    ) {
        let mut is_news = false;
        for (namespace, reply) in replies {
            is_news |= self.learn_reply(namespace, reply, compiler, now);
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
        let namespaces =
            compiler.pods_with_domain_rules().into_iter().filter_map(|pod| pod.namespace);
        let rules =
            Rules { patterns: compiler.domain_patterns(), namespaces: namespaces.collect() };
        if rules == self.rules {
            return false;
        }
        self.rules = rules;
        self.recent.expire(now);
        let wanted = self.recent.extract(|Record { namespace, name, fact }| {
            matches!(fact, Fact::Address(_)) && self.rules.cover(namespace, name, compiler)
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

    /// Expires what is due, and returns the changes for the compiler.
    pub fn take_changes(&mut self, now: SystemTime) -> Vec<Change> {
        self.cache.take_changes(now)
    }

    /// The addresses that may have come or gone, and whether some name has each now.
    pub fn take_addresses(&mut self) -> Vec<(IpAddr, bool)> {
        self.cache.take_addresses()
    }

    /// Saves renewed times. Returns whether to ask for the open connections.
    pub fn tend(&mut self, now: SystemTime) -> bool {
        if self.cache_file.is_stale() {
            self.save_cache();
        }
        if now < self.next_census {
            return false;
        }
        self.next_census = now + CENSUS;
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
    fn learn_reply(
        &mut self,
        namespace: &str,
        reply: &Reply,
        compiler: &Compiler,
        now: SystemTime,
    ) -> bool {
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
        let mut names = self.aliases_of(namespace, &reply.question, compiler, now);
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
        let record = |name: &str, fact| Record {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            fact,
        };
        for (name, place, since) in names {
            let mut lasts = end(LONGEST_TTL);
            for (target, ttl) in &reply.aliases[place..] {
                lasts = lasts.min(end(*ttl));
                self.recent.insert(record(target, Fact::TargetOf(name.clone())), lasts.min(since));
            }
            let has_rule = self.rules.cover(namespace, &name, compiler);
            for &(address, expires) in &addresses {
                let expires = expires.min(lasts);
                if has_rule {
                    let (name, namespace) = (name.clone(), Some(namespace.to_owned()));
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
        !name.contains('.')
            || target
                .strip_prefix(name)
                .is_some_and(|rest| ["", &self.service_suffix].contains(&rest))
    }

    /// The names that lead to this one. Those with a rule go first, and then those that last longest.
    fn aliases_of(
        &self,
        namespace: &str,
        name: &str,
        compiler: &Compiler,
        now: SystemTime,
    ) -> Vec<(String, usize, SystemTime)> {
        let facts = self.recent.about(namespace, name).filter(|&(_, expires)| expires > now);
        let mut aliases = Vec::from_iter(facts.filter_map(|(fact, expires)| match fact {
            Fact::TargetOf(alias) => Some((alias, expires)),
            Fact::Address(_) => None,
        }));
        if aliases.len() > MOST_ALIASES {
            aliases.sort_by_cached_key(|&(alias, expires)| {
                std::cmp::Reverse((self.rules.cover(namespace, alias, compiler), expires))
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

impl Rules {
    fn cover(&self, namespace: &str, name: &str, compiler: &Compiler) -> bool {
        self.namespaces.contains(namespace) && compiler.has_domain_rule(name)
    }
}
