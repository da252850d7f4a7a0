//! Prints a pipeline like Antrea's with the policy stage as its guest, for `ovs-ofctl` to load.
//!
//! ```sh
//! cargo run --example crowded_pipeline
//! ```
//!
//! `host.rs` is the part to read: the layout that the host grants, and its tables around the stage.

mod cluster;
mod host;

use std::error::Error;
use std::io::{self, ErrorKind, Write};

use tenantflow::compile::{Compiler, Config};

fn main() -> Result<(), Box<dyn Error>> {
    let config = Config::stage(cluster::NODE, host::layout()?);
    let compiler = Compiler::new(cluster::cluster()?, config)?;
    match io::stdout().write_all(host::Pipeline(&compiler).to_string().as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
