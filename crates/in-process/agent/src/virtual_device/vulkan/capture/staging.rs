//! Has the driver copy buffers and images into memory that the host can read.

use super::super::formats::aspects_of;
use super::super::objects::resources::{Buffer, Image};
use super::super::{Device, Refusal};
use ash::vk::{self, ImageLayout};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// The copies of all submissions that have yet to run may take this many bytes.
const MAX_STAGED: u64 = 8 << 30;
/// A driver allows few allocations, so a submission's chunks double in size within these bounds.
const CHUNK_SIZES: Range<u64> = 64 << 10..256 << 20;
/// A copy of an image must begin at a multiple of its texel's size.
const ALIGNMENT: u64 = 48;
/// lavapipe crashes on a copy of 2 GiB, so a buffer is copied in pieces.
const MAX_COPY: u64 = 1 << 30;

static STAGED: AtomicU64 = AtomicU64::new(0);

/// A buffer with its memory, which stays mapped at `address` until this is dropped.
struct Chunk {
    next: ash::Device,
    buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    address: usize,
    size: u64,
}

impl Chunk {
    unsafe fn new(device: &Device, size: u64) -> Result<Chunk, vk::Result> {
        let next = &device.next;
        let is_within_limit = STAGED.fetch_add(size, Ordering::Relaxed) + size <= MAX_STAGED;
        let mut chunk = Chunk {
            next: next.clone(),
            buffer: vk::Buffer::null(),
            memory: vk::DeviceMemory::null(),
            address: 0,
            size,
        };
        is_within_limit.then_some(()).ok_or(vk::Result::ERROR_OUT_OF_HOST_MEMORY)?;
        chunk.buffer = next.create_buffer(
            &vk::BufferCreateInfo::default().size(size).usage(vk::BufferUsageFlags::TRANSFER_DST),
            None,
        )?;
        let needs = next.get_buffer_memory_requirements(chunk.buffer);
        let readable = vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_COHERENT;
        let types = (0..).zip(device.memory.memory_types_as_slice());
        let usable = types
            .filter(|(index, it)| needs.memory_type_bits >> index & 1 == 1 && it.property_flags.contains(readable));
        let fastest = usable.min_by_key(|(_, it)| !it.property_flags.contains(vk::MemoryPropertyFlags::HOST_CACHED));
        let (index, _) = fastest.ok_or(vk::Result::ERROR_OUT_OF_HOST_MEMORY)?;
        let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
        chunk.memory = next.allocate_memory(&info, None)?;
        next.bind_buffer_memory(chunk.buffer, chunk.memory, 0)?;
        chunk.address = next.map_memory(chunk.memory, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty())? as usize;
        Ok(chunk)
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        STAGED.fetch_sub(self.size, Ordering::Relaxed);
        // SAFETY: the last user is a submission that has ended, or that was never made.
        unsafe {
            self.next.destroy_buffer(self.buffer, None);
            self.next.free_memory(self.memory, None);
        }
    }
}

/// The room for one copy.
#[derive(Clone)]
pub struct Staged {
    chunk: Arc<Chunk>,
    start: u64,
    size: u64,
}

/// The chunks of a submission, and the bytes that are taken of the last.
#[derive(Default)]
pub struct Staging {
    chunks: Vec<Arc<Chunk>>,
    used: u64,
}

impl Staging {
    pub unsafe fn take(&mut self, device: &Device, size: u64) -> Result<Staged, Refusal> {
        let last = self.chunks.last().map_or(0, |chunk| chunk.size);
        if self.used + size > last {
            let refusal =
                |error| format!("resources whose copies, which may take {} GiB, get {error:?}", MAX_STAGED >> 30);
            let wanted = (2 * last).clamp(CHUNK_SIZES.start, CHUNK_SIZES.end).max(size);
            self.chunks.push(Chunk::new(device, wanted).map_err(refusal)?.into());
            self.used = 0;
        }
        let (chunk, start) = (self.chunks[self.chunks.len() - 1].clone(), self.used);
        self.used = (start + size).next_multiple_of(ALIGNMENT);
        Ok(Staged { chunk, start, size })
    }
}

impl Staged {
    /// # Safety
    /// The driver must have ended the copy.
    pub unsafe fn bytes(&self) -> &[u8] {
        std::slice::from_raw_parts((self.chunk.address + self.start as usize) as *const u8, self.size as usize)
    }

    /// The first word, by which a command buffer tells that it has ended.
    pub fn flag(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned, and mapped for as long as the chunk lives.
        unsafe { &*((self.chunk.address + self.start as usize) as *const AtomicU32) }
    }

