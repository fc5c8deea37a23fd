//! Which side of a process the user is looking at: the GPU thread in focus, or a frame of a host thread.
//!
//! Commands such as `backtrace` and `info locals` apply to whichever side is selected, through [`SelectedSide`].

use crate::error::{Result, refuse, to_error};
use crate::gpu::{GpuFocus, GpuFrame, read_prefix};
use crate::host::{HostFrame, StoppedHost};
use crate::inferior::Inferior;
use std::ops::Range;
use warpstep_gpu_interface::{GpuKind, Pc};
use warpstep_protocol::{NamedValue, StackFrame};
use warpstep_symbols::AssignmentWrite;

pub struct SideSelection {
    pub gpu: GpuSide,
    /// The GPU is selected unless this is set.
    pub host: Option<HostFrame>,
}

/// The GPU as the selected side. Each process keeps its own focus, and with it the selected frame.
pub struct GpuSide {
    /// Frames are described without their arguments unless a front end is there to show them.
    pub shows_arguments: bool,
}

/// Identifies the call that is selected, so that a stop can tell whether it is in another.
#[derive(PartialEq, Eq)]
pub struct CallIdentity {
    host_thread: Option<u32>,
    depth: usize,
    function: String,
}

/// The operations that differ between the GPU and the host.
pub trait SelectedSide {
    /// Returns the selected frame.
    fn frame(&self, inferior: &Inferior) -> Result<StackFrame>;
    fn frame_count(&self, inferior: &Inferior) -> Result<usize>;
    fn backtrace(&self, inferior: &Inferior, range: Range<usize>) -> Result<Vec<StackFrame>>;
    fn select_frame(&mut self, inferior: &mut Inferior, index: usize) -> Result<StackFrame>;
    fn current_call(&self, inferior: &Inferior) -> Option<CallIdentity>;
    /// Returns the selected frame's parameters, or else its locals.
    fn variables(&self, inferior: &Inferior, parameters: bool) -> Result<Vec<NamedValue>>;

    /// The result ends early at memory that cannot be read.
    fn read_memory(&self, inferior: &Inferior, address: u64, size: usize) -> Result<Vec<u8>>;
    fn write_memory(&self, inferior: &mut Inferior, address: u64, bytes: &[u8]) -> Result;
    /// Whether a read is a mere copy, and not a request to gdb or the driver.
    fn reads_quickly(&self, inferior: &Inferior) -> bool;
    /// Carries out an assignment that warpstep has evaluated.
    fn assign(&self, inferior: &mut Inferior, write: AssignmentWrite) -> Result;
    /// Whether a breakpoint may be set at an address. gdb checks those of the host itself.
    fn may_be_instruction(&self, inferior: &Inferior, pc: Pc) -> bool;

    /// Returns the selected frame for a command that applies only to GPU threads.
    fn gpu_frame(&self, inferior: &Inferior) -> Result<GpuFrame>;
    /// Returns the host frame in which gdb can evaluate expressions, if one is selected.
    fn stopped_host<'a>(&self, inferior: &'a Inferior) -> Option<StoppedHost<'a>>;
}

impl SideSelection {
    pub fn side(&self) -> &dyn SelectedSide {
        match &self.host {
            Some(frame) => frame,
            None => &self.gpu,
        }
    }

    pub fn side_mut(&mut self) -> &mut dyn SelectedSide {
        match &mut self.host {
            Some(frame) => frame,
            None => &mut self.gpu,
        }
    }
}

impl GpuSide {
    fn describe(&self, inferior: &Inferior, index: usize, frame: GpuFrame) -> Result<StackFrame> {
        let arguments = if self.shows_arguments { inferior.gpu_view().arguments(frame)? } else { Vec::new() };
        Ok(StackFrame { index, site: inferior.code.site(frame.place), is_inlined: frame.is_inlined, arguments })
    }
}

impl SelectedSide for GpuSide {
    fn frame(&self, inferior: &Inferior) -> Result<StackFrame> {
        self.describe(inferior, inferior.gpu_view().live_focus()?.selected_frame, self.gpu_frame(inferior)?)
    }

    fn frame_count(&self, inferior: &Inferior) -> Result<usize> {
        Ok(inferior.gpu_view().visible_frames()?.count())
    }

    fn backtrace(&self, inferior: &Inferior, range: Range<usize>) -> Result<Vec<StackFrame>> {
        let frames = inferior.gpu_view().visible_frames()?.enumerate().take(range.end).skip(range.start);
        frames.map(|(index, frame)| self.describe(inferior, index, frame)).collect()
    }

    fn select_frame(&mut self, inferior: &mut Inferior, index: usize) -> Result<StackFrame> {
        let count = self.frame_count(inferior)?;
        if index >= count {
            return refuse(format!("No frame at level {index}; the outermost is {}.", count - 1));
        }
        inferior.gpu.focus = Some(GpuFocus { selected_frame: index, ..inferior.gpu_view().live_focus()? });
        self.frame(inferior)
    }

