//! The `tenantflow` command.

fn main() {}
