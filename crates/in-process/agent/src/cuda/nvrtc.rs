//! Intercepts NVRTC, NVIDIA's run-time compiler, to get the PTX and the source text of what a program compiles.
//!
//! Invariant: each function of NVRTC is called and replaced with the signature that `nvrtc.h` gives its name.
#![allow(unsafe_code)]

use super::image_sources;
use crate::interpose::patch::{self, Patch};
use crate::interpose::symbol_tables::redirect_exports;
use crate::interpose::wrap::{CallOriginal, RawArguments, wrap};
use crate::process::{CFunction, UserPtr, UserString};
use object::{Object, ObjectSymbol};
use std::ffi::CString;
use std::io;
use std::path::Path;
use warpstep_agent_protocol::GENERATED_SOURCES_VARIABLE;
use warpstep_agent_protocol::capture::SOURCES_VARIABLE;

fn address_of(file: &object::File<'_>, bias: u64, name: &str) -> Option<u64> {
    Some(bias + file.dynamic_symbols().find(|symbol| symbol.name() == Ok(name))?.address())
}

/// Makes NVRTC return PTX when it is asked for a cubin, which the virtual GPU cannot run. Any driver loads PTX too.
///
/// # Safety
/// `file` must be NVRTC, loaded at `bias`, and not yet in use.
pub unsafe fn return_ptx_for_cubins(file: &object::File<'_>, bias: u64) -> io::Result<()> {
    let patch = |suffix| {
        let original = address_of(file, bias, &format!("nvrtcGetCUBIN{suffix}"))?;
        let replacement = address_of(file, bias, &format!("nvrtcGetPTX{suffix}"))?;
        Some(Patch { original, name: "nvrtcGetCUBIN", replacement })
    };
    let patches: Vec<_> = ["", "Size"].into_iter().filter_map(patch).collect();
    // SAFETY: each pair of functions has one signature.
    if patches.is_empty() { Ok(()) } else { unsafe { patch::apply(&patches) }.map(drop) }
}

/// Saves each source text for a recording. With `remembers_ptx`, which is for a real GPU, it also remembers the PTX of
/// each cubin, while the program still gets the cubin.
///
/// # Safety
/// `file` must be NVRTC, loaded at `bias`.
pub unsafe fn record_compilations(file: &object::File<'_>, bias: u64, remembers_ptx: bool) -> io::Result<()> {
    let function = |name| address_of(file, bias, name).map(CFunction);
    let getters = || {
        Some(OutputGetters {
            cubin_size: function("nvrtcGetCUBINSize")?,
            ptx_size: function("nvrtcGetPTXSize")?,
            ptx: function("nvrtcGetPTX")?,
        })
    };
    // SAFETY: each wrapper gets the arguments of the function that it is written for.
    unsafe {
        redirect_exports(file, bias, &|name, address| match name {
            "nvrtcCreateProgram" => Some(wrap(address, |arguments, original| create_program(arguments, original))),
            "nvrtcGetCUBIN" if remembers_ptx => {
                let getters = getters()?;
                Some(wrap(address, move |arguments, original| getters.get_cubin(arguments, original)))
            }
            _ => None,
        })
    }
}

/// Gives a file to each source text that has none, so that its lines can be shown.
///
/// # Safety
/// `file` must be NVRTC, loaded at `bias`.
pub unsafe fn keep_sources(file: &object::File<'_>, bias: u64) -> io::Result<()> {
    let create = |address| {
        move |arguments: &RawArguments, original: CallOriginal<'_>| {
            // SAFETY: these are the arguments of `nvrtcCreateProgram`, of which the text and the name are strings.
            let [text, name] = [1, 2].map(|index| unsafe { UserString::from_address(arguments[index]) }.read());
            let Some(text) = text.ok().and_then(|text| saved_with_line_directive(&text, &name.unwrap_or_default()))
            else {
                return original();
            };
            let mut arguments = *arguments;
            arguments[1] = text.as_ptr() as u64;
            // SAFETY: only the text has changed, and NVRTC copies that.
            unsafe { CFunction(address).call(arguments) }
        }
    };
    // SAFETY: the wrapper takes the same arguments.
    unsafe {
        redirect_exports(file, bias, &|name, address| {
            (name == "nvrtcCreateProgram").then(|| wrap(address, create(address)))
        })
    }
}

/// Saves a text, and returns it after a directive that names the copy. The program's own name for it must stay, since
/// NVRTC looks for headers beside that.
fn saved_with_line_directive(text: &str, name: &str) -> Option<CString> {
    let name = Path::new(if name.is_empty() { "default_program" } else { name });
    let is_lasting_file =
        !name.starts_with(std::env::temp_dir()) && std::fs::read(name).is_ok_and(|own| own == text.as_bytes());
    if is_lasting_file || text.contains(char::REPLACEMENT_CHARACTER) || text.starts_with('\u{feff}') {
        return None;
    }
    let directory = Path::new(&std::env::var_os(GENERATED_SOURCES_VARIABLE)?)
        .join(format!("{:016x}", image_sources::hash(text.as_bytes())));
    let path = directory.join(name.file_name()?);
    if !path.exists() {
        let partial = directory.join(std::process::id().to_string());
        std::fs::create_dir_all(&directory)
            .and_then(|()| std::fs::write(&partial, text))
            .and_then(|()| std::fs::rename(partial, &path))
            .ok()?;
    }
    let quoted =
        path.to_str().filter(|path| !path.contains(char::is_control))?.replace('\\', "\\\\").replace('"', "\\\"");
    CString::new(format!("#line 1 \"{quoted}\"\n{text}")).ok()
}

/// # Safety
/// The arguments must be those of a call to `nvrtcCreateProgram`.
unsafe fn create_program(&[_, text, name, ..]: &RawArguments, original: CallOriginal<'_>) -> u32 {
    let code = original();
    if let Some(directory) = std::env::var_os(SOURCES_VARIABLE).filter(|_| code == 0) {
        // SAFETY: both are strings, or null.
        let [name, text] = [name, text].map(|address| unsafe { UserString::from_address(address) }.read());
        let name = name.ok().filter(|name| !name.is_empty());
        let contents = format!("{}\0{}", name.as_deref().unwrap_or("default_program"), text.unwrap_or_default());
        let path = Path::new(&directory).join(image_sources::hash(contents.as_bytes()).to_string());
        let _ = std::fs::write(path, contents);
    }
    code
}

/// NVRTC's functions that return the outputs of a compilation.
#[derive(Clone, Copy)]
struct OutputGetters {
    cubin_size: CFunction,
    ptx_size: CFunction,
    ptx: CFunction,
}

impl OutputGetters {
    /// # Safety
    /// The arguments must be those of a call to `nvrtcGetCUBIN`.
    unsafe fn get_cubin(self, &[program, out, ..]: &RawArguments, original: CallOriginal<'_>) -> u32 {
        let code = original();
        // SAFETY: the module's invariant. The buffers have the sizes that NVRTC reports.
        unsafe {
            let size = |getter: CFunction| {
                let mut size = 0u64;
                (getter.call([program, &raw mut size as u64]) == 0 && size > 1).then_some(size)
            };
            if let (0, Some(cubin_size), Some(ptx_size)) = (code, size(self.cubin_size), size(self.ptx_size)) {
                let mut ptx = vec![0; ptx_size as usize];
                if self.ptx.call([program, ptx.as_mut_ptr() as u64]) == 0
                    && let Ok(cubin) = UserPtr::<u8>::from_address(out).read_array(cubin_size)
                {
                    image_sources::remember(&cubin, vec![ptx]);
                }
            }
        }
        code
    }
}
