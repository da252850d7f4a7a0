//! A flow as a switch reports it.
//!
//! Other owners' flows may have fields and actions that this crate lacks. An [`Entry`] keeps as
//! much as our types can say, and gives a [`Flow`] only if nothing was left out.

use std::fmt;

use bytes::Buf;

use super::tlv::{Result, take, take_tlv};
use super::{APPLY_ACTIONS, action, oxm};
use crate::{Action, Flow, FlowKey, Match};

const PACKET_COUNT: u32 = 0x8002_0808;
const BYTE_COUNT: u32 = 0x8002_0a08;

/// A flow on a bridge, whoever added it. It displays as `ovs-ofctl` reads it, with `...` for what a
/// [`Flow`] cannot hold.
#[derive(Debug, Clone)]
pub struct Entry {
    /// The table number.
    pub table: u8,
    /// The priority.
    pub priority: u16,
    /// The cookie.
    pub cookie: u64,
    /// How many packets it has matched.
    pub packets: u64,
    /// How many bytes those had.
    pub bytes: u64,
    content: Content,
}

/// How much of a flow our types can say.
#[derive(Debug, Clone)]
enum Content {
    Whole(Flow),
    /// It has other actions.
    Key(FlowKey),
    /// Its match has other fields too.
    Part(Match),
}

impl Entry {
    /// Decodes an `ofp_flow_desc`, from after its length.
    pub(super) fn decode(mut input: &[u8]) -> Result<Self> {
        take(&mut input, 2)?;
        let (table, _) = (input.try_get_u8()?, input.try_get_u8()?);
        let (priority, idle, hard) =
            (input.try_get_u16()?, input.try_get_u16()?, input.try_get_u16()?);
        let (_flags, importance) = (input.try_get_u16()?, input.try_get_u16()?);
        let cookie = input.try_get_u64()?;
        let fields = oxm::take_match(&mut input)?;

        let (_, mut statistics) = take_tlv(&mut input)?;
        let (mut packets, mut bytes) = (0, 0);
        while !statistics.is_empty() {
            let header = statistics.try_get_u32()?;
            let mut value = take(&mut statistics, (header & 0xff) as usize)?;
            match header {
                PACKET_COUNT => packets = value.try_get_u64()?,
                BYTE_COUNT => bytes = value.try_get_u64()?,
                _ => {}
            }
        }

        let actions = instructions(input)?.filter(|_| importance == 0);
        let flow = |actions: Vec<Action>| {
            let flow = Flow::new(table, priority, fields.known.clone(), actions);
            flow.ok().filter(|_| fields.complete)
        };
        let whole =
            actions.and_then(flow).map(|flow| flow.with_idle_timeout(idle).with_hard_timeout(hard));
        let whole = whole.map(|flow| Content::Whole(flow.with_cookie(cookie)));
        let content = whole.or_else(|| flow(Vec::new()).map(|bare| Content::Key(bare.key)));
        let content = content.unwrap_or(Content::Part(fields.known));
        Ok(Self { table, priority, cookie, packets, bytes, content })
    }

    /// The flow, if it is one that we could have sent.
    pub fn flow(&self) -> Option<&Flow> {
        if let Content::Whole(flow) = &self.content { Some(flow) } else { None }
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
