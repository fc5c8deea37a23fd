//! Registering modules, and asking about kernels. The address of a kernel's host stub is its handle.

use super::launch::{Configuration, Dim3};
use super::{Out, put};
use crate::foreign;
use crate::registry::{Named, Source, registry};
use crate::runtime::{call, call_on_device, report};
use std::cell::RefCell;
use std::sync::{Mutex, PoisonError};
use warpstep_agent_protocol::{Status, limits};

thread_local! {
    /// A stack, since the arguments of one `<<<>>>` may themselves launch.
    static CONFIGURATIONS: RefCell<Vec<Configuration>> = const { RefCell::new(Vec::new()) };
}

pub extern "C" fn register_module(wrapper: u64) -> &'static u32 {
    // A library forgets its handle when it is closed, and LeakSanitizer would report it then.
    static HANDLES: Mutex<Vec<&u32>> = Mutex::new(Vec::new());
    let handle: &u32 = Box::leak(Box::new(registry().add(Source::Wrapper(wrapper))));
    HANDLES.lock().unwrap_or_else(PoisonError::into_inner).push(handle);
    handle
}

pub extern "C" fn end_registration() {}

pub extern "C" fn unregister_module(&module: &u32) {
    registry().forget(module);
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
        let arch = runtime.reported_arch();
        let loaded = runtime.kernel(stub)?;
        let attributes = Attributes {
            shared: loaded.kernel.static_shared,
            local: loaded.kernel.local,
            constant: loaded.kernel.constant,
            max_threads: loaded.kernel.max_threads,
            ptx_version: loaded.kernel.arch,
            binary_version: arch,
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
    const LARGE_CLUSTERS: i32 = 14;
    const CLUSTER_POLICY: i32 = 15;
    call_on_device(|runtime| {
        let loaded = runtime.kernel(stub)?;
        let room = limits::SHARED_PER_BLOCK_OPT_IN.saturating_sub(loaded.kernel.static_shared);
        match attribute {
            MAX_DYNAMIC_SHARED if (0..=room as i32).contains(&value) => loaded.max_dynamic_shared = value as u64,
            PREFERRED_CARVEOUT if (-1..=100).contains(&value) => {}
            LARGE_CLUSTERS | CLUSTER_POLICY => {}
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

/// An attribute by the driver API's number.
pub fn attribute(out: Out<i32>, attribute: i32, stub: u64) -> i32 {
    call_on_device(|runtime| {
        let arch = runtime.reported_arch();
        let loaded = runtime.kernel(stub)?;
        let kernel = &loaded.kernel;
        let value = match attribute {
            0 => kernel.max_threads,
            1 => kernel.static_shared as u32,
            2 => kernel.constant as u32,
            3 => kernel.local as u32,
            5 => kernel.arch,
            6 => arch,
            8 => loaded.max_dynamic_shared as u32,
            9 => u32::MAX,
            11..=13 => kernel.cluster.map_or(0, |cluster| cluster[attribute as usize - 11]),
            4 | 7 | 10 | 14 | 15 => 0,
            _ => return Err(Status::InvalidValue),
        };
        put(out, value as i32)
    })
}

/// The block size that fills an SM best, and the smallest grid that fills the device with it.
pub fn best_block(grid: Out<u32>, block: Out<u32>, stub: u64, shared_for: impl Fn(i32) -> u64, limit: i32) -> i32 {
    let mut kernel = (0, 0);
    let code = call_on_device(|runtime| {
        runtime.kernel(stub).map(|loaded| kernel = (loaded.kernel.max_threads, loaded.kernel.static_shared))
    });
    if code != 0 {
        return code;
    }
    let largest = if limit > 0 { kernel.0.min(limit as u32) } else { kernel.0 };
    let sizes = (32..largest).step_by(32).chain([largest]);
    let choices = sizes.map(|size| (limits::blocks_per_sm(size, kernel.1 + shared_for(size as i32)), size));
    let (blocks, size) = choices.max_by_key(|(blocks, size)| blocks * size).unwrap_or_default();
    report(put(grid, blocks * limits::SMS).and(put(block, size)))
}
