//! Host code. gdb is started only when something needs it; from then on, the host stops whenever the GPU does.

mod breakpoints;
mod device_data;
mod looking;
mod matching;
mod returning;

use crate::data::{Kind, Launch, Location, Motion, Printed, Reason, SourcePlace};
use crate::{Error, Result, Session, refuse};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use warpstep_agent_protocol::{DEBUGGER_VARIABLE, WAIT_VARIABLE};
use warpstep_gdb_client::{Gdb, Halt, HostCode, quote};
use warpstep_symbols::source;

const NO_GDB: &str = "Host code needs gdb, and there is none on the PATH. Install it, or stop in a kernel.";

pub struct Host {
    gdb: Option<Gdb>,
    /// The program ends with the session.
    is_ours: bool,
    /// The thread and frame that the user is looking at, unless that is the GPU.
    pub selected: Option<(u32, usize)>,
    /// By the session's number.
    breakpoints: BTreeMap<u32, breakpoints::HostBreakpoint>,
    /// The session's number for each of gdb's.
    numbers: BTreeMap<String, u32>,
    /// By name and file.
    functions: BTreeMap<(String, Option<String>), matching::HostFunction>,
    /// The host is on its way back to the user's code, for a step that has left a kernel.
    leaves_kernel: bool,
    /// A step is to end in the kernel that its line launches.
    pub enters_kernel: bool,
    code: RefCell<HostCode>,
    /// What has been read for the current expression, by address.
    memory: RefCell<BTreeMap<u64, Vec<u8>>>,
}

/// What an interruption of the GPU comes to.
pub enum Wake {
    GoOn,
    Stop(Reason),
}

impl Host {
    pub fn new(is_ours: bool) -> Host {
        Host {
            gdb: None,
            is_ours,
            selected: None,
            breakpoints: BTreeMap::new(),
            numbers: BTreeMap::new(),
            functions: BTreeMap::new(),
            leaves_kernel: false,
            enters_kernel: false,
            code: RefCell::default(),
            memory: RefCell::default(),
        }
    }

    pub fn let_go(&mut self) {
        self.gdb.iter_mut().for_each(|gdb| gdb.let_go(self.is_ours));
        self.selected = None;
    }

    pub fn has_pending(&self) -> bool {
        self.gdb.as_ref().is_some_and(|gdb| gdb.pending.is_some())
    }

    pub fn resume(&mut self) -> Result {
        let gdb = self.gdb.as_mut().filter(|gdb| gdb.is_stopped() && gdb.pending.is_none());
        gdb.map_or(Ok(()), |gdb| gdb.resume("-exec-continue", true)).map_err(Error)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.let_go();
    }
}

impl Session {
    fn gdb(&mut self) -> Result<&mut Gdb> {
        if self.host.gdb.is_none() {
            let path = self.target.gdb.as_ref().ok_or_else(|| Error(NO_GDB.into()))?;
            self.host.gdb =
                Some(Gdb::start(path, &self.target.executable, self.target.signals.interrupt.clone()).map_err(Error)?);
        }
        self.host.gdb.as_mut().ok_or_else(|| Error(NO_GDB.into()))
    }

    fn attach_gdb(&mut self) -> Result<&mut Gdb> {
        let pid = self.gpu()?.process_id().ok_or_else(|| Error("There is no live host here.".into()))?;
        let gdb = self.gdb()?;
        if !gdb.is_attached {
            gdb.attach(pid).map_err(|error| Error(format!("gdb cannot attach to the program: {error}")))?;
        }
        Ok(gdb)
    }

    /// The library that an address of the running host belongs to. `None` for the executable.
    fn library_at(&self, address: u64) -> Option<PathBuf> {
        self.host.gdb.as_ref().filter(|gdb| gdb.is_attached)?;
        let file = warpstep_gdb_client::mapped_file(self.gpu().ok()?.process_id()?, address)?;
        (!self.code.is_executable(&file)).then_some(file)
    }

    pub(crate) fn host_environment(&self) -> Vec<(&'static str, String)> {
        let variables = [
            (DEBUGGER_VARIABLE, self.is_debugging && self.target.gdb.is_some()),
            (WAIT_VARIABLE, !self.host.breakpoints.is_empty()),
        ];
        variables
            .into_iter()
            .filter(|&(_, is_set)| is_set)
            .map(|(name, _)| (name, std::process::id().to_string()))
            .collect()
    }

    /// Call when the program has started, or has got a breakpoint.
    pub(crate) fn attach_for_breakpoints(&mut self) -> Result {
        let is_needed = !self.host.breakpoints.is_empty() && self.gpu().is_ok_and(|gpu| gpu.process_id().is_some());
        if is_needed { self.attach_gdb().map(drop) } else { Ok(()) }
    }

    /// Call at every stop.
    pub(crate) fn halt_host(&mut self) -> Result {
        self.host.enters_kernel = false;
        self.host.leaves_kernel = false;
        let Some(gdb) = &mut self.host.gdb else { return Ok(()) };
        if gdb.halt().map_err(Error)? {
            self.target.signals.interrupt.store(false, SeqCst);
        }
        // A step that a kernel's stop has cut short is over, and Ctrl-C has been heeded.
        gdb.pending.take_if(|halt| halt.ends_step() || halt.is_interrupt());
        self.review_host_breakpoints();
        Ok(())
    }

