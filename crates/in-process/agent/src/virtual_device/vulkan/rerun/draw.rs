//! Runs one draw: shades its vertices, rasterises its primitives, and shades their fragments.

use super::super::capture::work::{Attachments, Draw, Surface};
use super::super::raster::assembly::assemble;
use super::super::raster::{Launches, Rasteriser};
use super::Run;
use crate::process::CudaResult;
use std::ops::RangeInclusive;
use warpstep_agent_protocol::vulkan::{
    DrawArguments, FragmentLaunch, FragmentResult, FrameEvent, LOCATIONS, Quad, TEXEL_BYTES, THREADS, Target,
    VertexPosition,
};
use warpstep_agent_protocol::{AgentRequest, CudaError};

/// One instance may have this many vertices or indices.
const MAX_VERTICES: u32 = 1 << 26;
/// Instances are shaded in batches of about this many vertices, and fragments in batches of about this many quads.
const VERTEX_BATCH: u32 = 1 << 18;
const QUAD_BATCH: usize = 1 << 21;

/// The vertices of one instance.
struct Vertices {
    /// Each `gl_VertexIndex` that occurs, in ascending order. A thread shades each of these once.
    indices: Vec<u32>,
    /// The strips or lists between restarts, as positions in `indices`.
    runs: Vec<Vec<u32>>,
}

fn grid_for(threads: u32) -> [u32; 3] {
    [threads.div_ceil(THREADS), 1, 1]
}

/// Returns `None` if the draw reads past its index buffer.
unsafe fn vertices_of(draw: &Draw, [count, _, first, base, _]: [u32; 5]) -> Option<Vertices> {
    let Some((buffer, size)) = &draw.indices else {
        return Some(Vertices {
            indices: (0..count).map(|it| first.wrapping_add(it)).collect(),
            runs: vec![(0..count).collect()],
        });
    };
    let bytes = buffer.get().get(first as usize * size..)?.get(..count as usize * size)?;
    let given: Vec<_> =
        bytes.chunks(*size).map(|index| index.iter().rfold(0, |all, &byte| all << 8 | u32::from(byte))).collect();
    let runs = given.split(|&index| draw.state.restarts && index == u32::MAX >> (32 - 8 * size));
    let mut indices: Vec<_> = runs.clone().flatten().map(|index| index.wrapping_add(base)).collect();
    indices.sort_unstable();
    indices.dedup();
    let position = |index: &u32| indices.partition_point(|&other| other < index.wrapping_add(base)) as u32;
    Some(Vertices { runs: runs.map(|run| run.iter().map(position).collect()).collect(), indices })
}

impl Run<'_, '_> {
    fn target(&self, surface: &Option<Surface>) -> Target {
        let level = surface.as_ref().map(|surface| self.residents.level(surface)).unwrap_or_default();
        Target { address: level.address, pitch: u64::from(level.extent[0]) * TEXEL_BYTES }
    }

    fn fixed_arguments(&self, draw: &Draw, attachments: &Attachments) -> DrawArguments {
        let (state, view) = (&draw.state, draw.state.viewport);
        let [near, far] = if state.clamps_depth { [view.min_depth, view.max_depth] } else { [0.0, 1.0] };
        DrawArguments {
            colours: std::array::from_fn(|index| self.target(attachments.colours.get(index).unwrap_or(&None))),
            depth: self.target(&attachments.depth),
            stencil: self.target(&attachments.stencil),
            blend_constants: state.blend_constants,
            depth_range: [near.min(far), near.max(far)],
            depth_bounds: state.depth_bounds,
            stencil_references: state.stencil.map(|face| face.reference & 0xFF),
            ..DrawArguments::default()
        }
    }

    /// Uploads the elements that a batch uses, as far as their buffers have them. A thread that needs more faults.
    unsafe fn load_attributes(
        &mut self,
        draw: &Draw,
        vertices: RangeInclusive<u32>,
        instances: RangeInclusive<u32>,
        arguments: &mut DrawArguments,
    ) -> CudaResult {
        for (attribute, (buffer, layout)) in draw.state.attributes.iter().zip(&draw.attributes) {
            let divisor = draw.state.divisors.get(&attribute.binding).copied();
            let of_instance = |instance: &u32, divisor| arguments.base_instance.saturating_add(instance / divisor);
            let elements = divisor
                .map_or(vertices.clone(), |it| of_instance(instances.start(), it)..=of_instance(instances.end(), it));
            let stride = draw.state.strides.get(&attribute.binding).copied().unwrap_or(0);
            let read = |element: u32| match buffer {
                Some(buffer) => {
                    let bytes =
                        buffer.get().get((u64::from(element) * stride + u64::from(attribute.offset)) as usize..)?;
                    Some(layout.texel(bytes.get(..layout.bytes)?))
                }
                None => Some(layout.texel(&[0; 16])),
            };
            let texels: Vec<_> = elements.clone().take(MAX_VERTICES as usize).map_while(read).collect();
            let location = attribute.location as usize;
            arguments.attributes[location] =
                self.temporary_with(&texels)?.wrapping_sub(u64::from(*elements.start()) * TEXEL_BYTES);
            arguments.divisors[location] = divisor.unwrap_or(0);
        }
        Ok(())
    }

