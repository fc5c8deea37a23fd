//! NVRTC and nvJitLink give the program machine code, which the virtual GPU cannot run. So NVRTC is made to give its PTX
//! instead, which any driver loads too, and what goes into nvJitLink is remembered by the cubin that comes out.

use crate::{cupti, foreign, patch, wrap};
use object::{Object, ObjectSymbol};
use std::collections::BTreeMap;
use std::ffi::CString;
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use warpstep_agent_protocol::capture::SOURCES_VARIABLE;

/// `nvJitLinkInputType`.
const LTO_IR: u64 = 3;

#[derive(Default, Clone)]
struct Link {
    options: Vec<CString>,
    inputs: Vec<(u64, Vec<u8>)>,
}

struct State {
    /// The compilers' own functions.
    originals: BTreeMap<String, u64>,
    links: BTreeMap<u64, Link>,
    /// By the hash of what they were linked into.
    sources: BTreeMap<u64, Vec<Vec<u8>>>,
}

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> =
        Mutex::new(State { originals: BTreeMap::new(), links: BTreeMap::new(), sources: BTreeMap::new() });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn hash(image: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    // Padding is no part of an image.
    hasher.write(&image[..image.iter().rposition(|&byte| byte != 0).unwrap_or(0)]);
    hasher.finish()
}

pub fn remember(image: &[u8], sources: Vec<Vec<u8>>) {
    state().sources.insert(hash(image), sources);
}

/// What an image was linked from, or else itself.
pub fn sources_of(image: Vec<u8>) -> Vec<Vec<u8>> {
    let sources = &state().sources;
    (!sources.is_empty()).then(|| sources.get(&hash(&image)).cloned()).flatten().unwrap_or_else(|| vec![image])
}

/// Triton's cubins carry their PTX without its lines, but its cache has the whole text beside each.
pub fn from_triton(kernel: &str, cubin: &[u8]) -> Option<Vec<u8>> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let home = || Some(variable("TRITON_HOME").or_else(|| variable("HOME"))?.join(".triton/cache"));
    let cache = variable("TRITON_CACHE_DIR").or_else(home).filter(|_| cubin.starts_with(&object::elf::ELFMAG))?;
    let mut entries = cache.read_dir().ok()?.flatten().map(|entry| entry.path());
    let holds_it =
        |entry: &PathBuf| std::fs::read(entry.join(format!("{kernel}.cubin"))).is_ok_and(|own| own.starts_with(cubin));
    std::fs::read(entries.find(holds_it)?.join(format!("{kernel}.ptx"))).ok()
}

pub fn take_over_nvrtc(file: &object::File<'_>, bias: u64) -> io::Result<()> {
    let address =
        |name: String| Some(bias + file.dynamic_symbols().find(|symbol| symbol.name() == Ok(&name))?.address());
    let jump = |suffix| {
        let from = address(format!("nvrtcGetCUBIN{suffix}"))?;
        let to = address(format!("nvrtcGetPTX{suffix}"))?;
        Some(patch::Jump { from, name: "nvrtcGetCUBIN", to: to as usize })
    };
    let jumps: Vec<_> = ["", "Size"].into_iter().filter_map(jump).collect();
    if jumps.is_empty() { Ok(()) } else { patch::apply(&jumps).map(drop) }
}

pub fn take_over_linker(file: &object::File<'_>, bias: u64) -> io::Result<()> {
    wrap::redirect_exports(file, bias, |name, address| {
        // Each also has names such as `__nvJitLinkCreate_12_6`.
        let name = name.trim_start_matches('_').split('_').next()?.strip_prefix("nvJitLink")?;
        state().originals.insert(name.into(), address);
        Some(Ok(match name {
            "Create" => create as *const (),
            "AddData" => add_data as *const (),
            "AddFile" => add_file as *const (),
            "GetLinkedCubin" => linked_cubin as *const (),
            _ => return None,
        } as u64))
    })
}

/// For a recording: keeps each source, and on a real GPU the PTX of each cubin, which stays what the program gets.
pub fn watch_nvrtc(file: &object::File<'_>, bias: u64, keeps_ptx: bool) -> io::Result<()> {
    wrap::redirect_exports(file, bias, |name, address| {
        if name.starts_with("nvrtcGet") {
            state().originals.insert(name.into(), address);
        }
        match name {
            "nvrtcCreateProgram" => Some(wrap::wrap(address, 0, keep_source)),
            "nvrtcGetCUBIN" if keeps_ptx => Some(wrap::wrap(address, 0, keep_ptx)),
            _ => None,
        }
    })
}

