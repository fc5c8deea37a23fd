//! Keeps the calls that the program records in each command buffer, with all that they point to, so that they can be
//! read and recorded again when it is submitted.

use super::hooks::{Call, Hook};
use super::objects::descriptors::{Information, information};
use super::{Device, Refusal, array};
use crate::process::{c_library, lock};
use crate::virtual_device::state::describe_call_site;
use ash::vk::{self, TaggedStructure};
use bumpalo::Bump;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_void};
use std::sync::Arc;
use warpstep_agent_protocol::ApiCallSite;

pub struct Command {
    pub call: Call,
    /// Where the program has recorded a draw or a dispatch, if that is known.
    pub site: Option<Arc<ApiCallSite>>,
}

#[derive(Default)]
pub struct CommandList {
    pub pool: vk::CommandPool,
    pub commands: Vec<Command>,
    pub pipelines: BTreeSet<vk::Pipeline>,
    pub secondaries: Vec<vk::CommandBuffer>,
    pub has_passes: bool,
    pub has_dispatches: bool,
    /// The first thing in it that could not be kept.
    pub refusal: Option<Refusal>,
    /// This holds what the calls point to.
    copies: Bump,
}

#[derive(Default)]
pub struct CommandLists {
    pub lists: BTreeMap<vk::CommandBuffer, CommandList>,
    /// Finding the program's stack is slow, so that is left out while its submissions are of no interest.
    pub skips_sites: bool,
}

/// Makes a call independent of the program's memory.
struct Copier<'a> {
    call: Call,
    copies: &'a Bump,
    refusal: &'a mut Option<Refusal>,
}

