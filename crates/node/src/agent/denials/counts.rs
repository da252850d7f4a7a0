//! Counts denied and audited packets by namespace and rule, for the metrics and for `tenantflow stats`.
//!
//! The bridge has one counter for each rule, so only the log can tell whose packets a platform's rule
//! has denied. But the log is metered. What a rule's counter has beyond its log is therefore added later:
//! to the rule's own namespace, or to no namespace if it is the platform's.

use std::collections::{BTreeMap, HashMap};

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::{counter::Counter as Metric, family::Family};
use tenantflow::backend;
use tenantflow_report::counters::Counter;
use tenantflow_report::{Denial, Rule};

/// The most rules with a series of their own, for one namespace on one node.
const SERIES: usize = 50;
/// The labels of the series that the further rules share.
const OTHER: &str = "(other)";
/// That of an object's name. A tenant may give a rule a longer one.
const LONGEST_LABEL: usize = 253;
/// How many readings of the counters follow a denial. The switch adds to them late, and the log lags too.
const READINGS: u8 = 3;

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct Labels {
    namespace: String,
    kind: String,
    policy: String,
    direction: String,
    rule: String,
}

impl Labels {
    /// Those for a rule that joins the `others` of its namespace.
    fn new(namespace: &str, rule: &Rule, others: &HashMap<u64, Share>) -> Self {
        let mut named = others.values().filter(|share| share.labels.policy != OTHER);
        let labels = match named.nth(SERIES - 1) {
            None => {
                [&rule.policy.kind, &rule.policy.name, &rule.side, &rule.rule].map(String::as_str)
            }
            Some(_) => [OTHER; 4],
        };
        let [kind, policy, direction, rule] =
            labels.map(|text| text[..text.floor_char_boundary(LONGEST_LABEL)].to_owned());
        Self { namespace: namespace.to_owned(), kind, policy, direction, rule }
    }
}

#[derive(Clone, Default)]
pub struct Metrics {
    pub denied: Family<Labels, Metric>,
    pub audited: Family<Labels, Metric>,
}

impl Metrics {
    fn of(&self, rule: &Rule) -> &Family<Labels, Metric> {
        if rule.audit.is_some() { &self.audited } else { &self.denied }
    }

    /// Removes the series of a share that has gone, unless one of the `others` has it too.
    fn release(&self, Share { rule, labels, .. }: &Share, others: &HashMap<u64, Share>) {
        let is_alike = |other: &Share| {
            other.labels == *labels && other.rule.audit.is_some() == rule.audit.is_some()
        };
        if !others.values().any(is_alike) {
            self.of(rule).remove(labels);
        }
    }
}

/// One rule's packets for one namespace.
struct Share {
    rule: Rule,
    packets: u64,
    labels: Labels,
}

/// One rule's packets for all namespaces.
#[derive(Default)]
struct Total {
    /// Known once the rule has logged a denial.
    rule: Option<Rule>,
    /// The bridge's counter at the last reading.
    last: u64,
    /// What that counter has gained since the agent started.
    denied: u64,
    /// How many of those are in a share.
    shared: u64,
}

pub struct Counts {
    metrics: Metrics,
    /// By namespace and cookie. The empty name has the packets whose namespace is not known.
    shares: BTreeMap<String, HashMap<u64, Share>>,
    totals: HashMap<u64, Total>,
    readings_due: u8,
}

impl Counts {
    pub fn new(metrics: Metrics) -> Self {
        Self { metrics, shares: BTreeMap::new(), totals: HashMap::new(), readings_due: 0 }
    }

    /// Leaves out what the bridge counted under an earlier agent.
    pub fn start_from(&mut self, counters: &[backend::Counter]) {
        for counter in counters.iter().filter(|counter| counter.logged) {
            self.totals.entry(counter.cookie).or_default().last = counter.packets;
        }
    }

    pub fn add(&mut self, cookie: u64, denial: &Denial) {
        let Some(rule) = &denial.rule else { return };
        self.add_share(denial.namespace.as_deref().unwrap_or_default(), cookie, rule, 1);
        // An audit rule's counter has every packet of a connection, but only its first would be denied.
        if !denial.audit {
            let total = self.totals.entry(cookie).or_default();
            total.rule.get_or_insert_with(|| rule.clone());
            total.shared += 1;
            self.readings_due = READINGS;
        }
    }

    /// Whether the bridge's counters may have packets that no share has.
    pub fn is_unsettled(&self) -> bool {
        self.readings_due > 0
    }

    /// Takes a reading of the counters. It shares out what the reading before had, whose log has come by now.
    pub fn add_unlogged(&mut self, counters: &[backend::Counter]) {
        let readings = counters.iter().filter(|counter| counter.logged);
        self.take_reading(readings.map(|counter| (counter.cookie, counter.packets)));
    }

    fn take_reading(&mut self, counters: impl IntoIterator<Item = (u64, u64)>) {
        self.readings_due = self.readings_due.saturating_sub(1);
        let mut earlier = std::mem::take(&mut self.totals);
        for (cookie, packets) in counters {
            let mut total = earlier.remove(&cookie).unwrap_or_default();
            if let Some(rule) = total.rule.as_ref().filter(|_| total.denied > total.shared) {
                let namespace = rule.policy.namespace.as_deref().unwrap_or_default();
                self.add_share(namespace, cookie, rule, total.denied - total.shared);
                total.shared = total.denied;
            }
            // A counter starts again when the switch does.
            total.denied += packets.checked_sub(total.last).unwrap_or(packets);
            total.last = packets;
            self.totals.insert(cookie, total);
        }
    }

