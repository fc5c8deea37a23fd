//! Joins the Vulkan loader's chain of layers, and hands out the layer's functions.

use super::{DEVICES, Device, chain, commands, dispatch_key, find_in_chain, hooks, objects, submissions};
use crate::process::{c_library, give_up, lock};
use ash::vk;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::{Arc, Mutex, Once};

/// The version of the interface between the loader and its layers, and the structures of `vk_layer.h` that it has.
const INTERFACE_VERSION: u32 = 2;
const LINK_INFO: u32 = 0;

#[repr(C)]
pub struct Negotiation {
    header: [usize; 2],
    version: u32,
    instance_lookup: Option<vk::PFN_vkGetInstanceProcAddr>,
    device_lookup: Option<vk::PFN_vkGetDeviceProcAddr>,
}

#[repr(C)]
struct ChainInfo {
    header: [usize; 2],
    function: u32,
    link: *const Link,
}

#[repr(C)]
struct Link {
    next: *const Link,
    instance_lookup: vk::PFN_vkGetInstanceProcAddr,
    /// Only a device's links have this.
    device_lookup: Option<vk::PFN_vkGetDeviceProcAddr>,
}

#[derive(Clone)]
struct Instance {
    next: ash::Instance,
    next_lookup: vk::PFN_vkGetInstanceProcAddr,
    has_version_1_1: bool,
}

static INSTANCES: Mutex<BTreeMap<usize, Instance>> = Mutex::new(BTreeMap::new());
static DEVICE_LOOKUPS: Mutex<BTreeMap<usize, vk::PFN_vkGetDeviceProcAddr>> = Mutex::new(BTreeMap::new());

/// The manifest names this function. Vulkan's own names are not exported, since the agent is preloaded.
#[unsafe(no_mangle)]
extern "system" fn warpstep_negotiate_layer(negotiation: &mut Negotiation) -> vk::Result {
    if negotiation.version < INTERFACE_VERSION {
        return vk::Result::ERROR_INITIALIZATION_FAILED;
    }
    negotiation.version = INTERFACE_VERSION;
    negotiation.instance_lookup = Some(instance_function);
    negotiation.device_lookup = Some(device_function);
    vk::Result::SUCCESS
}

/// Takes this layer's link out of a creation's chain, so that the next layer finds its own.
unsafe fn take_link<'a>(first: *const c_void, kind: vk::StructureType) -> &'a Link {
    let infos = chain(first).filter(|link| link.s_type == kind);
    let mut infos =
        infos.map(|link| std::ptr::from_ref(link).addr()).map(std::ptr::with_exposed_provenance_mut::<ChainInfo>);
    let Some(info) = infos.find(|&info| (*info).function == LINK_INFO) else {
        give_up("the Vulkan loader has given the layer no link to the driver")
    };
    let link = &*(*info).link;
    (*info).link = link.next;
    link
}

unsafe extern "system" fn create_instance(
    info: &vk::InstanceCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    out: *mut vk::Instance,
) -> vk::Result {
    let next_lookup = take_link(info.p_next, vk::StructureType::LOADER_INSTANCE_CREATE_INFO).instance_lookup;
    let create = next_lookup(vk::Instance::null(), c"vkCreateInstance".as_ptr());
    let Some(create) = std::mem::transmute::<vk::PFN_vkVoidFunction, Option<vk::PFN_vkCreateInstance>>(create) else {
        return vk::Result::ERROR_INITIALIZATION_FAILED;
    };
    let result = create(info, allocator, out);
    if result == vk::Result::SUCCESS {
        let next = ash::Instance::load(&ash::StaticFn { get_instance_proc_addr: next_lookup }, *out);
        let has_version_1_1 = info.p_application_info.as_ref().is_some_and(|it| it.api_version >= vk::API_VERSION_1_1);
        lock(&INSTANCES).insert(dispatch_key(*out), Instance { next, next_lookup, has_version_1_1 });
    }
    result
}

unsafe fn has_robust_images(info: &vk::DeviceCreateInfo<'_>) -> bool {
    let features = [
        find_in_chain::<vk::PhysicalDeviceVulkan13Features<'_>>(info.p_next).map(|it| it.robust_image_access),
        find_in_chain::<vk::PhysicalDeviceImageRobustnessFeatures<'_>>(info.p_next).map(|it| it.robust_image_access),
        find_in_chain::<vk::PhysicalDeviceRobustness2FeaturesEXT<'_>>(info.p_next).map(|it| it.robust_image_access2),
    ];
    features.contains(&Some(vk::TRUE))
}

