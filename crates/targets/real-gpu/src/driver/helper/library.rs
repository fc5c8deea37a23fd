//! Loads NVIDIA's driver library, and makes raw calls into its debugger.
//!
//! Invariant: the library is never unloaded, and each [`ApiCall`] has the arguments that the header gives its function,
//! with buffers at least as large as its size arguments say. All arguments are integers or pointers.
#![allow(unsafe_code)]

use crate::api::ApiFunction;
use crate::transport::{ApiArgument, ApiCall, ApiReply};
use crate::{Error, Result};
use std::ffi::{CStr, c_void};

type RawFunction = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> u32;

/// The handle that `dlopen` returned.
#[derive(Clone, Copy)]
pub struct DriverLibrary(usize);

/// The address of a `CUDBGAPI_st`.
#[derive(Clone, Copy)]
pub struct ApiTable(usize);

fn invoke(function: usize, arguments: &[ApiArgument]) -> ApiReply {
    let mut words = [0; 8];
    let mut outputs = Vec::new();
    for (word, argument) in words.iter_mut().zip(arguments) {
        *word = match argument {
            ApiArgument::Value(value) => *value,
            ApiArgument::In(bytes) => bytes.as_ptr() as u64,
            ApiArgument::Out(size) => outputs.push_mut(vec![0u8; *size as usize]).as_mut_ptr() as u64,
        };
    }
    let [a, b, c, d, e, f, g, h] = words;
    // SAFETY: the module's invariant. The calling convention lets a function ignore extra arguments.
    let status = unsafe { std::mem::transmute::<usize, RawFunction>(function)(a, b, c, d, e, f, g, h) };
    let trimmed = |mut bytes: Vec<u8>| {
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        bytes.into()
    };
    ApiReply { status, outputs: outputs.into_iter().map(trimmed).collect() }
}

impl DriverLibrary {
    pub fn open() -> Option<DriverLibrary> {
        // SAFETY: the name is a C string, and the library's constructors are NVIDIA's own.
        let handle = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) };
        (!handle.is_null()).then_some(DriverLibrary(handle as usize))
    }

    fn symbol(self, name: &CStr) -> Result<usize> {
        // SAFETY: the handle came from `dlopen`.
        match unsafe { libc::dlsym(self.0 as *mut c_void, name.as_ptr()) } as usize {
            0 => Err(Error(format!(
                "libcuda.so.1 has no {}: it may be the toolkit's stub; take that off LD_LIBRARY_PATH",
                name.to_string_lossy()
            ))),
            address => Ok(address),
        }
    }

    pub fn call(self, name: &CStr, arguments: &[ApiArgument]) -> Result<ApiReply> {
        Ok(invoke(self.symbol(name)?, arguments))
    }

    /// Sets one of the 32-bit variables that the header declares.
    pub fn set(self, name: &CStr, value: u32) -> Result {
        // SAFETY: no thread of the library runs yet.
        unsafe { (self.symbol(name)? as *mut u32).write(value) };
        Ok(())
    }
}

impl ApiTable {
    /// Takes the table from the reply of a successful `cudbgGetAPI`.
    pub fn of(reply: &ApiReply) -> ApiTable {
        ApiTable(reply.get(0))
    }

    pub fn call(self, call: &ApiCall) -> ApiReply {
        // SAFETY: every version that we accept has all the slots of `ApiFunction`.
        invoke(unsafe { (self.0 as *const usize).add(call.slot as usize).read() }, &call.arguments)
    }

    /// Registers the callback for new events. It runs on a thread of the library, and must not call the library.
    pub fn on_event(self, callback: extern "C" fn(*mut c_void)) -> ApiReply {
        self.call(&ApiCall {
            slot: ApiFunction::setNotifyNewEventCallback41,
            arguments: vec![ApiArgument::Value(callback as usize as u64)],
        })
    }
}
