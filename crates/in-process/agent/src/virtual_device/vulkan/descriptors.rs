//! Follows descriptor sets and their layouts, as far as they hold buffers.
//!
//! An object stays in its table until its handle is given to another, since a pool frees its sets without naming them.

use super::resources::Buffer;
use super::{Device, array, device_of};
use crate::process::lock;
use ash::vk;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, Weak};
use warpstep_agent_protocol::vulkan::BufferBinding;

/// A pipeline gets this many descriptors at most. A binding that does not fit is named if its shader uses it.
const MAX_DESCRIPTORS: u32 = 1024;

type Allocator<'a> = *const vk::AllocationCallbacks<'a>;

#[derive(Clone, Copy)]
pub struct LayoutBinding {
    pub kind: vk::DescriptorType,
    pub count: u32,
    /// The number of its first descriptor in the set. A write that passes a binding's end goes on into the next.
    pub first: u64,
}

pub type SetLayout = BTreeMap<u32, LayoutBinding>;

pub struct PipelineLayout {
    pub sets: Vec<Arc<SetLayout>>,
    pub buffers: Vec<BufferBinding>,
}

#[derive(Clone)]
pub struct Descriptor {
    pub buffer: Weak<Buffer>,
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone, Default)]
pub struct DescriptorSet {
    pub layout: Arc<SetLayout>,
    pub buffers: BTreeMap<u64, Descriptor>,
    /// This counts the changes to its buffers.
    pub version: u64,
}

pub type SharedSet = Arc<Mutex<DescriptorSet>>;

#[derive(Default)]
pub struct Descriptors {
    pub pipeline_layouts: BTreeMap<vk::PipelineLayout, Arc<PipelineLayout>>,
    pub sets: BTreeMap<vk::DescriptorSet, SharedSet>,
    set_layouts: BTreeMap<vk::DescriptorSetLayout, Arc<SetLayout>>,
    templates: BTreeMap<vk::DescriptorUpdateTemplate, Vec<vk::DescriptorUpdateTemplateEntry>>,
}

pub fn is_dynamic(kind: vk::DescriptorType) -> bool {
    matches!(kind, vk::DescriptorType::UNIFORM_BUFFER_DYNAMIC | vk::DescriptorType::STORAGE_BUFFER_DYNAMIC)
}

fn is_buffer(kind: vk::DescriptorType) -> bool {
    is_dynamic(kind) || matches!(kind, vk::DescriptorType::UNIFORM_BUFFER | vk::DescriptorType::STORAGE_BUFFER)
}

impl DescriptorSet {
    pub fn number(&self, binding: u32, element: u32) -> Option<u64> {
        self.layout.get(&binding).map(|binding| binding.first + u64::from(element))
    }

    fn fill(&mut self, binding: u32, element: u32, descriptors: impl Iterator<Item = Option<Descriptor>>) {
        let Some(first) = self.number(binding, element) else { return };
        for (descriptor, number) in descriptors.zip(first..) {
            self.version += 1;
            self.buffers.remove(&number);
            self.buffers.extend(descriptor.map(|descriptor| (number, descriptor)));
        }
    }

    pub unsafe fn write(&mut self, device: &Device, write: &vk::WriteDescriptorSet<'_>) {
        if is_buffer(write.descriptor_type) {
            let infos = array(write.p_buffer_info, write.descriptor_count).iter();
            self.fill(write.dst_binding, write.dst_array_element, infos.map(|info| device.descriptor(info)));
        }
    }
}

impl Device {
    fn descriptor(&self, info: &vk::DescriptorBufferInfo) -> Option<Descriptor> {
        let buffer = lock(&self.resources).buffers.get(&info.buffer)?.clone();
        let size = info.range.min(buffer.size.saturating_sub(info.offset));
        Some(Descriptor { buffer: Arc::downgrade(&buffer), offset: info.offset, size })
    }

    pub(super) fn set(&self, handle: vk::DescriptorSet) -> SharedSet {
        lock(&self.descriptors).sets.get(&handle).cloned().unwrap_or_default()
    }
}

pub fn hook(name: &str) -> Option<*const ()> {
    Some(match name {
        "vkCreateDescriptorSetLayout" => create_set_layout as _,
        "vkCreatePipelineLayout" => create_pipeline_layout as _,
        "vkAllocateDescriptorSets" => allocate_sets as _,
        "vkUpdateDescriptorSets" => update_sets as _,
        "vkCreateDescriptorUpdateTemplate" => create_template as _,
        "vkUpdateDescriptorSetWithTemplate" => update_with_template as _,
        _ => return None,
    })
}

