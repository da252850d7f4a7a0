//! What rules register their needs with, and what those needs are encoded as. A selector or a
//! tenant comparison is in here only while some policy holds it, so flows and register bits go only
//! to what is in use.

use crate::ovs::encode::{Codes, Tenants};
use crate::rules::select::Selectors;
use crate::rules::symbol::Symbols;

#[derive(Default)]
pub(crate) struct Registry {
    pub symbols: Symbols,
    pub selectors: Selectors,
    pub codes: Codes,
    pub tenants: Tenants,
}
