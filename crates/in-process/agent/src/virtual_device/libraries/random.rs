//! cuRAND's host interface. The library has generators that run on the CPU and give the GPU's numbers, so one of those
//! stands in for each of the GPU's. They come from a second copy of the library, whose functions are not redirected.
#![allow(unsafe_code)]

use super::call::{Call, Failure, Outcome};
use super::{Routines, find, objects};
use crate::process::{DynamicLibrary, LoadedFile};
use std::ffi::CString;
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use warpstep_agent_protocol::{Operand, OperandUse};

static ORIGINAL: OnceLock<PathBuf> = OnceLock::new();
static COPY_PATH: OnceLock<PathBuf> = OnceLock::new();

/// No function of the library has more integers or floats than these.
type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, f64, f64) -> u32;

/// What is known of a generator that the program takes for the GPU's. Its handle is that of its stand-in.
#[derive(Clone)]
struct DeviceGenerator {
    stream: u64,
}

pub fn remember_file(path: PathBuf) {
    let _ = ORIGINAL.set(path);
}

pub fn is_private_copy(file: &LoadedFile) -> bool {
    COPY_PATH.get() == Some(&file.path)
}

/// The loader would recognise the file itself under any name, so its bytes go into a file in memory.
fn load_copy() -> Option<DynamicLibrary> {
    let mut original = std::fs::File::open(ORIGINAL.get()?).ok()?;
    // SAFETY: the descriptor is new, and the name is a C string.
    let descriptor =
        Some(unsafe { libc::memfd_create(c"warpstep-curand".as_ptr(), libc::MFD_CLOEXEC) }).filter(|&fd| fd >= 0)?;
    // The file stays open, so that no other library gets its path.
    let copy = Box::leak(Box::new(unsafe { std::fs::File::from_raw_fd(descriptor) }));
    std::io::copy(&mut original, copy).ok()?;
    let path = format!("/proc/self/fd/{}", copy.as_raw_fd());
    COPY_PATH.set(path.clone().into()).ok()?;
    DynamicLibrary::open(&CString::new(path).ok()?)
}

fn function(name: &str) -> Outcome<Function> {
    static COPY: OnceLock<Option<DynamicLibrary>> = OnceLock::new();
    let address = COPY.get_or_init(load_copy).and_then(|library| library.symbol(&CString::new(name).ok()?));
    let address = address.ok_or_else(|| Failure::Unsupported(format!("{name} unless cuRAND is a shared library")))?;
    // SAFETY: see the type.
    Ok(unsafe { std::mem::transmute::<u64, Function>(address) })
}

/// # Safety
/// The arguments must be valid for the function.
unsafe fn run(function: Function, [a, b, c, d, e, f]: [u64; 6], [x, y]: [f64; 2]) -> u32 {
    // SAFETY: the function's contract.
    unsafe { function(a, b, c, d, e, f, x, y) }
}

fn outcome_of(status: u32) -> Outcome {
    if status == 0 { Ok(()) } else { Err(Failure::Status(status)) }
}

/// `name` must have the parameters of the call's own function.
fn forward_to(call: &Call, name: &str) -> Outcome {
    // SAFETY: these are the program's own arguments.
    outcome_of(unsafe { run(function(name)?, call.registers(), call.floats) })
}

fn forward(call: &mut Call) -> Outcome {
    forward_to(call, call.name)
}

pub const ROUTINES: &Routines<Call> = &[
    ("CreateGenerator", |call| {
        forward_to(call, "curandCreateGeneratorHost")?;
        let out = call.word();
        objects::place(call.host_array(out, 1)?[0], DeviceGenerator { stream: 0 });
        Ok(())
    }),
    ("DestroyGenerator", |call| {
        let _ = objects::destroy::<DeviceGenerator>(call.word());
        forward(call)
    }),
    ("SetStream", |call| {
        objects::change(call.word(), |own: &mut DeviceGenerator| own.stream = call.word()).or_else(|_| forward(call))
    }),
    ("Generate GenerateUniform GenerateNormal GenerateLogNormal GeneratePoisson", |call| generate(call, 4)),
    ("GenerateLongLong GenerateUniformDouble GenerateNormalDouble GenerateLogNormalDouble", |call| generate(call, 8)),
    (
        "CreateGeneratorHost GenerateSeeds SetPseudoRandomGeneratorSeed SetGeneratorOffset SetGeneratorOrdering \
         SetQuasiRandomGeneratorDimensions GetDirectionVectors32 GetDirectionVectors64 GetScrambleConstants32 \
         GetScrambleConstants64",
        forward,
    ),
];

pub fn serve(name: &str, call: &mut Call) -> Option<Outcome> {
    find(ROUTINES, name).map(|routine| routine(call))
}

fn generate(call: &mut Call, size: u64) -> Outcome {
    let arguments @ [generator, address, count, ..] = call.registers();
    let Ok(DeviceGenerator { stream }) = objects::get(generator) else { return forward(call) };
    let function = function(call.name)?;
    let floats = call.floats;
    let status = Arc::new(AtomicU32::new(0));
    let result = status.clone();
    call.stream = stream;
    call.uses(Operand::strided(OperandUse::Write, address, size, &[(count, size)]));
    call.try_submit(move |arena| {
        objects::get::<DeviceGenerator>(generator).map_err(|_| "its generator has been destroyed")?;
        let mut arguments = arguments;
        arguments[1] = if count == 0 { address } else { arena.pointer(address, count * size) as u64 };
        // SAFETY: the generator exists, and the arena has room for the numbers there.
        result.store(unsafe { run(function, arguments, floats) }, Relaxed);
        Ok(())
    })?;
    outcome_of(status.load(Relaxed))
}
