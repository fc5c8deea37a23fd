//! The driver's functions that capturing must see, and how their arguments are read.

use crate::api::launch::{ATTRIBUTE_SIZE, CLUSTER, COOPERATIVE};
use crate::driver::Configuration;
use crate::foreign;
use crate::wrap::Arguments;
use warpstep_agent_protocol::MemoryKind;
use warpstep_agent_protocol::capture::Shape;

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Launch,
    LaunchCooperative,
    LaunchExtended,
    LaunchGraph,
    Allocate(MemoryKind),
    AllocatePitched,
    /// The caller gives the address.
    Map(MemoryKind),
    Unmap,
    Free,
    Load,
    LoadFile,
    Unload,
    /// Another handle for the same code.
    Derive,
    AddToLink,
    CompleteLink,
    BeginGraph,
    EndGraph,
    MakeTexture,
    MakeContext,
    DestroyContext,
}

/// One of the driver's functions.
#[derive(Clone, Copy)]
pub struct Function {
    pub call: Call,
    /// Whether it takes a null stream for the thread's own, and not for the legacy default stream.
    is_per_thread: bool,
}

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD_STREAM: u64 = 2;

/// Several names have versions, and twins for the per-thread default stream. The first `cuMemAlloc` and its kin had
/// 32-bit addresses.
const CALLS: &[(&str, Call)] = &[
    ("cuLaunchKernel", Call::Launch),
    ("cuLaunchCooperativeKernel", Call::LaunchCooperative),
    ("cuLaunchKernelEx", Call::LaunchExtended),
    ("cuGraphLaunch", Call::LaunchGraph),
    ("cuMemAlloc_v2", Call::Allocate(MemoryKind::Device)),
    ("cuMemAllocAsync", Call::Allocate(MemoryKind::Device)),
    ("cuMemAllocFromPoolAsync", Call::Allocate(MemoryKind::Device)),
    ("cuMemAllocManaged", Call::Allocate(MemoryKind::Managed)),
    ("cuMemAllocHost_v2", Call::Allocate(MemoryKind::Pinned)),
    ("cuMemHostAlloc", Call::Allocate(MemoryKind::Pinned)),
    ("cuMemAllocPitch_v2", Call::AllocatePitched),
    ("cuMemMap", Call::Map(MemoryKind::Device)),
    ("cuMemHostRegister", Call::Map(MemoryKind::Pinned)),
    ("cuMemUnmap", Call::Unmap),
    ("cuMemFree_v2", Call::Free),
    ("cuMemFreeAsync", Call::Free),
    ("cuMemFreeHost", Call::Free),
    ("cuMemHostUnregister", Call::Free),
    ("cuModuleLoadData", Call::Load),
    ("cuModuleLoadDataEx", Call::Load),
    ("cuModuleLoadFatBinary", Call::Load),
    ("cuLibraryLoadData", Call::Load),
    ("cuModuleLoad", Call::LoadFile),
    ("cuLibraryLoadFromFile", Call::LoadFile),
    ("cuModuleUnload", Call::Unload),
    ("cuLibraryUnload", Call::Unload),
    ("cuLibraryGetModule", Call::Derive),
    ("cuKernelGetFunction", Call::Derive),
    ("cuLinkAddData", Call::AddToLink),
    ("cuLinkComplete", Call::CompleteLink),
    ("cuStreamBeginCapture", Call::BeginGraph),
    ("cuStreamBeginCaptureToGraph", Call::BeginGraph),
    ("cuStreamEndCapture", Call::EndGraph),
    ("cuTexObjectCreate", Call::MakeTexture),
    ("cuSurfObjectCreate", Call::MakeTexture),
    ("cuCtxCreate", Call::MakeContext),
    ("cuCtxCreate_v3", Call::MakeContext),
    ("cuCtxCreate_v4", Call::MakeContext),
    ("cuCtxDestroy", Call::DestroyContext),
];

#[derive(Clone, Copy)]
pub struct Launch {
    pub function: u64,
    pub shape: Shape,
    pub stream: u64,
    /// As in [`crate::api::launch::Request`].
    pub arguments: u64,
    pub extra: u64,
}

impl Call {
    pub fn is_launch(self) -> bool {
        matches!(self, Call::Launch | Call::LaunchCooperative | Call::LaunchExtended)
    }

    /// From the structure in which CUPTI passes them.
    pub fn arguments_at(self, address: u64) -> Arguments {
        let offsets: &[u64] = match self {
            Call::Launch => &[0, 8, 12, 16, 20, 24, 28, 32, 40, 48, 56],
            Call::LaunchCooperative => &[0, 8, 12, 16, 20, 24, 28, 32, 40, 48],
            Call::LaunchExtended | Call::AllocatePitched | Call::AddToLink => &[0, 8, 16, 24],
            Call::Free | Call::Unload | Call::BeginGraph | Call::DestroyContext => &[0],
            _ => &[0, 8],
        };
        std::array::from_fn(|index| offsets.get(index).map_or(0, |offset| foreign::read(address + offset)))
    }
}

impl Function {
    /// By its exported name.
    pub fn named(name: &str) -> Option<Function> {
        let base = name.trim_end_matches("_ptsz");
        let &(_, call) = CALLS.iter().find(|&&(own, _)| own == base || Some(own) == base.strip_suffix("_v2"))?;
        Some(Function { call, is_per_thread: base != name })
    }

    /// `None` if it is no launch, or if the driver is bound to refuse it.
    pub fn launch(self, given: &Arguments) -> Option<Launch> {
        if !self.call.is_launch() {
            return None;
        }
        let stream = |given: u64| if given == 0 && self.is_per_thread { PER_THREAD_STREAM } else { given };
        if self.call != Call::LaunchExtended {
            let three = |first: usize| [0, 1, 2].map(|axis| given[first + axis] as u32);
            let is_cooperative = self.call == Call::LaunchCooperative;
            let shape = Shape {
                grid: three(1),
                block: three(4),
                cluster: None,
                dynamic_shared: given[7] as u32,
                is_cooperative,
            };
            let extra = if is_cooperative { 0 } else { given[10] };
            return Some(Launch { function: given[0], shape, stream: stream(given[8]), arguments: given[9], extra });
        }
        let how: Configuration = foreign::read(Some(given[0]).filter(|&address| address != 0)?);
        let mut shape = Shape { grid: how.grid, block: how.block, dynamic_shared: how.shared, ..Shape::default() };
        for at in (how.attributes..).step_by(ATTRIBUTE_SIZE).take(how.attribute_count as usize) {
            match foreign::read::<u32>(at) {
                COOPERATIVE => shape.is_cooperative = foreign::read::<u32>(at + 8) != 0,
                CLUSTER => shape.cluster = Some(foreign::read(at + 8)),
                _ => {}
            }
        }
        Some(Launch { function: given[1], shape, stream: stream(how.stream), arguments: given[2], extra: given[3] })
    }
}
