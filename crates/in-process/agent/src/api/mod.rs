//! The CUDA runtime's entry points, with the signatures of `cuda_runtime_api.h`. Pointers that we only pass on or
//! compare are `u64`; a pointer to a result is an [`Out`].

pub mod array;
pub mod capture;
mod conditional;
pub mod copy;
pub mod device;
pub mod graph;
pub mod kernel;
pub mod launch;
pub mod memory;
pub mod pool;
pub mod properties;
pub mod registered;
pub mod stream;
pub mod texture;
pub mod work;

pub use array::Array;
pub use graph::Graphs;
pub use registered::Registered;

use crate::calls;
use crate::runtime::{Result, call};
use std::mem::MaybeUninit;
use warpstep_agent_protocol::Status;

pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub fn put<T>(out: Out<'_, T>, value: T) -> Result {
    out.ok_or(Status::InvalidValue)?.write(value);
    Ok(())
}

/// These are left as they are. `__cudaGetProcAddress` is also too short to patch.
pub fn works_without_a_driver(name: &str) -> bool {
    ["cudaGetErrorName", "cudaGetErrorString", "cudaRuntimeGetVersion", "cudaCreateChannelDesc", "__cudaGetProcAddress"]
        .contains(&name)
}

pub extern "C" fn unsupported() -> i32 {
    call(|runtime| Err(runtime.unsupported(&calls::name())))
}

/// For calls that only tune performance.
pub extern "C" fn hint() -> i32 {
    crate::runtime::call_on_device(|_| Ok(()))
}

macro_rules! entries {
    ($($($name:ident)|+ => $function:path,)*) => {
        /// Our function for an entry point.
        pub fn entry(name: &str, is_cuda_12: bool) -> Option<usize> {
            // All streams run in the order of submission, so the per-thread default stream needs no twin.
            Some(match name.trim_end_matches("_ptds").trim_end_matches("_ptsz") {
                "__cudaLaunchKernel" | "cudaLaunchKernel" if is_cuda_12 => launch::plain::<true, false> as *const () as usize,
                "cudaGraphAddDependencies" if is_cuda_12 => graph::connect::<false> as *const () as usize,
                "cudaGraphAddNode" if is_cuda_12 => graph::add_any::<false> as *const () as usize,
                "cudaStreamGetCaptureInfo" if is_cuda_12 => capture::details_v1 as *const () as usize,
                "cudaStreamUpdateCaptureDependencies" if is_cuda_12 => capture::redirect_v1 as *const () as usize,
                "cudaStreamBeginCapture" if name.ends_with("_ptsz") => capture::begin::<true> as *const () as usize,
                $($(stringify!($name))|+ => $function as *const () as usize,)*
                _ => return None,
            })
        }
    };
}

