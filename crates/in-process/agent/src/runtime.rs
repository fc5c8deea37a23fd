//! The process's connection to the virtual GPU, and the state that CUDA keeps on the host.
//!
//! A kernel's failure is learnt only when the program waits for the GPU, so the call that reports it is the same on
//! every run.

pub use crate::link::dial;
use crate::registry::{self, Named};
use crate::{api, arch, calls, foreign, give_up};
use serde::de::DeserializeOwned;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::{Mutex, OnceLock, PoisonError};
use warpstep_agent_protocol::arena::{self, Arena};
use warpstep_agent_protocol::*;

pub type Result<T = ()> = std::result::Result<T, Status>;

/// Where nothing is mapped, so that no handle equals a host stub's address.
const HANDLES: u64 = 0x2300_0000_0000;

thread_local! {
    pub static CURRENT_DEVICE: Cell<u32> = const { Cell::new(0) };
    /// Whether the driver API finds the current device's context current.
    pub static HAS_CONTEXT: Cell<bool> = const { Cell::new(false) };
    pub static LAST_ERROR: Cell<Option<Status>> = const { Cell::new(None) };
}

pub struct Runtime {
    socket: UnixStream,
    pub arena: Arena,
    /// False if something else, such as ThreadSanitizer, has the addresses of pinned and managed memory.
    has_host_memory: bool,
    pub arch: arch::Choice,
    pub devices: Vec<Device>,
    pub device_heap: Heap,
    pub host_heap: Heap,
    pub allocations: BTreeMap<u64, Allocation>,
    pub streams: BTreeMap<u64, api::stream::Stream>,
    /// Flags, by handle.
    pub events: BTreeMap<u64, u32>,
    pub graphs: api::Graphs,
    /// The mipmap levels of each CUDA array.
    pub arrays: BTreeMap<u64, api::Array>,
    pub registered: BTreeMap<u64, api::Registered>,
    /// The device and the attributes of each memory pool.
    pub pools: BTreeMap<u64, (u32, BTreeMap<i32, u64>)>,
    pub last_handle: u64,
    /// `None` unless warpstep wants to hear what the host does.
    pub places: Option<calls::Places>,
    /// Set by a call just before it fails.
    pub attempt: Option<Attempt>,
    loaded_modules: BTreeSet<u32>,
    told: BTreeSet<String>,
}

#[derive(Default)]
pub struct Device {
    /// The error that a failed kernel left behind.
    pub failure: Option<Status>,
    pub flags: u32,
    pub used_memory: u64,
    pub limits: BTreeMap<i32, u64>,
    pub peers: BTreeSet<u32>,
    /// By the address of the host's stub.
    pub kernels: BTreeMap<u64, LoadedKernel>,
    /// Sizes by device address, of the variables that the program has asked about.
    pub variables: BTreeMap<u64, u64>,
    /// The grid barrier of cooperative launches.
    pub workspace: Option<u64>,
    pub default_pool: Option<u64>,
    /// The most bytes that graphs have held at once.
    pub graph_peak: u64,
    instances: BTreeSet<u32>,
}

pub struct LoadedKernel {
    pub module: u32,
    pub kernel: Kernel,
    pub max_dynamic_shared: u64,
}

/// Runs the body of an API call, and returns its code as CUDA does.
pub fn call(body: impl FnOnce(&mut Runtime) -> Result) -> i32 {
    static RUNTIME: OnceLock<(u32, Mutex<Runtime>)> = OnceLock::new();
    let _timed = crate::activity::calling();
    let (owner, runtime) = RUNTIME.get_or_init(|| match Runtime::connect() {
        Ok(runtime) => (std::process::id(), Mutex::new(runtime)),
        Err(error) => give_up(&format!("this process cannot reach the virtual GPU: {error}")),
    });
    // CUDA does not survive a fork.
    if *owner != std::process::id() {
        return report(Err(Status::InitializationError));
    }
    let runtime = &mut runtime.lock().unwrap_or_else(PoisonError::into_inner);
    let result = body(runtime);
    // A kernel's failure has been told already.
    if let (attempt, Err(status)) = (runtime.attempt.take(), result)
        && runtime.device().failure != Some(status)
    {
        runtime.note(|_| HostEvent::Failed { status, attempt });
        runtime.places.iter().for_each(|_| runtime.ask(Question::Ready));
    }
    report(result)
}

