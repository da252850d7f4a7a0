//! The check that the fuzz target and the tests run on bytes from a switch.
//!
//! It covers the OpenFlow decoder and this crate's reading of logged packets. No input may panic,
//! and each flow that is decoded must survive being encoded again.

use tenantflow_openflow::wire::{Message, Part, Reply, round_trip, split};

/// Decodes `bytes` as a switch's messages, and holds each flow among them against its own encoding.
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
