//! Texture and surface objects.

use super::array::DriverArrayFormat;
use super::memory::require;
use crate::process::{CudaResult, Out, UserPtr};
use crate::virtual_device::state::array::ChannelFormatDesc;
use crate::virtual_device::state::{CudaState, driver_call, with_device};
use warpstep_agent_protocol::texture::{ChannelKind, MipLevel, TexelFormat, Texture, TextureAddressMode};
use warpstep_agent_protocol::{CudaError, DeviceCommand, Rows};

entry_points! {
    cudaCreateTextureObject(out: Out<u64>, resource: UserPtr<RuntimeResource>, desc: UserPtr<TextureDesc>, view: u64) =>
        with_device(|state| {
            let texture = resource.read()?.texture(state)?;
            let handle = add_sampled(state, texture, desc.read()?, view)?;
            remember(state, out, handle, (resource.read()?, Some(desc.read()?)))
        }),
    cuTexObjectCreate(out: Out<u64>, resource: UserPtr<DriverResource>, desc: UserPtr<DriverTextureDesc>, view: u64) =>
        with_device(|state| {
            let texture = resource.read()?.for_runtime().texture(state)?;
            let sampling = desc.read()?.for_runtime(texture.format);
            let handle = add_sampled(state, texture, sampling, view)?;
            remember(state, out, handle, (resource.read()?, Some(desc.read()?)))
        }),
    cudaCreateSurfaceObject(out: Out<u64>, resource: UserPtr<RuntimeResource>) =>
        with_device(|state| {
            let handle = resource.read()?.texture(state).and_then(|texture| add(state, texture))?;
            remember(state, out, handle, (resource.read()?, None::<TextureDesc>))
        }),
    cuSurfObjectCreate(out: Out<u64>, resource: UserPtr<DriverResource>) =>
        with_device(|state| {
            let handle = resource.read()?.for_runtime().texture(state).and_then(|texture| add(state, texture))?;
            remember(state, out, handle, (resource.read()?, None::<DriverTextureDesc>))
        }),
    cudaGetTextureObjectResourceDesc | cudaGetSurfaceObjectResourceDesc(out: Out<RuntimeResource>, handle: u64) =>
        out.write(source_of::<_, TextureDesc>(handle)?.0),
    cuTexObjectGetResourceDesc | cuSurfObjectGetResourceDesc(out: Out<DriverResource>, handle: u64) =>
        out.write(source_of::<_, DriverTextureDesc>(handle)?.0),
    cudaGetTextureObjectTextureDesc(out: Out<TextureDesc>, handle: u64) =>
        out.write(source_of::<RuntimeResource, _>(handle)?.1.ok_or(CudaError::InvalidValue)?),
    cuTexObjectGetTextureDesc(out: Out<DriverTextureDesc>, handle: u64) =>
        out.write(source_of::<DriverResource, _>(handle)?.1.ok_or(CudaError::InvalidValue)?),
    cudaDestroyTextureObject | cudaDestroySurfaceObject | cuTexObjectDestroy | cuSurfObjectDestroy(handle: u64) =>
        with_device(|state| {
            state.texture_sources.remove(&handle);
            state.command(DeviceCommand::SetTexture { handle, texture: None });
            Ok(())
        }),
}

/// `cudaResourceDesc` and `CUDA_RESOURCE_DESC`, which differ only in how they give the format.
#[repr(C)]
#[derive(Clone, Copy)]
struct ResourceDesc<F> {
    kind: i32,
    /// An array's handle, or the address of linear or pitched memory. An array uses none of the later fields.
    handle: u64,
    format: F,
    /// Pitched memory has a width, height and pitch. Linear memory has only a size in bytes.
    sizes: [u64; 3],
}

type RuntimeResource = ResourceDesc<ChannelFormatDesc>;
type DriverResource = ResourceDesc<DriverArrayFormat>;

/// `cudaTextureDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
struct TextureDesc {
    address_modes: [u32; 3],
    filter: u32,
    read_mode: u32,
    is_srgb: u32,
    border: [u32; 4],
    is_normalized: u32,
    anisotropy: u32,
    level_filter: u32,
    level_bias: f32,
    level_range: [f32; 2],
}

/// `CUDA_TEXTURE_DESC`.
#[repr(C)]
#[derive(Clone, Copy)]
struct DriverTextureDesc {
    address_modes: [u32; 3],
    filter: u32,
    flags: u32,
    anisotropy: u32,
    level_filter: u32,
    level_bias: f32,
    level_range: [f32; 2],
    border: [u32; 4],
}

fn has_small_integers(format: TexelFormat) -> bool {
    format.kind != ChannelKind::Float && format.bytes < 4
}

impl DriverResource {
    fn for_runtime(self) -> RuntimeResource {
        ResourceDesc { kind: self.kind, handle: self.handle, format: self.format.channels(), sizes: self.sizes }
    }
}

