//! Threads and their stack frames. The editor sees the GPU of each process as one thread, which is the thread in focus.

use super::Adapter;
use super::references::FrameLocation;
use crate::messages::events::{DapEvent, ThreadEventReason};
use crate::messages::requests::StackTraceArguments;
use crate::messages::responses::{DapSource, DapStackFrame, DapThread, PresentationHint, ResponseBody};
use anyhow::{Context, Result};
use warpstep_protocol::{FIRST_INFERIOR, InferiorInfo, Pc, SourceLine, Stop};

/// The id of the first process's GPU in the editor's list of threads.
pub const GPU_THREAD: u32 = 1;
/// Each process has this many ids: that of its GPU, and then those of its host's threads, whose numbers begin at 1.
const IDS_PER_PROCESS: u32 = 100_000;

/// Returns the editor's id for a thread of a process's host, or with `None` for its GPU.
pub fn thread_id(inferior: u32, host_thread: Option<u32>) -> u32 {
    (inferior - FIRST_INFERIOR) * IDS_PER_PROCESS + GPU_THREAD + host_thread.unwrap_or(0)
}

fn host_thread_of(id: u32) -> Option<u32> {
    Some(id.wrapping_sub(GPU_THREAD) % IDS_PER_PROCESS).filter(|&number| number > 0)
}

pub fn is_gpu_thread(id: u32) -> bool {
    host_thread_of(id).is_none()
}

/// Returns the editor's id for the thread that has stopped.
pub fn stopped_thread(stop: &Stop) -> u32 {
    thread_id(stop.inferior, stop.host_thread)
}

fn threads_of(info: InferiorInfo, is_alone: bool) -> impl Iterator<Item = DapThread> {
    let process = match info.rank() {
        _ if is_alone => String::new(),
        Some(rank) => format!("Rank {rank}, "),
        None => format!("{} ({}), ", info.executable.rsplit('/').next().unwrap_or_default(), info.number),
    };
    let name = info.focus.map_or(format!("{process}GPU"), |focus| format!("{process}GPU: {}", focus.thread_name()));
    let on_host = info.host_threads.into_iter().map(move |thread| DapThread {
        id: thread_id(info.number, Some(thread.number)),
        name: format!("{process}Host {}: {}", thread.number, thread.name),
    });
    [DapThread { id: thread_id(info.number, None), name }].into_iter().chain(on_host)
}

impl Adapter {
    /// Returns the threads, and sends an event for each that has started or exited. Some editors do not step a thread
    /// without that event.
    pub fn refresh_threads(&mut self) -> Result<Vec<DapThread>> {
        let mut processes = self.session()?.inferiors()?;
        processes.sort_by_key(|info| (info.rank().is_none(), info.rank(), info.number));
        let is_alone = processes.len() == 1;
        let threads: Vec<_> = processes.into_iter().flat_map(|info| threads_of(info, is_alone)).collect();
        let current: Vec<u32> = threads.iter().map(|thread| thread.id).collect();
        for &thread_id in current.iter().filter(|id| !self.announced_threads.contains(id)) {
            self.connection.send_event(DapEvent::Thread { reason: ThreadEventReason::Started, thread_id });
        }
        for &thread_id in self.announced_threads.iter().filter(|id| !current.contains(id)) {
            self.connection.send_event(DapEvent::Thread { reason: ThreadEventReason::Exited, thread_id });
        }
        self.announced_threads = current;
        Ok(threads)
    }

