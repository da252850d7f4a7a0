//! The CNI plugin.

fn main() -> std::process::ExitCode {
    tenantflow_node::cni::main()
}
