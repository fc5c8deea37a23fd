//! The fixed-function state of a draw, which comes from its pipeline and from the commands that set dynamic state.

use super::super::formats::TexelLayout;
use super::super::hooks::Call;
use super::super::{Refusal, array, find_in_chain, only_known};
use ash::vk::{self, DynamicState as Dynamic, StructureType};
use std::collections::BTreeMap;
use warpstep_agent_protocol::vulkan::{Blend, ColourOutput, DepthTest, FragmentOperations, StencilTest};

#[derive(Clone, Default)]
pub struct DrawState {
    pub attributes: Vec<vk::VertexInputAttributeDescription>,
    pub strides: BTreeMap<u32, u64>,
    /// For each binding that advances by instances, how many of them share an element.
    pub divisors: BTreeMap<u32, u32>,
    pub topology: vk::PrimitiveTopology,
    pub restarts: bool,
    pub provokes_last: bool,
    pub discards: bool,
    pub viewport: vk::Viewport,
    pub scissor: vk::Rect2D,
    pub cull_mode: vk::CullModeFlags,
    pub front_face: vk::FrontFace,
    pub polygon_mode: vk::PolygonMode,
    pub line_width: f32,
    pub clips_depth: bool,
    pub clamps_depth: bool,
    pub biases_depth: bool,
    /// The constant factor, the clamp and the slope's factor.
    pub depth_bias: [f32; 3],
    pub tests_depth: bool,
    pub writes_depth: bool,
    pub depth_comparison: vk::CompareOp,
    pub tests_bounds: bool,
    pub depth_bounds: [f32; 2],
    pub tests_stencil: bool,
    pub stencil: [vk::StencilOpState; 2],
    pub blends: Vec<vk::PipelineColorBlendAttachmentState>,
    pub blend_constants: [f32; 4],
}

/// The formats of the attachments that a pipeline draws to. One that is missing is `UNDEFINED`.
#[derive(Default)]
pub struct AttachmentFormats {
    pub colours: Vec<vk::Format>,
    pub depth: vk::Format,
    pub stencil: vk::Format,
}

/// A divisor of 0 gives all instances the first element.
fn shared_by(divisor: u32) -> u32 {
    if divisor == 0 { u32::MAX } else { divisor }
}

impl DrawState {
    /// Reads only those structures that Vulkan requires to be there.
    pub unsafe fn of_pipeline(
        info: &vk::GraphicsPipelineCreateInfo<'_>,
        dynamic: &[Dynamic],
        formats: &AttachmentFormats,
    ) -> Result<DrawState, Refusal> {
        let Some(raster) = info.p_rasterization_state.as_ref() else {
            return Err("a pipeline without a rasterization state".into());
        };
        let mut state = DrawState::of_rasteriser(raster)?;
        if !dynamic.contains(&Dynamic::VERTEX_INPUT_EXT)
            && let Some(input) = info.p_vertex_input_state.as_ref()
        {
            state.read_vertex_input(input);
        }
        if let Some(assembly) = info.p_input_assembly_state.as_ref() {
            state.topology = assembly.topology;
            state.restarts = assembly.primitive_restart_enable == vk::TRUE;
        }
        if state.discards && !dynamic.contains(&Dynamic::RASTERIZER_DISCARD_ENABLE) {
            return Ok(state);
        }
        if let Some(viewports) = info.p_viewport_state.as_ref() {
            let control = find_in_chain::<vk::PipelineViewportDepthClipControlCreateInfoEXT<'_>>(viewports.p_next);
            if control.is_none_or(|it| it.negative_one_to_one == vk::TRUE) {
                only_known(viewports.p_next, &[])?;
            }
            let count =
                |count, kinds: [Dynamic; 2]| if kinds.iter().any(|it| dynamic.contains(it)) { 0 } else { count };
            let own = array(
                viewports.p_viewports,
                count(viewports.viewport_count, [Dynamic::VIEWPORT, Dynamic::VIEWPORT_WITH_COUNT]),
            );
            let scissors = array(
                viewports.p_scissors,
                count(viewports.scissor_count, [Dynamic::SCISSOR, Dynamic::SCISSOR_WITH_COUNT]),
            );
            state.viewport = own.first().copied().unwrap_or_default();
            state.scissor = scissors.first().copied().unwrap_or_default();
        }
        if let Some(samples) = info.p_multisample_state.as_ref() {
            let is_masked = samples.p_sample_mask.as_ref().is_some_and(|mask| mask & 1 == 0);
            let changes_alpha = [samples.alpha_to_coverage_enable, samples.alpha_to_one_enable].contains(&vk::TRUE);
            if samples.rasterization_samples != vk::SampleCountFlags::TYPE_1 || is_masked || changes_alpha {
                return Err("multisampling".into());
            }
        }
        if [formats.depth, formats.stencil] != [vk::Format::UNDEFINED; 2]
            && let Some(tests) = info.p_depth_stencil_state.as_ref()
        {
            state.tests_depth = tests.depth_test_enable == vk::TRUE;
            state.writes_depth = tests.depth_write_enable == vk::TRUE;
            state.depth_comparison = tests.depth_compare_op;
            state.tests_bounds = tests.depth_bounds_test_enable == vk::TRUE;
            state.depth_bounds = [tests.min_depth_bounds, tests.max_depth_bounds];
            state.tests_stencil = tests.stencil_test_enable == vk::TRUE;
            state.stencil = [tests.front, tests.back];
        }
        if formats.colours.iter().any(|&it| it != vk::Format::UNDEFINED)
            && let Some(blending) = info.p_color_blend_state.as_ref()
        {
            only_known(blending.p_next, &[])?;
            if blending.logic_op_enable == vk::TRUE {
                return Err("a logic operation".into());
            }
            state.blends = array(blending.p_attachments, blending.attachment_count).to_vec();
            state.blend_constants = blending.blend_constants;
        }
        Ok(state)
    }

