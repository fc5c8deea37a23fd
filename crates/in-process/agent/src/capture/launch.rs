//! Picks launches, and shows them to warpstep.

use super::calls::Launch;
use super::driver::Driver;
use super::state::{Kernel, State};
use crate::api::launch::pack;
use crate::{activity, compilers, foreign};
use serde::Serialize;
use serde_bytes::ByteBuf;
use std::ffi::CString;
use std::io;
use std::os::unix::net::UnixStream;
use warpstep_agent_protocol::activity::{Record, digest};
use warpstep_agent_protocol::capture::{Order, Picked, Picker, Report};
use warpstep_agent_protocol::{Ending, wire};

/// `CUlimit`.
const STACK_SIZE: u64 = 0;
const HEAP_SIZE: u64 = 2;

pub struct Capture {
    pub state: State,
    socket: UnixStream,
    picker: Picker,
    driver: Driver,
    buffer: Vec<u8>,
    has_told_of_graph: bool,
}

/// A picked launch, and the handles of its code.
#[derive(Clone, Copy)]
pub struct Subject {
    launch: Launch,
    /// A library, or a module loaded by itself.
    owner: u64,
    module: u64,
}

impl Capture {
    pub fn new(socket: UnixStream) -> io::Result<Capture> {
        let picker = wire::read(&socket)?;
        let (state, driver, buffer, has_told_of_graph) = Default::default();
        Ok(Capture { state, socket, picker, driver, buffer, has_told_of_graph })
    }

    fn send(&self, message: &impl Serialize) -> io::Result<()> {
        wire::write(&self.socket, message)
    }

    pub fn notice(&self, text: &str) -> io::Result<()> {
        self.send(&Report::Notice(text.into()))
    }