entries! {
    __cudaRegisterFatBinary => kernel::register_module,
    __cudaRegisterFatBinaryEnd => kernel::end_registration,
    __cudaUnregisterFatBinary => kernel::unregister_module,
    __cudaRegisterFunction => kernel::register_kernel,
    __cudaRegisterVar => kernel::register_variable,
    __cudaRegisterManagedVar => kernel::register_managed,
    __cudaInitModule => kernel::bind_managed,
    __cudaPushCallConfiguration => kernel::push_configuration,
    __cudaPopCallConfiguration => kernel::pop_configuration,
    __cudaGetKernel | cudaGetKernel | cudaGetFuncBySymbol => kernel::handle,
    __cudaLaunchKernel | cudaLaunchKernel => launch::plain::<false, false>,
    cudaLaunchCooperativeKernel => launch::plain::<false, true>,
    cudaLaunchKernelExC => launch::extended,
    cudaFuncGetAttributes => kernel::attributes,
    cudaFuncSetAttribute => kernel::set_attribute,
    cudaOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags => kernel::occupancy,

    cudaGetLastError => device::take_last_error,
    cudaPeekAtLastError => device::peek_last_error,
    cudaDriverGetVersion => device::driver_version,
    cudaGetDeviceCount => device::count,
    cudaGetDevice => device::current,
    cudaSetDevice => device::select,
    cudaGetDeviceFlags => device::flags,
    cudaSetDeviceFlags => device::set_flags,
    cudaDeviceSynchronize | cudaThreadSynchronize => device::synchronize,
    cudaDeviceReset | cudaThreadExit => device::reset,
    cudaDeviceGetLimit => device::limit,
    cudaDeviceSetLimit => device::set_limit,
    cudaDeviceCanAccessPeer => device::can_access_peer,
    cudaDeviceEnablePeerAccess => device::enable_peer,
    cudaDeviceDisablePeerAccess => device::disable_peer,
    cudaDeviceGetAttribute => properties::attribute,
    cudaGetDeviceProperties_v2 => properties::of_cuda_12,
    cudaGetDeviceProperties => properties::of_cuda_13,

    cudaMalloc => memory::allocate_device,
    cudaMallocPitch => memory::allocate_pitched,
    cudaMalloc3D => memory::allocate_3d,
    cudaMallocHost | cudaHostAlloc => memory::allocate_pinned,
    cudaMallocManaged => memory::allocate_managed,
    cudaFree => memory::free_device,
    cudaFreeHost => memory::free_pinned,
    cudaHostRegister => registered::register,
    cudaHostUnregister => registered::unregister,
    cudaHostGetDevicePointer => registered::device_pointer,
    cudaPointerGetAttributes => memory::pointer_attributes,
    cudaMemGetInfo => memory::usage,
    cudaGetSymbolAddress => memory::symbol_address,
    cudaGetSymbolSize => memory::symbol_size,

    cudaMemcpy => copy::linear::<false>,
    cudaMemcpyAsync => copy::linear::<true>,
    cudaMemcpy2D => copy::pitched::<false>,
    cudaMemcpy2DAsync => copy::pitched::<true>,
    cudaMemcpy3D => copy::volume::<false>,
    cudaMemcpy3DAsync => copy::volume::<true>,
    cudaMemcpyPeer => copy::peer::<false>,
    cudaMemcpyPeerAsync => copy::peer::<true>,
    cudaMemcpyToSymbol => copy::to_symbol::<false>,
    cudaMemcpyToSymbolAsync => copy::to_symbol::<true>,
    cudaMemcpyFromSymbol => copy::from_symbol::<false>,
    cudaMemcpyFromSymbolAsync => copy::from_symbol::<true>,
    cudaMemset => copy::fill::<false>,
    cudaMemsetAsync => copy::fill::<true>,
    cudaMemset2D => copy::fill_pitched::<false>,
    cudaMemset2DAsync => copy::fill_pitched::<true>,
    cudaMemset3D => copy::fill_volume::<false>,
    cudaMemset3DAsync => copy::fill_volume::<true>,
    cudaMemcpyToArray => array::write::<false>,
    cudaMemcpyToArrayAsync => array::write::<true>,
    cudaMemcpyFromArray => array::read::<false>,
    cudaMemcpyFromArrayAsync => array::read::<true>,
    cudaMemcpy2DToArray => array::write_2d::<false>,
    cudaMemcpy2DToArrayAsync => array::write_2d::<true>,
    cudaMemcpy2DFromArray => array::read_2d::<false>,
    cudaMemcpy2DFromArrayAsync => array::read_2d::<true>,

    cudaMallocAsync => pool::allocate,
    cudaMallocFromPoolAsync => pool::allocate_from,
    cudaFreeAsync => pool::free,
    cudaDeviceGetDefaultMemPool | cudaDeviceGetMemPool => pool::of_device,
    cudaMemPoolCreate => pool::create,
    cudaMemPoolDestroy => pool::destroy,
    cudaMemPoolGetAttribute => pool::attribute,
    cudaMemPoolSetAttribute => pool::set_attribute,
    cudaMemPoolSetAccess => pool::set_access,
    cudaDeviceGetGraphMemAttribute => pool::graph_attribute,

    cudaMallocArray => array::allocate,
    cudaMalloc3DArray => array::allocate_3d,
    cudaMallocMipmappedArray => array::allocate_levels,
    cudaGetMipmappedArrayLevel => array::level,
    cudaFreeArray | cudaFreeMipmappedArray => array::free,
    cudaArrayGetInfo => array::describe,
    cudaGetChannelDesc => array::channels,
    cudaCreateTextureObject => texture::create,
    cudaCreateSurfaceObject => texture::create_surface,
    cudaDestroyTextureObject | cudaDestroySurfaceObject => texture::destroy,

    cudaStreamBeginCapture => capture::begin::<false>,
    cudaStreamEndCapture => capture::end,
    cudaStreamIsCapturing => capture::status,
    cudaStreamGetCaptureInfo | cudaStreamGetCaptureInfo_v3 => capture::details,
    cudaStreamGetCaptureInfo_v2 => capture::details_v2,
    cudaStreamUpdateCaptureDependencies | cudaStreamUpdateCaptureDependencies_v2 => capture::redirect,
    cudaStreamBeginCaptureToGraph => capture::begin_in_graph,
    cudaGraphConditionalHandleCreate => conditional::create_handle,
    cudaGraphAddNode | cudaGraphAddNode_v2 => graph::add_any::<true>,
    cudaThreadExchangeStreamCaptureMode => capture::exchange_mode,
    cudaGraphCreate => graph::create,
    cudaGraphClone => graph::clone,
    cudaGraphDestroy | cudaGraphExecDestroy => graph::destroy,
    cudaGraphInstantiate | cudaGraphInstantiateWithFlags => graph::instantiate,
    cudaGraphExecUpdate => graph::update,
    cudaGraphLaunch => graph::launch,
    cudaGraphGetNodes => graph::nodes,
    cudaGraphAddDependencies | cudaGraphAddDependencies_v2 => graph::connect::<true>,
    cudaGraphAddKernelNode => graph::add::<Option<&graph::KernelNode>>,
    cudaGraphKernelNodeSetParams => graph::change_in_source::<Option<&graph::KernelNode>>,
    cudaGraphExecKernelNodeSetParams => graph::change::<Option<&graph::KernelNode>>,
    cudaGraphAddMemsetNode => graph::add::<Option<&graph::FillNode>>,
    cudaGraphMemsetNodeSetParams => graph::change_in_source::<Option<&graph::FillNode>>,
    cudaGraphExecMemsetNodeSetParams => graph::change::<Option<&graph::FillNode>>,
    cudaGraphAddMemcpyNode => graph::add::<Option<&copy::VolumeCopy>>,
    cudaGraphMemcpyNodeSetParams => graph::change_in_source::<Option<&copy::VolumeCopy>>,
    cudaGraphExecMemcpyNodeSetParams => graph::change::<Option<&copy::VolumeCopy>>,
    cudaGraphAddHostNode => graph::add::<Option<&graph::HostNode>>,
    cudaGraphHostNodeSetParams => graph::change_in_source::<Option<&graph::HostNode>>,
    cudaGraphExecHostNodeSetParams => graph::change::<Option<&graph::HostNode>>,
    cudaGraphAddMemcpyNode1D => graph::add_linear_copy,
    cudaGraphAddChildGraphNode => graph::add::<graph::ChildNode>,
    cudaGraphAddMemAllocNode => graph::add::<Option<&mut graph::AllocationNode>>,
    cudaGraphAddMemFreeNode => graph::add_free,
    cudaGraphAddEventRecordNode => graph::add_record,
    cudaGraphAddEmptyNode | cudaGraphAddEventWaitNode => graph::add_empty,

    cudaStreamCreate => stream::create,
    cudaStreamCreateWithFlags => stream::create_with_flags,
    cudaStreamCreateWithPriority => stream::create_with_priority,
    cudaStreamDestroy => stream::destroy,
    cudaStreamGetFlags => stream::flags,
    cudaStreamGetPriority => stream::priority,
    cudaDeviceGetStreamPriorityRange => stream::priority_range,
    cudaStreamSynchronize | cudaStreamQuery => stream::synchronize,
    cudaStreamWaitEvent => stream::wait_for_event,
    cudaStreamAddCallback => stream::add_callback,
    cudaLaunchHostFunc => stream::call_host,
    cudaEventCreate => stream::create_event,
    cudaEventCreateWithFlags => stream::create_event_with_flags,
    cudaEventDestroy => stream::destroy_event,
    cudaEventRecord | cudaEventRecordWithFlags => stream::record_event,
    cudaEventSynchronize | cudaEventQuery => stream::synchronize_event,
    cudaEventElapsedTime | cudaEventElapsedTime_v2 => stream::elapsed,

    cudaFuncSetCacheConfig | cudaFuncSetSharedMemConfig | cudaDeviceSetCacheConfig | cudaDeviceSetSharedMemConfig
        | cudaMemAdvise | cudaMemAdvise_v2 | cudaMemPrefetchAsync | cudaMemPrefetchAsync_v2 | cudaStreamAttachMemAsync
        | cudaStreamSetAttribute | cudaCtxResetPersistingL2Cache | cudaMemPoolTrimTo | cudaDeviceGraphMemTrim
        | cudaGraphUpload | cudaProfilerStart | cudaProfilerStop => hint,
}
