//! A stopped GPU for unit tests. It has one launch, whose warps a test may rearrange.

use super::{GpuState, GpuView};
use crate::code::DeviceCode;
use warpstep_gpu_interface::*;

/// Every thread is at this instruction at first.
pub const ENTRY: Pc = Pc(0x1000);
/// The addresses below this one can be read.
pub const MEMORY_END: u64 = 100;

pub struct FakeGpu {
    launches: [ActiveLaunch; 1],
    pub warps: Vec<ResidentWarp>,
}

/// The warps occupy the slots of one SM in order.
pub fn warp_id(slot: u32) -> WarpId {
    WarpId { device: 0, sm: 0, slot }
}

/// Returns an index of which only x is given.
pub fn x(index: u32) -> [Option<u32>; 3] {
    [Some(index), None, None]
}

impl FakeGpu {
    /// The grid has 100 blocks, of which the first are resident. The block size is a multiple of 32.
    pub fn new(resident_blocks: u32, block_size: u32) -> FakeGpu {
        let warps_per_block = block_size / 32;
        let warp = |slot| ResidentWarp {
            id: warp_id(slot),
            launch: 0,
            block: Dim3([slot / warps_per_block, 0, 0]),
            first_thread: slot % warps_per_block * 32,
            launched: !0,
            groups: vec![LaneGroup { lanes: !0, pc: ENTRY, waits_for: None }],
        };
        let grid = Dim3([100, 1, 1]);
        let block = Dim3([block_size, 1, 1]);
        FakeGpu {
            launches: [ActiveLaunch { number: 0, grid_id: 1, device: 0, entry: ENTRY, grid, block, cluster: None }],
            warps: (0..resident_blocks * warps_per_block).map(warp).collect(),
        }
    }

    fn warp(&self, id: WarpId) -> Option<&ResidentWarp> {
        self.warps.iter().find(|warp| warp.id == id)
    }
}

impl Inspect for FakeGpu {
    fn devices(&self) -> Vec<DeviceInfo> {
        Vec::new()
    }

    fn launches(&self) -> &[ActiveLaunch] {
        &self.launches
    }

    fn launch(&self, warp: WarpId) -> Option<&ActiveLaunch> {
        self.warp(warp).map(|_| &self.launches[0])
    }

    fn warps(&self) -> Vec<ResidentWarp> {
        self.warps.clone()
    }

    fn coordinates(&self, lane: Lane) -> Option<ThreadCoordinates> {
        let warp = self.warp(lane.warp)?;
        Some(ThreadCoordinates { block: warp.block, thread: Dim3([warp.first_thread + lane.index, 0, 0]) })
    }

    fn pc(&self, lane: Lane) -> Option<Pc> {
        self.warp(lane.warp)?.groups.iter().find(|group| lane.is_in(group.lanes)).map(|group| group.pc)
    }

    fn call_stack(&self, lane: Lane) -> Vec<Pc> {
        self.pc(lane).into_iter().collect()
    }

    fn register_names(&self, _: Activation) -> Vec<String> {
        Vec::new()
    }

    fn register(&self, _: Activation, name: &str) -> Result<u64, Unavailable> {
        Err(Unavailable::Unknown(name.into()))
    }

    fn address_of(&self, _: Activation, symbol: &str) -> Result<u64, Unavailable> {
        Err(Unavailable::Unknown(symbol.into()))
    }

    fn to_generic(&self, _: Lane, _: Space, address: u64) -> u64 {
        address
    }

    fn read(&self, _: Lane, address: u64, bytes: &mut [u8]) -> Result<(), Unavailable> {
        if address + bytes.len() as u64 <= MEMORY_END { Ok(()) } else { Err(Unavailable::Memory(address)) }
    }
}

impl Gpu for FakeGpu {
    fn set_breakpoints(&mut self, _: &[Pc]) {}

    fn resume(&mut self) -> GpuEvent {
        GpuEvent::Interrupted
    }

    fn step(&mut self, _: Lane, _: StepGoal<'_>) -> GpuEvent {
        GpuEvent::Interrupted
    }

    fn set_register(&mut self, _: Activation, name: &str, _: u64) -> Result<(), Unavailable> {
        Err(Unavailable::Unknown(name.into()))
    }

    fn write(&mut self, _: Lane, address: u64, _: &[u8]) -> Result<(), Unavailable> {
        Err(Unavailable::Memory(address))
    }
}

/// Owns what a [`GpuView`] borrows. The program has no symbols.
pub struct GpuFixture {
    pub state: GpuState,
    code: DeviceCode,
}

impl GpuFixture {
    pub fn new(gpu: FakeGpu) -> GpuFixture {
        GpuFixture {
            state: GpuState { connection: Some(Box::new(gpu)), ..GpuState::default() },
            code: DeviceCode::new("".into(), GpuKind::Virtual),
        }
    }

    pub fn view(&self) -> GpuView<'_> {
        GpuView { state: &self.state, code: &self.code, is_past: false }
    }
}
