//! The input is what an OVSDB server sends. Nothing panics, and how it is split makes no difference.
#![no_main]

use serde_json::value::RawValue;
use tenantflow_ovs_backend::ovsdb::fuzzing::{FrameError, Framer, Inbound, inbound};

/// Low enough for the fuzzer to reach.
const LIMIT: usize = 1024;

fn frame<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Vec<u8>>, Option<FrameError>) {
    let (mut framer, mut messages) = (Framer::new(LIMIT), Vec::new());
    for chunk in chunks {
        framer.push(chunk);
        loop {
            match framer.pop() {
                Ok(Some(message)) => messages.push(message.to_vec()),
                Ok(None) => break,
                Err(error) => return (messages, Some(error)),
            }
        }
    }
    (messages, None)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = frame([bytes]);
    assert_eq!(frame(bytes.chunks(1)), whole);
    assert_eq!(frame(bytes.chunks(bytes.len() % 61 + 2)), whole);
    assert_eq!(frame(bytes.split_inclusive(|byte| byte % 5 == 0)), whole);
    let (messages, _) = whole;

    // For as long as the stream is valid, a real parser finds the same messages.
    let parsed = serde_json::Deserializer::from_slice(bytes).into_iter::<&RawValue>();
    let objects = parsed.map_while(Result::ok).map(RawValue::get);
    let objects = objects.take_while(|text| text.starts_with('{') && text.len() <= LIMIT);
    for (index, object) in objects.enumerate() {
        assert_eq!(messages[index], object.as_bytes());
    }

    for message in messages {
        assert!(message.len() <= LIMIT);
        if let Ok(Inbound::Reply(text) | Inbound::Answer(text)) = inbound(&message) {
            serde_json::from_str::<&RawValue>(&text).expect("a translation is JSON");
        }
    }
});
