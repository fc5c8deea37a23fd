//! Modules, libraries and the linker. A library is the same as a module here.

use super::libraries::report_nvidia_caller;
use crate::cuda::image_sources::{self, sources_of, sources_of_file};
use crate::cuda::images::{ModuleImage, read_image};
use crate::process::{CudaResult, InOut, Out, UserPtr, UserString, lock};
use crate::virtual_device::state::modules::kernel_symbol;
use crate::virtual_device::state::registry::{ModuleSource, ModuleSymbol, registry};
use crate::virtual_device::state::{with_device, with_state};
use std::collections::BTreeMap;
use std::sync::Mutex;
use warpstep_agent_protocol::CudaError;

entry_points! {
    cuModuleLoad | cuLibraryLoadFromFile | cudaLibraryLoadFromFile(out: Out<u64>, path: UserString) => load(out, sources_of_file(path)),
    cuModuleLoadData | cuModuleLoadFatBinary | cuLibraryLoadData | cudaLibraryLoadData(
        out: Out<u64>, image: UserPtr<ModuleImage>,
    ) => load(out, read_image(image)),
    cuModuleLoadDataEx(out: Out<u64>, image: UserPtr<ModuleImage>, count: u32, options: UserPtr<i32>, values: InOut<u64>) => {
        let result = load(out, read_image(image));
        // SAFETY: the program passes `count` options, each with a value.
        #[allow(unsafe_code)]
        unsafe { write_logs(options.read_array(count.into())?, values, result.is_err()) }.and(result)
    },
    cuModuleGetLoadingMode(out: Out<i32>) => out.write(LAZY_LOADING),
    cuModuleUnload | cuLibraryUnload | cudaLibraryUnload(module: u64) => number_of(module).map(|module| registry().remove_module(module)),
    cuLibraryGetModule(out: Out<u64>, library: u64) => out.non_null().and(number_of(library)).and_then(|_| out.write(library)),
    cuKernelGetFunction(out: Out<u64>, kernel: u64) => out.non_null().and(kernel_symbol(kernel)).and_then(|_| out.write(kernel)),
    cuModuleGetFunction | cuLibraryGetKernel | cudaLibraryGetKernel(out: Out<u64>, module: u64, name: UserString) => with_state(|state| {
        let symbol = symbol(module, name)?;
        // Asking again gives the same handle.
        let index = state.find_kernel(symbol.clone()).map_err(|error| match error {
            CudaError::InvalidDeviceFunction => CudaError::SymbolNotFound,
            error => error,
        })?.index;
        let kernel = FIRST_KERNEL + (u64::from(symbol.module) << 24) + u64::from(index) * 16;
        registry().kernels.insert(kernel, symbol);
        out.write(kernel)
    }),
    cuFuncGetModule | cuKernelGetLibrary(out: Out<u64>, kernel: u64) =>
        out.non_null()?.write(FIRST_MODULE + u64::from(kernel_symbol(kernel)?.module)),
    cuModuleGetGlobal | cuLibraryGetGlobal | cuLibraryGetManaged | cudaLibraryGetGlobal | cudaLibraryGetManaged(
        address: Out<u64>, size: Out<u64>, module: u64, name: UserString,
    ) => with_device(|state| {
        let variable = state.find_variable(symbol(module, name)?)?;
        address.write_optional(variable.address);
        size.write_optional(variable.width);
        Ok(())
    }),

    cuLinkCreate(_count: u32, _options: u64, _values: u64, out: Out<u64>) => with_state(|state| {
        let link = state.new_handle();
        lock(&LINKS).insert(link, LinkState::default());
        out.write(link)
    }),
    cuLinkAddData(link: u64, _kind: i32, data: UserPtr<u8>, size: u64) => {
        // SAFETY: the program passes `size` bytes.
        #[allow(unsafe_code)]
        add_to_link(link, sources_of(unsafe { data.read_array(size) }?))
    },
    cuLinkAddFile(link: u64, _kind: i32, path: UserString) => add_to_link(link, Vec::new()).and_then(|()| add_to_link(link, sources_of_file(path)?)),
    cuLinkComplete(link: u64, out: Out<u64>, size: Out<u64>) => complete_link(link, out, size),
    cuLinkDestroy(link: u64) => lock(&LINKS).remove(&link).map(drop).ok_or(CudaError::InvalidResourceHandle),
}

