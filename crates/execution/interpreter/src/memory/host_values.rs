//! Lets a kernel share flags, locks and counters with running host code, although it works on a mirror of their memory.
//!
//! Such a kernel's accesses go to the program's memory. Wherever that differs from the mirror, the value is noted, so
//! that a replay can give the same access the same value.

use super::{Memory, MemorySpan};
use crate::simd::Cpu;
use std::collections::VecDeque;
use std::sync::{MutexGuard, PoisonError};
use warpstep_gpu_interface::WARP_SIZE;

/// Bytes that a kernel has found changed by the host.
#[derive(Clone)]
pub struct HostValue {
    /// The number of the access that found them, counted from the last [`Memory::exchange_host_values`].
    access: u64,
    pub address: u64,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub struct HostValues {
    accesses: u64,
    values: VecDeque<HostValue>,
}

impl Memory {
    fn host_values(&self) -> MutexGuard<'_, HostValues> {
        self.host_values.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the values that have been noted, and sets those that a replay is to use from now on.
    pub fn exchange_host_values(&self, replayed: &[HostValue]) -> Vec<HostValue> {
        let new = HostValues { accesses: 0, values: replayed.iter().cloned().collect() };
        std::mem::replace(&mut *self.host_values(), new).values.into()
    }

    /// Brings the mirror up to date for one access. In the present, `read` gives the program's bytes.
    fn take_in(&self, address: u64, size: u32, read: impl FnOnce(&mut [u8])) {
        let state = &mut *self.host_values();
        state.accesses += 1;
        if self.is_replaying {
            let value = state.values.pop_front_if(|value| value.access == state.accesses);
            return value.into_iter().for_each(|value| self.accept_host_write(value.address, &value.bytes));
        }
        let [current, known] = &mut [[0; 32]; 2];
        let size = size as usize;
        read(&mut current[..size]);
        self.read(address, &mut known[..size]);
        if current != known {
            self.accept_host_write(address, &current[..size]);
            state.values.push_back(HostValue { access: state.accesses, address, bytes: current[..size].into() });
        }
    }

    pub(crate) fn refresh_from_host(&self, address: u64, size: u32) {
        self.take_in(address, size, |bytes| self.arena.read(address, bytes));
    }

    /// Runs an atomic of one lane, and returns the old and the new value.
    pub(crate) fn update_with_host(&self, address: u64, size: u32, cpu: Cpu, new: &dyn Fn(u64) -> u64) -> (u64, u64) {
        let update = |arena| {
            let element = MemorySpan::of_arena(arena, address, size.into()).check(&[0; WARP_SIZE], size, cpu);
            element.map_or((0, 0), |element| element.update(0, new))
        };
        self.take_in(address, size, |bytes| {
            bytes.copy_from_slice(&update(&self.arena).0.to_le_bytes()[..size as usize])
        });
        update(self.backing(address))
    }
}
