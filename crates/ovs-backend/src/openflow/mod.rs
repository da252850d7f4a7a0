//! OpenFlow 1.5 with the Nicira extensions that our flows use. Bytes go in and out; no I/O.
//!
//! The Nicira parts follow ovs-fields(7), ovs-actions(7) and `include/openflow/nicira-ext.h`.

mod action;
mod code;
mod conntrack;
mod entry;
mod learn;
mod oxm;
mod reply;
mod request;
mod wire;

pub use code::ErrorCode;
pub(crate) use entry::Entry;
pub use reply::PacketIn;
pub(crate) use reply::{FlowChange, Message, Part, Reply, split};
pub(crate) use request::{Bundle, FlowMod, Request, TooLong};
pub(crate) use wire::DecodeError;

/// The wire version of OpenFlow 1.5.
pub(crate) const VERSION: u8 = 6;
const NICIRA: u32 = 0x2320;

/// Message types.
mod kind {
    pub const HELLO: u8 = 0;
    pub const ERROR: u8 = 1;
    pub const ECHO_REQUEST: u8 = 2;
    pub const ECHO_REPLY: u8 = 3;
    pub const EXPERIMENTER: u8 = 4;
    pub const FEATURES_REQUEST: u8 = 5;
    pub const FEATURES_REPLY: u8 = 6;
    pub const GET_CONFIG_REQUEST: u8 = 7;
    pub const GET_CONFIG_REPLY: u8 = 8;
    pub const SET_CONFIG: u8 = 9;
    pub const PACKET_OUT: u8 = 13;
    pub const FLOW_MOD: u8 = 14;
    pub const MULTIPART_REQUEST: u8 = 18;
    pub const MULTIPART_REPLY: u8 = 19;
    pub const BARRIER_REQUEST: u8 = 20;
    pub const BARRIER_REPLY: u8 = 21;
    pub const METER_MOD: u8 = 29;
    pub const BUNDLE_CONTROL: u8 = 33;
    pub const BUNDLE_ADD: u8 = 34;
}

/// Multipart types.
mod multipart {
    pub const DESCRIPTION: u16 = 0;
    pub const FLOWS: u16 = 1;
    pub const METERS: u16 = 10;
    pub const FLOW_MONITOR: u16 = 16;
}

/// A meter's flags: it counts packets, has a burst size and keeps statistics.
const METER_FLAGS: u16 = 0b1110;
const DROP_BAND: u16 = 1;
const APPLY_ACTIONS: u16 = 4;

/// Decodes `bytes` as a switch's messages, and holds each flow among them against its own encoding.
#[cfg(any(test, feature = "fuzzing"))]
pub fn check_decoder(mut bytes: &[u8]) {
    while let Ok(Some((message, rest))) = split(bytes) {
        bytes = rest;
        match Message::decode(message).map(|message| message.reply) {
            Ok(Reply::Part(Part::Flows(entries))) => {
                for entry in entries {
                    assert!(!entry.to_string().contains('\n'));
                    let Some(flow) = entry.flow() else { continue };
                    assert_eq!(round_trip(flow).as_ref(), Some(flow));
                }
            }
            Ok(Reply::PacketIn(packet)) => {
                drop(crate::bridge::Denial::decode(&packet, &Default::default()))
            }
            Ok(Reply::Error(code)) => assert!(!code.to_string().is_empty()),
            _ => {}
        }
    }
}

#[cfg(any(test, feature = "fuzzing"))]
fn round_trip(flow: &tenantflow_compile::flow::Flow) -> Option<tenantflow_compile::flow::Flow> {
    let (mut matches, mut actions) = (Vec::new(), Vec::new());
    oxm::put_match(&mut matches, flow.key().matches());
    flow.actions().iter().for_each(|&one| action::put(&mut actions, one));
    let fields = oxm::take_match(&mut &matches[..]).ok()?;
    let actions = action::decode(&actions).ok()??;
    let key = flow.key();
    let decoded =
        tenantflow_compile::flow::Flow::new(key.table(), key.priority(), fields.known, actions);
    decoded.ok().filter(|_| fields.complete).map(|decoded| decoded.with_cookie(flow.cookie()))
}

#[cfg(test)]
mod tests {
    use tenantflow_testkit::generate::{self, Random};

    use super::*;

    #[test]
    fn generated_flows_decode_as_they_were_encoded() {
        for seed in 0..40 {
            let config = generate::config(&mut Random::seeded(seed));
            let Some(compiler) = generate::compile(&generate::cluster(seed), &config) else {
                continue;
            };
            for flow in compiler.flows().iter() {
                assert_eq!(round_trip(flow).as_ref(), Some(flow), "{flow}");
            }
        }
    }

    /// Replies of ovs-vswitchd 3.1, with a flow dump thinned to a flow a table. They also seed the fuzzer.
    const RECORDED: &[u8] = include_bytes!("recorded.bin");

    #[test]
    fn no_cut_or_changed_byte_of_real_replies_panics() {
        let mut rest = RECORDED;
        while let Some((message, later)) = split(rest).unwrap() {
            rest = later;
            Message::decode(message).unwrap();
            for at in 0..message.len() {
                assert_eq!(split(&message[..at]), Ok(None));
                for byte in [0, 1, 0x80, 0xff] {
                    let mut changed = message.to_vec();
                    changed[at] = byte;
                    check_decoder(&changed);
                }
            }
        }
        assert!(rest.is_empty() && !RECORDED.is_empty());
    }
}
