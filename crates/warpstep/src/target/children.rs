//! Gives each CUDA process that the debugged program starts a session of its own, on a thread of its own.

use super::real_gpu::open_helper;
use super::session::new_session;
use crate::arguments::ProgramArgs;
use anyhow::Result;
use std::collections::HashMap;
use std::io::Read;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use warpstep_agent_protocol::{Admission, DEBUGGER_VARIABLE, JoinReason, WAIT_VARIABLE, wire};
use warpstep_engine::{Session, StartOptions};
use warpstep_gpu_interface::Gpu;
use warpstep_launcher::UserProgram;
use warpstep_protocol::{Error, GpuKind, GpuProcess, InterruptFlags, SessionServer, dispatch};
use warpstep_real_gpu::{ProcessTransport, debug_live_gpu};
use warpstep_remote_session::{connection, event_sender};
use warpstep_system::sockets::LocalSocket;
use warpstep_virtual_gpu::{ExecutionOptions, VirtualGpu, VirtualGpuOptions};

/// As on the main thread, there must be room for deeply nested types and expressions.
const STACK_BYTES: usize = 8 << 20;

/// Makes the link over which the group reaches the session of a process.
pub type LinkMaker = Box<dyn Fn(GpuProcess) -> Result<LocalSocket> + Send + Sync>;

/// What the sessions of all children are made from.
pub struct Children {
    pub options: ProgramArgs,
    /// The driver's version, if the GPU is real.
    pub driver_version: Option<(u32, u32)>,
    pub make_link: LinkMaker,
}

/// A process that has a session.
struct Child {
    flags: InterruptFlags,
    /// A process that executes another program joins again, and gets the same answer.
    admission: Mutex<Option<Admission>>,
}

impl Children {
    /// Starts to admit processes, and returns the name of the socket for that.
    pub fn listen(self) -> Result<String> {
        let (listener, name) = warpstep_launcher::listen()?;
        let children = Arc::new(self);
        let mut known: HashMap<i32, Weak<Child>> = HashMap::new();
        std::thread::spawn(move || {
            loop {
                let Some((mut socket, pid)) = warpstep_launcher::accept(&listener) else {
                    std::thread::sleep(std::time::Duration::from_millis(10));
                    continue;
                };
                let mut reason = [0];
                known.retain(|_, child| child.strong_count() > 0);
                let has_crashed = socket.read_exact(&mut reason).is_ok() && reason == [JoinReason::HasCrashed as u8];
                match known.get(&pid).and_then(Weak::upgrade) {
                    Some(child) if has_crashed => {
                        [&child.flags.crash, &child.flags.interrupt].iter().for_each(|flag| flag.store(true, SeqCst))
                    }
                    Some(child) => {
                        let admission = child.admission.lock().unwrap_or_else(PoisonError::into_inner);
                        admission.iter().for_each(|admission| _ = wire::write(&socket, admission));
                    }
                    None if has_crashed => {}
                    None => _ = known.insert(pid, children.clone().admit(socket, pid)),
                }
            }
        });
        Ok(name)
    }

    fn admit(self: Arc<Self>, socket: LocalSocket, pid: i32) -> Weak<Child> {
        let child = Arc::new(Child { flags: InterruptFlags::default(), admission: Mutex::default() });
        let weak = Arc::downgrade(&child);
        let serve = move || {
            let flags = child.flags.clone();
            let mut session = self.session_for(UserProgram::join(pid)?, socket, child)?;
            serve_over((self.make_link)(GpuProcess::of(pid as u32))?, &mut session, flags)
        };
        let report = move |error| crate::render::notice(format_args!("process {pid} cannot be debugged: {error:#}"));
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn(move || serve().unwrap_or_else(report)).map_or_else(|error| report(error.into()), drop);
        weak
    }

    /// The process waits on `socket` until the session starts, and is killed with the session.
    fn session_for(&self, program: UserProgram, socket: LocalSocket, child: Arc<Child>) -> Result<Session> {
        let executable = std::fs::read_link(format!("/proc/{}/exe", program.id()))?;
        let flags = child.flags.clone();
        let is_real = self.driver_version.is_some();
        let options = self.options.clone();
        let mut waiting = Some((program, socket));
        let mut connect = move |start: StartOptions| -> Result<Box<dyn Gpu>> {
            let (program, socket) = waiting.take().ok_or_else(Error::not_started_here)?;
            let is_set = |variable| start.environment.iter().any(|(name, _)| name == variable);
            let debugger = is_set(DEBUGGER_VARIABLE).then(std::process::id);
            let waits_for_gdb = is_set(WAIT_VARIABLE);
            let let_run = |hardware| {
                let admission = Admission { socket: program.socket_name.clone(), hardware, debugger, waits_for_gdb };
                *child.admission.lock().unwrap_or_else(PoisonError::into_inner) = Some(admission.clone());
                wire::write(&socket, &admission).map(|()| program)
            };
            let interrupt = child.flags.interrupt.clone();
            if is_real {
                let let_run = |setup| let_run(Some(setup));
                let transport = ProcessTransport::begin(open_helper()?, start.replacements, interrupt, let_run)?;
                return Ok(debug_live_gpu(Box::new(transport), false));
            }
            let execution =
                ExecutionOptions { threads: 1, is_debugged: true, seed: options.seed, ..Default::default() };
            let settings = VirtualGpuOptions { devices: options.devices, execution, observe: None, interrupt };
            let mut gpu = VirtualGpu::serve(let_run(None)?, settings);
            gpu.arch = options.arch.map(|arch| arch.number);
            Ok(Box::new(gpu))
        };
        let connect = Box::new(move |start| connect(start).map_err(|error| Error(format!("{error:#}"))));
        let kind = if is_real { GpuKind::Launched } else { GpuKind::Virtual };
        Ok(new_session(kind, executable, self.driver_version, true, flags, connect))
    }
}

/// Serves a session to its group, until that closes the link. `flags` are the session's.
pub fn serve_over(link: LocalSocket, session: &mut Session, flags: InterruptFlags) -> Result<()> {
    drop(session.attach_front_end(event_sender(&link)?));
    let mut server = SessionServer::new(connection(link)?, flags);
    while let Some(request) = server.next_request() {
        let reply = dispatch(session, &request);
        server.reply(session, Ok(reply));
    }
    Ok(())
}
