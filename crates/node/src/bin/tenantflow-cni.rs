//! The CNI plugin.
//!
//! It plugs a pod into the bridge. The library has all of it.

fn main() -> std::process::ExitCode {
    tenantflow_node::cni::main()
}
