//! What the stages of a draw pass to each other.
//!
//! One launch runs the vertex shader. The layer rasterises the positions that it leaves, into [`Quad`]s. A fragment
//! shader's thread interpolates its own inputs, and does the tests and the blending itself, so that `why` can follow
//! both. No launch covers a pixel twice: overlapping fragments go into later launches, in their order.

use super::Format;
use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

/// The size of a block in both stages.
pub const THREADS: u32 = 128;
pub const LOCATIONS: usize = 32;
pub const COLOUR_ATTACHMENTS: usize = 8;
pub const DISTANCES: usize = 8;

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Target {
    pub address: u64,
    /// The bytes from one row to the next.
    pub pitch: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct DrawArguments {
    /// The launch's threads that have work.
    pub threads: u32,
    /// The vertices that are shaded, in all instances and in each.
    pub vertices: u32,
    pub vertices_per_instance: u32,
    pub base_vertex: u32,
    pub base_instance: u32,
    /// The instances of this draw that earlier launches have shaded.
    pub earlier_instances: u32,
    pub draw_index: u32,
    pub padding: u32,
    /// The address of the `gl_VertexIndex` of each vertex of an instance.
    pub indices: u64,
    /// For each location, where the texel of its element 0 lies or would lie.
    pub attributes: [u64; LOCATIONS],
    /// For each location, how many instances share an element, or 0 if each vertex has its own.
    pub divisors: [u32; LOCATIONS],
    /// The address of a [`VertexPosition`] for each vertex.
    pub positions: u64,
    /// The address of the other outputs: for each location in turn, four words for each vertex.
    pub varyings: u64,
    pub triangles: u64,
    pub quads: u64,
    /// The address of a [`FragmentResult`] for each thread.
    pub results: u64,
    pub colours: [Target; COLOUR_ATTACHMENTS],
    pub depth: Target,
    pub stencil: Target,
    pub blend_constants: [f32; 4],
    pub depth_range: [f32; 2],
    pub depth_bounds: [f32; 2],
    /// For front faces, and for back faces.
    pub stencil_references: [u32; 2],
}

#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct VertexPosition {
    pub clip: [f32; 4],
    pub point_size: f32,
    pub clip_distances: [f32; DISTANCES],
    pub cull_distances: [f32; DISTANCES],
}

/// A value that is linear on the screen: its slopes in x and y, and its value at the triangle's origin.
pub type Plane = [f32; 3];

/// A piece of a primitive, after clipping.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct Triangle {
    /// The primitive's vertices, with the one that gives flat values first.
    pub vertices: [u32; 3],
    pub primitive: u32,
    pub is_front: u32,
    pub origin: [f32; 2],
    /// The weight of each vertex, divided by w.
    pub weights: [Plane; 3],
    pub depth: Plane,
    pub point_coordinates: [Plane; 2],
}

/// Two rows of two pixels, which get four threads.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct Quad {
    pub x: u32,
    pub y: u32,
    pub triangle: u32,
    /// This has a bit for each pixel that is covered. The others are helpers.
    pub coverage: u32,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
pub struct FragmentResult {
    /// A [`FragmentOutcome`].
    pub outcome: u32,
    pub depth: f32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FragmentOutcome {
    Unfinished,
    Passed,
    Discarded,
    FailedBounds,
    FailedStencil,
    FailedDepth,
}

impl FragmentOutcome {
    pub fn from_word(word: u32) -> Option<FragmentOutcome> {
        use FragmentOutcome::*;
        [Unfinished, Passed, Discarded, FailedBounds, FailedStencil, FailedDepth].get(word as usize).copied()
    }
}

/// What becomes of a fragment after its shader. Comparisons, operations and factors have Vulkan's numbers.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FragmentOperations {
    pub depth: Option<DepthTest>,
    pub tests_bounds: bool,
    /// For front faces, and for back faces.
    pub stencil: Option<[StencilTest; 2]>,
    pub colours: Vec<Option<ColourOutput>>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct DepthTest {
    pub format: Format,
    pub comparison: u8,
    pub writes: bool,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct StencilTest {
    pub comparison: u8,
    pub compare_mask: u8,
    pub write_mask: u8,
    pub on_fail: u8,
    pub on_depth_fail: u8,
    pub on_pass: u8,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ColourOutput {
    pub format: Format,
    pub write_mask: u8,
    /// For the colours, and for alpha.
    pub blend: Option<[Blend; 2]>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Blend {
    pub source: u32,
    pub destination: u32,
    pub operation: u32,
}
