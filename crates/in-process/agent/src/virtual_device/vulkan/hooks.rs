//! Stands between the program and any function of a device, whatever its signature.
//!
//! A [`Call`] holds the arguments as the processor passes them, so it can be changed, kept and made again later. In both
//! calling conventions that warpstep runs on, a function ignores the arguments that it does not have.

use super::{Device, array, device_of};
use ash::vk::{self, Handle};
use std::sync::OnceLock;

/// No function of Vulkan has more integers and pointers than this, nor more floats.
const WORDS: usize = 15;
const FLOATS: usize = 3;

#[rustfmt::skip]
type Widest = unsafe extern "system" fn(
    u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, f32, f32, f32,
) -> vk::Result;

/// What the layer does in place of a function. The result counts only if the function has one.
pub type Hook = Box<dyn Fn(&Device, &Call) -> vk::Result + Send + Sync>;

struct Slot {
    /// The function's name, without `vk` and without the suffix of an extension.
    name: String,
    next: Widest,
    hook: Hook,
}

const ROW: usize = 32;
static SLOTS: [OnceLock<Slot>; ROW * ROW] = [const { OnceLock::new() }; _];

#[derive(Clone, Copy)]
pub struct Call {
    slot: &'static Slot,
    /// The upper half of a 32-bit argument is arbitrary.
    pub words: [u64; WORDS],
    pub floats: [f32; FLOATS],
}

impl Call {
    pub fn name(&self) -> &'static str {
        &self.slot.name
    }

    pub fn number(&self, index: usize) -> u32 {
        self.words[index] as u32
    }

    pub fn handle<T: Handle>(&self, index: usize) -> T {
        T::from_raw(self.words[index])
    }

    /// Returns what an argument points to.
    pub unsafe fn get<'a, T>(&self, index: usize) -> &'a T {
        &*(self.words[index] as *const T)
    }

    pub unsafe fn array<'a, T>(&self, count: usize, first: usize) -> &'a [T] {
        array(self.words[first] as *const T, self.number(count))
    }

    pub fn with(mut self, index: usize, word: u64) -> Call {
        self.words[index] = word;
        self
    }

    pub fn pointing<T>(self, index: usize, to: &T) -> Call {
        self.with(index, std::ptr::from_ref(to).expose_provenance() as u64)
    }

    /// Makes the call in the next layer, or in the driver.
    pub unsafe fn pass_on(&self) -> vk::Result {
        let ([a, b, c, d, e, f, g, h, i, j, k, l, m, n, o], [x, y, z]) = (self.words, self.floats);
        (self.slot.next)(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, x, y, z)
    }
}

#[rustfmt::skip]
unsafe extern "system" fn enter<const HIGH: usize, const LOW: usize>(
    a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64, l: u64, m: u64, n: u64, o: u64,
    x: f32, y: f32, z: f32,
) -> vk::Result {
    run_hook(HIGH * ROW + LOW, [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o], [x, y, z])
}

#[inline(never)]
unsafe fn run_hook(slot: usize, words: [u64; WORDS], floats: [f32; FLOATS]) -> vk::Result {
    let call = Call { slot: SLOTS[slot].wait(), words, floats };
    match (words[0] != 0).then(|| device_of(call.handle::<vk::Device>(0))).flatten() {
        Some(device) => (call.slot.hook)(&device, &call),
        None => call.pass_on(),
    }
}

/// Returns a function that runs a hook in place of `next`, unless all slots are taken.
pub unsafe fn hooked(name: &str, next: unsafe extern "system" fn(), hook: Hook) -> vk::PFN_vkVoidFunction {
    macro_rules! table {
        ($($number:literal)*) => { table!(@rows [$($number)*] $($number)*) };
        (@rows $row:tt $($high:literal)*) => { [$(table!(@row $high $row)),*] };
        (@row $high:literal [$($low:literal)*]) => { [$(enter::<$high, $low> as Widest),*] };
    }
    static ENTRIES: [[Widest; ROW]; ROW] =
        table!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    let next = std::mem::transmute::<unsafe extern "system" fn(), Widest>(next);
    let mut wanted = Slot { name: name.into(), next, hook };
    for (slot, &entry) in SLOTS.iter().zip(ENTRIES.as_flattened()) {
        match slot.set(wanted) {
            Err(refused) if slot.wait().name != name || !std::ptr::fn_addr_eq(slot.wait().next, next) => {
                wanted = refused
            }
            _ => return Some(std::mem::transmute::<Widest, unsafe extern "system" fn()>(entry)),
        }
    }
    None
}
