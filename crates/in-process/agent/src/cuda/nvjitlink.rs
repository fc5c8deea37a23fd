//! Intercepts nvJitLink, NVIDIA's run-time linker. Its output is machine code, which the virtual GPU cannot run, so the
//! inputs of each link are remembered under the cubin that it produces.
//!
//! Invariant: each function is called and replaced with the signature that `nvJitLink.h` gives its name. The
//! replacements are called only by the program, with arguments that are valid for the originals.
#![allow(unsafe_code)]

use super::image_sources::{remember, sources_of};
use crate::interpose::symbol_tables::redirect_exports;
use crate::process::{CFunction, UserPtr, UserString, lock};
use std::collections::BTreeMap;
use std::ffi::CString;
use std::io;
use std::sync::Mutex;

/// The `nvJitLinkInputType` of the intermediate code for link-time optimisation.
const LTO_IR: u32 = 3;

#[derive(Default)]
struct PendingLink {
    options: Vec<CString>,
    inputs: Vec<LinkInput>,
}

struct LinkInput {
    kind: u32,
    bytes: Vec<u8>,
}

/// The library's own functions, by their names without `nvJitLink`.
static ORIGINALS: Mutex<BTreeMap<String, CFunction>> = Mutex::new(BTreeMap::new());
/// The links that have not yet produced a cubin, by handle.
static LINKS: Mutex<BTreeMap<u64, PendingLink>> = Mutex::new(BTreeMap::new());

/// # Safety
/// `file` must be nvJitLink, loaded at `bias`.
pub unsafe fn intercept(file: &object::File<'_>, bias: u64) -> io::Result<()> {
    let replace = |name: &str, address| {
        // Each function also has names such as `__nvJitLinkCreate_12_6`.
        let name = name.trim_start_matches('_').split('_').next()?.strip_prefix("nvJitLink")?;
        lock(&ORIGINALS).insert(name.into(), CFunction(address));
        Some(Ok(match name {
            "Create" => create as *const (),
            "AddData" => add_data as *const (),
            "AddFile" => add_file as *const (),
            "GetLinkedCubin" => get_linked_cubin as *const (),
            _ => return None,
        } as u64))
    };
    // SAFETY: the module's invariant.
    unsafe { redirect_exports(file, bias, &replace) }
}

/// # Safety
/// The arguments must be valid for the function of this name.
unsafe fn call_original<const N: usize>(name: &str, arguments: [u64; N]) -> u32 {
    let function = lock(&ORIGINALS).get(name).copied();
    // SAFETY: the function's contract.
    function.map_or(u32::MAX, |function| unsafe { function.call(arguments) })
}

fn add_input(link: u64, kind: u32, bytes: Option<Vec<u8>>) {
    lock(&LINKS).entry(link).or_default().inputs.extend(bytes.map(|bytes| LinkInput { kind, bytes }));
}

unsafe extern "C" fn create(out: UserPtr<u64>, count: u32, options: UserPtr<UserString>) -> u32 {
    // SAFETY: the module's invariant.
    let code = unsafe { call_original("Create", [out.address(), count.into(), options.address()]) };
    if code == 0
        && let Ok(link) = out.read()
    {
        // SAFETY: the module's invariant.
        let options = unsafe { options.read_array(count.into()) }.unwrap_or_default();
        let options = options.into_iter().filter_map(|option| CString::new(option.read().ok()?).ok()).collect();
        lock(&LINKS).insert(link, PendingLink { options, inputs: Vec::new() });
    }
    code
}

unsafe extern "C" fn add_data(link: u64, kind: u32, data: UserPtr<u8>, size: u64, name: u64) -> u32 {
    // SAFETY: the module's invariant.
    unsafe {
        let code = call_original("AddData", [link, kind.into(), data.address(), size, name]);
        if code == 0 {
            add_input(link, kind, data.read_array(size).ok());
        }
        code
    }
}

unsafe extern "C" fn add_file(link: u64, kind: u32, path: u64) -> u32 {
    // SAFETY: the module's invariant.
    unsafe {
        let code = call_original("AddFile", [link, kind.into(), path]);
        if code == 0 {
            add_input(link, kind, UserString::from_address(path).read().ok().and_then(|path| std::fs::read(path).ok()));
        }
        code
    }
}

unsafe extern "C" fn get_linked_cubin(link: u64, out: UserPtr<u8>) -> u32 {
    // SAFETY: the module's invariant.
    let code = unsafe { call_original("GetLinkedCubin", [link, out.address()]) };
    let Some(PendingLink { options, inputs }) = lock(&LINKS).remove(&link) else { return code };
    let mut size = 0;
    // SAFETY: the link is complete, and the original has written a cubin of this size.
    if code == 0
        && unsafe { call_original("GetLinkedCubinSize", [link, &raw mut size as u64]) } == 0
        && let Ok(cubin) = unsafe { out.read_array(size) }
    {
        let (intermediate, others): (Vec<_>, Vec<_>) = inputs.into_iter().partition(|input| input.kind == LTO_IR);
        let ptx = (!intermediate.is_empty()).then(|| link_to_ptx(&options, &intermediate)).flatten();
        remember(&cubin, ptx.into_iter().chain(others.into_iter().flat_map(|input| sources_of(input.bytes))).collect());
    }
    code
}

/// Links the intermediate code a second time, stopping at PTX.
fn link_to_ptx(options: &[CString], inputs: &[LinkInput]) -> Option<Vec<u8>> {
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).chain([c"-ptx".as_ptr()]).collect();
    let mut link = 0u64;
    let mut size = 0u64;
    // SAFETY: the module's invariant. Each pointer is to local data of the size that is passed or was reported.
    unsafe {
        if call_original("Create", [&raw mut link as u64, options.len() as u64, options.as_ptr() as u64]) != 0 {
            return None;
        }
        let add = |LinkInput { kind, bytes }: &LinkInput| {
            let arguments = [link, (*kind).into(), bytes.as_ptr() as u64, bytes.len() as u64, c"".as_ptr() as u64];
            call_original("AddData", arguments) == 0
        };
        let is_linked = inputs.iter().all(add)
            && call_original("Complete", [link]) == 0
            && call_original("GetLinkedPtxSize", [link, &raw mut size as u64]) == 0;
        let mut ptx = vec![0; size as usize];
        let is_read = is_linked && call_original("GetLinkedPtx", [link, ptx.as_mut_ptr() as u64]) == 0;
        call_original("Destroy", [&raw mut link as u64]);
        is_read.then_some(ptx)
    }
}
