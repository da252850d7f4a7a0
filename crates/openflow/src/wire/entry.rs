//! A flow as a switch reports it, which may have anything in it.

use std::fmt;

use crate::{Action, Flow, FlowKey, Match};
use bytes::Buf;

use super::tlv::{Result, take, take_tlv};
use super::{APPLY_ACTIONS, action, oxm};

const PACKET_COUNT: u32 = 0x8002_0808;
const BYTE_COUNT: u32 = 0x8002_0a08;

#[derive(Debug, Clone)]
pub struct Entry {
    pub table: u8,
    pub priority: u16,
    pub cookie: u64,
    pub packets: u64,
    pub bytes: u64,
    content: Content,
}

/// How much of a flow our types can say.
#[derive(Debug, Clone)]
enum Content {
    Whole(Flow),
    /// It has other actions, or a time-out.
    Key(FlowKey),
    /// Its match has other fields too.
    Part(Match),
}

impl Entry {
    /// Decodes an `ofp_flow_desc`, from after its length.
    pub(super) fn decode(mut input: &[u8]) -> Result<Self> {
        take(&mut input, 2)?;
        let (table, _) = (input.try_get_u8()?, input.try_get_u8()?);
        let (priority, timeouts) = (input.try_get_u16()?, input.try_get_u32()?);
        let (_flags, importance) = (input.try_get_u16()?, input.try_get_u16()?);
        let cookie = input.try_get_u64()?;
        let fields = oxm::take_match(&mut input)?;

        let (mut packets, mut bytes, mut statistics) = (0, 0, take_tlv(&mut input)?.1);
        while !statistics.is_empty() {
            let header = statistics.try_get_u32()?;
            let mut value = take(&mut statistics, (header & 0xff) as usize)?;
            match header {
                PACKET_COUNT => packets = value.try_get_u64()?,
                BYTE_COUNT => bytes = value.try_get_u64()?,
                _ => {}
            }
        }

        let actions = instructions(input)?.filter(|_| timeouts == 0 && importance == 0);
        let flow = |actions: Vec<Action>| {
            Flow::new(table, priority, fields.known.clone(), actions)
                .ok()
                .filter(|_| fields.complete)
        };
        let whole = actions.and_then(flow).map(|flow| Content::Whole(flow.with_cookie(cookie)));
        let content = whole.or_else(|| flow(Vec::new()).map(|it| Content::Key(it.key().clone())));
        let content = content.unwrap_or(Content::Part(fields.known));
        Ok(Self { table, priority, cookie, packets, bytes, content })
    }

    /// The flow, if it is one that we could have sent.
    pub fn flow(&self) -> Option<&Flow> {
        match &self.content {
            Content::Whole(flow) => Some(flow),
            _ => None,
        }
    }

    /// The key, if a flow of ours could have it.
    pub fn key(&self) -> Option<&FlowKey> {
        match &self.content {
            Content::Whole(flow) => Some(flow.key()),
            Content::Key(key) => Some(key),
            Content::Part(_) => None,
        }
    }

    /// Whether this is the flow with which a bridge starts unless its fail mode is `secure`.
    pub fn is_initial(&self) -> bool {
        let normal = Flow::new(0, 0, Match::any(), [Action::Output(action::NORMAL)]);
        self.flow() == normal.as_ref().ok()
    }
}

fn instructions(mut input: &[u8]) -> Result<Option<Vec<Action>>> {
    if input.is_empty() {
        return Ok(Some(Vec::new()));
    }
    match take_tlv(&mut input)? {
        (APPLY_ACTIONS, mut body) if input.is_empty() => {
            take(&mut body, 4)?;
            action::decode(body)
        }
        _ => Ok(None),
    }
}

/// As `ovs-ofctl` would show it, with `...` for what we cannot read.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cookie, table, priority, .. } = self;
        match &self.content {
            Content::Whole(flow) => flow.fmt(f),
            Content::Key(key) => write!(f, "cookie={cookie:#x},{key},actions=..."),
            Content::Part(known) => {
                write!(f, "cookie={cookie:#x},table={table},priority={priority},")?;
                known.terms().iter().try_for_each(|term| write!(f, "{term},"))?;
                f.write_str("...")
            }
        }
    }
}