    /// The GPU's stack goes on with the host's calls that launched its kernel.
    pub fn stack_trace(&mut self, arguments: StackTraceArguments) -> Result<ResponseBody> {
        let thread = arguments.thread_id;
        self.select_process_of(thread)?;
        if is_gpu_thread(thread) && self.session()?.focus().is_err() {
            return Ok(ResponseBody::StackTrace { stack_frames: Vec::new(), total_frames: 0 });
        }
        let start = arguments.start_frame.unwrap_or(0);
        let levels = arguments.levels.filter(|&levels| levels > 0).unwrap_or(usize::MAX);
        let wanted = start..start.saturating_add(levels);

        self.select_thread_frame(thread, 0)?;
        let session = self.session()?;
        let live_count = session.frame_count()?;
        let live_frames = session.backtrace(wanted.clone())?;
        let launch_stack = if is_gpu_thread(thread) { session.launch_stack()? } else { Vec::new() };
        let total_frames = live_count + launch_stack.len();

        let mut stack_frames = Vec::new();
        for frame in live_frames {
            let location = FrameLocation { thread, index: Some(frame.index) };
            stack_frames.push(self.describe_frame(
                location,
                warpstep_protocol::brief_name(&frame.site.function),
                frame.site.line,
                Some(frame.site.pc),
            ));
        }
        for (_, call) in (live_count..).zip(launch_stack).filter(|(index, _)| wanted.contains(index)) {
            let name = format!("{} [at the launch]", warpstep_protocol::brief_name(&call.function));
            let line = call.file.zip(call.line).map(|(file, number)| SourceLine { file, number });
            stack_frames.push(self.describe_frame(FrameLocation { thread, index: None }, name, line, None));
        }
        Ok(ResponseBody::StackTrace { stack_frames, total_frames })
    }

    fn describe_frame(
        &mut self,
        location: FrameLocation,
        name: String,
        line: Option<SourceLine>,
        pc: Option<Pc>,
    ) -> DapStackFrame {
        let source = line.as_ref().map(|SourceLine { file, .. }| {
            // Editors open the first frame whose source is not de-emphasised, which should be the user's own code.
            let is_library = !self.locate_source(file).is_file() || self.backend.is_toolkit_header(file);
            let hint = if is_library { PresentationHint::Deemphasize } else { PresentationHint::Normal };
            DapSource { presentation_hint: Some(hint), ..self.describe_source(file) }
        });
        DapStackFrame {
            id: self.references.frames.add(location),
            name,
            source,
            line: line.as_ref().map_or(0, |line| self.client.line_to_editor(line.number)),
            column: if line.is_some() { self.client.first_column() } else { 0 },
            instruction_pointer_reference: pc.filter(|_| is_gpu_thread(location.thread)).map(|pc| pc.to_string()),
            presentation_hint: (pc.is_none() || line.is_none()).then_some(PresentationHint::Subtle),
        }
    }

    pub fn select_process_of(&mut self, thread: u32) -> Result<()> {
        if self.announced_threads.iter().any(|&id| id > IDS_PER_PROCESS) {
            let inferior = FIRST_INFERIOR + thread.saturating_sub(GPU_THREAD) / IDS_PER_PROCESS;
            self.session()?.select_inferior(inferior, false)?;
        }
        Ok(())
    }

    /// Selects, in the session, the frame `index` of the thread that has this id in the editor.
    pub fn select_thread_frame(&mut self, thread: u32, index: usize) -> Result<()> {
        self.select_process_of(thread)?;
        let session = self.session()?;
        session.select_thread(host_thread_of(thread))?;
        session.select_frame(index)?;
        Ok(())
    }

    /// Selects the frame that has this id in the editor, or without an id the frame of the stop.
    pub fn select_frame(&mut self, frame_id: Option<usize>) -> Result<()> {
        let Some(FrameLocation { thread, index }) = self.locate_frame(frame_id)? else { return Ok(()) };
        self.select_thread_frame(thread, index.context("This frame has returned; only its place is known.")?)
    }

    /// Whether the frame with this id, or without an id the frame of the stop, is on the host.
    pub fn is_host_frame(&self, frame_id: Option<usize>) -> bool {
        matches!(self.locate_frame(frame_id), Ok(Some(location)) if !is_gpu_thread(location.thread))
    }

    fn locate_frame(&self, frame_id: Option<usize>) -> Result<Option<FrameLocation>> {
        match frame_id {
            Some(id) => self.references.frames.get(id).map(Some),
            None => Ok(self.stop.as_ref().and_then(|stop| {
                Some(FrameLocation { thread: stopped_thread(stop), index: Some(stop.frame.as_ref()?.index) })
            })),
        }
    }
}
