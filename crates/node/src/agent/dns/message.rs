//! From the resolver's frames to the addresses in them.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use etherparse::{NetSlice, SlicedPacket, TcpSlice, TransportSlice};
use hickory_proto::op::{Message, MessageType, ResponseCode};
use hickory_proto::rr::RData;

/// How many TCP connections are followed at once. Each holds 64 KB at most.
const STREAMS: usize = 256;

#[derive(Debug, Clone, PartialEq)]
pub struct Answer {
    /// The name that was asked for, in lower case and without the last dot.
    pub name: String,
    pub address: IpAddr,
    pub ttl: u32,
}

/// What the resolver has sent on one TCP connection, since its last whole message.
struct Stream {
    /// The sequence number of the next byte.
    next: u32,
    bytes: Vec<u8>,
    /// It is kept after its end, for what is sent again.
    has_ended: bool,
}

#[derive(Default)]
pub struct Reader {
    /// By the client's end and the resolver's address.
    streams: HashMap<(SocketAddr, IpAddr), Stream>,
}

impl Reader {
    /// `None` if the frame may hold answers that cannot be read yet, so that the pod must not get it.
    pub fn read(&mut self, frame: &[u8]) -> Option<Vec<Answer>> {
        let Ok(packet) = SlicedPacket::from_ethernet(frame) else { return Some(Vec::new()) };
        let [resolver, client]: [IpAddr; 2] = match &packet.net {
            Some(NetSlice::Ipv4(ip)) => {
                [ip.header().source().into(), ip.header().destination().into()]
            }
            Some(NetSlice::Ipv6(ip)) => {
                [ip.header().source().into(), ip.header().destination().into()]
            }
            _ => return Some(Vec::new()),
        };
        match &packet.transport {
            Some(TransportSlice::Udp(udp)) => Some(answers(udp.payload())),
            Some(TransportSlice::Tcp(tcp)) => {
                self.segment(((client, tcp.destination_port()).into(), resolver), tcp)
            }
            _ => Some(Vec::new()),
        }
    }

    /// A stream is read only from its start. Elsewhere, the text of a record could pass for a message.
    fn segment(&mut self, ends: (SocketAddr, IpAddr), tcp: &TcpSlice<'_>) -> Option<Vec<Answer>> {
        let first = tcp.sequence_number().wrapping_add(tcp.syn().into());
        if tcp.syn() {
            self.make_room(ends.0.ip());
            self.streams.insert(ends, Stream { next: first, bytes: Vec::new(), has_ended: false });
        }
        let Some(stream) = self.streams.get_mut(&ends) else {
            return tcp.payload().is_empty().then(Vec::new);
        };
        stream.has_ended |= tcp.fin() || tcp.rst();
        // What comes after a gap is sent again if the pod does not get it.
        let Ok(seen) = usize::try_from(stream.next.wrapping_sub(first).cast_signed()) else {
            return tcp.payload().is_empty().then(Vec::new);
        };
        let new = tcp.payload().get(seen..).unwrap_or_default();
        stream.bytes.extend(new);
        stream.next = stream.next.wrapping_add(new.len() as u32);

        let mut found = Vec::new();
        while let Some((&length, rest)) = stream.bytes.split_first_chunk()
            && let Some(message) = rest.get(..u16::from_be_bytes(length).into())
        {
            found.extend(answers(message));
            stream.bytes.drain(..2 + message.len());
        }
        Some(found)
    }

    /// Those that have ended go first, and then this client's.
    fn make_room(&mut self, client: IpAddr) {
        for round in 0..3 {
            if self.streams.len() >= STREAMS {
                self.streams
                    .retain(|ends, it| [!it.has_ended, ends.0.ip() != client, false][round]);
            }
        }
    }
}

