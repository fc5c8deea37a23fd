//! Reads special registers, such as `threadIdx.x` or the clock.

use super::Worker;
use super::inner_loop::RunningGroup;
use crate::storage::Registers;
use warpstep_gpu_interface::{Mask, WARP_SIZE};
use warpstep_ir::{Reg, SpecialRegister, outcome};

/// The lanes that read a special register, and the moment at which they do.
#[derive(Clone, Copy)]
pub struct SpecialReader<'a> {
    pub group: &'a RunningGroup<'a>,
    pub cluster_rank: u32,
    /// The local address of the running function's frame.
    pub frame: u32,
    pub mask: Mask,
    pub clock: u64,
    /// The nanoseconds that the warp has slept, which pass for it alone.
    pub slept: u64,
}

impl SpecialReader<'_> {
    #[inline(always)]
    pub fn read(self, special: SpecialRegister, to: Reg, registers: &mut Registers<'_>, worker: &Worker) {
        let group = self.group;
        let kernel = group.kernel;
        let launch = &kernel.launch;
        let uniform: u64 = match special {
            SpecialRegister::Thread(axis) => {
                return registers.set_row(to, &worker.thread_indexes[group.index as usize][axis].0, self.mask);
            }
            SpecialRegister::Lane => return registers.set_row(to, &std::array::from_fn(|lane| lane as u32), self.mask),
            SpecialRegister::LaneMask(wanted) => {
                let mask_of = |lane: usize| {
                    let parts =
                        [(outcome::LESS, (1 << lane) - 1), (outcome::EQUAL, 1 << lane), (outcome::GREATER, !1 << lane)];
                    parts.iter().filter(|(outcome, _)| wanted & outcome != 0).fold(0u32, |all, (_, part)| all | part)
                };
                return registers.set_row(to, &std::array::from_fn(mask_of), self.mask);
            }
            SpecialRegister::BlockExtent(axis) => launch.block.0[axis].into(),
            SpecialRegister::Block(axis) => group.block.index.0[axis].into(),
            SpecialRegister::GridExtent(axis) => launch.grid.0[axis].into(),
            SpecialRegister::Active => self.mask.into(),
            SpecialRegister::Warp => group.warp.slot.into(),
            SpecialRegister::WarpgroupBarrier => super::block::warpgroup_barrier(group.index),
            SpecialRegister::Sm => group.warp.sm.into(),
            SpecialRegister::LaunchNumber => launch.number + 1,
            // About the nanoseconds that an instruction takes here, so a loop that waits for a time takes about that time.
            SpecialRegister::Clock => self.clock * 16 + self.slept,
            SpecialRegister::DynamicSharedSize => kernel.dynamic_shared.into(),
            SpecialRegister::TotalSharedSize => kernel.shared_end() - kernel.program.shared_gaps,
            SpecialRegister::Cluster(axis) => (group.block.index.0[axis] / kernel.cluster_extent().0[axis]).into(),
            SpecialRegister::ClusterCount(axis) => kernel.clusters().0[axis].into(),
            SpecialRegister::BlockInCluster(axis) => {
                (group.block.index.0[axis] % kernel.cluster_extent().0[axis]).into()
            }
            SpecialRegister::ClusterExtent(axis) => kernel.cluster_extent().0[axis].into(),
            SpecialRegister::ClusterRank => self.cluster_rank.into(),
            SpecialRegister::ClusterSize => kernel.cluster_size() as u64,
            SpecialRegister::IsExplicitCluster => kernel.cluster.is_some().into(),
            SpecialRegister::GridWorkspace(position) => kernel.workspace >> position,
            SpecialRegister::StackEnd => group.frame.end.stack.into(),
            SpecialRegister::Frame(offset) => self.frame.wrapping_add(offset).into(),
        };
        match to {
            Reg::Wide(_) => registers.set_row(to, &[uniform; WARP_SIZE], self.mask),
            _ => registers.set_row(to, &[uniform as u32; WARP_SIZE], self.mask),
        }
    }
}
