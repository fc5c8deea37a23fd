//! Writes a log: a recording of everything that one process asks of the virtual GPU.

use super::Recorder;
use super::output::files_with_code;
use crate::file::{CHUNK_BYTES, MemoryRole, Record, RecordedLaunch};
use std::sync::Arc;
use warpstep_agent_protocol::capture::LaunchShape;
use warpstep_agent_protocol::{self as commands, ApiCallSite, DeviceCommand, HostEvent, LaunchEnding};
use warpstep_virtual_gpu::{Machine, PAGE, ProcessEvent, ProcessListener};

pub struct LogTap {
    recorder: Arc<Recorder>,
    process: u32,
    launches: u64,
    /// The launch that is running. Its record is written when it ends, after its results.
    running: Option<RecordedLaunch>,
    suspended: std::collections::VecDeque<Option<RecordedLaunch>>,
    /// For each call site, whether its machine code leaves open if the result is ignored. A stored call cannot say so.
    undecided_sites: Vec<bool>,
    current_site: usize,
}

pub fn kernel_name(launch: &commands::LaunchCommand, machine: &Machine) -> Option<String> {
    Some(machine.module_description(launch.module)?.0.functions.get(launch.kernel as usize)?.name.clone())
}

pub fn launch_shape(launch: &commands::LaunchCommand) -> LaunchShape {
    let commands::LaunchCommand { grid, block, cluster, dynamic_shared, workspace, .. } = *launch;
    LaunchShape { grid, block, cluster, dynamic_shared, is_cooperative: workspace != 0 }
}

impl LogTap {
    pub fn new(recorder: Arc<Recorder>) -> LogTap {
        LogTap {
            process: recorder.new_process(),
            recorder,
            launches: 0,
            running: None,
            suspended: Default::default(),
            undecided_sites: Vec::new(),
            current_site: 0,
        }
    }

    /// Writes the pages that the launch changed. Adjacent pages share a chunk.
    fn write_results(&self, machine: &Machine) {
        let mut output = self.recorder.output();
        let mut page = [0; PAGE as usize];
        let mut start = 0;
        let mut changed_pages = Vec::new();
        for (address, old) in machine.memory.take_changes() {
            machine.memory.read(address, &mut page);
            if page == *old.as_deref().unwrap_or(&[0; PAGE as usize]) {
                continue;
            }
            if address != start + changed_pages.len() as u64 || changed_pages.len() == CHUNK_BYTES {
                output.memory(self.process, MemoryRole::Result, start, &std::mem::take(&mut changed_pages));
                start = address;
            }
            changed_pages.extend(page);
        }
        output.memory(self.process, MemoryRole::Result, start, &changed_pages);
    }
}

impl ProcessListener for LogTap {
    fn needs_memory_changes(&self) -> bool {
        true
    }

    fn notify(&mut self, seen: ProcessEvent<'_>, machine: &Machine) {
        let recorder = &self.recorder;
        let process = self.process;
        let record = match seen {
            ProcessEvent::Command(DeviceCommand::LoadModule { module, fatbins }) => {
                let files = machine.module_description(*module).map(|(code, base)| match code.source() {
                    Some(ptx) => files_with_code(&ptx),
                    None => {
                        warpstep_symbols::of_module(&code, base).files().iter().map(|it| it.file.to_string()).collect()
                    }
                });
                return recorder.output().module(process, *module, fatbins, files.unwrap_or_default());
            }
            ProcessEvent::Command(DeviceCommand::Write { address, bytes }) => {
                return recorder.output().memory(process, MemoryRole::Uploaded, *address, bytes);
            }
            ProcessEvent::Command(DeviceCommand::Launch(launch)) => {
                self.running =
                    kernel_name(launch, machine).filter(|_| machine.is_running()).map(|kernel| RecordedLaunch {
                        number: self.launches,
                        kernel,
                        module: launch.module,
                        device: launch.device,
                        shape: launch_shape(launch),
                        workspace: launch.workspace,
                        arguments: launch.arguments.clone(),
                        ending: LaunchEnding::Unfinished,
                        captured: Vec::new(),
                    });
                return;
            }
            ProcessEvent::LaunchEnded(ending) => {
                let Some(launch) = self.running.take() else { return };
                match ending {
                    LaunchEnding::Finished => self.write_results(machine),
                    _ => drop(machine.memory.take_changes()),
                }
                // Launches are replayed one at a time, in the order in which they ended.
                let number = self.launches;
                self.launches += 1;
                return recorder.output().launch(process, RecordedLaunch { number, ending, ..launch });
            }
            ProcessEvent::Uploaded(rows) => {
                let mut output = recorder.output();
                let mut bytes = Vec::new();
                for row in rows.starts() {
                    for at in (0..rows.width).step_by(CHUNK_BYTES) {
                        bytes.resize(CHUNK_BYTES.min((rows.width - at) as usize), 0);
                        machine.arena().read(row + at, &mut bytes);
                        output.memory(process, MemoryRole::Uploaded, row + at, &bytes);
                    }
                }
                return;
            }
            ProcessEvent::HostWrite(address, bytes) => {
                return recorder.output().memory(process, MemoryRole::StoredByHost, address, bytes);
            }
            ProcessEvent::LaunchSuspended => return self.suspended.push_back(self.running.take()),
            ProcessEvent::LaunchResumed => return self.running = self.suspended.pop_front().flatten(),
            ProcessEvent::Host(HostEvent::Upload(_) | HostEvent::MayStartEarly | HostEvent::Test(_)) => return,
            ProcessEvent::Host(HostEvent::NewCall(call)) => {
                let drops_result = warpstep_check::drops_result(call);
                self.undecided_sites.push(drops_result.is_none());
                let mut call = ApiCallSite { drops_result: drops_result == Some(true), ..call.clone() };
                call.keep_python_frames();
                Record::Host(HostEvent::NewCall(call))
            }
            ProcessEvent::Host(event @ (HostEvent::Called(site) | HostEvent::Continues { site, .. })) => {
                self.current_site = *site as usize;
                Record::Host(event.clone())
            }
            ProcessEvent::Host(event @ HostEvent::Failed { .. })
                if self.undecided_sites.get(self.current_site) == Some(&true) =>
            {
                let gap =
                    "a call fails, and the machine code after it does not show whether the program looks at the error";
                recorder.output().writer.record(process, Record::Gap(gap.into()));
                Record::Host(event.clone())
            }
            ProcessEvent::Host(event) => Record::Host(event.clone()),
            ProcessEvent::Command(command) => Record::Command(command.clone()),
            ProcessEvent::CannotRun(text) => Record::Gap(text.into()),
        };
        recorder.output().writer.record(process, record);
    }
}
