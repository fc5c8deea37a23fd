//! A Vulkan layer, which runs dispatches and draws on the virtual GPU too. The driver's results stay the program's.
//!
//! [`layer`] joins the loader's chain. [`objects`] follows what the program creates, and [`commands`] keeps a list of
//! what it records. That is all, until [`submissions`] finds one to be of interest. Then [`capture`] records its commands
//! again, with copies of their inputs and outputs, and the driver gets those in their place. Once the program has waited
//! for them, [`rerun`] runs each pass and dispatch from its inputs, and compares the result with its outputs.
//!
//! Invariant: the program uses Vulkan validly, so its handles and pointers are what the specification says.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

mod capture;
mod commands;
mod formats;
mod hooks;
mod layer;
mod objects;
mod raster;
mod rerun;
mod submissions;

use crate::process::lock;
use ash::vk;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

/// What the layer cannot follow, as a noun phrase.
type Refusal = String;

/// What the layer knows of one `VkDevice`. The locks are taken in the order of these fields.
struct Device {
    /// The functions of the next layer, or of the driver.
    next: ash::Device,
    memory: vk::PhysicalDeviceMemoryProperties,
    subgroup_size: u32,
    has_robust_images: bool,
    /// The lock is held while captured work runs.
    submissions: Mutex<submissions::Submissions>,
    command_lists: Mutex<commands::CommandLists>,
    objects: Mutex<objects::Objects>,
}

/// The devices, by their [`dispatch_key`].
static DEVICES: Mutex<BTreeMap<usize, Arc<Device>>> = Mutex::new(BTreeMap::new());

/// The first word of a dispatchable object is the same for all objects of one device, or of one instance.
unsafe fn dispatch_key(handle: impl vk::Handle) -> usize {
    *(handle.as_raw() as *const usize)
}

unsafe fn device_of(handle: impl vk::Handle) -> Option<Arc<Device>> {
    lock(&DEVICES).get(&dispatch_key(handle)).cloned()
}

/// The pointer of an empty array may be anything.
unsafe fn array<'a, T>(first: *const T, count: u32) -> &'a [T] {
    if count == 0 || first.is_null() { &[] } else { std::slice::from_raw_parts(first, count as usize) }
}

unsafe fn text(first: *const std::ffi::c_char) -> String {
    first.as_ref().map(|_| std::ffi::CStr::from_ptr(first).to_string_lossy().into()).unwrap_or_default()
}

/// Walks a `pNext` chain.
unsafe fn chain<'a>(first: *const std::ffi::c_void) -> impl Iterator<Item = &'a vk::BaseInStructure<'a>> {
    std::iter::successors(first.cast::<vk::BaseInStructure<'_>>().as_ref(), |link| link.p_next.as_ref())
}

unsafe fn find_in_chain<'a, T: vk::TaggedStructure>(first: *const std::ffi::c_void) -> Option<&'a T> {
    chain(first).find(|link| link.s_type == T::STRUCTURE_TYPE).map(|link| &*std::ptr::from_ref(link).cast())
}

/// Refuses a chain that has a structure of any other type than these.
unsafe fn only_known(first: *const std::ffi::c_void, known: &[vk::StructureType]) -> Result<(), Refusal> {
    let unknown = chain(first).find(|link| !known.contains(&link.s_type));
    unknown.map_or(Ok(()), |link| Err(format!("the structure {:?}", link.s_type)))
}
