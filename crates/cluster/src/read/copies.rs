//! This module makes one object out of several copies with the same key. Copies that differ are an
//! error, and the result then fails closed for all of them. Their order never changes the result.

use crate::{Code, Diagnostic, Object};

/// The object itself if the copies agree, and otherwise a form that fails closed for each of them.
/// There must be at least one copy.
pub(super) fn reconcile(mut copies: Vec<Object>, diagnostics: &mut Vec<Diagnostic>) -> Object {
    copies.sort_by(|left, right| left.source().0.cmp(&right.source().0));
    let first = &copies[0];
    let other = first.source().0.as_ref().map_or(String::new(), |place| format!(" at {place}"));
    let reported = diagnostics.len();
    for copy in copies.iter().filter(|&copy| copy != first) {
        let error = Diagnostic::error(Code::Conflict, format!("this differs from the copy{other}"));
        diagnostics.push(error.about(copy.key(), copy.source()));
    }
    if diagnostics.len() == reported {
        return copies.swap_remove(0);
    }
    // By content, because file names and order must not decide.
    copies.sort_by_cached_key(|copy| copy.to_manifest().to_string());
    copies.dedup();
    let mut object = copies.remove(0);
    for copy in copies {
        object.merge_conflicting(copy);
    }
    // Only now, because sorting after each copy would be quadratic.
    if let Object::Pod(pod) = &mut object {
        pod.addresses.sort();
        pod.addresses.dedup();
    }
    object
}
