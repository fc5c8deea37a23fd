//! Lists the driver functions that capturing follows, and decodes their untyped arguments.
//!
//! Invariant: a [`DriverCall`] holds arguments that are valid for its function, and lasts no longer than the call.
#![allow(unsafe_code)]

use super::driver::DriverHandle;
use super::resources::{ModuleImages, ResourceChange};
use crate::cuda::PER_THREAD_STREAM;
use crate::cuda::image_sources::sources_of_file;
use crate::cuda::images::ModuleImage;
use crate::cuda::launch::{DriverLaunchConfig, KernelArguments, LaunchAttribute};
use crate::interpose::wrap::RawArguments;
use crate::process::{UserPtr, UserString};
use warpstep_agent_protocol::MemoryKind;
use warpstep_agent_protocol::capture::LaunchShape;

/// Functions of one kind have the same leading parameters.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CallKind {
    Launch,
    LaunchCooperative,
    LaunchExtended,
    LaunchGraph,
    /// It may put a kernel in a graph.
    EditGraph,
    UpdateGraph,
    /// It maps an allocation of another process.
    OpenShared,
    Allocate(MemoryKind),
    AllocatePitched,
    /// It makes memory available at an address that the caller gives.
    Map(MemoryKind),
    Unmap,
    Free,
    Load,
    LoadFile,
    Unload,
    /// It returns another handle for code that is already loaded.
    Derive,
    AddToLink,
    CompleteLink,
    BeginStreamCapture,
    EndStreamCapture,
    CreateTexture,
    CreateContext,
    DestroyContext,
}

/// Each name also matches with `_v2` and `_ptsz`. Where `_v2` is written out, the first version had 32-bit addresses.
const FUNCTIONS: &[(&str, CallKind)] = &[
    ("cuLaunchKernel", CallKind::Launch),
    ("cuLaunchCooperativeKernel", CallKind::LaunchCooperative),
    ("cuLaunchKernelEx", CallKind::LaunchExtended),
    ("cuGraphLaunch", CallKind::LaunchGraph),
    ("cuGraphExecUpdate", CallKind::UpdateGraph),
    ("cuGraphAddNode", CallKind::EditGraph),
    ("cuGraphAddKernelNode", CallKind::EditGraph),
    ("cuGraphKernelNodeSetParams", CallKind::EditGraph),
    ("cuGraphExecKernelNodeSetParams", CallKind::EditGraph),
    ("cuIpcOpenMemHandle", CallKind::OpenShared),
    ("cuMemPoolImportPointer", CallKind::OpenShared),
    ("cuIpcCloseMemHandle", CallKind::Free),
    ("cuMemAlloc_v2", CallKind::Allocate(MemoryKind::Device)),
    ("cuMemAllocAsync", CallKind::Allocate(MemoryKind::Device)),
    ("cuMemAllocFromPoolAsync", CallKind::Allocate(MemoryKind::Device)),
    ("cuMemAllocManaged", CallKind::Allocate(MemoryKind::Managed)),
    ("cuMemAllocHost_v2", CallKind::Allocate(MemoryKind::Pinned)),
    ("cuMemHostAlloc", CallKind::Allocate(MemoryKind::Pinned)),
    ("cuMemAllocPitch_v2", CallKind::AllocatePitched),
    ("cuMemMap", CallKind::Map(MemoryKind::Device)),
    ("cuMemHostRegister", CallKind::Map(MemoryKind::Pinned)),
    ("cuMemUnmap", CallKind::Unmap),
    ("cuMemFree_v2", CallKind::Free),
    ("cuMemFreeAsync", CallKind::Free),
    ("cuMemFreeHost", CallKind::Free),
    ("cuMemHostUnregister", CallKind::Free),
    ("cuModuleLoadData", CallKind::Load),
    ("cuModuleLoadDataEx", CallKind::Load),
    ("cuModuleLoadFatBinary", CallKind::Load),
    ("cuLibraryLoadData", CallKind::Load),
    ("cuModuleLoad", CallKind::LoadFile),
    ("cuLibraryLoadFromFile", CallKind::LoadFile),
    ("cuModuleUnload", CallKind::Unload),
    ("cuLibraryUnload", CallKind::Unload),
    ("cuLibraryGetModule", CallKind::Derive),
    ("cuKernelGetFunction", CallKind::Derive),
    ("cuLinkAddData", CallKind::AddToLink),
    ("cuLinkComplete", CallKind::CompleteLink),
    ("cuStreamBeginCapture", CallKind::BeginStreamCapture),
    ("cuStreamBeginCaptureToGraph", CallKind::BeginStreamCapture),
    ("cuStreamEndCapture", CallKind::EndStreamCapture),
    ("cuTexObjectCreate", CallKind::CreateTexture),
    ("cuSurfObjectCreate", CallKind::CreateTexture),
    ("cuCtxCreate", CallKind::CreateContext),
    ("cuCtxCreate_v3", CallKind::CreateContext),
    ("cuCtxCreate_v4", CallKind::CreateContext),
    ("cuCtxDestroy", CallKind::DestroyContext),
];