    fn add_share(&mut self, namespace: &str, cookie: u64, rule: &Rule, packets: u64) {
        let shares = self.shares.entry(namespace.to_owned()).or_default();
        let mut share = match shares.remove(&cookie) {
            Some(share) if share.rule == *rule => share,
            // A rule's index changes when another is put before it, and its labels change with that.
            earlier => {
                earlier.iter().for_each(|earlier| self.metrics.release(earlier, shares));
                let labels = Labels::new(namespace, rule, shares);
                Share {
                    rule: rule.clone(),
                    packets: earlier.map_or(0, |earlier| earlier.packets),
                    labels,
                }
            }
        };
        share.packets += packets;
        self.metrics.of(rule).get_or_create(&share.labels).inc_by(packets);
        shares.insert(cookie, share);
    }

    pub fn is_empty(&self) -> bool {
        self.shares.is_empty()
    }

    /// Forgets the namespaces that have left the node and the rules that have gone, with their series.
    pub fn retain(&mut self, has_namespace: impl Fn(&str) -> bool, has_rule: impl Fn(u64) -> bool) {
        for (namespace, shares) in &mut self.shares {
            let stays = namespace.is_empty() || has_namespace(namespace);
            let gone = Vec::from_iter(shares.extract_if(|&cookie, _| !stays || !has_rule(cookie)));
            gone.iter().for_each(|(_, share)| self.metrics.release(share, shares));
        }
        self.shares.retain(|_, shares| !shares.is_empty());
    }

    /// The cookies of the platform's rules that have denied or audited a namespace's packets, with their counts.
    pub fn of_platform(&self, namespace: &str) -> Vec<(u64, Counter)> {
        let shares = self.shares.get(namespace).into_iter().flatten();
        let shares = shares.filter(|(_, share)| share.rule.policy.namespace.is_none());
        let counter = |(&cookie, Share { rule, packets, .. }): (&u64, &Share)| {
            (
                cookie,
                Counter {
                    rule: Some(rule.clone()),
                    cookie: format!("{cookie:#x}"),
                    packets: *packets,
                    bytes: None,
                },
            )
        };
        shares.map(counter).collect()
    }
}

/// The series outlive this agent's turn on the node, and must not stay behind.
impl Drop for Counts {
    fn drop(&mut self) {
        self.retain(|_| false, |_| false);
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::prometheus_text::encode;
    use prometheus_client::registry::Registry;
    use serde_json::json;

    use super::*;

    fn denial(namespace: &str, owner: Option<&str>, policy: &str) -> Denial {
        let rule = json!({
            "policy": {"kind": "Policy", "namespace": owner, "name": policy},
            "side": "egress", "tier": "Admin", "rule": "rule 0", "owner": "",
        });
        serde_json::from_value(json!({
            "time": "", "node": "", "namespace": namespace, "client": "::1", "server": "::2", "service": "",
            "established": false, "audit": false, "cookie": "", "rule": rule,
        })).unwrap()
    }

    /// Each series as its namespace, its policy and its value.
    fn series(counts: &Counts) -> Vec<(String, String, u64)> {
        let mut registry = Registry::default();
        registry.register("denied", "", counts.metrics.denied.clone());
        let mut text = String::new();
        encode(&mut text, &registry).unwrap();
        let mut all =
            Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')).map(|line| {
                let quoted = Vec::from_iter(line.split('"'));
                (
                    quoted[1].into(),
                    quoted[5].into(),
                    line.rsplit(' ').next().unwrap().parse().unwrap(),
                )
            }));
        all.sort();
        all
    }

    #[test]
    fn what_the_meter_holds_back_is_counted_once() {
        let mut counts = Counts::new(Metrics::default());
        counts.totals.entry(1).or_default().last = 7000;
        counts.add(1, &denial("shop", None, "platform"));
        counts.add(2, &denial("shop", Some("shop"), "own"));
        counts.take_reading([(1, 7100), (2, 30)]);
        // This packet was in the counter before its log came.
        counts.add(1, &denial("blog", None, "platform"));
        // The switch has started again.
        counts.take_reading([(1, 5), (2, 30)]);
        while counts.is_unsettled() {
            counts.take_reading([(1, 5), (2, 30)]);
        }
        let expected = [
            ("", "platform", 103),
            ("blog", "platform", 1),
            ("shop", "own", 30),
            ("shop", "platform", 1),
        ];
        assert_eq!(
            series(&counts),
            expected.map(|(namespace, policy, value)| (namespace.into(), policy.into(), value))
        );
    }

    #[test]
    fn a_namespace_has_only_so_many_series_and_takes_none_from_another() {
        let mut counts = Counts::new(Metrics::default());
        for cookie in 0..1000 {
            counts.add(cookie, &denial("noisy", Some("noisy"), &format!("p{cookie}")));
        }
        counts.add(1000, &denial("shop", Some("shop"), "db"));
        let all = series(&counts);
        assert_eq!(all.len(), SERIES + 2);
        assert_eq!(all[0], ("noisy".into(), OTHER.into(), 1000 - SERIES as u64));

        counts.retain(|_| true, |cookie| cookie >= 999);
        assert_eq!(series(&counts), [all[0].clone(), ("shop".into(), "db".into(), 1)]);
        counts.retain(|namespace| namespace == "shop", |_| true);
        assert_eq!(series(&counts).len(), 1);
    }
}
