//! Reading kernel and user memory. A bad address gives zero or `false`, never a fault.

use aya_ebpf::helpers::generated as helpers;
use bytemuck::Pod;
use tracer_ebpf::config::{self, Fact};

// SAFETY: the loader fills this in by name, and nothing else has the name.
#[unsafe(no_mangle)]
static FACTS: [u32; config::FACTS] = [0; _];

#[inline(always)]
pub fn fact(fact: Fact) -> u64 {
    // SAFETY: a reference is valid to read. Volatile keeps the compiler from assuming the zeros.
    u64::from(unsafe { core::ptr::read_volatile(&FACTS[fact as usize]) })
}

#[inline(always)]
pub fn read<T: Pod>(address: u64) -> T {
    let mut value = T::zeroed();
    // SAFETY: the helper writes at most the size of `value`, and any bytes are a valid `T`.
    unsafe {
        helpers::bpf_probe_read_kernel(
            (&raw mut value).cast(),
            size_of::<T>() as u32,
            address as _,
        );
    }
    value
}

#[inline(always)]
pub fn field<T: Pod>(base: u64, offset: Fact) -> T {
    read(base.wrapping_add(fact(offset)))
}

/// A pointer in a struct whose type the verifier knows.
#[inline(always)]
pub fn typed_field(base: u64, offset: Fact) -> u64 {
    // SAFETY: the verifier checks the offset against the type, and makes a bad address give zero.
    unsafe { core::ptr::read_volatile((base + fact(offset)) as *const u64) }
}

#[inline(always)]
pub fn read_user<T: Pod>(address: u64) -> T {
    let mut value = T::zeroed();
    // SAFETY: as in `read`.
    unsafe {
        helpers::bpf_probe_read_user((&raw mut value).cast(), size_of::<T>() as u32, address as _);
    }
    value
}

/// Copies `len` bytes of user memory, or as many as fit. Says how many.
#[inline(always)]
pub fn copy_user(to: &mut [u8], address: u64, len: u64) -> Option<u64> {
    let len = opaque(len).min(to.len() as u64);
    // SAFETY: `len` is within `to`.
    let failed =
        unsafe { helpers::bpf_probe_read_user(to.as_mut_ptr().cast(), len as u32, address as _) };
    (failed == 0).then_some(len)
}

/// Copies a string with its NUL, cut to fit.
#[inline(always)]
pub fn copy_text(to: &mut [u8], address: u64) {
    // SAFETY: the helper writes within `to`.
    unsafe {
        helpers::bpf_probe_read_kernel_str(to.as_mut_ptr().cast(), to.len() as u32, address as _)
    };
}

/// As [`copy_text`], from user memory. Gives the length with the NUL, or a negative error.
#[inline(always)]
pub fn copy_user_text(to: &mut [u8], address: u64) -> i64 {
    // SAFETY: the helper writes within `to`.
    unsafe {
        helpers::bpf_probe_read_user_str(to.as_mut_ptr().cast(), to.len() as u32, address as _)
    }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no arguments.
    unsafe { helpers::bpf_ktime_get_ns() }
}

/// Hides what the compiler knows of a value, so that it keeps the bounds check that the verifier
/// needs to see.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(&value) }
}

/// Copies the first `len` bytes of `from`. A loop would cost the verifier a path per length.
#[inline(always)]
pub fn copy_prefix(to: &mut [u8], from: &[u8], len: u64) -> bool {
    let len = opaque(len).min(to.len().min(from.len()) as u64);
    // SAFETY: `len` is within both.
    unsafe {
        helpers::bpf_probe_read_kernel(to.as_mut_ptr().cast(), len as u32, from.as_ptr().cast())
            == 0
    }
}
