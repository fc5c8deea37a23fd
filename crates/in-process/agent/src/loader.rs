//! Finds each copy of the CUDA runtime in the process, before its first call.
//!
//! Invariant: the loader's records are read only inside `dl_iterate_phdr`, which keeps them alive.
#![allow(unsafe_code)]

use crate::{api, capture, compilers, give_up, patch, stripped};
use object::{Object, ObjectSymbol, SymbolKind};
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use warpstep_agent_protocol::HARDWARE_VARIABLE;
use warpstep_agent_protocol::capture::SOURCES_VARIABLE;

const REGISTER: &str = "__cudaRegisterFatBinary";

const VENDOR_LIBRARIES: [&str; 15] = [
    "libcublas",
    "libcudnn",
    "libcudss",
    "libcufft",
    "libcufile",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcustatevec",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libnvcomp",
    "libnvinfer",
    "libnvjpeg",
];

/// The files whose CUDA runtime is still NVIDIA's own.
static NOT_TAKEN_OVER: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub struct Loaded {
    /// Empty for the executable.
    path: PathBuf,
    pub bias: u64,
    pub segments: Vec<Range<u64>>,
}

impl Loaded {
    pub fn holds(&self, address: u64) -> bool {
        self.segments.iter().any(|segment| segment.contains(&address))
    }

    pub fn full_path(&self) -> PathBuf {
        let path = if self.path.as_os_str().is_empty() { Path::new("/proc/self/exe") } else { &self.path };
        path.canonicalize().unwrap_or_else(|_| path.into())
    }

    pub fn is_vendor_library(&self) -> bool {
        self.name().is_some_and(|name| VENDOR_LIBRARIES.iter().any(|start| name.starts_with(start)))
    }

    pub fn has_own_runtime(&self) -> bool {
        NOT_TAKEN_OVER.lock().is_ok_and(|paths| paths.contains(&self.path))
    }

    pub fn name(&self) -> Option<String> {
        Some(self.path.file_name()?.to_string_lossy().into_owned())
    }
}

pub fn loaded_files() -> Vec<Loaded> {
    unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `files` is the vector below.
        let (info, files) = unsafe { (&*info, &mut *files.cast::<Vec<Loaded>>()) };
        // SAFETY: the record's name and program headers are valid during this call.
        let (name, headers) = unsafe {
            (CStr::from_ptr(info.dlpi_name), std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD).map(|header| {
            let start = info.dlpi_addr.wrapping_add(header.p_vaddr);
            start..start + header.p_memsz
        });
        let path = OsStr::from_bytes(name.to_bytes()).into();
        files.push(Loaded { path, bias: info.dlpi_addr, segments: segments.collect() });
        0
    }
    let mut files = Vec::new();
    // SAFETY: `collect` is the only user of the pointer.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut files).cast()) };
    files
}

/// Every file's `_init` calls this just before its constructors, which is where fat binaries are registered.
/// A constructor of our own would run too late for linked libraries, and never for those that are `dlopen`ed.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    /// Each file seen, and the address of one entry in it if it was patched.
    static SEEN: Mutex<Vec<(PathBuf, u64, Option<patch::Witness>)>> = Mutex::new(Vec::new());
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    // Preparing may load a library, which calls this again.
    if !IS_PREPARED.swap(true, Ordering::Relaxed) {
        crate::link::remember_addresses();
        crate::tracing::prepare();
    }
    let is_on_hardware = std::env::var_os(HARDWARE_VARIABLE).is_some();
    if is_on_hardware && !capture::is_wanted() {
        return;
    }
    let Ok(mut seen) = SEEN.lock() else { return };
    let files = loaded_files();
    // A library that was closed and opened again has its old address but none of our patches.
    seen.retain(|(path, bias, witness)| {
        files.iter().any(|file| (&file.path, &file.bias) == (path, bias))
            && witness.as_ref().is_none_or(patch::Witness::holds)
    });
    for file in files {
        if !seen.iter().any(|(path, bias, _)| (&file.path, &file.bias) == (path, bias)) {
            let witness = take_over(&file, is_on_hardware);
            seen.push((file.path, file.bias, witness));
        }
    }
}

fn is_entry_name(name: &str) -> bool {
    name.starts_with("cuda") || name.starts_with("__cuda")
}