    unsafe fn of_rasteriser(raster: &vk::PipelineRasterizationStateCreateInfo<'_>) -> Result<DrawState, Refusal> {
        let known = [
            StructureType::PIPELINE_RASTERIZATION_PROVOKING_VERTEX_STATE_CREATE_INFO_EXT,
            StructureType::PIPELINE_RASTERIZATION_DEPTH_CLIP_STATE_CREATE_INFO_EXT,
            StructureType::PIPELINE_RASTERIZATION_LINE_STATE_CREATE_INFO_KHR,
            StructureType::PIPELINE_RASTERIZATION_CONSERVATIVE_STATE_CREATE_INFO_EXT,
        ];
        only_known(raster.p_next, &known)?;
        let lines = find_in_chain::<vk::PipelineRasterizationLineStateCreateInfoKHR<'_>>(raster.p_next);
        let conservative = find_in_chain::<vk::PipelineRasterizationConservativeStateCreateInfoEXT<'_>>(raster.p_next);
        if lines.is_some_and(|it| it.stippled_line_enable == vk::TRUE)
            || conservative
                .is_some_and(|it| it.conservative_rasterization_mode != vk::ConservativeRasterizationModeEXT::DISABLED)
        {
            return Err("stippled lines or conservative rasterization".into());
        }
        let provoking = find_in_chain::<vk::PipelineRasterizationProvokingVertexStateCreateInfoEXT<'_>>(raster.p_next);
        let clipping = find_in_chain::<vk::PipelineRasterizationDepthClipStateCreateInfoEXT<'_>>(raster.p_next);
        let clamps_depth = raster.depth_clamp_enable == vk::TRUE;
        Ok(DrawState {
            provokes_last: provoking
                .is_some_and(|it| it.provoking_vertex_mode == vk::ProvokingVertexModeEXT::LAST_VERTEX),
            discards: raster.rasterizer_discard_enable == vk::TRUE,
            cull_mode: raster.cull_mode,
            front_face: raster.front_face,
            polygon_mode: raster.polygon_mode,
            line_width: raster.line_width,
            clips_depth: clipping.map_or(!clamps_depth, |it| it.depth_clip_enable == vk::TRUE),
            clamps_depth,
            biases_depth: raster.depth_bias_enable == vk::TRUE,
            depth_bias: [raster.depth_bias_constant_factor, raster.depth_bias_clamp, raster.depth_bias_slope_factor],
            ..DrawState::default()
        })
    }

