//! Holds the resolver's packets in a queue for each tenant, until they have been learnt from.
//!
//! Each batch takes a bounded part of every queue, so one tenant's flood delays no other's answers for long.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use etherparse::{IpNumber, TcpSlice, UdpSlice};
use serde::{Deserialize, Serialize};
use tenantflow_compile::flow::Match;
use xxhash_rust::xxh3::xxh3_64;

use super::Reply;
use super::flows::Interception;
use super::stream::{Segment, Stream, StreamKey, Streams};
use crate::packet::{Packet, Reassembly};

/// The most bytes in a tenant's queue.
const QUEUE: usize = 4 << 20;
/// A batch stops taking a tenant's packets once it has this many of its records and packets.
const TURN: usize = 1024;
/// How long copies wait, so that more share a batch. No pod waits for them, and each batch wakes the event loop.
const COPY_DELAY: Duration = Duration::from_millis(250);
/// How long after a hand-over the switch may still bring what the last process has passed on.
const OVERLAP: Duration = Duration::from_secs(2);

/// The TCP streams that one relay leaves to the next.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    streams: Vec<(u32, StreamKey, Stream)>,
    /// Hashes of the last frames that were passed on, which a successor has been sent too.
    passed: HashSet<u64>,
}

/// Each with its registers and metadata.
pub type Frames = Vec<(Match, Vec<u8>)>;

#[derive(Default)]
pub struct Batch {
    pub replies: Vec<Reply>,
    pub frames: Frames,
}

#[derive(Default)]
pub struct Queues {
    tenants: BTreeMap<u32, Tenant>,
    /// When the next batch is due, if any packet waits.
    pub due: Option<Instant>,
    /// What the last process has passed on, and until when it may come again.
    passed: Option<(HashSet<u64>, Instant)>,
    /// That of the last datagram that was split.
    fragment_id: u32,
}

#[derive(Default)]
struct Tenant {
    queue: VecDeque<(Interception, Vec<u8>)>,
    queued_bytes: usize,
    streams: Streams,
    reassembly: Reassembly,
}

impl Queues {
    pub fn enqueue(&mut self, interception: Interception, frame: Vec<u8>) {
        let now = Instant::now();
        self.passed.take_if(|(_, until)| *until < now);
        if self.passed.as_mut().is_some_and(|(passed, _)| passed.remove(&xxh3_64(&frame))) {
            return;
        }
        let tenant = self.tenants.entry(interception.tenant).or_default();
        if tenant.queued_bytes < QUEUE {
            tenant.queued_bytes += frame.len();
            let due = if interception.is_copy { now + COPY_DELAY } else { now };
            tenant.queue.push_back((interception, frame));
            self.due = Some(self.due.map_or(due, |earlier| earlier.min(due)));
        }
    }

    pub fn queued(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.tenants.values().flat_map(|tenant| &tenant.queue).map(|(_, frame)| frame)
    }

    pub fn take_batch(&mut self) -> Batch {
        let mut batch = Batch::default();
        for tenant in self.tenants.values_mut().filter(|tenant| !tenant.queue.is_empty()) {
            let mut work = 0;
            while work < TURN
                && let Some((interception, frame)) = tenant.queue.pop_front()
            {
                tenant.queued_bytes -= frame.len();
                self.fragment_id = self.fragment_id.wrapping_add(1);
                let (replies, instead) =
                    tenant.read(&frame, interception.is_copy, self.fragment_id);
                work += 1 + replies.iter().map(Reply::records).sum::<usize>();
                batch.replies.extend(replies);
                if !interception.is_copy {
                    let frames = instead.unwrap_or_else(|| vec![frame]).into_iter();
                    batch.frames.extend(frames.map(|frame| (interception.fields.clone(), frame)));
                }
            }
            tenant.streams.make_room();
        }
        let has_more = self.queued().next().is_some();
        self.due = has_more.then(Instant::now);
        batch
    }

    pub fn restore(&mut self, Saved { streams, mut passed }: Saved) {
        for (tenant, key, stream) in streams {
            self.tenants.entry(tenant).or_default().streams.0.insert(key, stream);
        }
        for tenant in self.tenants.values_mut() {
            tenant.queue.retain(|(_, frame)| !passed.remove(&xxh3_64(frame)));
            tenant.queued_bytes = tenant.queue.iter().map(|(_, frame)| frame.len()).sum();
        }
        self.passed = Some((passed, Instant::now() + OVERLAP));
    }

    pub fn into_saved(self, passed: HashSet<u64>) -> Saved {
        let streams = self.tenants.into_iter().flat_map(|(number, tenant)| {
            tenant.streams.0.into_iter().map(move |(key, stream)| (number, key, stream))
        });
        Saved { streams: streams.collect(), passed }
    }

    pub fn expire(&mut self) {
        self.tenants.retain(|_, tenant| {
            tenant.streams.expire();
            !(tenant.queue.is_empty() && tenant.streams.0.is_empty())
        });
    }
}

/// The replies that a frame completes, and the frames to send if that is not the frame itself.
type Outcome = (Vec<Reply>, Option<Vec<Vec<u8>>>);

impl Tenant {
    /// A fragment or a segment that completes nothing may go ahead, as the pod can do nothing with it.
    fn read(&mut self, frame: &[u8], is_copy: bool, fragment_id: u32) -> Outcome {
        let packet = Packet::read(frame).filter(|packet| !packet.has_extensions());
        let Some(packet) = packet else { return (Vec::new(), None) };
        let whole = packet.fragment.map(|fragment| self.reassembly.add(&packet, fragment));
        let payload = match &whole {
            None => packet.payload,
            Some(Some(payload)) => payload,
            Some(None) => return (Vec::new(), None),
        };
        if packet.protocol == IpNumber::UDP {
            let udp = UdpSlice::from_slice(payload).ok().filter(|udp| udp.source_port() == 53);
            let reply = udp.and_then(|udp| Reply::read(packet.destination, udp.payload()));
            let fragments = (whole.is_none() && !is_copy).then(|| packet.split(fragment_id));
            return (Vec::from_iter(reply), fragments.flatten());
        }
        let tcp = TcpSlice::from_slice(payload).ok().filter(|tcp| tcp.source_port() == 53);
        let Some(tcp) = tcp.filter(|_| packet.protocol == IpNumber::TCP) else {
            return (Vec::new(), None);
        };
        let key = ((packet.destination, tcp.destination_port()).into(), packet.source);
        match self.streams.read(key, &tcp, is_copy) {
            Segment::Read(replies) => (replies, None),
            Segment::Early => (Vec::new(), Some(Vec::new())),
            // The pod then asks again on a new connection, where it would wait on this one.
            Segment::Lost => (Vec::new(), Some(Vec::from_iter(packet.reset(&tcp)))),
        }
    }
}
