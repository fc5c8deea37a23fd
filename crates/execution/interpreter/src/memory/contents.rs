//! Reads and writes the bytes of global memory.
//!
//! The program may write to pinned and managed memory at any time, and must never see a replayed past. So a machine
//! that keeps a history works on a private mirror of that memory. It copies its own writes to the program at once, and
//! takes in the program's only at moments that it logs.

use super::{Memory, PAGE};
use warpstep_agent_protocol::arena::{self, Arena};

impl Memory {
    /// Starts to keep the mirror of pinned and managed memory.
    pub fn enable_mirror(&mut self) -> std::io::Result<()> {
        self.mirror = Some(Arena::create()?);
        Ok(())
    }

    /// The arena in which the machine keeps the bytes at an address.
    #[inline(always)]
    pub fn backing(&self, address: u64) -> &Arena {
        self.mirror.as_ref().filter(|_| address >= arena::HOST_VISIBLE.start).unwrap_or(&self.arena)
    }

    #[inline(always)]
    pub fn has_mirror(&self, address: u64) -> bool {
        self.mirror.is_some() && address >= arena::HOST_VISIBLE.start
    }

    /// Whether a change at this address must be made in the program's memory too.
    #[inline(always)]
    pub fn is_mirrored(&self, address: u64) -> bool {
        self.has_mirror(address) && !self.is_replaying
    }

    /// Prepares for compiled code to use an allocation near an address, unless that has been done.
    pub fn map_ahead(&self, address: u64, (start, size): (u64, u64)) {
        const PIECE: u64 = 64 << 20;
        const SMALLEST: u64 = 64 * PAGE;
        let first = start + (address - start) / PIECE * PIECE;
        if size >= SMALLEST && self.mapped.lock().is_ok_and(|mut mapped| mapped.insert(first)) {
            self.backing(first).map_ahead(first..(first + PIECE).min(start + size));
        }
    }

    /// Copies a change in the mirror to the program's memory.
    pub fn copy_to_program(&self, address: u64, size: u64) {
        if self.is_mirrored(address) {
            self.arena.copy(address, self.backing(address), address, size);
        }
    }

    fn change(&self, address: u64, size: u64, change: impl FnOnce(&Arena)) {
        self.save_before_change(address, size);
        change(self.backing(address));
        self.copy_to_program(address, size);
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) {
        self.backing(address).read(address, bytes);
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        self.change(address, bytes.len() as u64, |arena| arena.write(address, bytes));
    }

    /// Writes bytes that the program has already written to its own memory.
    pub fn accept_host_write(&self, address: u64, bytes: &[u8]) {
        self.save_before_change(address, bytes.len() as u64);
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
        // Small ranges are saved whole, because asking which parts are touched scans all touched pages that follow.
        if size <= 2 * PAGE {
            self.save_before_change(address, size);
        } else if self.journal.is_some() {
            backing
                .touched(address..address + size)
                .for_each(|part| self.save_before_change(part.start, part.end - part.start));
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
        let mut program_page = [0; PAGE as usize];
        let mut mirror_page = [0; PAGE as usize];
        for page in self.arena.touched(arena::HOST_VISIBLE).flat_map(|part| part.step_by(PAGE as usize)) {
            self.arena.read(page, &mut program_page);
            mirror.read(page, &mut mirror_page);
            if program_page == mirror_page {
                continue;
            }
            let records =
                table.records.range(..page + PAGE).rev().map(|(&start, allocation)| start..start + allocation.size);
            let on_page: Vec<_> = records.take_while(|allocation| allocation.end > page).collect();
            for allocation in on_page.into_iter().rev() {
                let bytes = allocation.start.saturating_sub(page) as usize..(allocation.end - page).min(PAGE) as usize;
                if program_page[bytes.clone()] != mirror_page[bytes.clone()] {
                    writes.push((page + bytes.start as u64, program_page[bytes].to_vec()));
                }
            }
        }
        writes
    }
}
