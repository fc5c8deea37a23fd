//! Registering modules and launching kernels. The address of a kernel's host stub is its handle.

use super::{Out, put};
use crate::foreign;
use crate::registry::{Named, registry};
use crate::runtime::{CURRENT_DEVICE, call, call_on_device, report};
use std::cell::RefCell;
use warpstep_commands::{Command, Launch, Status, limits};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dim3([u32; 3]);

/// `cudaLaunchConfig_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Configuration {
    grid: Dim3,
    block: Dim3,
    shared: u64,
    stream: u64,
    attributes: u64,
    attribute_count: u32,
}

thread_local! {
    /// A stack, since the arguments of one `<<<>>>` may themselves launch.
    static CONFIGURATIONS: RefCell<Vec<Configuration>> = const { RefCell::new(Vec::new()) };
}

pub extern "C" fn register_module(wrapper: u64) -> &'static u32 {
    let mut registry = registry();
    registry.wrappers.push(wrapper);
    Box::leak(Box::new(registry.wrappers.len() as u32 - 1))
}

pub extern "C" fn end_registration() {}

pub extern "C" fn unregister_module(&module: &u32) {
    let registry = &mut *registry();
    for names in [&mut registry.kernels, &mut registry.variables, &mut registry.managed] {
        names.retain(|_, named| named.module != module);
    }
}

pub extern "C" fn register_kernel(&module: &u32, stub: u64, _: u64, name: u64) {
    registry().kernels.insert(stub, Named { module, name: foreign::text(name) });
}

pub extern "C" fn register_variable(&module: &u32, shadow: u64, _: u64, name: u64) {
    registry().variables.insert(shadow, Named { module, name: foreign::text(name) });
}

pub extern "C" fn register_managed(&module: &u32, pointer: u64, _: u64, name: u64) {
    registry().managed.insert(pointer, Named { module, name: foreign::text(name) });
}

/// Called before host code first touches one of the module's managed variables.
pub extern "C" fn bind_managed(&module: &u32) -> bool {
    let managed = registry().managed.clone();
    let code = call(|runtime| {
        for (pointer, named) in managed.into_iter().filter(|(_, named)| named.module == module) {
            let address = runtime.variable(named.clone())?.address;
            foreign::write(pointer, address);
            registry().variables.insert(address, named);
        }
        Ok(())
    });
    if code != 0 {
        crate::give_up("the program uses a __managed__ variable of a module that cannot be loaded");
    }
    true
}

pub extern "C" fn push_configuration(grid: Dim3, block: Dim3, shared: u64, stream: u64) -> u32 {
    let configuration = Configuration { grid, block, shared, stream, attributes: 0, attribute_count: 0 };
    CONFIGURATIONS.with_borrow_mut(|stack| stack.push(configuration));
    0
}

pub extern "C" fn pop_configuration(grid: Out<Dim3>, block: Out<Dim3>, shared: Out<u64>, stream: Out<u64>) -> i32 {
    report(CONFIGURATIONS.with_borrow_mut(Vec::pop).ok_or(Status::MissingConfiguration).and_then(|top| {
        put(grid, top.grid).and(put(block, top.block)).and(put(shared, top.shared)).and(put(stream, top.stream))
    }))
}

pub extern "C" fn handle(out: Out<u64>, stub: u64) -> i32 {
    report(put(out, stub))
}

