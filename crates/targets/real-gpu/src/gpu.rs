//! A stopped real GPU as the debugger sees it, whether its state comes from the driver or from a core dump.

use crate::transport::HostStack;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use warpstep_cubin::{Cubin, INSTRUCTION_SIZE, InstructionKind, MachineRegister, RegisterBank};
use warpstep_gpu_interface::*;

/// A memory space whose window of generic addresses is not known gets a synthetic one here, far from any real address.
const SYNTHETIC_BASE: u64 = 0x7F << 56;
const SYNTHETIC_SPACES: [Space; 3] = [Space::Parameter, Space::Shared, Space::Local];
const ASSERT_EXCEPTION: u32 = 12;

/// Reads on demand the state that is too large to fetch for every thread.
pub trait StateSource {
    /// Reads a register of one lane. `peers` are the lanes at the same instruction, which are likely to be read next.
    fn register(&self, lane: Lane, peers: Mask, register: MachineRegister) -> Option<u32>;
    /// Returns the lane's return addresses, innermost first.
    fn return_addresses(&self, lane: Lane) -> Vec<u64>;
    /// Whether the lane is inside a function of the driver, such as `printf`. Its PC is then the return address.
    fn is_in_driver(&self, lane: Lane) -> bool;
    fn read(&self, lane: Lane, space: Space, address: u64, size: usize) -> Option<Vec<u8>>;
    /// Returns where shared or local memory begins among generic addresses.
    fn window(&self, launch: &ActiveLaunch, space: Space) -> Option<u64>;
    /// Returns how many uniform registers a warp has.
    fn uniform_registers(&self, device: u32) -> u32;
    fn process(&self) -> Option<GpuProcess> {
        None
    }
    fn launched_from(&self, _launch: u64) -> Option<&HostStack> {
        None
    }
}

#[derive(Clone, Default)]
pub struct WarpState {
    pub grid_id: u64,
    pub block: Dim3,
    /// The index of any one of the warp's threads.
    pub thread: Dim3,
    pub valid: Mask,
    pub active: Mask,
    pub pcs: [u64; WARP_SIZE],
    /// The warp has hit a breakpoint or a trap, and has not just been halted near one.
    pub is_broken: bool,
    /// A step has taken the warp through the barrier just before its PC, so it no longer waits there.
    pub is_released: bool,
}

impl WarpState {
    pub fn active_pc(&self) -> Option<Pc> {
        self.pcs.get(self.active.trailing_zeros() as usize).map(|&pc| Pc(pc))
    }

    pub fn lanes_at(&self, pc: u64) -> Mask {
        lanes(self.valid).filter(|&index| self.pcs[index] == pc).fold(0, |mask, index| mask | 1 << index)
    }

    pub fn is_in_block_of(&self, other: &WarpState) -> bool {
        (self.grid_id, self.block) == (other.grid_id, other.block)
    }
}

pub struct RealGpu<S> {
    pub source: S,
    pub devices: Vec<DeviceInfo>,
    pub launches: Vec<ActiveLaunch>,
    pub warps: FxHashMap<WarpId, WarpState>,
    /// The loaded modules, each with its device.
    pub cubins: Vec<(u32, Arc<Cubin>)>,
    /// The call stacks that have been read since the GPU last ran.
    pub stacks: RefCell<FxHashMap<Lane, Rc<[Pc]>>>,
}

/// A `CUDBGException_t`. It has no lanes if the warp that raised it has exited.
pub struct DeviceException {
    pub code: u32,
    pub lanes: Option<(WarpId, Mask)>,
    pub instruction: Option<Pc>,
}

impl DeviceException {
    pub fn into_fault(self) -> Fault {
        let name = match self.code {
            2 | 9 | 35 => "stack overflow",
            4 | 25..=28 => "illegal instruction",
            5 | 17 => "address out of range",
            6 => "misaligned address",
            7 => "access that this address space does not allow",
            8 | 23 | 24 => "invalid target",
            10 | 14 | 30 => "illegal address",
            18 | 34 => "access to a block that is not present",
            19 => "overwritten stack canary",
            20 | 21 => "misuse of tensor memory",
            22 => "call that needs a newer driver",
            29 => "invalid constant address",
            code => &format!("device exception {code}"),
        };
        let cause = match self.code {
            ASSERT_EXCEPTION => FaultCause::Assert { condition: None },
            _ => FaultCause::Exception {
                name: name.into(),
                instruction: self.instruction,
                lanes: self.lanes.map_or(0, |(_, lanes)| lanes),
            },
        };
        Fault { lane: self.lanes.map(|(warp, lanes)| warp.first_of(lanes)), cause }
    }
}

