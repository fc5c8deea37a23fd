//! Gets a process that the debugged program has started a session of its own.
//!
//! Most such processes are shells and tools, so only one that shows a sign of CUDA joins. It does so as early as it can,
//! since the user may have a breakpoint in its host code, and at the latest when it first needs a GPU.
#![allow(unsafe_code)]

use super::signals;
use crate::hardware;
use crate::process::{LoadedFile, loaded_files, lock};
use object::Object;
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{LazyLock, Mutex};
use warpstep_agent_protocol::{Admission, HARDWARE_VARIABLE, JOIN_VARIABLE, JoinReason, WAIT_VARIABLE, wire};

static ENTRANCE: LazyLock<Option<String>> = LazyLock::new(|| std::env::var(JOIN_VARIABLE).ok());
/// The id of the process that has its session. After a fork, that is the parent.
static SETTLED: AtomicU32 = AtomicU32::new(0);
/// The socket of the session that this process has joined.
static SOCKET: Mutex<Option<String>> = Mutex::new(None);
/// How many of the loaded files have been examined. It is 0 until the C library has started.
static EXAMINED: AtomicUsize = AtomicUsize::new(0);
static WAS_TRACED_AT_FORK: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

/// Call this as the agent is loaded, since a program may clear its environment.
pub fn read_environment() {
    let prefix = format!("warpstep-{}-", std::os::unix::process::parent_id());
    if ENTRANCE.as_ref().is_some_and(|name| name.starts_with(&prefix)) {
        SETTLED.store(std::process::id(), SeqCst);
    }
}

fn uses_cuda(file: &LoadedFile) -> bool {
    let has_kernels = |contents: std::fs::File| {
        object::File::parse(&object::ReadCache::new(contents))
            .is_ok_and(|it| it.section_by_name(".nv_fatbin").is_some())
    };
    file.name_starts_with("libcudart.so")
        || file.name_starts_with("libcuda.so")
        || std::fs::File::open(file.readable_path()).is_ok_and(has_kernels)
}

/// This runs before the executable's constructors.
extern "C" fn start() {
    extern "C" fn before_fork() {
        WAS_TRACED_AT_FORK.store(signals::is_traced(), SeqCst);
    }
    /// gdb lets go of a child, which may yet reach the breakpoints that its parent has.
    extern "C" fn in_child() {
        if WAS_TRACED_AT_FORK.load(SeqCst) {
            join();
        }
    }
    if ENTRANCE.is_none() {
        return;
    }
    if loaded_files().first().is_some_and(uses_cuda) {
        // SAFETY: the agent is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), None, Some(in_child)) };
        join();
    }
    EXAMINED.store(1, SeqCst);
    examine_new_libraries();
}

/// Call this when a library has been loaded.
pub fn examine_new_libraries() {
    // Otherwise it is soon enough to join at the first call, which a launcher or a compiler's worker never makes.
    let is_urgent = || [HARDWARE_VARIABLE, WAIT_VARIABLE].iter().any(|name| std::env::var_os(name).is_some());
    if EXAMINED.load(SeqCst) > 0 && SETTLED.load(SeqCst) == 0 && is_urgent() {
        let files = loaded_files();
        if files.iter().skip(EXAMINED.swap(files.len(), SeqCst)).any(uses_cuda) {
            join();
        }
    }
}

/// This makes only async-signal-safe calls.
fn connect(reason: JoinReason) -> io::Result<UnixStream> {
    let name = ENTRANCE.as_ref().ok_or(io::ErrorKind::NotFound)?;
    let mut socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    socket.write_all(&[reason as u8]).map(|()| socket)
}

/// Joins, unless this process has its session. Returns the name of that session's socket, unless it is the first.
pub fn join() -> Option<String> {
    ENTRANCE.as_ref()?;
    let mut socket = lock(&SOCKET);
    if SETTLED.swap(std::process::id(), SeqCst) == std::process::id() {
        return socket.clone();
    }
    let admission: Option<Admission> = connect(JoinReason::Joins).and_then(|entrance| wire::read(&entrance)).ok();
    *socket = admission.as_ref().map(|admission| admission.socket.clone());
    drop(socket);
    let Admission { socket, hardware, debugger, waits_for_gdb } = admission?;
    tracing::debug!("joined the debugger's session");
    if let Some(path) = hardware {
        signals::answer_stack_requests(&path);
        hardware::debugger::prepare(&path, true);
    }
    debugger.into_iter().for_each(|debugger| signals::expect_gdb(debugger, waits_for_gdb));
    Some(socket)
}

/// Asks for gdb, if this process has joined. A signal handler may call this.
pub fn report_crash() -> bool {
    SETTLED.load(SeqCst) == std::process::id() && connect(JoinReason::HasCrashed).is_ok()
}