/// Like [`call`], for calls that fail once a kernel has failed on the current device.
pub fn call_on_device(body: impl FnOnce(&mut Runtime) -> Result) -> i32 {
    HAS_CONTEXT.set(true);
    call(|runtime| runtime.device().failure.map_or_else(|| body(runtime), Err))
}

pub fn report(result: Result) -> i32 {
    let Err(status) = result else { return 0 };
    LAST_ERROR.set(Some(status));
    status as i32
}

fn or_give_up<T>(result: io::Result<T>) -> T {
    result.unwrap_or_else(|error| match error.raw_os_error() {
        Some(libc::EBADF | libc::ENOTSOCK) => give_up(
            "the program closed the descriptor of its link to the virtual GPU, so it ends here; \
             close descriptors before the first CUDA call",
        ),
        _ => give_up("the link to the virtual GPU is lost, so the program ends here"),
    })
}

pub fn dial_to(variable: &str) -> io::Result<UnixStream> {
    let name = std::env::var(variable).map_err(|error| io::Error::other(format!("{variable}: {error}")))?;
    UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)
}

impl Runtime {
    fn connect() -> io::Result<Runtime> {
        let socket = dial()?;
        wire::write(&socket, &Request::Ask(Question::Hello))?;
        let welcome: Welcome = wire::read(&socket)?;
        let arena = Arena::open(&welcome.arena_path)?;
        Ok(Runtime {
            socket,
            has_host_memory: foreign::expose(&arena)
                .map_or_else(|_| arena::check_limits().map(|()| false), |()| Ok(true))?,
            arch: arch::Choice::new(welcome.arch),
            arena,
            devices: (0..welcome.devices).map(|_| Device::default()).collect(),
            device_heap: Heap::new(arena::DEVICE),
            host_heap: Heap::new(arena::PINNED_AND_MANAGED),
            allocations: BTreeMap::new(),
            streams: BTreeMap::new(),
            events: BTreeMap::new(),
            graphs: Default::default(),
            arrays: BTreeMap::new(),
            registered: BTreeMap::new(),
            pools: BTreeMap::new(),
            last_handle: HANDLES,
            places: welcome.wants_host_events.then(Default::default),
            attempt: None,
            loaded_modules: BTreeSet::new(),
            told: BTreeSet::new(),
        })
    }

    pub fn send(&self, request: Request) {
        or_give_up(wire::write(&self.socket, &request));
    }

    fn require_reachable(&self, address: u64) {
        if !self.has_host_memory && arena::HOST_VISIBLE.contains(&address) {
            give_up(
                "the addresses of pinned and managed memory are taken in this process, as by ThreadSanitizer; \
                 build without -fsanitize=thread",
            );
        }
    }

    pub fn command(&mut self, command: Command) {
        if let Command::Allocate { address, .. } = command {
            self.require_reachable(address);
        }
        self.tell_call();
        self.send(Request::Do(command));
    }

    pub fn ask<T: DeserializeOwned>(&self, question: Question) -> T {
        self.send(Request::Ask(question));
        or_give_up(wire::read(&self.socket))
    }

    /// Tells the user, once, that `what` is beyond the virtual GPU.
    pub fn unsupported(&mut self, what: &str) -> Status {
        let text = format!("the virtual GPU does not support {what}; the program gets cudaErrorNotSupported");
        self.send_once(Request::Unsupported, text);
        Status::NotSupported
    }