/// Returns the memory space that a generic address stands for, and the address within that space.
pub fn split_address(address: u64) -> (Space, u64) {
    let synthetic =
        address.checked_sub(SYNTHETIC_BASE).and_then(|offset| SYNTHETIC_SPACES.get((offset >> 32) as usize));
    synthetic.map_or((Space::Generic, address), |&space| (space, u64::from(address as u32)))
}

impl<S: StateSource> RealGpu<S> {
    pub fn new(source: S, devices: Vec<DeviceInfo>) -> RealGpu<S> {
        RealGpu {
            source,
            devices,
            launches: Vec::new(),
            warps: FxHashMap::default(),
            cubins: Vec::new(),
            stacks: RefCell::default(),
        }
    }

    /// Returns the module at a PC, the function's index in the module, and the instruction's index in the function.
    pub fn find_code(&self, device: u32, Pc(pc): Pc) -> Option<(&Cubin, usize, u32)> {
        let mut cubins = self.cubins.iter().filter(|(own, _)| *own == device);
        cubins.find_map(|(_, cubin)| cubin.find(pc).map(|(function, index)| (&**cubin, function, index)))
    }

    pub fn control(&self, device: u32, pc: Pc) -> InstructionKind {
        self.find_code(device, pc)
            .map_or(InstructionKind::Plain, |(cubin, function, index)| cubin.instruction_kind(function, index))
    }

    pub fn control_before(&self, device: u32, Pc(pc): Pc) -> InstructionKind {
        self.control(device, Pc(pc.wrapping_sub(INSTRUCTION_SIZE)))
    }

    /// Finds a warp that has trapped. The hardware raises no exception: the warp stops after the trap, as at a
    /// breakpoint.
    pub fn find_trap(&self, has_breakpoint: impl Fn(Pc) -> bool) -> Option<Fault> {
        let has_trapped =
            |id: &WarpId, pc: Pc| !has_breakpoint(pc) && self.control_before(id.device, pc) == InstructionKind::Trap;
        let trapped = self
            .warps
            .iter()
            .filter(|(id, warp)| warp.is_broken && warp.active_pc().is_some_and(|pc| has_trapped(id, pc)));
        let (id, warp) = trapped.min_by_key(|&(&id, _)| self.sort_key(id))?;
        Some(Fault { lane: Some(id.first_of(warp.active)), cause: FaultCause::Trap })
    }

    /// Returns the key that orders warps as users think of them: by launch, block and first thread.
    pub fn sort_key(&self, id: WarpId) -> Option<(u64, u64, u32)> {
        let launch = self.launch(id)?;
        let warp = &self.warps[&id];
        let first_thread = launch.block.position(warp.thread)? as u32 / WARP_SIZE as u32 * WARP_SIZE as u32;
        Some((launch.number, launch.grid.position(warp.block)?, first_thread))
    }
}

impl<S: StateSource> Inspect for RealGpu<S> {
    fn process(&self) -> Option<GpuProcess> {
        self.source.process()
    }

    fn launched_from(&self, launch: u64) -> Vec<(&str, u64)> {
        let stack = self.source.launched_from(launch).map_or(&[][..], |stack| stack);
        stack.iter().map(|(file, address)| (file.as_str(), *address)).collect()
    }

    fn devices(&self) -> Vec<DeviceInfo> {
        self.devices.clone()
    }

    fn launches(&self) -> &[ActiveLaunch] {
        &self.launches
    }

    fn launch(&self, warp: WarpId) -> Option<&ActiveLaunch> {
        let grid_id = self.warps.get(&warp)?.grid_id;
        self.launches.iter().find(|launch| (launch.device, launch.grid_id) == (warp.device, grid_id))
    }

