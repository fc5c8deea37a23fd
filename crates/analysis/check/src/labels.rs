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
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};
use warpstep_virtual_gpu::ir::{FrameSize, Src};

pub const USE: &str = "used";
/// The kind of row that a word of the stack is, beside those of registers.
pub const STACK: usize = 3;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Label {
    #[default]
    None,
    Array(u32),
    Suspect(Suspect),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Suspect {
    /// An index into the block's [`Suspects`].
    pub origin: u32,
    /// The bits of the value that are in doubt.
    pub bits: u64,
    /// If those bits have only been moved: the address, counted in bits, that bit 0 of the value would have come from.
    pub home: Option<u64>,
    /// Some of them have been inverted.
    pub is_flipped: bool,
    pub standing: Standing,
}

/// How likely a suspect is to be meant as a value. That decides whether storing it counts as a use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It may be the padding of a structure, or the spare bits beside a bit-field.
    Padding,
    /// This many low bits have been picked out of such a word. Storing just those copies them, and storing more gives
    /// them out as a number.
    Field(u32),
    Value,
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
    known: FxHashMap<(Party, Kind), u32>,
    /// Addresses within local memory.
    pub arrays: Vec<Range<u32>>,
    /// The words of shared memory that hold a suspect.
    pub in_shared: FxHashMap<usize, Suspect>,
}

impl Label {
    pub fn suspect(self) -> Option<Suspect> {
        if let Label::Suspect(suspect) = self { Some(suspect) } else { None }
    }
}

impl Standing {
    /// Once it has been packed with other members.
    pub fn packed(self) -> Standing {
        if let Standing::Field(_) = self { Standing::Padding } else { self }
    }

    /// Once this many low bits have been picked out of it.
    pub fn narrowed(self, bits: u32) -> Standing {
        match self {
            Standing::Padding => Standing::Field(bits),
            Standing::Field(own) => Standing::Field(own.min(bits)),
            Standing::Value => Standing::Value,
        }
    }
}

impl Suspect {
    /// One that has just been read from an address.
    pub fn read(origin: u32, bits: u64, address: u64, standing: Standing) -> Suspect {
        Suspect { origin, bits, home: Some(address * 8), is_flipped: false, standing }
    }

    /// One that arithmetic has made.
    pub fn computed(origin: u32, bits: u64) -> Suspect {
        Suspect { origin, bits, home: None, is_flipped: false, standing: Standing::Value }
    }

    pub fn label(self) -> Label {
        if self.bits == 0 { Label::None } else { Label::Suspect(self) }
    }

    /// The label of only these bits.
    pub fn within(self, mask: u64) -> Label {
        Suspect { bits: self.bits & mask, ..self }.label()
    }

    /// Moved up by this many bits, or down.
    pub fn shifted(self, up: i32) -> Suspect {
        let bits = if up < 0 { self.bits >> -up } else { self.bits << up };
        Suspect { bits, home: self.home.map(|home| home.wrapping_add_signed((-up).into())), ..self }
    }

    /// Whether storing it here only puts its bits back as they were, as the setting of a bit-field does.
    pub fn is_back_at(self, address: u64) -> bool {
        self.home == Some(address * 8) && !self.is_flipped
    }

    /// For a value that has the doubtful bits of both.
    pub fn join(self, other: Suspect) -> Suspect {
        if self.bits == 0 || other.bits == 0 {
            return if self.bits == 0 { other } else { self };
        }
        let worse = std::cmp::max_by_key(self, other, |own| (own.standing, own.origin));
        Suspect {
            bits: self.bits | other.bits,
            home: self.home.filter(|_| self.home == other.home),
            is_flipped: self.is_flipped || other.is_flipped,
            ..worse
        }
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
        let has_any = labels.is_some_and(|labels| lanes(mask).any(|lane| !matches!(labels[lane], Label::None)));
        if let (true, Some(labels)) = (has_any, labels) {
            let row = self.rows.entry(key).or_insert([Label::None; WARP_SIZE]);
            lanes(mask).for_each(|lane| row[lane] = labels[lane]);
        } else if let Some(row) = self.rows.get_mut(&key) {
            lanes(mask).for_each(|lane| row[lane] = Label::None);
            if row.iter().all(|label| matches!(label, Label::None)) {
                self.rows.remove(&key);
            }
        }
    }
}

impl Suspects {
    pub fn add(&mut self, kind: Kind, party: Party, deed: impl FnOnce() -> Deed) -> u32 {
        *self.known.entry((party, kind)).or_insert_with(|| {
            self.origins.push((kind, party, deed()));
            self.origins.len() as u32 - 1
        })
    }

    pub fn array(&mut self, bytes: Range<u32>) -> Label {
        let index = self.arrays.iter().position(|known| *known == bytes).unwrap_or(self.arrays.len());
        self.arrays.extend((index == self.arrays.len()).then_some(bytes));
        Label::Array(index as u32)
    }

    pub fn is_nan(&self, suspect: Suspect) -> bool {
        self.origins[suspect.origin as usize].0 == Kind::Nan
    }

    /// For a suspect that a thread uses.
    pub fn alarm(&self, suspect: Suspect, user: Party) -> Alarm {
        let (kind, party, deed) = self.origins[suspect.origin as usize].clone();
        Alarm { kind, party, deed, rival: Some(Rival::Other(user, USE)) }
    }

    /// Raises an alarm for each suspect that these lanes use.
    pub fn accuse(&self, labels: Option<&Row>, mask: Mask, user: Party, alarms: &mut VecDeque<Alarm>) {
        alarms.extend(lanes(mask).filter_map(|lane| Some(self.alarm(labels?[lane].suspect()?, user.lane(lane)))));
    }
}
