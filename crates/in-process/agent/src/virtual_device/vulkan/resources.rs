//! Follows buffers, shader modules and compute pipelines.

use super::bindings::used_bindings;
use super::descriptors::PipelineLayout;
use super::{array, device_of, find_in_chain};
use crate::process::lock;
use ash::vk;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use warpstep_agent_protocol::vulkan::PipelineSettings;

type Allocator<'a> = *const vk::AllocationCallbacks<'a>;

pub struct Buffer {
    pub handle: vk::Buffer,
    pub size: u64,
    pub can_be_copied: bool,
}

pub struct Pipeline {
    pub code: Arc<[u8]>,
    pub used_bindings: BTreeSet<(u32, u32)>,
    pub settings: PipelineSettings,
    pub layout: Arc<PipelineLayout>,
    /// The handle of its kernel on the virtual GPU, once that has been loaded.
    pub kernel: OnceLock<u64>,
    /// The virtual GPU cannot run it, and has said so.
    pub is_refused: AtomicBool,
}

#[derive(Default)]
pub struct Resources {
    pub buffers: BTreeMap<vk::Buffer, Arc<Buffer>>,
    pub pipelines: BTreeMap<vk::Pipeline, Arc<Pipeline>>,
    modules: BTreeMap<vk::ShaderModule, Arc<[u8]>>,
}

pub fn hook(name: &str) -> Option<*const ()> {
    Some(match name {
        "vkCreateBuffer" => create_buffer as _,
        "vkDestroyBuffer" => destroy_buffer as _,
        "vkCreateShaderModule" => create_module as _,
        "vkDestroyShaderModule" => destroy_module as _,
        "vkCreateComputePipelines" => create_pipelines as _,
        "vkDestroyPipeline" => destroy_pipeline as _,
        _ => return None,
    })
}

unsafe extern "system" fn create_buffer(
    handle: vk::Device,
    info: &vk::BufferCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::Buffer,
) -> vk::Result {
    let device = device_of(handle);
    let copied = vk::BufferCreateInfo { usage: info.usage | vk::BufferUsageFlags::TRANSFER_SRC, ..*info };
    let result = (device.next.fp_v1_0().create_buffer)(handle, &copied, allocator, out);
    if result == vk::Result::SUCCESS {
        // This structure overrides the usage, and the program's chain must not be changed.
        let later_usage = find_in_chain::<vk::BufferUsageFlags2CreateInfoKHR<'_>>(info.p_next);
        let can_be_copied = later_usage.is_none_or(|it| it.usage.contains(vk::BufferUsageFlags2KHR::TRANSFER_SRC));
        lock(&device.resources).buffers.insert(*out, Buffer { handle: *out, size: info.size, can_be_copied }.into());
    }
    result
}

unsafe extern "system" fn destroy_buffer(handle: vk::Device, buffer: vk::Buffer, allocator: Allocator<'_>) {
    let device = device_of(handle);
    lock(&device.resources).buffers.remove(&buffer);
    (device.next.fp_v1_0().destroy_buffer)(handle, buffer, allocator)
}

unsafe fn code_of(info: &vk::ShaderModuleCreateInfo<'_>) -> Arc<[u8]> {
    array(info.p_code.cast::<u8>(), info.code_size as u32).into()
}

unsafe extern "system" fn create_module(
    handle: vk::Device,
    info: &vk::ShaderModuleCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::ShaderModule,
) -> vk::Result {
    let device = device_of(handle);
    let result = (device.next.fp_v1_0().create_shader_module)(handle, info, allocator, out);
    lock(&device.resources).modules.extend((result == vk::Result::SUCCESS).then(|| (*out, code_of(info))));
    result
}

unsafe extern "system" fn destroy_module(handle: vk::Device, module: vk::ShaderModule, allocator: Allocator<'_>) {
    let device = device_of(handle);
    lock(&device.resources).modules.remove(&module);
    (device.next.fp_v1_0().destroy_shader_module)(handle, module, allocator)
}

unsafe fn constants_of(info: &vk::SpecializationInfo<'_>) -> Vec<(u32, u64)> {
    let data = array(info.p_data.cast::<u8>(), info.data_size as u32);
    let value = |entry: &vk::SpecializationMapEntry| {
        let bytes = data.iter().skip(entry.offset as usize).take(entry.size.min(8));
        (entry.constant_id, bytes.rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    };
    array(info.p_map_entries, info.map_entry_count).iter().map(value).collect()
}

unsafe extern "system" fn create_pipelines(
    handle: vk::Device,
    cache: vk::PipelineCache,
    count: u32,
    infos: *const vk::ComputePipelineCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::Pipeline,
) -> vk::Result {
    let device = device_of(handle);
    let result = (device.next.fp_v1_0().create_compute_pipelines)(handle, cache, count, infos, allocator, out);
    for (info, &pipeline) in
        array(infos, count).iter().zip(array(out, count)).filter(|(_, it)| **it != vk::Pipeline::null())
    {
        let (stage, layout) = (&info.stage, lock(&device.descriptors).pipeline_layouts.get(&info.layout).cloned());
        let mut resources = lock(&device.resources);
        let code =
            resources.modules.get(&stage.module).cloned().or_else(|| Some(code_of(find_in_chain(stage.p_next)?)));
        let Some((code, layout)) = code.zip(layout) else { continue };
        let required = find_in_chain::<vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo<'_>>(stage.p_next);
        let settings = PipelineSettings {
            entry_point: CStr::from_ptr(stage.p_name).to_string_lossy().into(),
            constants: stage.p_specialization_info.as_ref().map(|info| constants_of(info)).unwrap_or_default(),
            subgroup_size: required.map_or(device.subgroup_size, |it| it.required_subgroup_size),
            buffers: layout.buffers.clone(),
        };
        let made = Pipeline {
            used_bindings: used_bindings(&code),
            code,
            settings,
            layout,
            kernel: OnceLock::new(),
            is_refused: false.into(),
        };
        resources.pipelines.insert(pipeline, made.into());
    }
    result
}

unsafe extern "system" fn destroy_pipeline(handle: vk::Device, pipeline: vk::Pipeline, allocator: Allocator<'_>) {
    let device = device_of(handle);
    lock(&device.resources).pipelines.remove(&pipeline);
    (device.next.fp_v1_0().destroy_pipeline)(handle, pipeline, allocator)
}
