//! The check that the tests and the fuzz target run on bytes from a switch.
//!
//! It covers the OpenFlow decoder and the backend's reading of logged packets. No input may panic,
//! and each flow that is decoded must survive being encoded again.

use tenantflow_openflow::Flow;
use tenantflow_openflow::wire::{FlowMod, Message, Reply, Request, TooLong, split};
use tenantflow_ovs_backend::Denial;

pub fn check_decoder(mut bytes: &[u8]) {
    while let Ok(Some((message, rest))) = split(bytes) {
        bytes = rest;
        match Message::decode(message).map(|message| message.reply) {
            Ok(Reply::Flows(entries)) => {
                for entry in entries {
                    assert!(!entry.to_string().contains('\n'));
                    // A flow that fills its reply does not fit a request, whose header is longer.
                    if let Some(flow) = entry.flow()
                        && let Ok(again) = round_trip(flow)
                    {
                        assert_eq!(again.as_ref(), Some(flow));
                    }
                }
            }
            Ok(Reply::PacketIn(packet)) => drop(Denial::decode(&packet, &Default::default())),
            Ok(Reply::Error(code)) => assert!(!code.to_string().is_empty()),
            _ => {}
        }
    }
}

/// Encodes the request that adds a flow, makes of it the reply in which a switch would list that
/// flow, and decodes the reply.
pub fn round_trip(flow: &Flow) -> Result<Option<Flow>, TooLong> {
    let mut request = Vec::new();
    Request::Bundled(FlowMod::Add(flow)).encode(0, &mut request)?;
    // An `ofp_flow_mod` follows the bundle's header.
    let flow_mod = &request[16..];
    let (cookie, table, priority) = (&flow_mod[8..16], flow_mod[24], &flow_mod[30..32]);
    let timeouts = &flow_mod[26..30];
    let match_length = usize::from(u16::from_be_bytes([flow_mod[50], flow_mod[51]]));
    let (matches, instructions) = flow_mod[48..].split_at(match_length.next_multiple_of(8));

    let no_statistics = [0, 0, 0, 4, 0, 0, 0, 0];
    let description = [
        &[0, 0, table, 0],
        priority,
        timeouts,
        &[0; 4],
        cookie,
        matches,
        &no_statistics,
        instructions,
    ]
    .concat();
    let length = u16::try_from(2 + description.len()).unwrap().to_be_bytes();
    let header = [6, 19, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    let reply = Message::decode(&[&header[..], &length, &description].concat()).unwrap().reply;
    let Reply::Flows(entries) = reply else { panic!("{reply:?} lists no flows") };
    Ok(entries[0].flow().cloned())
}