impl<'a> Copier<'a> {
    /// Copies an array, and points to the copy.
    unsafe fn keep<T: Copy>(&self, first: &mut *const T, count: u32) -> &'a mut [T] {
        let copy = self.copies.alloc_slice_copy(array(*first, count));
        *first = if first.is_null() { *first } else { copy.as_ptr() };
        copy
    }

    /// The same for structures that have a chain, of which only one kind is known.
    unsafe fn keep_chained<T: Copy + TaggedStructure>(&mut self, first: &mut *const T, count: u32) -> &'a mut [T] {
        let copy = self.keep(first, count);
        for structure in &mut *copy {
            let next = &mut (*std::ptr::from_mut(structure).cast::<vk::BaseInStructure<'_>>()).p_next;
            match next.as_ref().map(|link| link.s_type) {
                None => {}
                Some(vk::StructureType::RENDER_PASS_ATTACHMENT_BEGIN_INFO) => {
                    let mut own = next.cast::<vk::RenderPassAttachmentBeginInfo<'_>>();
                    let views = &mut self.keep_chained(&mut own, 1)[0];
                    self.keep(&mut views.p_attachments, views.attachment_count);
                    *next = own.cast();
                }
                Some(other) => {
                    _ = self.refusal.get_or_insert(format!("the structure {other:?} in vk{}", self.call.name()))
                }
            }
        }
        copy
    }

    unsafe fn argument<T, R>(&mut self, index: usize, keep: impl FnOnce(&mut Self, &mut *const T) -> R) -> R {
        let mut first = self.call.words[index] as *const T;
        let result = keep(self, &mut first);
        self.call.words[index] = first as u64;
        result
    }

    /// Copies the array of one argument, whose length is another.
    unsafe fn array<T: Copy>(&mut self, count: usize, first: usize) {
        self.argument::<T, _>(first, |this, first| _ = this.keep(first, this.call.number(count)))
    }

    unsafe fn one<T: Copy>(&mut self, index: usize) {
        self.argument::<T, _>(index, |this, first| _ = this.keep(first, 1))
    }

    unsafe fn structures<T: Copy + TaggedStructure>(&mut self, count: usize, first: usize) -> &'a mut [T] {
        self.argument(first, |this, first| this.keep_chained(first, this.call.number(count)))
    }

    unsafe fn structure<T: Copy + TaggedStructure>(&mut self, index: usize) -> &'a mut T {
        &mut self.argument(index, |this, first| this.keep_chained(first, 1))[0]
    }

    unsafe fn barriers(&mut self, first: usize) {
        self.structures::<vk::MemoryBarrier<'_>>(first, first + 1);
        self.structures::<vk::BufferMemoryBarrier<'_>>(first + 2, first + 3);
        self.structures::<vk::ImageMemoryBarrier<'_>>(first + 4, first + 5);
    }

    unsafe fn dependencies(&mut self, index: usize, count: u32) {
        for it in self.argument::<vk::DependencyInfo<'_>, _>(index, |this, first| this.keep_chained(first, count)) {
            self.keep_chained(&mut it.p_memory_barriers, it.memory_barrier_count);
            self.keep_chained(&mut it.p_buffer_memory_barriers, it.buffer_memory_barrier_count);
            self.keep_chained(&mut it.p_image_memory_barriers, it.image_memory_barrier_count);
        }
    }

    /// Secondary command buffers are recorded again in line, so the passes that call them must say so.
    unsafe fn begin_pass(&mut self) {
        let info = self.structure::<vk::RenderPassBeginInfo<'_>>(1);
        self.keep(&mut info.p_clear_values, info.clear_value_count);
    }

    unsafe fn begin_subpass(&mut self, index: usize) {
        self.structure::<vk::SubpassBeginInfo<'_>>(index).contents = vk::SubpassContents::INLINE;
    }

    unsafe fn begin_rendering(&mut self) {
        let info = self.structure::<vk::RenderingInfo<'_>>(1);
        info.flags &= !vk::RenderingFlags::CONTENTS_SECONDARY_COMMAND_BUFFERS;
        self.keep_chained(&mut info.p_color_attachments, info.color_attachment_count);
        self.keep_chained(&mut info.p_depth_attachment, 1);
        self.keep_chained(&mut info.p_stencil_attachment, 1);
    }

    unsafe fn label(&mut self) {
        let label = self.structure::<vk::DebugUtilsLabelEXT<'_>>(1);
        let length = CStr::from_ptr(label.p_label_name).count_bytes() + 1;
        self.keep(&mut label.p_label_name, length as u32);
    }

    unsafe fn pushed_descriptors(&mut self) {
        for write in self.structures::<vk::WriteDescriptorSet<'_>>(4, 5) {
            match information(write.descriptor_type) {
                Some(Information::Buffer) => _ = self.keep(&mut write.p_buffer_info, write.descriptor_count),
                Some(Information::Texels) => _ = self.keep(&mut write.p_texel_buffer_view, write.descriptor_count),
                _ => _ = self.keep(&mut write.p_image_info, write.descriptor_count),
            }
        }
    }
}

/// The commands whose arguments are all numbers and handles.
const PLAIN: &str = "BindPipeline BindIndexBuffer BindIndexBuffer2 Draw DrawIndexed DrawIndirect DrawIndexedIndirect \
    DrawIndirectCount DrawIndexedIndirectCount Dispatch DispatchBase DispatchIndirect DrawMeshTasks DrawMeshTasksIndirect \
    FillBuffer SetEvent ResetEvent ResetEvent2 BeginQuery EndQuery ResetQueryPool WriteTimestamp WriteTimestamp2 \
    CopyQueryPoolResults EndRenderPass EndRendering EndDebugUtilsLabel SetDeviceMask SetLineWidth SetDepthBias \
    SetDepthBounds SetStencilCompareMask SetStencilWriteMask SetStencilReference SetStencilOp SetCullMode SetFrontFace \
    SetPrimitiveTopology SetDepthTestEnable SetDepthWriteEnable SetDepthCompareOp SetDepthBoundsTestEnable \
    SetStencilTestEnable SetRasterizerDiscardEnable SetDepthBiasEnable SetPrimitiveRestartEnable";

