//! Follows what a command buffer has bound, and makes the actions of its draws and dispatches from that.

use super::super::Refusal;
use super::super::formats::TexelLayout;
use super::super::hooks::Call;
use super::super::objects::Objects;
use super::super::objects::descriptors::{DescriptorSet, is_dynamic, written};
use super::super::objects::draw_state::DrawState;
use super::super::objects::pipelines::Stages;
use super::resources::{BoundSet, Resources};
use super::staging::Staging;
use super::work::{Action, Counts, Draw};
use ash::vk::{self, ShaderStageFlags};
use std::collections::BTreeMap;
use warpstep_agent_protocol::vulkan::{LOCATIONS, PUSH_CONSTANT_BYTES, Stage};

const GRAPHICS: usize = vk::PipelineBindPoint::GRAPHICS.as_raw() as usize;
const COMPUTE: usize = vk::PipelineBindPoint::COMPUTE.as_raw() as usize;
const STAGES: [ShaderStageFlags; 3] = [ShaderStageFlags::VERTEX, ShaderStageFlags::FRAGMENT, ShaderStageFlags::COMPUTE];

/// A buffer, with an offset and a size.
type BoundBuffer = (vk::Buffer, u64, u64);

pub struct Bindings {
    /// These two have an entry for each bind point.
    pipelines: [vk::Pipeline; 2],
    sets: [BTreeMap<u32, BoundSet>; 2],
    /// This has an entry for each of [`STAGES`].
    push_constants: [[u8; PUSH_CONSTANT_BYTES as usize]; 3],
    dynamic: DrawState,
    vertex_buffers: BTreeMap<u32, BoundBuffer>,
    indices: (BoundBuffer, vk::IndexType),
}

impl Bindings {
    pub fn new() -> Bindings {
        let (pipelines, sets, dynamic, vertex_buffers, indices) = Default::default();
        Bindings { pipelines, sets, push_constants: [[0; _]; _], dynamic, vertex_buffers, indices }
    }

