//! Contexts. Each device has a primary one, which the runtime uses, and the driver API can create more. A created
//! context owns what is allocated in it, and shares all else with its device.

use super::CudaState;
use super::thread::{CURRENT_CONTEXT, CURRENT_DEVICE};
use crate::process::CudaResult;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use warpstep_agent_protocol::limits::MAX_DEVICES;
use warpstep_agent_protocol::{AgentRequest, CudaError};

/// A context's handle is this plus its device's number, plus a multiple of the most devices unless it is primary.
const FIRST_CONTEXT: u64 = 0x2400_0000_0000;

/// Whether the program has called `cuInit`, or the runtime, which does so.
pub static IS_INITIALISED: AtomicBool = AtomicBool::new(false);

/// The driver's functions that fail without a current context begin with one of these. The others find their context
/// through a handle, or need none.
const NEED_CONTEXT: [&str; 14] = [
    "cuArray3DCreate",
    "cuArrayCreate",
    "cuCtxGetFlags",
    "cuCtxGetLimit",
    "cuCtxSetLimit",
    "cuEventCreate",
    "cuMemAllocHost",
    "cuMemAllocManaged",
    "cuMemAllocPitch",
    "cuMemGetInfo",
    "cuMemHostAlloc",
    "cuMemHostRegister",
    "cuModuleLoad",
    "cuStreamCreate",
];

#[derive(Default)]
pub struct Contexts {
    pub created: BTreeMap<u64, CreatedContext>,
    count: u64,
    /// The devices whose primary context is active, with how often the driver API has retained it.
    pub primaries: BTreeMap<u32, u32>,
    /// What warpstep was last told of.
    reported: Vec<u64>,
}

#[derive(Default)]
pub struct CreatedContext {
    pub flags: u32,
    pub allocations: BTreeSet<u64>,
}

pub fn primary_context(device: u32) -> u64 {
    FIRST_CONTEXT + u64::from(device)
}

pub fn device_of(context: u64) -> u32 {
    (context % u64::from(MAX_DEVICES)) as u32
}

pub fn current_context() -> CudaResult<u64> {
    Some(CURRENT_CONTEXT.get()).filter(|&context| context != 0).ok_or(CudaError::InvalidContext)
}

pub(super) fn needs_context(driver_function: &str) -> bool {
    NEED_CONTEXT.iter().any(|prefix| driver_function.starts_with(prefix))
}

impl CudaState {
    pub(super) fn report_contexts(&mut self) {
        let Contexts { created, primaries, reported, .. } = &mut self.contexts;
        let all = || primaries.keys().map(|&device| primary_context(device)).chain(created.keys().copied());
        if !all().eq(reported.iter().copied()) {
            *reported = all().collect();
            self.transport.send(AgentRequest::Contexts(all().map(|context| (context, device_of(context))).collect()));
        }
    }

    pub fn create_context(&mut self, device: u32, flags: u32) -> u64 {
        self.contexts.count += 1;
        let context = primary_context(device) + self.contexts.count * u64::from(MAX_DEVICES);
        self.contexts.created.insert(context, CreatedContext { flags, allocations: BTreeSet::new() });
        context
    }

    /// Returns the context's device.
    pub fn check_context(&self, context: u64) -> CudaResult<u32> {
        let device = device_of(context);
        let is_primary = context == primary_context(device) && (device as usize) < self.devices.len();
        let has_existed = context.wrapping_sub(FIRST_CONTEXT) / u64::from(MAX_DEVICES) <= self.contexts.count;
        match is_primary || self.contexts.created.contains_key(&context) {
            true => Ok(device),
            false if has_existed => Err(CudaError::ContextIsDestroyed),
            false => Err(CudaError::InvalidContext),
        }
    }

    /// Makes a device's primary context current, as the runtime does.
    pub fn select_device(&mut self, device: u32) {
        self.contexts.primaries.entry(device).or_default();
        CURRENT_DEVICE.set(device);
        CURRENT_CONTEXT.set(primary_context(device));
    }
}
