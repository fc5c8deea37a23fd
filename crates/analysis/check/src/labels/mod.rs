//! Labels that travel with values through registers and the stack.
//!
//! A *tainted* value is one that was read from uninitialised memory, or a NaN. It becomes a finding only once it
//! decides a branch, forms an address or leaves the block, because compilers load early and choose later, and because
//! structures are copied with their padding.
//!
//! Pointers have labels too. A pointer to a local array is labelled with that array, so that an overrun into the next
//! one shows. The address of the word around an 8- or 16-bit atomic is labelled with the byte that is meant.

pub mod propagate;
pub mod stack;

use crate::report::FindingKind;
use crate::violation::{SecondSide, ThreadAction, ThreadAtSite, Violation};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::Range;
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};
use warpstep_ir::{FrameSize, Src};

/// A row's key is a kind and an index. Registers have the kinds 0 to 2, and the words of the stack have this one.
pub const STACK: usize = 3;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Label {
    #[default]
    None,
    /// A pointer into the local array with this index in [`LabelSources::arrays`].
    Array(u32),
    /// An address that has been rounded down to a word. This is the low byte of the address before that.
    RoundedAddress(u8),
    Taint(Taint),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Taint {
    /// The index, in the block's [`LabelSources`], of the operation that made the bad value.
    pub origin: u32,
    /// The bits of the value that are tainted.
    pub bits: u64,
    /// If those bits have only been moved, this is the address, counted in bits, that bit 0 of the value would have
    /// come from.
    pub source_bit: Option<u64>,
    /// Whether some of the tainted bits have been inverted.
    pub is_flipped: bool,
    pub role: TaintRole,
}

/// What the program probably takes the tainted bits for. That decides whether storing them counts as a use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaintRole {
    /// They may be the padding of a structure, or the spare bits beside a bit-field.
    Padding,
    /// This many low bits have been extracted from such a word. A store of just that many bits is a copy, and a wider
    /// store uses them as a number.
    Field(u32),
    /// They are part of a number.
    Value,
}

/// The labels of one register, or one word of the stack, in each lane of a warp.
pub type LabelRow = [Label; WARP_SIZE];

/// The labels of one warp. A row without labels is absent.
#[derive(Default)]
pub struct WarpLabels {
    rows: FxHashMap<(usize, usize), LabelRow>,
    /// The GPU's clock at the last store of tainted values to the stack, and their labels. `printf` gets its arguments
    /// that way.
    pub last_stored: Option<(u64, Box<LabelRow>)>,
}

/// What the labels of one block stand for.
#[derive(Default)]
pub struct LabelSources {
    /// The operations that have made tainted values. Each becomes a finding if its value is used.
    origins: Vec<(FindingKind, ThreadAtSite, ThreadAction)>,
    origin_indexes: FxHashMap<(ThreadAtSite, FindingKind), u32>,
    /// The local arrays, as addresses within local memory.
    pub arrays: Vec<Range<u32>>,
    /// The words of shared memory that hold a tainted value.
    pub in_shared: FxHashMap<usize, Taint>,
}

impl Label {
    pub fn is_pointer(self) -> bool {
        matches!(self, Label::Array(_) | Label::RoundedAddress(_))
    }

    pub fn taint(self) -> Option<Taint> {
        if let Label::Taint(taint) = self { Some(taint) } else { None }
    }
}

impl TaintRole {
    /// The role after the bits have been packed with other members.
    pub fn packed(self) -> TaintRole {
        if let TaintRole::Field(_) = self { TaintRole::Padding } else { self }
    }

    /// The role after this many low bits have been extracted.
    pub fn narrowed(self, bits: u32) -> TaintRole {
        match self {
            TaintRole::Padding => TaintRole::Field(bits),
            TaintRole::Field(own) => TaintRole::Field(own.min(bits)),
            TaintRole::Value => TaintRole::Value,
        }
    }
}

impl Taint {
    /// The taint of a value that has just been read from an address.
    pub fn read(origin: u32, bits: u64, address: u64, role: TaintRole) -> Taint {
        Taint { origin, bits, source_bit: Some(address * 8), is_flipped: false, role }
    }

