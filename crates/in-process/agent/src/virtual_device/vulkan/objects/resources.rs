//! Follows buffers, images, their views and samplers. Buffers and images are made so that they can be copied from.

use super::super::hooks::Call;
use super::super::{Device, Refusal, array, find_in_chain, only_known};
use super::{Objects, create};
use crate::process::lock;
use ash::vk;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use warpstep_agent_protocol::vulkan::{self, EdgeMode};

/// Unlike a handle, this number is never given to another object.
fn new_identity() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed)
}

pub struct Buffer {
    pub identity: u64,
    pub handle: vk::Buffer,
    pub size: u64,
    pub can_be_copied: bool,
    /// Whether the program has asked for its device address, so that it has memory and a shader may reach it.
    pub address: std::sync::OnceLock<u64>,
}

#[derive(Clone)]
pub struct BufferRange {
    pub buffer: Weak<Buffer>,
    pub bytes: Range<u64>,
}

pub struct BufferView {
    pub range: Option<BufferRange>,
    pub format: vk::Format,
}

pub struct Image {
    pub identity: u64,
    pub handle: vk::Image,
    pub format: vk::Format,
    pub extent: vk::Extent3D,
    pub is_volume: bool,
    pub levels: u32,
    pub layers: u32,
    pub is_multisampled: bool,
}

pub struct View {
    pub image: Weak<Image>,
    pub format: vk::Format,
    pub aspects: vk::ImageAspectFlags,
    pub levels: Range<u32>,
    /// A view of a whole volume has no layers of its own.
    pub layers: Option<Range<u32>>,
    pub swizzle: vk::ComponentMapping,
}

pub type Sampler = Result<vulkan::Sampler, Refusal>;

pub struct Swapchain {
    format: vk::Format,
    extent: vk::Extent2D,
    layers: u32,
}

impl Image {
    /// The extent of a level, in which layers count as depth.
    pub fn level_extent(&self, level: u32) -> [u32; 3] {
        let [width, height, depth] =
            [self.extent.width, self.extent.height, self.extent.depth].map(|it| (it >> level).max(1));
        [width, height, depth * self.layers]
    }
}

impl Objects {
    pub fn buffer_range(&self, handle: vk::Buffer, offset: u64, size: u64) -> Option<BufferRange> {
        let buffer = self.buffers.get(&handle)?;
        Some(BufferRange {
            buffer: Arc::downgrade(buffer),
            bytes: offset..offset.saturating_add(size).min(buffer.size),
        })
    }
}

impl BufferView {
    pub fn new(objects: &Objects, info: &vk::BufferViewCreateInfo<'_>) -> BufferView {
        BufferView { range: objects.buffer_range(info.buffer, info.offset, info.range), format: info.format }
    }
}

impl View {
    pub fn new(objects: &Objects, info: &vk::ImageViewCreateInfo<'_>) -> View {
        let (image, part) = (objects.images.get(&info.image), info.subresource_range);
        let range = |first: u32, count: u32, all: Option<u32>| first..first.saturating_add(count).min(all.unwrap_or(0));
        let slices = image.map(|image| image.level_extent(part.base_mip_level)[2]);
        View {
            image: image.map(Arc::downgrade).unwrap_or_default(),
            format: info.format,
            aspects: part.aspect_mask,
            levels: range(part.base_mip_level, part.level_count, image.map(|image| image.levels)),
            layers: (info.view_type != vk::ImageViewType::TYPE_3D)
                .then(|| range(part.base_array_layer, part.layer_count, slices)),
            swizzle: info.components,
        }
    }
}

pub unsafe fn sampler(_: &Objects, info: &vk::SamplerCreateInfo<'_>) -> Sampler {
    let reduction = find_in_chain::<vk::SamplerReductionModeCreateInfo<'_>>(info.p_next);
    if let Some(other) = reduction.filter(|it| it.reduction_mode != vk::SamplerReductionMode::WEIGHTED_AVERAGE) {
        return Err(format!("a sampler of the mode {:?}", other.reduction_mode));
    }
    only_known(info.p_next, &[vk::StructureType::SAMPLER_REDUCTION_MODE_CREATE_INFO])?;
    if !info.flags.is_empty() || [info.mag_filter, info.min_filter].contains(&vk::Filter::CUBIC_EXT) {
        return Err("a sampler with flags or with a cubic filter".into());
    }
    let modes = [EdgeMode::Repeat, EdgeMode::Mirror, EdgeMode::Clamp, EdgeMode::Border, EdgeMode::MirrorOnce];
    Ok(vulkan::Sampler {
        magnifies_linearly: info.mag_filter == vk::Filter::LINEAR,
        minifies_linearly: info.min_filter == vk::Filter::LINEAR,
        blends_levels: info.mipmap_mode == vk::SamplerMipmapMode::LINEAR,
        edges: [info.address_mode_u, info.address_mode_v, info.address_mode_w]
            .map(|it| modes[it.as_raw() as usize % modes.len()]),
        // Each colour has a value for floats, and the next one for integers.
        border: info.border_color.as_raw() as u8 / 2 % 3,
        bias: info.mip_lod_bias,
        level_range: [info.min_lod, info.max_lod],
        anisotropy: if info.anisotropy_enable == vk::TRUE { info.max_anisotropy } else { 1.0 },
        comparison: info.compare_op.as_raw() as u8,
        is_normalised: info.unnormalized_coordinates == vk::FALSE,
    })
}