/// The static runtime is one object file, whose entries lie among its own helpers. A user's `cudaFoo` lies outside.
fn static_runtime<'a, 'n>(functions: &'a mut [(&'n str, u64)]) -> &'a [(&'n str, u64)] {
    let is_helper = |(name, _): &(&str, u64)| name.starts_with("libcudart_static_");
    if !functions.iter().any(is_helper) {
        return &[];
    }
    functions.sort_unstable_by_key(|&(_, address)| address);
    let mut runs = functions.split(|function| !is_helper(function) && !is_entry_name(function.0));
    let run = runs.find(|run| run.iter().any(|(name, _)| *name == REGISTER)).unwrap_or_default();
    &run[run.iter().position(is_helper).unwrap_or(0)..run.iter().rposition(is_helper).unwrap_or(0)]
}

fn take_over(loaded: &Loaded, is_on_hardware: bool) -> Option<patch::Witness> {
    let is_named = |start: &str| loaded.name().is_some_and(|name| name.starts_with(start));
    let is_set = |variable| std::env::var_os(variable).is_some();
    let is_compiler = is_named("libnvrtc.") || is_named("libnvJitLink.");
    if is_on_hardware && !is_compiler {
        return None;
    }
    let is_executable = loaded.path.as_os_str().is_empty();
    let path = if is_executable { Path::new("/proc/self/exe") } else { &loaded.path };
    // SAFETY: the process is already running this file, so it must not change in any case.
    let bytes = unsafe { memmap2::Mmap::map(&File::open(path).ok()?) }.ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    let shown = || loaded.full_path().display().to_string();
    if is_compiler {
        let result = match loaded.bias {
            bias if is_named("libnvJitLink.") => compilers::take_over_linker(&file, bias),
            bias if is_on_hardware => compilers::watch_nvrtc(&file, bias, true),
            bias if is_set(SOURCES_VARIABLE) => {
                compilers::take_over_nvrtc(&file, bias).and_then(|()| compilers::watch_nvrtc(&file, bias, false))
            }
            bias => compilers::take_over_nvrtc(&file, bias),
        };
        result.unwrap_or_else(|error| give_up(&format!("cannot redirect {}: {error}", shown())));
        return None;
    }
    // These hold only machine code. Their first call to the driver gets them a message.
    if loaded.is_vendor_library() {
        return None;
    }
    let is_shared_runtime = is_named("libcudart");

    let mut functions: Vec<(&str, u64)> = (if is_shared_runtime { file.dynamic_symbols() } else { file.symbols() })
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition())
        .filter_map(|symbol| Some((symbol.name().ok()?, symbol.address())))
        .collect();
    let mut entries = if is_shared_runtime { &functions } else { static_runtime(&mut functions) }.to_vec();
    entries.retain(|(name, _)| is_entry_name(name));
    if !entries.iter().any(|(name, _)| *name == REGISTER) {
        let has_kernels = file.section_by_name(".nvFatBinSegment").is_some();
        if !has_kernels || file.dynamic_symbols().any(|symbol| symbol.name() == Ok(REGISTER)) {
            return None;
        }
        entries = stripped::entries(&file).unwrap_or_default();
        if entries.is_empty() {
            let message = format!(
                "{} is stripped, and the CUDA runtime inside it cannot be found with certainty; \
                 use the unstripped file, strip with --strip-debug, or link with -cudart shared",
                shown()
            );
            if is_executable {
                give_up(&message);
            }
            eprintln!("warpstep: {message}");
            NOT_TAKEN_OVER.lock().ok()?.push(loaded.path.clone());
            return None;
        }
    }
    let is_cuda_12 = entries.iter().any(|(name, _)| *name == "cudaGetDeviceProperties_v2");
    let jumps =
        entries.iter().filter(|(name, _)| !api::works_without_a_driver(name)).map(|&(name, address)| patch::Jump {
            from: loaded.bias.wrapping_add(address),
            name,
            to: api::entry(name, is_cuda_12).unwrap_or(api::unsupported as *const () as usize),
        });
    match patch::apply(&jumps.collect::<Vec<_>>()) {
        Ok(witness) => Some(witness),
        Err(error) => give_up(&format!("cannot redirect the CUDA runtime in {}: {error}", shown())),
    }
}