    /// Sets the selected thread going; the stop comes as any other does.
    pub(crate) fn step_host(&mut self, motion: Motion) -> Result {
        let line = self
            .current_line()
            .ok()
            .and_then(|line| self.source(&line.file).ok()?.0.into_iter().nth(line.number as usize - 1));
        let launches =
            line.is_some_and(|text| ["<<<", "cudaLaunch", "cuLaunch"].iter().any(|mark| text.contains(mark)));
        let enters_kernel = launches && matches!(motion, Motion::Step);
        let (verb, place) = match motion {
            Motion::Step if !enters_kernel => ("step", None),
            Motion::StepInstruction => ("step-instruction", None),
            Motion::NextInstruction => ("next-instruction", None),
            Motion::Finish => ("finish", None),
            Motion::Until(location) => ("until", location.map(|location| self.pin_down(location)).transpose()?),
            _ => ("next", None),
        };
        let command = format!(
            "-exec-{verb} {} {}",
            self.context_options(),
            place.as_ref().and_then(linespec).unwrap_or_default()
        );
        // A real GPU cannot be asked whether a kernel is still to come, so that step waits for it.
        let wakes = !enters_kernel || self.target.kind == Kind::Virtual;
        let gdb = self.gdb()?;
        if gdb.pending.is_none() {
            gdb.resume(&command, wakes).map_err(Error)?;
        }
        self.host.enters_kernel = enters_kernel;
        Ok(())
    }

    /// `has_caught_up` if the GPU has done the work of a host that stands still.
    pub(crate) fn wake(&mut self, has_caught_up: bool) -> Result<Wake> {
        if has_caught_up && let Some(halt) = self.host.gdb.as_mut().and_then(|gdb| gdb.pending.take()) {
            return self.host_stop(&halt);
        }
        if self.target.signals.crash.swap(false, SeqCst) {
            // Without gdb the program would only wait.
            self.attach_gdb().map(drop).unwrap_or_else(|error| self.notice(error.0));
            return Ok(Wake::GoOn);
        }
        if let Some(gdb) = &mut self.host.gdb
            && gdb.poll()
            && gdb.pending.take_if(|halt| halt.is_interrupt()).is_none()
        {
            return Ok(Wake::GoOn);
        }
        if self.target.signals.nudge.swap(false, SeqCst) {
            return Ok(Wake::Stop(Reason::Nudged));
        }
        self.halt_host()?;
        self.focus_on_any()?;
        self.look_at_host_if_idle();
        Ok(Wake::Stop(Reason::Interrupted))
    }

    /// With no kernel to show, shows the host if that can be done.
    pub(crate) fn look_at_host_if_idle(&mut self) {
        if self.live_focus().is_err() && self.is_debugging && self.halt_host().is_ok() {
            let _ = self.select_thread(Some(1));
        }
    }

    fn host_stop(&mut self, halt: &Halt) -> Result<Wake> {
        let field = |name: &str| halt.0[name].as_str();
        let thread = looking::number(&halt.0["thread-id"]).max(1) as u32;
        self.host.selected = Some((thread, 0));
        let reason = match halt.reason() {
            "breakpoint-hit" => {
                self.host_hit(field("bkptno").unwrap_or_default(), looking::site(&halt.0["frame"]).pc)?
            }
            "signal-received" => {
                self.select_thread(Some(thread))?;
                Some(Reason::Signal(format!(
                    "{}, {}",
                    field("signal-name").unwrap_or("a signal"),
                    field("signal-meaning").unwrap_or_default()
                )))
            }
            "function-finished" if !self.host.leaves_kernel => {
                Some(Reason::Returned(field("return-value").map(|value| {
                    self.history.push(None);
                    Printed { number: self.history.len(), value: value.into() }
                })))
            }
            _ => Some(Reason::Step),
        };
        self.host.selected.take_if(|_| reason.is_none());
        Ok(reason.map_or(Wake::GoOn, Wake::Stop))
    }

    /// The host's calls that made the launch in focus.
    pub fn launch_stack(&self) -> Result<Vec<SourcePlace>> {
        self.stack_of(&self.focus()?.launch)
    }

    fn stack_of(&self, launch: &Launch) -> Result<Vec<SourcePlace>> {
        let gpu = self.gpu()?;
        let kernel = self.code.symbols(launch.entry).and_then(|symbols| symbols.function_at(launch.entry));
        Ok(self.host.code.borrow_mut().stack(gpu.launched_from(launch.number).into_iter(), kernel))
    }

    /// Runs one of gdb's own commands that only looks.
    pub fn ask_gdb(&mut self, command: &str) -> Result<String> {
        let word = command.split(|character: char| !character.is_alphanumeric()).next().unwrap_or_default();
        if !["info", "i", "x", "print", "p", "output", "ptype", "disassemble", "backtrace", "bt", "show"]
            .contains(&word)
        {
            return refuse("Only these go to gdb: info, x, print, output, ptype, disassemble, backtrace and show.");
        }
        let context = self.context_options();
        self.attach_gdb()?.console(&context, command).map_err(Error)
    }
}

/// As parameters of `-break-insert`. Given apart from its line, a file's name may hold any character.
fn explicit_location(location: &Location) -> Option<String> {
    let Location::Line { file: Some(file), number } = location else { return linespec(location) };
    Some(format!("--source {} --line {number}", quote(source::on_disk(file).as_os_str().as_bytes())))
}

/// As a quoted parameter for gdb.
fn linespec(location: &Location) -> Option<String> {
    match location {
        Location::Line { file: Some(file), number } => {
            Some(quote([b"'", source::on_disk(file).as_os_str().as_bytes(), format!("':{number}").as_bytes()].concat()))
        }
        Location::Function(name) => Some(quote(name)),
        Location::Address(pc) => Some(quote(format!("*{pc}"))),
        _ => None,
    }
}
