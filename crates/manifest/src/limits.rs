//! These limits bound the memory and time that any input can take. Each is far above what a dump of
//! 150,000 pods needs.

use crate::{Code, Diagnostic};

/// Bytes in one file or stream.
pub const INPUT_BYTES: u64 = 8 << 30;
/// Levels of nesting. This is under the JSON parser's own limit, so both formats have the same.
pub(crate) const DEPTH: usize = 100;
/// Values kept for one object. The items of a list count separately.
pub(crate) const OBJECT_VALUES: u32 = 1_000_000;
/// Bytes in a name, which any number of diagnostics may repeat.
pub(crate) const NAME_BYTES: usize = 1024;
/// Ports of one pod that share a name. Each takes a flow in every rule with that name, also in
/// other namespaces' rules, whose budgets this pod must not bear on.
pub const PORTS_OF_A_NAME: usize = 16;
/// Errors reported for one file, and likewise warnings.
const DIAGNOSTICS: usize = 100_000;

/// The bytes that aliases may stand for, in a file of `length` bytes.
pub(crate) fn alias_bytes(length: usize) -> usize {
    length.saturating_mul(16).saturating_add(4 << 20)
}

/// A list of diagnostics that stops growing at a limit. Errors and warnings are counted apart, so
/// warnings cannot crowd out errors.
#[derive(Default)]
pub struct CappedDiagnostics {
    /// The diagnostics that were kept.
    pub list: Vec<Diagnostic>,
    errors: usize,
    warnings: usize,
}

impl CappedDiagnostics {
    /// Adds diagnostics. The first one past the limit becomes a note that says so.
    pub fn extend(&mut self, diagnostics: impl IntoIterator<Item = Diagnostic>) {
        for diagnostic in diagnostics {
            let (count, noun) = match diagnostic.is_error() {
                true => (&mut self.errors, "errors"),
                false => (&mut self.warnings, "warnings"),
            };
            *count += 1;
            if *count <= DIAGNOSTICS {
                self.list.push(diagnostic);
            } else if *count == DIAGNOSTICS + 1 {
                let message =
                    format!("there are over {DIAGNOSTICS} {noun}; the rest are not listed");
                self.list.push(Diagnostic { code: Code::Limit, message, help: None, ..diagnostic });
            }
        }
    }
}
