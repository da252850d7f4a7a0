//! What the platform holds over namespaces' own policies: budgets, and suspension.

mod account;
mod budget;
mod cost;
mod own_pods;
mod selectors;
mod surcharge;
mod suspension;

pub use account::{Account, BudgetStatus, Charge};
pub use budget::Budgets;
pub use selectors::{MAX_SERVER_SELECTORS, REPEATED_LISTS};
