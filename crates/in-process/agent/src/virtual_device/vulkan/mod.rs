//! A Vulkan layer, which runs each compute dispatch on the virtual GPU too. The driver's results stay the program's.
//!
//! [`layer`] joins the loader's chain. [`resources`], [`descriptors`] and [`commands`] follow what the program sets up.
//! Around each dispatch, [`capture`] records copies of its buffers. Once the program has waited for the dispatch,
//! [`rerun`] runs it from the first copy, and compares the result with the second.
//!
//! Invariant: the program uses Vulkan validly, so its handles and pointers are what the specification says.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

mod bindings;
mod capture;
mod commands;
mod descriptors;
mod layer;
mod rerun;
mod resources;
mod submissions;

use crate::process::lock;
use ash::vk;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

/// What the layer knows of one `VkDevice`.
struct Device {
    /// The functions of the next layer, or of the driver.
    next: ash::Device,
    next_lookup: vk::PFN_vkGetDeviceProcAddr,
    memory: vk::PhysicalDeviceMemoryProperties,
    subgroup_size: u32,
    resources: Mutex<resources::Resources>,
    descriptors: Mutex<descriptors::Descriptors>,
    command_buffers: Mutex<BTreeMap<vk::CommandBuffer, commands::CommandBuffer>>,
    /// The dispatches that have been submitted and not yet run again. The lock is held while they run.
    pending: Mutex<Vec<Arc<capture::CapturedDispatch>>>,
}

/// The devices, by their [`dispatch_key`].
static DEVICES: Mutex<BTreeMap<usize, Arc<Device>>> = Mutex::new(BTreeMap::new());

/// The first word of a dispatchable object is the same for all objects of one device, or of one instance.
unsafe fn dispatch_key(handle: impl vk::Handle) -> usize {
    *(handle.as_raw() as *const usize)
}

unsafe fn device_of(handle: impl vk::Handle) -> Arc<Device> {
    lock(&DEVICES)[&dispatch_key(handle)].clone()
}

/// The pointer of an empty array may be anything.
unsafe fn array<'a, T>(first: *const T, count: u32) -> &'a [T] {
    if count == 0 || first.is_null() { &[] } else { std::slice::from_raw_parts(first, count as usize) }
}

/// Walks a `pNext` chain.
unsafe fn chain<'a>(first: *const std::ffi::c_void) -> impl Iterator<Item = &'a vk::BaseInStructure<'a>> {
    std::iter::successors(first.cast::<vk::BaseInStructure<'_>>().as_ref(), |link| link.p_next.as_ref())
}

unsafe fn find_in_chain<'a, T: vk::TaggedStructure>(first: *const std::ffi::c_void) -> Option<&'a T> {
    chain(first).find(|link| link.s_type == T::STRUCTURE_TYPE).map(|link| &*std::ptr::from_ref(link).cast())
}