/// A module's handle is this plus its number.
const FIRST_MODULE: u64 = 0x2500_0000_0000;
const FIRST_KERNEL: u64 = 0x2600_0000_0000;
const LAZY_LOADING: i32 = 2;

#[derive(Default)]
struct LinkState {
    inputs: Vec<Vec<u8>>,
    /// The program has a pointer to this, once the link is complete.
    output: Vec<u8>,
}

static LINKS: Mutex<BTreeMap<u64, LinkState>> = Mutex::new(BTreeMap::new());

fn load(out: Out<u64>, images: CudaResult<Vec<Vec<u8>>>) -> CudaResult {
    with_state(|state| {
        let module = registry().add_module(ModuleSource::Images(images?));
        state.load_module(module, |state| _ = report_nvidia_caller(state))?;
        out.write(FIRST_MODULE + u64::from(module))
    })
}

/// Fills in the compiler's logs that a program has asked for, and their lengths.
///
/// # Safety
/// `values` must have the value of each `CUjit_option`.
#[allow(unsafe_code)]
unsafe fn write_logs(options: Vec<i32>, values: InOut<u64>, has_failed: bool) -> CudaResult {
    /// The option for each buffer. That for its size is the next.
    const INFO_LOG: i32 = 3;
    const ERROR_LOG: i32 = 5;
    let error: &[u8] = if has_failed { b"warpstep cannot load this module; its own message says why" } else { b"" };
    for (log, text) in [(INFO_LOG, &b""[..]), (ERROR_LOG, error)] {
        let offset_of = |wanted| options.iter().position(|&option| option == wanted).map(|index| 8 * index as u64);
        let (Some(buffer), Some(size)) = (offset_of(log), offset_of(log + 1)) else { continue };
        // SAFETY: the function's contract. A buffer has the size that its other option gives.
        unsafe {
            let Some(room) = (values.field::<u32>(size).read()? as usize).checked_sub(1) else { continue };
            let text = &text[..text.len().min(room)];
            values.field::<Out<u8>>(buffer).read()?.write_array(&[text, &[0]].concat())?;
            values.field::<u64>(size).write(text.len() as u64)?;
        }
    }
    Ok(())
}

fn symbol(module: u64, name: UserString) -> CudaResult<ModuleSymbol> {
    let name = name.read().and_then(|name| super::memory::require(!name.is_empty()).map(|()| name));
    // The functions for libraries check the name first.
    if crate::interpose::current_call::name().0.contains("Library") {
        name.clone()?;
    }
    Ok(ModuleSymbol { module: number_of(module)?, name: name? })
}

fn number_of(module: u64) -> CudaResult<u32> {
    let number = module.wrapping_sub(FIRST_MODULE);
    (number < registry().module_count() as u64).then_some(number as u32).ok_or(CudaError::InvalidResourceHandle)
}

fn add_to_link(link: u64, images: Vec<Vec<u8>>) -> CudaResult {
    lock(&LINKS).get_mut(&link).ok_or(CudaError::InvalidResourceHandle)?.inputs.extend(images);
    Ok(())
}

/// The output is only a text that names the link. Loading it as a module loads the inputs.
fn complete_link(link: u64, out: Out<u64>, size: Out<u64>) -> CudaResult {
    let mut links = lock(&LINKS);
    let LinkState { inputs, output } = links.get_mut(&link).ok_or(CudaError::InvalidResourceHandle)?;
    *output = format!("warpstep link {link} of process {}\0", std::process::id()).into();
    image_sources::remember(output, std::mem::take(inputs));
    size.write_optional(output.len() as u64);
    out.write(output.as_ptr() as u64)
}
