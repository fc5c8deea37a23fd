//! Relates the threads of a shader to its invocations, vertices and pixels.

use super::GpuView;
use crate::error::{Result, refuse};
use warpstep_gpu_interface::{Lane, lanes};
use warpstep_protocol::ShaderPlace;
use warpstep_symbols::Invocation;

impl GpuView<'_> {
    pub fn invocation(self, lane: Lane) -> Option<Invocation> {
        let gpu = self.gpu().ok()?;
        self.code.symbols(gpu.launch(lane.warp)?.entry)?.shader_stage()?.invocation(gpu, lane)
    }

    /// Finds a live thread at a place. Of several, it takes one that is no helper, or one in the instance of `base`.
    pub(super) fn lane_at(self, place: ShaderPlace, base: Lane) -> Result<Lane> {
        let Some(own) = self.invocation(base) else {
            return refuse("The thread in focus is not a shader's. Use `cuda block B thread T`.");
        };
        let is_second_choice = |lane: Lane| match (place, self.invocation(lane)?) {
            (ShaderPlace::Invocation(wanted), Invocation::Compute(id)) if id == wanted => Some(false),
            (ShaderPlace::Pixel(wanted), Invocation::Pixel { x, y, is_helper, .. }) if [x, y] == wanted => {
                Some(is_helper)
            }
            (ShaderPlace::Vertex(wanted), Invocation::Vertex { index, instance }) if index as u32 == wanted => {
                Some(!matches!(own, Invocation::Vertex { instance: own, .. } if own == instance))
            }
            _ => None,
        };
        let warps = self.gpu()?.warps();
        let live = warps.iter().flat_map(|warp| {
            warp.groups.iter().flat_map(move |group| lanes(group.lanes).map(move |index| warp.id.lane(index)))
        });
        let found =
            live.filter_map(|lane| Some((is_second_choice(lane)?, lane))).min_by_key(|&(is_second, _)| is_second);
        let variable = match place {
            ShaderPlace::Invocation(_) => "gl_GlobalInvocationID",
            ShaderPlace::Vertex(_) => "gl_VertexIndex",
            ShaderPlace::Pixel(_) => "gl_FragCoord",
        };
        match found {
            Some((_, lane)) => Ok(lane),
            None => refuse(format!(
                "That is not running beside {own}. To stop in it, set a breakpoint with a condition on {variable}."
            )),
        }
    }
}
