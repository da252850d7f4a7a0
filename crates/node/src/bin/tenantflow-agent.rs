//! The node agent.

fn main() -> std::process::ExitCode {
    tenantflow_node::agent::main()
}
