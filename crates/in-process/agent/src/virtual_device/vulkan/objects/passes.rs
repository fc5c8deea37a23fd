//! Follows render passes and framebuffers.

use super::super::hooks::Call;
use super::super::{Device, Refusal, array, chain, find_in_chain, only_known};
use super::resources::copyable;
use super::{Objects, create};
use ash::vk::{self, TaggedStructure};

/// What a pass does with one aspect of an attachment.
#[derive(Clone, Copy)]
pub struct AttachmentUse {
    pub load: vk::AttachmentLoadOp,
    pub store: vk::AttachmentStoreOp,
    /// Its layout before the pass, and after it.
    pub layouts: [vk::ImageLayout; 2],
}

pub struct Attachment {
    pub format: vk::Format,
    pub colour_or_depth: AttachmentUse,
    pub stencil: AttachmentUse,
}

/// Each number is that of an attachment, or `ATTACHMENT_UNUSED`.
pub struct Subpass {
    pub colours: Vec<u32>,
    pub depth: u32,
    pub inputs: Vec<u32>,
}

pub struct RenderPass {
    pub attachments: Vec<Attachment>,
    pub subpasses: Vec<Subpass>,
    pub refusal: Option<Refusal>,
}

pub struct Framebuffer {
    /// This is empty if each pass names its own views.
    pub views: Vec<vk::ImageView>,
    pub layers: u32,
}

/// The two forms of the structure have the same fields.
macro_rules! render_pass {
    ($info:expr, $stencil_layouts:expr, $refusal:expr) => {{
        let attachments = array($info.p_attachments, $info.attachment_count).iter().map(|it| {
            let layouts = [it.initial_layout, it.final_layout];
            Attachment {
                format: it.format,
                colour_or_depth: AttachmentUse { load: it.load_op, store: it.store_op, layouts },
                stencil: AttachmentUse {
                    load: it.stencil_load_op,
                    store: it.stencil_store_op,
                    layouts: $stencil_layouts(it).unwrap_or(layouts),
                },
            }
        });
        let subpasses = array($info.p_subpasses, $info.subpass_count).iter().map(|it| Subpass {
            colours: array(it.p_color_attachments, it.color_attachment_count).iter().map(|it| it.attachment).collect(),
            depth: it.p_depth_stencil_attachment.as_ref().map_or(vk::ATTACHMENT_UNUSED, |it| it.attachment),
            inputs: array(it.p_input_attachments, it.input_attachment_count).iter().map(|it| it.attachment).collect(),
        });
        RenderPass { attachments: attachments.collect(), subpasses: subpasses.collect(), refusal: $refusal }
    }};
}

impl RenderPass {
    pub unsafe fn new(_: &Objects, info: &vk::RenderPassCreateInfo<'_>) -> RenderPass {
        let multiview = find_in_chain::<vk::RenderPassMultiviewCreateInfo<'_>>(info.p_next);
        let has_views =
            multiview.is_some_and(|it| array(it.p_view_masks, it.subpass_count).iter().any(|&mask| mask != 0));
        let known = [
            vk::StructureType::RENDER_PASS_MULTIVIEW_CREATE_INFO,
            vk::StructureType::RENDER_PASS_INPUT_ATTACHMENT_ASPECT_CREATE_INFO,
        ];
        render_pass!(info, |_| None, has_views.then(|| "multiview".into()).or(only_known(info.p_next, &known).err()))
    }

    pub unsafe fn new_2(_: &Objects, info: &vk::RenderPassCreateInfo2<'_>) -> RenderPass {
        let stencil_layouts = |attachment: &vk::AttachmentDescription2<'_>| {
            let own = find_in_chain::<vk::AttachmentDescriptionStencilLayout<'_>>(attachment.p_next)?;
            Some([own.stencil_initial_layout, own.stencil_final_layout])
        };
        let of_subpass = |subpass: &vk::SubpassDescription2<'_>| match subpass.view_mask {
            0 => only_known(subpass.p_next, &[vk::StructureType::SUBPASS_DESCRIPTION_DEPTH_STENCIL_RESOLVE]).err(),
            _ => Some("multiview".into()),
        };
        let refusal = array(info.p_subpasses, info.subpass_count).iter().find_map(of_subpass);
        render_pass!(info, stencil_layouts, refusal.or(only_known(info.p_next, &[]).err()))
    }
}

pub unsafe fn create_framebuffer(device: &Device, call: &Call) -> vk::Result {
    let mut info = *call.get::<vk::FramebufferCreateInfo<'_>>(1);
    let is_imageless = info.flags.contains(vk::FramebufferCreateFlags::IMAGELESS);
    let views = array(info.p_attachments, if is_imageless { 0 } else { info.attachment_count }).to_vec();
    // Such a framebuffer must state the usage that the layer has given to the images.
    let is_first =
        chain(info.p_next).next().is_some_and(|it| it.s_type == vk::FramebufferAttachmentsCreateInfo::STRUCTURE_TYPE);
    let stated = find_in_chain::<vk::FramebufferAttachmentsCreateInfo<'_>>(info.p_next).filter(|_| is_first);
    let images = stated.map_or(&[][..], |it| array(it.p_attachment_image_infos, it.attachment_image_info_count));
    let images: Vec<_> = images.iter().map(|image| image.usage(copyable(image.usage))).collect();
    let changed = stated.map(|stated| stated.attachment_image_infos(&images));
    info.p_next = changed.as_ref().map_or(info.p_next, |changed| std::ptr::from_ref(changed).cast());
    create(
        device,
        &call.pointing(1, &info),
        |it| &mut it.framebuffers,
        |_, _| Framebuffer { views, layers: info.layers },
    )
}
