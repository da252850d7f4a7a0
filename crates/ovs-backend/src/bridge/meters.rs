//! The meters that logging flows need. A bundle cannot hold them, so they go before and after it.

use std::collections::BTreeMap;

use tenantflow_compile::flow::{Action, Flow, Meter};

use super::Error;
use super::connection::Connection;
use crate::openflow::{Part, Request};

/// By id.
pub(super) type Meters = BTreeMap<u32, Meter>;

pub(super) fn of(flow: &Flow) -> impl Iterator<Item = (u32, Meter)> {
    flow.actions().iter().filter_map(|action| match *action {
        Action::Log(meter) => Some((meter.id, meter)),
        _ => None,
    })
}

/// The requests that change the bridge's meters.
#[derive(Default)]
pub(super) struct MeterPlan {
    /// Before the bundle.
    pub prepare: Vec<Request<'static>>,
    /// If the bundle fails.
    pub undo: Vec<Request<'static>>,
    /// If it succeeds.
    pub finish: Vec<Request<'static>>,
    /// A flow finds its meter when it is added, so those that have these must be added again.
    pub new: Meters,
}

impl MeterPlan {
    /// `ours` are the meters that our flows on the bridge use, or used.
    pub async fn new(
        connection: &mut Connection,
        wanted: &Meters,
        ours: &Meters,
        take_over: bool,
    ) -> Result<Self, Error> {
        let mut plan = Self::default();
        if wanted.is_empty() && ours.is_empty() {
            return Ok(plan);
        }
        let mut present = BTreeMap::new();
        for part in connection.query("to list its meters", Request::Meters).await? {
            if let Part::Meters(meters) = part {
                present.extend(meters);
            }
        }
        for (&id, &meter) in wanted {
            match present.get(&id) {
                None => {
                    plan.prepare.push(Request::AddMeter(meter));
                    plan.undo.push(Request::DeleteMeter(id));
                    plan.new.insert(id, meter);
                }
                Some(&found) if found == Some(meter) => {}
                Some(found) if take_over || ours.contains_key(&id) => {
                    plan.prepare.push(Request::ModifyMeter(meter));
                    plan.undo.extend(found.map(Request::ModifyMeter));
                }
                Some(_) => return Err(Error::ForeignMeter(id)),
            }
        }
        // Deleting a meter deletes the flows that it limits, so one that someone has changed stays.
        let unused = ours.values().filter(|meter| !wanted.contains_key(&meter.id));
        let unchanged = unused.filter(|&&meter| present.get(&meter.id) == Some(&Some(meter)));
        plan.finish.extend(unchanged.map(|meter| Request::DeleteMeter(meter.id)));
        Ok(plan)
    }
}
