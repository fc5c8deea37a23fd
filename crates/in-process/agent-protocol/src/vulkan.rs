//! How the Vulkan layer hands a compute pipeline to the virtual GPU.
//!
//! A pipeline is a module of two images: its SPIR-V, and its [`PipelineSettings`]. A dispatch is a launch. Its arguments
//! are the push constants, followed by the address and the size of each buffer of [`PipelineSettings::buffers`].

use serde::{Deserialize, Serialize};

/// The layer's name in its manifest.
pub const LAYER_NAME: &str = "VK_LAYER_WARPSTEP_capture";
pub const PUSH_CONSTANT_BYTES: u64 = 256;
pub const DESCRIPTOR_BYTES: u64 = 16;
const SPIRV_MAGIC: u32 = 0x0723_0203;

/// All that a pipeline adds to its shader.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PipelineSettings {
    pub entry_point: String,
    /// The value of each specialisation constant that the program has set, by its id.
    pub constants: Vec<(u32, u64)>,
    pub subgroup_size: u32,
    pub buffers: Vec<BufferBinding>,
}

/// A binding of the pipeline's layout that holds uniform or storage buffers.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct BufferBinding {
    pub set: u32,
    pub binding: u32,
    pub count: u32,
}

pub fn is_spirv(image: &[u8]) -> bool {
    image.starts_with(&SPIRV_MAGIC.to_le_bytes())
}

fn end_of(bindings: &[BufferBinding]) -> u64 {
    PUSH_CONSTANT_BYTES + bindings.iter().map(|binding| u64::from(binding.count) * DESCRIPTOR_BYTES).sum::<u64>()
}

impl PipelineSettings {
    pub fn to_image(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }

    pub fn from_image(image: &[u8]) -> Option<PipelineSettings> {
        postcard::from_bytes(image).ok()
    }

    pub fn argument_bytes(&self) -> u64 {
        end_of(&self.buffers)
    }

    /// Returns where a binding's first descriptor lies among the arguments, and how many it has.
    pub fn find(&self, set: u32, binding: u32) -> Option<(u64, u32)> {
        let index = self.buffers.iter().position(|buffer| (buffer.set, buffer.binding) == (set, binding))?;
        Some((end_of(&self.buffers[..index]), self.buffers[index].count))
    }
}
