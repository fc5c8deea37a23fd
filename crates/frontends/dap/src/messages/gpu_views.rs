//! The arguments and responses of warpstep's own requests, which serve the views of its VS Code extension.
//!
//! `editors/vscode/src/adapter.ts` declares the same types in TypeScript.

use serde::{Deserialize, Serialize};
use warpstep_protocol::{Dim3, ImageChoice, ThreadCoordinates};

#[derive(Deserialize)]
pub struct WarpsArguments {
    pub block: [u32; 3],
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LanesArguments {
    pub frame_id: Option<usize>,
    /// An empty list asks for the scalar local variables.
    pub expressions: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ElementsArguments {
    pub frame_id: Option<usize>,
    pub expression: String,
    /// The response is the page that has this element.
    pub index: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WhyArguments {
    pub frame_id: Option<usize>,
    pub expression: String,
}

#[derive(Deserialize)]
pub struct FocusArguments {
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

#[derive(Serialize)]
pub struct GpuOverview {
    pub focus: Option<ThreadCoordinates>,
    /// The kernel in focus comes first.
    pub kernels: Vec<RunningKernel>,
    /// The resident blocks of the kernel in focus, as ranges from a first block to a last.
    pub blocks: Vec<[Dim3; 2]>,
}

#[derive(Serialize)]
pub struct RunningKernel {
    /// The number of the launch.
    pub number: u64,
    pub name: String,
    pub grid: Dim3,
    pub block: Dim3,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WarpRow {
    /// The thread of the first active lane.
    pub first: ThreadCoordinates,
    /// The number of active lanes.
    pub lanes: u32,
    /// Where the warp is, as text to show.
    pub place: String,
    /// What the warp waits for, as text to show.
    pub state: String,
    pub has_focus: bool,
}

/// The contents of Warp Watch: a column for each lane of the warp in focus, and a row for each expression.
#[derive(Serialize)]
pub struct LaneTable {
    pub lanes: Vec<LaneColumn>,
    pub rows: Vec<ExpressionRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LaneColumn {
    pub thread: ThreadCoordinates,
    pub state: LaneActivity,
    pub has_focus: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LaneActivity {
    Active,
    /// The lane is in the selected function, but on another line than the focus.
    Diverged,
    /// The lane has exited, or is not in the selected function.
    Inactive,
}

#[derive(Serialize)]
pub struct ExpressionRow {
    pub expression: String,
    /// A value for each lane, or one error if the expression fails as a whole.
    pub values: Vec<String>,
    /// For each of `values`, false if it only says why there is no value.
    pub known: Vec<bool>,
}

#[derive(Deserialize)]
pub struct PixelArguments {
    pub image: ImageChoice,
    pub pixel: [u32; 2],
}

/// An entry of a pixel's history.
#[derive(Serialize)]
pub struct PixelRow {
    pub row: usize,
    /// What has become of the fragment, in words, if the entry is one.
    pub fragment: Option<String>,
    pub passed: bool,
    pub value: String,
}
