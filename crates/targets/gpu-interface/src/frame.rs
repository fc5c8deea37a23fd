//! The passes, draws and dispatches of a Vulkan program's frame, with their images and the history of each pixel.

use crate::{Moment, Pc, ThreadCoordinates};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The newest frame, as far as it has run. A row's number is its index.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FrameListing {
    pub frame: u64,
    pub is_complete: bool,
    pub rows: Vec<FrameRow>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FrameRow {
    pub is_in_pass: bool,
    pub command: String,
    pub labels: Vec<String>,
    pub resources: Vec<FrameResource>,
    /// For a pass that has ended, how its results compare with the driver's.
    pub verdict: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FrameResource {
    pub slot: String,
    pub description: String,
    pub is_image: bool,
}

/// Picks an image as it is after a row. By default that is the last row with an image, and its first one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ImageChoice {
    pub row: Option<usize>,
    pub slot: Option<String>,
    pub layer: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Picture {
    pub row: usize,
    pub slot: String,
    pub size: [u32; 2],
    /// The GPU gives four bytes for each pixel, and a session gives a PNG file.
    pub bytes: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FragmentFate {
    Unfinished,
    Passed,
    Discarded,
    FailedBounds,
    FailedStencil,
    FailedDepth,
}

/// Something that has touched a pixel: a fragment, or else a row as a whole, such as a clear.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PixelEvent {
    pub row: usize,
    pub fragment: Option<Fragment>,
    /// The pixel's value afterwards.
    pub value: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fragment {
    pub primitive: u32,
    pub fate: FragmentFate,
    /// Its depth and the one that it has met, if its draw has a depth attachment and it has come that far.
    pub depths: Option<[f32; 2]>,
}

/// The thread that has shaded a fragment.
#[derive(Debug, Clone, Copy)]
pub struct FragmentThread {
    /// Its launch begins after the first of these, and has ended by the second.
    pub moments: [Moment; 2],
    pub entry: Pc,
    pub thread: ThreadCoordinates,
}

/// What an address holds for a draw or a dispatch.
pub enum FrameMemory {
    /// It holds what the rasteriser tells a thread, which is none of the program's values.
    Plumbing,
    Named(String),
}

/// The methods that change `self` move the GPU in its history, and then back.
pub trait Frames {
    fn listing(&self) -> FrameListing;
    fn picture(&mut self, choice: &ImageChoice) -> Result<Picture, String>;
    fn pixel_history(
        &mut self,
        choice: &ImageChoice,
        pixel: [u32; 2],
    ) -> Result<Vec<(PixelEvent, Option<FragmentThread>)>, String>;
    fn memory(&self, address: u64, when: Moment) -> Option<FrameMemory>;
}

impl fmt::Display for Fragment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fate = match self.fate {
            FragmentFate::Unfinished => "has not ended",
            FragmentFate::Passed => "passed",
            FragmentFate::Discarded => "was discarded",
            FragmentFate::FailedBounds => "failed the depth bounds test",
            FragmentFate::FailedStencil => "failed the stencil test",
            FragmentFate::FailedDepth => "failed the depth test",
        };
        write!(formatter, "primitive {} {fate}", self.primitive)?;
        self.depths.map_or(Ok(()), |[own, stored]| write!(formatter, ", with the depth {own} against {stored}"))
    }
}
