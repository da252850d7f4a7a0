//! Compiles Kubernetes network policy and tenancy into Open vSwitch flows.

pub use tenantflow_analyze as analyze;
pub use tenantflow_compile as compile;
pub use tenantflow_model as model;
