//! Waits for the datapath's cache, of which OpenFlow knows nothing.

use std::io;
use std::pin::pin;
use std::time::Duration;

use super::{Control, Options};

/// Returns once every cached flow has been held against the present table, or at once if there is
/// no control socket to ask.
///
/// Left alone, revalidators start a round only twice a second, so `nudge` must start one.
pub(super) async fn wait(options: &Options, nudge: impl Fn()) -> io::Result<()> {
    let Some(control) = Control::find(options) else { return Ok(()) };
    // The first round may have begun before the change.
    for _ in 0..2 {
        let mut round = pin!(control.call("revalidator/wait", &[]));
        // A nudge may overtake the request, so it is repeated.
        let mut pause = Duration::from_millis(1);
        loop {
            if let Ok(reply) = tokio::time::timeout(pause, &mut round).await {
                reply?;
                break;
            }
            nudge();
            pause *= 4;
        }
    }
    Ok(())
}