impl CallKind {
    pub fn is_launch(self) -> bool {
        matches!(self, CallKind::Launch | CallKind::LaunchCooperative | CallKind::LaunchExtended)
    }
}

/// One of the driver's functions.
#[derive(Clone, Copy)]
pub struct DriverFunction {
    name: &'static str,
    kind: CallKind,
    /// Whether the null stream means the per-thread default stream, and not the legacy one.
    has_per_thread_stream: bool,
}

impl DriverFunction {
    /// Looks a function up by its exported name. Returns `None` if capturing does not follow it.
    pub fn named(exported: &str) -> Option<DriverFunction> {
        let base = exported.trim_end_matches("_ptsz");
        let &(name, kind) =
            FUNCTIONS.iter().find(|&&(name, _)| name == base || Some(name) == base.strip_suffix("_v2"))?;
        Some(DriverFunction { name, kind, has_per_thread_stream: base != exported })
    }

    /// A wrapper passes on too few words for the handle that `cuIpcOpenMemHandle` takes by value.
    pub fn can_be_wrapped(self) -> bool {
        self.kind != CallKind::OpenShared
    }

    /// Whether it allocates as many bytes of device memory as its second argument says.
    pub fn allocates_device_memory(self) -> bool {
        self.kind == CallKind::Allocate(MemoryKind::Device)
    }
}

/// A kernel launch, as the program passed it to the driver.
#[derive(Clone, Copy)]
pub struct DriverLaunch {
    /// A module's function or a library's kernel.
    pub function: DriverHandle,
    pub shape: LaunchShape,
    pub stream: DriverHandle,
    pub arguments: KernelArguments,
}

/// A call to the driver that is in progress on this thread.
pub struct DriverCall {
    function: DriverFunction,
    arguments: RawArguments,
}

impl DriverCall {
    /// # Safety
    /// The arguments must be valid for the function, and the result must not outlive the call.
    pub unsafe fn new(function: DriverFunction, arguments: RawArguments) -> DriverCall {
        DriverCall { function, arguments }
    }

    /// # Safety
    /// As for [`DriverCall::new`], with the arguments in the structure in which CUPTI passes them for this function.
    pub unsafe fn from_cupti(function: DriverFunction, parameters: UserPtr<u64>) -> DriverCall {
        use CallKind::*;
        let offsets: &[u64] = match function.kind {
            Launch => &[0, 8, 12, 16, 20, 24, 28, 32, 40, 48, 56],
            LaunchCooperative => &[0, 8, 12, 16, 20, 24, 28, 32, 40, 48],
            LaunchExtended | AllocatePitched | AddToLink => &[0, 8, 16, 24],
            Free | Unload | BeginStreamCapture | DestroyContext => &[0],
            _ => &[0, 8],
        };
        // SAFETY: the structure has a word at each of these offsets.
        let word = |&offset: &u64| unsafe { parameters.field(offset) }.read().unwrap_or(0);
        DriverCall { function, arguments: std::array::from_fn(|index| offsets.get(index).map_or(0, word)) }
    }

