//! A debugging session: breakpoints, focus, stepping and inspection, on any [`Gpu`].
//!
//! Front ends hold no debugger logic. They call the methods of [`Session`], which take and return only the plain,
//! serialisable data of [`data`].
//!
//! Internal to warpstep: no interface here is stable.

mod breakpoints;
mod code;
pub mod data;
mod disassembly;
mod fault;
mod focus;
mod gates;
mod holders;
mod host;
mod inspect;
mod kernel_end;
mod listing;
mod parts;
mod past;
mod pending;
mod reverse;
mod rewind;
mod run;
mod step;
pub mod views;
mod watch;
mod why;

pub use rewind::{Captured, Rewinder};

use breakpoints::Breakpoints;
use code::Code;
use data::{Message, Settings};
use focus::Focus;
use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use warpstep_agent_protocol::Replacement;
use warpstep_gpu_interface::{Gpu, Hit, Kind};
use warpstep_symbols::Object;

/// A request that cannot be met. The text is for the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

impl From<warpstep_symbols::Error> for Error {
    fn from(error: warpstep_symbols::Error) -> Error {
        Error(error.to_string())
    }
}

impl From<warpstep_gpu_interface::Derailed> for Error {
    fn from(error: warpstep_gpu_interface::Derailed) -> Error {
        Error(error.to_string())
    }
}

fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error(message.into()))
}

/// What a session debugs.
pub struct Target {
    pub kind: Kind,
    /// Gives lines and names before the program runs.
    pub executable: PathBuf,
    pub connect: Connect,
    pub nvdisasm: Option<PathBuf>,
    /// The CUDA version of a driver that can be given other PTX than the program has.
    pub compiles_up_to: Option<(u32, u32)>,
    pub gdb: Option<PathBuf>,
    pub signals: Signals,
}

/// What other threads and signal handlers may tell a session while the program runs.
#[derive(Clone, Default)]
pub struct Signals {
    /// Stops it.
    pub interrupt: Arc<AtomicBool>,
    /// Set before `interrupt`, makes that stop one that changes nothing, so that `continue` goes on as if it had not been.
    pub nudge: Arc<AtomicBool>,
    /// Set before `interrupt` when the program has crashed and waits for gdb.
    pub crash: Arc<AtomicBool>,
}

/// How to start the program.
#[derive(Default)]
pub struct Start {
    /// `None` keeps those of the last run.
    pub arguments: Option<Vec<String>>,
    /// Set if a [`Builder`] has made it.
    pub executable: Option<PathBuf>,
    /// Other fat binaries for it.
    pub replacements: Vec<Replacement>,
    pub environment: Vec<(&'static str, String)>,
    /// See [`Settings::captures`].
    pub captures: bool,
}

/// Starts the program on a GPU, or reaches one that is there already.
pub type Connect = Box<dyn FnMut(Start) -> Result<Box<dyn Gpu>>>;

/// Builds the program again if its sources have changed, and returns the executable.
pub type Builder = Box<dyn FnMut() -> Result<PathBuf>>;

pub struct Session {
    settings: Settings,
    target: Target,
    tell: Box<dyn FnMut(Message)>,
    /// From the start, so that the GPU notes which way each thread takes.
    is_debugging: bool,
    shows_arguments: bool,
    /// Dropped before the GPU, which waits for the program to end.
    host: host::Host,
    gpu: Option<Box<dyn Gpu>>,
    code: Code,
    breakpoints: Breakpoints,
    focus: Option<Focus>,
    /// Warps at a breakpoint that have not been looked at yet.
    pending: VecDeque<Hit>,
    /// Stepping is over once a fault has been reported.
    has_faulted: bool,
    has_started: bool,
    history: Vec<Option<Object>>,
    /// How the program last ended.
    ended: Option<data::Reason>,
    watches: BTreeMap<u32, watch::Watch>,
    /// What they have seen during this motion.
    changes: Vec<data::Change>,
    /// Why the program last stopped in the present.
    last_reason: data::Reason,
    /// Set while the GPU is in the past.
    present: Option<past::Present>,
    /// Set if the last motion was a step that ended its thread.
    last_step: Option<kernel_end::LastStep>,
    rewinder: Option<Rewinder>,
    builder: Option<Builder>,
}

impl Session {
    /// `tell` hears what happens between stops.
    pub fn new(target: Target, is_debugging: bool, tell: Box<dyn FnMut(Message)>) -> Session {
        Session {
            settings: Settings::default(),
            host: host::Host::new(target.kind != Kind::Attached),
            code: Code::new(target.executable.clone(), target.kind),
            target,
            tell,
            is_debugging,
            shows_arguments: is_debugging,
            gpu: None,

            breakpoints: Breakpoints::default(),
            focus: None,
            pending: VecDeque::new(),
            has_faulted: false,
            has_started: false,
            history: Vec::new(),
            ended: None,
            watches: BTreeMap::new(),
            changes: Vec::new(),
            last_reason: data::Reason::Interrupted,
            present: None,
            last_step: None,
            rewinder: None,
            builder: None,
        }
    }

    /// For a program that was given as its source. Each run after the first asks the builder.
    pub fn build_with(&mut self, builder: Builder) {
        self.builder = Some(builder);
    }

    pub fn kind(&self) -> Kind {
        self.target.kind
    }

    pub fn settings(&self) -> Settings {
        self.settings
    }

    pub fn change_settings(&mut self, settings: Settings) -> Result {
        if settings.stops_at_failed_calls
            && !(self.is_debugging && matches!(self.target.kind, Kind::Launched | Kind::Virtual))
        {
            return refuse("Failed calls stop only a program that `warpstep debug` starts.");
        }
        self.settings = settings;
        Ok(())
    }

    pub fn is_running(&self) -> bool {
        self.gpu.is_some()
    }

    pub fn ending(&self) -> Option<data::Reason> {
        self.ended.clone()
    }

    fn gpu(&self) -> Result<&dyn Gpu> {
        self.gpu.as_deref().ok_or_else(not_running)
    }

    fn gpu_mut(&mut self) -> Result<&mut Box<dyn Gpu>> {
        self.gpu.as_mut().ok_or_else(not_running)
    }

    fn notice(&mut self, text: String) {
        (self.tell)(Message::Notice(text));
    }
}

fn not_running() -> Error {
    Error("The program is not being run.".into())
}
