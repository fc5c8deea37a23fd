//! Picks launches, and shows them to warpstep.

use super::calls::Launch;
use super::state::State;
use crate::api::launch::pack;
use crate::{compilers, cupti, foreign};
use serde::Serialize;
use serde_bytes::ByteBuf;
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::net::UnixStream;
use warpstep_commands::capture::{Order, Picked, Picker, Report};
use warpstep_commands::{Ending, Status, wire};

/// `CUlimit`.
const STACK_SIZE: u64 = 0;
const HEAP_SIZE: u64 = 2;

pub struct Capture {
    pub state: State,
    socket: UnixStream,
    picker: Picker,
    functions: HashMap<&'static CStr, Option<u64>>,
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
        let (state, functions, buffer, has_told_of_graph) = Default::default();
        Ok(Capture { state, socket, picker, functions, buffer, has_told_of_graph })
    }

    fn driver<const N: usize>(&mut self, name: &'static CStr, arguments: [u64; N]) -> u32 {
        let function = *self.functions.entry(name).or_insert_with(|| cupti::driver_symbol(name));
        function.map_or(Status::NotSupported as u32, |function| cupti::call(function, arguments))
    }

    /// For the many functions that put their result through the first argument.
    fn query(&mut self, name: &'static CStr, about: u64) -> Option<u64> {
        let mut result = 0u64;
        (self.driver(name, [&raw mut result as u64, about]) == 0).then_some(result)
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
        self.query(c"cuKernelGetName", function).or_else(|| self.query(c"cuFuncGetName", function)).map(foreign::text)
    }

    fn subject(&mut self, launch: Launch) -> Subject {
        let kernel = self.state.parents.get(&launch.function).copied();
        let module = self.query(c"cuFuncGetModule", launch.function);
        let owner = match module {
            None => self.query(c"cuKernelGetLibrary", launch.function),
            Some(module) if self.state.modules.contains_key(&module) => Some(module),
            Some(module) => {
                self.state.parents.get(&module).copied().or_else(|| self.query(c"cuKernelGetLibrary", kernel?))
            }
        };
        let module = module.or_else(|| self.query(c"cuLibraryGetModule", owner?));
        Subject { launch, owner: owner.unwrap_or(0), module: module.unwrap_or(0) }
    }

    /// The launch's number, if it is picked.
    pub fn pick(&mut self, function: u64) -> io::Result<Option<u64>> {
        if self.state.graphs_begun > 0 || function == 0 {
            return Ok(None);
        }
        if let Some(&is_match) = self.state.verdicts.get(&function) {
            return Ok(self.picker.pick(is_match));
        }
        let Some(name) = self.name(function) else {
            return self
                .notice("the driver does not name a kernel; recording needs that of CUDA 12.4 or later")
                .map(|()| None);
        };
        self.send(&Report::Kernel(name))?;
        let is_match = wire::read(&self.socket)?;
        self.state.verdicts.insert(function, is_match);
        Ok(self.picker.pick(is_match))
    }

    /// `Some` if warpstep wants to hear of the launch's end.
    pub fn begin(&mut self, launch: Launch, number: u64) -> io::Result<Option<Subject>> {
        if let code @ 1.. = self.driver(c"cuCtxSynchronize", []) {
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
            instance: (module, self.query(c"cuCtxGetCurrent", 0).unwrap_or(0)),
            shape: launch.shape,
            stack_limit: self.query(c"cuCtxGetLimit", STACK_SIZE).unwrap_or(0),
            heap_limit: self.query(c"cuCtxGetLimit", HEAP_SIZE).unwrap_or(0),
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
        let code = self.driver(c"cuCtxSynchronize", []);
        self.send(&Report::Ended(if code == 0 { Ending::Finished } else { Ending::Failed(code) }))?;
        self.obey(subject).map(drop)
    }

    /// True if the last order was to launch.
    fn obey(&mut self, Subject { launch, owner, module }: Subject) -> io::Result<bool> {
        loop {
            match wire::read(&self.socket)? {
                Order::NameGpu => {
                    let (device, mut name) = (self.query(c"cuCtxGetDevice", 0).unwrap_or(0), [0u8; 256]);
                    self.driver(c"cuDeviceGetName", [name.as_mut_ptr() as u64, name.len() as u64 - 1, device]);
                    self.send(&foreign::text(name.as_ptr() as u64))?
                }
                Order::Images => {
                    let images = self.state.modules.get(&owner).map(|(_, images)| images.bytes()).unwrap_or_default();
                    let ptx =
                        self.name(launch.function).and_then(|name| compilers::from_triton(&name, images.first()?));
                    let images = ptx.map_or(images, |ptx| vec![ptx]);
                    self.send(&images.into_iter().map(ByteBuf::from).collect::<Vec<_>>())?
                }
                Order::Locate(names) => {
                    let locate = |name: String| {
                        let (name, mut address) = (CString::new(name).ok()?, 0u64);
                        let arguments = [&raw mut address as u64, 0, module, name.as_ptr() as u64];
                        (self.driver(c"cuModuleGetGlobal_v2", arguments) == 0).then_some(address)
                    };
                    let addresses: Vec<_> = names.into_iter().map(locate).collect();
                    self.send(&addresses)?
                }
                Order::Arguments(layout) => {
                    self.send(&ByteBuf::from(pack(&layout, launch.arguments, launch.extra).unwrap_or_default()))?
                }
                Order::Read { address, size } => {
                    self.buffer.resize(size as usize, 0);
                    let buffer = self.buffer.as_mut_ptr() as u64;
                    let is_read = self.driver(c"cuMemcpy", [buffer, address, size]) == 0;
                    self.send(&is_read)?;
                    wire::write_plain(&self.socket, if is_read { &self.buffer } else { &[] })?
                }
                Order::Forget => _ = self.state.verdicts.insert(launch.function, false),
                Order::Launch => return Ok(true),
                Order::Release => return Ok(false),
            }
        }
    }
}
