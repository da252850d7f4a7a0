//! This crate serves the project's tests and benchmarks, and is not published. It has private
//! instances of Open vSwitch and OVN, generators of clusters, and the benchmark workloads.

pub mod example;
pub mod generate;
pub mod lab;
pub mod ovn;
pub mod ovs;
pub mod stress;
pub mod workload;
