//! Reads the commands that begin a pass and clear its attachments.

use super::super::formats::aspects_of;
use super::super::hooks::Call;
use super::super::objects::Objects;
use super::super::objects::passes::AttachmentUse;
use super::super::{Refusal, array, find_in_chain};
use super::resources::Resources;
use super::staging::Source;
use super::work::{Attachments, Clear, Surface, UsedSurface};
use ash::vk::{self, AttachmentLoadOp as Load, ImageAspectFlags as Aspect, ImageLayout};
use std::sync::Arc;
use warpstep_agent_protocol::vulkan::Texel;

pub struct PassStart {
    pub subpasses: Vec<Arc<Attachments>>,
    pub clears: Vec<Clear>,
}

unsafe fn clear_value(value: &vk::ClearValue, aspect: Aspect) -> Texel {
    match aspect {
        Aspect::DEPTH => [value.depth_stencil.depth.to_bits(), 0, 0, 0],
        Aspect::STENCIL => [value.depth_stencil.stencil & 0xFF, 0, 0, 0],
        _ => value.color.uint32,
    }
}

/// Narrows a surface to some of its slices, which are counted from its first.
fn sliced(surface: &Surface, first: u32, count: u32) -> Surface {
    let start = (surface.slices.start + first).min(surface.slices.end);
    let mut part = Surface { slices: start..start.saturating_add(count).min(surface.slices.end), ..surface.clone() };
    if let Source::Image { slices, .. } = &mut part.source {
        *slices = part.slices.clone();
    }
    part
}

struct Attaching<'a, 'b> {
    objects: &'a Objects,
    resources: &'a mut Resources<'b>,
    area: vk::Rect2D,
    layers: u32,
    clears: Vec<Clear>,
}

impl Attaching<'_, '_> {
    unsafe fn attach(
        &mut self,
        view: vk::ImageView,
        aspect: Aspect,
        how: AttachmentUse,
        value: Option<&vk::ClearValue>,
        place: String,
    ) -> Result<Option<Surface>, Refusal> {
        let Some(view) = self.objects.views.get(&view).filter(|view| aspects_of(view.format).contains(aspect)) else {
            return Ok(None);
        };
        let surface =
            self.resources.surface(view, aspect, view.levels.start)?.ok_or("an attachment whose image is not known")?;
        let surface = sliced(&surface, 0, self.layers);
        let is_whole = [self.area.extent.width, self.area.extent.height] == surface.extent[..2];
        let is_replaced = matches!(how.load, Load::CLEAR | Load::DONT_CARE);
        if is_replaced {
            let value = value.filter(|_| how.load == Load::CLEAR).map(|value| clear_value(value, aspect));
            self.clears.push(Clear { surface: surface.clone(), area: self.area, value });
        }
        let is_stored = how.store == vk::AttachmentStoreOp::STORE;
        let layouts = [(!(is_replaced && is_whole), 0), (is_stored, 1)]
            .map(|(matters, side)| if matters { how.layouts[side] } else { ImageLayout::UNDEFINED });
        self.resources.add_surface(UsedSurface {
            surface: surface.clone(),
            place,
            is_attachment: true,
            is_writable: true,
            layouts,
        });
        Ok(Some(surface))
    }
}

