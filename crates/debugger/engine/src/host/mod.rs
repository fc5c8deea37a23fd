//! Debugs the host code of one process through gdb.
//!
//! gdb is started only when something needs it. From then on, the host stops whenever the GPU does.

mod answers;
mod breakpoints;
mod convenience;
mod device_data;
mod kernel_return;
mod matching;
mod printers;
mod stopped;

pub use breakpoints::HostMiss;
pub use stopped::{HostFrame, StoppedHost};

use crate::code::{DeviceCode, read_source};
use crate::error::{Error, Result, not_running, refuse};
use crate::gpu::GpuState;
use crate::target::DebugTarget;
use answers::{as_gdb_knows, linespec, list, number, site, text};
use serde_json::Value;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use warpstep_agent_protocol::{DEBUGGER_VARIABLE, WAIT_VARIABLE};
use warpstep_gdb_client::{Gdb, HostSymbolizer};
use warpstep_gpu_interface::{ActiveLaunch, FindingFrame, GpuKind, Pc};
use warpstep_protocol::{CodeSite, HostThread, Motion, SourceLine};

const NO_GDB: &str = "Host code needs gdb, and there is none on the PATH. Install it, or stop in a kernel.";

#[derive(Default)]
pub struct HostDebugger {
    gdb: Option<Gdb>,
    /// A program that the debugger started ends with the session, and one that it attached to goes on.
    kills_on_release: bool,
    /// The breakpoints that gdb has, by their numbers in the session.
    breakpoints: BTreeMap<u32, breakpoints::HostBreakpoint>,
    /// What is known of the functions in which gdb has placed breakpoints, by name and file.
    functions: BTreeMap<(String, Option<String>), matching::HostFunctionInfo>,
    /// Whether the host is returning to the user's code, for a step that has left a kernel.
    is_leaving_kernel: bool,
    /// Whether the current step is to end in the kernel that its line launches.
    pub is_entering_kernel: bool,
    /// Names the host's return addresses without gdb.
    symbolizer: RefCell<HostSymbolizer>,
}

/// What debugging the host needs to know about the rest of its process.
#[derive(Clone, Copy)]
pub struct HostContext<'a> {
    pub target: &'a DebugTarget,
    /// Whether the program was started in order to be debugged.
    pub is_debugging: bool,
    pub value_format: warpstep_symbols::ValueFormat,
    pub gpu: &'a GpuState,
    pub code: &'a DeviceCode,
}

/// A stop of one of the host's threads.
pub struct HostHalt {
    pub thread: u32,
    pub cause: HostHaltCause,
}

pub enum HostHaltCause {
    /// The number is the one that gdb gave the breakpoint.
    Breakpoint {
        gdb_number: String,
        pc: Pc,
    },
    /// It holds the signal's name and meaning.
    Signal(String),
    /// `finish` has ended, with the function's result if it has one.
    Returned(Option<String>),
    Step,
}

impl Drop for HostDebugger {
    fn drop(&mut self) {
        self.release();
    }
}

impl HostDebugger {
    pub fn new(kind: GpuKind) -> HostDebugger {
        let mut host = HostDebugger::default();
        host.kills_on_release = kind != GpuKind::Attached;
        host
    }

    /// Makes gdb kill the program or detach from it. gdb keeps its breakpoints for the next run.
    pub fn release(&mut self) {
        self.gdb.iter_mut().for_each(|gdb| gdb.kill_or_detach(self.kills_on_release));
    }

    fn start_gdb(&mut self, context: HostContext<'_>) -> Result<&mut Gdb> {
        let target = context.target;
        let gdb = match (self.gdb.take(), &target.gdb) {
            (Some(gdb), _) => gdb,
            (None, Some(path)) => Gdb::start(path, &target.executable, target.signals.interrupt.clone())
                .inspect(printers::install)
                .map_err(Error)?,
            (None, None) => return refuse(NO_GDB),
        };
        Ok(self.gdb.insert(gdb))
    }