    fn current_call(&self, inferior: &Inferior) -> Option<CallIdentity> {
        let frame = self.gpu_frame(inferior).ok()?;
        let depth = inferior.gpu_view().call_depth(frame);
        Some(CallIdentity { host_thread: None, depth, function: inferior.code.site(frame.place).function })
    }

    fn variables(&self, inferior: &Inferior, parameters: bool) -> Result<Vec<NamedValue>> {
        let frame = self.gpu_frame(inferior)?;
        let variables = inferior.gpu_view().variables(frame, parameters, inferior.program.value_format)?;
        if variables.is_empty() && !inferior.code.scope(frame.place).has_variables() {
            return refuse(
                "This code has no information on variables: build it with -G. `info registers` works without.",
            );
        }
        Ok(variables)
    }

    fn read_memory(&self, inferior: &Inferior, address: u64, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        let length = read_prefix(inferior.gpu.get()?, inferior.gpu_view().live_focus()?.lane, address, &mut bytes);
        bytes.truncate(length);
        Ok(bytes)
    }

    fn write_memory(&self, inferior: &mut Inferior, address: u64, bytes: &[u8]) -> Result {
        inferior.history.require_present()?;
        let lane = inferior.gpu_view().live_focus()?.lane;
        inferior.gpu.get_mut()?.write(lane, address, bytes).map_err(to_error)
    }

    fn reads_quickly(&self, inferior: &Inferior) -> bool {
        inferior.program.target.kind == GpuKind::Virtual
    }

    fn assign(&self, inferior: &mut Inferior, write: AssignmentWrite) -> Result {
        let frame = self.gpu_frame(inferior)?.activation;
        let gpu = inferior.gpu.get_mut()?;
        let result = match write {
            AssignmentWrite::Memory(address, bytes) => gpu.write(frame.lane, address, &bytes),
            AssignmentWrite::Register(name, bits) => gpu.set_register(frame, &name, bits),
        };
        result.map_err(to_error)
    }

    fn may_be_instruction(&self, inferior: &Inferior, pc: Pc) -> bool {
        inferior.code.loaded.iter().any(|module| module.contains(pc))
    }

    fn gpu_frame(&self, inferior: &Inferior) -> Result<GpuFrame> {
        inferior.gpu_view().selected_frame()
    }

    fn stopped_host<'a>(&self, _: &'a Inferior) -> Option<StoppedHost<'a>> {
        None
    }
}

fn host_at(inferior: &Inferior, frame: HostFrame) -> StoppedHost<'_> {
    StoppedHost::new(&inferior.host, inferior.host_context(), frame)
}

impl SelectedSide for HostFrame {
    fn frame(&self, inferior: &Inferior) -> Result<StackFrame> {
        host_at(inferior, *self).frame()
    }

    fn frame_count(&self, inferior: &Inferior) -> Result<usize> {
        host_at(inferior, *self).frame_count()
    }

    fn backtrace(&self, inferior: &Inferior, range: Range<usize>) -> Result<Vec<StackFrame>> {
        host_at(inferior, *self).backtrace(range)
    }

    fn select_frame(&mut self, inferior: &mut Inferior, index: usize) -> Result<StackFrame> {
        let frame = host_at(inferior, *self).frame_at(index)?;
        self.index = index;
        Ok(frame)
    }

    fn current_call(&self, inferior: &Inferior) -> Option<CallIdentity> {
        let depth = self.frame_count(inferior).ok()?;
        let function = self.frame(inferior).ok()?.site.function;
        Some(CallIdentity { host_thread: Some(self.thread), depth, function })
    }

    fn variables(&self, inferior: &Inferior, parameters: bool) -> Result<Vec<NamedValue>> {
        host_at(inferior, *self).variables(parameters)
    }

    fn read_memory(&self, inferior: &Inferior, address: u64, size: usize) -> Result<Vec<u8>> {
        Ok(host_at(inferior, *self).read_memory(address, size))
    }

    fn write_memory(&self, inferior: &mut Inferior, address: u64, bytes: &[u8]) -> Result {
        host_at(inferior, *self).write_memory(address, bytes)
    }

    fn reads_quickly(&self, _: &Inferior) -> bool {
        false
    }

    fn assign(&self, _: &mut Inferior, _: AssignmentWrite) -> Result {
        refuse("An assignment that names the device's data needs a stop in a kernel.")
    }

    fn may_be_instruction(&self, _: &Inferior, _: Pc) -> bool {
        true
    }

    fn gpu_frame(&self, _: &Inferior) -> Result<GpuFrame> {
        refuse(
            "That is for GPU threads, and a host thread is selected. `gdb COMMAND` asks gdb; `thread gpu` goes to the GPU.",
        )
    }

    fn stopped_host<'a>(&self, inferior: &'a Inferior) -> Option<StoppedHost<'a>> {
        Some(host_at(inferior, *self))
    }
}
