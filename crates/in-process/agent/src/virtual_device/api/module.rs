//! The driver API's modules, libraries and linker. A library is the same as a module here.

use super::libraries::report_nvidia_caller;
use crate::cuda::image_sources::{self, sources_of, sources_of_file};
use crate::cuda::images::{ModuleImage, read_image};
use crate::process::{CudaResult, Out, UserPtr, UserString, lock};
use crate::virtual_device::state::registry::{ModuleSource, ModuleSymbol, registry};
use crate::virtual_device::state::{with_device, with_state};
use std::collections::BTreeMap;
use std::sync::Mutex;
use warpstep_agent_protocol::CudaError;

entry_points! {
    cuModuleLoad | cuLibraryLoadFromFile(out: Out<u64>, path: UserString) => load(out, sources_of_file(path)),
    cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary | cuLibraryLoadData(
        out: Out<u64>, image: UserPtr<ModuleImage>,
    ) => load(out, read_image(image)),
    cuModuleUnload | cuLibraryUnload(module: u64) => number_of(module).map(|module| registry().remove_module(module)),
    cuLibraryGetModule | cuKernelGetFunction(out: Out<u64>, handle: u64) => out.write(handle),
    cuModuleGetFunction | cuLibraryGetKernel(out: Out<u64>, module: u64, name: UserString) => with_state(|state| {
        let symbol = ModuleSymbol { module: number_of(module)?, name: name.read()? };
        state.find_kernel(symbol.clone())?;
        let kernel = state.new_handle();
        registry().kernels.insert(kernel, symbol);
        out.write(kernel)
    }),
    cuModuleGetGlobal | cuLibraryGetGlobal | cuLibraryGetManaged(
        address: Out<u64>, size: Out<u64>, module: u64, name: UserString,
    ) => with_device(|state| {
        let variable = state.find_variable(ModuleSymbol { module: number_of(module)?, name: name.read()? })?;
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
    cuLinkAddFile(link: u64, _kind: i32, path: UserString) => add_to_link(link, sources_of_file(path)?),
    cuLinkComplete(link: u64, out: Out<u64>, size: Out<u64>) => complete_link(link, out, size),
    cuLinkDestroy(link: u64) => lock(&LINKS).remove(&link).map(drop).ok_or(CudaError::InvalidResourceHandle),
}

/// A module's handle is this plus its number.
const FIRST_MODULE: u64 = 0x2500_0000_0000;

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
