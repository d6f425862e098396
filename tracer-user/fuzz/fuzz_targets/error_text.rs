//! The screen for secrets in the errors of shims, plugins and daemons.
#![no_main]

use termtrace_core::model::error_text::ErrorText;
use termtrace_core::model::text::printable;

/// A text is cut to about 1,000 bytes, and the screen may then add its marks.
const LONGEST_TEXT: usize = 2048;
const SECRET: &str = "hunter2";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    let kept = ErrorText::shortened(&text);
    assert!(kept.len() <= LONGEST_TEXT);
    assert_eq!(ErrorText::from(kept.to_string()), kept, "a replay would tell it otherwise");
    assert!(!printable(&kept).contains(char::is_control));

    if !text.contains("hunter") {
        let kept = ErrorText::shortened(&format!("{text} password={SECRET}"));
        assert!(!kept.contains(SECRET), "{kept}");
    }
});