pub extern "C" fn launch<const IS_CUDA_12: bool>(
    stub: u64,
    grid: Dim3,
    block: Dim3,
    arguments: u64,
    shared: u64,
    stream: u64,
) -> i32 {
    let fits = |Dim3(extent), limit: [u32; 3]| extent.iter().zip(limit).all(|(part, limit)| (1..=limit).contains(part));
    call_on_device(|runtime| {
        runtime.check_stream(stream)?;
        let loaded = match runtime.kernel(stub) {
            Err(Status::InvalidResourceHandle) if IS_CUDA_12 => Err(Status::InvalidDeviceFunction),
            result => result,
        }?;
        if !fits(grid, limits::GRID_EXTENT)
            || !fits(block, limits::BLOCK_EXTENT)
            || block.0.iter().product::<u32>() > limits::THREADS_PER_BLOCK
        {
            return Err(if IS_CUDA_12 { Status::InvalidConfiguration } else { Status::InvalidValue });
        }
        if block.0.iter().product::<u32>() > loaded.kernel.max_threads
            || shared > loaded.max_dynamic_shared
            || (arguments == 0 && !loaded.kernel.parameters.is_empty())
        {
            return Err(Status::InvalidValue);
        }
        let mut packed = Vec::new();
        for (&(offset, size), pointer) in loaded.kernel.parameters.iter().zip((arguments..).step_by(8)) {
            packed.resize(offset as usize, 0);
            packed.extend(foreign::bytes(foreign::read(pointer), size.into()));
        }
        let launch = Launch {
            module: loaded.module,
            device: CURRENT_DEVICE.get(),
            kernel: loaded.kernel.index,
            grid: grid.0,
            block: block.0,
            dynamic_shared: shared as u32,
            arguments: packed.into(),
        };
        runtime.command(Command::Launch(launch));
        Ok(())
    })
}

pub extern "C" fn launch_extended(configuration: Option<&Configuration>, stub: u64, arguments: u64) -> i32 {
    match configuration {
        None => report(Err(Status::InvalidValue)),
        Some(&Configuration { grid, block, shared, stream, attribute_count: 0, .. }) => {
            launch::<false>(stub, grid, block, arguments, shared, stream)
        }
        Some(_) => call(|runtime| Err(runtime.unsupported("launch attributes in cudaLaunchKernelEx"))),
    }
}

/// `cudaFuncAttributes`.
#[repr(C)]
#[derive(Default)]
pub struct Attributes {
    shared: u64,
    constant: u64,
    local: u64,
    max_threads: u32,
    /// PTX does not tell; stays 0.
    registers: u32,
    ptx_version: u32,
    binary_version: u32,
    cache_mode: u32,
    max_dynamic_shared: u32,
    preferred_carveout: i32,
    clusters_and_reserved: [u32; 22],
}

pub extern "C" fn attributes(out: Out<Attributes>, stub: u64) -> i32 {
    call_on_device(|runtime| {
        let loaded = runtime.kernel(stub)?;
        let attributes = Attributes {
            shared: loaded.kernel.static_shared,
            local: loaded.kernel.local,
            max_threads: loaded.kernel.max_threads,
            ptx_version: loaded.kernel.arch,
            binary_version: limits::CAPABILITY.0 * 10 + limits::CAPABILITY.1,
            max_dynamic_shared: loaded.max_dynamic_shared as u32,
            preferred_carveout: -1,
            ..Attributes::default()
        };
        put(out, attributes)
    })
}

pub extern "C" fn set_attribute(stub: u64, attribute: i32, value: i32) -> i32 {
    const MAX_DYNAMIC_SHARED: i32 = 8;
    const PREFERRED_CARVEOUT: i32 = 9;
    call_on_device(|runtime| {
        let loaded = runtime.kernel(stub)?;
        let room = limits::SHARED_PER_BLOCK_OPT_IN.saturating_sub(loaded.kernel.static_shared);
        match attribute {
            MAX_DYNAMIC_SHARED if (0..=room as i32).contains(&value) => loaded.max_dynamic_shared = value as u64,
            PREFERRED_CARVEOUT if (-1..=100).contains(&value) => {}
            MAX_DYNAMIC_SHARED | PREFERRED_CARVEOUT => return Err(Status::InvalidValue),
            _ => return Err(runtime.unsupported(&format!("attribute {attribute} of cudaFuncSetAttribute"))),
        }
        Ok(())
    })
}

pub extern "C" fn occupancy(out: Out<u32>, stub: u64, threads: i32, shared: u64) -> i32 {
    call_on_device(|runtime| {
        let loaded = runtime.kernel(stub)?;
        let threads = u32::try_from(threads).ok().filter(|&threads| threads > 0).ok_or(Status::InvalidValue)?;
        let can_launch = threads <= loaded.kernel.max_threads && shared <= loaded.max_dynamic_shared;
        put(out, if can_launch { limits::blocks_per_sm(threads, loaded.kernel.static_shared + shared) } else { 0 })
    })
}