/// Returns how to keep a command, if that is known. The numbers are the positions of its arguments.
unsafe fn way_to_keep(name: &str) -> Option<fn(&mut Copier<'_>)> {
    macro_rules! regions {
        ($info:ident) => {
            |it| {
                let info = it.structure::<vk::$info<'_>>(1);
                it.keep_chained(&mut info.p_regions, info.region_count);
            }
        };
    }
    Some(match name {
        _ if PLAIN.split(' ').any(|plain| plain == name) => |_| {},
        "BindDescriptorSets" => |it| {
            it.array::<vk::DescriptorSet>(4, 5);
            it.array::<u32>(6, 7)
        },
        "BindVertexBuffers" => |it| (3..5).for_each(|first| it.array::<u64>(2, first)),
        "BindVertexBuffers2" => |it| (3..7).for_each(|first| it.array::<u64>(2, first)),
        "PushConstants" => |it| it.array::<u8>(4, 5),
        "PushDescriptorSet" => |it| it.pushed_descriptors(),
        "SetViewport" => |it| it.array::<vk::Viewport>(2, 3),
        "SetViewportWithCount" => |it| it.array::<vk::Viewport>(1, 2),
        "SetScissor" => |it| it.array::<vk::Rect2D>(2, 3),
        "SetScissorWithCount" => |it| it.array::<vk::Rect2D>(1, 2),
        "SetBlendConstants" => |it| it.one::<[f32; 4]>(1),
        "SetVertexInput" => |it| {
            it.structures::<vk::VertexInputBindingDescription2EXT<'_>>(1, 2);
            it.structures::<vk::VertexInputAttributeDescription2EXT<'_>>(3, 4);
        },
        "CopyBuffer" => |it| it.array::<vk::BufferCopy>(3, 4),
        "CopyImage" => |it| it.array::<vk::ImageCopy>(5, 6),
        "BlitImage" => |it| it.array::<vk::ImageBlit>(5, 6),
        "ResolveImage" => |it| it.array::<vk::ImageResolve>(5, 6),
        "CopyBufferToImage" | "CopyImageToBuffer" => |it| it.array::<vk::BufferImageCopy>(4, 5),
        "CopyBuffer2" => regions!(CopyBufferInfo2),
        "CopyImage2" => regions!(CopyImageInfo2),
        "BlitImage2" => regions!(BlitImageInfo2),
        "ResolveImage2" => regions!(ResolveImageInfo2),
        "CopyBufferToImage2" => regions!(CopyBufferToImageInfo2),
        "CopyImageToBuffer2" => regions!(CopyImageToBufferInfo2),
        "UpdateBuffer" => |it| it.array::<u8>(3, 4),
        "ClearColorImage" => |it| {
            it.one::<[u32; 4]>(3);
            it.array::<vk::ImageSubresourceRange>(4, 5)
        },
        "ClearDepthStencilImage" => |it| {
            it.one::<vk::ClearDepthStencilValue>(3);
            it.array::<vk::ImageSubresourceRange>(4, 5)
        },
        "ClearAttachments" => |it| {
            it.array::<vk::ClearAttachment>(1, 2);
            it.array::<vk::ClearRect>(3, 4)
        },
        "PipelineBarrier" => |it| it.barriers(4),
        "WaitEvents" => |it| {
            it.array::<vk::Event>(1, 2);
            it.barriers(5)
        },
        "PipelineBarrier2" => |it| it.dependencies(1, 1),
        "SetEvent2" => |it| it.dependencies(2, 1),
        "WaitEvents2" => |it| {
            it.array::<vk::Event>(1, 2);
            it.dependencies(3, it.call.number(1))
        },
        "BeginRenderPass" => |it| {
            it.begin_pass();
            it.call.words[2] = vk::SubpassContents::INLINE.as_raw() as u64
        },
        "NextSubpass" => |it| it.call.words[1] = vk::SubpassContents::INLINE.as_raw() as u64,
        "BeginRenderPass2" => |it| {
            it.begin_pass();
            it.begin_subpass(2)
        },
        "NextSubpass2" => |it| {
            it.begin_subpass(1);
            it.structure::<vk::SubpassEndInfo<'_>>(2);
        },
        "EndRenderPass2" => |it| _ = it.structure::<vk::SubpassEndInfo<'_>>(1),
        "BeginRendering" => |it| it.begin_rendering(),
        "BeginDebugUtilsLabel" | "InsertDebugUtilsLabel" => |it| it.label(),
        "ExecuteCommands" => |it| it.array::<vk::CommandBuffer>(1, 2),
        _ => return None,
    })
}

