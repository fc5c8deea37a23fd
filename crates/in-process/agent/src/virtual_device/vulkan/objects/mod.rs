//! Follows the objects that the program creates, as far as draws and dispatches depend on them.

pub mod descriptors;
pub mod draw_state;
pub mod passes;
pub mod pipelines;
pub mod resources;
mod spirv;

use super::hooks::{Call, Hook};
use super::{Device, text};
use crate::process::lock;
use ash::vk::{self, Handle};
use std::collections::BTreeMap;
use std::sync::Arc;

pub type Table<H, T> = BTreeMap<H, Arc<T>>;

#[derive(Default)]
pub struct Objects {
    pub buffers: Table<vk::Buffer, resources::Buffer>,
    pub buffer_views: Table<vk::BufferView, resources::BufferView>,
    pub images: Table<vk::Image, resources::Image>,
    pub views: Table<vk::ImageView, resources::View>,
    pub samplers: Table<vk::Sampler, resources::Sampler>,
    pub swapchains: Table<vk::SwapchainKHR, resources::Swapchain>,
    pub modules: Table<vk::ShaderModule, spirv::Code>,
    pub pipelines: Table<vk::Pipeline, pipelines::Pipeline>,
    pub passes: Table<vk::RenderPass, passes::RenderPass>,
    pub framebuffers: Table<vk::Framebuffer, passes::Framebuffer>,
    pub set_layouts: Table<vk::DescriptorSetLayout, descriptors::SetLayout>,
    pub pipeline_layouts: Table<vk::PipelineLayout, descriptors::PipelineLayout>,
    pub templates: Table<vk::DescriptorUpdateTemplate, Vec<vk::DescriptorUpdateTemplateEntry>>,
    /// A set stays here until its handle is given to another, since a pool frees its sets without naming them.
    pub sets: Table<vk::DescriptorSet, descriptors::DescriptorSet>,
    /// The queue family of each command pool.
    pub families: Table<vk::CommandPool, u32>,
    names: BTreeMap<(vk::ObjectType, u64), String>,
}

impl Objects {
    /// The name that the program has given to an object, in quotes and followed by a space, or else nothing.
    pub fn name_of<H: Handle>(&self, handle: H) -> String {
        self.names.get(&(H::TYPE, handle.as_raw())).map(|name| format!("{name:?} ")).unwrap_or_default()
    }
}

type TableOf<H, T> = fn(&mut Objects) -> &mut Table<H, T>;

/// Makes a call of the usual form `vkCreateX(device, info, allocator, out)`, and describes the object if there is one.
unsafe fn create<H: Handle + Ord + Copy, T>(
    device: &Device,
    call: &Call,
    table: TableOf<H, T>,
    describe: impl FnOnce(&Objects, H) -> T,
) -> vk::Result {
    let result = call.pass_on();
    if result == vk::Result::SUCCESS {
        let (handle, mut objects) = (*call.get::<H>(3), lock(&device.objects));
        let object = describe(&objects, handle);
        table(&mut objects).insert(handle, object.into());
    }
    result
}

/// The hook for a creation whose description needs only the structure `I`.
fn creation<H: Handle + Ord + Copy + 'static, I: 'static, T: 'static>(
    table: TableOf<H, T>,
    describe: unsafe fn(&Objects, &I) -> T,
) -> Hook {
    // SAFETY: the table of hooks gives each function its own structure.
    Box::new(move |device, call| unsafe { create(device, call, table, |objects, _| describe(objects, call.get(1))) })
}

fn destruction<H: Handle + Ord + Copy + 'static, T: 'static>(table: TableOf<H, T>) -> Hook {
    // SAFETY: the call is the program's own.
    Box::new(move |device, call| unsafe {
        if matches!(H::TYPE, vk::ObjectType::BUFFER | vk::ObjectType::IMAGE) {
            device.await_speculative_copies();
        }
        let mut objects = lock(&device.objects);
        table(&mut objects).remove(&call.handle::<H>(1));
        objects.names.remove(&(H::TYPE, call.words[1]));
        drop(objects);
        call.pass_on()
    })
}

unsafe fn set_name(device: &Device, call: &Call) -> vk::Result {
    let info = call.get::<vk::DebugUtilsObjectNameInfoEXT<'_>>(1);
    lock(&device.objects).names.insert((info.object_type, info.object_handle), text(info.p_object_name));
    call.pass_on()
}

pub fn hook(name: &str) -> Option<Hook> {
    let own = match name {
        "CreateBuffer" => resources::create_buffer,
        "CreateImage" => resources::create_image,
        "CreateSwapchain" => resources::create_swapchain,
        "GetSwapchainImages" => resources::get_swapchain_images,
        "CreateFramebuffer" => passes::create_framebuffer,
        "CreateComputePipelines" => pipelines::create_compute,
        "CreateGraphicsPipelines" => pipelines::create_graphics,
        "AllocateDescriptorSets" => descriptors::allocate_sets,
        "UpdateDescriptorSets" => descriptors::update_sets,
        "UpdateDescriptorSetWithTemplate" => descriptors::update_with_template,
        "SetDebugUtilsObjectName" => set_name,
        _ => return plain_hook(name),
    };
    // SAFETY: each of these is written for the function that it is listed with.
    Some(Box::new(move |device, call| unsafe { own(device, call) }))
}

fn plain_hook(name: &str) -> Option<Hook> {
    Some(match name {
        "CreateBufferView" => creation(|it| &mut it.buffer_views, resources::BufferView::new),
        "CreateImageView" => creation(|it| &mut it.views, resources::View::new),
        "CreateSampler" => creation(|it| &mut it.samplers, resources::sampler),
        "CreateShaderModule" => creation(|it| &mut it.modules, |_, info| unsafe { spirv::Code::new(info) }),
        "CreateRenderPass" => creation(|it| &mut it.passes, passes::RenderPass::new),
        "CreateRenderPass2" => creation(|it| &mut it.passes, passes::RenderPass::new_2),
        "CreateDescriptorSetLayout" => creation(|it| &mut it.set_layouts, descriptors::set_layout),
        "CreatePipelineLayout" => creation(|it| &mut it.pipeline_layouts, descriptors::pipeline_layout),
        "CreateDescriptorUpdateTemplate" => creation(|it| &mut it.templates, descriptors::template),
        "CreateCommandPool" => {
            creation(|it| &mut it.families, |_, info: &vk::CommandPoolCreateInfo<'_>| info.queue_family_index)
        }
        "DestroyBuffer" => destruction(|it| &mut it.buffers),
        "DestroyBufferView" => destruction(|it| &mut it.buffer_views),
        "DestroyImage" => destruction(|it| &mut it.images),
        "DestroyImageView" => destruction(|it| &mut it.views),
        "DestroySampler" => destruction(|it| &mut it.samplers),
        "DestroySwapchain" => destruction(|it| &mut it.swapchains),
        "DestroyShaderModule" => destruction(|it| &mut it.modules),
        "DestroyPipeline" => destruction(|it| &mut it.pipelines),
        "DestroyRenderPass" => destruction(|it| &mut it.passes),
        "DestroyFramebuffer" => destruction(|it| &mut it.framebuffers),
        "DestroyDescriptorUpdateTemplate" => destruction(|it| &mut it.templates),
        _ => return None,
    })
}
