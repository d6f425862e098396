//! The body of a collector's answer.
#![no_main]

#[path = "../../export/src/otlp/reply.rs"]
mod reply;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let partial = reply::Reply::read(input).partial_success.unwrap_or_default();
    assert!(partial.message.len() <= input.len());
    assert!(reply::reason_for_refusal(input).len() <= input.len());
});
