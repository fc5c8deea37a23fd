//! The inputs of a launch inside a graph. No call to the driver comes between a graph's nodes, so the graph itself
//! copies them aside, and they are read once it has run.

use super::reachable::{MemorySource, SelectedLaunch};
use std::io;
use warpstep_agent_protocol::capture::STAGED;

pub struct StagedLaunch {
    pub selected: SelectedLaunch,
    pub python_stack: Vec<u8>,
    /// Where the copies are, and the address and size of each one's original.
    pub address: u64,
    pub ranges: Vec<(u64, u64)>,
}

/// Reads a launch's memory from its copies.
pub struct StagedMemory<'a>(pub &'a StagedLaunch, pub &'a mut dyn MemorySource);

/// While a graph is captured, its memory holds nothing yet, and so no pointers that could be followed.
struct Blank;

impl MemorySource for Blank {
    fn read(&mut self, _: u64, bytes: &mut [u8]) -> io::Result<bool> {
        bytes.fill(0);
        Ok(true)
    }
}

/// The module's variables, and the allocations that the arguments point to.
pub fn ranges_of(selected: &SelectedLaunch) -> io::Result<Vec<(u64, u64)>> {
    let regions = selected.read_reachable(false, &mut Blank, |_, _, _| {})?;
    Ok(regions.into_iter().map(|region| (region.address, region.size)).collect())
}

impl StagedLaunch {
    pub fn has_run(&self, device: &mut dyn MemorySource) -> io::Result<bool> {
        let mut word = [0; 4];
        Ok(device.read(self.address, &mut word)? && u32::from_le_bytes(word) == STAGED)
    }
}

impl MemorySource for StagedMemory<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> io::Result<bool> {
        let StagedMemory(staged, device) = self;
        let mut copy = staged.address + size_of_val(&STAGED) as u64;
        for &(start, size) in &staged.ranges {
            if (start..start + size).contains(&address) {
                return device.read(copy + (address - start), bytes);
            }
            copy += size;
        }
        Ok(false)
    }
}
