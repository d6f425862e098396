//! The journal's export format, whose messages quote what a workload has chosen.
#![no_main]

use termtrace_core::model::daemon_log::journal::{Entry, next_entry};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut rest = input;
    while let Ok(Some(entry)) = next_entry(&mut rest) {
        assert!(entry.cursor.len() + entry.message.len() <= input.len() - rest.len());
    }

    // As a message, no bytes can set another field or begin another entry.
    let length = (input.len() as u64).to_le_bytes();
    let export = [b"__CURSOR=c\nMESSAGE\n", &length[..], input, b"\n\n"].concat();
    let mut rest = &export[..];
    let expected = Entry { cursor: b"c".into(), message: input.into(), ..Entry::default() };
    assert_eq!(next_entry(&mut rest).ok().flatten(), Some(expected));
    assert!(rest.is_empty());
});
