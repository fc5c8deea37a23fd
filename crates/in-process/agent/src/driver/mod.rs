//! The driver API, with the signatures of `cuda.h`. Most calls are their runtime twins with other error codes. The
//! program reaches them through `libcuda.so.1`, which is the `driver` crate.

mod context;
mod errors;
mod libraries;
mod memory;
pub mod module;
mod texture;

use crate::api::{self, Out, capture, copy, device, graph, kernel, launch, pool, properties, put, registered, stream};
use crate::runtime::{LAST_ERROR, call, report};
use crate::{foreign, patch};
use warpstep_agent_protocol::{Status, limits};

/// Runs a call without touching the runtime's last error, and translates its code.
fn translated(body: impl FnOnce() -> i32) -> i32 {
    let last = LAST_ERROR.get();
    let code = body();
    LAST_ERROR.set(last);
    let is_one_of = |statuses: &[Status]| statuses.iter().any(|&status| status as i32 == code);
    match () {
        () if is_one_of(&[
            Status::InvalidConfiguration,
            Status::InvalidPitchValue,
            Status::InvalidChannelDescriptor,
        ]) =>
        {
            Status::InvalidValue as i32
        }
        () if is_one_of(&[Status::InvalidSymbol, Status::InvalidDeviceFunction]) => Status::SymbolNotFound as i32,
        () => code,
    }
}

macro_rules! entries {
    ($($($name:ident)|+ ($($parameter:ident: $ty:ty),*) => $body:expr,)*) => {
        fn entry(name: &str) -> Option<usize> {
            Some(match name {
                $($(stringify!($name))|+ => {
                    extern "C" fn function($($parameter: $ty),*) -> i32 {
                        translated(|| $body)
                    }
                    function as *const () as usize
                })*
                _ => return None,
            })
        }
    };
}

/// Our function for a name with or without its version, or one that reports the name.
fn function(name: &str) -> usize {
    let plain = name.trim_end_matches("_ptds").trim_end_matches("_ptsz");
    let found = entry(plain).or_else(|| entry(plain.rsplit_once("_v")?.0));
    patch::named(name, found.unwrap_or(api::unsupported as *const () as usize))
        .unwrap_or_else(|error| crate::give_up(&format!("{name}: {error}")))
}

/// What each function of `libcuda.so.1` jumps to.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn warpstep_driver_function(name: u64) -> usize {
    function(&foreign::text(name))
}

/// Every name gets an answer, since some bindings refuse a driver that lacks one.
fn look_up(name: u64, out: Out<usize>, version: i32) -> i32 {
    let name = foreign::text(name);
    let suffix = match (name.as_str(), version) {
        ("cuCtxCreate", 12050..) => "_v4",
        ("cuCtxCreate", 11040..) => "_v3",
        ("cuStreamGetCaptureInfo", 12030..) => "_v3",
        ("cuStreamGetCaptureInfo", 11030..) => "_v2",
        ("cuGetProcAddress", 12000..) => "_v2",
        _ => "",
    };
    report(put(out, function(&(name + suffix))))
}

/// `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Configuration {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    pub stream: u64,
    pub attributes: u64,
    pub attribute_count: u32,
}

fn request(stub: u64, grid: [u32; 3], block: [u32; 3], shared: u32, arguments: u64, extra: u64) -> launch::Request {
    launch::Request { stub, grid, block, shared: shared.into(), arguments, extra, ..Default::default() }
}

