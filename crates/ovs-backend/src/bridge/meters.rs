//! Gives a bridge the meters that its flows need.
//!
//! A bundle cannot hold meters, so they are sent before it. No meter is ever deleted, because the
//! switch would delete all flows that use it, whoever owns them.

use std::collections::BTreeMap;

use tenantflow_openflow::wire::{Reply, Request};
use tenantflow_openflow::{Flow, Meter};

use super::connection::Connection;
use super::{Error, Options};

/// By id.
pub(super) type Meters = BTreeMap<u32, Meter>;

pub(super) fn of(flow: &Flow) -> impl Iterator<Item = (u32, Meter)> {
    flow.meters().map(|meter| (meter.id, meter))
}

/// What gives a bridge the meters that it lacks.
#[derive(Default)]
pub(super) struct MeterPlan {
    pub requests: Vec<Request<'static>>,
    /// A flow finds its meter when it is added, so those that have these must be added again.
    pub new: Meters,
}

impl MeterPlan {
    pub async fn new(
        connection: &mut Connection,
        wanted: &Meters,
        options: &Options,
    ) -> Result<Self, Error> {
        let mut plan = Self::default();
        if wanted.is_empty() {
            return Ok(plan);
        }
        let mut present = BTreeMap::new();
        for reply in connection.ask("to list its meters", &[Request::Meters]).await? {
            if let Reply::Meters(meters) = reply {
                present.extend(meters);
            }
        }
        let takes_all = options.take_over && options.tables.is_none();
        for (&id, &meter) in wanted {
            match present.get(&id) {
                None => {
                    plan.requests.push(Request::AddMeter(meter));
                    plan.new.insert(id, meter);
                }
                Some(&found) if found == Some(meter) => {}
                // The layout gives us the id, so a meter of our kind there is ours.
                Some(found) if found.is_some() || takes_all => {
                    plan.requests.push(Request::ModifyMeter(meter));
                }
                Some(_) => return Err(Error::ForeignMeter(id)),
            }
        }
        Ok(plan)
    }
}
