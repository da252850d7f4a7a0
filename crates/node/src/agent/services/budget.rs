//! Works out how many flows a namespace's Services and host ports may take.
//!
//! They get half of the FlowBudget's figures, apart from what policies take. Past that, each port
//! uses fewer endpoints on each node, so that a Service still works.

use std::collections::BTreeMap;

use tenantflow::model::Budgets;

/// What every namespace may take, however small the budgets are.
pub const FREE: usize = 4096;

#[derive(Default)]
pub struct Price {
    /// The flows that do not depend on endpoints.
    pub fixed: usize,
    /// How many endpoints each port has.
    pub endpoints: Vec<usize>,
    pub for_each_endpoint: usize,
}

impl Price {
    /// With at most so many endpoints for each port.
    pub fn at(&self, most: usize) -> usize {
        let endpoints: usize = self.endpoints.iter().map(|&count| count.min(most)).sum();
        self.fixed + endpoints * self.for_each_endpoint
    }
}

/// The budget of each namespace that wants more than is [`FREE`]. Those of one tenant that want the
/// least are served first, and the others share the rest equally.
pub fn share(wanted: &BTreeMap<Box<str>, usize>, budgets: &Budgets) -> BTreeMap<Box<str>, usize> {
    let half = |flows: u64| usize::try_from(flows / 2).unwrap_or(usize::MAX);
    let mut tenants = BTreeMap::<&str, Vec<(usize, &str)>>::new();
    for (namespace, &flows) in wanted {
        let first = budgets.sharing(namespace).next().unwrap_or(namespace);
        let flows = flows.min(half(budgets.of(namespace)));
        tenants.entry(first).or_default().push((flows, namespace));
    }
    let mut shares = BTreeMap::new();
    for (first, mut namespaces) in tenants {
        namespaces.sort_unstable();
        let mut left = half(budgets.of_tenant(first));
        for (served, &(flows, namespace)) in namespaces.iter().enumerate() {
            let share = flows.min(left / (namespaces.len() - served));
            left -= share;
            shares.insert(namespace.into(), share.max(FREE));
        }
    }
    shares
}

/// The most endpoints for each port of each object, so that all fit the budget. An object gets 0,
/// and so no flows, if those before it leave no room for one endpoint.
pub fn fit(prices: &[&Price], budget: usize) -> Vec<usize> {
    let mut left = budget;
    let fits = |price: &&Price| left.checked_sub(price.at(1)).map(|rest| left = rest).is_some();
    let served = Vec::from_iter(prices.iter().map(fits));
    let total = |most| -> usize {
        let prices = prices.iter().zip(&served).filter(|(_, is_served)| **is_served);
        prices.map(|(price, _)| price.at(most)).sum()
    };
    // A binary search for the largest number that fits.
    let mut most = 1;
    let mut step = super::claims::MOST_ROUTES;
    while step > 0 {
        if total(most + step) <= budget {
            most += step;
        }
        step /= 2;
    }
    let most = if total(usize::MAX) <= budget { usize::MAX } else { most };
    served.into_iter().map(|is_served| if is_served { most } else { 0 }).collect()
}
