//! Picks the launches to record, and serves warpstep's requests for their code, arguments and memory.
//!
//! Invariant: warpstep asks only for the picked kernel's own parameters, and for memory in the program's allocations
//! and variables.
#![allow(unsafe_code)]

use super::caller::launching_library;
use super::calls::DriverLaunch;
use super::driver::{DriverClient, DriverHandle, RELAXED_CAPTURE_MODE};
use super::resources::{ResourceChange, Resources, TrackedKernel};
use crate::cuda::image_sources;
use crate::{python, timeline};
use serde::Serialize;
use serde_bytes::ByteBuf;
use std::io;
use std::os::unix::net::UnixStream;
use warpstep_agent_protocol::activity::{ActivityRecord, module_digest};
use warpstep_agent_protocol::capture::{CaptureReport, CaptureRequest, LaunchPicker, PickedLaunch};
use warpstep_agent_protocol::{LaunchEnding, MemoryKind, wire};

pub struct Capturer {
    pub resources: Resources,
    socket: UnixStream,
    picker: LaunchPicker,
    driver: DriverClient,
    read_buffer: Vec<u8>,
    has_reported_graph: bool,
    /// The latest launch whose inputs a graph is to copy, while warpstep waits for any such copies.
    staged: Option<LaunchInProgress>,
    has_changed_graph: bool,
    is_launch_staged: bool,
}

/// A picked launch, with the handles of its code.
#[derive(Clone, Copy)]
pub struct LaunchInProgress {
    launch: DriverLaunch,
    /// What the program loaded: a library, or a module by itself.
    loaded: DriverHandle,
    module: DriverHandle,
}

impl Capturer {
    pub fn new(socket: UnixStream) -> io::Result<Capturer> {
        Ok(Capturer {
            picker: wire::read(&socket)?,
            socket,
            resources: Resources::default(),
            driver: DriverClient::default(),
            read_buffer: Vec::new(),
            has_reported_graph: false,
            staged: None,
            has_changed_graph: false,
            is_launch_staged: false,
        })
    }

    fn reply(&self, message: &impl Serialize) -> io::Result<()> {
        wire::write(&self.socket, message)
    }

    fn report(&self, report: CaptureReport) -> io::Result<()> {
        tracing::debug!("sending {report:x?}");
        wire::write(&self.socket, &report)
    }

    pub fn notify(&self, text: &str) -> io::Result<()> {
        self.report(CaptureReport::Notice(text.into()))
    }

    pub fn report_graph_launch(&mut self) -> io::Result<()> {
        match self.staged {
            Some(_) if self.resources.has_stream_capture() => {
                self.notify("a graph ran while another was being captured")?
            }
            Some(staged) => {
                self.driver.wait_for_current_context();
                self.report(CaptureReport::GraphEnded)?;
                self.staged = self.serve_requests(staged)?.then_some(staged);
            }
            None => {}
        }
        // Where only new shapes are wanted, those that went into the graph by a stream capture have been staged.
        let is_covered = self.picker.skips_repeats && !self.resources.has_graph_by_hand;
        if is_covered || std::mem::replace(&mut self.has_reported_graph, true) {
            Ok(())
        } else {
            self.report(CaptureReport::Graph)
        }
    }

    pub fn note_context_destroyed(&mut self) {
        self.driver.forget_staging_kernels();
    }

    pub fn report_failed_update(&self) -> io::Result<()> {
        let text = "a graph could not be updated, perhaps because of the copies that warpstep has added to it";
        if self.has_changed_graph { self.notify(text) } else { Ok(()) }
    }

    /// Tracks an allocation that another process has made.
    pub fn add_shared(&mut self, address: u64) {
        let allocate = |size| ResourceChange::Allocate { address, size, kind: MemoryKind::Device, is_mapping: false };
        self.resources.apply(self.driver.allocation_size(address).map(allocate));
    }

    fn find_code(&mut self, launch: DriverLaunch) -> LaunchInProgress {
        let parents = &self.resources.parents;
        let kernel = parents.get(&launch.function).copied();
        let module = self.driver.module_of_function(launch.function);
        let loaded = match module {
            None => self.driver.library_of_kernel(launch.function),
            Some(module) if self.resources.modules.contains_key(&module) => Some(module),
            Some(module) => parents.get(&module).copied().or_else(|| self.driver.library_of_kernel(kernel?)),
        };
        let module = module.or_else(|| self.driver.module_of_library(loaded?));
        LaunchInProgress { launch, loaded: loaded.unwrap_or_default(), module: module.unwrap_or_default() }
    }

