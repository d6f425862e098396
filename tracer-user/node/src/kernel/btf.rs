//! Looks up fields, sizes and enum values in the kernel's BTF.
//!
//! aya keeps struct members private, and the parsers on crates.io copy all 150,000 types into
//! maps. This one indexes the raw bytes in a few milliseconds.

use std::collections::HashMap;

const MAGIC: u16 = 0xeb9f;

mod kind {
    pub const INT: u32 = 1;
    pub const ARRAY: u32 = 3;
    pub const STRUCT: u32 = 4;
    pub const UNION: u32 = 5;
    pub const ENUM: u32 = 6;
    pub const TYPEDEF: u32 = 8;
    pub const RESTRICT: u32 = 11;
    pub const FUNC_PROTO: u32 = 13;
    pub const VAR: u32 = 14;
    pub const DATASEC: u32 = 15;
    pub const DECL_TAG: u32 = 17;
    pub const TYPE_TAG: u32 = 18;
    pub const ENUM64: u32 = 19;
}

#[derive(Clone, Copy)]
struct Type<'a> {
    kind: u32,
    /// Members' offsets then have a bit-field size in their top byte.
    has_bit_fields: bool,
    size_or_target: u32,
    details: &'a [u8],
}

pub struct Btf<'a> {
    /// Type ids start at 1.
    types: Vec<Type<'a>>,
    /// Structs and enums. A name that occurs twice stands for the first.
    named: HashMap<&'a [u8], Type<'a>>,
    strings: &'a [u8],
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        if bytes.get(..2)? != MAGIC.to_ne_bytes() {
            return None;
        }
        let body = bytes.get(word(bytes, 1)? as usize..)?;
        let section =
            |at| body.get(word(bytes, at)? as usize..)?.get(..word(bytes, at + 1)? as usize);
        let mut rest = section(2)?;
        let mut btf = Self { types: Vec::new(), named: HashMap::new(), strings: section(4)? };
        while !rest.is_empty() {
            let info = word(rest, 1)?;
            let (kind, count) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
            let details_len = match kind {
                kind::INT | kind::VAR | kind::DECL_TAG => 4,
                kind::ARRAY => 12,
                kind::STRUCT | kind::UNION | kind::DATASEC | kind::ENUM64 => 12 * count,
                kind::ENUM | kind::FUNC_PROTO => 8 * count,
                _ => 0,
            };
            let details = rest.get(12..12 + details_len)?;
            let parsed = Type {
                kind,
                has_bit_fields: info >> 31 == 1,
                size_or_target: word(rest, 2)?,
                details,
            };
            if matches!(kind, kind::STRUCT | kind::ENUM) {
                btf.named.entry(btf.name(word(rest, 0)?)?).or_insert(parsed);
            }
            btf.types.push(parsed);
            rest = &rest[12 + details_len..];
        }
        Some(btf)
    }

    /// The byte offset of `struct.field.field`, looking through anonymous structs and unions.
    pub fn offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.');
        let mut within = *self.named.get(names.next()?.as_bytes())?;
        let mut offset = 0;
        for name in names {
            let (bits, found) = self.member(within, name.as_bytes(), 0)?;
            (offset, within) = (bits.checked_add(offset)?, found);
        }
        Some(offset / 8)
    }

    pub fn size(&self, name: &str) -> Option<u32> {
        Some(self.named.get(name.as_bytes())?.size_or_target)
    }

    pub fn enum_value(&self, name: &str, variant: &str) -> Option<u32> {
        let mut variants = self.named.get(name.as_bytes())?.details.chunks_exact(8);
        word(
            variants.find(|found| {
                word(found, 0).and_then(|at| self.name(at)) == Some(variant.as_bytes())
            })?,
            1,
        )
    }

    fn member(&self, within: Type<'a>, name: &[u8], depth: u32) -> Option<(u32, Type<'a>)> {
        if depth > 8 || !matches!(within.kind, kind::STRUCT | kind::UNION) {
            return None;
        }
        within.details.chunks_exact(12).find_map(|member| {
            let bits = word(member, 2)? & if within.has_bit_fields { 0xff_ffff } else { u32::MAX };
            match self.name(word(member, 0)?)? {
                b"" => {
                    let (inner, found) =
                        self.member(self.resolve(word(member, 1)?)?, name, depth + 1)?;
                    Some((bits.checked_add(inner)?, found))
                }
                own if own == name => Some((bits, self.resolve(word(member, 1)?)?)),
                _ => None,
            }
        })
    }

    /// Follows typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Option<Type<'a>> {
        for _ in 0..16 {
            let found = *self.types.get((id as usize).checked_sub(1)?)?;
            if !matches!(found.kind, kind::TYPEDEF..=kind::RESTRICT | kind::TYPE_TAG) {
                return Some(found);
            }
            id = found.size_or_target;
        }
        None
    }

    fn name(&self, at: u32) -> Option<&'a [u8]> {
        self.strings.get(at as usize..)?.split(|byte| *byte == 0).next()
    }
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(index * 4..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct outer { int a; union { int b; }; }` and `enum e { V = 7 }`.
    fn sample() -> Vec<u8> {
        let strings = b"\0int\0outer\0a\0b\0e\0V\0";
        let types: &[&[u32]] = &[
            &[1, kind::INT << 24, 4, 32],
            &[0, kind::UNION << 24 | 1, 4, 13, 1, 0],
            &[5, kind::STRUCT << 24 | 2, 8, 11, 1, 0, 0, 2, 32],
            &[15, kind::ENUM << 24 | 1, 4, 17, 7],
        ];
        encode(&types.concat(), strings)
    }

    fn encode(types: &[u32], strings: &[u8]) -> Vec<u8> {
        let len = types.len() as u32 * 4;
        let header = [u32::from(MAGIC) | 1 << 16, 24, 0, len, len, strings.len() as u32];
        let words = header.iter().chain(types).flat_map(|word| word.to_ne_bytes());
        words.chain(strings.iter().copied()).collect()
    }

    #[test]
    fn finds_members_of_anonymous_unions_sizes_and_enum_values() {
        let bytes = sample();
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(
            ["outer.a", "outer.b", "outer.c"].map(|path| btf.offset(path)),
            [Some(0), Some(4), None]
        );
        assert_eq!((btf.size("outer"), btf.enum_value("e", "V")), (Some(8), Some(7)));
    }

    #[test]
    fn cut_input_is_refused_and_damaged_input_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut bytes = sample();
            assert!(Btf::parse(&bytes[..random.usize(..bytes.len())]).is_none());
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            Btf::parse(&bytes).map(|btf| (btf.offset("outer.b"), btf.enum_value("e", "V")));
        }
    }

    #[test]
    fn a_field_is_found_under_any_nesting_qualifiers_and_unrelated_types() {
        const STRINGS: &[u8] = b"\0outer\0a\0other\0";
        const OUTER: u32 = 1;
        const FIELD: u32 = 7;
        const OTHER: u32 = 9;
        let unrelated: [&[u32]; 7] = [
            &[0, kind::ARRAY << 24, 0, 1, 1, 4],
            &[0, kind::FUNC_PROTO << 24 | 2, 1, 0, 1, 0, 1],
            &[OTHER, kind::VAR << 24, 1, 0],
            &[OTHER, kind::DATASEC << 24 | 1, 4, 1, 0, 4],
            &[OTHER, kind::DECL_TAG << 24, 1, 0],
            &[OTHER, kind::ENUM << 24 | 1, 4, OTHER, 0],
            &[OTHER, kind::ENUM64 << 24 | 1, 8, OTHER, 0, 0],
        ];
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..2000 {
            let mut types = vec![vec![0, kind::INT << 24, 4, 32]];
            let (mut path, mut expected) = (String::new(), 0);
            let depth = random.u32(1..6);
            // From the inside out, so that each type refers to the one before it.
            for level in 1..=depth {
                for _ in 0..random.u32(..3) {
                    let alias =
                        random.choice([kind::TYPEDEF, kind::RESTRICT, kind::TYPE_TAG]).unwrap();
                    types.push(vec![0, alias << 24, types.len() as u32]);
                }
                let inner = types.len() as u32;
                types.push(random.choice(unrelated).unwrap().to_vec());
                let (is_named, offset) = (level == 1 || random.bool(), random.u32(..4096));
                let (name, kind) = match level == depth {
                    true => (OUTER, kind::STRUCT),
                    false => (0, random.choice([kind::STRUCT, kind::UNION]).unwrap()),
                };
                let bit_field = random.u32(..2);
                let head = [name, bit_field << 31 | kind << 24 | 2, 8192];
                let member =
                    [if is_named { FIELD } else { 0 }, inner, bit_field << 24 | (offset * 8)];
                types.push([head, [OTHER, 1, 0], member].concat());
                path += if is_named { ".a" } else { "" };
                expected += offset;
            }
            let bytes = encode(&types.concat(), STRINGS);
            let btf = Btf::parse(&bytes).unwrap();
            assert_eq!(btf.offset(&format!("outer{path}")), Some(expected), "{types:?}");
            assert_eq!(btf.offset(&format!("outer{path}.a")), None, "{types:?}");
        }
    }

    #[test]
    fn types_that_contain_themselves_end_the_search() {
        let types: &[&[u32]] =
            &[&[0, kind::TYPEDEF << 24, 1], &[1, kind::STRUCT << 24 | 2, 8, 0, 2, 0, 3, 1, 0]];
        let bytes = encode(&types.concat(), b"\0s\0a\0");
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!((btf.size("s"), btf.offset("s.a"), btf.offset("s.b")), (Some(8), None, None));
    }
}
