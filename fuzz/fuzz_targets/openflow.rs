//! The input is what a switch sends. Nothing panics, and each flow in it survives being sent back.
#![no_main]

#[path = "../../crates/ovs-backend/tests/openflow/check.rs"]
mod check;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check::check_decoder(bytes));
