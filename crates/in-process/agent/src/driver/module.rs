//! Modules, libraries and links. A module's handle is its number, counted from [`FIRST`].

use crate::api::{Out, put};
use crate::registry::{self, Named, Source, registry};
use crate::runtime::{Result, call, call_on_device, report};
use crate::{compilers, foreign};
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use warpstep_agent_protocol::{Kernel, Question, Status};

const FIRST: u64 = 0x2500_0000_0000;

/// The inputs of each link, and its result once complete.
type Links = BTreeMap<u64, (Vec<Vec<u8>>, Vec<u8>)>;

fn links() -> MutexGuard<'static, Links> {
    static LINKS: Mutex<Links> = Mutex::new(BTreeMap::new());
    LINKS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Copies an image, which must tell its own size.
pub fn image_at(address: u64) -> Result<Vec<Vec<u8>>> {
    const WRAPPER: u32 = 0x4662_43B1;
    const FATBIN: u32 = 0xBA55_ED50;
    const ELF: u32 = u32::from_le_bytes(object::elf::ELFMAG);
    if address == 0 {
        return Err(Status::InvalidValue);
    }
    let long = |at| foreign::read::<u64>(address + at);
    let short = |at| u64::from(foreign::read::<u16>(address + at));
    let image = match foreign::read::<u32>(address) {
        WRAPPER => return Ok(registry::fatbins(address)),
        FATBIN => foreign::bytes(address, long(8) + short(6)),
        // The tables of segments and sections come last.
        ELF => foreign::bytes(address, (long(32) + short(54) * short(56)).max(long(40) + short(58) * short(60))),
        _ => foreign::text(address).into(),
    };
    Ok(compilers::sources_of(image))
}

pub fn read(path: u64) -> Result<Vec<u8>> {
    std::fs::read(foreign::text(path)).map_err(|_| Status::FileNotFound)
}

pub fn load_file(out: Out<u64>, path: u64) -> i32 {
    load(out, read(path).map(compilers::sources_of))
}

pub fn load(out: Out<u64>, images: Result<Vec<Vec<u8>>>) -> i32 {
    call(|runtime| {
        let module = registry().add(Source::Images(images?));
        let device = runtime.instantiate(module);
        let arch = runtime.ask::<Result<u32>>(Question::Module { module, device });
        if arch.is_err() {
            super::libraries::name_vendor_library(runtime);
        }
        runtime.admit_code(arch?)?;
        put(out, FIRST + u64::from(module))
    })
}

fn number(handle: u64) -> Result<u32> {
    let number = handle.wrapping_sub(FIRST);
    (number < registry().modules.len() as u64).then_some(number as u32).ok_or(Status::InvalidResourceHandle)
}

pub fn unload(handle: u64) -> i32 {
    report(number(handle).map(|module| registry().forget(module)))
}

pub fn kernel(out: Out<u64>, handle: u64, name: u64) -> i32 {
    call(|runtime| {
        let module = number(handle)?;
        let name = foreign::text(name);
        let device = runtime.instantiate(module);
        runtime.ask::<Result<Kernel>>(Question::Kernel { module, device, name: name.clone() })?;
        let stub = runtime.new_handle();
        registry().kernels.insert(stub, Named { module, name });
        put(out, stub)
    })
}

pub fn variable(out: Out<u64>, size: Out<u64>, handle: u64, name: u64) -> i32 {
    call_on_device(|runtime| {
        let variable = runtime.variable(Named { module: number(handle)?, name: foreign::text(name) })?;
        // CUDA lets either be null.
        let _ = (put(out, variable.address), put(size, variable.width));
        Ok(())
    })
}

pub fn begin_link(out: Out<u64>) -> i32 {
    call(|runtime| {
        let link = runtime.new_handle();
        links().insert(link, Default::default());
        put(out, link)
    })
}

pub fn add_to_link(link: u64, image: Result<Vec<u8>>) -> i32 {
    report(image.and_then(|image| {
        links().get_mut(&link).ok_or(Status::InvalidResourceHandle)?.0.extend(compilers::sources_of(image));
        Ok(())
    }))
}

/// The result only names the link; loading it loads the inputs.
pub fn complete_link(link: u64, out: Out<u64>, size: Out<u64>) -> i32 {
    report(links().get_mut(&link).ok_or(Status::InvalidResourceHandle).and_then(|(inputs, result)| {
        *result = format!("warpstep link {link} of process {}", std::process::id()).into();
        compilers::remember(result, std::mem::take(inputs));
        result.push(0);
        let _ = put(size, result.len() as u64);
        put(out, result.as_ptr() as u64)
    }))
}

pub fn end_link(link: u64) -> i32 {
    report(links().remove(&link).map(drop).ok_or(Status::InvalidResourceHandle))
}
