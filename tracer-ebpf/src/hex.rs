//! Recognises the hash in a shim's socket's name, without a loop for the verifier to follow.

/// Whether all eight bytes are hex digits, in either case: Kata's runtime-rs prints capitals.
#[inline(always)]
pub const fn are_hex_digits(bytes: u64) -> bool {
    let digits = within(bytes, b'0', b'9');
    let letters = within(bytes | each(0x20), b'a', b'f');
    (digits | letters) & !bytes & each(0x80) == each(0x80)
}

/// Sets the top bit of each ASCII byte that is in the range.
#[inline(always)]
const fn within(bytes: u64, first: u8, last: u8) -> u64 {
    let ascii = bytes & each(0x7f);
    (ascii + each(0x80 - first)) & !(ascii + each(0x7f - last))
}

#[inline(always)]
const fn each(byte: u8) -> u64 {
    u64::from_ne_bytes([byte; 8])
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_byte_in_any_place_is_judged_as_the_standard_library_does() {
        for place in 0..8 {
            for byte in 0..=u8::MAX {
                let mut bytes = *b"09afAF5c";
                bytes[place] = byte;
                let is_taken = super::are_hex_digits(u64::from_ne_bytes(bytes));
                assert_eq!(is_taken, byte.is_ascii_hexdigit(), "{byte} at {place}");
            }
        }
    }
}
