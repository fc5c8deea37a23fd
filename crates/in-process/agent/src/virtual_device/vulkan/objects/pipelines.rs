//! Follows pipelines and their shaders.

use super::super::formats::aspects_of;
use super::super::hooks::Call;
use super::super::{Device, Refusal, array, find_in_chain, rerun, text};
use super::Objects;
use super::descriptors::{PipelineLayout, is_followed};
use super::draw_state::{AttachmentFormats, DrawState};
use super::spirv::Code;
use crate::process::lock;
use ash::vk;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use warpstep_agent_protocol::vulkan::{Binding, NO_SHADER, PipelineSettings, Stage};

/// An array of descriptors that is longer than this is passed only as far as it has been written.
pub const SHORT_ARRAY: u32 = 64;

/// One stage of a pipeline.
pub struct Shader {
    pub code: Arc<Code>,
    /// Dynamic state and long arrays of descriptors change these from draw to draw.
    pub settings: PipelineSettings,
    /// What the virtual GPU has loaded of it, by the encoded settings.
    pub variants: Mutex<BTreeMap<Vec<u8>, rerun::Variant>>,
}

pub struct Graphics {
    pub state: DrawState,
    pub dynamic: Vec<vk::DynamicState>,
    pub formats: AttachmentFormats,
}

pub struct Stages {
    /// A compute shader, or a vertex and a fragment shader.
    pub shaders: Vec<Arc<Shader>>,
    pub graphics: Option<Graphics>,
}

pub type Pipeline = Result<Stages, Refusal>;

unsafe fn constants_of(info: &vk::SpecializationInfo<'_>) -> Vec<(u32, u64)> {
    let data = array(info.p_data.cast::<u8>(), info.data_size as u32);
    let value = |entry: &vk::SpecializationMapEntry| {
        let bytes = data.iter().skip(entry.offset as usize).take(entry.size.min(8));
        (entry.constant_id, bytes.rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    };
    array(info.p_map_entries, info.map_entry_count).iter().map(value).collect()
}

fn bindings_of(code: &Code, layout: &PipelineLayout) -> Vec<Binding> {
    let describe = |&(set, binding): &(u32, u32)| {
        let own = layout.get(set as usize)?.get(&binding)?;
        (is_followed(own.kind) && own.count > 0).then_some(Binding { set, binding, count: own.count })
    };
    code.used_bindings.iter().filter_map(describe).collect()
}

unsafe fn shader(
    device: &Device,
    objects: &Objects,
    layout: vk::PipelineLayout,
    info: &vk::PipelineShaderStageCreateInfo<'_>,
    stage: Stage,
) -> Result<Arc<Shader>, Refusal> {
    let code =
        objects.modules.get(&info.module).cloned().or_else(|| Some(Code::new(find_in_chain(info.p_next)?).into()));
    let (code, layout) =
        code.zip(objects.pipeline_layouts.get(&layout)).ok_or("a pipeline without SPIR-V or without a layout")?;
    let required = find_in_chain::<vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo<'_>>(info.p_next);
    let settings = PipelineSettings {
        entry_point: text(info.p_name),
        constants: info.p_specialization_info.as_ref().map(|info| constants_of(info)).unwrap_or_default(),
        subgroup_size: required.map_or(device.subgroup_size, |it| it.required_subgroup_size),
        bindings: bindings_of(&code, layout),
        stage,
        has_robust_images: device.has_robust_images,
    };
    Ok(Shader { code, settings, variants: Mutex::default() }.into())
}

unsafe fn attachment_formats(objects: &Objects, info: &vk::GraphicsPipelineCreateInfo<'_>) -> AttachmentFormats {
    if let Some(pass) = objects.passes.get(&info.render_pass) {
        let subpass = &pass.subpasses[info.subpass as usize];
        let format = |number: u32| pass.attachments.get(number as usize).map_or(vk::Format::UNDEFINED, |it| it.format);
        let [depth, stencil] = [vk::ImageAspectFlags::DEPTH, vk::ImageAspectFlags::STENCIL].map(|aspect| {
            Some(format(subpass.depth)).filter(|&it| aspects_of(it).contains(aspect)).unwrap_or_default()
        });
        return AttachmentFormats { colours: subpass.colours.iter().copied().map(format).collect(), depth, stencil };
    }
    let stated = find_in_chain::<vk::PipelineRenderingCreateInfo<'_>>(info.p_next).map(|it| AttachmentFormats {
        colours: array(it.p_color_attachment_formats, it.color_attachment_count).to_vec(),
        depth: it.depth_attachment_format,
        stencil: it.stencil_attachment_format,
    });
    stated.unwrap_or_default()
}

