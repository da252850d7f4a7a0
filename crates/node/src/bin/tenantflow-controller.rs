//! The controller of provider networks.
//!
//! It allocates their addresses. The library has all of it.

fn main() -> std::process::ExitCode {
    tenantflow_node::controller::main()
}
