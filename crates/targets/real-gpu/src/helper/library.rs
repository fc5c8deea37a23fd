//! NVIDIA's driver library, and raw calls into its debugger.
//!
//! Invariant: the library is never unloaded, and each [`Call`] has the arguments that the header gives its slot, with
//! buffers at least as large as its size arguments say. All of them are integers or pointers.
#![allow(unsafe_code)]

use crate::api::Slot;
use crate::port::{Argument, Call, Reply};
use crate::{Error, Result};
use std::ffi::{CStr, c_void};

type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> u32;

#[derive(Clone, Copy)]
pub struct Library(usize);

/// The address of a `CUDBGAPI_st`.
#[derive(Clone, Copy)]
pub struct Table(usize);

fn invoke(function: usize, arguments: &[Argument]) -> Reply {
    let mut words = [0; 8];
    let mut outputs = Vec::new();
    for (word, argument) in words.iter_mut().zip(arguments) {
        *word = match argument {
            Argument::Value(value) => *value,
            Argument::In(bytes) => bytes.as_ptr() as u64,
            Argument::Out(size) => outputs.push_mut(vec![0u8; *size as usize]).as_mut_ptr() as u64,
        };
    }
    let [a, b, c, d, e, f, g, h] = words;
    // SAFETY: the module's invariant. The calling convention lets a function ignore extra arguments.
    let status = unsafe { std::mem::transmute::<usize, Function>(function)(a, b, c, d, e, f, g, h) };
    let trimmed = |mut bytes: Vec<u8>| {
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        bytes.into()
    };
    Reply { status, outputs: outputs.into_iter().map(trimmed).collect() }
}

impl Library {
    pub fn open() -> Option<Library> {
        // SAFETY: the name is a C string, and the library's constructors are NVIDIA's own.
        let handle = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) };
        (!handle.is_null()).then_some(Library(handle as usize))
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

    pub fn call(self, name: &CStr, arguments: &[Argument]) -> Result<Reply> {
        Ok(invoke(self.symbol(name)?, arguments))
    }

    /// `name` is one of the header's 32-bit variables.
    pub fn set(self, name: &CStr, value: u32) -> Result {
        // SAFETY: no thread of the library runs yet.
        unsafe { (self.symbol(name)? as *mut u32).write(value) };
        Ok(())
    }
}

impl Table {
    /// From the reply of a successful `cudbgGetAPI`.
    pub fn of(reply: &Reply) -> Table {
        Table(reply.get(0))
    }

    pub fn call(self, call: &Call) -> Reply {
        // SAFETY: every version that we accept has all the slots of `Slot`.
        invoke(unsafe { (self.0 as *const usize).add(call.slot as usize).read() }, &call.arguments)
    }

    /// The callback runs on a thread of the library, and must not call it.
    pub fn on_event(self, callback: extern "C" fn(*mut c_void)) -> Reply {
        self.call(&Call {
            slot: Slot::setNotifyNewEventCallback41,
            arguments: vec![Argument::Value(callback as usize as u64)],
        })
    }
}