unsafe fn graphics(device: &Device, objects: &Objects, info: &vk::GraphicsPipelineCreateInfo<'_>) -> Pipeline {
    let is_linked =
        find_in_chain::<vk::PipelineLibraryCreateInfoKHR<'_>>(info.p_next).is_some_and(|it| it.library_count > 0);
    if is_linked || find_in_chain::<vk::GraphicsPipelineLibraryCreateInfoEXT<'_>>(info.p_next).is_some() {
        return Err("a pipeline library".into());
    }
    let stages = array(info.p_stages, info.stage_count);
    let known = [vk::ShaderStageFlags::VERTEX, vk::ShaderStageFlags::FRAGMENT];
    if let Some(other) = stages.iter().find(|it| !known.contains(&it.stage)) {
        return Err(format!("a shader of the stage {:?}", other.stage));
    }
    let [vertex, fragment] = known.map(|stage| stages.iter().find(|it| it.stage == stage));
    let dynamic =
        info.p_dynamic_state.as_ref().map_or(&[][..], |it| array(it.p_dynamic_states, it.dynamic_state_count));
    dynamic.iter().try_for_each(|&kind| DrawState::default().take(kind, &DrawState::default()))?;
    let formats = attachment_formats(objects, info);
    let state = DrawState::of_pipeline(info, dynamic, &formats)?;
    let stage = Stage::Fragment(state.fragment_operations(&formats)?.into());
    let fragment = match fragment {
        Some(own) => shader(device, objects, info.layout, own, stage)?,
        None => {
            let settings = PipelineSettings { entry_point: NO_SHADER.into(), stage, ..PipelineSettings::default() };
            Shader { code: Code::empty_fragment_shader().into(), settings, variants: Mutex::default() }.into()
        }
    };
    let vertex =
        shader(device, objects, info.layout, vertex.ok_or("a pipeline without a vertex shader")?, Stage::Vertex)?;
    Ok(Stages { shaders: vec![vertex, fragment], graphics: Some(Graphics { state, dynamic: dynamic.into(), formats }) })
}

unsafe fn create<I>(device: &Device, call: &Call, describe: impl Fn(&Objects, &I) -> Pipeline) -> vk::Result {
    let result = call.pass_on();
    for (info, &handle) in call.array::<I>(2, 3).iter().zip(call.array::<vk::Pipeline>(2, 5)) {
        if handle != vk::Pipeline::null() {
            let pipeline = describe(&lock(&device.objects), info);
            pipeline.iter().flat_map(|stages| &stages.shaders).for_each(|shader| rerun::show_to_debugger(shader));
            lock(&device.objects).pipelines.insert(handle, pipeline.into());
        }
    }
    result
}

pub unsafe fn create_compute(device: &Device, call: &Call) -> vk::Result {
    create(device, call, |objects, info: &vk::ComputePipelineCreateInfo<'_>| {
        Ok(Stages { shaders: vec![shader(device, objects, info.layout, &info.stage, Stage::Compute)?], graphics: None })
    })
}

pub unsafe fn create_graphics(device: &Device, call: &Call) -> vk::Result {
    create(device, call, |objects, info| graphics(device, objects, info))
}
