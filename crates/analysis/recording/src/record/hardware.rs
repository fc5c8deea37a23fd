//! Records selected launches on a real GPU. The agent in each of the program's processes connects to this server,
//! reports each selected launch, and holds it back while the server reads its code and memory.

use super::reachable::{LoadedModule, MemorySource, SelectedLaunch};
use super::snapshot_writer::SnapshotWriter;
use super::staged::{StagedLaunch, StagedMemory, ranges_of};
use super::{Capture, KeepPolicy, Recorder, lock};
use crate::file::Record;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::net::Shutdown;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use warpstep_agent_protocol::capture::{CAPTURE_VARIABLE, CaptureReport, CaptureRequest, LaunchPicker, PickedLaunch};
use warpstep_agent_protocol::{Allocation, LaunchEnding, wire};
use warpstep_ptx::{Module, Symbol};
use warpstep_symbols::demangle;
use warpstep_system::sockets::{LocalListener, LocalSocket};

const NO_PTX: &str = "the program holds no PTX for it";
const GRAPH_CAPTURE_NOTE: &str = "some launches were recorded while a graph was being captured, when only their own streams can \
    be waited for; their memory may show the work of other streams";

/// Serves the agents of all processes, each on its own thread. Dropping it waits until every capture is written.
pub struct CaptureServer {
    pub recorder: Arc<Recorder>,
    name: String,
    listener: Arc<LocalListener>,
    is_closed: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

struct AgentConnection<'a>(&'a LocalSocket);

struct ProcessCapture<'a> {
    recorder: &'a Recorder,
    number: u32,
    agent: AgentConnection<'a>,
    snapshot_writer: SnapshotWriter,
    /// Each module that has been seen, by the agent's key for it, or a message that says why it cannot be replayed.
    instances: HashMap<(u64, u64), Result<Arc<LoadedModule>, String>>,
    allocations: Arc<BTreeMap<u64, Allocation>>,
    /// The launches in graphs that have not run yet.
    staged: Vec<StagedLaunch>,
}

/// A library's template arguments run to many lines.
pub(super) fn short_name(mangled: &str) -> String {
    demangle(mangled).split('<').next().unwrap_or_default().into()
}

fn uses_tensor_map(instruction: &str) -> bool {
    instruction.contains(".async.bulk.tensor.")
}

impl CaptureServer {
    pub fn start(recorder: Arc<Recorder>) -> io::Result<CaptureServer> {
        let (listener, name) = warpstep_launcher::listen()?;
        let is_closed = Arc::<AtomicBool>::default();
        let listener = Arc::new(listener);
        let shared = (recorder.clone(), listener.clone(), is_closed.clone());
        let thread = std::thread::spawn(move || {
            let (recorder, listener, is_closed) = &shared;
            std::thread::scope(|scope| {
                let mut sockets = Vec::new();
                while !is_closed.load(Ordering::SeqCst) {
                    let Some((socket, _)) = warpstep_launcher::accept(listener) else { continue };
                    let socket = Arc::new(socket);
                    sockets.push(Arc::downgrade(&socket));
                    // An error means that the process has ended.
                    scope.spawn(move || ProcessCapture::new(recorder, &socket).serve());
                }
                sockets
                    .iter()
                    .flat_map(|socket| socket.upgrade())
                    .for_each(|socket| _ = socket.shutdown(Shutdown::Both));
            });
        });
        Ok(CaptureServer { recorder, name, listener, is_closed, thread: Some(thread) })
    }

    pub fn prepare(&self, command: &mut Command) {
        self.recorder.prepare(command.env(CAPTURE_VARIABLE, &self.name));
    }
}

impl Drop for CaptureServer {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::SeqCst);
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl AgentConnection<'_> {
    fn send(&self, request: CaptureRequest) -> io::Result<()> {
        wire::write(self.0, &request)
    }

    fn query<T: DeserializeOwned>(&self, request: CaptureRequest) -> io::Result<T> {
        self.send(request)?;
        wire::read(self.0)
    }
}

impl MemorySource for AgentConnection<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> io::Result<bool> {
        let is_read = self.query(CaptureRequest::Read { address, size: bytes.len() as u64 })?;
        self.0.read_exact(if is_read { bytes } else { &mut [] })?;
        Ok(is_read)
    }
}

