//! What both targets share: the one form of a rule, and what rules are about.
//!
//! [`lower`] turns each kind of policy into the [`rule`] form, [`platform`] and [`accounts`] say
//! when to do so again, and the latter holds namespaces to their budgets first. [`select`],
//! [`tenant`] and [`owners`] say which pods a selector matches, which tenant a namespace is in, and
//! which pod has an address. Nothing here knows flows or OVN's rows, so the two targets cannot read
//! a policy differently.

pub(crate) mod accounts;
pub(crate) mod lower;
pub(crate) mod owners;
pub(crate) mod platform;
pub(crate) mod rule;
pub(crate) mod select;
pub(crate) mod symbol;
pub(crate) mod tenant;
