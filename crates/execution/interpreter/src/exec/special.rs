//! Reads special registers, such as `threadIdx.x` or the clock.

use super::Worker;
use super::inner_loop::RunningGroup;
use crate::storage::Registers;
use warpstep_gpu_interface::{Mask, WARP_SIZE};
use warpstep_ir::{Reg, Special, outcome};

/// The lanes that read a special register, and the moment at which they do.
#[derive(Clone, Copy)]
pub struct SpecialReader<'a> {
    pub group: &'a RunningGroup<'a>,
    pub cluster_rank: u32,
    /// The local address of the running function's frame.
    pub frame: u32,
    pub mask: Mask,
    pub clock: u64,
}

impl SpecialReader<'_> {
    #[inline(always)]
    pub fn read(self, special: Special, to: Reg, registers: &mut Registers<'_>, worker: &Worker) {
        let group = self.group;
        let kernel = group.kernel;
        let launch = &kernel.launch;
        let uniform: u64 = match special {
            Special::Thread(axis) => {
                return registers.set_row(to, &worker.thread_indexes[group.index as usize][axis], self.mask);
            }
            Special::Lane => return registers.set_row(to, &std::array::from_fn(|lane| lane as u32), self.mask),
            Special::LaneMask(wanted) => {
                let mask_of = |lane: usize| {
                    let parts =
                        [(outcome::LESS, (1 << lane) - 1), (outcome::EQUAL, 1 << lane), (outcome::GREATER, !1 << lane)];
                    parts.iter().filter(|(outcome, _)| wanted & outcome != 0).fold(0u32, |all, (_, part)| all | part)
                };
                return registers.set_row(to, &std::array::from_fn(mask_of), self.mask);
            }
            Special::BlockExtent(axis) => launch.block.0[axis].into(),
            Special::Block(axis) => group.block.index.0[axis].into(),
            Special::GridExtent(axis) => launch.grid.0[axis].into(),
            Special::Active => self.mask.into(),
            Special::Warp => group.warp.slot.into(),
            Special::Sm => group.warp.sm.into(),
            Special::LaunchNumber => launch.number + 1,
            // About the nanoseconds that an instruction takes here, so a loop that waits for a time takes about that time.
            Special::Clock => self.clock * 16,
            Special::DynamicSharedSize => kernel.dynamic_shared.into(),
            Special::TotalSharedSize => kernel.shared_end() - kernel.program.shared_gaps,
            Special::Cluster(axis) => (group.block.index.0[axis] / kernel.cluster_extent().0[axis]).into(),
            Special::ClusterCount(axis) => kernel.clusters().0[axis].into(),
            Special::BlockInCluster(axis) => (group.block.index.0[axis] % kernel.cluster_extent().0[axis]).into(),
            Special::ClusterExtent(axis) => kernel.cluster_extent().0[axis].into(),
            Special::ClusterRank => self.cluster_rank.into(),
            Special::ClusterSize => kernel.cluster_size() as u64,
            Special::IsExplicitCluster => kernel.cluster.is_some().into(),
            Special::Workspace(position) => kernel.workspace >> position,
            Special::Frame(offset) => self.frame.wrapping_add(offset).into(),
        };
        match to {
            Reg::Wide(_) => registers.set_row(to, &[uniform; WARP_SIZE], self.mask),
            _ => registers.set_row(to, &[uniform as u32; WARP_SIZE], self.mask),
        }
    }
}