    /// Tells the user, once, why some of the program's work will not run.
    pub fn cannot_run(&mut self, text: String) {
        self.send_once(Request::CannotRun, text);
    }

    pub fn tell(&mut self, text: String) {
        self.send_once(Request::Notice, text);
    }

    fn send_once(&mut self, request: fn(String) -> Request, text: String) {
        if self.told.insert(text.clone()) {
            self.send(request(text));
        }
    }

    pub fn new_handle(&mut self) -> u64 {
        self.last_handle += 16;
        self.last_handle
    }

    pub fn device(&mut self) -> &mut Device {
        &mut self.devices[CURRENT_DEVICE.get() as usize]
    }

    pub fn check_device(&self, device: i32) -> Result<u32> {
        u32::try_from(device).ok().filter(|&device| (device as usize) < self.devices.len()).ok_or(Status::InvalidDevice)
    }

    /// Waits for all work, though the program may count only on what it asked for.
    pub fn wait_for(&mut self, awaited: impl FnOnce(&Runtime) -> Awaited) -> Result {
        self.note(|runtime| HostEvent::Awaited(awaited(runtime)));
        self.synchronize()
    }

    pub fn wait_for_stream(&mut self, stream: u64) -> Result {
        self.wait_for(|runtime| Awaited::Stream(runtime.identify(stream)))
    }

    pub fn wait_for_device(&mut self) -> Result {
        self.wait_for(|_| Awaited::Device(CURRENT_DEVICE.get()))
    }

    pub fn refuse<T>(&mut self, attempt: Attempt, status: Status) -> Result<T> {
        self.attempt = Some(attempt);
        Err(status)
    }

    /// Waits for all work on all streams.
    pub fn synchronize(&mut self) -> Result {
        let outcome: Outcome = self.ask(Question::Synchronize);
        foreign::print(&outcome.stdout, &outcome.stderr);
        for (device, status) in outcome.failures {
            self.devices[device as usize].failure.get_or_insert(status);
        }
        self.device().failure.map_or(Ok(()), Err)
    }

    /// Loads the module on the current device, whose number it returns.
    pub fn instantiate(&mut self, module: u32) -> u32 {
        if self.loaded_modules.insert(module) {
            let fatbins = self.select_code(registry::images(module)).into_iter().map(Into::into).collect();
            self.command(Command::LoadModule { module, fatbins });
        }
        let device = CURRENT_DEVICE.get();
        if self.device().instances.insert(module) {
            self.command(Command::Instantiate { module, device });
        }
        device
    }

    pub fn kernel(&mut self, stub: u64) -> Result<&mut LoadedKernel> {
        if !self.device().kernels.contains_key(&stub) {
            let Named { module, name } =
                registry::registry().kernels.get(&stub).ok_or(Status::InvalidResourceHandle)?.clone();
            let device = self.instantiate(module);
            let kernel = self.ask::<Result<Kernel>>(Question::Kernel { module, device, name: name.clone() });
            if let Err(Status::InvalidDeviceFunction) = kernel {
                self.cannot_run(format!("the program holds no PTX for the kernel {name}"));
            }
            let kernel = kernel?;
            self.admit_code(kernel.arch)?;
            let max_dynamic_shared = limits::SHARED_PER_BLOCK.saturating_sub(kernel.static_shared);
            self.device().kernels.insert(stub, LoadedKernel { module, kernel, max_dynamic_shared });
        }
        self.device().kernels.get_mut(&stub).ok_or(Status::InvalidDeviceFunction)
    }

    pub fn variable(&mut self, Named { module, name }: Named) -> Result<Rows> {
        let device = self.instantiate(module);
        let variable = self.ask::<Result<Rows>>(Question::Variable { module, device, name })?;
        self.require_reachable(variable.address);
        self.device().variables.insert(variable.address, variable.width);
        Ok(variable)
    }
}
