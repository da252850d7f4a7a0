//! The node agent.
//!
//! It keeps a node's bridge in step with the cluster. The library has all of it.

fn main() -> std::process::ExitCode {
    tenantflow_node::agent::main()
}
