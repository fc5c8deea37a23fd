//! Makes C functions that run a closure around a library's function. A C function pointer cannot carry data, so there
//! is a fixed table of slots, each with an entry point of its own.
//!
//! Invariant: a slot's entry point is called only with arguments that are valid for the original function in that slot.
#![allow(unsafe_code)]

use crate::process::CFunction;
use std::io;
use std::sync::OnceLock;

/// The first integer and pointer arguments of a call. Those that the function lacks are arbitrary, and so is the upper
/// half of a 32-bit one.
pub type RawArguments = [u64; 11];
/// Calls the original function with the same arguments, and returns its code.
pub type CallOriginal<'a> = &'a dyn Fn() -> u32;

type Wrapper = Box<dyn Fn(&RawArguments, CallOriginal<'_>) -> u32 + Send + Sync>;

const ROW: usize = 16;
/// The address of each original function, with its wrapper.
static SLOTS: [OnceLock<(u64, Wrapper)>; ROW * ROW] = [const { OnceLock::new() }; _];

#[rustfmt::skip]
unsafe extern "C" fn enter<const HIGH: usize, const LOW: usize>(
    a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64,
) -> u32 {
    // SAFETY: the module's invariant.
    unsafe { run_wrapper(HIGH * ROW + LOW, [a, b, c, d, e, f, g, h, i, j, k]) }
}

#[inline(never)]
unsafe fn run_wrapper(slot: usize, arguments: RawArguments) -> u32 {
    let (original, wrapper) = SLOTS[slot].wait();
    // SAFETY: the module's invariant.
    wrapper(&arguments, &|| unsafe { CFunction(*original).call(arguments) })
}

fn entry_point(slot: usize) -> u64 {
    macro_rules! table {
        ($($high:literal)*) => { [$(table!($high; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
        ($high:literal; $($low:literal)*) => { [$(enter::<$high, $low> as *const ()),*] };
    }
    table!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)[slot / ROW][slot % ROW] as u64
}

/// Returns the address of a function to call instead of `original`, which must be a [`CFunction`]. A function is
/// wrapped only once: its first wrapper stays.
pub fn wrap(
    original: u64,
    wrapper: impl Fn(&RawArguments, CallOriginal<'_>) -> u32 + Copy + Send + Sync + 'static,
) -> io::Result<u64> {
    if (0..SLOTS.len()).any(|slot| entry_point(slot) == original) {
        return Ok(original);
    }
    let slot = SLOTS.iter().position(|slot| slot.get_or_init(|| (original, Box::new(wrapper))).0 == original);
    slot.map(entry_point).ok_or_else(|| io::Error::other("too many functions are wrapped"))
}

#[cfg(test)]
mod tests {
    use super::*;

    extern "C" fn subtract(a: u64, b: u64) -> u32 {
        (a - b) as u32
    }

    #[test]
    fn a_wrapper_sees_the_arguments_and_the_result_and_is_added_once() {
        let original = subtract as *const () as u64;
        let wrapped = wrap(original, |arguments, original| arguments[10] as u32 + original()).unwrap();
        // SAFETY: the original takes two integers.
        assert_eq!(unsafe { CFunction(wrapped).call([9, 2, 0, 0, 0, 0, 0, 0, 0, 0, 100]) }, 107);
        assert_eq!(wrap(original, |_, _| 0).unwrap(), wrapped);
        assert_eq!(wrap(wrapped, |_, _| 0).unwrap(), wrapped);
    }
}
