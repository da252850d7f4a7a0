//! The input is what a switch sends. Nothing panics, and each flow in it survives being sent back.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tenantflow_ovs_backend::check_decoder(bytes));