    pub unsafe fn record_flag(&self, next: &ash::Device, commands: vk::CommandBuffer) {
        self.flag().store(0, Ordering::SeqCst);
        record_barrier(next, commands, &[]);
        next.cmd_fill_buffer(commands, self.chunk.buffer, self.start, 4, 1);
        record_barrier(next, commands, &[]);
    }
}

#[derive(Clone)]
pub enum Source {
    Buffer(Arc<Buffer>, Range<u64>),
    Image { image: Arc<Image>, aspect: vk::ImageAspectFlags, level: u32, slices: Range<u32> },
}

pub struct Copy {
    pub from: Source,
    /// The layout that an image has at that point.
    pub layout: ImageLayout,
    pub to: Staged,
}

/// Orders everything before it, and makes it visible to the host too.
unsafe fn record_barrier(next: &ash::Device, commands: vk::CommandBuffer, images: &[vk::ImageMemoryBarrier<'_>]) {
    let all = vk::PipelineStageFlags::ALL_COMMANDS;
    let barrier =
        vk::MemoryBarrier::default().src_access_mask(vk::AccessFlags::MEMORY_WRITE).dst_access_mask(ANY_ACCESS);
    next.cmd_pipeline_barrier(
        commands,
        all,
        all | vk::PipelineStageFlags::HOST,
        vk::DependencyFlags::empty(),
        &[barrier],
        &[],
        images,
    );
}

const ANY_ACCESS: vk::AccessFlags =
    vk::AccessFlags::from_raw(vk::AccessFlags::MEMORY_READ.as_raw() | vk::AccessFlags::MEMORY_WRITE.as_raw());

impl Copy {
    unsafe fn record(&self, next: &ash::Device, commands: vk::CommandBuffer) {
        let Staged { ref chunk, start, size } = self.to;
        let (image, aspect, level, slices) = match &self.from {
            Source::Buffer(buffer, bytes) => {
                let piece = |done| vk::BufferCopy {
                    src_offset: bytes.start + done,
                    dst_offset: start + done,
                    size: MAX_COPY.min(size - done),
                };
                let pieces: Vec<_> = (0..size).step_by(MAX_COPY as usize).map(piece).collect();
                return next.cmd_copy_buffer(commands, buffer.handle, chunk.buffer, &pieces);
            }
            Source::Image { image, aspect, level, slices } => (image, *aspect, *level, slices.clone()),
        };
        let (layers, depths) = if image.is_volume { (0..1, slices) } else { (slices, 0..1) };
        let of_one_aspect = [
            ImageLayout::DEPTH_ATTACHMENT_OPTIMAL,
            ImageLayout::DEPTH_READ_ONLY_OPTIMAL,
            ImageLayout::STENCIL_ATTACHMENT_OPTIMAL,
            ImageLayout::STENCIL_READ_ONLY_OPTIMAL,
        ];
        let part = vk::ImageSubresourceRange {
            aspect_mask: if of_one_aspect.contains(&self.layout) { aspect } else { aspects_of(image.format) },
            base_mip_level: level,
            level_count: 1,
            base_array_layer: layers.start,
            layer_count: layers.len() as u32,
        };
        let stays = matches!(self.layout, ImageLayout::GENERAL | ImageLayout::SHARED_PRESENT_KHR);
        let for_copying = if stays { self.layout } else { ImageLayout::TRANSFER_SRC_OPTIMAL };
        let change = |old, new| {
            let barrier = vk::ImageMemoryBarrier::default()
                .image(image.handle)
                .subresource_range(part)
                .old_layout(old)
                .new_layout(new);
            let barrier = barrier
                .src_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
                .dst_queue_family_index(vk::QUEUE_FAMILY_IGNORED);
            record_barrier(
                next,
                commands,
                &[barrier.src_access_mask(vk::AccessFlags::MEMORY_WRITE).dst_access_mask(ANY_ACCESS)],
            )
        };
        let [width, height, _] = image.level_extent(level);
        let region = vk::BufferImageCopy {
            buffer_offset: start,
            image_subresource: vk::ImageSubresourceLayers {
                aspect_mask: aspect,
                mip_level: level,
                base_array_layer: part.base_array_layer,
                layer_count: part.layer_count,
            },
            image_offset: vk::Offset3D { x: 0, y: 0, z: depths.start as i32 },
            image_extent: vk::Extent3D { width, height, depth: depths.len() as u32 },
            ..vk::BufferImageCopy::default()
        };
        change(self.layout, for_copying);
        next.cmd_copy_image_to_buffer(commands, image.handle, for_copying, chunk.buffer, &[region]);
        change(for_copying, self.layout);
    }
}

pub unsafe fn record_copies(next: &ash::Device, commands: vk::CommandBuffer, copies: &[Copy]) {
    record_barrier(next, commands, &[]);
    copies.iter().for_each(|copy| copy.record(next, commands));
    record_barrier(next, commands, &[]);
}
