//! Runs a gdb process, sends it commands, and tracks whether the program is running under it.

use crate::mi::{self, MiRecord, quote};
use serde_json::Value;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A gdb that takes longer than this is stuck.
const TIMEOUT: Duration = Duration::from_secs(120);
/// An interrupt that is left over stops a resumed program within this time, if it was sent at all.
const STRAY_INTERRUPT_DELAY: Duration = Duration::from_millis(500);
/// gdb's name for the signal of that name in the agent's `startup/signals.rs`.
const CRASH_STAND_IN: &str = "SIG61";
const GDB_LOST: &str = "gdb has crashed or does not answer; use `kill`, and run again.";

type Result<T = ()> = std::result::Result<T, String>;

/// The values of a `*stopped` record, which says why the program stopped.
pub struct GdbStop(pub Value);

pub struct Gdb {
    child: Child,
    input: ChildStdin,
    /// The class and values of each command's result, with the console text since the last one.
    command_results: Receiver<(String, Value, String)>,
    stops: Receiver<GdbStop>,
    changed_breakpoints: Receiver<Value>,
    /// Whether a stop sets the session's interrupt flag. The lock is held from then until the stop is queued.
    interrupts_on_stop: Arc<Mutex<bool>>,
    pub is_attached: bool,
    is_running: bool,
    /// A stop that has not been reported. The program stays where it is until it has been.
    pub pending_stop: Option<GdbStop>,
    /// Our own interrupt arrived after the program had stopped, and will stop it once more.
    has_stray_interrupt: bool,
    passes_protection_faults: bool,
}

fn lock(interrupts_on_stop: &Mutex<bool>) -> MutexGuard<'_, bool> {
    interrupts_on_stop.lock().unwrap_or_else(PoisonError::into_inner)
}

impl GdbStop {
    /// Makes the stop for a thread that is already where a step should end.
    pub fn after_step(thread: u32) -> GdbStop {
        GdbStop(serde_json::json!({ "reason": "end-stepping-range", "thread-id": thread.to_string() }))
    }

    pub fn reason(&self) -> &str {
        self.0["reason"].as_str().unwrap_or_default()
    }

    pub fn is_interrupt(&self) -> bool {
        self.0["signal-name"] == "SIGINT"
    }

    pub fn ends_step(&self) -> bool {
        ["end-stepping-range", "function-finished", "location-reached"].contains(&self.reason())
    }
}

impl Gdb {
    pub fn start(gdb: &Path, executable: &Path, interrupt: Arc<AtomicBool>) -> Result<Gdb> {
        let mut command = Command::new(gdb);
        command.args(["--interpreter=mi3", "--nx", "--quiet"]).env("DEBUGINFOD_URLS", "");
        // A script has no symbols. Those of its interpreter are read on attaching.
        command.arg("--se").arg(executable);
        // In a process group of its own, gdb does not get Ctrl-C.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = warpstep_launcher::spawn_bound(warpstep_system::processes::in_own_group(&mut command))
            .map_err(|error| format!("cannot start {}: {error}", gdb.display()))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(GDB_LOST)?;
        let (result_sender, command_results) = channel();
        let (stop_sender, stops) = channel();
        let interrupts_on_stop = Arc::new(Mutex::new(false));
        let (breakpoint_sender, changed_breakpoints) = channel();
        let should_interrupt = interrupts_on_stop.clone();
        std::thread::spawn(move || {
            let mut console = String::new();
            for record in BufReader::new(output)
                .split(b'\n')
                .map_while(std::io::Result::ok)
                .filter_map(|line| mi::parse_line(&line))
            {
                match record {
                    MiRecord::Console(text) => console += &text,
                    MiRecord::Result(class, results) => {
                        _ = result_sender.send((class, results, std::mem::take(&mut console)))
                    }
                    MiRecord::Async(class, results) if class == "stopped" => {
                        console.clear();
                        // The flag is set first, so that whoever receives the stop can clear it again.
                        let should_interrupt = lock(&should_interrupt);
                        interrupt.fetch_or(*should_interrupt, SeqCst);
                        let _ = stop_sender.send(GdbStop(results));
                    }
                    MiRecord::Async(class, mut results) if class == "breakpoint-modified" => {
                        let _ = breakpoint_sender.send(results["bkpt"].take());
                    }
                    MiRecord::Async(..) => {}
                }
            }
        });
        let gdb = Gdb {
            child,
            input,
            command_results,
            stops,
            changed_breakpoints,
            interrupts_on_stop,
            is_attached: false,
            is_running: false,
            pending_stop: None,
            has_stray_interrupt: false,
            passes_protection_faults: false,
        };
        ["mi-async on", "print thread-events off", "width 0"]
            .iter()
            .try_for_each(|setting| gdb.execute(&format!("-gdb-set {setting}")).map(drop))?;
        Ok(gdb)
    }

