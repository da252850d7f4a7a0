//! This module writes a graph as one HTML page, which loads nothing else.
//!
//! Names reach the page only as JSON with no `<` in it, so none can inject markup or script.

use fixedbitset::FixedBitSet;
use indexmap::IndexSet;
use serde_json::{Value, json};
use tenantflow_cluster::{Action, Cluster, DEFAULT_NETWORK, Family, RuleOrigin, Side, Tenant};

use super::Graph;
use crate::reach::{AddressSpace, SideRules};
use crate::services::Id;

/// Each pod's rules, from which the page works out those that decide a cell when that is chosen. To
/// store the answers would take a hundred times the space.
#[derive(Debug, Default)]
pub(super) struct PageData {
    /// Each address space's name and classes.
    spaces: Vec<(String, Vec<Value>)>,
    rules: IndexSet<(RuleOrigin, Action)>,
    peers: IndexSet<FixedBitSet>,
    terms: IndexSet<(usize, usize, Id)>,
    /// The tenant of each end that has one, by which the page can also find it.
    tenants: Vec<(usize, String)>,
}

impl PageData {
    /// Returns the space's number. `end_of` has each class's end.
    pub fn add_space(
        &mut self,
        space: &AddressSpace,
        end_of: &[usize],
        cluster: &Cluster,
    ) -> usize {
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

    pub fn add_rules(&mut self, space: usize, class: usize, side: Side, rules: &SideRules) {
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
    /// A page with a matrix, filters, and each cell's ports and deciding rules.
    pub fn html(&self) -> String {
        let PageData { spaces, rules, peers, terms, tenants } = &self.page;
        let mut used = IndexSet::<Id>::new();
        let mut services = |id| used.insert_full(id).0;
        let mut kinds = IndexSet::from([None]);
        let cells = Vec::from_iter(self.cells.iter().map(|&cell| kinds.insert_full(cell).0));
        let kinds =
            kinds.iter().map(|cell| cell.map(|(any, every)| [any, every].map(&mut services)));
        let kinds = Vec::from_iter(kinds);
        let terms =
            Vec::from_iter(terms.iter().map(|&(rule, peers, id)| [rule, peers, services(id)]));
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
            "services": Vec::from_iter(used.iter().map(|&id| &self.sets.get(id).0)),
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