impl DriverTextureDesc {
    fn for_runtime(self, format: TexelFormat) -> TextureDesc {
        /// `CU_TRSF_*`.
        const READ_AS_INTEGER: u32 = 1;
        const NORMALIZED_COORDINATES: u32 = 2;
        const SRGB: u32 = 0x10;
        TextureDesc {
            address_modes: self.address_modes,
            filter: self.filter,
            // Unless told otherwise, the driver reads small integers as fractions.
            read_mode: (has_small_integers(format) && self.flags & READ_AS_INTEGER == 0).into(),
            is_srgb: self.flags & SRGB,
            border: self.border,
            is_normalized: self.flags & NORMALIZED_COORDINATES,
            anisotropy: self.anisotropy,
            level_filter: self.level_filter,
            level_bias: self.level_bias,
            level_range: self.level_range,
        }
    }
}

impl RuntimeResource {
    /// Returns a texture on this memory, with the default sampling.
    fn texture(self, state: &mut CudaState) -> CudaResult<Texture> {
        /// `cudaResourceTypeLinear`. The lower kinds are arrays, and the higher one is pitched memory.
        const LINEAR: i32 = 2;
        let ResourceDesc { kind, handle: address, format, sizes } = self;
        if kind < LINEAR {
            let array = require(self.handle != 0 || driver_call().is_none()).and(state.array(self.handle))?;
            return Ok(Texture { levels: array.levels.clone(), format: array.format, ..Texture::default() });
        }
        let format = state.texel_format(format)?;
        require(address.is_multiple_of(512) && (kind == LINEAR || sizes[2].is_multiple_of(32)))?;
        let [width, count, pitch] = if kind == LINEAR { [sizes[0] / format.texel_size(), 1, 0] } else { sizes };
        let rows = Rows { address, width: width.saturating_mul(format.texel_size()), pitch, count };
        // Hardware takes a texture that reaches past its allocation. Each fetch is checked instead.
        rows.span().and(state.allocation_containing(address, 1)).ok_or(CudaError::InvalidValue)?;
        Ok(Texture {
            levels: vec![MipLevel { address, extent: [width, count, 1], pitch }],
            format,
            ..Texture::default()
        })
    }
}

/// Returns a new object to the program, and keeps its description for queries.
fn remember(state: &mut CudaState, out: Out<u64>, handle: u64, source: impl Send + 'static) -> CudaResult {
    state.texture_sources.insert(handle, Box::new(source));
    out.write(handle)
}

fn source_of<R: Copy + 'static, D: Copy + 'static>(handle: u64) -> CudaResult<(R, Option<D>)> {
    with_device(|state| {
        let source = state.texture_sources.get(&handle).ok_or(CudaError::InvalidValue)?.downcast_ref().copied();
        source.ok_or_else(|| state.unsupported("describing a texture through the other API than the one that made it"))
    })
}

fn add(state: &mut CudaState, texture: Texture) -> CudaResult<u64> {
    let handle = state.new_handle();
    if !texture.is_valid() {
        return Err(CudaError::InvalidValue);
    }
    state.command(DeviceCommand::SetTexture { handle, texture: Some(texture.into()) });
    Ok(handle)
}

fn add_sampled(state: &mut CudaState, plain: Texture, desc: TextureDesc, view: u64) -> CudaResult<u64> {
    if view != 0 || desc.is_srgb != 0 {
        return Err(state.unsupported("resource views and sRGB textures"));
    }
    let is_filtered = desc.filter != 0;
    let reads_fractions = desc.read_mode != 0;
    if reads_fractions && !has_small_integers(plain.format) {
        return Err(CudaError::InvalidNormSetting);
    }
    if is_filtered && plain.format.kind != ChannelKind::Float && !reads_fractions {
        return Err(CudaError::InvalidFilterSetting);
    }
    let texture = Texture {
        edges: desc.address_modes.map(|mode| {
            [
                TextureAddressMode::Wrap,
                TextureAddressMode::Clamp,
                TextureAddressMode::Mirror,
                TextureAddressMode::Border,
            ][mode as usize % 4]
        }),
        // Hardware keeps the border in the texels' own format.
        border: desc.border.map(|bits| match plain.format.kind {
            ChannelKind::Signed if reads_fractions => f32::from_bits(bits).clamp(-1.0, 1.0).to_bits(),
            ChannelKind::Unsigned if reads_fractions => f32::from_bits(bits).clamp(0.0, 1.0).to_bits(),
            _ => bits,
        }),
        is_normalized: desc.is_normalized != 0,
        reads_fractions,
        is_filtered,
        blends_levels: desc.level_filter != 0,
        level_bias: desc.level_bias,
        level_range: desc.level_range,
        ..plain
    };
    add(state, texture)
}
