//! Texture and surface objects.

use super::array::Channels;
use super::{Out, put};
use crate::runtime::{Result, Runtime, call_on_device};
use warpstep_agent_protocol::texture::{Channel, Edge, Image, Texture};
use warpstep_agent_protocol::{Command, Rows, Status};

/// `cudaResourceDesc`. An array's has only the handle, and linear memory's only the first size, in bytes.
#[repr(C)]
pub struct Resource {
    pub kind: i32,
    pub handle: u64,
    pub channels: Channels,
    pub sizes: [u64; 3],
}

/// `cudaTextureDesc`.
#[repr(C)]
pub struct Sampling {
    pub edges: [u32; 3],
    pub filter: u32,
    pub read_mode: u32,
    pub is_srgb: u32,
    pub border: [u32; 4],
    pub is_normalized: u32,
    pub anisotropy: u32,
    pub level_filter: u32,
    pub level_bias: f32,
    pub level_range: [f32; 2],
}

impl Runtime {
    pub fn resource(&mut self, resource: Option<&Resource>) -> Result<Texture> {
        const LINEAR: i32 = 2;
        let &Resource { kind, handle: address, channels, sizes } = resource.ok_or(Status::InvalidValue)?;
        if kind < LINEAR {
            let array = self.array(address)?;
            return Ok(Texture { levels: array.levels.clone(), format: array.format, ..Texture::default() });
        }
        let format = self.format(channels)?;
        let [width, count, pitch] = if kind == LINEAR { [sizes[0] / format.texel_size(), 1, 0] } else { sizes };
        let rows = Rows { address, width: width.saturating_mul(format.texel_size()), pitch, count };
        rows.span().and_then(|span| self.holder(address, span)).ok_or(Status::InvalidValue)?;
        Ok(Texture { levels: vec![Image { address, extent: [width, count, 1], pitch }], format, ..Texture::default() })
    }

    fn add_texture(&mut self, out: Out<u64>, texture: Texture) -> Result {
        let handle = self.new_handle();
        put(out.filter(|_| texture.is_valid()), handle)?;
        self.command(Command::SetTexture { handle, texture: Some(texture.into()) });
        Ok(())
    }
}

pub extern "C" fn create(out: Out<u64>, resource: Option<&Resource>, sampling: Option<&Sampling>, view: u64) -> i32 {
    call_on_device(|runtime| {
        let plain = runtime.resource(resource)?;
        let sampling = sampling.ok_or(Status::InvalidValue)?;
        if view != 0 || sampling.is_srgb != 0 {
            return Err(runtime.unsupported("resource views and sRGB textures"));
        }
        let is_filtered = sampling.filter != 0;
        let reads_fractions = sampling.read_mode != 0;
        if reads_fractions && (plain.format.kind == Channel::Float || plain.format.bytes == 4) {
            return Err(Status::InvalidNormSetting);
        }
        if is_filtered && plain.format.kind != Channel::Float && !reads_fractions {
            return Err(Status::InvalidFilterSetting);
        }
        let texture = Texture {
            edges: sampling.edges.map(|edge| [Edge::Wrap, Edge::Clamp, Edge::Mirror, Edge::Border][edge as usize % 4]),
            border: sampling.border,
            is_normalized: sampling.is_normalized != 0,
            reads_fractions,
            is_filtered,
            blends_levels: sampling.level_filter != 0,
            level_bias: sampling.level_bias,
            level_range: sampling.level_range,
            ..plain
        };
        runtime.add_texture(out, texture)
    })
}

pub extern "C" fn create_surface(out: Out<u64>, resource: Option<&Resource>) -> i32 {
    call_on_device(|runtime| runtime.resource(resource).and_then(|texture| runtime.add_texture(out, texture)))
}

pub extern "C" fn destroy(handle: u64) -> i32 {
    call_on_device(|runtime| {
        runtime.command(Command::SetTexture { handle, texture: None });
        Ok(())
    })
}