    /// Carries out a command if it binds or sets something.
    pub unsafe fn follow(&mut self, objects: &Objects, call: &Call) {
        let point = call.number(1) as usize;
        let index_type = |index: usize| vk::IndexType::from_raw(call.number(index) as i32);
        match call.name() {
            "CmdBindPipeline" if point <= COMPUTE => self.pipelines[point] = call.handle(2),
            "CmdBindDescriptorSets" if point <= COMPUTE => {
                let mut given = call.array::<u32>(6, 7).iter().copied();
                for (set, number) in call.array::<vk::DescriptorSet>(4, 5).iter().zip(call.number(3)..) {
                    let set = objects.sets.get(set).cloned().unwrap_or_default();
                    let dynamic = set.layout.values().filter(|it| is_dynamic(it.kind));
                    let offsets =
                        dynamic.flat_map(|it| it.first..it.first + u64::from(it.count)).zip(&mut given).collect();
                    self.sets[point].insert(number, BoundSet { set, offsets });
                }
            }
            "CmdPushDescriptorSet" if point <= COMPUTE => {
                let number = call.number(3);
                let layout =
                    objects.pipeline_layouts.get(&call.handle(2)).and_then(|it| it.get(number as usize).cloned());
                // A push adds to the one before it.
                let descriptors =
                    self.sets[point].get(&number).map(|it| it.set.descriptors.clone()).unwrap_or_default();
                let mut set = DescriptorSet { layout: layout.unwrap_or_default(), descriptors };
                for write in call.array::<vk::WriteDescriptorSet<'_>>(4, 5) {
                    set.fill(write.dst_binding, write.dst_array_element, written(objects, write));
                }
                self.sets[point].insert(number, BoundSet { set: set.into(), offsets: BTreeMap::new() });
            }
            "CmdPushConstants" => {
                let stages =
                    self.push_constants.iter_mut().zip(STAGES).filter(|(_, it)| call.number(2) & it.as_raw() != 0);
                for (bytes, _) in stages {
                    bytes
                        .iter_mut()
                        .skip(call.number(3) as usize)
                        .zip(call.array(4, 5))
                        .for_each(|(to, from)| *to = *from);
                }
            }
            "CmdBindIndexBuffer" => self.indices = ((call.handle(1), call.words[2], vk::WHOLE_SIZE), index_type(3)),
            "CmdBindIndexBuffer2" => self.indices = ((call.handle(1), call.words[2], call.words[3]), index_type(4)),
            name @ ("CmdBindVertexBuffers" | "CmdBindVertexBuffers2") => {
                let optional = |first: usize, index: usize| {
                    name.ends_with('2').then(|| call.array::<u64>(2, first).get(index).copied())?
                };
                for ((index, &buffer), binding) in call.array(2, 3).iter().enumerate().zip(call.number(1)..) {
                    let size = optional(5, index).unwrap_or(vk::WHOLE_SIZE);
                    self.vertex_buffers.insert(binding, (buffer, call.array(2, 4)[index], size));
                    self.dynamic.strides.extend(optional(6, index).map(|stride| (binding, stride)));
                }
            }
            _ => self.dynamic.set(call),
        }
    }

    pub fn pipeline_for(&self, call: &Call) -> vk::Pipeline {
        self.pipelines[if call.name().starts_with("CmdDraw") { GRAPHICS } else { COMPUTE }]
    }

    /// Reads a draw or a dispatch.
    pub unsafe fn action(
        &self,
        objects: &Objects,
        resources: &mut Resources<'_>,
        staging: &mut Staging,
        call: &Call,
    ) -> Result<Action, Refusal> {
        let pipeline = objects.pipelines.get(&self.pipeline_for(call)).ok_or("a pipeline that is not known")?;
        let Stages { shaders, graphics } = pipeline.as_ref().as_ref().map_err(Refusal::clone)?;
        let mut read = |(buffer, offset, size)| resources.host_bytes(staging, buffer, offset, size);
        let mut from = |index: usize| {
            read((call.handle(index), call.words[index + 1], vk::WHOLE_SIZE))?
                .ok_or(Refusal::from("a buffer that is not known"))
        };
        let given = |first: usize| Counts::Given(std::array::from_fn(|index| call.number(first + index)));
        let counts = match call.name() {
            "CmdDraw" | "CmdDrawIndexed" | "CmdDispatch" => given(1),
            "CmdDispatchBase" if (1..4).all(|index| call.number(index) == 0) => given(4),
            "CmdDispatchIndirect" => Counts::Indirect { arguments: from(1)?, draws: 1, stride: 0, count: None },
            "CmdDrawIndirect" | "CmdDrawIndexedIndirect" => {
                Counts::Indirect { arguments: from(1)?, draws: call.number(3), stride: call.number(4), count: None }
            }
            "CmdDrawIndirectCount" | "CmdDrawIndexedIndirectCount" => Counts::Indirect {
                arguments: from(1)?,
                draws: call.number(5),
                stride: call.number(6),
                count: Some(from(3)?),
            },
            name => return Err(format!("the command vk{name}")),
        };
        let Some(graphics) = graphics else {
            return Ok(Action::Dispatch(
                resources.bind_shader(&shaders[0], &self.sets[COMPUTE], &self.push_constants[2])?,
                counts,
            ));
        };
        let mut state = graphics.state.clone();
        graphics.dynamic.iter().try_for_each(|&kind| state.take(kind, &self.dynamic))?;
        if state.topology.as_raw() > vk::PrimitiveTopology::TRIANGLE_FAN.as_raw() {
            return Err(format!("the topology {:?}", state.topology));
        }
        let index_bytes = match self.indices.1 {
            vk::IndexType::UINT16 => 2,
            vk::IndexType::UINT32 => 4,
            _ => 1,
        };
        let indices = match call.name().contains("Indexed") {
            true => Some((read(self.indices.0)?.ok_or("no index buffer")?, index_bytes)),
            false => None,
        };
        let attributes = state.attributes.iter().map(|attribute| {
            if attribute.location as usize >= LOCATIONS {
                return Err(format!("an attribute beyond {LOCATIONS} locations"));
            }
            let buffer = read(self.vertex_buffers.get(&attribute.binding).copied().unwrap_or_default())?;
            Ok((buffer, TexelLayout::new(attribute.format, vk::ImageAspectFlags::COLOR)?))
        });
        let attributes = attributes.collect::<Result<_, _>>()?;
        let vertex = resources.bind_shader(&shaders[0], &self.sets[GRAPHICS], &self.push_constants[0])?;
        let mut fragment = resources.bind_shader(&shaders[1], &self.sets[GRAPHICS], &self.push_constants[1])?;
        fragment.settings.stage = Stage::Fragment(state.fragment_operations(&graphics.formats)?.into());
        Ok(Action::Draw(Draw { vertex, fragment, state, counts, indices, attributes }.into()))
    }
}
