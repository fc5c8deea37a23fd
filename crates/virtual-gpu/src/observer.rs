//! The hook through which checkers and profilers watch kernels. Events are per warp; without an observer or a
//! debugger, the executor is compiled without them.

use warpstep_gpu::{Dim3, Direction, Launch, Mask, Pc, WARP_SIZE};

/// Some lanes of a warp at an instruction.
#[derive(Debug, Clone, Copy)]
pub struct Site {
    pub block: Dim3,
    /// Within the block.
    pub warp: u32,
    pub lanes: Mask,
    pub pc: Pc,
}

#[derive(Debug, Clone, Copy)]
pub struct AccessEvent<'a> {
    pub direction: Direction,
    /// Generic addresses, by lane.
    pub addresses: &'a [u64; WARP_SIZE],
    pub size: u32,
}

pub trait Observer {
    fn launch_began(&mut self, _launch: &Launch) {}
    fn launch_ended(&mut self) {}
    /// A source instruction is about to run. `site` includes the lanes that its guard turns off.
    fn instruction(&mut self, _site: Site) {}
    /// A load, store or atomic is about to be tried.
    fn access(&mut self, _site: Site, _access: AccessEvent<'_>) {}
    fn barrier_released(&mut self, _block: Dim3, _barrier: u8) {}
}