    /// Returns the images that the kernel's module was loaded from.
    fn images(&mut self, LaunchInProgress { launch, loaded, .. }: LaunchInProgress) -> Vec<Vec<u8>> {
        let images = self.resources.modules.get(&loaded).map(|module| module.images.bytes()).unwrap_or_default();
        let name = self.driver.kernel_name(launch.function);
        let ptx = name.and_then(|name| image_sources::from_triton_cache(&name, images.first()?));
        ptx.map_or(images, |ptx| vec![ptx])
    }

    /// Tells the timeline which module a kernel is from, since other modules may use its name. Returns the digest.
    fn add_kernel_to_timeline(&mut self, launch: DriverLaunch, mangled_name: String) -> Option<u64> {
        let _span = timeline::time_capture(0);
        let code = self.find_code(launch);
        let known = self.resources.modules.get(&code.loaded)?.digest;
        let module = known.unwrap_or_else(|| module_digest(&self.images(code)));
        self.resources.modules.get_mut(&code.loaded)?.digest = Some(module);
        timeline::add(ActivityRecord::Kernel { mangled_name, module });
        Some(module)
    }

    /// At a kernel's first launch, this asks warpstep whether the kernel is wanted.
    fn kernel(&mut self, launch: DriverLaunch) -> io::Result<Option<TrackedKernel>> {
        if let Some(&kernel) = self.resources.kernels.get(&launch.function) {
            return Ok(Some(kernel));
        }
        let Some(name) = self.driver.kernel_name(launch.function) else {
            self.notify("the driver does not name a kernel; recording needs that of CUDA 12.4 or later")?;
            return Ok(None);
        };
        self.report(CaptureReport::Kernel { name: name.clone(), library: launching_library() })?;
        let is_match = wire::read(&self.socket)?;
        let digest = if is_match && timeline::is_enabled() { self.add_kernel_to_timeline(launch, name) } else { None };
        Ok(Some(*self.resources.kernels.entry(launch.function).or_insert(TrackedKernel {
            is_match,
            was_match: is_match,
            digest,
        })))
    }

    fn goes_into_graph(&mut self, launch: DriverLaunch) -> bool {
        self.resources.has_stream_capture() && !self.driver.runs_launches(launch.stream)
    }

    /// Returns the launch's number if it is picked. `correlation` is CUPTI's id for the call.
    pub fn pick(&mut self, launch: DriverLaunch, correlation: u32) -> io::Result<Option<u64>> {
        if launch.function.raw() == 0 {
            return Ok(None);
        }
        let Some(kernel) = self.kernel(launch)? else { return Ok(None) };
        let shaped = (launch.function, launch.shape);
        let is_wanted = kernel.is_match && !self.resources.picked_shapes.contains(&shaped);
        if !self.picker.skips_repeats && self.goes_into_graph(launch) {
            return Ok(None);
        }
        self.resources.picked_shapes.extend((is_wanted && self.picker.skips_repeats).then_some(shaped));
        if let Some(module) = kernel.digest {
            timeline::add(ActivityRecord::Launched { link: correlation, module });
        }
        Ok(self.picker.pick(is_wanted))
    }

    /// Call this last before a launch. A graph can be updated only from one of the same form, so every launch of a kernel
    /// whose inputs may be staged gets a node before it.
    pub fn keep_form_of_graph(&mut self, launch: DriverLaunch) {
        let may_be_staged = self.resources.kernels.get(&launch.function).is_some_and(|kernel| kernel.was_match);
        if !std::mem::take(&mut self.is_launch_staged)
            && may_be_staged
            && self.picker.skips_repeats
            && self.goes_into_graph(launch)
        {
            // SAFETY: there are no ranges.
            unsafe { self.driver.stage(None, launch.stream) };
            self.has_changed_graph = true;
        }
    }

    /// Runs work that calls the driver. During a stream capture, the driver forbids many calls on all threads, and
    /// invalidates the capture if one is made, unless that thread is in the relaxed mode.
    pub fn with_relaxed_capture_mode<T>(&mut self, work: impl FnOnce(&mut Capturer) -> T) -> T {
        let mode = self.resources.has_stream_capture().then(|| self.driver.exchange_capture_mode(RELAXED_CAPTURE_MODE));
        let result = work(self);
        if let Some(mode) = mode {
            self.driver.exchange_capture_mode(mode);
        }
        result
    }

