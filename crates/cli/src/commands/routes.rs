//! `tenantflow routes` lists the tenants' routed prefixes and their next hops, for a BGP speaker to
//! announce. It reads the allocations from the input, and makes none.

use std::io::Write;

use serde_json::{Value, json};
use tenantflow::model::provider::{Route, Topology};
use tenantflow_report::text::Escaped;

use crate::args::{Format, Routes};
use crate::diagnostics::Reporter;
use crate::{Answer, Refusal, input, output};

pub fn run(args: &Routes, reporter: &mut Reporter) -> Result<Answer, Refusal> {
    let routes = Topology::new(&*input::cluster(&args.input, reporter)?).routes();
    output::print(reporter, |out| match args.report.format {
        Format::Text => {
            routes.iter().try_for_each(|Route { network, prefix, next_hop, tenant, .. }| {
                writeln!(out, "{} via {next_hop} on {} for {tenant}", prefix.cidr, Escaped(network))
            })
        }
        Format::Json => {
            let routes =
                routes.iter().map(|Route { network, prefix, next_hop, tenant, .. }| {
                    json!({
                        "prefix": prefix.cidr.to_string(), "nextHop": next_hop, "network": network,
                        "subnetPool": prefix.pool, "tenant": tenant.to_string(),
                    })
                });
            output::write_json(out, &json!({"routes": Value::from_iter(routes)}))
        }
    })?;
    Ok(Answer::Yes)
}
