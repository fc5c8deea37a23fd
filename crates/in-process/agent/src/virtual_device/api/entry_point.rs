//! Turns the rows of an `entry_points!` table into C functions, and does what every API call does: it logs the result,
//! and either sets the runtime's last error or converts the error to the driver's code.

use crate::interpose::current_call::{self, CallName};
use crate::interpose::runtime_symbols::is_runtime_name;
use crate::process::CudaResult;
use crate::virtual_device::state::context::IS_INITIALISED;
use crate::virtual_device::state::thread::LAST_ERROR;
use std::sync::atomic::Ordering::Relaxed;
use warpstep_agent_protocol::CudaError;

/// One C function, with all the API names that it serves.
pub struct EntryPoint {
    pub names: &'static [&'static str],
    pub function: *const (),
}

/// Defines `ENTRY_POINTS` from rows of the form `name | other_name(parameter: Type) => body,`.
///
/// - The body gives a `CudaResult`, unless the row has `-> Type` before the `=>`.
/// - A row may leave out trailing parameters that it ignores.
/// - A name also serves its `_ptds` and `_ptsz` variants, and in the driver API its `_v2` and later versions, unless
///   those have rows of their own. A name that ends in `_cuda12` is preferred for the runtime of CUDA 12.
///
/// Rust code cannot name these functions, so every argument comes from a C caller and is covered by its contract.
macro_rules! entry_points {
    ($($($name:ident)|+ ($($parameter:ident: $ty:ty),* $(,)?) $(-> $returned:ty)? => $body:expr,)*) => {
        pub(super) const ENTRY_POINTS: &[super::entry_point::EntryPoint] = &[$({
            extern "C" fn function($($parameter: $ty),*) -> u64 {
                let call = super::entry_point::ActiveCall::begin();
                let body = || -> super::entry_point::Returned<$($returned)?> { $body };
                super::entry_point::ReturnValue::finish(body(), call)
            }
            super::entry_point::EntryPoint { names: &[$(stringify!($name)),+], function: function as *const () }
        }),*];
    };
}

/// The type of a row's body.
pub type Returned<T = CudaResult> = T;

/// What is needed to end a call. It is saved at the start, since a callback may make other calls meanwhile.
pub struct ActiveCall {
    name: &'static CallName,
    last_error: Option<CudaError>,
}

impl ActiveCall {
    #[inline(never)]
    pub fn begin() -> ActiveCall {
        let name = current_call::name();
        tracing::trace!("{} is called", name.0);
        if name.0.starts_with("cuda") {
            IS_INITIALISED.store(true, Relaxed);
        }
        ActiveCall { name, last_error: LAST_ERROR.get() }
    }
}

pub trait ReturnValue {
    /// Returns the contents of the register in which a function returns an integer or pointer of any size.
    fn finish(self, call: ActiveCall) -> u64;
}

/// The two APIs mostly share their codes, but the driver lacks some of the runtime's.
fn driver_error(error: CudaError) -> CudaError {
    match error {
        CudaError::InvalidConfiguration | CudaError::InvalidPitchValue | CudaError::InvalidChannelDescriptor => {
            CudaError::InvalidValue
        }
        CudaError::InvalidSymbol | CudaError::InvalidDeviceFunction => CudaError::SymbolNotFound,
        shared => shared,
    }
}

impl ReturnValue for CudaResult {
    #[inline(never)]
    fn finish(self, call: ActiveCall) -> u64 {
        let result = if is_runtime_name(call.name.0) {
            self.inspect_err(|&error| {
                LAST_ERROR.set(Some(error).filter(|&error| error != CudaError::NotReady).or(call.last_error))
            })
        } else {
            LAST_ERROR.set(call.last_error);
            self.map_err(driver_error)
        };
        match result {
            Ok(()) => tracing::debug!("{} succeeded", call.name.0),
            Err(error) => tracing::debug!("{} failed with {error:?} ({})", call.name.0, error as u32),
        }
        result.map_or_else(|error| error as u64, |()| 0)
    }
}

/// A plain value, which leaves the last error alone.
impl ReturnValue for u64 {
    fn finish(self, call: ActiveCall) -> u64 {
        tracing::debug!("{} returned {self}", call.name.0);
        self
    }
}

impl ReturnValue for () {
    fn finish(self, call: ActiveCall) -> u64 {
        tracing::debug!("{} returned", call.name.0);
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(name: &str, result: CudaResult) -> u64 {
        current_call::enter(CallName::intern(name));
        result.finish(ActiveCall::begin())
    }

    #[test]
    fn only_a_failed_runtime_call_changes_the_last_error() {
        assert_eq!(call("cudaMemcpy2D", Err(CudaError::InvalidPitchValue)), 12);
        assert_eq!(call("cudaFree", Ok(())), 0);
        assert_eq!(call("cuMemCreate", Err(CudaError::NotSupported)), 801);
        assert_eq!(LAST_ERROR.get(), Some(CudaError::InvalidPitchValue));
    }

    #[test]
    fn the_driver_api_returns_codes_of_its_own() {
        assert_eq!(call("cuMemcpy2D_v2", Err(CudaError::InvalidPitchValue)), 1);
        assert_eq!(call("cuModuleGetFunction", Err(CudaError::InvalidDeviceFunction)), 500);
    }
}
