//! The CUDA runtime's entry points, with the signatures of `cuda_runtime_api.h`. Pointers that we only pass on or
//! compare are `u64`; a pointer to a result is an [`Out`].

mod copy;
mod device;
mod kernel;
mod memory;
mod properties;
mod stream;

use crate::foreign;
use crate::runtime::{Result, call};
use std::mem::MaybeUninit;
use warpstep_commands::Status;

type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn put<T>(out: Out<'_, T>, value: T) -> Result {
    out.ok_or(Status::InvalidValue)?.write(value);
    Ok(())
}

/// These are left as they are. `__cudaGetProcAddress` is also too short to patch.
pub fn works_without_a_driver(name: &str) -> bool {
    ["cudaGetErrorName", "cudaGetErrorString", "cudaRuntimeGetVersion", "cudaCreateChannelDesc", "__cudaGetProcAddress"]
        .contains(&name)
}

pub extern "C" fn unsupported(name: u64) -> i32 {
    call(|runtime| Err(runtime.unsupported(&foreign::text(name))))
}

/// For calls that only tune performance.
extern "C" fn hint() -> i32 {
    crate::runtime::call_on_device(|_| Ok(()))
}

macro_rules! entries {
    ($($($name:ident)|+ => $function:path,)*) => {
        /// Our function for an entry point.
        pub fn entry(name: &str, is_cuda_12: bool) -> Option<usize> {
            // All streams run in the order of submission, so the per-thread default stream needs no twin.
            Some(match name.trim_end_matches("_ptds").trim_end_matches("_ptsz") {
                "__cudaLaunchKernel" | "cudaLaunchKernel" if is_cuda_12 => kernel::launch::<true> as *const () as usize,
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
    __cudaGetKernel | cudaGetKernel => kernel::handle,
    __cudaLaunchKernel | cudaLaunchKernel => kernel::launch::<false>,
    cudaLaunchKernelExC => kernel::launch_extended,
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
    cudaMallocAsync => memory::allocate_in_stream,
    cudaMallocPitch => memory::allocate_pitched,
    cudaMalloc3D => memory::allocate_3d,
    cudaMallocHost | cudaHostAlloc => memory::allocate_pinned,
    cudaMallocManaged => memory::allocate_managed,
    cudaFree => memory::free_device,
    cudaFreeAsync => memory::free_in_stream,
    cudaFreeHost => memory::free_pinned,
    cudaHostGetDevicePointer => memory::device_pointer,
    cudaPointerGetAttributes => memory::pointer_attributes,
    cudaMemGetInfo => memory::usage,
    cudaGetSymbolAddress => memory::symbol_address,
    cudaGetSymbolSize => memory::symbol_size,

    cudaMemcpy => copy::linear,
    cudaMemcpyAsync => copy::linear_async,
    cudaMemcpy2D => copy::pitched,
    cudaMemcpy2DAsync => copy::pitched_async,
    cudaMemcpy3D | cudaMemcpy3DAsync => copy::volume,
    cudaMemcpyPeer | cudaMemcpyPeerAsync => copy::peer,
    cudaMemcpyToSymbol | cudaMemcpyToSymbolAsync => copy::to_symbol,
    cudaMemcpyFromSymbol | cudaMemcpyFromSymbolAsync => copy::from_symbol,
    cudaMemset => copy::fill,
    cudaMemsetAsync => copy::fill_async,
    cudaMemset2D | cudaMemset2DAsync => copy::fill_pitched,
    cudaMemset3D | cudaMemset3DAsync => copy::fill_volume,

    cudaStreamCreate => stream::create,
    cudaStreamCreateWithFlags => stream::create_with_flags,
    cudaStreamCreateWithPriority => stream::create_with_priority,
    cudaStreamDestroy => stream::destroy,
    cudaStreamGetFlags => stream::flags,
    cudaStreamGetPriority => stream::priority,
    cudaDeviceGetStreamPriorityRange => stream::priority_range,
    cudaStreamSynchronize | cudaStreamQuery => stream::synchronize,
    cudaStreamWaitEvent => stream::wait_for_event,
    cudaStreamIsCapturing => stream::is_capturing,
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
        | cudaProfilerStart | cudaProfilerStop => hint,
}
