//! What the layer tells a debugger about the frame that it is running.

use super::{Format, ImageLevel};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum FrameEvent {
    /// The work that follows belongs to this item.
    Begin(FrameItem),
    /// The next launch shades these quads.
    Fragments(FragmentLaunch),
    /// All work so far has ended.
    Ran,
    /// The last pass has ended, and this says how its attachments compare with the driver's.
    Compared(String),
    /// The frame with this number has ended.
    End(u64),
    /// Until the next such event, launches may share this memory with others of their group, which nothing orders.
    Exposed { group: u64, ranges: Vec<ExposedRange> },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ExposedRange {
    pub address: u64,
    pub size: u64,
    /// A number for its first byte. Within a group, the copies of one byte of the program's have the same number.
    pub place: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ItemKind {
    Pass,
    Clear,
    Draw,
    Dispatch,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FrameItem {
    pub frame: u64,
    pub kind: ItemKind,
    /// The command with its arguments.
    pub text: String,
    /// The debug labels that are open, outermost first.
    pub labels: Vec<String>,
    pub resources: Vec<BoundResource>,
    /// Whether the virtual GPU has all that it needs.
    pub runs: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BoundResource {
    /// Where it is bound, as the user types it: `color0`, `depth`, or a set and a binding such as `0.1`.
    pub slot: String,
    pub description: String,
    pub image: Option<(ImageLevel, Format)>,
    pub is_attachment: bool,
}

/// The addresses are those of the launch's [`super::DrawArguments`].
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FragmentLaunch {
    pub quads: u64,
    pub count: u32,
    pub triangles: u64,
    pub results: u64,
    pub varyings: u64,
    pub vertices: u32,
    /// The first and the last column of its pixels, and then the same for rows.
    pub bounds: [[u32; 2]; 2],
}
