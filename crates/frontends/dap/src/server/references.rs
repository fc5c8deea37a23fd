//! The numbers by which the editor refers to stack frames and to values that can be expanded.

use anyhow::{Context, Result};
use std::collections::HashMap;

/// The protocol's numbers have 31 bits, so counting starts again after this many.
const MAX_EXPIRED: usize = 1 << 30;

#[derive(Clone, Copy)]
pub struct FrameLocation {
    /// The editor's id for the frame's thread.
    pub thread: u32,
    /// It is `None` for a frame of the host that was only recorded when the kernel was launched.
    pub index: Option<usize>,
}

/// Something that the editor can expand into variables.
#[derive(Clone)]
pub struct Container {
    /// The frame in which it is evaluated. `None` stands for the frame of the stop.
    pub frame_id: Option<usize>,
    pub contents: ContainerContents,
}

#[derive(Clone)]
pub enum ContainerContents {
    Locals,
    Registers,
    Elements {
        array: String,
        length: u64,
    },
    /// The members of the structure that this expression names, or what it points to.
    Members(String),
}

/// Gives out numbers that are valid until the program resumes. Counting goes on from one stop to the next, so that a
/// late request cannot get another object's values.
pub struct ReferenceTable<T> {
    expired_count: usize,
    items: Vec<T>,
}

impl<T> Default for ReferenceTable<T> {
    fn default() -> Self {
        ReferenceTable { expired_count: 0, items: Vec::new() }
    }
}

impl<T: Clone> ReferenceTable<T> {
    /// Never returns 0, which to the editor means "no reference".
    pub fn add(&mut self, item: T) -> usize {
        self.items.push(item);
        self.expired_count + self.items.len()
    }

    pub fn get(&self, reference: usize) -> Result<T> {
        let item = reference.checked_sub(self.expired_count + 1).and_then(|index| self.items.get(index));
        item.cloned().context("That reference is unknown, or from an earlier stop.")
    }

    fn expire(&mut self) {
        self.expired_count = (self.expired_count + self.items.len()) % MAX_EXPIRED;
        self.items.clear();
    }
}

#[derive(Default)]
pub struct References {
    pub frames: ReferenceTable<FrameLocation>,
    pub containers: ReferenceTable<Container>,
    /// For each address that the editor was given, whether it came from a frame of the host. These do not expire.
    pub is_host_address: HashMap<u64, bool>,
}

impl References {
    pub fn expire(&mut self) {
        self.frames.expire();
        self.containers.expire();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expired_reference_does_not_name_a_later_item() {
        let mut table = ReferenceTable::default();
        let old = table.add("old");
        assert_eq!(table.get(old).unwrap(), "old");
        table.expire();
        let new = table.add("new");
        assert_eq!(table.get(new).unwrap(), "new");
        assert!([0, old, new + 1].iter().all(|&reference| table.get(reference).is_err()));
    }

    #[test]
    fn counting_starts_again_before_31_bits_run_out() {
        let mut table = ReferenceTable { expired_count: MAX_EXPIRED - 1, items: vec![()] };
        table.expire();
        assert_eq!(table.add(()), 1);
    }
}
