//! Loads shaders, and launches them with their descriptors.

use super::super::capture::work::{Bound, BoundShader, Surface};
use super::super::objects::pipelines::Shader;
use super::Run;
use super::residents::swizzled;
use crate::process::{CudaResult, lock};
use crate::virtual_device::state::LockedState;
use crate::virtual_device::state::launch::LaunchSettings;
use crate::virtual_device::state::registry::{ModuleSource, ModuleSymbol, registry};
use warpstep_agent_protocol::CudaError;
use warpstep_agent_protocol::vulkan::{self, DrawArguments, Handle, ImageView, PipelineSettings, Texel};

/// A shader with one set of settings, on the virtual GPU.
#[derive(Clone, Copy)]
pub struct Variant {
    pub module: u32,
    /// The handle of its kernel, unless the virtual GPU cannot run it and has said so.
    kernel: Option<u64>,
}

pub fn load(state: &mut LockedState<'_>, shader: &Shader, settings: &PipelineSettings) -> Option<u64> {
    let image = vulkan::encode(settings);
    if let Some(known) = lock(&shader.variants).get(&image) {
        return known.kernel;
    }
    let module = registry().add_module(ModuleSource::Images(vec![shader.code.bytes.clone(), image.clone()]));
    let kernel = state.load_module(module, |_| {}).ok().map(|()| state.new_handle());
    registry()
        .kernels
        .extend(kernel.map(|kernel| (kernel, ModuleSymbol { module, name: settings.entry_point.clone() })));
    lock(&shader.variants).insert(image, Variant { module, kernel });
    kernel
}

/// Returns the three border colours as a view gives them.
fn borders(surface: &Surface) -> [Texel; 3] {
    let (format, one) = (surface.layout.format, surface.layout.format.one());
    [[0; 4], [0, 0, 0, one], [one; 4]].map(|colour| swizzled(surface, format.round(colour)))
}

impl Run<'_, '_> {
    /// Returns the two words of each descriptor, and makes the records of images and samplers.
    pub(super) fn descriptors(&mut self, shader: &BoundShader) -> CudaResult<Vec<[u64; 2]>> {
        let all = || shader.descriptors.iter().flat_map(|array| array.iter());
        let colours: Vec<_> = all()
            .filter_map(|it| if let Bound::Image { levels, .. } = it { levels.first().map(borders) } else { None })
            .collect();
        let mut next_borders = if colours.is_empty() { 0 } else { self.temporary_with(&colours)? };
        let (mut table, mut records, mut handles) = (Vec::new(), Vec::new(), Vec::new());
        for bound in all() {
            let mut words = [0; 2];
            match bound {
                Bound::Nothing => {}
                Bound::Buffer { identity, bytes, .. } => {
                    words =
                        [self.residents.address_in_buffer(self.work, *identity, bytes.start), bytes.end - bytes.start]
                }
                Bound::Image { levels, sampler } => {
                    let view = levels.first().map(|first| {
                        let levels = levels.iter().map(|level| self.residents.level(level)).collect();
                        let view = ImageView { format: first.layout.format, levels, borders: next_borders };
                        next_borders += size_of::<[Texel; 3]>() as u64;
                        vulkan::encode(&view)
                    });
                    for (word, record) in [view, sampler.as_ref().map(vulkan::encode)].into_iter().enumerate() {
                        handles.extend(
                            record.as_ref().map(|record| (table.len(), word, records.len() as u64, record.len())),
                        );
                        records.extend(record.into_iter().flatten());
                    }
                }
            }
            table.push(words);
        }
        if !records.is_empty() {
            let start = self.temporary_with(&records)?;
            handles
                .into_iter()
                .for_each(|(index, word, offset, length)| table[index][word] = Handle::new(start + offset, length).0);
        }
        Ok(table)
    }

    /// Runs a shader to its end.
    pub(super) fn launch(
        &mut self,
        bound: &BoundShader,
        descriptors: &[[u64; 2]],
        grid: [u32; 3],
        draw: &DrawArguments,
    ) -> CudaResult {
        if grid.contains(&0) {
            return Ok(());
        }
        let kernel = load(self.state, &bound.shader, &bound.settings).ok_or(CudaError::NotSupported)?;
        let arguments = [&bound.push_constants, bytemuck::bytes_of(draw), bytemuck::cast_slice(descriptors)].concat();
        let work = self
            .state
            .prepare_launch(LaunchSettings::new(kernel, grid, [1; 3], 0), Some(&|_| Ok(arguments.clone())))?;
        self.state.submit(0, work)?;
        let result = self.state.wait_for_device();
        if result == Err(CudaError::NotSupported) {
            lock(&bound.shader.variants)
                .values_mut()
                .filter(|it| it.kernel == Some(kernel))
                .for_each(|it| it.kernel = None);
        }
        result
    }
}