impl<'a> ProcessCapture<'a> {
    fn new(recorder: &'a Recorder, socket: &'a LocalSocket) -> ProcessCapture<'a> {
        let number = recorder.new_process();
        let snapshot_writer = SnapshotWriter::new(number, recorder.plan.all_memory);
        ProcessCapture {
            recorder,
            number,
            agent: AgentConnection(socket),
            snapshot_writer,
            instances: HashMap::new(),
            allocations: Arc::default(),
            staged: Vec::new(),
        }
    }

    fn serve(&mut self) -> io::Result<()> {
        let socket = self.agent.0;
        let plan = &self.recorder.plan;
        let mut picker = LaunchPicker::new(plan.launches.clone());
        picker.skips_repeats = plan.handoff.is_some() && plan.launches.is_empty();
        wire::write(socket, &picker)?;
        loop {
            match wire::read(socket)? {
                CaptureReport::Kernel { name, library } => {
                    let skipped = plan.handoff.as_ref().zip(library).filter(|_| plan.kernels.is_empty());
                    wire::write(socket, &(self.recorder.matches(&name) && skipped.is_none()))?;
                    skipped.into_iter().for_each(|(handoff, library)| handoff.send(Capture::Library(library)));
                }
                CaptureReport::GraphEnded => self.collect_staged()?,
                CaptureReport::Launch(picked) => self.capture(*picked)?,
                CaptureReport::Notice(text) => self.recorder.note(self.number, text),
                CaptureReport::Graph => {
                    self.leave_out("kernels that run in CUDA graphs are not recorded on a real GPU".into())
                }
                CaptureReport::Ended(_) | CaptureReport::Refused(_) => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    /// Tells the user why a launch is not recorded.
    fn leave_out(&self, why: String) {
        *lock(&self.recorder.latest) = Err(why.clone());
        self.recorder.note(self.number, why);
    }

    /// Fetches the module of the current launch. The inner error says why it cannot be replayed.
    fn load_module(&self) -> io::Result<Result<Arc<LoadedModule>, String>> {
        if self.instances.is_empty() {
            let name = self.agent.query(CaptureRequest::GpuName)?;
            self.recorder.output().writer.record(self.number, Record::Gpu(name));
        }
        let images: Vec<_> =
            self.agent.query::<Vec<ByteBuf>>(CaptureRequest::Images)?.into_iter().map(ByteBuf::into_vec).collect();
        Ok(match Module::from_fatbins(&images) {
            _ if images.is_empty() => Err("its code was loaded in a way that warpstep does not see".into()),
            Ok(module) => Ok(LoadedModule::new(images.into(), module.into(), |names| {
                self.agent.query(CaptureRequest::Locate(names))
            })?
            .into()),
            Err(error) if error.is_machine_code() => Err(NO_PTX.into()),
            Err(error) => Err(error.to_string()),
        })
    }

    /// The inner error says why the launch cannot be recorded.
    fn describe_launch(&mut self, picked: &PickedLaunch) -> io::Result<Result<SelectedLaunch, String>> {
        if !self.instances.contains_key(&picked.instance) {
            self.instances.insert(picked.instance, self.load_module()?);
        }
        let code = match &self.instances[&picked.instance] {
            Ok(code) => code.clone(),
            Err(problem) => return Ok(Err(problem.clone())),
        };
        let Some(Symbol::Function(index)) = code.module.find(&picked.kernel) else { return Ok(Err(NO_PTX.into())) };
        let function = &code.module.functions[index];
        if (0..function.instructions.len()).any(|index| uses_tensor_map(&code.module.text(function, index))) {
            return Ok(Err("it uses a tensor map, which a real GPU keeps in a form of its own".into()));
        }
        let parameters = function.parameter_layout().0.into_iter().zip(&function.parameters);
        let layout = parameters.map(|(offset, parameter)| (offset as u32, parameter.size as u32)).collect();
        let PickedLaunch { number, stack_limit, heap_limit, mut shape, .. } = *picked;
        let kernel = picked.kernel.clone();
        shape.cluster = function.cluster.or(shape.cluster).filter(|&cluster| cluster != [1; 3]);
        let arguments = self.agent.query::<ByteBuf>(CaptureRequest::Arguments(layout))?.into_vec();
        let allocations = self.allocations.clone();
        Ok(Ok(SelectedLaunch { number, kernel, code, shape, arguments, stack_limit, heap_limit, allocations }))
    }

    fn stage(&mut self, selected: SelectedLaunch, python_stack: Vec<u8>) -> io::Result<()> {
        let ranges = ranges_of(&selected)?;
        match self.agent.query(CaptureRequest::Stage(ranges.clone()))? {
            Some(address) => self.staged.push(StagedLaunch { selected, python_stack, address, ranges }),
            None => {
                self.leave_out(format!("the inputs of {} cannot be copied in its graph", short_name(&selected.kernel)))
            }
        }
        self.agent.send(CaptureRequest::Release)
    }

    fn collect_staged(&mut self) -> io::Result<()> {
        for staged in std::mem::take(&mut self.staged) {
            if staged.has_run(&mut self.agent)? {
                let memory = &mut StagedMemory(&staged, &mut self.agent);
                self.recorder.hand_off(self.number, &staged.selected, &staged.python_stack, memory);
            } else {
                self.staged.push(staged);
            }
        }
        self.agent.send(if self.staged.is_empty() { CaptureRequest::Release } else { CaptureRequest::Launch })
    }

    fn capture(&mut self, mut picked: PickedLaunch) -> io::Result<()> {
        let recorder = self.recorder;
        let name = short_name(&picked.kernel);
        recorder.mark_selected();
        if let Some(allocations) = picked.allocations.take() {
            self.allocations = Arc::new(allocations.into_iter().collect());
        }
        let selected = self.describe_launch(&picked)?;
        // The agent need not report such a kernel again. With `--launch` it must, since its launches count in the
        // numbering.
        let will_never_be_recorded =
            selected.is_err() && recorder.plan.launches.is_empty() && recorder.plan.keep == KeepPolicy::All;
        if recorder.plan.first_of_each_kernel || will_never_be_recorded {
            self.agent.send(CaptureRequest::IgnoreKernel)?;
        }
        let pending = match selected {
            Ok(selected) if picked.is_in_graph => return self.stage(selected, picked.python_stack),
            Ok(selected) => {
                // A library's kernel that is not recorded may be waiting for its counterpart on another device. So
                // other contexts are waited for only here, for a launch that will be recorded.
                if !self.agent.query::<bool>(CaptureRequest::WaitForAll)? {
                    recorder.note(self.number, GRAPH_CAPTURE_NOTE.into());
                }
                if recorder.plan.handoff.is_some() {
                    recorder.hand_off(self.number, &selected, &picked.python_stack, &mut self.agent);
                    return self.agent.send(CaptureRequest::Release);
                }
                self.snapshot_writer.begin(recorder, selected, &mut self.agent)?
            }
            Err(problem) if recorder.plan.keep == KeepPolicy::Faults => {
                if let CaptureReport::Ended(ending) = self.agent.query(CaptureRequest::Launch)? {
                    if ending != LaunchEnding::Finished {
                        self.leave_out(format!("launch {}, of {name}, {ending}, but {problem}", picked.number));
                    }
                    self.agent.send(CaptureRequest::Release)?;
                }
                return Ok(());
            }
            Err(problem) => {
                self.leave_out(format!("{name} is not recorded: {problem}"));
                None
            }
        };
        let Some(pending) = pending else { return self.agent.send(CaptureRequest::Release) };
        match self.agent.query(CaptureRequest::Launch) {
            Ok(CaptureReport::Ended(ending)) => {
                self.snapshot_writer.end(recorder, pending, ending, &mut self.agent)?;
                self.agent.send(CaptureRequest::Release)
            }
            Ok(CaptureReport::Refused(code)) => {
                self.leave_out(format!("the driver refused a launch of {name} with error {code}"));
                Ok(())
            }
            _ => self.snapshot_writer.end(recorder, pending, LaunchEnding::Unfinished, &mut self.agent),
        }
    }
}
