//! The thread in focus and its frames.

use crate::data::{self, Coordinates, Frame, Variable};
use crate::{Error, Result, Session, refuse};
use warpstep_gpu_interface::{Activation, Dim3, Gpu, Lane, Launch, Pc, Thread, ThreadId, WARP_SIZE};
use warpstep_symbols::{CodePlace, Format, Reader, show};

/// It lasts until the next launch, even after its thread has exited.
#[derive(Clone, Copy)]
pub struct Focus {
    pub lane: Lane,
    pub launch: u64,
    pub thread: Thread,
    /// Inlined calls that begin at this very instruction, and that the user has not stepped into.
    pub hidden_frames: usize,
    pub selected: usize,
}

/// A source frame of one thread.
#[derive(Clone, Copy)]
pub struct FrameRef {
    pub activation: Activation,
    pub place: CodePlace,
    pub is_inlined: bool,
    pub is_user_code: bool,
}

impl Focus {
    pub fn id(&self) -> ThreadId {
        ThreadId { launch: self.launch, thread: self.thread, lane: self.lane }
    }

    pub fn is_resident(&self, gpu: &dyn Gpu) -> bool {
        is_resident(self.id(), gpu)
    }
}

/// Whether its lane is still its thread's. A later block may have taken the warp's slot.
pub fn is_resident(id: ThreadId, gpu: &dyn Gpu) -> bool {
    gpu.launch(id.lane.warp).is_some_and(|launch| launch.number == id.launch)
        && gpu.coordinates(id.lane) == Some(id.thread)
}

impl Session {
    /// The focus, if its thread is still there.
    pub(crate) fn live_focus(&self) -> Result<Focus> {
        let gpu = self.gpu()?;
        let Some(focus) = self.focus.filter(|_| !gpu.launches().is_empty()) else {
            return refuse("No kernel is running. Set a breakpoint in one, and continue.");
        };
        if !focus.is_resident(gpu) || gpu.pc(focus.lane).is_none() {
            let state = if self.present.is_some() { "is not running at this time" } else { "has exited" };
            return refuse(format!(
                "The thread in focus {state}. Pick another with `cuda block B thread T`, or continue."
            ));
        }
        Ok(focus)
    }

    /// Innermost first.
    pub(crate) fn frames_of(&self, lane: Lane) -> impl Iterator<Item = FrameRef> {
        let stack: Vec<Pc> = self.gpu().map(|gpu| gpu.call_stack(lane)).unwrap_or_default();
        stack.into_iter().enumerate().flat_map(move |(depth, pc)| {
            let frames = self.code.frames(pc).into_iter().enumerate();
            frames.map(move |(inner_frames, frame)| FrameRef {
                activation: Activation { lane, depth },
                place: CodePlace { pc, inner_frames },
                is_inlined: frame.copy != 0,
                is_user_code: frame.is_user_code(),
            })
        })
    }

    pub(crate) fn visible_frames(&self) -> Result<impl Iterator<Item = FrameRef>> {
        self.live_focus().map(|focus| self.frames_of(focus.lane).skip(focus.hidden_frames))
    }

    pub(crate) fn selected(&self) -> Result<FrameRef> {
        if self.is_on_host() {
            return refuse(
                "That is for GPU threads, and a host thread is selected. `gdb COMMAND` asks gdb; `thread gpu` goes to the GPU.",
            );
        }
        self.visible_frames()?.nth(self.live_focus()?.selected).ok_or_else(|| Error("No stack.".into()))
    }

    pub(crate) fn put_focus(&mut self, lane: Lane, hidden_frames: usize) {
        let found = self.gpu().ok().and_then(|gpu| Some((gpu.launch(lane.warp)?.number, gpu.coordinates(lane)?)));
        self.focus = found.map(|(launch, thread)| Focus { lane, launch, thread, hidden_frames, selected: 0 });
    }

    /// A thread may be caught inside `atomicAdd` or `assert`; users want to see the line that called it.
    pub(crate) fn select_user_frame(&mut self) {
        let selected = self.visible_frames().ok().and_then(|mut frames| frames.position(|frame| frame.is_user_code));
        if let Some(focus) = &mut self.focus {
            focus.selected = selected.unwrap_or(0);
        }
    }

    pub fn focus(&self) -> Result<data::Focus> {
        let Focus { lane, thread, .. } = self.live_focus()?;
        let launch = self.gpu()?.launch(lane.warp).ok_or_else(crate::not_running)?;
        Ok(data::Focus { launch: launch.clone(), thread, lane })
    }

