//! The debugging session of one process.
//!
//! This file sets a session up. `requests.rs` has the methods that front ends call.

mod processes;
mod requests;
mod rewind;

pub use rewind::{CapturedLaunch, Rewinder};

use crate::breakpoints::BreakpointTable;
use crate::code::RecordedModules;
use crate::control::Controller;
use crate::inferior::Inferior;
use crate::inspect::Inspector;
use crate::listener::FrontEndListener;
use crate::selection::{GpuSide, SideSelection};
use crate::target::{DebugTarget, Rebuild, StartOptions};
use warpstep_protocol::{SessionEvent, Settings, StopReason};
use warpstep_symbols::Object;

pub struct Session {
    inferior: Inferior,
    breakpoints: BreakpointTable,
    settings: Settings,
    selection: SideSelection,
    /// The results that `$N` names. An entry is `None` if its value could not be kept, as for one that gdb printed.
    values: Vec<Option<Object>>,
    listener: FrontEndListener,
    rewinder: Option<Rewinder>,
}

impl Session {
    /// `is_debugging` is false for a program that is only run or checked. `listener` gets the messages between stops.
    pub fn new(target: DebugTarget, is_debugging: bool, listener: Box<dyn FnMut(SessionEvent)>) -> Session {
        Session {
            inferior: Inferior::new(target, is_debugging),
            breakpoints: BreakpointTable::default(),
            settings: Settings::default(),
            selection: SideSelection { gpu: GpuSide { shows_arguments: is_debugging }, host: None },
            values: Vec::new(),
            listener: FrontEndListener(listener),
            rewinder: None,
        }
    }

    /// For a program that was given as its source, makes each run after the first rebuild it.
    pub fn rebuild_with(&mut self, rebuild: Rebuild) {
        self.inferior.program.rebuild = Some(rebuild);
    }

    /// See [`DebugTarget::is_launcher`].
    pub fn treat_as_launcher(&mut self) {
        self.inferior.program.target.is_launcher = true;
    }

    /// Has `adjust` change the options of each run before that starts.
    pub fn adjust_starts(&mut self, mut adjust: impl FnMut(&mut StartOptions) + 'static) {
        let slot = &mut self.inferior.program.target.connect;
        let mut connect = std::mem::replace(slot, Box::new(|_| Err(crate::error::not_running())));
        *slot = Box::new(move |mut options| {
            adjust(&mut options);
            connect(options)
        });
    }

    /// Makes the session read device code from a recording, and not from the executable.
    pub fn use_recorded_modules(&mut self, modules: RecordedModules) {
        self.inferior.code.recorded = Some(modules);
    }

    pub fn allow_rewind(&mut self, rewinder: Rewinder) {
        self.rewinder = Some(rewinder);
    }

    /// Lets a front end join a program that was started without one, and returns the listener that it replaces.
    pub fn attach_front_end(&mut self, listener: Box<dyn FnMut(SessionEvent)>) -> Box<dyn FnMut(SessionEvent)> {
        self.selection.gpu.shows_arguments = true;
        std::mem::replace(&mut self.listener.0, listener)
    }

    /// Forgets what a front end that has left had set up, so that the program runs on undisturbed.
    pub fn detach_front_end(&mut self, listener: Box<dyn FnMut(SessionEvent)>) {
        self.listener = FrontEndListener(listener);
        self.selection.gpu.shows_arguments = false;
        self.delete_all_breakpoints();
        self.settings = Settings::default();
        self.inferior.program.value_format = Default::default();
        self.values.clear();
        self.inferior.gpu.queued_hits.clear();
    }

    /// Returns how the program's last run ended, if one has.
    pub fn last_exit(&self) -> Option<StopReason> {
        self.inferior.program.last_exit.clone()
    }

    fn delete_all_breakpoints(&mut self) {
        self.breakpoints = BreakpointTable::default();
        self.inferior.breakpoints.launch_stop = None;
        self.inferior.watchpoints.by_number.clear();
    }

    fn controller(&mut self) -> Controller<'_> {
        let Session { inferior, breakpoints, settings, selection, values, listener, .. } = self;
        Controller { inferior, breakpoints, settings, selection, values, listener }
    }

    fn inspector(&self) -> Inspector<'_> {
        Inspector::new(&self.inferior, self.selection.side(), &self.values)
    }
}
