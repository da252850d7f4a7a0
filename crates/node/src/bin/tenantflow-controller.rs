//! The controller of provider networks.

fn main() -> std::process::ExitCode {
    tenantflow_node::controller::main()
}
