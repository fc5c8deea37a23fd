//! Makes a session on the virtual GPU, for a program or for a recording.

use super::command::{cannot_start, command_builder};
use super::session::new_session;
use super::{AGENT, DRIVER, NVML, compilers, vulkan};
use crate::arguments::ProgramArgs;
use crate::program::recording;
use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use warpstep_check::{CheckReport, Checker};
use warpstep_engine::Session;
use warpstep_protocol::{GpuKind, InterruptFlags};
use warpstep_virtual_gpu::{ExecutionOptions, Observer, VirtualGpu, VirtualGpuOptions};

/// What a session on the virtual GPU is used for.
#[derive(Default)]
pub struct VirtualGpuUse {
    pub is_debugged: bool,
    /// If this is set, the program is checked, and the findings go here.
    pub report: Option<Rc<RefCell<CheckReport>>>,
    /// Makes an observer for each process. It is not used if the program is checked.
    pub observe: Option<Rc<dyn Fn() -> Box<dyn Observer>>>,
    /// Whether warpstep needs standard output for itself. The program's output then goes to standard error.
    pub needs_stdout: bool,
    pub recorder: Option<Arc<warpstep_recording::Recorder>>,
}

/// `executable` may be a recording, whose header then gives the number of devices and the default seed.
pub fn on_virtual_gpu(
    executable: PathBuf,
    program: &ProgramArgs,
    purpose: VirtualGpuUse,
    flags: InterruptFlags,
) -> Session {
    let VirtualGpuUse { is_debugged, report, observe: make_observer, needs_stdout, recorder } = purpose;
    let recording = recording::opened(&executable);
    let header = recording.as_ref().map(|recording| &recording.header);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = if is_debugged { 1 } else { program.threads.map_or(cores, usize::from) };
    let seed = program.seed.or(header.and_then(|header| header.seed));
    let interrupt = flags.interrupt.clone();
    let devices = header.map_or(program.devices, |header| header.devices);
    let arch = program.arch.map(|arch| arch.number);
    let replayed = recording.clone().map(|recording| (recording, program.clone()));
    let has_remote_ranks = program.has_remote_ranks;
    let frame = program.frame;
    let path = executable.clone();
    let mut make_command = command_builder(&executable, program);
    // The session calls this at the start of each run.
    let connect = move |mut start| {
        let mut command = make_command(&mut start)?;
        if needs_stdout {
            command.stdout(std::io::stderr());
        }
        let observe = report.clone().filter(|report| report.borrow().is_enabled).map(|report| {
            report.borrow_mut().reset();
            command.env(warpstep_agent_protocol::CHECK_VARIABLE, "1");
            command.env("NVTX_INJECTION64_PATH", warpstep_launcher::AGENT_PATH_PLACEHOLDER);
            Box::new(move || Box::new(Checker::new(report.clone())) as Box<dyn Observer>) as _
        });
        let execution =
            ExecutionOptions { threads, is_debugged, is_checked: observe.is_some(), seed, ..Default::default() };
        let observe = observe.or_else(|| make_observer.clone().map(|make| Box::new(move || make()) as _));
        let options = VirtualGpuOptions { devices, execution, observe, interrupt: interrupt.clone() };
        recorder.iter().for_each(|recorder| recorder.prepare(&mut command));
        let gpu = match &replayed {
            Some((recording, program)) => {
                let replay = recording::replay(recording.clone(), program, options.observe.is_none(), needs_stdout);
                replay.map(|replay| VirtualGpu::replay(Box::new(replay), options))
            }
            None => {
                compilers::prepare(&mut command, is_debugged);
                if (is_debugged || options.observe.is_some() || recorder.is_some()) && !has_remote_ranks {
                    vulkan::enable_layer(&mut command, frame);
                }
                command.env(warpstep_agent_protocol::DEVICES_VARIABLE, devices.to_string());
                // Other machines cannot load the libraries from here.
                VirtualGpu::start(command, if has_remote_ranks { &[] } else { &[AGENT, DRIVER, NVML] }, options)
            }
        };
        let mut gpu = gpu.map_err(|error| cannot_start(&path, error))?;
        gpu.arch = arch;
        gpu.on_gap =
            report.clone().map(|report| Box::new(move |gap: &str| report.borrow_mut().gaps.push(gap.into())) as _);
        gpu.make_listener = recorder.clone().map(|recorder| Box::new(move || recorder.tap()) as _);
        Ok(Box::new(gpu) as _)
    };
    let mut session = new_session(GpuKind::Virtual, executable, None, is_debugged, flags, Box::new(connect));
    if let Some(recording) = recording {
        session.use_recorded_modules(Box::new(move || recording.modules().flatten().collect()));
    }
    session
}
