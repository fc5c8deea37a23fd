//! Follows descriptor sets and their layouts.

use super::super::hooks::Call;
use super::super::{Device, array};
use super::Objects;
use super::resources::{BufferRange, BufferView, Sampler, View};
use crate::process::lock;
use ash::vk::{self, DescriptorType as Kind};
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct LayoutBinding {
    pub kind: Kind,
    pub count: u32,
    /// The number of its first descriptor in the set. A write that passes a binding's end goes on into the next.
    pub first: u64,
    pub immutable_samplers: Vec<Option<Arc<Sampler>>>,
}

pub type SetLayout = BTreeMap<u32, LayoutBinding>;
pub type PipelineLayout = Vec<Arc<SetLayout>>;

#[derive(Clone)]
pub enum Descriptor {
    Buffer(BufferRange),
    Texels(Arc<BufferView>),
    Image { view: Option<Arc<View>>, layout: vk::ImageLayout, sampler: Option<Arc<Sampler>> },
}

#[derive(Clone, Default)]
pub struct DescriptorSet {
    pub layout: Arc<SetLayout>,
    pub descriptors: BTreeMap<u64, Descriptor>,
}

/// The structure by which the program describes a descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Information {
    Buffer,
    Texels,
    Image,
}

pub fn is_dynamic(kind: Kind) -> bool {
    matches!(kind, Kind::UNIFORM_BUFFER_DYNAMIC | Kind::STORAGE_BUFFER_DYNAMIC)
}

pub fn is_writable(kind: Kind, descriptor: Option<&Descriptor>) -> bool {
    match (kind, descriptor) {
        // Only an image in the general layout can be a storage image.
        (Kind::MUTABLE_EXT, Some(Descriptor::Image { layout, .. })) => *layout == vk::ImageLayout::GENERAL,
        (Kind::MUTABLE_EXT | Kind::STORAGE_BUFFER | Kind::STORAGE_BUFFER_DYNAMIC, _) => true,
        _ => matches!(kind, Kind::STORAGE_IMAGE | Kind::STORAGE_TEXEL_BUFFER),
    }
}

/// Whether the layer follows a binding of this kind. A mutable one gets its kinds from its writes.
pub fn is_followed(kind: Kind) -> bool {
    kind == Kind::MUTABLE_EXT || information(kind).is_some()
}

/// Returns `None` for a kind that the layer does not follow.
pub fn information(kind: Kind) -> Option<Information> {
    match kind {
        _ if is_dynamic(kind) => Some(Information::Buffer),
        Kind::UNIFORM_BUFFER | Kind::STORAGE_BUFFER => Some(Information::Buffer),
        Kind::UNIFORM_TEXEL_BUFFER | Kind::STORAGE_TEXEL_BUFFER => Some(Information::Texels),
        Kind::SAMPLER
        | Kind::COMBINED_IMAGE_SAMPLER
        | Kind::SAMPLED_IMAGE
        | Kind::STORAGE_IMAGE
        | Kind::INPUT_ATTACHMENT => Some(Information::Image),
        _ => None,
    }
}

/// Reads descriptors whose structures lie `stride` bytes apart.
unsafe fn read(objects: &Objects, kind: Kind, first: *const u8, stride: usize, count: u32) -> Vec<Option<Descriptor>> {
    let Some(information) = information(kind) else { return Vec::new() };
    let read = |at: *const u8| match information {
        Information::Buffer => {
            let info = at.cast::<vk::DescriptorBufferInfo>().read_unaligned();
            objects.buffer_range(info.buffer, info.offset, info.range).map(Descriptor::Buffer)
        }
        Information::Texels => {
            objects.buffer_views.get(&at.cast::<vk::BufferView>().read_unaligned()).cloned().map(Descriptor::Texels)
        }
        Information::Image => {
            let info = at.cast::<vk::DescriptorImageInfo>().read_unaligned();
            let has_sampler = matches!(kind, Kind::SAMPLER | Kind::COMBINED_IMAGE_SAMPLER);
            Some(Descriptor::Image {
                view: objects.views.get(&info.image_view).filter(|_| kind != Kind::SAMPLER).cloned(),
                layout: info.image_layout,
                sampler: objects.samplers.get(&info.sampler).filter(|_| has_sampler).cloned(),
            })
        }
    };
    (0..count as usize).map(|index| read(first.add(index * stride))).collect()
}

pub unsafe fn written(objects: &Objects, write: &vk::WriteDescriptorSet<'_>) -> Vec<Option<Descriptor>> {
    let (first, stride) = match information(write.descriptor_type) {
        Some(Information::Buffer) => (write.p_buffer_info.cast(), size_of::<vk::DescriptorBufferInfo>()),
        Some(Information::Texels) => (write.p_texel_buffer_view.cast(), size_of::<vk::BufferView>()),
        _ => (write.p_image_info.cast(), size_of::<vk::DescriptorImageInfo>()),
    };
    read(objects, write.descriptor_type, first, stride, write.descriptor_count)
}

