//! Writes the table as text for `ovs-ofctl`, with comments that name ports, tables and rules.
//! Users' names appear only in comments, and are escaped there, so no name can inject a flow.

use std::collections::BTreeSet;
use std::fmt;

use tenantflow_cluster::DEFAULT_NETWORK;

use crate::flow::Flow;
use crate::ovs::address::Ports;
use crate::ovs::engine::Engine;

pub(crate) struct Dump<'a>(pub &'a Engine);

impl Dump<'_> {
    fn ports(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(bridge) = self.0.plan.standalone else { return Ok(()) };
        writeln!(f, "# port {}: uplink\n# port {}: host", bridge.uplink, bridge.host)?;
        for (port, pod, network) in Ports::list(&self.0.endpoints.owners, &self.0.plan) {
            write!(f, "# port {}: {pod}, {}", port.ofport, port.mac)?;
            if network != DEFAULT_NETWORK {
                write!(f, ", network {network:?}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl fmt::Display for Dump<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ports(f)?;
        let Engine { plan, passes, store, .. } = self.0;
        for meter in BTreeSet::from_iter(store.table().unordered().flat_map(Flow::meters)) {
            writeln!(f, "# before these flows: ovs-ofctl -O OpenFlow15 add-meter BRIDGE {meter}")?;
        }
        let mut table = None;
        let mut rule = (0, false);
        for flow in store.table().iter() {
            let number = flow.key().table();
            if table.replace(number) != Some(number) {
                rule = (0, false);
                if let Some(table) = plan.table(number) {
                    writeln!(f, "#\n# table {number}, {table}: {}", table.purpose())?;
                }
            }
            let is_shared = flow.is_clause() && crate::flow::rule_number(flow) == 0;
            let was = std::mem::replace(&mut rule, (crate::flow::rule_number(flow), is_shared));
            if was != rule {
                match passes.rules.origin(rule.0) {
                    Some(origin) if origin.audit.is_some() => {
                        writeln!(f, "# {origin} ({}, audit)", origin.owner())?
                    }
                    Some(origin) => writeln!(f, "# {origin} ({})", origin.owner())?,
                    None if is_shared => writeln!(f, "# clauses that rules may share")?,
                    None => writeln!(f, "# otherwise")?,
                }
            }
            writeln!(f, "{flow}")?;
        }
        Ok(())
    }
}
