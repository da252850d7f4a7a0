//! This module reads typed values from a manifest's tree.
//!
//! A decoder goes on after a fault, so that one run reports them all. A method that returns `None`
//! has already reported why.

mod field;
mod list;
mod mapping;
mod metadata;
mod scalar;
mod spec;
pub mod spelling;
mod type_meta;

pub use field::{Context, Field};
pub use list::List;
pub use mapping::{Fields, excludes};
pub use metadata::Metadata;
pub use spec::Spec;
pub use type_meta::ItemType;
pub use type_meta::nearest;