impl DescriptorSet {
    fn number(&self, binding: u32, element: u32) -> Option<u64> {
        self.layout.get(&binding).map(|binding| binding.first + u64::from(element))
    }

    pub fn fill(&mut self, binding: u32, element: u32, descriptors: Vec<Option<Descriptor>>) {
        let Some(first) = self.number(binding, element) else { return };
        for (descriptor, number) in descriptors.into_iter().zip(first..) {
            self.descriptors.remove(&number);
            self.descriptors.extend(descriptor.map(|descriptor| (number, descriptor)));
        }
    }
}

impl Objects {
    fn fill_set(&mut self, set: vk::DescriptorSet, binding: u32, element: u32, descriptors: Vec<Option<Descriptor>>) {
        Arc::make_mut(self.sets.entry(set).or_default()).fill(binding, element, descriptors)
    }
}

pub unsafe fn set_layout(objects: &Objects, info: &vk::DescriptorSetLayoutCreateInfo<'_>) -> SetLayout {
    let describe = |given: &vk::DescriptorSetLayoutBinding<'_>| {
        let (kind, count) = (given.descriptor_type, given.descriptor_count);
        let has_samplers = matches!(kind, Kind::SAMPLER | Kind::COMBINED_IMAGE_SAMPLER);
        let samplers = array(given.p_immutable_samplers, if has_samplers { count } else { 0 });
        let immutable_samplers = samplers.iter().map(|sampler| objects.samplers.get(sampler).cloned()).collect();
        (given.binding, LayoutBinding { kind, count, first: 0, immutable_samplers })
    };
    let mut layout: SetLayout = array(info.p_bindings, info.binding_count).iter().map(describe).collect();
    layout.values_mut().fold(0, |first, binding| {
        binding.first = first;
        first + u64::from(binding.count)
    });
    layout
}

pub unsafe fn pipeline_layout(objects: &Objects, info: &vk::PipelineLayoutCreateInfo<'_>) -> PipelineLayout {
    let handles = array(info.p_set_layouts, info.set_layout_count).iter();
    handles.map(|set| objects.set_layouts.get(set).cloned().unwrap_or_default()).collect()
}

pub unsafe fn template(
    _: &Objects,
    info: &vk::DescriptorUpdateTemplateCreateInfo<'_>,
) -> Vec<vk::DescriptorUpdateTemplateEntry> {
    array(info.p_descriptor_update_entries, info.descriptor_update_entry_count).to_vec()
}

pub unsafe fn allocate_sets(device: &Device, call: &Call) -> vk::Result {
    let (result, info) = (call.pass_on(), call.get::<vk::DescriptorSetAllocateInfo<'_>>(1));
    let count = if result == vk::Result::SUCCESS { info.descriptor_set_count } else { 0 };
    let mut objects = lock(&device.objects);
    for (&set, layout) in
        array(call.words[2] as *const vk::DescriptorSet, count).iter().zip(array(info.p_set_layouts, count))
    {
        let layout = objects.set_layouts.get(layout).cloned().unwrap_or_default();
        objects.sets.insert(set, DescriptorSet { layout, descriptors: BTreeMap::new() }.into());
    }
    result
}

pub unsafe fn update_sets(device: &Device, call: &Call) -> vk::Result {
    let mut objects = lock(&device.objects);
    for write in call.array::<vk::WriteDescriptorSet<'_>>(1, 2) {
        let descriptors = written(&objects, write);
        objects.fill_set(write.dst_set, write.dst_binding, write.dst_array_element, descriptors);
    }
    for copy in call.array::<vk::CopyDescriptorSet<'_>>(3, 4) {
        let Some(source) = objects.sets.get(&copy.src_set) else { continue };
        let Some(first) = source.number(copy.src_binding, copy.src_array_element) else { continue };
        let copied =
            (first..).take(copy.descriptor_count as usize).map(|it| source.descriptors.get(&it).cloned()).collect();
        objects.fill_set(copy.dst_set, copy.dst_binding, copy.dst_array_element, copied);
    }
    drop(objects);
    call.pass_on()
}

pub unsafe fn update_with_template(device: &Device, call: &Call) -> vk::Result {
    let mut objects = lock(&device.objects);
    for entry in objects.templates.get(&call.handle(2)).cloned().unwrap_or_default().iter() {
        let first = (call.words[3] as *const u8).add(entry.offset);
        let descriptors = read(&objects, entry.descriptor_type, first, entry.stride, entry.descriptor_count);
        objects.fill_set(call.handle(1), entry.dst_binding, entry.dst_array_element, descriptors);
    }
    drop(objects);
    call.pass_on()
}
