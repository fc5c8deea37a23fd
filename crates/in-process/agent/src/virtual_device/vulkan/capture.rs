//! Has the driver copy a dispatch's buffers, before and after it runs, into memory that the host can read.

use super::Device;
use super::commands::CommandBuffer;
use super::descriptors::SharedSet;
use super::resources::Pipeline;
use crate::process::{c_library, lock};
use crate::virtual_device::state::describe_call_site;
use ash::vk;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use warpstep_agent_protocol::ApiCallSite;
use warpstep_agent_protocol::vulkan::PUSH_CONSTANT_BYTES;

/// The copies of all recorded dispatches may take this many bytes.
const MAX_STAGED: u64 = 8 << 30;
/// A driver allows few allocations, so a command buffer's chunks double in size within these bounds.
const CHUNK_SIZES: Range<u64> = 64 << 10..256 << 20;
/// A dispatch's copies begin with a word that says whether they are complete, and its number of workgroups.
const HEADER_BYTES: u64 = 16;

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
        // SAFETY: the last user is a command buffer that is being reset or freed, or a dispatch that has ended.
        unsafe {
            self.next.destroy_buffer(self.buffer, None);
            self.next.free_memory(self.memory, None);
        }
    }
}

/// The chunk that a command buffer is filling, and the bytes of it that are taken.
#[derive(Default)]
pub struct Staging(Option<(Arc<Chunk>, u64)>);

impl Staging {
    unsafe fn take(&mut self, device: &Device, size: u64) -> Result<(Arc<Chunk>, u64), vk::Result> {
        let (chunk, start) = match self.0.take() {
            Some((chunk, used)) if used + size <= chunk.size => (chunk, used),
            last => {
                let usual = last.map_or(0, |(chunk, _)| 2 * chunk.size).clamp(CHUNK_SIZES.start, CHUNK_SIZES.end);
                (Chunk::new(device, usual.max(size))?.into(), 0)
            }
        };
        self.0 = Some((chunk.clone(), (start + size).next_multiple_of(HEADER_BYTES)));
        Ok((chunk, start))
    }
}

#[derive(Clone, Copy)]
pub enum Extent {
    Given([u32; 3]),
    Indirect(vk::Buffer, u64),
}

/// A stretch of one buffer. Descriptors that overlap share one, and the others keep bounds of their own.
pub struct Region {
    buffer: vk::Buffer,
    bytes: Range<u64>,
    /// The set and the binding of its first descriptor.
    pub binding: (u32, u32),
    /// Where its first copy lies after the header. The second follows that.
    copy: u64,
}

impl Region {
    pub fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}

pub struct CapturedDispatch {
    pub pipeline: Arc<Pipeline>,
    pub site: ApiCallSite,
    pub push_constants: Vec<u8>,
    pub regions: Vec<Region>,
    /// For each of the pipeline's descriptors that is in use, the index of its region and its bytes within that.
    pub descriptors: Vec<Option<(usize, Range<u64>)>>,
    /// The bound sets, each with the version that was captured.
    sets: Vec<(SharedSet, u64)>,
    extent: Extent,
    chunk: Arc<Chunk>,
    start: u64,
}

/// Returns the bytes that each of the pipeline's descriptors stands for.
fn bound_regions(buffer: &CommandBuffer, pipeline: &Pipeline) -> Result<Vec<Option<Region>>, String> {
    let descriptors = pipeline.settings.buffers.iter().flat_map(|it| (0..it.count).map(move |element| (it, element)));
    let regions = descriptors.map(|(place, element)| {
        let bound =
            buffer.sets.get(&place.set).filter(|_| pipeline.used_bindings.contains(&(place.set, place.binding)))?;
        let set = lock(&bound.set);
        let number = set.number(place.binding, element)?;
        let descriptor = set.buffers.get(&number)?;
        let start = descriptor.offset + u64::from(bound.offsets.get(&number).copied().unwrap_or(0));
        let held = descriptor.buffer.upgrade()?;
        let bytes = start..(start + descriptor.size).min(held.size);
        let region = Region { buffer: held.handle, bytes, binding: (place.set, place.binding), copy: 0 };
        let refusal = || "a buffer's VkBufferUsageFlags2CreateInfo lacks TRANSFER_SRC".into();
        (!region.bytes.is_empty()).then(|| held.can_be_copied.then_some(region).ok_or_else(refusal))
    });
    regions.map(Option::transpose).collect()
}

fn merged(bound: &[Option<Region>]) -> Vec<Region> {
    let mut sorted: Vec<_> = bound.iter().flatten().collect();
    sorted.sort_by_key(|region| (region.buffer, region.bytes.start));
    let mut regions: Vec<Region> = Vec::new();
    for next in sorted {
        match regions.last_mut().filter(|last| last.buffer == next.buffer && next.bytes.start < last.bytes.end) {
            Some(last) => last.bytes.end = last.bytes.end.max(next.bytes.end),
            None => regions.push(Region { bytes: next.bytes.clone(), ..*next }),
        }
    }
    regions
}

