//! Follows what command buffers bind and dispatch.

use super::capture::{CapturedDispatch, Extent, Staging};
use super::descriptors::{DescriptorSet, SharedSet, is_dynamic};
use super::resources::Pipeline;
use super::{Device, array, device_of};
use crate::process::lock;
use ash::vk;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use warpstep_agent_protocol::vulkan::PUSH_CONSTANT_BYTES;

pub struct BoundSet {
    pub set: SharedSet,
    /// The dynamic offsets, by the numbers of their descriptors.
    pub offsets: BTreeMap<u64, u32>,
}

#[derive(Default)]
pub struct CommandBuffer {
    pool: vk::CommandPool,
    pub pipeline: Option<Arc<Pipeline>>,
    pub sets: BTreeMap<u32, BoundSet>,
    pub push_constants: Vec<u8>,
    pub staging: Staging,
    pub dispatches: Vec<Arc<CapturedDispatch>>,
    /// Why some of its work is not run on the virtual GPU.
    pub gaps: BTreeSet<String>,
    /// A command has set up something that the layer does not follow.
    is_lost: bool,
}

/// The start of a command's name, and whether the command affects later dispatches.
pub type Unfollowed = (&'static str, bool);

/// Returns the kind of a command that the layer must not pass over in silence.
pub fn unfollowed(name: &str) -> Option<Unfollowed> {
    const KINDS: [Unfollowed; 13] = [
        ("vkCmdDraw", false),
        ("vkCmdTraceRays", false),
        ("vkCmdDispatchBase", false),
        ("vkCmdDispatch", false),
        ("vkCmdExecuteGeneratedCommands", false),
        ("vkCmdBeginConditionalRendering", true),
        ("vkCmdBindShaders", true),
        ("vkCmdBindDescriptorSets2", true),
        ("vkCmdPushConstants2", true),
        ("vkCmdPushDescriptorSet2", true),
        ("vkCmdPushDescriptorSetWithTemplate", true),
        ("vkCmdSetDescriptorBufferOffsets", true),
        ("vkCmdPushData", true),
    ];
    KINDS.into_iter().find(|(start, _)| name.starts_with(start))
}

pub unsafe fn note_unfollowed(handle: vk::CommandBuffer, (name, affects_dispatches): Unfollowed) {
    device_of(handle).record(handle, |buffer| {
        buffer.is_lost |= affects_dispatches;
        let what = if affects_dispatches { "the dispatches after " } else { "" };
        buffer.gaps.insert(format!("the virtual GPU does not run {what}{name} commands"));
    })
}

impl Device {
    fn record<T>(&self, handle: vk::CommandBuffer, change: impl FnOnce(&mut CommandBuffer) -> T) -> T {
        change(lock(&self.command_buffers).entry(handle).or_default())
    }
}

pub fn hook(name: &str) -> Option<*const ()> {
    Some(match name {
        "vkAllocateCommandBuffers" => allocate as _,
        "vkFreeCommandBuffers" => free as _,
        "vkDestroyCommandPool" => destroy_pool as _,
        "vkBeginCommandBuffer" => begin as _,
        "vkCmdBindPipeline" => bind_pipeline as _,
        "vkCmdBindDescriptorSets" => bind_sets as _,
        "vkCmdPushDescriptorSet" => push_set as _,
        "vkCmdPushConstants" => push_constants as _,
        "vkCmdDispatch" => dispatch as _,
        "vkCmdDispatchIndirect" => dispatch_indirect as _,
        "vkCmdExecuteCommands" => execute_commands as _,
        _ => return None,
    })
}

unsafe extern "system" fn allocate(
    handle: vk::Device,
    info: &vk::CommandBufferAllocateInfo<'_>,
    out: *mut vk::CommandBuffer,
) -> vk::Result {
    let device = device_of(handle);
    let result = (device.next.fp_v1_0().allocate_command_buffers)(handle, info, out);
    let count = if result == vk::Result::SUCCESS { info.command_buffer_count } else { 0 };
    array(out, count).iter().for_each(|&buffer| device.record(buffer, |buffer| buffer.pool = info.command_pool));
    result
}

unsafe extern "system" fn free(
    handle: vk::Device,
    pool: vk::CommandPool,
    count: u32,
    buffers: *const vk::CommandBuffer,
) {
    let device = device_of(handle);
    array(buffers, count).iter().for_each(|buffer| drop(lock(&device.command_buffers).remove(buffer)));
    (device.next.fp_v1_0().free_command_buffers)(handle, pool, count, buffers)
}

unsafe extern "system" fn destroy_pool(
    handle: vk::Device,
    pool: vk::CommandPool,
    allocator: *const vk::AllocationCallbacks<'_>,
) {
    let device = device_of(handle);
    lock(&device.command_buffers).retain(|_, buffer| buffer.pool != pool);
    (device.next.fp_v1_0().destroy_command_pool)(handle, pool, allocator)
}

unsafe extern "system" fn begin(handle: vk::CommandBuffer, info: *const vk::CommandBufferBeginInfo<'_>) -> vk::Result {
    let device = device_of(handle);
    let result = (device.next.fp_v1_0().begin_command_buffer)(handle, info);
    device.record(handle, |buffer| *buffer = CommandBuffer { pool: buffer.pool, ..CommandBuffer::default() });
    result
}

unsafe extern "system" fn bind_pipeline(
    handle: vk::CommandBuffer,
    point: vk::PipelineBindPoint,
    pipeline: vk::Pipeline,
) {
    let device = device_of(handle);
    if point == vk::PipelineBindPoint::COMPUTE {
        let known = lock(&device.resources).pipelines.get(&pipeline).cloned();
        device.record(handle, |buffer| buffer.pipeline = known);
    }
    device.next.cmd_bind_pipeline(handle, point, pipeline)
}

unsafe extern "system" fn bind_sets(
    handle: vk::CommandBuffer,
    point: vk::PipelineBindPoint,
    layout: vk::PipelineLayout,
    first: u32,
    count: u32,
    sets: *const vk::DescriptorSet,
    offset_count: u32,
    offsets: *const u32,
) {
    let (device, sets, offsets) = (device_of(handle), array(sets, count), array(offsets, offset_count));
    let mut given = offsets.iter().copied();
    for (&set, number) in sets.iter().zip(first..).filter(|_| point == vk::PipelineBindPoint::COMPUTE) {
        let set = device.set(set);
        let bindings = lock(&set).layout.clone();
        let dynamic =
            bindings.values().filter(|it| is_dynamic(it.kind)).flat_map(|it| it.first..it.first + u64::from(it.count));
        let offsets = dynamic.zip(&mut given).collect();
        device.record(handle, |buffer| buffer.sets.insert(number, BoundSet { set, offsets }));
    }
    device.next.cmd_bind_descriptor_sets(handle, point, layout, first, sets, offsets)
}

unsafe extern "system" fn push_set(
    handle: vk::CommandBuffer,
    point: vk::PipelineBindPoint,
    layout: vk::PipelineLayout,
    number: u32,
    count: u32,
    writes: *const vk::WriteDescriptorSet<'_>,
) {
    let device = device_of(handle);
    let bindings =
        lock(&device.descriptors).pipeline_layouts.get(&layout).and_then(|it| it.sets.get(number as usize).cloned());
    if let Some(layout) = bindings.filter(|_| point == vk::PipelineBindPoint::COMPUTE) {
        // A push adds to the one before it. Earlier dispatches keep the set as it was.
        let earlier = device.record(handle, |buffer| buffer.sets.get(&number).map(|bound| lock(&bound.set).clone()));
        let mut set = DescriptorSet { layout, ..earlier.unwrap_or_default() };
        array(writes, count).iter().for_each(|write| set.write(&device, write));
        let bound = BoundSet { set: Mutex::new(set).into(), offsets: BTreeMap::new() };
        device.record(handle, |buffer| buffer.sets.insert(number, bound));
    }
    let names = [c"vkCmdPushDescriptorSetKHR", c"vkCmdPushDescriptorSet"];
    let next = names.into_iter().find_map(|name| (device.next_lookup)(device.next.handle(), name.as_ptr()));
    if let Some(next) = std::mem::transmute::<vk::PFN_vkVoidFunction, Option<vk::PFN_vkCmdPushDescriptorSetKHR>>(next) {
        next(handle, point, layout, number, count, writes)
    }
}

unsafe extern "system" fn push_constants(
    handle: vk::CommandBuffer,
    layout: vk::PipelineLayout,
    stages: vk::ShaderStageFlags,
    offset: u32,
    size: u32,
    values: *const c_void,
) {
    let (device, values) = (device_of(handle), array(values.cast::<u8>(), size));
    if stages.contains(vk::ShaderStageFlags::COMPUTE) {
        device.record(handle, |buffer| {
            buffer.push_constants.resize(PUSH_CONSTANT_BYTES as usize, 0);
            buffer.push_constants.iter_mut().skip(offset as usize).zip(values).for_each(|(to, from)| *to = *from);
        });
    }
    device.next.cmd_push_constants(handle, layout, stages, offset, values)
}

/// Records a dispatch through `record`, with copies of its buffers around it if it can be captured.
unsafe fn around_dispatch(device: &Device, handle: vk::CommandBuffer, extent: Extent, record: impl FnOnce()) {
    let captured = device.record(handle, |buffer| {
        let planned = (!buffer.is_lost).then(|| CapturedDispatch::plan(device, buffer, extent))?;
        let captured = planned.map_err(|why| buffer.gaps.insert(format!("a dispatch cannot be captured, since {why}")));
        captured.ok().map(|captured| buffer.dispatches.push_mut(Arc::new(captured)).clone())
    });
    captured.iter().for_each(|captured| captured.record_inputs(&device.next, handle));
    record();
    captured.iter().for_each(|captured| captured.record_outputs(&device.next, handle));
}

unsafe extern "system" fn dispatch(handle: vk::CommandBuffer, x: u32, y: u32, z: u32) {
    let device = device_of(handle);
    around_dispatch(&device, handle, Extent::Given([x, y, z]), || device.next.cmd_dispatch(handle, x, y, z))
}

unsafe extern "system" fn dispatch_indirect(handle: vk::CommandBuffer, buffer: vk::Buffer, offset: u64) {
    let device = device_of(handle);
    let record = || device.next.cmd_dispatch_indirect(handle, buffer, offset);
    around_dispatch(&device, handle, Extent::Indirect(buffer, offset), record)
}

unsafe extern "system" fn execute_commands(handle: vk::CommandBuffer, count: u32, buffers: *const vk::CommandBuffer) {
    let (device, buffers) = (device_of(handle), array(buffers, count));
    for &secondary in buffers {
        let (dispatches, gaps) = device.record(secondary, |buffer| (buffer.dispatches.clone(), buffer.gaps.clone()));
        device.record(handle, |buffer| {
            buffer.dispatches.extend(dispatches.into_iter().filter(|_| !buffer.is_lost));
            buffer.gaps.extend(gaps);
        });
    }
    device.next.cmd_execute_commands(handle, buffers)
}
