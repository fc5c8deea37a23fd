//! Starts, restarts and ends the program.

use super::Controller;
use crate::breakpoints::compile_conditions;
use crate::code::DeviceCode;
use crate::error::{Error, Result, refuse};
use crate::host::HostDebugger;
use crate::target::StartOptions;
use warpstep_agent_protocol::FatbinReplacement;
use warpstep_gpu_interface::{GpuKind, GpuProcess};
use warpstep_protocol::{Motion, Stop};

impl Controller<'_> {
    /// Starts the program afresh or reaches one that is there already, and runs it to its first stop.
    pub fn start(&mut self, arguments: Option<Vec<String>>) -> Result<Stop> {
        let program = &mut self.inferior.program;
        let is_restart = std::mem::replace(&mut program.has_started, true);
        tracing::debug!(executable = ?program.target.executable, kind = ?program.target.kind, is_restart, "starting");
        if is_restart && matches!(program.target.kind, GpuKind::Attached | GpuKind::CoreDump) {
            return Err(Error::not_started_here());
        }
        let executable = program.rebuild.as_mut().filter(|_| is_restart).map(|rebuild| rebuild()).transpose()?;
        if let Some(executable) = &executable {
            program.target.executable.clone_from(executable);
        }
        self.release();
        self.breakpoints.reset_counts();
        if is_restart || self.is_code_outdated() {
            self.reload_program();
        }
        let replacements = self.compile_conditions();
        let own = self
            .inferior
            .host
            .environment(self.inferior.host_context())
            .into_iter()
            .map(|(name, value)| (name.into(), Some(value)));
        let environment = self.settings.environment.clone().into_iter().chain(own).collect();
        let redirections = self.settings.redirections.clone();
        let options = StartOptions {
            arguments,
            executable,
            replacements,
            environment,
            redirections,
            captures: self.settings.captures,
        };
        self.inferior.gpu.connection = Some((self.inferior.program.target.connect)(options)?);
        self.inferior.gpu.process = self.inferior.gpu.get()?.process_id().map(GpuProcess::of);
        let (host, context) = self.inferior.host_mut();
        match host.attach_for_breakpoints(context).inspect_err(|_| self.release()) {
            Ok(()) => self.proceed(Motion::Continue),
            Err(error) if self.breakpoints.iter().any(|breakpoint| !breakpoint.host_sites.is_empty()) => Err(error),
            // Pending breakpoints may well be for the GPU, and the program has done nothing yet but wait for gdb.
            Err(error) => {
                self.listener.notice(format!("{error}; breakpoints bind only in device code"));
                self.inferior.program.target.gdb = None;
                self.start(None)
            }
        }
    }

    pub(super) fn is_code_outdated(&self) -> bool {
        self.inferior.code.is_outdated(&self.inferior.program.target.executable)
    }

    /// The executable or its libraries may have been rebuilt, so no breakpoint keeps the places that it had.
    pub(super) fn reload_program(&mut self) {
        let is_rebuilt = self.is_code_outdated();
        if is_rebuilt {
            let convenience_variables = self.inferior.code.convenience_variables.clone();
            self.inferior.code = DeviceCode::new(self.inferior.program.target.executable.clone(), self.kind());
            self.inferior.code.convenience_variables = convenience_variables;
        }
        self.inferior.host = HostDebugger::new(self.kind());
        self.reinstall_breakpoints(is_rebuilt);
    }

    /// Returns the fat binaries into which conditions were compiled for the coming run.
    fn compile_conditions(&mut self) -> Vec<FatbinReplacement> {
        let target = &self.inferior.program.target;
        let driver = target.driver_version.filter(|_| !self.settings.keeps_code_unchanged);
        let compiled = driver
            .and_then(|driver| compile_conditions(self.breakpoints, &target.executable, driver))
            .unwrap_or_default();
        self.inferior.breakpoints.set_compiled_in(&compiled.breakpoints);
        for number in compiled.breakpoints {
            self.listener.notice(format!(
                "the condition of breakpoint {number} is compiled into the kernel for this run; `set cuda device_conditions off` leaves code unchanged"
            ));
        }
        compiled.replacements
    }

    pub fn kill(&mut self) -> Result {
        self.inferior.host.release();
        self.inferior.gpu.get_mut()?.kill();
        self.release();
        Ok(())
    }

    /// Sends the program SIGTERM, which it handles once it runs. Returns false if it has no process, as in a replay.
    pub fn terminate(&mut self) -> Result<bool> {
        let Some(pid) = self.inferior.gpu.get()?.process_id().filter(|&pid| pid != 0) else { return Ok(false) };
        match warpstep_system::processes::terminate(pid) {
            Ok(()) => Ok(true),
            Err(error) => refuse(format!("Cannot send SIGTERM to the program: {error}.")),
        }
    }

    pub fn detach(&mut self) -> Result {
        self.inferior.gpu.get()?;
        if self.kind() != GpuKind::Attached {
            return refuse("Only a program that was reached with --attach can be detached from.");
        }
        if self.inferior.gpu.has_faulted {
            return refuse("The driver would hide this fault from the program, so it cannot go on. Use `kill`.");
        }
        self.release();
        Ok(())
    }

    pub(super) fn release(&mut self) {
        self.selection.host = None;
        self.inferior.release();
    }
}
