//! The requests by which a group of processes uses this session, which debugs one of them.

use super::Session;
use crate::error::{Result, refuse};
use warpstep_protocol::{FIRST_INFERIOR, InferiorInfo, SavedSetup, SharedState};

impl Session {
    fn describe(&self) -> Result<InferiorInfo> {
        let site = match self.selection.side().gpu_frame(&self.inferior) {
            Ok(frame) => Some(self.inferior.code.site(frame.place)),
            Err(_) => self.frame().ok().map(|frame| frame.site),
        };
        Ok(InferiorInfo {
            number: FIRST_INFERIOR,
            process: self.inferior.gpu.process,
            machine: None,
            executable: self.inferior.program.target.executable.to_string_lossy().into(),
            is_selected: true,
            is_past: self.inferior.history.is_past(),
            focus: self.focus().ok(),
            site,
            host_threads: self.inferior.host.threads(self.selection.host)?,
        })
    }

    pub fn inferiors(&self) -> Result<Vec<InferiorInfo>> {
        Ok(vec![self.describe()?])
    }

    pub fn select_inferior(&mut self, number: u32, attaches: bool) -> Result {
        if number != FIRST_INFERIOR {
            return refuse(format!("There is no inferior {number}; `info inferiors` lists them."));
        }
        if self.is_running() && self.selection.host.is_none() && self.focus().is_err() {
            self.inferior.focus_on_any()?;
            if attaches || self.inferior.host.is_attached() {
                self.controller().select_host_if_gpu_is_idle();
            }
        }
        Ok(())
    }

    pub fn evaluate_in_ranks(
        &mut self,
        text: &str,
        letter: Option<char>,
    ) -> Result<Vec<(InferiorInfo, Result<String>)>> {
        Ok(vec![(self.describe()?, self.evaluate(text, letter))])
    }

    pub fn shared_state(&self) -> Result<SharedState> {
        let setup = SavedSetup {
            settings: self.settings(),
            breakpoints: self.breakpoints(),
            last_number: self.breakpoints.last_number,
        };
        Ok(SharedState { setup, variables: self.inferior.code.variable_assignments(), value_count: self.values.len() })
    }

    /// A variable of a type that this process lacks is left as it is.
    pub fn synchronise(&mut self, SharedState { setup, variables, value_count }: SharedState) -> Result {
        self.values.resize(value_count.max(self.values.len()), None);
        variables.iter().for_each(|assignment| _ = self.inspector().assign_convenience_variable(assignment));
        self.controller().mirror_breakpoints(setup.breakpoints);
        self.breakpoints.last_number = setup.last_number;
        self.change_settings(setup.settings)
    }
}