    fn shade_fragments(
        &mut self,
        draw: &Draw,
        descriptors: &[[u64; 2]],
        mut arguments: DrawArguments,
        launches: &mut Launches,
    ) -> CudaResult {
        let ((triangles, all), start) = (launches.take(), self.temporaries.len());
        arguments.triangles = self.temporary_with(&triangles)?;
        for quads in all {
            arguments.threads = 4 * quads.len() as u32;
            arguments.quads = self.temporary_with(&quads)?;
            arguments.results = self.zeroed_temporary(arguments.threads as usize * size_of::<FragmentResult>())?;
            let bounds = [|it: &Quad| it.x, |it: &Quad| it.y].map(|at| {
                quads.iter().map(at).fold([u32::MAX, 0], |[first, last], at| [first.min(at), last.max(at + 1)])
            });
            let DrawArguments { triangles, results, varyings, vertices, .. } = arguments;
            self.tell(FrameEvent::Fragments(FragmentLaunch {
                quads: arguments.quads,
                count: quads.len() as u32,
                triangles,
                results,
                varyings,
                vertices,
                bounds,
            }));
            let result = self.launch(&draw.fragment, descriptors, grid_for(arguments.threads), &arguments);
            self.tell(FrameEvent::Ran);
            result?;
            self.free_temporaries(start + 1);
        }
        self.free_temporaries(start);
        Ok(())
    }

    fn refuse(&mut self, what: String) -> CudaError {
        self.state.show_once(AgentRequest::Unsupported, format!("the virtual GPU does not run a draw {what}"));
        CudaError::NotSupported
    }

    pub(super) unsafe fn draw(
        &mut self,
        draw: &Draw,
        attachments: &Attachments,
        launches: &mut Launches,
    ) -> CudaResult {
        let descriptors = [self.descriptors(&draw.vertex)?, self.descriptors(&draw.fragment)?];
        // An earlier draw may have left quads behind when it failed.
        launches.take();
        for (counts, draw_index) in draw.counts.each().into_iter().zip(0..) {
            if counts[0] > MAX_VERTICES {
                return Err(self.refuse(format!("of more than {MAX_VERTICES} vertices")));
            }
            let vertices = vertices_of(draw, counts)
                .ok_or_else(|| self.refuse("that reads past the end of its index buffer".into()))?;
            let Some((&lowest, &highest)) = vertices.indices.first().zip(vertices.indices.last()) else { continue };
            let [base_vertex, base_instance] =
                if draw.indices.is_some() { [counts[3], counts[4]] } else { [counts[2], counts[3]] };
            let vertices_per_instance = vertices.indices.len() as u32;
            let mut arguments = DrawArguments {
                vertices_per_instance,
                base_vertex,
                base_instance,
                draw_index,
                ..self.fixed_arguments(draw, attachments)
            };
            let batch = (VERTEX_BATCH / vertices_per_instance).max(1);
            for first in (0..counts[1]).step_by(batch as usize) {
                let (instances, start) = (batch.min(counts[1] - first), self.temporaries.len());
                arguments.earlier_instances = first;
                arguments.vertices = instances * vertices_per_instance;
                self.load_attributes(draw, lowest..=highest, first..=first + (instances - 1), &mut arguments)?;
                self.draw_batch(draw, attachments, &descriptors, &vertices, arguments, launches)?;
                self.free_temporaries(start);
            }
        }
        Ok(())
    }

    fn draw_batch(
        &mut self,
        draw: &Draw,
        attachments: &Attachments,
        descriptors: &[Vec<[u64; 2]>; 2],
        vertices: &Vertices,
        mut arguments: DrawArguments,
        launches: &mut Launches,
    ) -> CudaResult {
        let (state, count) = (&draw.state, arguments.vertices as usize);
        arguments.threads = arguments.vertices;
        arguments.indices = self.temporary_with(&vertices.indices)?;
        arguments.positions = self.zeroed_temporary(count * size_of::<VertexPosition>())?;
        arguments.varyings = self.temporary(count * LOCATIONS * TEXEL_BYTES as usize)?;
        self.launch(&draw.vertex, &descriptors[0], grid_for(arguments.threads), &arguments)?;
        if state.discards {
            return Ok(());
        }
        let positions = self.download::<VertexPosition>(arguments.positions, count)?;
        let depth_format = attachments.depth.as_ref().map(|depth| depth.layout.format);
        for first in (0..arguments.vertices).step_by(vertices.indices.len()) {
            let primitives = vertices.runs.iter().flat_map(|run| assemble(state.topology, state.provokes_last, run));
            for (mut primitive, number) in primitives.zip(0..) {
                primitive.vertices = primitive.vertices.map(|vertex| first + vertex);
                Rasteriser { state, depth_format, launches }.draw(primitive, number, &positions);
                if launches.quad_count > QUAD_BATCH {
                    self.shade_fragments(draw, &descriptors[1], arguments, launches)?;
                }
            }
        }
        self.shade_fragments(draw, &descriptors[1], arguments, launches)
    }
}
