//! Small tools that know nothing of policy or of either target. What they return depends on their
//! input alone, and is the same on every machine.

pub(crate) mod count;
pub(crate) mod digest;
pub(crate) mod prefix;
pub(crate) mod slots;
