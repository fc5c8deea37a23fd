//! Handles the program's exit while work is left: kernels that still run, and processes that it started.

use super::VirtualGpu;
use std::time::{Duration, Instant};
use warpstep_gpu_interface::GpuEvent;
use warpstep_launcher::{is_alive, signals};

/// How long kernels and processes may outlast the program, so that their faults are still found.
pub const GRACE_PERIOD: Duration = Duration::from_secs(2);

impl VirtualGpu {
    /// Notes a reason why some of what the program asked for did not run.
    pub(super) fn add_gap(&mut self, reason: &str) {
        self.on_gap.iter_mut().for_each(|notify| notify(reason));
    }

    /// Notes that some work cannot run, and returns the notice for the user.
    pub(super) fn cannot_run(&mut self, reason: String) -> GpuEvent {
        self.had_unsupported_kernel = true;
        self.add_gap(&reason);
        GpuEvent::Notice(reason)
    }

    /// Whether the grace period has run out. After a signal it has no limit: the processes are running their handlers,
    /// and another signal ends the wait.
    fn is_grace_over(&self) -> bool {
        self.exit.is_some_and(|(_, when)| when.elapsed() > GRACE_PERIOD) && signals::termination_signal().is_none()
    }

    pub(super) fn check_for_exit(&mut self) {
        self.exit = self.exit.or_else(|| Some((self.program.as_mut()?.exit()?, Instant::now())));
    }

    /// Once the program has exited, disconnects the processes that have ended or have outlasted the grace period. A
    /// closed socket does not show that a process has ended, as its child may hold the socket open.
    pub(super) fn disconnect_leftovers(&mut self) {
        if self.exit.is_none() {
            return;
        }
        let is_grace_over = self.is_grace_over();
        for client in &mut self.clients {
            let is_gone = !is_alive(client.pid);
            client.receive();
            if !client.has_hung_up && !is_gone && is_grace_over {
                client.gaps.push(format!("process {} still had the GPU open when the program ended", client.pid));
            }
            client.has_hung_up |= is_gone || is_grace_over;
        }
    }

    /// The event for the program's exit, once nothing is left to serve. A check also waits for processes that have yet
    /// to use CUDA.
    pub(super) fn exit_event(&mut self) -> Option<GpuEvent> {
        let (exit, when) = self.exit.filter(|_| self.clients.is_empty())?;
        let program = self.program.as_mut()?;
        if self.options.execution.is_checked && when.elapsed() < GRACE_PERIOD && program.has_running_descendants() {
            std::thread::sleep(Duration::from_millis(20));
            return None;
        }
        for problem in program.take_problems() {
            self.had_unsupported_kernel = true;
            self.add_gap(&problem);
        }
        Some(GpuEvent::Exited(exit))
    }
}