    /// Waits for the current context, unless a stream capture forbids that, and for the launch's stream, which may
    /// belong to another context. Returns the driver's error code.
    fn wait(&mut self, launch: DriverLaunch) -> u32 {
        let code = if self.resources.has_stream_capture() { 0 } else { self.driver.wait_for_current_context() };
        if code == 0 { self.driver.wait_for_stream(launch.stream) } else { code }
    }

    /// Lets warpstep record a launch's inputs. Returns `Some` if warpstep also wants to be told of its end.
    pub fn begin(&mut self, launch: DriverLaunch, number: u64) -> io::Result<Option<LaunchInProgress>> {
        let is_in_graph = self.goes_into_graph(launch);
        if let code @ 1.. = if is_in_graph { 0 } else { self.wait(launch) } {
            let fault = LaunchEnding::Failed(code);
            self.notify(&format!("work that was not recorded {fault}, so later launches cannot run"))?;
            return Ok(None);
        }
        self.has_reported_graph = false;
        let in_progress = self.find_code(launch);
        let module = self.resources.modules.get(&in_progress.loaded).map_or(0, |module| module.number);
        let picked = PickedLaunch {
            number,
            kernel: self.driver.kernel_name(launch.function).unwrap_or_default(),
            instance: (module, self.driver.current_context().raw()),
            shape: launch.shape,
            stack_limit: self.driver.stack_limit(),
            heap_limit: self.driver.heap_limit(),
            is_in_graph,
            python_stack: python::with_stack(<[u8]>::to_vec),
            allocations: self.resources.allocations_if_changed(),
        };
        self.report(CaptureReport::Launch(picked.into()))?;
        Ok(self.serve_requests(in_progress)?.then_some(in_progress))
    }

    /// Lets warpstep record a launch's outputs. `code` is what the driver returned for the launch.
    pub fn end(&mut self, in_progress: LaunchInProgress, code: u32) -> io::Result<()> {
        if code != 0 {
            return self.report(CaptureReport::Refused(code));
        }
        let code = self.wait(in_progress.launch);
        self.report(CaptureReport::Ended(if code == 0 { LaunchEnding::Finished } else { LaunchEnding::Failed(code) }))?;
        self.serve_requests(in_progress).map(drop)
    }

    /// Returns true if the last request was to launch the kernel and report its end.
    fn serve_requests(&mut self, in_progress: LaunchInProgress) -> io::Result<bool> {
        let LaunchInProgress { launch, module, .. } = in_progress;
        loop {
            let request: CaptureRequest = wire::read(&self.socket)?;
            tracing::debug!("received {request:x?}");
            match request {
                CaptureRequest::GpuName => {
                    let name = self.driver.gpu_name();
                    self.reply(&name)?
                }
                CaptureRequest::Images => {
                    let images: Vec<_> = self.images(in_progress).into_iter().map(ByteBuf::from).collect();
                    self.reply(&images)?
                }
                CaptureRequest::Locate(names) => {
                    let addresses: Vec<_> =
                        names.into_iter().map(|name| self.driver.variable_address(module, name)).collect();
                    self.reply(&addresses)?
                }
                CaptureRequest::Arguments(layout) => {
                    // SAFETY: the module's invariant.
                    self.reply(&ByteBuf::from(unsafe { launch.arguments.pack(&layout) }.unwrap_or_default()))?
                }
                CaptureRequest::Read { address, size } => {
                    self.read_buffer.resize(size as usize, 0);
                    let stream = self.resources.has_stream_capture().then_some(launch.stream);
                    // SAFETY: the module's invariant.
                    let is_read = unsafe { self.driver.read(address, &mut self.read_buffer, stream) };
                    self.reply(&is_read)?;
                    warpstep_system::sockets::send_all(&self.socket, if is_read { &self.read_buffer } else { &[] })?
                }
                CaptureRequest::Stage(ranges) => {
                    // SAFETY: the module's invariant.
                    let address = unsafe { self.driver.stage(Some(&ranges), launch.stream) };
                    self.staged = Some(in_progress);
                    self.has_changed_graph = true;
                    self.is_launch_staged = true;
                    self.reply(&address)?
                }
                CaptureRequest::IgnoreKernel => {
                    self.resources.kernels.entry(launch.function).and_modify(|kernel| kernel.is_match = false);
                }
                CaptureRequest::WaitForAll => {
                    let can_wait = !self.resources.has_stream_capture();
                    if can_wait {
                        self.driver.wait_for_all(&self.resources.contexts);
                    }
                    self.reply(&can_wait)?
                }
                CaptureRequest::Launch => return Ok(true),
                CaptureRequest::Release => return Ok(false),
            }
        }
    }
}
