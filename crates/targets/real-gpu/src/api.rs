//! The Debugger API's table of functions, and how to call them through a transport.

use crate::transport::{ApiArgument, ApiCall, ApiReply, DriverRequest, DriverResponse, DriverTransport};
use crate::{Error, Result, layout};
use bytemuck::Pod;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;

macro_rules! slots {
    ($($name:ident = $index:literal,)*) => {
        /// A function of the Debugger API, numbered by its position in the API's table. The names are those in
        /// the header of CUDA 13.2. The table only grows, and that of 12.5 has all of these.
        #[allow(non_camel_case_types)]
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(into = "u8", try_from = "u8")]
        pub enum ApiFunction { $($name = $index,)* }

        impl TryFrom<u8> for ApiFunction {
            type Error = u8;

            fn try_from(index: u8) -> std::result::Result<ApiFunction, u8> {
                match index { $($index => Ok(ApiFunction::$name),)* _ => Err(index) }
            }
        }

        pub fn slot_assertions() -> Vec<String> {
            vec![$(format!("offsetof(CUDBGAPI_st, {}) == 8 * {}", stringify!($name), $index)),*]
        }
    };
}

slots! {
    initialize = 0,
    finalize = 1,
    suspendDevice = 2,
    resumeDevice = 3,
    readBrokenWarps = 10,
    readValidWarps = 11,
    readParamMemory = 17,
    readSharedMemory = 18,
    readLocalMemory = 19,
    readRegister = 20,
    writeParamMemory = 25,
    writeSharedMemory = 26,
    writeLocalMemory = 27,
    writeRegister = 28,
    getSmType = 34,
    getNumDevices = 35,
    getNumSMs = 36,
    getNumWarps = 37,
    setBreakpoint = 60,
    unsetBreakpoint = 61,
    setNotifyNewEventCallback41 = 73,
    clearAttachState = 76,
    acknowledgeSyncEvents = 79,
    setKernelLaunchNotificationMode = 89,
    getNextEvent = 94,
    getElfImageByHandle = 95,
    resumeWarpsUntilPC60 = 96,
    readGenericMemory = 99,
    writeGenericMemory = 100,
    readGlobalMemory = 101,
    writeGlobalMemory = 102,
    requestCleanupOnDetach = 105,
    readPredicates = 106,
    writePredicates = 107,
    getDeviceName = 111,
    readDeviceExceptionState = 113,
    getNumUniformRegisters = 114,
    readUniformRegisterRange = 115,
    writeUniformRegister = 116,
    readUniformPredicates = 118,
    writeUniformPredicates = 119,
    getGridInfo120 = 121,
    readWarpState120 = 123,
    getDeviceInfoSizes = 129,
    getDeviceInfo = 130,
    getConstBankAddress = 131,
    singleStepWarp = 132,
    readAllVirtualReturnAddresses = 133,
    getSupportedDebuggerCapabilities = 134,
    readSmException = 135,
}

impl From<ApiFunction> for u8 {
    fn from(slot: ApiFunction) -> u8 {
        slot as u8
    }
}

/// Values of `CUDBGResult`.
pub mod status {
    pub const ALREADY_SUSPENDED: u32 = 0x0f;
    pub const ALREADY_RUNNING: u32 = 0x10;
    pub const NO_EVENT: u32 = 0x16;
    pub const ATTACH_NOT_POSSIBLE: u32 = 0x28;
    pub const WARPS_CANNOT_RESUME: u32 = 0x29;
}

/// Values of `CUDBGEventKind`.
pub mod event {
    pub const IMAGE_LOADED: u32 = 1;
    pub const KERNEL_READY: u32 = 2;
    pub const INTERNAL_ERROR: u32 = 4;
    pub const CONTEXT_CREATED: u32 = 7;
    pub const CONTEXT_DESTROYED: u32 = 8;
    pub const ATTACHED: u32 = 10;
    pub const DETACHED: u32 = 11;
    pub const IMAGE_UNLOADED: u32 = 12;
    pub const FUNCTIONS_LOADED: u32 = 13;
    pub const SUSPENDED: u32 = 14;
}

/// The program waits until the events of the synchronous queue are acknowledged.
pub const SYNCHRONOUS_QUEUE: u32 = 0;
pub const ASYNCHRONOUS_QUEUE: u32 = 1;

impl From<u32> for ApiArgument {
    fn from(value: u32) -> ApiArgument {
        ApiArgument::Value(value.into())
    }
}