unsafe extern "system" fn create_set_layout(
    handle: vk::Device,
    info: &vk::DescriptorSetLayoutCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::DescriptorSetLayout,
) -> vk::Result {
    let device = device_of(handle);
    let result = (device.next.fp_v1_0().create_descriptor_set_layout)(handle, info, allocator, out);
    let bindings = array(info.p_bindings, info.binding_count).iter();
    let mut layout: SetLayout = bindings
        .map(|it| (it.binding, LayoutBinding { kind: it.descriptor_type, count: it.descriptor_count, first: 0 }))
        .collect();
    layout.values_mut().fold(0, |first, binding| {
        binding.first = first;
        first + u64::from(binding.count)
    });
    lock(&device.descriptors).set_layouts.extend((result == vk::Result::SUCCESS).then(|| (*out, layout.into())));
    result
}

unsafe extern "system" fn create_pipeline_layout(
    handle: vk::Device,
    info: &vk::PipelineLayoutCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::PipelineLayout,
) -> vk::Result {
    let device = device_of(handle);
    let result = (device.next.fp_v1_0().create_pipeline_layout)(handle, info, allocator, out);
    let mut descriptors = lock(&device.descriptors);
    let handles = array(info.p_set_layouts, info.set_layout_count).iter();
    let sets: Vec<_> = handles.map(|set| descriptors.set_layouts.get(set).cloned().unwrap_or_default()).collect();
    let (mut buffers, mut room) = (Vec::new(), MAX_DESCRIPTORS);
    for (layout, set) in sets.iter().zip(0..) {
        for (&binding, &LayoutBinding { kind, count, .. }) in layout.iter() {
            if is_buffer(kind) && (1..=room).contains(&count) {
                room -= count;
                buffers.push(BufferBinding { set, binding, count });
            }
        }
    }
    descriptors
        .pipeline_layouts
        .extend((result == vk::Result::SUCCESS).then(|| (*out, PipelineLayout { sets, buffers }.into())));
    result
}

unsafe extern "system" fn allocate_sets(
    handle: vk::Device,
    info: &vk::DescriptorSetAllocateInfo<'_>,
    out: *mut vk::DescriptorSet,
) -> vk::Result {
    let device = device_of(handle);
    let result = (device.next.fp_v1_0().allocate_descriptor_sets)(handle, info, out);
    let count = if result == vk::Result::SUCCESS { info.descriptor_set_count } else { 0 };
    let mut descriptors = lock(&device.descriptors);
    for (&set, layout) in array(out, count).iter().zip(array(info.p_set_layouts, count)) {
        let layout = descriptors.set_layouts.get(layout).cloned().unwrap_or_default();
        descriptors.sets.insert(set, Mutex::new(DescriptorSet { layout, ..DescriptorSet::default() }).into());
    }
    result
}

unsafe extern "system" fn update_sets(
    handle: vk::Device,
    write_count: u32,
    writes: *const vk::WriteDescriptorSet<'_>,
    copy_count: u32,
    copies: *const vk::CopyDescriptorSet<'_>,
) {
    let device = device_of(handle);
    array(writes, write_count).iter().for_each(|write| lock(&device.set(write.dst_set)).write(&device, write));
    for copy in array(copies, copy_count) {
        let source = lock(&device.set(copy.src_set)).clone();
        let Some(first) = source.number(copy.src_binding, copy.src_array_element) else { continue };
        let copied =
            (first..first + u64::from(copy.descriptor_count)).map(|number| source.buffers.get(&number).cloned());
        lock(&device.set(copy.dst_set)).fill(copy.dst_binding, copy.dst_array_element, copied);
    }
    (device.next.fp_v1_0().update_descriptor_sets)(handle, write_count, writes, copy_count, copies)
}

unsafe extern "system" fn create_template(
    handle: vk::Device,
    info: &vk::DescriptorUpdateTemplateCreateInfo<'_>,
    allocator: Allocator<'_>,
    out: *mut vk::DescriptorUpdateTemplate,
) -> vk::Result {
    let device = device_of(handle);
    let result = (device.next.fp_v1_1().create_descriptor_update_template)(handle, info, allocator, out);
    let entries = array(info.p_descriptor_update_entries, info.descriptor_update_entry_count).to_vec();
    lock(&device.descriptors).templates.extend((result == vk::Result::SUCCESS).then(|| (*out, entries)));
    result
}

unsafe extern "system" fn update_with_template(
    handle: vk::Device,
    set: vk::DescriptorSet,
    template: vk::DescriptorUpdateTemplate,
    data: *const c_void,
) {
    let device = device_of(handle);
    let entries = lock(&device.descriptors).templates.get(&template).cloned().unwrap_or_default();
    for entry in entries.iter().filter(|entry| is_buffer(entry.descriptor_type)) {
        let info = |index: usize| data.byte_add(entry.offset + index * entry.stride).cast::<vk::DescriptorBufferInfo>();
        let descriptors =
            (0..entry.descriptor_count as usize).map(|index| device.descriptor(&info(index).read_unaligned()));
        lock(&device.set(set)).fill(entry.dst_binding, entry.dst_array_element, descriptors);
    }
    (device.next.fp_v1_1().update_descriptor_set_with_template)(handle, set, template, data)
}
