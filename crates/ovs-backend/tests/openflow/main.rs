//! The OpenFlow codec, on the compiler's flows and on what a real switch sent.

mod check;

use tenantflow_openflow::wire::{Message, split};
use tenantflow_testkit::generate::{self, Random};

use check::{check_decoder, round_trip};

#[test]
fn generated_flows_decode_as_they_were_encoded() {
    for seed in 0..40 {
        let config = generate::config(&mut Random::seeded(seed));
        let Some(compiler) = generate::compile(&generate::cluster(seed), &config) else {
            continue;
        };
        for flow in compiler.flows().iter() {
            assert_eq!(round_trip(flow).unwrap().as_ref(), Some(flow), "{flow}");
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
