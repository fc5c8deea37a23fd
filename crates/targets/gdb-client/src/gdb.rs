//! A gdb process, and whether the program runs under it.

use crate::mi::{self, MiRecord, quote};
use serde_json::Value;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A gdb that takes longer than this is stuck.
const PATIENCE: Duration = Duration::from_secs(120);
const GONE: &str = "gdb has crashed or does not answer; use `kill`, and run again.";

type Result<T = ()> = std::result::Result<T, String>;

/// The results of a `*stopped` record.
pub struct Halt(pub Value);

pub struct Gdb {
    child: Child,
    input: ChildStdin,
    /// Each with the console's text since the last.
    answers: Receiver<(String, Value, String)>,
    halts: Receiver<Halt>,
    changed_breakpoints: Receiver<Value>,
    /// Whether a halt sets the session's interrupt. Locked from then until the halt is in its queue.
    wakes: Arc<Mutex<bool>>,
    pub is_attached: bool,
    is_running: bool,
    /// One that has not been reported. The program stays where it is until it has.
    pub pending: Option<Halt>,
    /// Our own interrupt came too late, and will stop the program once more.
    has_stray_interrupt: bool,
}

fn lock(wakes: &Mutex<bool>) -> MutexGuard<'_, bool> {
    wakes.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Halt {
    /// For a thread that is already where a step should end.
    pub fn after_step(thread: u32) -> Halt {
        Halt(serde_json::json!({ "reason": "end-stepping-range", "thread-id": thread.to_string() }))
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
        // A script has no symbols; its interpreter's are read on attaching.
        command.arg("--se").arg(executable);
        // In a group of its own, it does not see Ctrl-C.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let mut child = warpstep_launcher::spawn_bound(&mut command)
            .map_err(|error| format!("cannot start {}: {error}", gdb.display()))?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(GONE)?;
        let (answer, answers) = channel();
        let (halt, halts) = channel();
        let wakes = Arc::new(Mutex::new(false));
        let (changed_breakpoint, changed_breakpoints) = channel();
        let should_wake = wakes.clone();
        std::thread::spawn(move || {
            let mut console = String::new();
            for record in BufReader::new(output)
                .split(b'\n')
                .map_while(std::io::Result::ok)
                .filter_map(|line| mi::parse_line(&line))
            {
                match record {
                    MiRecord::Console(text) => console += &text,
                    MiRecord::Answer(class, results) => _ = answer.send((class, results, std::mem::take(&mut console))),
                    MiRecord::Event(class, results) if class == "stopped" => {
                        console.clear();
                        // Set first, so that whoever has taken the halt can take the interrupt back.
                        let should_wake = lock(&should_wake);
                        interrupt.fetch_or(*should_wake, SeqCst);
                        let _ = halt.send(Halt(results));
                    }
                    MiRecord::Event(class, mut results) if class == "breakpoint-modified" => {
                        let _ = changed_breakpoint.send(results["bkpt"].take());
                    }
                    MiRecord::Event(..) => {}
                }
            }
        });
        let gdb = Gdb {
            child,
            input,
            answers,
            halts,
            changed_breakpoints,
            wakes,
            is_attached: false,
            is_running: false,
            pending: None,
            has_stray_interrupt: false,
        };
        ["mi-async on", "print thread-events off", "width 0"]
            .iter()
            .try_for_each(|setting| gdb.ask(&format!("-gdb-set {setting}")).map(drop))?;
        Ok(gdb)
    }

    fn exchange(&self, command: &str) -> Result<(Value, String)> {
        (&self.input).write_all(format!("{command}\n").as_bytes()).map_err(|_| GONE)?;
        match self.answers.recv_timeout(PATIENCE).map_err(|_| GONE)? {
            (class, results, _) if class == "error" => Err(results["msg"].as_str().unwrap_or(GONE).into()),
            (_, results, console) => Ok((results, console)),
        }
    }

    pub fn ask(&self, command: &str) -> Result<Value> {
        Ok(self.exchange(command)?.0)
    }

    /// Runs one of gdb's own commands, and returns what it prints. `context` is options that choose a thread and frame.
    pub fn console(&self, context: &str, command: &str) -> Result<String> {
        Ok(self.exchange(&format!("-interpreter-exec {context} console {}", quote(command)))?.1)
    }

    /// The breakpoints that have changed since the last call, as when a library has brought their code.
    pub fn changed_breakpoints(&self) -> Vec<Value> {
        self.changed_breakpoints.try_iter().collect()
    }

    /// Leaves the program stopped.
    pub fn attach(&mut self, pid: u32) -> Result {
        self.ask(&format!("-target-attach {pid}"))?;
        let halt = self.halts.recv_timeout(PATIENCE).map_err(|_| GONE)?;
        self.is_attached = !halt.reason().starts_with("exited");
        if self.is_attached { Ok(()) } else { Err("the program has exited".into()) }
    }

    /// With a command such as `-exec-next`.
    pub fn resume(&mut self, command: &str, wakes: bool) -> Result {
        *lock(&self.wakes) = wakes;
        self.ask(command)?;
        self.is_running = true;
        Ok(())
    }

    pub fn is_stopped(&self) -> bool {
        self.is_attached && !self.is_running
    }

    fn take_in(&mut self, halt: Halt) {
        self.is_running = false;
        self.is_attached = !halt.reason().starts_with("exited");
        let is_stray = halt.is_interrupt() && std::mem::take(&mut self.has_stray_interrupt);
        self.pending = Some(halt).filter(|_| self.is_attached && !is_stray);
    }

    /// Tells whether the program has stopped or ended since the last time.
    pub fn poll(&mut self) -> bool {
        drop(lock(&self.wakes));
        self.halts.try_recv().map(|halt| self.take_in(halt)).is_ok()
    }

    /// Stops the program where it is. Tells whether it had stopped by itself.
    pub fn halt(&mut self) -> Result<bool> {
        *lock(&self.wakes) = false;
        if !self.is_running {
            return Ok(false);
        }
        let halt = match self.halts.try_recv() {
            Ok(halt) => halt,
            Err(_) => {
                self.has_stray_interrupt |= self.ask("-exec-interrupt").is_ok();
                self.halts.recv_timeout(PATIENCE).map_err(|_| GONE)?
            }
        };
        let is_own = !(halt.is_interrupt() && self.has_stray_interrupt);
        self.take_in(halt);
        Ok(is_own)
    }

    /// Kills the program, or lets it run on alone.
    pub fn let_go(&mut self, kills: bool) {
        if self.halt().is_ok() && self.is_attached {
            let _ = self.console("", if kills { "kill" } else { "detach" });
        }
        (self.is_attached, self.is_running, self.pending, self.has_stray_interrupt) = Default::default();
        while self.halts.try_recv().is_ok() {}
    }
}

impl Drop for Gdb {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