    fn exchange(&self, command: &str) -> Result<(Value, String)> {
        // The parameters and results are left out of the log, because they may hold the values of variables.
        tracing::debug!(command = command.split(' ').next(), "gdb/MI command");
        (&self.input).write_all(format!("{command}\n").as_bytes()).map_err(|_| GDB_LOST)?;
        let (class, results, console) = self.command_results.recv_timeout(TIMEOUT).map_err(|_| GDB_LOST)?;
        tracing::debug!(class, "gdb/MI result");
        if class == "error" { Err(results["msg"].as_str().unwrap_or(GDB_LOST).into()) } else { Ok((results, console)) }
    }

    /// Runs an MI command, and returns its result.
    pub fn execute(&self, command: &str) -> Result<Value> {
        Ok(self.exchange(command)?.0)
    }

    /// Runs a console command, and returns what it prints. `context` has the options that choose a thread and frame.
    pub fn console(&self, context: &str, command: &str) -> Result<String> {
        Ok(self.exchange(&format!("-interpreter-exec {context} console {}", quote(command)))?.1)
    }

    /// Returns the breakpoints that have changed since the last call, for example because a library was loaded.
    pub fn changed_breakpoints(&self) -> Vec<Value> {
        self.changed_breakpoints.try_iter().collect()
    }

    /// Leaves faults in protected pages to the agent. It tells of a true crash by [`CRASH_STAND_IN`].
    pub fn pass_protection_faults(&mut self) -> Result {
        self.passes_protection_faults = true;
        self.console("", "handle SIGSEGV nostop noprint pass").map(drop)
    }

    /// The agent steps over some instructions by itself, until it sees gdb. This ends a step that was under way.
    fn ends_step_of_agent(&self, halt: &GdbStop) -> bool {
        let is_stepping = || self.console("", "output (int)$eflags & 0x100").is_ok_and(|flag| flag.trim() != "0");
        self.passes_protection_faults
            && halt.0["signal-name"] == "SIGTRAP"
            && is_stepping()
            && self.console("", "set var $eflags = $eflags & ~0x100").is_ok()
    }

    /// Attaches to the program, and leaves it stopped.
    pub fn attach(&mut self, pid: u32) -> Result {
        self.execute(&format!("-target-attach {pid}"))?;
        let halt = self.stops.recv_timeout(TIMEOUT).map_err(|_| GDB_LOST)?;
        self.is_attached = !halt.reason().starts_with("exited");
        if self.is_attached { Ok(()) } else { Err("the program has exited".into()) }
    }

    /// Resumes the program with a command such as `-exec-next`.
    pub fn resume(&mut self, command: &str, interrupts_on_stop: bool) -> Result {
        *lock(&self.interrupts_on_stop) = interrupts_on_stop;
        self.execute(command)?;
        self.is_running = true;
        Ok(())
    }

    pub fn is_stopped(&self) -> bool {
        self.is_attached && !self.is_running
    }

    fn record_stop(&mut self, mut halt: GdbStop) {
        if self.passes_protection_faults && halt.0["signal-name"] == CRASH_STAND_IN {
            halt.0["signal-name"] = "SIGSEGV".into();
            halt.0["signal-meaning"] = "Segmentation fault".into();
        }
        tracing::debug!(reason = halt.reason(), "gdb/MI stop");
        self.is_running = false;
        self.is_attached = !halt.reason().starts_with("exited");
        let is_stray = halt.is_interrupt() && std::mem::take(&mut self.has_stray_interrupt);
        let is_stray = is_stray || self.ends_step_of_agent(&halt);
        self.pending_stop = Some(halt).filter(|_| self.is_attached && !is_stray);
    }

    /// Returns whether the program has stopped or ended since the last call.
    pub fn poll(&mut self) -> bool {
        drop(lock(&self.interrupts_on_stop));
        self.stops.try_recv().map(|halt| self.record_stop(halt)).is_ok()
    }

    /// Stops the program where it is. Returns whether it had already stopped by itself.
    pub fn halt(&mut self) -> Result<bool> {
        *lock(&self.interrupts_on_stop) = false;
        if !self.is_running {
            return Ok(false);
        }
        // With two interrupts under way, nobody could tell whether the program will stop once or twice.
        let patience = if self.has_stray_interrupt { STRAY_INTERRUPT_DELAY } else { Duration::ZERO };
        let halt = match self.stops.recv_timeout(patience) {
            Ok(halt) => halt,
            Err(_) => {
                self.has_stray_interrupt |= self.execute("-exec-interrupt").is_ok();
                self.stops.recv_timeout(TIMEOUT).map_err(|_| GDB_LOST)?
            }
        };
        let stopped_by_itself = !(halt.is_interrupt() && self.has_stray_interrupt);
        self.record_stop(halt);
        Ok(stopped_by_itself)
    }

    /// Kills the program, or detaches from it.
    pub fn kill_or_detach(&mut self, kills: bool) {
        if self.halt().is_ok() && self.is_attached {
            let _ = self.console("", if kills { "kill" } else { "detach" });
        }
        self.is_attached = false;
        self.is_running = false;
        self.pending_stop = None;
        self.has_stray_interrupt = false;
        while self.stops.try_recv().is_ok() {}
    }
}

impl Drop for Gdb {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
