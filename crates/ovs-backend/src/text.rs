//! The backend that writes scripts for `ovs-ofctl`.
//!
//! Running the scripts in order brings a bridge to the last table given, and touches no flow with
//! another cookie. After a failed write, the next script replaces all of our flows.

use std::collections::BTreeSet;
use std::io::{self, Write};

use tenantflow_compile::Layout;
use tenantflow_openflow::{Delta, FlowTable, Group};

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
    /// With scripts for `ovs-ofctl bundle`, the ids of the groups that the bridge may have.
    groups: Option<BTreeSet<u32>>,
}

impl<W: Write> Text<W> {
    /// Scripts that touch only the flows with the layout's cookie.
    pub fn new(out: W, layout: &Layout) -> Self {
        let cookie = (layout.cookie, layout.cookie_mask);
        Self { out, cookie, flows: FlowTable::default(), in_step: false, groups: None }
    }

    /// The same for `ovs-ofctl -O OpenFlow15 bundle BRIDGE -`, whose scripts can change groups too.
    pub fn with_groups(out: W, layout: &Layout) -> Self {
        Self { groups: Some(BTreeSet::new()), ..Self::new(out, layout) }
    }

    /// The writer.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    fn write(&mut self, delta: Option<&Delta>) -> io::Result<Applied> {
        let in_step = std::mem::take(&mut self.in_step);
        let ours = format!("cookie={:#x}/{:#x}", self.cookie.0, self.cookie.1);
        if self.groups.is_none() && self.flows.groups().len() > 0 {
            return Err(io::Error::other(
                "`ovs-ofctl add-flows` takes no group; use `Text::with_groups`",
            ));
        }
        let flow = if self.groups.is_some() { "flow " } else { "" };
        let mut whole;
        let delta = match delta.filter(|_| in_step) {
            Some(delta) => delta,
            None => {
                writeln!(self.out, "{flow}delete {ours}")?;
                whole = FlowTable::default().delta_to(&self.flows);
                whole.delete_groups.extend(
                    self.groups.iter().flatten().filter(|&&id| self.flows.group(id).is_none()),
                );
                &whole
            }
        };
        self.groups.iter_mut().for_each(|ids| ids.extend(delta.add_groups.iter().map(Group::id)));
        delta
            .add_groups
            .iter()
            .try_for_each(|group| writeln!(self.out, "group add_or_mod {group}"))?;
        delta
            .delete
            .iter()
            .try_for_each(|key| writeln!(self.out, "{flow}delete_strict {ours},{key}"))?;
        delta.add.iter().try_for_each(|added| writeln!(self.out, "{flow}add {added}"))?;
        delta
            .delete_groups
            .iter()
            .try_for_each(|id| writeln!(self.out, "group delete group_id={id}"))?;
        writeln!(self.out)?;
        self.out.flush()?;
        self.in_step = true;
        for id in &delta.delete_groups {
            self.groups.as_mut().map(|ids| ids.remove(id));
        }
        Ok(delta.into())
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
