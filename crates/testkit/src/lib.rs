//! Open vSwitch sandboxes and cluster generators for tests and benchmarks.

pub mod example;
pub mod generate;
pub mod lab;
pub mod ovn;
pub mod ovs;
pub mod stress;
pub mod workload;