    fn warps(&self) -> Vec<ResidentWarp> {
        let mut sorted: Vec<_> =
            self.warps.iter().filter_map(|(&id, state)| Some((self.sort_key(id)?, id, state))).collect();
        sorted.sort_unstable_by_key(|&(sort_key, ..)| sort_key);
        let mut warps = Vec::new();
        for block in sorted.chunk_by(|a, b| a.2.is_in_block_of(b.2) && a.0.0 == b.0.0) {
            // The PC of a warp that waits at a barrier is just after the barrier.
            let block_pcs: FxHashSet<_> = block.iter().map(|(.., state)| state.active_pc()).collect();
            for &((launch, _, first_thread), id, state) in block {
                let group = |lanes: Mask| {
                    let pc = Pc(state.pcs[lanes.trailing_zeros() as usize]);
                    let may_wait = block_pcs.len() > 1 && !state.is_broken && !state.is_released;
                    let waits_for = match self.control_before(id.device, pc) {
                        InstructionKind::Barrier(Some(number)) if may_wait => Some(WaitReason::Barrier(number)),
                        _ => None,
                    };
                    LaneGroup { lanes, pc, waits_for }
                };
                let mut groups = Vec::new();
                let mut rest = state.valid;
                while let Some(first) = lanes(rest & state.active).chain(lanes(rest)).next() {
                    let candidates = if rest & state.active != 0 { state.active } else { rest };
                    rest &= !groups.push_mut(group(state.lanes_at(state.pcs[first]) & candidates)).lanes;
                }
                let threads = self.launch(id).map_or(0, |launch| launch.block.count() as u32);
                let launched = !Mask::MAX.unbounded_shl(threads - first_thread);
                warps.push(ResidentWarp { id, launch, block: state.block, first_thread, launched, groups });
            }
        }
        warps
    }

    fn coordinates(&self, lane: Lane) -> Option<ThreadCoordinates> {
        let extent = self.launch(lane.warp)?.block;
        let warp = &self.warps[&lane.warp];
        let position = extent.position(warp.thread)? / WARP_SIZE as u64 * WARP_SIZE as u64 + u64::from(lane.index);
        (lane.is_in(Mask::MAX) && position < extent.count())
            .then(|| ThreadCoordinates { block: warp.block, thread: extent.index(position) })
    }

    fn pc(&self, lane: Lane) -> Option<Pc> {
        self.warps.get(&lane.warp).filter(|warp| lane.is_in(warp.valid)).map(|warp| Pc(warp.pcs[lane.index as usize]))
    }

    fn call_stack(&self, lane: Lane) -> Vec<Pc> {
        self.stack(lane).to_vec()
    }

    fn register_names(&self, frame: Activation) -> Vec<String> {
        let Ok((cubin, ..)) = self.instruction_of(frame) else { return Vec::new() };
        let uniform = self.source.uniform_registers(frame.lane.warp.device);
        let counts = [cubin.register_count().unwrap_or(0), 7, uniform, uniform.min(7)];
        let names =
            |(bank, count): (RegisterBank, u32)| (0..count).map(move |number| format!("{}{number}", bank.prefix()));
        RegisterBank::ALL.into_iter().zip(counts).flat_map(names).collect()
    }

    fn register(&self, frame: Activation, name: &str) -> Result<u64, Unavailable> {
        let word = |register_parts: &Vec<_>| {
            register_parts.iter().find_map(|&part| self.load(frame.lane, part).ok()).ok_or(Unavailable::Dead)
        };
        self.register_parts(frame, name)?
            .iter()
            .rev()
            .try_fold(0, |high, register_parts| Ok(high << 32 | u64::from(word(register_parts)?)))
    }

    fn address_of(&self, frame: Activation, symbol: &str) -> Result<u64, Unavailable> {
        if symbol != FRAME_BASE {
            return Err(Unavailable::Unknown(symbol.into()));
        }
        Ok(self.to_generic(frame.lane, Space::Local, self.frame_base(frame)?.into()))
    }

    fn to_generic(&self, lane: Lane, space: Space, address: u64) -> u64 {
        let Some(index) = SYNTHETIC_SPACES.iter().position(|&other| other == space).filter(|_| address >> 32 == 0)
        else {
            return address;
        };
        let window = self
            .launch(lane.warp)
            .filter(|_| space != Space::Parameter)
            .and_then(|launch| self.source.window(launch, space));
        window.unwrap_or(SYNTHETIC_BASE + ((index as u64) << 32)) + address
    }

    fn read(&self, lane: Lane, address: u64, bytes: &mut [u8]) -> Result<(), Unavailable> {
        let (space, offset) = split_address(address);
        bytes.copy_from_slice(&self.source.read(lane, space, offset, bytes.len()).ok_or(Unavailable::Memory(address))?);
        Ok(())
    }
}
