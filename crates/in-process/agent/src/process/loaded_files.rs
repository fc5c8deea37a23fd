//! Lists the executable and the shared libraries that the dynamic loader has mapped.
//!
//! Invariant: the loader's program headers are read only inside `dl_iterate_phdr`, which keeps them alive.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct LoadedFile {
    /// The path is empty for the executable.
    pub path: PathBuf,
    /// What the loader added to the file's link-time addresses.
    pub bias: u64,
    pub segments: Vec<Range<u64>>,
}

impl LoadedFile {
    pub fn contains(&self, address: u64) -> bool {
        self.segments.iter().any(|segment| segment.contains(&address))
    }

    pub fn is_executable(&self) -> bool {
        self.path.as_os_str().is_empty()
    }

    pub fn is_agent(&self) -> bool {
        self.contains(loaded_files as *const () as u64)
    }

    /// Returns a path by which the file can be opened.
    pub fn readable_path(&self) -> &Path {
        if self.is_executable() { Path::new("/proc/self/exe") } else { &self.path }
    }

    pub fn full_path(&self) -> PathBuf {
        let path = self.readable_path();
        path.canonicalize().unwrap_or_else(|_| path.into())
    }

    pub fn name(&self) -> Option<String> {
        Some(self.path.file_name()?.to_string_lossy().into_owned())
    }

    pub fn name_starts_with(&self, prefix: &str) -> bool {
        self.path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
    }
}

/// The executable comes first.
pub fn loaded_files() -> Vec<LoadedFile> {
    unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `files` is the vector below.
        let (info, files) = unsafe { (&*info, &mut *files.cast::<Vec<LoadedFile>>()) };
        // SAFETY: the record's name and program headers are valid during this call.
        let (name, headers) = unsafe {
            (CStr::from_ptr(info.dlpi_name), std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD).map(|header| {
            let start = info.dlpi_addr.wrapping_add(header.p_vaddr);
            start..start + header.p_memsz
        });
        let path = OsStr::from_bytes(name.to_bytes()).into();
        files.push(LoadedFile { path, bias: info.dlpi_addr, segments: segments.collect() });
        0
    }
    let mut files = Vec::new();
    // SAFETY: `collect` is the only user of the pointer.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut files).cast()) };
    files
}

/// Returns the path of the file that the loader has mapped at this address.
pub fn file_at(address: u64) -> Option<String> {
    // SAFETY: a zeroed record is valid. `dladdr` does not dereference the address, and on success it sets the name.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as _, &mut found) != 0).then(|| CStr::from_ptr(found.dli_fname).to_string_lossy().into())
    }
}