    unsafe fn read_vertex_input(&mut self, input: &vk::PipelineVertexInputStateCreateInfo<'_>) {
        self.attributes =
            array(input.p_vertex_attribute_descriptions, input.vertex_attribute_description_count).to_vec();
        for binding in array(input.p_vertex_binding_descriptions, input.vertex_binding_description_count) {
            self.strides.insert(binding.binding, binding.stride.into());
            self.divisors.extend((binding.input_rate == vk::VertexInputRate::INSTANCE).then_some((binding.binding, 1)));
        }
        if let Some(own) = find_in_chain::<vk::PipelineVertexInputDivisorStateCreateInfoKHR<'_>>(input.p_next) {
            let divisors = array(own.p_vertex_binding_divisors, own.vertex_binding_divisor_count);
            self.divisors.extend(divisors.iter().map(|it| (it.binding, shared_by(it.divisor))));
        }
    }

    unsafe fn set_vertex_input(&mut self, call: &Call) {
        let bindings = call.array::<vk::VertexInputBindingDescription2EXT<'_>>(1, 2).iter();
        self.strides = bindings.clone().map(|it| (it.binding, it.stride.into())).collect();
        let by_instance = bindings.filter(|it| it.input_rate == vk::VertexInputRate::INSTANCE);
        self.divisors = by_instance.map(|it| (it.binding, shared_by(it.divisor))).collect();
        let attribute = |it: &vk::VertexInputAttributeDescription2EXT<'_>| vk::VertexInputAttributeDescription {
            location: it.location,
            binding: it.binding,
            format: it.format,
            offset: it.offset,
        };
        self.attributes = call.array(3, 4).iter().map(attribute).collect();
    }

    /// Carries out a command if it sets dynamic state.
    pub unsafe fn set(&mut self, call: &Call) {
        let (number, is_on) = (call.number(1) as i32, call.number(1) != 0);
        let faces = self.stencil.iter_mut().zip([1, 2]).filter(|(_, bit)| number & bit != 0).map(|(face, _)| face);
        match call.name().strip_prefix("CmdSet").unwrap_or_default() {
            "Viewport" if number == 0 => self.viewport = *call.get(3),
            "ViewportWithCount" => self.viewport = *call.get(2),
            "Scissor" if number == 0 => self.scissor = *call.get(3),
            "ScissorWithCount" => self.scissor = *call.get(2),
            "VertexInput" => self.set_vertex_input(call),
            "LineWidth" => self.line_width = call.floats[0],
            "DepthBias" => self.depth_bias = call.floats,
            "DepthBounds" => self.depth_bounds = [call.floats[0], call.floats[1]],
            "BlendConstants" => self.blend_constants = *call.get(1),
            "StencilCompareMask" => faces.for_each(|face| face.compare_mask = call.number(2)),
            "StencilWriteMask" => faces.for_each(|face| face.write_mask = call.number(2)),
            "StencilReference" => faces.for_each(|face| face.reference = call.number(2)),
            "StencilOp" => faces.for_each(|face| {
                [face.fail_op, face.pass_op, face.depth_fail_op] =
                    [2, 3, 4].map(|it| vk::StencilOp::from_raw(call.number(it) as i32));
                face.compare_op = vk::CompareOp::from_raw(call.number(5) as i32);
            }),
            "CullMode" => self.cull_mode = vk::CullModeFlags::from_raw(call.number(1)),
            "FrontFace" => self.front_face = vk::FrontFace::from_raw(number),
            "PrimitiveTopology" => self.topology = vk::PrimitiveTopology::from_raw(number),
            "DepthCompareOp" => self.depth_comparison = vk::CompareOp::from_raw(number),
            "DepthTestEnable" => self.tests_depth = is_on,
            "DepthWriteEnable" => self.writes_depth = is_on,
            "DepthBoundsTestEnable" => self.tests_bounds = is_on,
            "StencilTestEnable" => self.tests_stencil = is_on,
            "RasterizerDiscardEnable" => self.discards = is_on,
            "DepthBiasEnable" => self.biases_depth = is_on,
            "PrimitiveRestartEnable" => self.restarts = is_on,
            _ => {}
        }
    }

    /// Takes one part of the state from what commands have set.
    pub fn take(&mut self, kind: Dynamic, set: &DrawState) -> Result<(), Refusal> {
        let faces = self.stencil.iter_mut().zip(set.stencil);
        match kind {
            Dynamic::VIEWPORT | Dynamic::VIEWPORT_WITH_COUNT => self.viewport = set.viewport,
            Dynamic::SCISSOR | Dynamic::SCISSOR_WITH_COUNT => self.scissor = set.scissor,
            Dynamic::LINE_WIDTH => self.line_width = set.line_width,
            Dynamic::DEPTH_BIAS => self.depth_bias = set.depth_bias,
            Dynamic::DEPTH_BOUNDS => self.depth_bounds = set.depth_bounds,
            Dynamic::BLEND_CONSTANTS => self.blend_constants = set.blend_constants,
            Dynamic::STENCIL_COMPARE_MASK => faces.for_each(|(own, set)| own.compare_mask = set.compare_mask),
            Dynamic::STENCIL_WRITE_MASK => faces.for_each(|(own, set)| own.write_mask = set.write_mask),
            Dynamic::STENCIL_REFERENCE => faces.for_each(|(own, set)| own.reference = set.reference),
            Dynamic::STENCIL_OP => faces.for_each(|(own, set)| {
                *own = set.compare_mask(own.compare_mask).write_mask(own.write_mask).reference(own.reference)
            }),
            Dynamic::CULL_MODE => self.cull_mode = set.cull_mode,
            Dynamic::FRONT_FACE => self.front_face = set.front_face,
            Dynamic::PRIMITIVE_TOPOLOGY => self.topology = set.topology,
            Dynamic::DEPTH_COMPARE_OP => self.depth_comparison = set.depth_comparison,
            Dynamic::DEPTH_TEST_ENABLE => self.tests_depth = set.tests_depth,
            Dynamic::DEPTH_WRITE_ENABLE => self.writes_depth = set.writes_depth,
            Dynamic::DEPTH_BOUNDS_TEST_ENABLE => self.tests_bounds = set.tests_bounds,
            Dynamic::STENCIL_TEST_ENABLE => self.tests_stencil = set.tests_stencil,
            Dynamic::RASTERIZER_DISCARD_ENABLE => self.discards = set.discards,
            Dynamic::DEPTH_BIAS_ENABLE => self.biases_depth = set.biases_depth,
            Dynamic::PRIMITIVE_RESTART_ENABLE => self.restarts = set.restarts,
            Dynamic::VERTEX_INPUT_BINDING_STRIDE => self.strides.clone_from(&set.strides),
            Dynamic::VERTEX_INPUT_EXT => {
                self.strides.clone_from(&set.strides);
                self.divisors.clone_from(&set.divisors);
                self.attributes.clone_from(&set.attributes);
            }
            _ => return Err(format!("the dynamic state {kind:?}")),
        }
        Ok(())
    }

    pub fn fragment_operations(&self, formats: &AttachmentFormats) -> Result<FragmentOperations, Refusal> {
        let format = |format, aspect| {
            (format != vk::Format::UNDEFINED)
                .then(|| Ok::<_, Refusal>(TexelLayout::new(format, aspect)?.format))
                .transpose()
        };
        let colour = |(&own, state): (&vk::Format, &vk::PipelineColorBlendAttachmentState)| {
            let blend = |factors: [vk::BlendFactor; 2], operation: vk::BlendOp| {
                let [source, destination] = factors.map(|factor| factor.as_raw() as u32);
                Blend { source, destination, operation: operation.as_raw() as u32 }
            };
            let of_colours = blend([state.src_color_blend_factor, state.dst_color_blend_factor], state.color_blend_op);
            let of_alpha = blend([state.src_alpha_blend_factor, state.dst_alpha_blend_factor], state.alpha_blend_op);
            let blend = (state.blend_enable == vk::TRUE).then_some([of_colours, of_alpha]);
            let write_mask = state.color_write_mask.as_raw() as u8;
            Ok(format(own, vk::ImageAspectFlags::COLOR)?.map(|format| ColourOutput { format, write_mask, blend }))
        };
        let face = |face: vk::StencilOpState| StencilTest {
            comparison: face.compare_op.as_raw() as u8,
            compare_mask: face.compare_mask as u8,
            write_mask: face.write_mask as u8,
            on_fail: face.fail_op.as_raw() as u8,
            on_depth_fail: face.depth_fail_op.as_raw() as u8,
            on_pass: face.pass_op.as_raw() as u8,
        };
        let (depth, comparison) =
            (format(formats.depth, vk::ImageAspectFlags::DEPTH)?, self.depth_comparison.as_raw() as u8);
        Ok(FragmentOperations {
            depth: depth.filter(|_| self.tests_depth).map(|format| DepthTest {
                format,
                comparison,
                writes: self.writes_depth,
            }),
            tests_bounds: self.tests_bounds && depth.is_some(),
            stencil: (self.tests_stencil && formats.stencil != vk::Format::UNDEFINED).then(|| self.stencil.map(face)),
            colours: formats.colours.iter().zip(&self.blends).map(colour).collect::<Result<_, Refusal>>()?,
        })
    }
}