    pub fn name(&self) -> &'static str {
        self.function.name
    }

    pub fn kind(&self) -> CallKind {
        self.function.kind
    }

    /// Returns `None` if the call is no launch, or if the driver is bound to refuse it.
    pub fn launch(&self) -> Option<DriverLaunch> {
        let given = &self.arguments;
        let (function, shape, stream, [pointers, extra]) = match self.kind() {
            kind @ (CallKind::Launch | CallKind::LaunchCooperative) => {
                let dim3 = |first: usize| [0, 1, 2].map(|axis| given[first + axis] as u32);
                let is_cooperative = kind == CallKind::LaunchCooperative;
                let dynamic_shared = given[7] as u32;
                let shape =
                    LaunchShape { grid: dim3(1), block: dim3(4), cluster: None, dynamic_shared, is_cooperative };
                (given[0], shape, given[8], [given[9], if is_cooperative { 0 } else { given[10] }])
            }
            CallKind::LaunchExtended => {
                // SAFETY: the module's invariant.
                let config = unsafe { UserPtr::<DriverLaunchConfig>::from_address(given[0]) }.read().ok()?;
                (given[1], shape_of(config)?, config.stream, [given[2], given[3]])
            }
            _ => return None,
        };
        let stream = if stream == 0 && self.function.has_per_thread_stream { PER_THREAD_STREAM } else { stream };
        // SAFETY: the module's invariant.
        Some(unsafe {
            DriverLaunch {
                function: DriverHandle::from_raw(function),
                shape,
                stream: DriverHandle::from_raw(stream),
                arguments: KernelArguments {
                    pointers: UserPtr::from_address(pointers),
                    extra: UserPtr::from_address(extra),
                },
            }
        })
    }

    /// Returns the address that a successful call has written through its first argument.
    pub fn returned_address(&self) -> Option<u64> {
        // SAFETY: the module's invariant.
        (self.kind() == CallKind::OpenShared)
            .then(|| unsafe { UserPtr::<u64>::from_address(self.arguments[0]) }.read().ok())?
    }

    /// Returns the change to note before the driver sees the call. Afterwards, another thread may already have been
    /// given the same address or handle.
    pub fn change_before(&self) -> Option<ResourceChange> {
        let [first, second, ..] = self.arguments;
        // SAFETY: the module's invariant; it is used only where the first argument is a handle.
        let handle = || unsafe { DriverHandle::from_raw(first) };
        Some(match self.kind() {
            CallKind::Free => ResourceChange::Free { address: first },
            CallKind::Unmap => ResourceChange::Unmap { address: first, size: second },
            CallKind::Unload => ResourceChange::Unload(handle()),
            CallKind::DestroyContext => ResourceChange::DestroyContext(handle()),
            CallKind::BeginStreamCapture => ResourceChange::BeginStreamCapture,
            CallKind::EditGraph => ResourceChange::EditGraph,
            _ => return None,
        })
    }

    /// Returns the change to note once the call has succeeded, and so has written its results.
    pub fn change_after_success(&self) -> Option<ResourceChange> {
        let [first, second, third, fourth, ..] = self.arguments;
        // SAFETY: the module's invariant. Each arm uses the arguments with the types that `cuda.h` gives them.
        unsafe {
            let result = |address| UserPtr::<u64>::from_address(address).read().ok();
            let handle = |raw| DriverHandle::from_raw(raw);
            let image = |address| UserPtr::<ModuleImage>::from_address(address);
            let allocate =
                |address, size, kind, is_mapping| ResourceChange::Allocate { address, size, kind, is_mapping };
            Some(match self.kind() {
                CallKind::Allocate(kind) => allocate(result(first)?, second, kind, false),
                CallKind::AllocatePitched => {
                    allocate(result(first)?, result(second)? * fourth, MemoryKind::Device, false)
                }
                CallKind::Map(kind) => allocate(first, second, kind, kind == MemoryKind::Device),
                CallKind::Load => ResourceChange::Load(handle(result(first)?), ModuleImages::at(image(second))),
                CallKind::LoadFile => {
                    let images = sources_of_file(UserString::from_address(second)).unwrap_or_default();
                    ResourceChange::Load(handle(result(first)?), ModuleImages::Copied(images))
                }
                CallKind::Derive => ResourceChange::Derive { child: handle(result(first)?), parent: handle(second) },
                CallKind::AddToLink => ResourceChange::AddToLink(
                    handle(first),
                    UserPtr::<u8>::from_address(third).read_array(fourth).ok()?,
                ),
                CallKind::CompleteLink => ResourceChange::CompleteLink(handle(first), image(result(second)?)),
                CallKind::CreateContext => ResourceChange::CreateContext(handle(result(first)?)),
                _ => return None,
            })
        }
    }
}

