//! The backend that writes scripts for `ovs-ofctl`.
//!
//! Running the scripts in order brings a bridge to the last table given, and touches no flow with
//! another cookie. After a failed write, the next script replaces all of our flows.

use std::io::{self, Write};

use tenantflow_compile::Layout;
use tenantflow_openflow::{Delta, FlowTable};

use crate::{Applied, Backend};

/// Writes each change as a script for `ovs-ofctl -O OpenFlow15 --bundle add-flows BRIDGE -`.
///
/// An empty line ends each script. The writer is called directly, so it should not block for long.
#[derive(Debug)]
pub struct Text<W> {
    out: W,
    cookie: (u64, u64),
    flows: FlowTable,
    /// Whether the last script was written whole. If not, the next starts from nothing.
    in_step: bool,
}

impl<W: Write> Text<W> {
    /// Scripts that touch only the flows with the layout's cookie.
    pub fn new(out: W, layout: &Layout) -> Self {
        let cookie = (layout.cookie, layout.cookie_mask);
        Self { out, cookie, flows: FlowTable::default(), in_step: false }
    }

    /// The writer.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    fn write(&mut self, delta: Option<&Delta>) -> io::Result<Applied> {
        let in_step = std::mem::take(&mut self.in_step);
        let ours = format!("cookie={:#x}/{:#x}", self.cookie.0, self.cookie.1);
        let whole;
        let delta = match delta.filter(|_| in_step) {
            Some(delta) => delta,
            None => {
                writeln!(self.out, "delete {ours}")?;
                whole = FlowTable::default().delta_to(&self.flows);
                &whole
            }
        };
        delta.delete.iter().try_for_each(|key| writeln!(self.out, "delete_strict {ours},{key}"))?;
        delta.add.iter().try_for_each(|flow| writeln!(self.out, "add {flow}"))?;
        writeln!(self.out)?;
        self.out.flush()?;
        self.in_step = true;
        Ok(Applied::new(delta.add.len(), delta.delete.len()))
    }
}

impl<W: Write + Send> Backend for Text<W> {
    type State = FlowTable;
    type Delta = Delta;
    type Error = io::Error;

    async fn sync(&mut self, flows: &FlowTable) -> io::Result<Applied> {
        self.flows.clone_from(flows);
        self.write(None)
    }

    async fn update(&mut self, delta: &Delta) -> io::Result<Applied> {
        self.flows.apply(delta);
        self.write(Some(delta))
    }
}
