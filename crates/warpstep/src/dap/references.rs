//! The numbers by which the editor names frames and values.

use anyhow::{Context, Result};
use std::collections::HashMap;

/// The protocol's numbers have 31 bits, so counting begins again here.
const MAX_EXPIRED: usize = 1 << 30;

#[derive(Clone, PartialEq)]
pub enum Contents {
    Locals,
    Registers,
    Elements {
        array: String,
        length: u64,
    },
    /// The members of a structure, or what a pointer points to.
    Members(String),
}

/// Numbers go on counting from one stop to the next, so that a late request cannot get another object's values.
pub struct Table<T> {
    expired: usize,
    items: Vec<T>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Table { expired: 0, items: Vec::new() }
    }
}

impl<T: Clone> Table<T> {
    pub fn add(&mut self, item: T) -> usize {
        self.items.push(item);
        self.expired + self.items.len()
    }

    pub fn get(&self, id: usize) -> Result<T> {
        let item = id.checked_sub(self.expired + 1).and_then(|index| self.items.get(index));
        item.cloned().context("That reference is unknown, or from an earlier stop.")
    }

    fn expire(&mut self) {
        self.expired = (self.expired + self.items.len()) % MAX_EXPIRED;
        self.items.clear();
    }
}

#[derive(Default)]
pub struct References {
    /// Each frame's thread, and its index unless it is only a record of the launch.
    pub frames: Table<(u32, Option<usize>)>,
    /// Each with the id of its frame.
    pub containers: Table<(Option<usize>, Contents)>,
    /// For each address that the editor was given, whether a host frame gave it. These outlast a stop.
    pub is_host_memory: HashMap<u64, bool>,
}

impl References {
    pub fn expire(&mut self) {
        self.frames.expire();
        self.containers.expire();
    }
}
