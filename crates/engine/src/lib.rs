//! A debugging session: breakpoints, focus, stepping and inspection, on any [`Gpu`].
//!
//! Front ends hold no debugger logic. They call the methods of [`Session`], which take and return only the plain,
//! serialisable data of [`data`].
//!
//! Internal to warpstep: no interface here is stable.

mod breakpoints;
mod code;
pub mod data;
mod fault;
mod focus;
mod inspect;
mod listing;
mod run;
mod step;

use breakpoints::Breakpoints;
use code::Code;
use data::{Message, Settings};
use focus::Focus;
use std::collections::VecDeque;
use std::path::PathBuf;
use warpstep_gpu::{Gpu, Hit};
use warpstep_symbols::Object;

/// A request that cannot be met. The text is for the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T = ()> = std::result::Result<T, Error>;

impl From<warpstep_symbols::Error> for Error {
    fn from(error: warpstep_symbols::Error) -> Error {
        Error(error.to_string())
    }
}

fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error(message.into()))
}

/// Starts the program on a GPU.
pub type Launcher = Box<dyn FnMut(Option<&[String]>) -> Result<Box<dyn Gpu>>>;

pub struct Session {
    pub settings: Settings,
    launcher: Launcher,
    tell: Box<dyn FnMut(Message)>,
    /// Without this, debug information is read only to report a fault.
    is_debugging: bool,
    gpu: Option<Box<dyn Gpu>>,
    code: Code,
    breakpoints: Breakpoints,
    focus: Option<Focus>,
    /// Warps at a breakpoint that have not been looked at yet.
    pending: VecDeque<Hit>,
    /// Stepping is over once a fault has been reported.
    has_faulted: bool,
    history: Vec<Option<Object>>,
}

impl Session {
    /// `executable` gives lines and names before the program runs. `tell` hears what happens between stops.
    pub fn new(executable: PathBuf, is_debugging: bool, launcher: Launcher, tell: Box<dyn FnMut(Message)>) -> Session {
        Session {
            settings: Settings::default(),
            launcher,
            tell,
            is_debugging,
            gpu: None,
            code: Code::new(executable),
            breakpoints: Breakpoints::default(),
            focus: None,
            pending: VecDeque::new(),
            has_faulted: false,
            history: Vec::new(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.gpu.is_some()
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
