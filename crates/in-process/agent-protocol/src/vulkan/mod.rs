//! How the Vulkan layer hands shaders, images and draws to the virtual GPU.
//!
//! One stage of a pipeline is a module of two images: its SPIR-V, and its [`PipelineSettings`]. A launch's arguments are
//! the push constants, the [`DrawArguments`], and two words for each descriptor of [`PipelineSettings::bindings`]: a
//! buffer's address and size, or the [`Handle`]s of an image and a sampler.
//!
//! Recordings hold all of these as they are. So no type here may change, except by a variant at the end of an enum.

mod draw;
mod format;
mod frame;
mod image;

pub use draw::*;
pub use format::*;
pub use frame::*;
pub use image::*;

use serde::{Deserialize, Serialize};

/// The layer's name in its manifest.
pub const LAYER_NAME: &str = "VK_LAYER_WARPSTEP_capture";
/// If this variable is set, the layer captures only the frame with that number.
pub const FRAME_VARIABLE: &str = "WARPSTEP_FRAME";
/// The entry point of the empty shader that stands in where a pipeline has no fragment shader.
pub const NO_SHADER: &str = "tests";
pub const PUSH_CONSTANT_BYTES: u64 = 256;
pub const DESCRIPTOR_BYTES: u64 = 16;
pub const SPIRV_MAGIC: u32 = 0x0723_0203;

/// All that a pipeline adds to its shader.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PipelineSettings {
    pub entry_point: String,
    /// The value of each specialisation constant that the program has set, by its id.
    pub constants: Vec<(u32, u64)>,
    pub subgroup_size: u32,
    pub bindings: Vec<Binding>,
    pub stage: Stage,
    /// Whether a read outside an image gives zeros. Otherwise a check reports it.
    pub has_robust_images: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Compute,
    Vertex,
    Fragment(Box<FragmentOperations>),
}

/// A binding of the pipeline's layout that the shader uses.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Binding {
    pub set: u32,
    pub binding: u32,
    pub count: u32,
}

pub fn is_spirv(image: &[u8]) -> bool {
    image.starts_with(&SPIRV_MAGIC.to_le_bytes())
}

/// The bytes of a value, as a module's image, a record in memory or a recording holds it.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).unwrap_or_default()
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}

fn end_of(bindings: &[Binding]) -> u64 {
    let descriptors: u64 = bindings.iter().map(|binding| u64::from(binding.count)).sum();
    PUSH_CONSTANT_BYTES + size_of::<DrawArguments>() as u64 + descriptors * DESCRIPTOR_BYTES
}

impl PipelineSettings {
    pub fn argument_bytes(&self) -> u64 {
        end_of(&self.bindings)
    }

    /// Returns where a binding's first descriptor lies among the arguments, and how many it has.
    pub fn find(&self, set: u32, binding: u32) -> Option<(u64, u32)> {
        let index = self.bindings.iter().position(|own| (own.set, own.binding) == (set, binding))?;
        Some((end_of(&self.bindings[..index]), self.bindings[index].count))
    }
}