pub unsafe fn begin_render_pass(
    objects: &Objects,
    resources: &mut Resources<'_>,
    info: &vk::RenderPassBeginInfo<'_>,
) -> Result<PassStart, Refusal> {
    let known = objects.passes.get(&info.render_pass).zip(objects.framebuffers.get(&info.framebuffer));
    let (pass, framebuffer) = known.ok_or("a render pass that is not known")?;
    pass.refusal.clone().map_or(Ok(()), Err)?;
    let own_views = find_in_chain::<vk::RenderPassAttachmentBeginInfo<'_>>(info.p_next);
    let views = own_views.map_or(&framebuffer.views[..], |it| array(it.p_attachments, it.attachment_count));
    let (values, area) = (array(info.p_clear_values, info.clear_value_count), info.render_area);
    let mut attaching = Attaching { objects, resources, area, layers: framebuffer.layers, clears: Vec::new() };
    let mut surfaces = Vec::new();
    for ((attachment, &view), number) in pass.attachments.iter().zip(views).zip(0..) {
        let is_used = pass
            .subpasses
            .iter()
            .any(|it| it.depth == number || it.colours.contains(&number) || it.inputs.contains(&number));
        let view = if is_used { view } else { vk::ImageView::null() };
        let mut attach = |aspect, how| {
            attaching.attach(view, aspect, how, values.get(number as usize), format!("attachment {number}"))
        };
        let first = if aspects_of(attachment.format) == Aspect::COLOR { Aspect::COLOR } else { Aspect::DEPTH };
        surfaces.push([attach(first, attachment.colour_or_depth)?, attach(Aspect::STENCIL, attachment.stencil)?]);
    }
    let surface = |number: u32, aspect: usize| {
        surfaces.get(number as usize).and_then(|both: &[Option<Surface>; 2]| both[aspect].clone())
    };
    let subpasses = pass.subpasses.iter().map(|subpass| {
        let colours = subpass.colours.iter().map(|&number| surface(number, 0)).collect();
        Attachments { colours, depth: surface(subpass.depth, 0), stencil: surface(subpass.depth, 1), area }.into()
    });
    Ok(PassStart { subpasses: subpasses.collect(), clears: attaching.clears })
}

pub unsafe fn begin_rendering(
    objects: &Objects,
    resources: &mut Resources<'_>,
    info: &vk::RenderingInfo<'_>,
) -> Result<PassStart, Refusal> {
    if info.view_mask != 0 {
        return Err("multiview".into());
    } else if info.flags.intersects(vk::RenderingFlags::SUSPENDING | vk::RenderingFlags::RESUMING) {
        return Err("suspended rendering".into());
    }
    let area = info.render_area;
    let mut attaching = Attaching { objects, resources, area, layers: info.layer_count, clears: Vec::new() };
    let mut attach = |given: Option<&vk::RenderingAttachmentInfo<'_>>, aspect, place: String| {
        let Some(given) = given else { return Ok(None) };
        let how = AttachmentUse { load: given.load_op, store: given.store_op, layouts: [given.image_layout; 2] };
        attaching.attach(given.image_view, aspect, how, Some(&given.clear_value), place)
    };
    let colours = array(info.p_color_attachments, info.color_attachment_count).iter().enumerate();
    let colours = colours
        .map(|(index, it)| attach(Some(it), Aspect::COLOR, format!("attachment {index}")))
        .collect::<Result<_, _>>()?;
    let depth = attach(info.p_depth_attachment.as_ref(), Aspect::DEPTH, "the depth attachment".into())?;
    let stencil = attach(info.p_stencil_attachment.as_ref(), Aspect::STENCIL, "the stencil attachment".into())?;
    Ok(PassStart { subpasses: vec![Attachments { colours, depth, stencil, area }.into()], clears: attaching.clears })
}

/// Reads a `vkCmdClearAttachments`.
pub unsafe fn clears(attachments: &Attachments, call: &Call) -> Vec<Clear> {
    let mut clears = Vec::new();
    for given in call.array::<vk::ClearAttachment>(1, 2) {
        let colour = attachments.colours.get(given.color_attachment as usize).unwrap_or(&None);
        for (aspect, surface) in
            [(Aspect::COLOR, colour), (Aspect::DEPTH, &attachments.depth), (Aspect::STENCIL, &attachments.stencil)]
        {
            let Some(surface) = surface.as_ref().filter(|_| given.aspect_mask.contains(aspect)) else { continue };
            clears.extend(call.array::<vk::ClearRect>(3, 4).iter().map(|part| Clear {
                surface: sliced(surface, part.base_array_layer, part.layer_count),
                area: part.rect,
                value: Some(clear_value(&given.clear_value, aspect)),
            }));
        }
    }
    clears
}