fn keep_source(_: usize, &[_, text, name, ..]: &wrap::Arguments, create: &dyn Fn() -> u32) -> u32 {
    let code = create();
    if let Some(directory) = std::env::var_os(SOURCES_VARIABLE).filter(|_| code == 0) {
        let name = Some(name).filter(|&name| name != 0).map(foreign::text).filter(|name| !name.is_empty());
        let both = format!("{}\0{}", name.as_deref().unwrap_or("default_program"), foreign::text(text));
        let _ = std::fs::write(std::path::Path::new(&directory).join(hash(both.as_bytes()).to_string()), both);
    }
    code
}

fn keep_ptx(_: usize, &[program, out, ..]: &wrap::Arguments, get: &dyn Fn() -> u32) -> u32 {
    let size = |name| {
        let mut size = 0u64;
        (original(name, [program, &raw mut size as u64]) == 0 && size > 1).then_some(size)
    };
    let code = get();
    if let (0, Some(cubin), Some(ptx)) = (code, size("nvrtcGetCUBINSize"), size("nvrtcGetPTXSize")) {
        let mut text = vec![0; ptx as usize];
        if original("nvrtcGetPTX", [program, text.as_mut_ptr() as u64]) == 0 {
            remember(&foreign::bytes(out, cubin), vec![text]);
        }
    }
    code
}

fn original<const N: usize>(name: &str, arguments: [u64; N]) -> i32 {
    let address = state().originals.get(name).copied();
    address.map_or(-1, |address| cupti::call(address, arguments) as i32)
}

extern "C" fn create(out: u64, count: u32, options: u64) -> i32 {
    let code = original("Create", [out, count.into(), options]);
    if code == 0 {
        let option = |index: u64| CString::new(foreign::text(foreign::read(options + 8 * index))).ok();
        state().links.insert(
            foreign::read(out),
            Link { options: (0..count.into()).filter_map(option).collect(), inputs: Vec::new() },
        );
    }
    code
}

extern "C" fn add_data(link: u64, kind: u32, data: u64, size: u64, name: u64) -> i32 {
    let code = original("AddData", [link, kind.into(), data, size, name]);
    state()
        .links
        .entry(link)
        .or_default()
        .inputs
        .extend((code == 0).then(|| (kind.into(), foreign::bytes(data, size))));
    code
}

extern "C" fn add_file(link: u64, kind: u32, path: u64) -> i32 {
    let code = original("AddFile", [link, kind.into(), path]);
    let contents = (code == 0).then(|| std::fs::read(foreign::text(path)).ok()).flatten();
    state().links.entry(link).or_default().inputs.extend(contents.map(|contents| (kind.into(), contents)));
    code
}

extern "C" fn linked_cubin(link: u64, out: u64) -> i32 {
    let code = original("GetLinkedCubin", [link, out]);
    let mut size = 0;
    let Some(Link { options, inputs }) = state().links.remove(&link) else { return code };
    if code == 0 && original("GetLinkedCubinSize", [link, &raw mut size as u64]) == 0 {
        let (intermediate, ready): (Vec<_>, Vec<_>) = inputs.into_iter().partition(|input| input.0 == LTO_IR);
        let compiled = (!intermediate.is_empty()).then(|| to_ptx(&options, &intermediate)).flatten();
        let ready = ready.into_iter().flat_map(|input| sources_of(input.1));
        remember(&foreign::bytes(out, size), compiled.into_iter().chain(ready).collect());
    }
    code
}

/// Links the intermediate code once more, as far as PTX.
fn to_ptx(options: &[CString], inputs: &[(u64, Vec<u8>)]) -> Option<Vec<u8>> {
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).chain([c"-ptx".as_ptr()]).collect();
    let mut link = 0u64;
    let mut size = 0u64;
    (original("Create", [&raw mut link as u64, options.len() as u64, options.as_ptr() as u64]) == 0).then_some(())?;
    let add = |(kind, data): &(u64, Vec<u8>)| {
        original("AddData", [link, *kind, data.as_ptr() as u64, data.len() as u64, c"".as_ptr() as u64]) == 0
    };
    let is_linked = inputs.iter().all(add)
        && original("Complete", [link]) == 0
        && original("GetLinkedPtxSize", [link, &raw mut size as u64]) == 0;
    let mut text = vec![0; size as usize];
    let is_read = is_linked && original("GetLinkedPtx", [link, text.as_mut_ptr() as u64]) == 0;
    original("Destroy", [&raw mut link as u64]);
    is_read.then_some(text)
}
