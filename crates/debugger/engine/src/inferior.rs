//! Everything that belongs to one debugged process. The name is gdb's.

use crate::breakpoints::DeviceBreakpoints;
use crate::code::DeviceCode;
use crate::error::Result;
use crate::gpu::{GpuState, GpuView};
use crate::history::HistoryState;
use crate::host::{HostContext, HostDebugger};
use crate::target::{DebugTarget, Rebuild};
use crate::watchpoints::Watchpoints;
use warpstep_gpu_interface::Lane;
use warpstep_protocol::StopReason;
use warpstep_symbols::ValueFormat;

pub struct Inferior {
    /// This is declared before `gpu` so that gdb lets go first: dropping the GPU waits for the program to end.
    pub host: HostDebugger,
    pub gpu: GpuState,
    pub code: DeviceCode,
    pub history: HistoryState,
    /// Where the session's breakpoints are in this process's device code.
    pub breakpoints: DeviceBreakpoints,
    pub watchpoints: Watchpoints,
    pub program: DebuggedProgram,
}

/// What a process is started from, and how its runs have gone.
pub struct DebuggedProgram {
    pub target: DebugTarget,
    /// Whether the program is debugged from its start. Only then does the GPU note which branches each thread takes.
    pub is_debugging: bool,
    /// This is set for a program that was given as its source.
    pub rebuild: Option<Rebuild>,
    /// How the user wants values shown.
    pub value_format: ValueFormat,
    pub has_started: bool,
    pub last_exit: Option<StopReason>,
}

impl Inferior {
    pub fn new(target: DebugTarget, is_debugging: bool) -> Inferior {
        Inferior {
            host: HostDebugger::new(target.kind),
            gpu: GpuState::default(),
            code: DeviceCode::new(target.executable.clone(), target.kind),
            history: HistoryState::default(),
            breakpoints: DeviceBreakpoints::default(),
            watchpoints: Watchpoints::default(),
            program: DebuggedProgram {
                target,
                is_debugging,
                rebuild: None,
                value_format: ValueFormat::default(),
                has_started: false,
                last_exit: None,
            },
        }
    }

    pub fn is_running(&self) -> bool {
        self.gpu.connection.is_some()
    }

    pub fn gpu_view(&self) -> GpuView<'_> {
        GpuView { state: &self.gpu, code: &self.code, is_past: self.history.is_past() }
    }

    pub fn host_context(&self) -> HostContext<'_> {
        let program = &self.program;
        HostContext {
            target: &program.target,
            is_debugging: program.is_debugging,
            value_format: program.value_format,
            gpu: &self.gpu,
            code: &self.code,
        }
    }

    /// Returns the host, and the rest of the process as the host's methods take it.
    pub fn host_mut(&mut self) -> (&mut HostDebugger, HostContext<'_>) {
        let Inferior { host, gpu, code, program, .. } = self;
        (
            host,
            HostContext {
                target: &program.target,
                is_debugging: program.is_debugging,
                value_format: program.value_format,
                gpu,
                code,
            },
        )
    }

    /// Gives the focus to a lane, and selects its innermost frame in the user's code. A thread may be inside
    /// `atomicAdd` or `assert`, and users want to see the line that called those.
    pub fn focus_on_user_frame(&mut self, lane: Lane, hidden_frames: usize) {
        self.gpu.set_focus(lane, hidden_frames);
        let frames = self.gpu_view().visible_frames();
        let index = frames.ok().and_then(|mut frames| frames.position(|frame| frame.is_user_code));
        if let Some(focus) = &mut self.gpu.focus {
            focus.selected_frame = index.unwrap_or(0);
        }
    }

    /// Gives the focus to the thread that caused a stop. If no GPU thread did, there is no focus afterwards.
    pub fn focus_on_cause(&mut self, lane: Option<Lane>) {
        match lane {
            Some(lane) => self.focus_on_user_frame(lane, 0),
            None => self.gpu.focus = None,
        }
    }

    /// Keeps the focus if its thread is running, and otherwise moves it to any thread that is.
    pub fn focus_on_any(&mut self) -> Result {
        if let Some(lane) = self.gpu_view().any_live_lane()? {
            self.focus_on_user_frame(lane, 0);
        }
        Ok(())
    }

    /// Ends a program that the debugger started or detaches from another, and forgets what belonged to its run.
    pub fn release(&mut self) {
        self.host.release();
        self.gpu = GpuState::default();
        self.history.saved_present = None;
        self.history.exiting_step = None;
        self.code.unload_all();
        self.breakpoints.end_run();
    }
}
