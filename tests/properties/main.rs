//! These tests check seeded properties of the compiled flows, on small clusters in which rules
//! collide. `TENANTFLOW_CASES=100` runs a hundred times as many cases, and `TENANTFLOW_SEED=7` runs
//! other ones.

mod agreement;
mod answers;
mod audit;
mod budget;
mod delegation;
mod expiry;
mod incremental;
mod merging;
mod order;
mod ovn;
mod priority;
mod replicas;
mod reports;
mod runner;
mod verify;