unsafe extern "system" fn create_device(
    physical: vk::PhysicalDevice,
    info: &vk::DeviceCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    out: *mut vk::Device,
) -> vk::Result {
    static AT_EXIT: Once = Once::new();
    let instance = lock(&INSTANCES)[&dispatch_key(physical)].clone();
    let link = take_link(info.p_next, vk::StructureType::LOADER_DEVICE_CREATE_INFO);
    let create = (link.instance_lookup)(instance.next.handle(), c"vkCreateDevice".as_ptr());
    let create = std::mem::transmute::<vk::PFN_vkVoidFunction, Option<vk::PFN_vkCreateDevice>>(create);
    let Some((create, next_lookup)) = create.zip(link.device_lookup) else {
        return vk::Result::ERROR_INITIALIZATION_FAILED;
    };
    let result = create(physical, info, allocator, out);
    if result != vk::Result::SUCCESS {
        return result;
    }
    let mut subgroups = vk::PhysicalDeviceSubgroupProperties::default();
    if instance.has_version_1_1 {
        let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut subgroups);
        instance.next.get_physical_device_properties2(physical, &mut properties);
    }
    // A function of a later version may be there only under its extension's name.
    let lookup = |name: &CStr| {
        let names = ["", "KHR", "EXT"].map(|suffix| CString::new([name.to_bytes(), suffix.as_bytes()].concat()));
        let function = names.into_iter().flatten().find_map(|name| next_lookup(*out, name.as_ptr()));
        function.map_or(std::ptr::null(), |function| function as *const c_void)
    };
    let device = Device {
        next: ash::Device::load_with(lookup, *out),
        memory: instance.next.get_physical_device_memory_properties(physical),
        subgroup_size: subgroups.subgroup_size,
        has_robust_images: has_robust_images(info),
        submissions: Mutex::default(),
        command_lists: Mutex::default(),
        objects: Mutex::default(),
    };
    lock(&DEVICE_LOOKUPS).insert(dispatch_key(*out), next_lookup);
    lock(&DEVICES).insert(dispatch_key(*out), Arc::new(device));
    AT_EXIT.call_once(|| c_library::at_exit(submissions::finish_at_exit));
    result
}

unsafe extern "system" fn destroy_device(handle: vk::Device, allocator: *const vk::AllocationCallbacks<'_>) {
    let known = (handle != vk::Device::null()).then(|| lock(&DEVICES).remove(&dispatch_key(handle))).flatten();
    if let Some(device) = known {
        device.finish();
        (device.next.fp_v1_0().destroy_device)(handle, allocator);
    }
}

/// Returns the function that the program gets for one of a device, given the next layer's.
unsafe fn own_function(name: &CStr, next: unsafe extern "system" fn()) -> vk::PFN_vkVoidFunction {
    let name = name.to_string_lossy();
    match name.trim_start_matches("vk").trim_end_matches("KHR").trim_end_matches("EXT") {
        "GetDeviceProcAddr" => as_function(device_function as _),
        "DestroyDevice" => as_function(destroy_device as _),
        "GetBufferDeviceAddress" => as_function(objects::resources::get_buffer_address as _),
        name => match [objects::hook, commands::hook, submissions::hook].iter().find_map(|hook| hook(name)) {
            Some(hook) => {
                hooks::hooked(name, next, hook).or_else(|| give_up("the Vulkan layer follows too many functions"))
            }
            None => Some(next),
        },
    }
}

unsafe fn as_function(address: *const ()) -> vk::PFN_vkVoidFunction {
    std::mem::transmute::<*const (), vk::PFN_vkVoidFunction>(address)
}

unsafe extern "system" fn instance_function(instance: vk::Instance, name: *const c_char) -> vk::PFN_vkVoidFunction {
    match CStr::from_ptr(name).to_bytes() {
        b"vkGetInstanceProcAddr" => as_function(instance_function as _),
        b"vkGetDeviceProcAddr" => as_function(device_function as _),
        b"vkCreateInstance" => as_function(create_instance as _),
        b"vkCreateDevice" => as_function(create_device as _),
        _ if instance == vk::Instance::null() => None,
        own => {
            let next_lookup = lock(&INSTANCES).get(&dispatch_key(instance))?.next_lookup;
            // The loader looks up a device's functions again for each device, except those of this extension.
            let is_of_device = own.ends_with(b"DebugUtilsLabelEXT") || own == b"vkSetDebugUtilsObjectNameEXT";
            let next = next_lookup(instance, name)?;
            if is_of_device { own_function(CStr::from_ptr(name), next) } else { Some(next) }
        }
    }
}

unsafe extern "system" fn device_function(device: vk::Device, name: *const c_char) -> vk::PFN_vkVoidFunction {
    let next_lookup = *lock(&DEVICE_LOOKUPS).get(&dispatch_key(device))?;
    own_function(CStr::from_ptr(name), next_lookup(device, name)?)
}
