//! This module writes a graph as one HTML page, which loads nothing else.
//!
//! Names reach the page only as JSON with no `<` in it, so none can inject markup or script.

use fixedbitset::FixedBitSet;
use indexmap::IndexSet;
use serde_json::{Value, json};
use tenantflow_cluster::{Action, Cluster, DEFAULT_NETWORK, Family, RuleOrigin, Side, Tenant};
use tenantflow_evaluate::Evaluator;

use super::Graph;
use crate::reach::{self, AddressSpace, Endpoints, SideRules};
use crate::services::{Id, NONE, ServiceSets};

/// Each pod's rules, from which the page works out those that decide a cell when that is chosen. To
/// store the answers would take a hundred times the space.
#[derive(Default)]
struct PageData {
    /// Each address space's name and classes.
    spaces: Vec<(String, Vec<Value>)>,
    rules: IndexSet<(RuleOrigin, Action)>,
    peers: IndexSet<FixedBitSet>,
    terms: IndexSet<(usize, usize, Id)>,
    sets: ServiceSets,
    /// The tenant of each end that has one, by which the page can also find it.
    tenants: Vec<(usize, String)>,
}

impl PageData {
    fn new(Graph { cluster, names, level, ends, .. }: &Graph) -> Self {
        let mut page = Self::default();
        let evaluator = Evaluator::new(cluster);
        for space in &reach::address_spaces(&[(cluster, &evaluator)], names) {
            let number = page.add_space(space, &level.end_of(space, ends, cluster), cluster);
            let addresses = space.classes.iter().map(|class| class.addresses[0]);
            let mut endpoints = Endpoints::new(&evaluator, space.network, addresses);
            for side in Side::ALL {
                for class in 0..space.classes.len() {
                    let rules = endpoints.rules(class, side, &mut page.sets);
                    page.add_rules(number, class, side, &rules);
                }
            }
        }
        page
    }

    /// Returns the space's number. `end_of` has each class's end.
    fn add_space(&mut self, space: &AddressSpace, end_of: &[usize], cluster: &Cluster) -> usize {
        let mut classes = Vec::new();
        for (class, &end) in space.classes.iter().zip(end_of) {
            let tenant = class.pod.and_then(|pod| Tenant::of(cluster, &pod.namespace));
            self.tenants.extend(tenant.map(|tenant| (end, tenant.to_string())));
            let only_pod = class.pod.filter(|_| class.second_pod.is_none());
            let alone = only_pod.map(|pod| format!("{}/{}", pod.namespace, pod.name));
            classes.push(json!({"end": end, "name": class.end.to_string(), "pods": class.pod.is_some(), "alone": alone}));
        }
        let mut name = if space.family == Family::V4 { "IPv4" } else { "IPv6" }.to_owned();
        if space.network != DEFAULT_NETWORK {
            name += &format!(" on {:?}", space.network);
        }
        self.spaces.push((name, classes));
        self.spaces.len() - 1
    }

    fn add_rules(&mut self, space: usize, class: usize, side: Side, rules: &SideRules) {
        let terms = rules.terms.iter().map(|term| {
            let rule = rules.rules[term.rule];
            let rule = self.rules.insert_full((rule.origin.clone(), rule.action)).0;
            let known = self.peers.get_index_of(&*term.peers);
            let peers = known.unwrap_or_else(|| self.peers.insert_full((*term.peers).clone()).0);
            self.terms.insert_full((rule, peers, term.services)).0
        });
        self.spaces[space].1[class][side.to_string()] = Value::from_iter(terms);
    }
}

/// A set of classes in hexadecimal, four to a digit, the lowest first.
fn hex(classes: &FixedBitSet) -> String {
    let digit =
        |first| (0..4).map(|bit| usize::from(classes.contains(first + bit)) << bit).sum::<usize>();
    (0..classes.len())
        .step_by(4)
        .map(|first| char::from(b"0123456789abcdef"[digit(first)]))
        .collect()
}

impl Graph {
    /// A page with a matrix, filters, and each cell's ports and deciding rules. Its size grows with the
    /// square of the ends.
    pub fn html(&self) -> String {
        let PageData { spaces, rules, peers, terms, sets, tenants } = &PageData::new(self);
        let mut used = IndexSet::new();
        let mut services = |sets: &ServiceSets, id| used.insert_full(sets.get(id).clone()).0;
        let mut kinds = IndexSet::from([None]);
        let mut open = self.cells.iter().peekable();
        let count = self.ends.len();
        let all = (0..count).flat_map(|client| (0..count).map(move |server| [client, server]));
        let cells = Vec::from_iter(all.map(|pair| {
            let kind = match open.next_if(|cell| cell.ends.map(|end| end as usize) == pair) {
                Some(cell) => Some((cell.any, cell.every)),
                None => (self.pairs.between(pair, &self.ends) > 0).then_some((NONE, NONE)),
            };
            kinds.insert_full(kind).0
        }));
        let kinds =
            Vec::from_iter(kinds.iter().map(|cell| {
                cell.map(|(any, every)| [any, every].map(|id| services(&self.sets, id)))
            }));
        let terms = terms.iter().map(|&(rule, peers, id)| [rule, peers, services(sets, id)]);
        let terms = Vec::from_iter(terms);
        let rules = rules.iter().map(|(rule, action)| {
            let place = rule.source.0.as_ref().map(|at| format!("{}:{}", at.file, at.line));
            // The page's script applies each of these, and needs a case for a new one.
            let action = match action {
                Action::Accept => "Accept",
                Action::Deny => "Deny",
                Action::Pass => "Pass",
            };
            json!({
                "name": rule.to_string(),
                "owner": rule.owner().to_string(),
                "place": place,
                "tier": rule.tier.to_string(),
                "action": action,
            })
        });
        let ends = self.ends.iter().map(|end| json!({"name": end.to_string(), "tenant": ""}));
        let mut ends = Vec::from_iter(ends);
        for (end, tenant) in tenants {
            ends[*end]["tenant"] = tenant.as_str().into();
        }
        let data = json!({
            "ends": ends,
            "kinds": kinds,
            "services": Vec::from_iter(used.iter().map(|services| &services.0)),
            "spaces": Vec::from_iter(spaces.iter().map(|(name, classes)| json!({"name": name, "classes": classes}))),
            "rules": Vec::from_iter(rules),
            "peers": Vec::from_iter(peers.iter().map(hex)),
            "terms": terms,
        });
        // No `<` is left, so no name can end the element. The cells go apart, as millions of values would be slow.
        let cells = serde_json::to_string(&cells).expect("a list of numbers is valid JSON");
        let data = format!("[{data},{cells}]").replace('<', "\\u003c");
        let page =
            include_str!("page/page.html").replace("/* style */", include_str!("page/page.css"));
        page.replace("/* script */", include_str!("page/page.js")).replace("/* data */", &data)
    }
}
