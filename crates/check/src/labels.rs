//! Labels that travel with values through registers and the stack.
//!
//! A *suspect* value, one read from unwritten memory or a NaN, is a finding only once it decides a branch, forms an
//! address or leaves the block: compilers load early and choose later, and structures are copied with their padding.
//! A pointer to a local array is labelled with that array, so that an overrun into its neighbour shows.

use crate::alarm::{Alarm, Deed, Party, Rival};
use crate::kinds::Kind;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::Range;
use warpstep_gpu::{Mask, WARP_SIZE, lanes};
use warpstep_virtual_gpu::ir::{FrameSize, Src};

pub const USE: &str = "used";
/// The kind of row that a word of the stack is, beside those of registers.
pub const STACK: usize = 3;

/// The greater of two wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    #[default]
    None,
    Array(u32),
    /// A suspect that may be a structure's padding, and has only been moved.
    Padding(u32),
    Suspect(u32),
}

pub type Row = [Label; WARP_SIZE];

/// Those of one warp, by kind and row. A row without labels is absent.
#[derive(Default)]
pub struct Labels {
    rows: FxHashMap<(usize, usize), Row>,
    /// The suspects last stored on the stack, which is how `printf` gets its values, and when.
    pub last_stored: Option<(u64, Box<Row>)>,
}

/// What the labels of one block stand for.
#[derive(Default)]
pub struct Suspects {
    origins: Vec<(Kind, Party, Deed)>,
    known: FxHashMap<Party, u32>,
    /// Addresses within local memory.
    pub arrays: Vec<Range<u32>>,
    /// The words of shared memory that hold a suspect.
    pub in_shared: FxHashMap<usize, Label>,
}

impl Label {
    pub fn suspect(self) -> Option<u32> {
        if let Label::Padding(index) | Label::Suspect(index) = self { Some(index) } else { None }
    }

    /// After arithmetic.
    pub fn altered(self) -> Label {
        self.suspect().map_or(Label::None, Label::Suspect)
    }
}

impl Labels {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    #[inline(always)]
    pub fn row(&self, key: (usize, usize)) -> Option<&Row> {
        self.rows.get(&key)
    }

    #[inline(always)]
    pub fn of(&self, frame: FrameSize, source: Src) -> Option<&Row> {
        if let Src::Reg(register) = source { self.row(frame.row(register)) } else { None }
    }

    #[inline(always)]
    pub fn set(&mut self, key: (usize, usize), labels: Option<&Row>, mask: Mask) {
        let Some(mut row) = self.rows.get(&key).copied().or(labels.map(|_| Row::default())) else { return };
        lanes(mask).for_each(|lane| row[lane] = labels.map_or(Label::None, |labels| labels[lane]));
        if row == Row::default() {
            self.rows.remove(&key)
        } else {
            self.rows.insert(key, row)
        };
    }
}

impl Suspects {
    pub fn add(&mut self, kind: Kind, party: Party, deed: impl FnOnce() -> Deed) -> u32 {
        *self.known.entry(party).or_insert_with(|| {
            self.origins.push((kind, party, deed()));
            self.origins.len() as u32 - 1
        })
    }

    pub fn array(&mut self, bytes: Range<u32>) -> Label {
        let index = self.arrays.iter().position(|known| *known == bytes).unwrap_or(self.arrays.len());
        self.arrays.extend((index == self.arrays.len()).then_some(bytes));
        Label::Array(index as u32)
    }

    pub fn is_nan(&self, label: Label) -> bool {
        label.suspect().is_some_and(|index| self.origins[index as usize].0 == Kind::Nan)
    }

    /// Raises an alarm for each suspect that these lanes use.
    pub fn accuse(&self, labels: Option<&Row>, mask: Mask, user: Party, alarms: &mut VecDeque<Alarm>) {
        for (lane, index) in lanes(mask).filter_map(|lane| Some((lane, labels?[lane].suspect()?))) {
            let (kind, party, deed) = self.origins[index as usize].clone();
            alarms.push_back(Alarm { kind, party, deed, rival: Some(Rival::Other(user.lane(lane), USE)) });
        }
    }
}
