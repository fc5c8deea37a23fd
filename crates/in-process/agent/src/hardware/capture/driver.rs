//! The calls that capturing itself makes to NVIDIA's driver, on the program's threads.
//!
//! Invariant: each function is called with the signature that `cuda.h` gives it, and only with handles that the program
//! or the driver has supplied.
#![allow(unsafe_code)]

use crate::process::{CFunction, DynamicLibrary, UserString};
use std::collections::{BTreeSet, HashMap};
use std::ffi::{CStr, CString};
use warpstep_agent_protocol::CudaError;
use warpstep_agent_protocol::capture::STAGED;

/// `CU_STREAM_CAPTURE_MODE_RELAXED`.
pub const RELAXED_CAPTURE_MODE: u32 = 2;
/// `CUlimit`.
const STACK_SIZE: u64 = 0;
const HEAP_SIZE: u64 = 2;

/// A handle of the driver's, such as a context, stream, module or function. The driver may dereference it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DriverHandle(u64);

impl DriverHandle {
    /// # Safety
    /// The value must be a handle that the program passed to the driver, or that the driver returned.
    pub unsafe fn from_raw(raw: u64) -> DriverHandle {
        DriverHandle(raw)
    }

    pub fn raw(self) -> u64 {
        self.0
    }
}

#[derive(Default)]
pub struct DriverClient {
    /// The functions that have been looked up.
    functions: HashMap<&'static CStr, Option<CFunction>>,
    /// The kernel of `stage.ptx` in each context.
    staging_kernels: HashMap<DriverHandle, u64>,
}

impl DriverClient {
    /// # Safety
    /// The arguments must be valid for the driver's function of this name.
    unsafe fn call<const N: usize>(&mut self, name: &'static CStr, arguments: [u64; N]) -> u32 {
        let function = *self.functions.entry(name).or_insert_with(|| DynamicLibrary::cuda_driver()?.function(name));
        // SAFETY: the function's contract.
        function.map_or(CudaError::NotSupported as u32, |function| unsafe { function.call(arguments) })
    }

    /// Calls one of the many functions that write their result through the first argument.
    ///
    /// # Safety
    /// The result must have at most 8 bytes, and `argument` must be valid as the second argument, if there is one.
    unsafe fn query(&mut self, name: &'static CStr, argument: u64) -> Option<u64> {
        let mut result = 0u64;
        // SAFETY: the function's contract.
        (unsafe { self.call(name, [&raw mut result as u64, argument]) } == 0).then_some(result)
    }

    /// A launch may be given a library's kernel or a module's function, so this tries both.
    pub fn kernel_name(&mut self, function: DriverHandle) -> Option<String> {
        // SAFETY: the module's invariant. Both return the address of a string.
        unsafe {
            let name = self.query(c"cuKernelGetName", function.0).or_else(|| self.query(c"cuFuncGetName", function.0));
            UserString::from_address(name?).read().ok()
        }
    }

    pub fn module_of_function(&mut self, function: DriverHandle) -> Option<DriverHandle> {
        // SAFETY: the module's invariant.
        unsafe { self.query(c"cuFuncGetModule", function.0) }.map(DriverHandle)
    }

    pub fn library_of_kernel(&mut self, kernel: DriverHandle) -> Option<DriverHandle> {
        // SAFETY: the module's invariant.
        unsafe { self.query(c"cuKernelGetLibrary", kernel.0) }.map(DriverHandle)
    }

    pub fn module_of_library(&mut self, library: DriverHandle) -> Option<DriverHandle> {
        // SAFETY: the module's invariant.
        unsafe { self.query(c"cuLibraryGetModule", library.0) }.map(DriverHandle)
    }

    pub fn current_context(&mut self) -> DriverHandle {
        // SAFETY: the module's invariant.
        DriverHandle(unsafe { self.query(c"cuCtxGetCurrent", 0) }.unwrap_or(0))
    }

    pub fn stack_limit(&mut self) -> u64 {
        // SAFETY: the module's invariant.
        unsafe { self.query(c"cuCtxGetLimit", STACK_SIZE) }.unwrap_or(0)
    }

    pub fn heap_limit(&mut self) -> u64 {
        // SAFETY: the module's invariant.
        unsafe { self.query(c"cuCtxGetLimit", HEAP_SIZE) }.unwrap_or(0)
    }

    pub fn gpu_name(&mut self) -> String {
        let mut name = [0u8; 256];
        // SAFETY: the module's invariant. The length leaves the last NUL in place.
        unsafe {
            let device = self.query(c"cuCtxGetDevice", 0).unwrap_or(0);
            self.call(c"cuDeviceGetName", [name.as_mut_ptr() as u64, name.len() as u64 - 1, device]);
        }
        CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into()
    }

    pub fn variable_address(&mut self, module: DriverHandle, name: String) -> Option<u64> {
        let name = CString::new(name).ok()?;
        let mut address = 0u64;
        let arguments = [&raw mut address as u64, 0, module.0, name.as_ptr() as u64];
        // SAFETY: the module's invariant. The pointer for the size may be null.
        (unsafe { self.call(c"cuModuleGetGlobal_v2", arguments) } == 0).then_some(address)
    }

    pub fn allocation_size(&mut self, address: u64) -> Option<u64> {
        let mut size = 0u64;
        // SAFETY: the module's invariant. The pointer for the base may be null.
        (unsafe { self.call(c"cuMemGetAddressRange_v2", [0, &raw mut size as u64, address]) } == 0).then_some(size)
    }