unsafe fn record(device: &Device, call: &Call, keep: Option<fn(&mut Copier<'_>)>) -> vk::Result {
    let name = call.name();
    let is_dispatch = name.starts_with("CmdDispatch") || name.starts_with("CmdTraceRays");
    let mut lists = lock(&device.command_lists);
    let has_site = !lists.skips_sites && (is_dispatch || name.starts_with("CmdDraw"));
    let list = lists.lists.entry(call.handle(0)).or_default();
    list.has_dispatches |= is_dispatch;
    list.has_passes |= name.starts_with("CmdBeginRender");
    match name {
        "CmdBindPipeline" => _ = list.pipelines.insert(call.handle(2)),
        "CmdExecuteCommands" => list.secondaries.extend(call.array::<vk::CommandBuffer>(1, 2)),
        _ => {}
    }
    let mut copier = Copier { call: *call, copies: &list.copies, refusal: &mut list.refusal };
    match keep {
        Some(keep) => keep(&mut copier),
        None => _ = copier.refusal.get_or_insert_with(|| format!("the command vk{name}")),
    }
    let site = has_site
        .then(|| ApiCallSite { name: format!("vk{name}"), ..describe_call_site(&c_library::backtrace()) }.into());
    list.commands.push(Command { call: copier.call, site });
    drop(lists);
    call.pass_on()
}

unsafe fn manage(device: &Device, call: &Call) -> vk::Result {
    // A handle that is freed may at once be given to another thread.
    let is_allocation = call.name() == "AllocateCommandBuffers";
    let result = is_allocation.then(|| call.pass_on());
    let mut guard = lock(&device.command_lists);
    let lists = &mut guard.lists;
    match call.name() {
        "FreeCommandBuffers" => call.array::<vk::CommandBuffer>(2, 3).iter().for_each(|it| drop(lists.remove(it))),
        "DestroyCommandPool" => lists.retain(|_, list| list.pool != call.handle(1)),
        "BeginCommandBuffer" => {
            let list = lists.entry(call.handle(0)).or_default();
            let CommandList { pool, mut commands, mut copies, .. } = std::mem::take(list);
            commands.clear();
            copies.reset();
            *list = CommandList { pool, commands, copies, ..CommandList::default() };
        }
        _ if result == Some(vk::Result::SUCCESS) => {
            let info = call.get::<vk::CommandBufferAllocateInfo<'_>>(1);
            let made = array((call.words[2] as *const c_void).cast(), info.command_buffer_count).iter();
            lists.extend(
                made.map(|&handle| (handle, CommandList { pool: info.command_pool, ..CommandList::default() })),
            );
        }
        _ => {}
    }
    drop(guard);
    result.unwrap_or_else(|| call.pass_on())
}

pub fn hook(name: &str) -> Option<Hook> {
    // SAFETY: each command is kept in the way that is listed for its name.
    unsafe {
        if let Some(command) = name.strip_prefix("Cmd") {
            let keep = way_to_keep(command);
            return Some(Box::new(move |device, call| record(device, call, keep)));
        }
        let is_own = matches!(
            name,
            "AllocateCommandBuffers" | "FreeCommandBuffers" | "DestroyCommandPool" | "BeginCommandBuffer"
        );
        is_own.then(|| Box::new(|device: &Device, call: &Call| manage(device, call)) as Hook)
    }
}
