//! A fault is the reason why one request cannot be met. It names no object yet: the pass that meets
//! it adds the object that asked, and goes on with the next one.

use tenantflow_objects::{Code, Diagnostic, ObjectKey, Objects};

/// Boxed, because most functions here return one in a `Result`.
pub type Fault = Box<Diagnostic>;

pub fn error(code: Code, message: impl Into<String>) -> Fault {
    Box::new(Diagnostic::error(code, message))
}

pub fn fail<T>(code: Code, message: impl Into<String>) -> Result<T, Fault> {
    Err(error(code, message))
}

/// The error for a reference to an object that is missing or out of service.
pub fn unavailable(cluster: &Objects, key: &ObjectKey) -> Fault {
    match cluster.get(key) {
        Some(_) => error(Code::OutOfService, format!("{key} is out of service")),
        None => error(Code::UndefinedReference, format!("there is no {key}")),
    }
}

/// The warning for a request that can be met, but whose allocation no record holds yet.
pub fn pending() -> Fault {
    let warning = Diagnostic::warning(Code::Unallocated, "what it asks for is not allocated yet");
    Box::new(warning.with_help("tenantflow-controller or `tenantflow allocate` does that"))
}
