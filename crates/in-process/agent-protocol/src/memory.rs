//! Descriptions of allocations and of pitched ranges of memory.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub size: u64,
    pub kind: MemoryKind,
    pub device: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryKind {
    Device,
    Pinned,
    Managed,
}

/// A pitched range of memory: `count` rows of `width` bytes, whose starts are `pitch` bytes apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rows {
    pub address: u64,
    pub width: u64,
    pub pitch: u64,
    pub count: u64,
}

impl Rows {
    pub fn single(address: u64, width: u64) -> Rows {
        Rows { address, width, pitch: width, count: 1 }
    }

    /// Returns the size from the first byte to the last, or `None` on overflow.
    pub fn span(self) -> Option<u64> {
        self.pitch.checked_mul(self.count.saturating_sub(1))?.checked_add(self.width)
    }

    /// Returns the index of the first row that overlaps the `size` bytes at `address`.
    pub fn first_row_overlapping(self, address: u64, size: u64) -> Option<u64> {
        let row = (address + 1).saturating_sub(self.address + self.width).div_ceil(self.pitch.max(1));
        (row < self.count && self.width > 0 && self.address + row * self.pitch < address + size).then_some(row)
    }

    pub fn starts(self) -> impl Iterator<Item = u64> {
        (0..self.count).map(move |row| self.address + row * self.pitch)
    }
}

impl std::fmt::Display for Rows {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Rows { address, width, pitch, count } = *self;
        match count {
            1 => write!(formatter, "{width} bytes at {address:#x}"),
            _ => write!(formatter, "{count} rows of {width} bytes at {address:#x} with pitch {pitch}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_span_leaves_out_the_padding_of_the_last_row() {
        assert_eq!(Rows { address: 0, width: 10, pitch: 16, count: 3 }.span(), Some(42));
        assert_eq!(Rows { address: 0, width: 10, pitch: u64::MAX, count: 2 }.span(), None);
    }

    #[test]
    fn the_first_overlapping_row_is_what_a_search_finds() {
        let rows = Rows { address: 10, width: 3, pitch: 8, count: 4 };
        for address in 0..50 {
            for size in 1..12 {
                let found = rows.starts().position(|start| start < address + size && address < start + rows.width);
                assert_eq!(
                    rows.first_row_overlapping(address, size),
                    found.map(|row| row as u64),
                    "{size} bytes at {address}"
                );
            }
        }
    }
}
