//! Takes the resolver's packets from the switch, and passes them on once policy has their addresses.
//!
//! It has a thread of its own and never waits for the event loop, because the switch drops packets that are not
//! read at once, whichever tenant they are for.

use std::io;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use tenantflow_compile::flow::Field;
use tenantflow_ovs_backend::{Bridge, Options, PacketIn, Packets};
use tokio::sync::{mpsc, oneshot};
use xxhash_rust::xxh3::xxh3_64;

use super::flows::{Interception, RESOLVER};
use super::queues::{Batch, Frames, Queues, Saved};
use super::{Layout, Reply};

const RETRY: Duration = Duration::from_millis(100);

/// Some of the resolver's replies. They go on to their pods when this is dropped.
pub struct Replies {
    pub(super) replies: Vec<Reply>,
    _held: oneshot::Sender<()>,
}

enum Command {
    Resume(Saved),
    Stop(oneshot::Sender<Saved>),
}

/// Takes the resolver's packets from the switch, and passes them on once policy has their addresses.
///
/// Dropping it ends the thread.
pub struct Relay(mpsc::UnboundedSender<Command>);

impl Relay {
    /// Returns once it gets the switch's packets, or has failed to for now. It only collects them
    /// until it is resumed.
    pub async fn start<T: From<Replies> + Send + 'static>(
        options: Options,
        layout: Layout,
        inbox: mpsc::Sender<T>,
    ) -> io::Result<Self> {
        let (commands, to_obey) = mpsc::unbounded_channel();
        let (tried, has_tried) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new().name("dns".to_owned()).spawn(move || {
            runtime.block_on(async {
                let bridge = Bridge::new(options);
                let mut switch = Switch { bridge, layout, packets: None, next_try: Instant::now() };
                switch.connect().await;
                let _ = tried.send(());
                run(switch, inbox, to_obey).await;
            });
        })?;
        has_tried.await.map_err(io::Error::other)?;
        Ok(Self(commands))
    }

    /// Has it start to pass packets on, with what the last relay has left.
    pub fn resume(&self, saved: Saved) {
        let _ = self.0.send(Command::Resume(saved));
    }

    /// Passes on all that the switch has sent so far, for which the event loop must be running.
    pub async fn stop(&self) -> Saved {
        let (reply, saved) = oneshot::channel();
        let _ = self.0.send(Command::Stop(reply));
        saved.await.unwrap_or_default()
    }

    /// Returns if the thread has ended.
    pub async fn ended(&self) {
        self.0.closed().await;
    }
}

struct Switch {
    bridge: Bridge,
    layout: Layout,
    packets: Option<Packets>,
    next_try: Instant,
}

impl Switch {
    async fn connect(&mut self) {
        self.packets = self.bridge.packets(RESOLVER).await.ok();
        self.next_try = Instant::now() + RETRY;
    }

    async fn next(&mut self) -> (Interception, Vec<u8>) {
        loop {
            let Some(packets) = &mut self.packets else {
                tokio::time::sleep_until(self.next_try.into()).await;
                self.connect().await;
                continue;
            };
            match packets.next().await {
                Ok(PacketIn { fields, frame, .. }) => {
                    return (self.layout.interception(fields), frame);
                }
                Err(error) => tracing::debug!(%error, "cannot listen for DNS answers"),
            }
        }
    }

    fn send(&mut self, frames: Frames) {
        let Some(packets) = &mut self.packets else { return };
        for (fields, frame) in frames {
            packets.execute(
                fields.reported(Field::InPort) as u16,
                &self.layout.resume(&fields),
                &frame,
            );
        }
    }

    async fn flush(&mut self) {
        if let Some(packets) = &mut self.packets
            && let Err(error) = packets.flush().await
        {
            tracing::debug!(%error, "cannot pass on the last DNS answers");
        }
    }
}

/// Returns the frames once the replies are in force.
async fn learn(
    Batch { replies, frames }: Batch,
    inbox: &mpsc::Sender<impl From<Replies>>,
) -> Frames {
    if !replies.is_empty() {
        let (sender, in_force) = oneshot::channel();
        let _ = inbox.send(Replies { replies, _held: sender }.into()).await;
        let _ = in_force.await;
    }
    frames
}

async fn run(
    mut switch: Switch,
    inbox: mpsc::Sender<impl From<Replies>>,
    mut commands: mpsc::UnboundedReceiver<Command>,
) {
    let mut queues = Queues::default();
    let mut is_resumed = false;
    let mut learning = pin!(Fuse::terminated());
    let mut hours = tokio::time::interval(Duration::from_secs(3600));
    let reply = loop {
        let due = queues.due.filter(|_| is_resumed && learning.is_terminated());
        if due.is_some_and(|due| due <= Instant::now()) {
            learning.set(learn(queues.take_batch(), &inbox).fuse());
            continue;
        }
        tokio::select! {
            (interception, frame) = switch.next() => queues.enqueue(interception, frame),
            frames = &mut learning => switch.send(frames),
            () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now).into()), if due.is_some() => {}
            _ = hours.tick() => queues.expire(),
            command = commands.recv() => match command {
                Some(Command::Resume(saved)) => {
                    queues.restore(saved);
                    is_resumed = true;
                }
                Some(Command::Stop(reply)) => break reply,
                None => return,
            },
        }
    };

    // A successor listens by now, so it has all that comes after this.
    switch.flush().await;
    while let Some((interception, frame)) = switch.next().now_or_never() {
        queues.enqueue(interception, frame);
    }
    let mut frames = if learning.is_terminated() { Vec::new() } else { learning.await };
    let passed = frames.iter().map(|(_, frame)| frame).chain(queues.queued());
    let passed = passed.map(|frame| xxh3_64(frame)).collect();
    while queues.due.is_some() {
        frames.extend(learn(queues.take_batch(), &inbox).await);
    }
    switch.send(frames);
    switch.flush().await;
    let _ = reply.send(queues.into_saved(passed));
}
