//! Opens the Debugger API, and explains each status with which the driver may refuse.

use super::library::{ApiTable, DriverLibrary};
use crate::api::{call, out};
use crate::{Error, Result};
use serde::{Deserialize, Serialize};

const OLDEST_VERSION: (u32, u32) = (12, 5);
const NEWEST_MAJOR: u32 = 13;
/// The version of the header that our structures follow. A newer driver is asked to behave like this one.
const HEADER_VERSION: [u32; 3] = [13, 2, 172];
/// We ask for lazy loading, suspend events, exceptions in exited warps, and no events for pushing and popping contexts.
const CAPABILITIES: u32 = 0xf;

/// What the program's copy of the driver must be told about its debugger.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct DriverInfo {
    /// The major and minor version of CUDA, and the API's revision.
    pub version: [u32; 3],
    pub capabilities: u32,
    /// The helper's process id.
    pub client: u32,
}

pub fn refusal(status: u32) -> Error {
    let why = match status {
        0x13 => "it does not know this version of the API; update the driver",
        0x14 => {
            "it could not be set up; check that libcudadebugger.so.1 is installed (a container needs it mounted too), and that TMPDIR is writable"
        }
        0x17 | 0x18 => {
            "the GPU drives a display and cannot pre-empt kernels; use a GPU of Pascal or later, or stop the display"
        }
        0x20 => "the kernel module and libcuda are of different versions; reboot after a driver update",
        0x24 => "an environment variable has a value that it rejects; check CUDA_VISIBLE_DEVICES and CUDA_DEBUGGER_*",
        0x25 | 0x26 => "it is short of processes or file descriptors; raise `ulimit -u` and `ulimit -n`",
        0x27 => "it sees no GPU; check nvidia-smi, CUDA_VISIBLE_DEVICES, and access to /dev/nvidia*",
        0x28 => "the program held a lock of the driver at every try; attach again",
        0x2e => {
            "debugging is not supported in this set-up, as under MPS, on some vGPU profiles or in confidential computing"
        }
        0x0a | 0x1c => "it failed inside; another debugger, a profiler or GPU core dumps may have claimed the program",
        _ => "warpstep does not know this reason; see CUDBGResult in cudadebugger.h",
    };
    Error(format!("the driver's debugger refuses to start (CUDBGResult {status:#x}): {why}"))
}

pub fn open() -> Result<(ApiTable, DriverInfo)> {
    let library = DriverLibrary::open()
        .ok_or_else(|| Error("no NVIDIA driver is installed: libcuda.so.1 cannot be loaded".into()))?;
    let accepted = |reply: crate::ApiReply| if reply.status == 0 { Ok(reply) } else { Err(refusal(reply.status)) };
    let reply = accepted(library.call(c"cudbgGetAPIVersion", &[out::<u32>(), out::<u32>(), out::<u32>()])?)?;
    let version @ [major, minor, _] = [0, 1, 2].map(|output| reply.get::<u32>(output));
    if (major, minor) < OLDEST_VERSION || major > NEWEST_MAJOR {
        let remedy = if major > NEWEST_MAJOR { "update warpstep" } else { "install driver 555 or later" };
        return Err(Error(format!(
            "the driver has version {major}.{minor} of the Debugger API, and warpstep supports {}.{} to {NEWEST_MAJOR}.x; {remedy}",
            OLDEST_VERSION.0, OLDEST_VERSION.1
        )));
    }
    let version @ [major, minor, revision] = version.min(HEADER_VERSION);
    let client = std::process::id();
    // The client's own copy of the library needs these too.
    library.set(c"cudbgApiClientPid", client)?;
    library.set(c"cudbgApiClientRevision", revision)?;
    library.set(c"cudbgSessionId", 0)?;
    let table = ApiTable::of(&accepted(
        library.call(c"cudbgGetAPI", &[major.into(), minor.into(), revision.into(), out::<u64>()])?,
    )?);
    let offered = table
        .call(&call!(getSupportedDebuggerCapabilities(out::<u32>())))
        .ok()
        .map_or(CAPABILITIES, |reply| reply.get(0));
    Ok((table, DriverInfo { version, capabilities: CAPABILITIES & offered, client }))
}
