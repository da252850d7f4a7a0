//! This module prices the policies of each namespace in flows, and holds the price against a budget,
//! so that no tenant can fill a switch that others share.
//!
//! A price depends only on the namespace's own objects. It never depends on the node or on another
//! tenant's pods, so all nodes agree on who is over budget, and no tenant can push another over.
//!
//! `cost` prices one policy by itself, and `surcharge` adds what the selectors of several cost
//! together. `limits` says what each namespace may spend, and `account` compares the two.

mod account;
mod cost;
mod index;
mod limits;
mod own_pods;
mod policy;
mod selectors;
mod surcharge;

pub use account::{Account, BudgetStatus, Charge};
pub use limits::Budgets;
pub use selectors::{MAX_SERVER_SELECTORS, REPEATED_LISTS};
