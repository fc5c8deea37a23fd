//! The state that CUDA keeps on the host: allocations, streams, graphs, loaded kernels and so on.
//!
//! Work is sent with its stream as soon as it is submitted, and a launch does not wait. The agent learns of a kernel's
//! failure only when the program waits for the GPU, so the same call reports it on every run.

mod arch;
pub mod array;
pub mod capture;
pub mod conditional;
pub mod context;
pub mod copy;
pub mod event;
#[cfg(test)]
mod fake_gpu;
pub mod graph;
mod graph_launch;
pub mod host_events;
pub mod host_functions;
pub mod host_memory;
pub mod launch;
mod locking;
pub mod memory;
pub mod modules;
pub mod operation;
pub mod pool;
mod registered;
pub mod registry;
pub mod sharing;
pub mod stream;
pub mod thread;
pub mod user_objects;
pub mod virtual_memory;
pub mod work;

pub use host_events::describe_call_site;
pub use locking::{LockedState, driver_call, is_connected, with_device, with_state};

use super::transport::Transport;
use crate::process::CudaResult;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use thread::CURRENT_DEVICE;
use warpstep_agent_protocol::arena::Arena;
use warpstep_agent_protocol::{AgentRequest, CudaError, DeviceSetup, FailedOperation, StreamId};

/// Nothing is mapped at these addresses, so no handle equals the address of a kernel's host stub.
const FIRST_HANDLE: u64 = 0x2300_0000_0000;

/// One process's CUDA state. Each topic's methods are in the file of that name.
pub struct CudaState {
    pub transport: Arc<Transport>,
    pub arena: Arc<Arena>,
    /// Whether pages are to be protected, and whether the current call has changed which.
    protects_pages: bool,
    is_protection_stale: bool,
    pub contexts: context::Contexts,
    host_functions: host_functions::HostFunctions,
    arch: arch::ArchChoice,
    pub devices: Vec<DeviceState>,
    pub memory: memory::Allocations,
    /// Registered host memory, by its start.
    registrations: BTreeMap<u64, registered::Registration>,
    pub virtual_memory: virtual_memory::VirtualMemory,
    sharing: sharing::Sharing,
    pub user_objects: user_objects::UserObjects,
    /// The descriptions from which textures and surfaces were made.
    pub texture_sources: BTreeMap<u64, Box<dyn std::any::Any + Send>>,
    pub arrays: BTreeMap<u64, array::CudaArray>,
    pub pools: BTreeMap<u64, pool::MemoryPool>,
    pub streams: BTreeMap<u64, stream::StreamState>,
    pub events: BTreeMap<u64, event::EventState>,
    pub graphs: graph::Graphs,
    pub captures: capture::StreamCaptures,
    last_handle: u64,
    /// This is `None` unless warpstep wants host events.
    call_sites: Option<host_events::CallSites>,
    /// The test that warpstep was last told of.
    reported_test: Option<String>,
    /// The streams that have been given work since a served operation last waited for them.
    pub busy_streams: BTreeSet<StreamId>,
    /// What the current call was trying to do when it failed.
    failed_operation: Option<FailedOperation>,
    /// The modules whose images have been sent.
    loaded_modules: BTreeSet<u32>,
    /// The messages that the user has been shown.
    shown_messages: BTreeSet<String>,
}

/// The state of one device, all of which `cudaDeviceReset` drops.
#[derive(Default)]
pub struct DeviceState {
    /// The sticky error of a failed kernel.
    pub failure: Option<CudaError>,
    pub flags: u32,
    pub used_memory: u64,
    /// The limits that the program has set, by `cudaLimit`.
    pub limits: BTreeMap<i32, u64>,
    pub peers: BTreeSet<u32>,
    /// The kernels that have been used, by handle.
    kernels: BTreeMap<u64, modules::LoadedKernel>,
    /// The sizes of the variables that the program has asked about, by device address.
    variables: BTreeMap<u64, u64>,
    /// The address of the barrier that cooperative launches use.
    grid_barrier: Option<u64>,
    default_pool: Option<u64>,
    /// The pool that the program has chosen in its place.
    pub current_pool: Option<u64>,
    pub cache_preference: i32,
    /// Whether a kernel that calls `malloc` has been launched, and one that calls `printf`.
    pub has_used_heap: bool,
    pub has_printed: bool,
    /// The most bytes that graphs have held at once.
    pub peak_graph_memory: u64,
    instantiated_modules: BTreeSet<u32>,
}

impl CudaState {
    fn new(transport: Transport, setup: &DeviceSetup, arena: Arena, is_host_memory_mapped: bool) -> CudaState {
        CudaState {
            transport: Arc::new(transport),
            arena: Arc::new(arena),
            protects_pages: setup.protects_pages,
            is_protection_stale: false,
            contexts: Default::default(),
            host_functions: Default::default(),
            arch: arch::ArchChoice::new(setup.arch),
            devices: (0..setup.devices).map(|_| DeviceState::default()).collect(),
            memory: memory::Allocations::new(is_host_memory_mapped),
            registrations: BTreeMap::new(),
            virtual_memory: Default::default(),
            sharing: Default::default(),
            user_objects: Default::default(),
            texture_sources: BTreeMap::new(),
            arrays: BTreeMap::new(),
            pools: BTreeMap::new(),
            streams: BTreeMap::new(),
            events: BTreeMap::new(),
            graphs: Default::default(),
            captures: Default::default(),
            last_handle: FIRST_HANDLE,
            call_sites: setup.wants_host_events.then(Default::default),
            reported_test: None,
            busy_streams: BTreeSet::new(),
            failed_operation: None,
            loaded_modules: BTreeSet::new(),
            shown_messages: BTreeSet::new(),
        }
    }

    /// Handles of all kinds come from one increasing sequence.
    pub fn new_handle(&mut self) -> u64 {
        self.last_handle += 16;
        self.last_handle
    }

    /// Returns the calling thread's current device.
    pub fn device(&mut self) -> &mut DeviceState {
        &mut self.devices[CURRENT_DEVICE.get() as usize]
    }

    pub fn check_device(&self, device: i32) -> CudaResult<u32> {
        u32::try_from(device)
            .ok()
            .filter(|&device| (device as usize) < self.devices.len())
            .ok_or(CudaError::InvalidDevice)
    }

    /// Tells the user, once, that the virtual GPU lacks a feature. Returns the error for the program.
    pub fn unsupported(&mut self, feature: &str) -> CudaError {
        let text = format!("the virtual GPU does not support {feature}; the program gets cudaErrorNotSupported");
        self.show_once(AgentRequest::Unsupported, text);
        CudaError::NotSupported
    }

    pub fn unsupported_in_library(&mut self, feature: &str) -> CudaError {
        self.cannot_run(format!("the virtual GPU does not serve {feature}; use --target gpu"));
        CudaError::NotSupported
    }

    /// Tells the user, once, why some of the program's kernels will not run.
    pub fn cannot_run(&mut self, text: String) {
        self.show_once(AgentRequest::CannotRun, text);
    }

    pub fn show_once(&mut self, request: fn(String) -> AgentRequest, text: String) {
        if self.shown_messages.insert(text.clone()) {
            self.transport.send(request(text));
        }
    }
}