    pub fn attach_gdb(&mut self, context: HostContext<'_>) -> Result<&mut Gdb> {
        if context.target.is_launcher {
            return refuse("This process only starts the ranks; `info inferiors` lists those.");
        }
        let pid = context.gpu.get()?.process_id().ok_or_else(|| Error("There is no live host here.".into()))?;
        let gdb = self.start_gdb(context)?;
        if !gdb.is_attached {
            tracing::debug!(pid, "attaching gdb");
            gdb.attach(pid).map_err(|error| Error(format!("gdb cannot attach to the program: {error}")))?;
            if let Some(rank) = context.gpu.process.and_then(|process| process.rank) {
                gdb.console("", &format!("set var $rank = {rank}")).map_err(Error)?;
            }
            if context.gpu.get()?.protects_host_pages() {
                gdb.pass_protection_faults().map_err(Error)?;
            }
        }
        Ok(gdb)
    }

    pub fn is_attached(&self) -> bool {
        self.gdb.as_ref().is_some_and(|gdb| gdb.is_attached)
    }

    fn stopped_gdb(&self) -> Result<&Gdb> {
        self.gdb.as_ref().filter(|gdb| gdb.is_stopped()).ok_or_else(not_running)
    }

    /// Returns the library that an address of the running host belongs to, or `None` for the executable.
    fn library_at(&self, context: HostContext<'_>, address: u64) -> Option<PathBuf> {
        if !self.is_attached() {
            return None;
        }
        let file = warpstep_gdb_client::mapped_file(context.gpu.get().ok()?.process_id()?, address)?;
        (!context.code.is_executable(&file)).then_some(file)
    }

    /// Returns the variables that tell the agent to let gdb attach and, if the host has breakpoints, to wait for it.
    pub fn environment(&self, context: HostContext<'_>) -> Vec<(&'static str, String)> {
        let variables = [
            (DEBUGGER_VARIABLE, context.is_debugging && context.target.gdb.is_some() && !context.target.is_launcher),
            // This also makes the program's children join early.
            (WAIT_VARIABLE, !self.breakpoints.is_empty() || context.target.is_launcher),
        ];
        let set = variables.into_iter().filter(|&(_, is_set)| is_set);
        set.map(|(name, _)| (name, std::process::id().to_string())).collect()
    }

    /// Whether the host has stopped for a reason that the user has not been told yet. It stays stopped until then.
    pub fn has_unreported_halt(&self) -> bool {
        self.gdb.as_ref().is_some_and(|gdb| gdb.pending_stop.is_some())
    }

    pub fn take_unreported_halt(&mut self) -> Option<HostHalt> {
        let halt = self.gdb.as_mut()?.pending_stop.take()?;
        let field = |name: &str| halt.0[name].as_str();
        let cause = match halt.reason() {
            "breakpoint-hit" => {
                HostHaltCause::Breakpoint { gdb_number: text(&halt.0["bkptno"]), pc: site(&halt.0["frame"]).pc }
            }
            "signal-received" => {
                let name = field("signal-name").unwrap_or("a signal");
                HostHaltCause::Signal(format!("{name}, {}", field("signal-meaning").unwrap_or_default()))
            }
            "function-finished" if !self.is_leaving_kernel => {
                HostHaltCause::Returned(field("return-value").map(String::from))
            }
            _ => HostHaltCause::Step,
        };
        Some(HostHalt { thread: number(&halt.0["thread-id"]).max(1) as u32, cause })
    }

    /// Whether the host has stopped or ended since the last call, for another reason than Ctrl-C.
    pub fn has_halted_by_itself(&mut self) -> bool {
        self.gdb
            .as_mut()
            .is_some_and(|gdb| gdb.poll() && gdb.pending_stop.take_if(|halt| halt.is_interrupt()).is_none())
    }

    pub fn resume(&mut self) -> Result {
        let gdb = self.gdb.as_mut().filter(|gdb| gdb.is_stopped() && gdb.pending_stop.is_none());
        gdb.map_or(Ok(()), |gdb| gdb.resume("-exec-continue", true)).map_err(Error)
    }

    /// Stops the host where it is, and abandons any step that it was making.
    pub fn halt(&mut self, context: HostContext<'_>) -> Result {
        self.is_entering_kernel = false;
        self.is_leaving_kernel = false;
        let Some(gdb) = &mut self.gdb else { return Ok(()) };
        if gdb.halt().map_err(Error)? {
            // The host had stopped by itself, and had interrupted the GPU to say so.
            context.target.signals.interrupt.store(false, SeqCst);
        }
        // The stop that is being reported also serves as the end of a step, and as the answer to Ctrl-C.
        gdb.pending_stop.take_if(|halt| halt.ends_step() || halt.is_interrupt());
        Ok(())
    }

