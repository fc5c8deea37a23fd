//! Carries the user's settings and breakpoints from one session to another.

use crate::data::{Breakpoint, BreakpointChange, BreakpointRequest, LocationSpec, SavedSetup, Settings};
use crate::{Debugger, Error};

impl SavedSetup {
    /// Replaces the saved settings and breakpoints. The numbers of deleted breakpoints stay used.
    pub fn update(&mut self, settings: Settings, breakpoints: Vec<Breakpoint>) {
        self.last_number = breakpoints.iter().map(|breakpoint| breakpoint.number).fold(self.last_number, u32::max);
        self.settings = settings;
        self.breakpoints = breakpoints;
    }

    /// Sets up a session that has had no breakpoints yet, so that each keeps its number. Returns the breakpoints that
    /// the session refused, each with the reason.
    pub fn restore(&self, session: &mut dyn Debugger) -> Vec<(Breakpoint, Error)> {
        let _ = session.change_settings(self.settings.clone());
        let any_location = match session.current_line() {
            Ok(line) => LocationSpec::Line { file: Some(line.file), number: line.number },
            Err(_) => LocationSpec::Function("main".into()),
        };
        let mut refused = Vec::new();
        for number in 1..=self.last_number {
            if let Some(saved) = self.breakpoints.iter().find(|saved| saved.number == number) {
                match session.add_breakpoint(saved.request.clone()) {
                    Ok(_) => {
                        let _ = session.change_breakpoint(number, BreakpointChange::Enable(saved.is_enabled));
                        let _ = session.change_breakpoint(number, BreakpointChange::Ignore(saved.ignored_hits));
                        continue;
                    }
                    Err(error) => refused.push((saved.clone(), error)),
                }
            }
            // The only way to skip a number is to add a breakpoint and delete it.
            let placeholder = BreakpointRequest { is_temporary: true, ..BreakpointRequest::at(any_location.clone()) };
            let _ = session.add_breakpoint(placeholder);
            let _ = session.change_breakpoint(number, BreakpointChange::Delete);
        }
        refused
    }
}