    /// What is left open keeps its value.
    pub fn move_focus(&mut self, wanted: Coordinates) -> Result<(data::Focus, Frame)> {
        let gpu = self.gpu()?;
        let (Some(now), [_, ..]) = (self.focus, gpu.launches()) else { return refuse("No kernel is running.") };
        let candidates = gpu.launches().iter().filter(|launch| wanted.admits_launch(launch));
        let Some(launch) = candidates.min_by_key(|launch| launch.number != now.launch) else {
            let running: Vec<_> = gpu
                .launches()
                .iter()
                .map(|launch| format!("kernel {} on device {}", launch.number, launch.device))
                .collect();
            return refuse(format!("Only {} is running.", running.join(", ")));
        };
        let now = match gpu.warps().iter().find(|warp| warp.launch == launch.number && !warp.groups.is_empty()) {
            Some(warp) if launch.number != now.launch => {
                let lane = warp.id.first_of(warp.groups[0].lanes);
                Focus { lane, thread: gpu.coordinates(lane).unwrap_or(now.thread), hidden_frames: 0, ..now }
            }
            _ => now,
        };
        let lane = if wanted.block != [None; 3] || wanted.thread != [None; 3] {
            let merge =
                |wanted: [Option<u32>; 3], now: Dim3| Dim3([0, 1, 2].map(|axis| wanted[axis].unwrap_or(now.0[axis])));
            self.find_thread(
                launch,
                Thread {
                    block: merge(wanted.block, now.thread.block),
                    thread: merge(wanted.thread, now.thread.thread),
                },
            )?
        } else {
            now.lane
        };
        let warp = data::WarpId {
            sm: wanted.sm.unwrap_or(lane.warp.sm),
            slot: wanted.warp.unwrap_or(lane.warp.slot),
            ..lane.warp
        };
        let lane = Lane { warp, index: wanted.lane.unwrap_or(lane.index) };
        if gpu.pc(lane).is_none() {
            let place = format!("sm {}, warp {}, lane {}", warp.sm, warp.slot, lane.index);
            return refuse(format!("No live thread is on {place}. `info cuda warps` lists the warps."));
        }
        let is_alongside = gpu.call_stack(lane) == gpu.call_stack(now.lane);
        self.host.selected = None;
        self.put_focus(lane, if is_alongside { now.hidden_frames } else { 0 });
        self.select_user_frame();
        Ok((self.focus()?, self.frame()?))
    }

    fn find_thread(&self, launch: &Launch, wanted: Thread) -> Result<Lane> {
        let gpu = self.gpu()?;
        let in_launch = Coordinates { kernel: Some(launch.number), ..Coordinates::default() };
        let span =
            |first: Dim3, last: Dim3| if first == last { first.to_string() } else { format!("{first} to {last}") };
        let warps: Vec<_> =
            gpu.warps().into_iter().filter(|warp| (warp.launch, warp.block) == (launch.number, wanted.block)).collect();
        if warps.is_empty() {
            let ranges = self.blocks(data::Filter { coordinates: in_launch, breakpoint: None })?;
            let resident: Vec<_> = ranges.iter().map(|range| span(range.first.block, range.last.block)).collect();
            let advice = match launch.grid.position(wanted.block) {
                Some(_) => "To stop in a later block, set a breakpoint with a condition on blockIdx.".into(),
                None => format!("The grid's size is {}.", launch.grid),
            };
            return refuse(format!(
                "Block {} is not resident. Resident blocks: {}. {advice}",
                wanted.block,
                resident.join(", ")
            ));
        }
        let position = launch.block.position(wanted.thread).map(|position| position as usize);
        let lane = position.and_then(|position| {
            Some(
                warps
                    .iter()
                    .find(|warp| warp.first_thread as usize / WARP_SIZE == position / WARP_SIZE)?
                    .id
                    .lane(position % WARP_SIZE),
            )
        });
        lane.filter(|&lane| gpu.pc(lane).is_some()).ok_or_else(|| {
            let coordinates = Coordinates { block: wanted.block.0.map(Some), ..in_launch };
            let ranges =
                self.thread_ranges(&data::Filter { coordinates, breakpoint: None }, |_, _| ()).unwrap_or_default();
            let live: Vec<_> = ranges.iter().map(|range| span(range.first.thread, range.last.thread)).collect();
            let problem = if position.is_some() { "has exited" } else { "does not exist" };
            Error(format!(
                "Thread {} of block {} {problem}. Live threads: {}.",
                wanted.thread,
                wanted.block,
                live.join(", ")
            ))
        })
    }

    pub(crate) fn variables_in(&self, frame: FrameRef, parameters: bool, is_brief: bool) -> Result<Vec<Variable>> {
        let reader = Reader::Thread(self.gpu()?, frame.activation);
        let format = Format { is_brief, ..Format::default() };
        let values = self.code.scope(frame.place).values(parameters, reader).into_iter();
        let shown = |object| show(object, format, reader).unwrap_or_else(|error| format!("<{error}>"));
        Ok(values.map(|named| Variable { name: named.name, value: shown(named.object) }).collect())
    }

    fn describe(&self, index: usize, frame: FrameRef) -> Result<Frame> {
        let arguments = if self.shows_arguments { self.variables_in(frame, true, true)? } else { Vec::new() };
        Ok(Frame { index, site: self.code.site(frame.place), is_inlined: frame.is_inlined, arguments })
    }

    /// The selected frame.
    pub fn frame(&self) -> Result<Frame> {
        if let Some((_, index)) = self.host.selected {
            return self.host_frame(index);
        }
        self.describe(self.live_focus()?.selected, self.selected()?)
    }

    pub fn frame_count(&self) -> Result<usize> {
        if self.is_on_host() {
            return self.host_frame_count();
        }
        Ok(self.visible_frames()?.count())
    }

    pub fn backtrace(&self, range: std::ops::Range<usize>) -> Result<Vec<Frame>> {
        if self.is_on_host() {
            return self.host_frames(range);
        }
        let frames = self.visible_frames()?.enumerate().take(range.end).skip(range.start);
        frames.map(|(index, frame)| self.describe(index, frame)).collect()
    }

    pub fn select_frame(&mut self, index: usize) -> Result<Frame> {
        if self.is_on_host() {
            return self.select_host_frame(index);
        }
        let count = self.frame_count()?;
        if index >= count {
            return refuse(format!("No frame at level {index}; the outermost is {}.", count - 1));
        }
        self.focus = Some(Focus { selected: index, ..self.live_focus()? });
        self.frame()
    }
}