    /// Whether a launch in this stream runs at once. Otherwise it goes into a graph, or the driver refuses it.
    pub fn runs_launches(&mut self, stream: DriverHandle) -> bool {
        let mut status = 0u32;
        // SAFETY: the module's invariant.
        unsafe { self.call(c"cuStreamIsCapturing", [stream.0, &raw mut status as u64]) == 0 && status == 0 }
    }

    /// Sets this thread's stream capture mode, and returns the previous one.
    pub fn exchange_capture_mode(&mut self, mut mode: u32) -> u32 {
        // SAFETY: the module's invariant.
        unsafe { self.call(c"cuThreadExchangeStreamCaptureMode", [&raw mut mode as u64]) };
        mode
    }

    /// Copies memory to the host, and returns whether that worked. With a stream, the copy involves no other stream.
    ///
    /// # Safety
    /// The range must be memory that the driver knows. It would take any other address for plain host memory.
    pub unsafe fn read(&mut self, address: u64, bytes: &mut [u8], stream: Option<DriverHandle>) -> bool {
        let to = bytes.as_mut_ptr() as u64;
        let size = bytes.len() as u64;
        // SAFETY: the function's contract. The copy is complete before `bytes` is used.
        unsafe {
            match stream {
                Some(stream) => {
                    self.call(c"cuMemcpyAsync", [to, address, size, stream.0]) == 0 && self.wait_for_stream(stream) == 0
                }
                None => self.call(c"cuMemcpy", [to, address, size]) == 0,
            }
        }
    }

    fn staging_kernel(&mut self) -> Option<u64> {
        const PTX: &str = concat!(include_str!("stage.ptx"), "\0");
        let context = self.current_context();
        if !self.staging_kernels.contains_key(&context) {
            let mut kernel = 0u64;
            // SAFETY: the module's invariant.
            unsafe {
                let module = self.query(c"cuModuleLoadData", PTX.as_ptr() as u64)?;
                let name = c"warpstep_stage".as_ptr() as u64;
                (self.call(c"cuModuleGetFunction", [&raw mut kernel as u64, module, name]) == 0).then_some(())?;
            }
            self.staging_kernels.insert(context, kernel);
        }
        self.staging_kernels.get(&context).copied()
    }

    /// Serves `CaptureRequest::Stage`, by adding one kernel to the graph. With `None`, that kernel does nothing. The
    /// memory is never freed, since the graph writes it at every launch.
    ///
    /// # Safety
    /// As for [`DriverClient::read`], for each range.
    pub unsafe fn stage(&mut self, ranges: Option<&[(u64, u64)]>, stream: DriverHandle) -> Option<u64> {
        const TABLE_ROWS: usize = 250;
        const THREADS: u64 = 256;
        let kernel = self.staging_kernel()?;
        let mut table = [[0u64; 2]; TABLE_ROWS];
        let mut blocks = 1;
        // SAFETY: the function's contract. The new memory has room for all the ranges.
        unsafe {
            if let Some(ranges) = ranges.filter(|ranges| ranges.len() < TABLE_ROWS) {
                let size = ranges.iter().fold(size_of_val(&STAGED) as u64, |total, range| total + range.1);
                table[0] =
                    [self.query(c"cuMemAlloc_v2", size).unwrap_or(0), (ranges.len() as u64) << 32 | u64::from(STAGED)];
                table[1..].iter_mut().zip(ranges).for_each(|(row, &range)| *row = range.into());
                blocks = size.div_ceil(THREADS).min(1024);
            }
            let parameters = [table.as_ptr() as u64];
            let launch = [kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream.0, parameters.as_ptr() as u64, 0];
            (self.call(c"cuLaunchKernel", launch) == 0 && table[0][0] != 0).then_some(table[0][0])
        }
    }

    /// A context that has been destroyed takes its kernel with it, and its handle may be used again.
    pub fn forget_staging_kernels(&mut self) {
        self.staging_kernels.clear();
    }

    /// Returns the driver's error code.
    pub fn wait_for_stream(&mut self, stream: DriverHandle) -> u32 {
        // SAFETY: the module's invariant.
        unsafe { self.call(c"cuStreamSynchronize", [stream.0]) }
    }

    /// Returns the driver's error code.
    pub fn wait_for_current_context(&mut self) -> u32 {
        // SAFETY: it has no arguments.
        unsafe { self.call(c"cuCtxSynchronize", []) }
    }

    /// Ignores a kernel's failure, which stays with its context for the program to find.
    fn wait_for_context(&mut self, context: DriverHandle) {
        // SAFETY: the module's invariant.
        unsafe {
            if self.call(c"cuCtxPushCurrent_v2", [context.0]) == 0 {
                self.wait_for_current_context();
                self.query(c"cuCtxPopCurrent_v2", 0);
            }
        }
    }

    /// Waits for these contexts, and for each device's primary context if it is in use.
    pub fn wait_for_all(&mut self, created: &BTreeSet<DriverHandle>) {
        created.iter().for_each(|&context| self.wait_for_context(context));
        // SAFETY: the module's invariant.
        unsafe {
            for ordinal in 0..self.query(c"cuDeviceGetCount", 0).unwrap_or(0) {
                let Some(device) = self.query(c"cuDeviceGet", ordinal) else { continue };
                let mut flags = 0u32;
                let mut is_active = 0u32;
                self.call(c"cuDevicePrimaryCtxGetState", [device, &raw mut flags as u64, &raw mut is_active as u64]);
                if is_active != 0
                    && let Some(context) = self.query(c"cuDevicePrimaryCtxRetain", device)
                {
                    self.wait_for_context(DriverHandle(context));
                    self.call(c"cuDevicePrimaryCtxRelease_v2", [device]);
                }
            }
        }
    }
}
