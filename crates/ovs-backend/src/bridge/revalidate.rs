//! Waits for the datapath's cache, of which OpenFlow knows nothing.

use std::io;
use std::pin::pin;
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Options;
use crate::Remote;
use crate::remote::Stream;

/// Returns once every cached flow has been held against the present table, or at once if there
/// is no control socket to ask.
///
/// Left alone, revalidators start a round only twice a second, so `nudge` must start one.
pub(super) async fn wait(options: &Options, nudge: impl Fn()) -> io::Result<()> {
    let Some(control) = options.control.clone().or_else(|| find_control(&options.remote)) else {
        return Ok(());
    };
    let rounds = async {
        let mut stream = control.connect().await.map_err(io::Error::other)?;
        // The first round may have begun before the change.
        for _ in 0..2 {
            stream.write_all(br#"{"id":0,"method":"revalidator/wait","params":[]}"#).await?;
            stream.flush().await?;
            let (mut reply, mut pause) = (pin!(reply(&mut stream)), Duration::from_millis(20));
            loop {
                nudge();
                if let Ok(reply) = tokio::time::timeout(pause, &mut reply).await {
                    break reply?;
                }
                // The nudge may have overtaken the request.
                pause *= 4;
            }
        }
        io::Result::Ok(())
    };
    tokio::time::timeout(options.timeout, rounds).await?
}

fn find_control(bridge: &Remote) -> Option<Remote> {
    let directory = bridge.path()?.parent()?;
    let process = std::fs::read_to_string(directory.join("ovs-vswitchd.pid")).ok()?;
    let process: u32 = process.trim().parse().ok()?;
    Some(Remote::unix(directory.join(format!("ovs-vswitchd.{process}.ctl"))))
}

async fn reply(stream: &mut Stream) -> io::Result<()> {
    let mut text = Vec::new();
    while text.len() < 4096 && stream.read_buf(&mut text).await? > 0 {
        match serde_json::from_slice::<Value>(&text) {
            Ok(reply) if reply["error"].is_null() => return Ok(()),
            Ok(reply) => return Err(io::Error::other(reply["error"].to_string())),
            Err(error) if error.is_eof() => {}
            Err(error) => return Err(error.into()),
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