impl CapturedDispatch {
    /// The error completes the words "a dispatch cannot be captured, since".
    pub unsafe fn plan(
        device: &Device,
        buffer: &mut CommandBuffer,
        extent: Extent,
    ) -> Result<CapturedDispatch, String> {
        let pipeline = buffer.pipeline.clone().ok_or("its pipeline was made without SPIR-V or without a layout")?;
        let bound = bound_regions(buffer, &pipeline)?;
        let mut regions = merged(&bound);
        let size = regions.iter_mut().fold(0, |copy, region| {
            region.copy = copy;
            copy + 2 * region.size()
        });
        let within = |Region { buffer, bytes, .. }: Region| {
            let index = regions.iter().position(|it| it.buffer == buffer && it.bytes.contains(&bytes.start))?;
            Some((index, bytes.start - regions[index].bytes.start..bytes.end - regions[index].bytes.start))
        };
        let descriptors = bound.into_iter().map(|region| within(region?)).collect();
        let (chunk, start) = buffer.staging.take(device, HEADER_BYTES + size).map_err(|error| {
            format!(
                "the copies of its buffers, of which all dispatches may have {} GiB, got {error:?}",
                MAX_STAGED >> 30
            )
        })?;
        buffer.push_constants.resize(PUSH_CONSTANT_BYTES as usize, 0);
        Ok(CapturedDispatch {
            site: ApiCallSite { name: "vkCmdDispatch".into(), ..describe_call_site(&c_library::backtrace()) },
            push_constants: buffer.push_constants.clone(),
            sets: buffer
                .sets
                .values()
                .map(|bound| (bound.set.clone(), lock(&bound.set).version))
                .take(pipeline.layout.sets.len())
                .collect(),
            pipeline,
            regions,
            descriptors,
            extent,
            chunk,
            start,
        })
    }

    /// Where a region's copy from before or after the dispatch begins in the chunk.
    fn offset_of(&self, region: &Region, is_output: bool) -> u64 {
        self.start + HEADER_BYTES + region.copy + u64::from(is_output) * region.size()
    }

    unsafe fn record_copy(
        &self,
        next: &ash::Device,
        commands: vk::CommandBuffer,
        from: (vk::Buffer, u64),
        to: u64,
        size: u64,
    ) {
        next.cmd_copy_buffer(
            commands,
            from.0,
            self.chunk.buffer,
            &[vk::BufferCopy { src_offset: from.1, dst_offset: to, size }],
        );
    }

    unsafe fn record_copies(&self, next: &ash::Device, commands: vk::CommandBuffer, is_output: bool) {
        record_barrier(next, commands);
        for region in &self.regions {
            self.record_copy(
                next,
                commands,
                (region.buffer, region.bytes.start),
                self.offset_of(region, is_output),
                region.size(),
            );
        }
        if let (Extent::Indirect(buffer, offset), false) = (self.extent, is_output) {
            self.record_copy(next, commands, (buffer, offset), self.start + 4, 12);
        }
        record_barrier(next, commands);
    }

    pub unsafe fn record_inputs(&self, next: &ash::Device, commands: vk::CommandBuffer) {
        self.record_copies(next, commands, false);
    }

    pub unsafe fn record_outputs(&self, next: &ash::Device, commands: vk::CommandBuffer) {
        self.record_copies(next, commands, true);
        next.cmd_fill_buffer(commands, self.chunk.buffer, self.start, 4, 1);
        record_barrier(next, commands);
    }

    fn header_word(&self, index: usize) -> &AtomicU32 {
        // SAFETY: the header is aligned, and mapped for as long as the chunk lives.
        unsafe { &*((self.chunk.address + self.start as usize) as *const AtomicU32).add(index) }
    }

    /// Call this before each submission.
    pub fn clear(&self) {
        self.header_word(0).store(0, Ordering::SeqCst);
    }

    pub fn has_ended(&self) -> bool {
        self.header_word(0).load(Ordering::SeqCst) != 0
    }

    /// Whether the program has updated a set after binding it, as `UPDATE_AFTER_BIND` allows.
    pub fn is_outdated(&self) -> bool {
        self.sets.iter().any(|(set, version)| lock(set).version != *version)
    }

    pub fn workgroups(&self) -> [u32; 3] {
        match self.extent {
            Extent::Given(counts) => counts,
            Extent::Indirect(..) => [1, 2, 3].map(|index| self.header_word(index).load(Ordering::SeqCst)),
        }
    }

    /// # Safety
    /// The dispatch must have ended, and must not be submitted again while the bytes are in use.
    pub unsafe fn contents(&self, region: &Region, is_output: bool) -> &[u8] {
        std::slice::from_raw_parts(
            (self.chunk.address as *const u8).add(self.offset_of(region, is_output) as usize),
            region.size() as usize,
        )
    }
}

/// Orders everything before it, and makes it visible to the host too.
unsafe fn record_barrier(next: &ash::Device, commands: vk::CommandBuffer) {
    let (all, any_access) =
        (vk::PipelineStageFlags::ALL_COMMANDS, vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE);
    let barrier =
        vk::MemoryBarrier::default().src_access_mask(vk::AccessFlags::MEMORY_WRITE).dst_access_mask(any_access);
    next.cmd_pipeline_barrier(
        commands,
        all,
        all | vk::PipelineStageFlags::HOST,
        vk::DependencyFlags::empty(),
        &[barrier],
        &[],
        &[],
    );
}
