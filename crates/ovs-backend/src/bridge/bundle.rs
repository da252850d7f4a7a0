//! Makes changes to flows as one atomic bundle.

use std::time::Duration;

use super::Error;
use super::connection::Connection;
use tenantflow_openflow::wire::{Bundle, ErrorCode, FlowMod, Request};

/// How many changes are encoded and sent before we wait to hear of errors.
const BATCH: usize = 4096;
/// The switch says nothing while it commits. This is many times what it takes for a change.
const COMMIT_ALLOWANCE: Duration = Duration::from_millis(1);

/// Makes all of the changes or none. `progress` is told how many are sent, if they are many.
pub(super) async fn commit(
    connection: &mut Connection,
    changes: &[FlowMod<'_>],
    progress: impl Fn(usize),
) -> Result<(), Error> {
    if changes.is_empty() {
        return Ok(());
    }
    connection.send(Request::Bundle(Bundle::Open));
    let blame = |(index, code): (usize, ErrorCode)| match changes.get(index) {
        Some(FlowMod::Add(flow)) => Error::Refused(Box::new((*flow).clone()), code),
        Some(_) => Error::Request("to delete a flow", code),
        None => Error::Request("the bundle", code),
    };
    if let Err(error) = fill(connection, changes, progress, blame).await {
        if !error.is_fatal() {
            connection.send(Request::Bundle(Bundle::Discard));
            connection.barrier(Duration::ZERO).await?;
        }
        return Err(error);
    }
    connection.send(Request::Bundle(Bundle::Commit));
    let allowance = COMMIT_ALLOWANCE * changes.len().try_into().unwrap_or(u32::MAX);
    connection.barrier(allowance).await?.error.map(blame).map_or(Ok(()), Err)
}

/// A switch leaves a change that it refuses out of the bundle, and would commit the rest. So we
/// hear of every error before we commit, unless there is no rest.
async fn fill(
    connection: &mut Connection,
    changes: &[FlowMod<'_>],
    progress: impl Fn(usize),
    blame: impl Fn((usize, ErrorCode)) -> Error,
) -> Result<(), Error> {
    for (start, batch) in (0..).step_by(BATCH).zip(changes.chunks(BATCH)) {
        if changes.len() > BATCH {
            progress(start);
        }
        for (index, &change) in (start..).zip(batch) {
            // A deletion has only a match, which is short.
            if let (Err(_), FlowMod::Add(flow)) = (connection.send_change(index, change), change) {
                return Err(Error::Unfit(
                    Box::new(flow.clone()),
                    "does not fit an OpenFlow message",
                ));
            }
        }
        if changes.len() > 1
            && let Some(error) = connection.barrier(Duration::ZERO).await?.error
        {
            return Err(blame(error));
        }
    }
    if changes.len() > BATCH {
        progress(changes.len());
    }
    Ok(())
}