    pub fn note_graph(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.has_told_of_graph, true) { Ok(()) } else { self.send(&Report::Graph) }
    }

    /// A launch may be given a library's kernel, or a module's function.
    fn name(&mut self, function: u64) -> Option<String> {
        self.driver
            .query(c"cuKernelGetName", function)
            .or_else(|| self.driver.query(c"cuFuncGetName", function))
            .map(foreign::text)
    }

    fn subject(&mut self, launch: Launch) -> Subject {
        let kernel = self.state.parents.get(&launch.function).copied();
        let module = self.driver.query(c"cuFuncGetModule", launch.function);
        let owner = match module {
            None => self.driver.query(c"cuKernelGetLibrary", launch.function),
            Some(module) if self.state.modules.contains_key(&module) => Some(module),
            Some(module) => {
                self.state.parents.get(&module).copied().or_else(|| self.driver.query(c"cuKernelGetLibrary", kernel?))
            }
        };
        let module = module.or_else(|| self.driver.query(c"cuLibraryGetModule", owner?));
        Subject { launch, owner: owner.unwrap_or(0), module: module.unwrap_or(0) }
    }

    /// What the kernel's module was loaded from.
    fn images(&mut self, subject: Subject) -> Vec<Vec<u8>> {
        let images = self.state.modules.get(&subject.owner).map(|(_, images)| images.bytes()).unwrap_or_default();
        let ptx = self.name(subject.launch.function).and_then(|name| compilers::from_triton(&name, images.first()?));
        ptx.map_or(images, |ptx| vec![ptx])
    }

    /// Tells the timeline which module a kernel is from, since others may have its name.
    fn identify(&mut self, launch: Launch, mangled_name: String) -> Option<u64> {
        let _pause = activity::capturing(0);
        let subject = self.subject(launch);
        let number = self.state.modules.get(&subject.owner)?.0;
        let known = self.state.digests.get(&number).copied();
        let module = known.unwrap_or_else(|| digest(&self.images(subject)));
        self.state.digests.insert(number, module);
        activity::add(Record::Kernel { mangled_name, module });
        Some(module)
    }

    fn kernel(&mut self, launch: Launch) -> io::Result<Option<Kernel>> {
        if let Some(&kernel) = self.state.kernels.get(&launch.function) {
            return Ok(Some(kernel));
        }
        let Some(name) = self.name(launch.function) else {
            self.notice("the driver does not name a kernel; recording needs that of CUDA 12.4 or later")?;
            return Ok(None);
        };
        self.send(&Report::Kernel(name.clone()))?;
        let is_match = wire::read(&self.socket)?;
        let digest = if is_match && activity::is_wanted() { self.identify(launch, name) } else { None };
        Ok(Some(*self.state.kernels.entry(launch.function).or_insert(Kernel { is_match, digest })))
    }

    /// The launch's number, if it is picked. `correlation` is CUPTI's id of the call.
    pub fn pick(&mut self, launch: Launch, correlation: u32) -> io::Result<Option<u64>> {
        if launch.function == 0 {
            return Ok(None);
        }
        let Some(kernel) = self.kernel(launch)? else { return Ok(None) };
        if self.is_beside_graph() && !self.driver.runs_launches(launch.stream) {
            return Ok(None);
        }
        if let Some(module) = kernel.digest {
            activity::add(Record::Launched { link: correlation, module });
        }
        Ok(self.picker.pick(kernel.is_match))
    }

    fn is_beside_graph(&self) -> bool {
        self.state.graphs_begun > 0
    }

    /// Does work that calls the driver, without spoiling a graph that is being captured.
    pub fn sparing_graphs<T>(&mut self, work: impl FnOnce(&mut Capture) -> T) -> T {
        let mode = self.is_beside_graph().then(|| self.driver.relax_capture_mode());
        let result = work(self);
        if let Some(mode) = mode {
            self.driver.set_capture_mode(mode);
        }
        result
    }

    /// Waits for the current context, or for as much of it as may be waited for. Returns the driver's code.
    fn wait(&mut self, launch: Launch) -> u32 {
        match self.is_beside_graph() {
            true => self.driver.call(c"cuStreamSynchronize", [launch.stream]),
            // The stream may belong to another context.
            false => match self.driver.call(c"cuCtxSynchronize", []) {
                0 => self.driver.call(c"cuStreamSynchronize", [launch.stream]),
                code => code,
            },
        }
    }

    /// `Some` if warpstep wants to hear of the launch's end.
    pub fn begin(&mut self, launch: Launch, number: u64) -> io::Result<Option<Subject>> {
        if let code @ 1.. = self.wait(launch) {
            let fault = Ending::Failed(code);
            return self
                .notice(&format!("work that was not recorded {fault}, so later launches cannot run"))
                .map(|()| None);
        }
        self.has_told_of_graph = false;
        let subject = self.subject(launch);
        let module = self.state.modules.get(&subject.owner).map_or(0, |module| module.0);
        let picked = Picked {
            number,
            kernel: self.name(launch.function).unwrap_or_default(),
            instance: (module, self.driver.query(c"cuCtxGetCurrent", 0).unwrap_or(0)),
            shape: launch.shape,
            stack_limit: self.driver.query(c"cuCtxGetLimit", STACK_SIZE).unwrap_or(0),
            heap_limit: self.driver.query(c"cuCtxGetLimit", HEAP_SIZE).unwrap_or(0),
            allocations: self.state.changed_allocations(),
        };
        self.send(&Report::Launch(picked.into()))?;
        Ok(self.obey(subject)?.then_some(subject))
    }

    /// `code` is what the driver answered to the launch.
    pub fn end(&mut self, subject: Subject, code: u32) -> io::Result<()> {
        if code != 0 {
            return self.send(&Report::Refused(code));
        }
        let code = self.wait(subject.launch);
        self.send(&Report::Ended(if code == 0 { Ending::Finished } else { Ending::Failed(code) }))?;
        self.obey(subject).map(drop)
    }

    /// True if the last order was to launch.
    fn obey(&mut self, subject: Subject) -> io::Result<bool> {
        let Subject { launch, module, .. } = subject;
        loop {
            match wire::read(&self.socket)? {
                Order::NameGpu => {
                    let device = self.driver.query(c"cuCtxGetDevice", 0).unwrap_or(0);
                    let mut name = [0u8; 256];
                    self.driver.call(c"cuDeviceGetName", [name.as_mut_ptr() as u64, name.len() as u64 - 1, device]);
                    self.send(&foreign::text(name.as_ptr() as u64))?
                }
                Order::Images => {
                    let images = self.images(subject);
                    self.send(&images.into_iter().map(ByteBuf::from).collect::<Vec<_>>())?
                }
                Order::Locate(names) => {
                    let locate = |name: String| {
                        let name = CString::new(name).ok()?;
                        let mut address = 0u64;
                        let arguments = [&raw mut address as u64, 0, module, name.as_ptr() as u64];
                        (self.driver.call(c"cuModuleGetGlobal_v2", arguments) == 0).then_some(address)
                    };
                    let addresses: Vec<_> = names.into_iter().map(locate).collect();
                    self.send(&addresses)?
                }
                Order::Arguments(layout) => {
                    self.send(&ByteBuf::from(pack(&layout, launch.arguments, launch.extra).unwrap_or_default()))?
                }
                Order::Read { address, size } => {
                    self.buffer.resize(size as usize, 0);
                    let is_read = match self.is_beside_graph() {
                        true => self.driver.read_in_stream(launch.stream, address, &mut self.buffer),
                        false => self.driver.call(c"cuMemcpy", [self.buffer.as_mut_ptr() as u64, address, size]) == 0,
                    };
                    self.send(&is_read)?;
                    wire::write_plain(&self.socket, if is_read { &self.buffer } else { &[] })?
                }
                Order::Forget => _ = self.state.kernels.entry(launch.function).and_modify(|own| own.is_match = false),
                Order::WaitForAll => {
                    let is_waited_for = !self.is_beside_graph();
                    if is_waited_for {
                        self.driver.wait_for_all(&self.state.contexts);
                    }
                    self.send(&is_waited_for)?
                }
                Order::Launch => return Ok(true),
                Order::Release => return Ok(false),
            }
        }
    }
}
