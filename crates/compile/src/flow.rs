//! The flows that the compiler emits. These are the types of the crate `tenantflow-openflow`.

pub use tenantflow_openflow::*;

/// The number of the rule that a compiled flow stands for, or 0. It is the low half of the cookie.
#[doc(hidden)]
pub fn rule_number(flow: &Flow) -> u32 {
    flow.cookie() as u32
}