impl From<u64> for ApiArgument {
    fn from(value: u64) -> ApiArgument {
        ApiArgument::Value(value)
    }
}

impl From<&[u8]> for ApiArgument {
    fn from(bytes: &[u8]) -> ApiArgument {
        ApiArgument::In(bytes.to_vec().into())
    }
}

/// Makes an output argument that has room for a `T`.
pub fn out<T>() -> ApiArgument {
    ApiArgument::Out(size_of::<T>() as u64)
}

/// Builds a [`ApiCall`].
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        $crate::transport::ApiCall { slot: $crate::api::ApiFunction::$name, arguments: vec![$($argument.into()),*] }
    };
}
pub(crate) use call;

impl ApiReply {
    /// Reads an output argument, by its position among the outputs.
    pub fn get<T: Pod>(&self, output: usize) -> T {
        layout::read(self.outputs.get(output).map_or(&[][..], |bytes| bytes))
    }

    /// Returns the first output, with the zeros restored that were cut from its end.
    pub fn bytes(mut self, size: usize) -> Vec<u8> {
        let mut bytes = self.outputs.drain(..).next().unwrap_or_default().into_vec();
        bytes.resize(size, 0);
        bytes
    }

    pub fn text(self) -> String {
        let bytes = self.outputs.first().and_then(|bytes| bytes.split(|&byte| byte == 0).next());
        String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
    }

    /// Decodes the reply to [`exception_state`].
    pub fn faulted_sms(&self) -> Vec<u32> {
        let mask = self.outputs.first().map_or(&[][..], |bytes| bytes);
        (0..8 * mask.len() as u32).filter(|sm| mask[*sm as usize / 8] >> (sm % 8) & 1 == 1).collect()
    }

    pub fn ok(self) -> Option<ApiReply> {
        (self.status == 0).then_some(self)
    }

    /// Turns a failure into an error. The status `allowed` does not count as a failure.
    pub fn check(self, slot: ApiFunction, allowed: u32) -> Result<ApiReply> {
        match self.status {
            status if status == 0 || status == allowed => Ok(self),
            status => Err(Error(format!("the driver's debugger failed in {slot:?} with CUDBGResult {status:#x}"))),
        }
    }
}

/// Builds the call that asks which SMs have an exception, including those whose warps have all exited. See
/// [`ApiReply::faulted_sms`].
pub fn exception_state(device: u32) -> ApiCall {
    const WORDS: u32 = 16;
    call!(readDeviceExceptionState(device, out::<[u64; WORDS as usize]>(), WORDS))
}

pub struct Api(pub RefCell<Box<dyn DriverTransport>>);

impl Api {
    fn exchange(&self, requests: Vec<DriverRequest>) -> Result<Vec<DriverResponse>> {
        let is_logged = tracing::enabled!(tracing::Level::DEBUG);
        let names: Vec<_> = requests.iter().filter(|_| is_logged).map(DriverRequest::summary).collect();
        let responses = self.0.borrow_mut().exchange(requests)?;
        for (name, response) in names.iter().zip(&responses) {
            tracing::debug!("Debugger API: {name} -> {}", response.summary());
        }
        Ok(responses)
    }

    pub fn request(&self, request: DriverRequest) -> Result<DriverResponse> {
        Ok(self.exchange(vec![request])?.pop().unwrap_or(DriverResponse::Done))
    }

    /// Makes the calls in one round trip.
    pub fn batch(&self, calls: impl IntoIterator<Item = ApiCall>) -> Result<Vec<ApiReply>> {
        let responses = self.exchange(calls.into_iter().map(DriverRequest::Call).collect())?;
        Ok(responses
            .into_iter()
            .filter_map(|response| if let DriverResponse::Reply(reply) = response { Some(reply) } else { None })
            .collect())
    }

    /// Makes a call, and returns its reply whatever the status is.
    pub fn try_call(&self, call: ApiCall) -> Result<ApiReply> {
        self.batch([call])?.pop().ok_or_else(|| Error("a call got no reply".into()))
    }

    /// Makes a call that must succeed or give the status `allowed`.
    pub fn call_allowing(&self, allowed: u32, call: ApiCall) -> Result<ApiReply> {
        let slot = call.slot;
        self.try_call(call)?.check(slot, allowed)
    }

    pub fn call(&self, call: ApiCall) -> Result<ApiReply> {
        self.call_allowing(0, call)
    }
}