entries! {
    cuInit() => call(|_| Ok(())),
    cuDriverGetVersion(out: Out<i32>) => device::driver_version(out),
    cuGetProcAddress(name: u64, out: Out<usize>, version: i32) => look_up(name, out, version),
    cuGetProcAddress_v2(name: u64, out: Out<usize>, version: i32, _flags: u64, status: Out<i32>) => {
        let _ = put(status, 0);
        look_up(name, out, version)
    },
    cuGetExportTable() => libraries::refuse_export_table(),
    cuGetErrorName(code: i32, out: Out<u64>) => errors::describe(code, out, 0),
    cuGetErrorString(code: i32, out: Out<u64>) => errors::describe(code, out, 1),

    cuDeviceGetCount(out: Out<u32>) => device::count(out),
    cuDeviceGet(out: Out<u32>, device: i32) => call(|runtime| put(out, runtime.check_device(device)?)),
    cuDeviceGetAttribute(out: Out<i32>, attribute: i32, device: i32) => properties::attribute(out, attribute, device),
    cuDeviceComputeCapability(major: Out<i32>, minor: Out<i32>, device: i32) =>
        properties::attribute(major, 75, device).max(properties::attribute(minor, 76, device)),
    cuDeviceGetName(out: u64, room: i32, device: i32) => context::device_text(out, room, device, limits::NAME),
    cuDeviceGetUuid(out: Out<[u64; 2]>, device: i32) =>
        call(|runtime| put(out, [u64::from(runtime.check_device(device)?) + 1, 0])),
    cuDeviceGetPCIBusId(out: u64, room: i32, device: i32) => context::device_text(out, room, device, &format!("0000:{device:02x}:00.0")),
    cuDeviceTotalMem(out: Out<u64>) => api::memory::usage(None, out),
    cuDeviceCanAccessPeer(out: Out<i32>, device: i32, peer: i32) => device::can_access_peer(out, device, peer),

    cuDevicePrimaryCtxRetain(out: Out<u64>, device: i32) => context::of_device(out, device),
    cuDevicePrimaryCtxGetState(_device: i32, flags: Out<u32>, is_active: Out<i32>) =>
        report(put(flags, 0).and(put(is_active, 1))),
    cuDevicePrimaryCtxReset(device: i32) => context::reset(device),
    cuCtxCreate(out: Out<u64>, _flags: u32, device: i32) => context::create(out, device),
    cuCtxCreate_v3(out: Out<u64>, _limits: u64, _count: i32, _flags: u32, device: i32) => context::create(out, device),
    cuCtxCreate_v4(out: Out<u64>, _limits: u64, _flags: u32, device: i32) => context::create(out, device),
    cuCtxDestroy(handle: u64) => context::destroy(handle),
    cuCtxGetCurrent(out: Out<u64>) => report(put(out, context::current())),
    cuCtxSetCurrent(handle: u64) => context::set(handle),
    cuCtxPushCurrent(handle: u64) => context::push(handle),
    cuCtxPopCurrent(out: Out<u64>) => context::pop(out),
    cuCtxGetDevice(out: Out<u32>) => context::require(|| device::current(out)),
    cuCtxGetApiVersion(_handle: u64, out: Out<u32>) => report(put(out, 3020)),
    cuCtxSynchronize() => device::synchronize(),
    cuCtxGetLimit(out: Out<u64>, limit: i32) => device::limit(out, limit),
    cuCtxSetLimit(limit: i32, bytes: u64) => device::set_limit(limit, bytes),
    cuCtxEnablePeerAccess(peer: u64) => device::enable_peer(context::device_of(peer)),
    cuCtxDisablePeerAccess(peer: u64) => device::disable_peer(context::device_of(peer)),
    cuCtxGetStreamPriorityRange(lowest: Out<i32>, highest: Out<i32>) => stream::priority_range(lowest, highest),

    cuModuleLoad | cuLibraryLoadFromFile(out: Out<u64>, path: u64) => module::load_file(out, path),
    cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary | cuLibraryLoadData(out: Out<u64>, image: u64) =>
        module::load(out, module::image_at(image)),
    cuModuleUnload | cuLibraryUnload(handle: u64) => module::unload(handle),
    cuModuleGetFunction | cuLibraryGetKernel(out: Out<u64>, handle: u64, name: u64) => module::kernel(out, handle, name),
    cuModuleGetGlobal | cuLibraryGetGlobal | cuLibraryGetManaged(out: Out<u64>, size: Out<u64>, handle: u64, name: u64) =>
        module::variable(out, size, handle, name),
    cuLibraryGetModule | cuKernelGetFunction(out: Out<u64>, handle: u64) => report(put(out, handle)),
    cuLinkCreate(_count: u32, _options: u64, _values: u64, out: Out<u64>) => module::begin_link(out),
    cuLinkAddData(link: u64, _kind: i32, data: u64, size: u64) => module::add_to_link(link, Ok(foreign::bytes(data, size))),
    cuLinkAddFile(link: u64, _kind: i32, path: u64) => module::add_to_link(link, module::read(path)),
    cuLinkComplete(link: u64, out: Out<u64>, size: Out<u64>) => module::complete_link(link, out, size),
    cuLinkDestroy(link: u64) => module::end_link(link),

    cuFuncGetAttribute | cuKernelGetAttribute(out: Out<i32>, attribute: i32, stub: u64) => kernel::attribute(out, attribute, stub),
    cuFuncSetAttribute(stub: u64, attribute: i32, value: i32) => kernel::set_attribute(stub, attribute, value),
    cuKernelSetAttribute(attribute: i32, value: i32, stub: u64) => kernel::set_attribute(stub, attribute, value),
    cuOccupancyMaxActiveBlocksPerMultiprocessor | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        out: Out<u32>, stub: u64, threads: i32, shared: u64
    ) => kernel::occupancy(out, stub, threads, shared),
    cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags(
        grid: Out<u32>, block: Out<u32>, stub: u64, shared_for: Option<extern "C" fn(i32) -> u64>, shared: u64, limit: i32
    ) => kernel::best_block(grid, block, stub, |threads| shared_for.map_or(shared, |function| function(threads)), limit),
    cuLaunchKernel(
        stub: u64, gx: u32, gy: u32, gz: u32, x: u32, y: u32, z: u32, shared: u32, stream: u64, arguments: u64, extra: u64
    ) => launch::submit(request(stub, [gx, gy, gz], [x, y, z], shared, arguments, extra), stream, (0, 0)),
    cuLaunchCooperativeKernel(
        stub: u64, gx: u32, gy: u32, gz: u32, x: u32, y: u32, z: u32, shared: u32, stream: u64, arguments: u64
    ) => {
        let request = request(stub, [gx, gy, gz], [x, y, z], shared, arguments, 0);
        launch::submit(launch::Request { is_cooperative: true, ..request }, stream, (0, 0))
    },
    cuLaunchKernelEx(how: &Configuration, stub: u64, arguments: u64, extra: u64) => {
        let request = request(stub, how.grid, how.block, how.shared, arguments, extra);
        launch::submit(request, how.stream, (how.attributes, how.attribute_count))
    },

    cuMemAlloc(out: Out<u64>, size: u64) => api::memory::allocate_device(out.filter(|_| size > 0), size),
    cuMemAllocPitch(out: Out<u64>, pitch: Out<u64>, width: u64, height: u64) =>
        api::memory::allocate_pitched(out, pitch, width, height),
    cuMemAllocHost | cuMemHostAlloc(out: Out<u64>, size: u64) => api::memory::allocate_pinned(out, size),
    cuMemAllocManaged(out: Out<u64>, size: u64) => api::memory::allocate_managed(out, size),
    cuMemAllocAsync(out: Out<u64>, size: u64, stream: u64) => pool::allocate(out, size, stream),
    cuMemAllocFromPoolAsync(out: Out<u64>, size: u64, pool: u64, stream: u64) => pool::allocate_from(out, size, pool, stream),
    cuMemFree(address: u64) => api::memory::free_device(address),
    cuMemFreeHost(address: u64) => api::memory::free_pinned(address),
    cuMemFreeAsync(address: u64, stream: u64) => pool::free(address, stream),
    cuDeviceGetDefaultMemPool | cuDeviceGetMemPool(out: Out<u64>, device: i32) => pool::of_device(out, device),
    cuMemPoolGetAttribute(pool: u64, attribute: i32, out: u64) => pool::attribute(pool, attribute, out),
    cuMemPoolSetAttribute(pool: u64, attribute: i32, new: u64) => pool::set_attribute(pool, attribute, new),
    cuMemPoolCreate(out: Out<u64>, properties: Option<&[i32; 4]>) => pool::create(out, properties),
    cuMemPoolSetAccess(pool: u64, descriptions: u64, count: u64) => pool::set_access(pool, descriptions, count),
    cuMemPoolDestroy(pool: u64) => pool::destroy(pool),
    cuMemGetInfo(free: Out<u64>, total: Out<u64>) => api::memory::usage(free, total),
    cuMemHostRegister(address: u64, size: u64) => registered::register(address, size),
    cuMemHostUnregister(address: u64) => registered::unregister(address),
    cuMemHostGetDevicePointer(out: Out<u64>, address: u64) => registered::device_pointer(out, address),
    cuMemGetAddressRange(start: Out<u64>, size: Out<u64>, address: u64) => memory::range(start, size, address),
    cuPointerGetAttribute(out: u64, attribute: i32, address: u64) => memory::attribute(out, attribute, address),
    cuPointerGetAttributes(count: u32, attributes: u64, outs: u64, address: u64) =>
        memory::attributes(count, attributes, outs, address),
    cuMemcpy | cuMemcpyHtoD | cuMemcpyDtoH | cuMemcpyDtoD(to: u64, from: u64, size: u64) =>
        copy::linear::<false>(to, from, size, copy::BY_ADDRESS, 0),
    cuMemcpyAsync | cuMemcpyHtoDAsync | cuMemcpyDtoHAsync | cuMemcpyDtoDAsync(to: u64, from: u64, size: u64, stream: u64) =>
        copy::linear::<true>(to, from, size, copy::BY_ADDRESS, stream),
    cuMemcpy2D | cuMemcpy2DUnaligned(copy: &memory::PlaneCopy) => copy.submit(None),
    cuMemcpy2DAsync(copy: &memory::PlaneCopy, stream: u64) => copy.submit(Some(stream)),
    cuMemsetD8(to: u64, value: u8, count: u64) => memory::fill(to, &[value], count, None),
    cuMemsetD16(to: u64, value: u16, count: u64) => memory::fill(to, &value.to_le_bytes(), count, None),
    cuMemsetD32(to: u64, value: u32, count: u64) => memory::fill(to, &value.to_le_bytes(), count, None),
    cuMemsetD8Async(to: u64, value: u8, count: u64, stream: u64) => memory::fill(to, &[value], count, Some(stream)),
    cuMemsetD16Async(to: u64, value: u16, count: u64, stream: u64) => memory::fill(to, &value.to_le_bytes(), count, Some(stream)),
    cuMemsetD32Async(to: u64, value: u32, count: u64, stream: u64) => memory::fill(to, &value.to_le_bytes(), count, Some(stream)),

    cuArrayCreate(out: Out<u64>, plane: &texture::Plane) => texture::allocate(out, plane),
    cuArray3DCreate(out: Out<u64>, volume: &texture::Volume) => texture::allocate_3d(out, volume),
    cuArrayDestroy(array: u64) => api::array::free(array),
    cuTexObjectCreate(out: Out<u64>, source: &texture::Source, how: &texture::Description, view: u64) =>
        texture::create(out, source, how, view),
    cuSurfObjectCreate(out: Out<u64>, source: &texture::Source) => texture::create_surface(out, source),
    cuTexObjectDestroy | cuSurfObjectDestroy(handle: u64) => api::texture::destroy(handle),

    cuStreamCreate(out: Out<u64>, flags: u32) => stream::create_with_flags(out, flags),
    cuStreamCreateWithPriority(out: Out<u64>, flags: u32, priority: i32) => stream::create_with_priority(out, flags, priority),
    cuStreamDestroy(stream: u64) => stream::destroy(stream),
    cuStreamGetFlags(stream: u64, out: Out<u32>) => stream::flags(stream, out),
    cuStreamGetPriority(stream: u64, out: Out<i32>) => stream::priority(stream, out),
    cuStreamGetCtx(_stream: u64, out: Out<u64>) => context::require(|| report(put(out, context::current()))),
    cuStreamSynchronize | cuStreamQuery(stream: u64) => stream::synchronize(stream),
    cuStreamWaitEvent(stream: u64, event: u64) => stream::wait_for_event(stream, event),
    cuStreamAddCallback(stream: u64, callback: Option<extern "C" fn(u64, i32, u64)>, data: u64) =>
        stream::add_callback(stream, callback, data),
    cuLaunchHostFunc(stream: u64, callee: Option<extern "C" fn(u64)>, data: u64) => stream::call_host(stream, callee, data),
    cuEventCreate(out: Out<u64>, flags: u32) => stream::create_event_with_flags(out, flags),
    cuEventDestroy(event: u64) => stream::destroy_event(event),
    cuEventRecord | cuEventRecordWithFlags(event: u64, stream: u64) => stream::record_event(event, stream),
    cuEventSynchronize | cuEventQuery(event: u64) => stream::synchronize_event(event),
    cuEventElapsedTime(out: Out<f32>, start: u64, end: u64) => stream::elapsed(out, start, end),

    cuStreamBeginCapture(stream: u64) => capture::begin::<false>(stream),
    cuStreamEndCapture(stream: u64, out: Out<u64>) => capture::end(stream, out),
    cuStreamIsCapturing(stream: u64, out: Out<i32>) => capture::status(stream, out),
    cuStreamGetCaptureInfo(stream: u64, out: Out<i32>, number: Out<u64>) => capture::details_v1(stream, out, number),
    cuStreamGetCaptureInfo_v2(stream: u64, out: Out<i32>, number: Out<u64>, graph: Out<u64>, nodes: Out<u64>, count: Out<u64>) =>
        capture::details_v2(stream, out, number, graph, nodes, count),
    cuStreamGetCaptureInfo_v3(
        stream: u64, out: Out<i32>, number: Out<u64>, graph: Out<u64>, nodes: Out<u64>, data: Out<u64>, count: Out<u64>
    ) => capture::details(stream, out, number, graph, nodes, data, count),
    cuThreadExchangeStreamCaptureMode(mode: Option<&mut i32>) => capture::exchange_mode(mode),
    cuGraphInstantiate | cuGraphInstantiateWithFlags(out: Out<u64>, graph: u64) => graph::instantiate(out, graph),
    cuGraphLaunch(graph: u64, stream: u64) => graph::launch(graph, stream),
    cuGraphDestroy | cuGraphExecDestroy(graph: u64) => graph::destroy(graph),

    // These only tune performance, or count the users of a context that lasts as long as the process.
    cuFuncSetCacheConfig | cuKernelSetCacheConfig | cuCtxSetCacheConfig | cuFuncSetSharedMemConfig | cuMemAdvise
        | cuMemPrefetchAsync | cuStreamAttachMemAsync | cuProfilerStart | cuProfilerStop | cuDevicePrimaryCtxSetFlags
        | cuDevicePrimaryCtxRelease() => 0,
}
