//! Reads the resolver's side of one tenant's TCP connections.
//!
//! A stream is read only from its start. Elsewhere, the text of a record could pass for a message.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, SystemTime};

use etherparse::TcpSlice;
use serde::{Deserialize, Serialize};

use super::Reply;

/// How many connections are followed at once, and how many bytes of unfinished messages they have.
const MOST_STREAMS: usize = 1024;
const MOST_BYTES: usize = 4 << 20;
/// After so long a silence, no resolver keeps a connection.
const LONGEST_SILENCE: Duration = Duration::from_secs(3600);

/// The client's end and the resolver's address.
pub type StreamKey = (SocketAddr, IpAddr);

#[derive(Serialize, Deserialize)]
pub struct Stream {
    /// The sequence numbers of its first byte and of the next.
    start: u32,
    next: u32,
    /// What has come since the last whole message.
    bytes: Vec<u8>,
    /// It is kept after its end, for what is sent again.
    has_ended: bool,
    /// Whether the pod may have had segments that the agent has not seen.
    is_copied: bool,
    used: SystemTime,
}

#[derive(Debug, PartialEq)]
pub enum Segment {
    /// The pod may have the segment once these are in force.
    Read(Vec<Reply>),
    /// It comes after a gap. It is sent again if the pod does not get it.
    Early,
    /// There is no telling where its messages begin.
    Lost,
}

#[derive(Default)]
pub struct Streams(pub BTreeMap<StreamKey, Stream>);

impl Streams {
    pub fn read(&mut self, key: StreamKey, tcp: &TcpSlice<'_>, is_copy: bool) -> Segment {
        let first = tcp.sequence_number().wrapping_add(tcp.syn().into());
        let used = SystemTime::now();
        if tcp.syn() && self.0.get(&key).is_none_or(|stream| stream.start != first) {
            let (bytes, has_ended, is_copied) = Default::default();
            let stream = Stream { start: first, next: first, bytes, has_ended, is_copied, used };
            self.0.insert(key, stream);
        }
        let unread =
            |outcome| if tcp.payload().is_empty() { Segment::Read(Vec::new()) } else { outcome };
        let Some(stream) = self.0.get_mut(&key) else { return unread(Segment::Lost) };
        stream.has_ended |= tcp.fin() || tcp.rst();
        let Ok(seen) = usize::try_from(stream.next.wrapping_sub(first).cast_signed()) else {
            return unread(if stream.is_copied { Segment::Lost } else { Segment::Early });
        };
        let new = tcp.payload().get(seen..).unwrap_or_default();
        stream.bytes.extend(new);
        stream.next = stream.next.wrapping_add(new.len() as u32);
        stream.is_copied = is_copy;
        stream.used = used;

        let mut replies = Vec::new();
        let mut unread = &stream.bytes[..];
        while let Some((&length, rest)) = unread.split_first_chunk()
            && let Some((message, rest)) = rest.split_at_checked(u16::from_be_bytes(length).into())
        {
            replies.extend(Reply::read(key.0.ip(), message));
            unread = rest;
        }
        if unread.len() < stream.bytes.len() {
            stream.bytes = unread.to_vec();
        }
        Segment::Read(replies)
    }

    /// Forgets the connections that have ended, and then those that have been silent longest.
    pub fn make_room(&mut self) {
        let mut bytes: usize = self.0.values().map(|stream| stream.bytes.len()).sum();
        if self.0.len() <= MOST_STREAMS && bytes <= MOST_BYTES {
            return;
        }
        let order = self.0.iter().map(|(&key, stream)| (!stream.has_ended, stream.used, key));
        let mut order = Vec::from_iter(order);
        order.sort_unstable();
        for (.., key) in order {
            if self.0.len() <= MOST_STREAMS / 8 * 7 && bytes <= MOST_BYTES / 8 * 7 {
                break;
            }
            bytes -= self.0.remove(&key).map_or(0, |stream| stream.bytes.len());
        }
    }

    pub fn expire(&mut self) {
        self.0.retain(|_, stream| stream.used.elapsed().unwrap_or_default() < LONGEST_SILENCE);
    }
}

#[cfg(test)]
mod tests {
    use etherparse::TcpHeader;

    use super::super::message::tests::{CLIENT, response};
    use super::*;

    fn read(streams: &mut Streams, port: u16, offset: usize, payload: &[u8]) -> Segment {
        let mut header = TcpHeader::new(53, port, (u32::MAX - 9).wrapping_add(offset as u32), 1000);
        header.syn = offset == 0;
        let segment = [&header.to_bytes()[..], payload].concat();
        let key = ((CLIENT, port).into(), [10, 96, 0, 10].into());
        streams.read(key, &TcpSlice::from_slice(&segment).unwrap(), false)
    }

    #[test]
    fn a_message_is_read_however_it_is_split_and_only_from_its_streams_start() {
        let bytes = [&(response().len() as u16).to_be_bytes()[..], &response()].concat();
        let nothing = Segment::Read(Vec::new());
        let reply = Reply::read(CLIENT.into(), &response());
        for split in 1..bytes.len() {
            let streams = &mut Streams::default();
            assert_eq!(read(streams, 1, 1, &bytes), Segment::Lost);
            assert_eq!(read(streams, 1, 0, &[]), nothing);
            assert_eq!(read(streams, 1, 1 + split, &bytes[split..]), Segment::Early);
            assert_eq!(read(streams, 1, 1, &bytes[..split]), nothing);
            assert_eq!(read(streams, 1, 0, &[]), nothing);
            let rest = read(streams, 1, 1 + split / 2, &bytes[split / 2..]);
            assert_eq!(rest, Segment::Read(vec![reply.clone().unwrap()]));
            assert_eq!(read(streams, 1, 1, &bytes), nothing);
        }
    }

    #[test]
    fn unfinished_messages_take_bounded_room() {
        let mut streams = Streams::default();
        for port in 0..200 {
            read(&mut streams, port, 0, &[0xff; 60_000]);
            streams.make_room();
        }
        assert!((1..=MOST_BYTES / 60_000).contains(&streams.0.len()));
    }
}