pub unsafe fn create_buffer(device: &Device, call: &Call) -> vk::Result {
    let info = call.get::<vk::BufferCreateInfo<'_>>(1);
    let changed = info.usage(info.usage | vk::BufferUsageFlags::TRANSFER_SRC);
    // This structure overrides the usage, and the program's chain must not be changed.
    let later_usage = find_in_chain::<vk::BufferUsageFlags2CreateInfoKHR<'_>>(info.p_next);
    let can_be_copied = later_usage.is_none_or(|it| it.usage.contains(vk::BufferUsageFlags2KHR::TRANSFER_SRC));
    let describe = |_: &Objects, handle| Buffer {
        identity: new_identity(),
        handle,
        size: info.size,
        can_be_copied,
        address: Default::default(),
    };
    create(device, &call.pointing(1, &changed), |it| &mut it.buffers, describe)
}

/// Notes the address that the driver gives to a buffer. This is not a [`super::Hook`], since it returns 64 bits.
pub unsafe extern "system" fn get_buffer_address(handle: vk::Device, info: &vk::BufferDeviceAddressInfo<'_>) -> u64 {
    let Some(device) = super::super::device_of(handle) else { return 0 };
    let address = device.next.get_buffer_device_address(info);
    lock(&device.objects).buffers.get(&info.buffer).into_iter().for_each(|buffer| _ = buffer.address.set(address));
    address
}

/// The usage with which the layer makes an image. One that is only transient could not be copied.
pub fn copyable(usage: vk::ImageUsageFlags) -> vk::ImageUsageFlags {
    usage & !vk::ImageUsageFlags::TRANSIENT_ATTACHMENT | vk::ImageUsageFlags::TRANSFER_SRC
}

pub unsafe fn create_image(device: &Device, call: &Call) -> vk::Result {
    let info = call.get::<vk::ImageCreateInfo<'_>>(1);
    let describe = |_: &Objects, handle| Image {
        identity: new_identity(),
        handle,
        format: info.format,
        extent: info.extent,
        is_volume: info.image_type == vk::ImageType::TYPE_3D,
        levels: info.mip_levels,
        layers: info.array_layers,
        is_multisampled: info.samples != vk::SampleCountFlags::TYPE_1,
    };
    create(device, &call.pointing(1, &info.usage(copyable(info.usage))), |it| &mut it.images, describe)
}

pub unsafe fn create_swapchain(device: &Device, call: &Call) -> vk::Result {
    let info = call.get::<vk::SwapchainCreateInfoKHR<'_>>(1);
    let swapchain = Swapchain { format: info.image_format, extent: info.image_extent, layers: info.image_array_layers };
    let changed = info.image_usage(copyable(info.image_usage));
    create(device, &call.pointing(1, &changed), |it| &mut it.swapchains, |_, _| swapchain)
}

pub unsafe fn get_swapchain_images(device: &Device, call: &Call) -> vk::Result {
    let (result, mut objects) = (call.pass_on(), lock(&device.objects));
    let Some(swapchain) = objects.swapchains.get(&call.handle(1)).cloned().filter(|_| result.as_raw() >= 0) else {
        return result;
    };
    for &handle in array(call.words[3] as *const vk::Image, *call.get(2)) {
        let Swapchain { format, extent, layers } = *swapchain;
        let extent = vk::Extent3D::from(extent);
        // The program may ask again, while it has views of these images.
        if objects.images.get(&handle).is_none_or(|known| (known.format, known.extent) != (format, extent)) {
            let image = Image {
                identity: new_identity(),
                handle,
                format,
                extent,
                is_volume: false,
                levels: 1,
                layers,
                is_multisampled: false,
            };
            objects.images.insert(handle, image.into());
        }
    }
    result
}