/// The addresses to which the question's name leads, by any aliases. Other records do not count.
fn answers(bytes: &[u8]) -> Vec<Answer> {
    let Ok(Message { metadata, queries, answers, .. }) = Message::from_vec(bytes) else {
        return Vec::new();
    };
    let is_answer = (metadata.message_type, metadata.response_code)
        == (MessageType::Response, ResponseCode::NoError);
    let ([question], true) = (&queries[..], is_answer) else { return Vec::new() };
    let (mut owner, mut ttl) = (question.name(), u32::MAX);
    // No chain is longer than the list, unless it is a loop.
    for _ in answers.iter().take(32) {
        let alias = answers.iter().find_map(|record| match &record.data {
            RData::CNAME(target) if record.name == *owner => Some((&target.0, record.ttl)),
            _ => None,
        });
        let Some((target, alias_ttl)) = alias else { break };
        (owner, ttl) = (target, ttl.min(alias_ttl));
    }
    let name = question.name().to_ascii().to_ascii_lowercase();
    let name = name.strip_suffix('.').unwrap_or(&name);
    // A label that holds a dot must not pass for two.
    let records = answers.iter().filter(|record| record.name == *owner && !name.contains('\\'));
    Vec::from_iter(records.filter_map(|record| {
        let address = record.data.ip_addr().filter(|it| it.to_canonical() == *it)?;
        Some(Answer { name: name.to_owned(), address, ttl: ttl.min(record.ttl) })
    }))
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;
    use hickory_proto::op::{OpCode, Query};
    use hickory_proto::rr::rdata::{A, CNAME};
    use hickory_proto::rr::{Name, Record, RecordType};

    use super::*;

    fn response() -> Vec<u8> {
        let name = |text| Name::from_ascii(text).unwrap();
        let mut message = Message::response(1, OpCode::Query);
        message.add_query(Query::query(name("WWW.example.com."), RecordType::A));
        message.add_answers([
            Record::from_rdata(name("edge.example.net."), 60, RData::A(A::new(192, 0, 2, 1))),
            Record::from_rdata(
                name("www.example.com."),
                30,
                RData::CNAME(CNAME(name("edge.example.net."))),
            ),
            Record::from_rdata(name("other.example.org."), 60, RData::A(A::new(192, 0, 2, 2))),
        ]);
        message.to_vec().unwrap()
    }

    fn expected() -> [Answer; 1] {
        [Answer { name: "www.example.com".into(), address: [192, 0, 2, 1].into(), ttl: 30 }]
    }

    #[test]
    fn only_the_questions_chain_counts_and_lasts_as_its_shortest_link() {
        assert_eq!(answers(&response()), expected());
        for length in 0..response().len() {
            assert_eq!(answers(&response()[..length]), []);
        }
    }

    #[test]
    fn a_message_over_tcp_is_read_however_it_is_split_and_only_from_its_streams_start() {
        let bytes = [&(response().len() as u16).to_be_bytes()[..], &response()].concat();
        let frame = |offset: u32, syn: bool, payload: &[u8]| {
            let ip =
                PacketBuilder::ethernet2([2; 6], [2; 6]).ipv4([10, 96, 0, 10], [10, 0, 0, 1], 64);
            let (tcp, mut frame) =
                (ip.tcp(53, 40_000, (u32::MAX - 9).wrapping_add(offset), 1000), Vec::new());
            if syn { tcp.syn() } else { tcp }.write(&mut frame, payload).unwrap();
            frame
        };
        let segment = |start: usize, end: usize| frame(1 + start as u32, false, &bytes[start..end]);
        for split in 1..bytes.len() {
            let mut reader = Reader::default();
            assert_eq!(reader.read(&segment(0, bytes.len())), None);
            assert_eq!(reader.read(&frame(0, true, &[])), Some(Vec::new()));
            assert_eq!(reader.read(&segment(split, bytes.len())), None);
            for _ in 0..2 {
                assert_eq!(reader.read(&segment(0, split)), Some(Vec::new()));
            }
            assert_eq!(reader.read(&segment(split / 2, bytes.len())), Some(expected().into()));
            assert_eq!(reader.read(&segment(0, bytes.len())), Some(Vec::new()));
        }
    }
}
