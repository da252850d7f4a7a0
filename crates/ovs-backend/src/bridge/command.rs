//! Sends commands to a bridge's reconciler, and waits until they are in force.
//!
//! OpenFlow confirms only that the flow tables have changed. The datapath goes on using its cached
//! flows until the revalidators have checked them, so a change waits for those too. The caller does
//! that waiting, which leaves the reconciler free for the next command.

use std::io;
use std::pin::pin;
use std::time::Duration;

use tenantflow_openflow::{Delta, FlowTable};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::{Control, Error, Options};
use crate::Applied;

pub(super) enum Command {
    Sync(FlowTable),
    Update(Delta),
    /// These flows, in place of the last ones, stop floods of fragments beside any table.
    Block(FlowTable),
    /// Makes the switch start a round of revalidation.
    Revalidate,
}

pub(super) type Call = (Command, oneshot::Sender<Result<Applied, Error>>);

pub(super) type Calls = mpsc::UnboundedSender<Call>;

/// Has the reconciler make a change, and waits for the datapath's cache if the options say so.
pub(super) async fn change(
    options: &Options,
    calls: &Calls,
    command: Command,
) -> Result<Applied, Error> {
    let call = |command| {
        let (reply, answer) = oneshot::channel();
        // If the task is gone, so is `reply`, and the answer says so.
        let _ = calls.send((command, reply));
        answer
    };
    let mut applied = call(command).await.map_err(|_| Error::Stopped)??;
    if options.revalidate
        && applied.written + applied.deleted > 0
        && let Err(error) = await_revalidation(options, || drop(call(Command::Revalidate))).await
    {
        tracing::warn!(%error, "cannot wait for the datapath's cache");
        applied.lagging = true;
    }
    Ok(applied)
}

/// Returns once every cached flow has been held against the present table, or at once if there is
/// no control socket to ask.
///
/// Left alone, revalidators start a round only twice a second, so `start_round` must start one.
#[tracing::instrument(level = "debug", skip_all)]
async fn await_revalidation(options: &Options, start_round: impl Fn()) -> io::Result<()> {
    let Some(control) = Control::find(options) else { return Ok(()) };
    // The first round may have begun before the change.
    for _ in 0..2 {
        let mut round = pin!(control.call("revalidator/wait", &[]));
        // A round may start before the switch has the request, so we keep starting rounds.
        let mut pause = Duration::from_millis(1);
        while timeout(pause, &mut round).await.ok().transpose()?.is_none() {
            start_round();
            pause *= 4;
        }
    }
    Ok(())
}
