//! The bytes of global memory.
//!
//! The program may write to pinned and managed memory at any time, and must never see the past. So with a history the
//! machine works on a mirror of that memory: it passes its own writes on at once, and takes in the program's only at
//! moments that it logs.

use super::{Memory, PAGE};
use warpstep_agent_protocol::arena::{self, Arena};

impl Memory {
    pub fn keep_history(&mut self) -> std::io::Result<()> {
        self.mirror = Some(Arena::create()?);
        Ok(())
    }

    /// Where the machine has an address.
    #[inline(always)]
    pub fn backing(&self, address: u64) -> &Arena {
        self.mirror.as_ref().filter(|_| address >= arena::HOST_VISIBLE.start).unwrap_or(&self.arena)
    }

    /// Whether a change at this address must be made in the program's memory too.
    #[inline(always)]
    pub fn is_mirrored(&self, address: u64) -> bool {
        self.mirror.is_some() && address >= arena::HOST_VISIBLE.start && !self.is_past
    }

    pub fn publish(&self, address: u64, size: u64) {
        if self.is_mirrored(address) {
            self.arena.copy(address, self.backing(address), address, size);
        }
    }

    fn change(&self, address: u64, size: u64, change: impl FnOnce(&Arena)) {
        self.will_change(address, size);
        change(self.backing(address));
        self.publish(address, size);
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) {
        self.backing(address).read(address, bytes);
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        self.change(address, bytes.len() as u64, |arena| arena.write(address, bytes));
    }

    /// For bytes that the program has written itself.
    pub fn adopt(&self, address: u64, bytes: &[u8]) {
        self.will_change(address, bytes.len() as u64);
        self.backing(address).write(address, bytes);
    }

    pub fn copy(&self, to: u64, from: u64, size: u64) {
        self.change(to, size, |arena| arena.copy(to, self.backing(from), from, size));
    }

    pub fn fill(&self, address: u64, size: u64, value: u8) {
        self.change(address, size, |arena| arena.fill(address, size, value));
    }

    /// Zeroes a range and gives its whole pages back to the system.
    pub fn discard(&self, address: u64, size: u64) {
        let backing = self.backing(address);
        // Asking which parts are touched takes time for all touched pages that follow, and small allocations lie close.
        if size <= 2 * PAGE {
            self.will_change(address, size);
        } else if self.journal.is_some() {
            backing
                .touched(address..address + size)
                .for_each(|part| self.will_change(part.start, part.end - part.start));
        }
        backing.discard(address, size);
        if self.is_mirrored(address) {
            self.arena.discard(address, size);
        }
    }

    /// The pieces of pinned and managed memory that the program has changed, with their new bytes.
    pub fn host_writes(&self) -> Vec<(u64, Vec<u8>)> {
        let Some(mirror) = &self.mirror else { return Vec::new() };
        let table = self.table();
        let mut writes = Vec::new();
        let mut theirs = [0; PAGE as usize];
        let mut ours = [0; PAGE as usize];
        for page in self.arena.touched(arena::HOST_VISIBLE).flat_map(|part| part.step_by(PAGE as usize)) {
            self.arena.read(page, &mut theirs);
            mirror.read(page, &mut ours);
            if theirs == ours {
                continue;
            }
            let regions = table.regions.range(..page + PAGE).rev().map(|(&start, region)| start..start + region.size);
            let on_page: Vec<_> = regions.take_while(|region| region.end > page).collect();
            for region in on_page.into_iter().rev() {
                let bytes = region.start.saturating_sub(page) as usize..(region.end - page).min(PAGE) as usize;
                if theirs[bytes.clone()] != ours[bytes.clone()] {
                    writes.push((page + bytes.start as u64, theirs[bytes].to_vec()));
                }
            }
        }
        writes
    }
}
