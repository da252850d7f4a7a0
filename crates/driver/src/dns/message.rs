//! Reads what a DNS response says of its question.
//!
//! Only the chain of aliases from the question counts, with the addresses at its end. Other records may be
//! anyone's claims, and are ignored.

use std::net::IpAddr;

use hickory_proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_proto::rr::{DNSClass, Name, RData};

/// A longer chain is a loop, or one that no resolver follows.
const LONGEST_CHAIN: usize = 16;

/// Names are in lower case, and without the last dot.
#[derive(Debug, Clone, PartialEq)]
pub struct Reply {
    /// The pod's address.
    pub client: IpAddr,
    pub question: String,
    /// The names to which the question leads in turn, each with the TTL of that step.
    pub aliases: Vec<(String, u32)>,
    /// Those of the last name, with their TTLs. Other records do not count.
    pub addresses: Vec<(IpAddr, u32)>,
}

impl Reply {
    /// `None` unless it has an alias or an address.
    pub(super) fn read(client: IpAddr, bytes: &[u8]) -> Option<Self> {
        let Message { metadata, queries, mut answers, .. } = Message::from_vec(bytes).ok()?;
        let is_answer = (metadata.message_type, metadata.op_code, metadata.response_code)
            == (MessageType::Response, OpCode::Query, ResponseCode::NoError);
        let ([question], true) = (&queries[..], is_answer) else { return None };
        answers.retain(|record| record.dns_class == DNSClass::IN);
        let mut owner = question.name();
        let mut aliases = Vec::new();
        while aliases.len() < LONGEST_CHAIN {
            let mut targets = answers.iter().filter_map(|record| {
                let RData::CNAME(target) = &record.data else { return None };
                (record.name == *owner).then_some((&target.0, record.ttl))
            });
            let Some((target, ttl)) = targets.next() else { break };
            // A name has one target, so a zone further on has added the other.
            if targets.any(|(other, _)| other != target) {
                return None;
            }
            aliases.push((text(target), ttl));
            owner = target;
        }
        let records = answers.iter().filter(|record| record.name == *owner);
        let addresses = Vec::from_iter(records.filter_map(|record| {
            let address = record.data.ip_addr().filter(|ip| ip.to_canonical() == *ip)?;
            Some((address, record.ttl))
        }));
        let reply = Self { client, question: text(question.name()), aliases, addresses };
        (reply.records() > 0).then_some(reply)
    }

    pub(super) fn records(&self) -> usize {
        self.aliases.len() + self.addresses.len()
    }
}

fn text(name: &Name) -> String {
    // A label that holds a dot must not pass for two.
    let text = name.to_ascii().to_ascii_lowercase().replace("\\.", "\\056");
    text.strip_suffix('.').unwrap_or(&text).to_owned()
}

#[cfg(test)]
pub(super) mod tests {
    use hickory_proto::op::Query;
    use hickory_proto::rr::rdata::{A, CNAME};
    use hickory_proto::rr::{Record, RecordType};

    use super::*;

    pub const CLIENT: [u8; 4] = [10, 0, 0, 1];

    pub fn response() -> Vec<u8> {
        let name = |text| Name::from_ascii(text).unwrap();
        let mut message = Message::response(1, OpCode::Query);
        message.add_query(Query::query(name("WWW.example.com."), RecordType::A));
        let alias = RData::CNAME(CNAME(name("edge.example.net.")));
        message.add_answers([
            Record::from_rdata(name("edge.example.net."), 60, RData::A(A::new(192, 0, 2, 1))),
            Record::from_rdata(name("www.example.com."), 30, alias),
            Record::from_rdata(name("other.example.org."), 60, RData::A(A::new(192, 0, 2, 2))),
        ]);
        message.to_vec().unwrap()
    }

    #[test]
    fn only_the_questions_chain_counts() {
        let expected = Reply {
            client: CLIENT.into(),
            question: "www.example.com".into(),
            aliases: vec![("edge.example.net".into(), 30)],
            addresses: vec![([192, 0, 2, 1].into(), 60)],
        };
        assert_eq!(Reply::read(CLIENT.into(), &response()), Some(expected));
        for length in 0..response().len() {
            assert_eq!(Reply::read(CLIENT.into(), &response()[..length]), None);
        }
    }

    #[test]
    fn a_name_with_two_targets_leads_nowhere() {
        let mut message = Message::from_vec(&response()).unwrap();
        let other = RData::CNAME(CNAME(Name::from_ascii("other.example.org.").unwrap()));
        message.add_answer(Record::from_rdata(message.queries[0].name().clone(), 30, other));
        assert_eq!(Reply::read(CLIENT.into(), &message.to_vec().unwrap()), None);
    }

    #[test]
    fn a_dot_in_a_label_separates_nothing() {
        let name = Name::from_labels([&b"a.example"[..], b"com"]).unwrap();
        assert_eq!(text(&name), "a\\056example.com");
    }
}
