//! The error of building, parsing or storing a flow.
//!
//! Its text is one line that names the field or action at fault, so a caller can show it as it is.

use crate::FlowKey;

/// Why a flow or a part of one is not valid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FlowError {
    /// The match does not establish the protocol that a field or action needs.
    #[error("{what} needs a match on {needs}")]
    #[non_exhaustive]
    Prerequisite {
        /// The field or action.
        what: String,
        /// What the match must establish.
        needs: &'static str,
    },
    /// The match asks for two values of one bit, or for a value that its field cannot hold.
    #[error("the match can hold for no packet")]
    Unsatisfiable,
    /// Open vSwitch would refuse a field or action.
    #[error("{0}")]
    Invalid(String),
    /// The table has a flow with this table number, priority and match.
    #[error("there is already a flow at {0}")]
    Collision(FlowKey),
}