    /// Starts a step of a thread that is on `line`. Its end is reported like any other halt of the host.
    pub fn begin_step(
        &mut self,
        context: HostContext<'_>,
        frame: HostFrame,
        line: Option<SourceLine>,
        motion: &Motion,
    ) -> Result {
        let source = line.and_then(|line| read_source(&line.file).ok()?.into_iter().nth(line.number as usize - 1));
        let has_launch =
            source.is_some_and(|text| ["<<<", "cudaLaunch", "cuLaunch"].iter().any(|mark| text.contains(mark)));
        let enters_kernel = has_launch && matches!(motion, Motion::Step);
        let (verb, location) = match motion {
            Motion::Step if !enters_kernel => ("step", None),
            Motion::StepInstruction => ("step-instruction", None),
            Motion::NextInstruction => ("next-instruction", None),
            Motion::Finish => ("finish", None),
            Motion::Until(location) => (
                "until",
                location
                    .as_ref()
                    .zip(self.gdb.as_ref())
                    .and_then(|(location, gdb)| linespec(&as_gdb_knows(gdb, location))),
            ),
            _ => ("next", None),
        };
        let command = format!("-exec-{verb} {} {}", frame.gdb_options(), location.unwrap_or_default());
        // A real GPU cannot be asked whether a kernel is still to come, so a step into a kernel waits for the kernel.
        let interrupts_gpu = !enters_kernel || context.target.kind == GpuKind::Virtual;
        let gdb = self.start_gdb(context)?;
        if gdb.pending_stop.is_none() {
            gdb.resume(&command, interrupts_gpu).map_err(Error)?;
        }
        self.is_entering_kernel = enters_kernel;
        Ok(())
    }

    /// The list is empty unless gdb has the host stopped.
    pub fn threads(&self, selected: Option<HostFrame>) -> Result<Vec<HostThread>> {
        let Ok(gdb) = self.stopped_gdb() else { return Ok(Vec::new()) };
        let describe = |thread: &Value| {
            let number = number(&thread["id"]) as u32;
            let is_selected = selected.is_some_and(|frame| frame.thread == number);
            HostThread { number, name: text(&thread["name"]), site: site(&thread["frame"]), is_selected }
        };
        Ok(list(&gdb.execute("-thread-info").map_err(Error)?["threads"]).map(describe).collect())
    }

    /// Returns the top of a thread's stack, innermost first.
    fn innermost_sites(&self, thread: u32) -> Result<Vec<CodeSite>> {
        let frames =
            self.stopped_gdb()?.execute(&format!("-stack-list-frames --thread {thread} 0 64")).map_err(Error)?;
        Ok(list(&frames["stack"]).map(site).collect())
    }

    /// Returns the index of a thread's innermost frame that the user has written, or else 0.
    pub fn frame_with_source(&mut self, context: HostContext<'_>, thread: u32) -> Result<usize> {
        self.attach_gdb(context)?;
        if !self.threads(None)?.iter().any(|known| known.number == thread) {
            return refuse(format!("The host has no thread {thread}; `info threads` lists them."));
        }
        Ok(kernel_return::user_frame(&self.innermost_sites(thread)?).unwrap_or(0))
    }

    /// Returns the host's calls that made a launch, innermost first.
    pub fn launch_stack(&self, context: HostContext<'_>, launch: &ActiveLaunch) -> Result<Vec<FindingFrame>> {
        let gpu = context.gpu.get()?;
        let kernel = context.code.symbols(launch.entry).and_then(|symbols| symbols.function_at(launch.entry));
        Ok(self.symbolizer.borrow_mut().stack(gpu.launched_from(launch.number).into_iter(), kernel))
    }

    /// Runs one of gdb's own commands. Those that resume the program are refused, since the session would lose track.
    pub fn run_gdb_command(
        &mut self,
        context: HostContext<'_>,
        frame: Option<HostFrame>,
        command: &str,
    ) -> Result<String> {
        const ALLOWED: [&str; 11] =
            ["info", "i", "x", "print", "p", "output", "ptype", "disassemble", "backtrace", "bt", "show"];
        let word = command.split(|character: char| !character.is_alphanumeric()).next().unwrap_or_default();
        if !ALLOWED.contains(&word) {
            return refuse("Only these go to gdb: info, x, print, output, ptype, disassemble, backtrace and show.");
        }
        let options = frame.map(HostFrame::gdb_options).unwrap_or_default();
        self.attach_gdb(context)?.console(&options, command).map_err(Error)
    }
}