fn shape_of(config: DriverLaunchConfig) -> Option<LaunchShape> {
    let mut shape =
        LaunchShape { grid: config.grid, block: config.block, dynamic_shared: config.shared, ..LaunchShape::default() };
    for attribute in config.attributes.read().ok()? {
        match attribute {
            LaunchAttribute::Cooperative(is_cooperative) => shape.is_cooperative = is_cooperative,
            LaunchAttribute::Cluster(cluster) => shape.cluster = Some(cluster),
            LaunchAttribute::MayStartEarly(_) | LaunchAttribute::Hint | LaunchAttribute::Unknown(_) => {}
        }
    }
    Some(shape)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(name: &str, parameters: &[u64]) -> Option<DriverLaunch> {
        let function = DriverFunction::named(name).unwrap();
        // SAFETY: each test passes this function's structure, and follows no handle or argument.
        unsafe { DriverCall::from_cupti(function, UserPtr::from_address(parameters.as_ptr() as u64)) }.launch()
    }

    #[test]
    fn functions_with_32_bit_addresses_are_not_followed() {
        let kind = |name| DriverFunction::named(name).map(|function| function.kind);
        assert_eq!(kind("cuMemAlloc"), None);
        assert_eq!(kind("cuMemAlloc_v2"), Some(CallKind::Allocate(MemoryKind::Device)));
        assert_eq!(kind("cuStreamBeginCapture_v2_ptsz"), Some(CallKind::BeginStreamCapture));
    }

    #[test]
    fn a_launch_is_decoded_from_cuptis_packed_parameters() {
        let parameters = [0xF0, 2 << 32 | 1, 4 << 32 | 3, 6 << 32 | 5, 0xDEAD << 32 | 7, 0, 0xA0, 0xE0];
        let plain = launch("cuLaunchKernel", &parameters).unwrap();
        assert_eq!(
            plain.shape,
            LaunchShape { grid: [1, 2, 3], block: [4, 5, 6], dynamic_shared: 7, ..LaunchShape::default() }
        );
        assert_eq!([plain.function.raw(), plain.stream.raw()], [0xF0, 0]);
        assert_eq!([plain.arguments.pointers.address(), plain.arguments.extra.address()], [0xA0, 0xE0]);

        let cooperative = launch("cuLaunchCooperativeKernel_ptsz", &parameters[..7]).unwrap();
        assert!(cooperative.shape.is_cooperative && cooperative.arguments.extra.is_null());
        assert_eq!(cooperative.stream.raw(), PER_THREAD_STREAM);
    }

    #[test]
    fn an_extended_launch_is_decoded_from_its_configuration() {
        let cluster: [u64; 9] = [4, 1 << 32 | 2, 1, 0, 0, 0, 0, 0, 0];
        let config = [1 << 32 | 8, 32 << 32 | 1, 1 << 32 | 1, 64, 0x50, cluster.as_ptr() as u64, 1];
        let found = launch("cuLaunchKernelEx", &[config.as_ptr() as u64, 0xF0, 0xA0, 0]).unwrap();
        let LaunchShape { grid, block, cluster, dynamic_shared, .. } = found.shape;
        assert_eq!((grid, block, cluster, dynamic_shared), ([8, 1, 1], [32, 1, 1], Some([2, 1, 1]), 64));
        assert_eq!([found.function.raw(), found.stream.raw(), found.arguments.pointers.address()], [0xF0, 0x50, 0xA0]);
        assert!(launch("cuLaunchKernelEx", &[0; 4]).is_none());
    }
}