    /// The taint of a value that arithmetic has made.
    pub fn computed(origin: u32, bits: u64) -> Taint {
        Taint { origin, bits, source_bit: None, is_flipped: false, role: TaintRole::Value }
    }

    pub fn label(self) -> Label {
        if self.bits == 0 { Label::None } else { Label::Taint(self) }
    }

    /// The label that is left when only these bits are kept.
    pub fn masked(self, mask: u64) -> Label {
        Taint { bits: self.bits & mask, ..self }.label()
    }

    /// The taint after a shift to the left, or to the right if `up` is negative.
    pub fn shifted(self, up: i32) -> Taint {
        let bits = if up < 0 { self.bits >> -up } else { self.bits << up };
        Taint {
            bits,
            source_bit: self.source_bit.map(|source_bit| source_bit.wrapping_add_signed((-up).into())),
            ..self
        }
    }

    /// Whether storing the value here only puts its tainted bits back as they were, as setting a bit-field does.
    pub fn is_unchanged_at(self, address: u64) -> bool {
        self.source_bit == Some(address * 8) && !self.is_flipped
    }

    /// The taint of a value that has the tainted bits of both.
    pub fn join(self, other: Taint) -> Taint {
        if self.bits == 0 || other.bits == 0 {
            return if self.bits == 0 { other } else { self };
        }
        let stronger = std::cmp::max_by_key(self, other, |own| (own.role, own.origin));
        Taint {
            bits: self.bits | other.bits,
            source_bit: self.source_bit.filter(|_| self.source_bit == other.source_bit),
            is_flipped: self.is_flipped || other.is_flipped,
            ..stronger
        }
    }
}

impl WarpLabels {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    #[inline(always)]
    pub fn row(&self, key: (usize, usize)) -> Option<&LabelRow> {
        self.rows.get(&key)
    }

    #[inline(always)]
    pub fn of(&self, frame: FrameSize, source: Src) -> Option<&LabelRow> {
        if let Src::Reg(register) = source { self.row(frame.row(register)) } else { None }
    }

    /// Sets the labels of the lanes of `mask` in a row. `None` clears them.
    #[inline(always)]
    pub fn set(&mut self, key: (usize, usize), labels: Option<&LabelRow>, mask: Mask) {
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

impl LabelSources {
    /// Returns the index for [`Taint::origin`].
    pub fn add_origin(
        &mut self,
        kind: FindingKind,
        thread: ThreadAtSite,
        action: impl FnOnce() -> ThreadAction,
    ) -> u32 {
        *self.origin_indexes.entry((thread, kind)).or_insert_with(|| {
            self.origins.push((kind, thread, action()));
            self.origins.len() as u32 - 1
        })
    }

    pub fn array(&mut self, bytes: Range<u32>) -> Label {
        let index = self.arrays.iter().position(|array| *array == bytes).unwrap_or(self.arrays.len());
        self.arrays.extend((index == self.arrays.len()).then_some(bytes));
        Label::Array(index as u32)
    }

    pub fn is_nan(&self, taint: Taint) -> bool {
        self.origins[taint.origin as usize].0 == FindingKind::Nan
    }

    /// The violation is at the taint's origin, and its second side is the thread that uses the value.
    pub fn violation_for_use(&self, taint: Taint, user: ThreadAtSite) -> Violation {
        let (kind, thread, action) = self.origins[taint.origin as usize].clone();
        Violation { kind, thread, action, second_side: Some(SecondSide::Use(user)) }
    }

    /// Raises a violation for each lane of `mask` that uses a tainted value. `user` is lane 0 of the warp.
    pub fn report_uses(
        &self,
        labels: Option<&LabelRow>,
        mask: Mask,
        user: ThreadAtSite,
        violations: &mut VecDeque<Violation>,
    ) {
        violations.extend(
            lanes(mask).filter_map(|lane| Some(self.violation_for_use(labels?[lane].taint()?, user.lane(lane)))),
        );
    }
}
