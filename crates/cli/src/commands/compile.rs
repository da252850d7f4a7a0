//! `tenantflow compile` prints one node's flows, as `ovs-ofctl` reads them or as JSON. It prints
//! none if the input is refused.

use std::io::Write;

use crate::args::{Compile, Format};
use crate::diagnostics::Reporter;
use crate::node::Node;
use crate::{Answer, Refusal, output};

pub fn run(args: &Compile, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let node = Node::load(&args.flags, reporter)?;
    output::print(reporter, |out| match args.report.format {
        Format::Text => write!(out, "{}", node.compiler.dump()),
        Format::Json => output::write_delta(out, &node.table(), node.compiler.next_change(), &[]),
    })?;
    Ok(Answer::Yes)
}
