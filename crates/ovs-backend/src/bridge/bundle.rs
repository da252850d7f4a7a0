//! Sends changes to flows as one atomic bundle.
//!
//! The bridge gets all of the changes or none, and no packet sees a part of them. If the switch
//! refuses a flow, the error names that flow.

use std::time::Duration;

use tenantflow_openflow::wire::{Bundle, ErrorCode, FlowMod, Request};

use super::connection::Connection;
use super::{Error, Status};

/// How many changes are encoded and sent before we wait to hear of errors.
const BATCH: usize = 4096;
/// The switch says nothing while it commits. This is many times what it takes for a change.
const COMMIT_ALLOWANCE: Duration = Duration::from_millis(1);

/// Makes all of the changes or none. `report` is told how many are sent, if they are many.
#[tracing::instrument(name = "bundle", level = "debug", skip_all, fields(changes = changes.len()))]
pub(super) async fn commit(
    connection: &mut Connection,
    changes: &[FlowMod<'_>],
    report: impl Fn(Status),
) -> Result<(), Error> {
    if changes.is_empty() {
        return Ok(());
    }
    connection.send(Request::Bundle(Bundle::Open));
    if let Err(error) = fill(connection, changes, report).await {
        if !error.is_fatal() {
            connection.send(Request::Bundle(Bundle::Discard));
            connection.barrier(Duration::ZERO).await?;
        }
        return Err(error);
    }
    connection.send(Request::Bundle(Bundle::Commit));
    let allowance = COMMIT_ALLOWANCE * changes.len().try_into().unwrap_or(u32::MAX);
    let answers = connection.barrier(allowance).await?;
    answers.error.map_or(Ok(()), |error| Err(blame(changes, error)))
}

/// A switch leaves a change that it refuses out of the bundle, and would commit the rest. So we
/// hear of every error before we commit, unless there is no rest.
async fn fill(
    connection: &mut Connection,
    changes: &[FlowMod<'_>],
    report: impl Fn(Status),
) -> Result<(), Error> {
    let progress = |sent| {
        if changes.len() > BATCH {
            report(Status::Sending { sent, total: changes.len() });
        }
    };
    for (start, batch) in (0..).step_by(BATCH).zip(changes.chunks(BATCH)) {
        progress(start);
        for (index, &change) in (start..).zip(batch) {
            const TOO_LONG: &str = "does not fit an OpenFlow message";
            match (connection.send_change(index, change), change) {
                (Err(_), FlowMod::Add(flow)) => {
                    return Err(Error::Unfit(flow.clone().into(), TOO_LONG));
                }
                (Err(_), FlowMod::AddGroup(group)) => {
                    return Err(Error::UnfitGroup(group.id(), TOO_LONG));
                }
                // A deletion is short.
                _ => {}
            }
        }
        if changes.len() > 1
            && let Some(error) = connection.barrier(Duration::ZERO).await?.error
        {
            return Err(blame(changes, error));
        }
    }
    progress(changes.len());
    Ok(())
}

/// The error for the change that the switch refused.
fn blame(changes: &[FlowMod<'_>], (index, code): (usize, ErrorCode)) -> Error {
    match changes.get(index) {
        Some(FlowMod::Add(flow)) => Error::Refused(Box::new((*flow).clone()), code),
        Some(FlowMod::AddGroup(_) | FlowMod::DeleteGroup(_)) => Error::Request("a group", code),
        Some(FlowMod::Delete(..) | FlowMod::DeleteAll(..)) => {
            Error::Request("to delete a flow", code)
        }
        None => Error::Request("the bundle", code),
    }
}
