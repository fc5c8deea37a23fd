//! The GPU thread in focus, and the search for the thread that `cuda block B thread T` and the like ask for.

use super::listing::launch_matches;
use super::{GpuState, GpuView};
use crate::error::{Error, Result, not_running, refuse};
use warpstep_gpu_interface::{ActiveLaunch, Dim3, Gpu, Lane, ThreadCoordinates, ThreadId, WARP_SIZE, WarpId};
use warpstep_protocol::{Coordinates, Focus, ThreadRange};

/// The thread that commands apply to. It stays in focus until the next launch, even after it has exited.
#[derive(Clone, Copy)]
pub struct GpuFocus {
    pub lane: Lane,
    pub launch: u64,
    pub thread: ThreadCoordinates,
    /// Counts the inlined calls that begin at the thread's instruction, and that the user has not stepped into.
    pub hidden_frames: usize,
    /// An index among the frames that are not hidden.
    pub selected_frame: usize,
}

impl GpuFocus {
    pub fn id(&self) -> ThreadId {
        ThreadId { launch: self.launch, thread: self.thread, lane: self.lane }
    }
}

/// Whether a thread still occupies its lane. A later block may have taken the warp's slot.
pub fn is_resident(id: ThreadId, gpu: &dyn Gpu) -> bool {
    gpu.launch(id.lane.warp).is_some_and(|launch| launch.number == id.launch)
        && gpu.coordinates(id.lane) == Some(id.thread)
}

impl GpuState {
    /// Gives the focus to the thread in a lane, and selects its innermost frame that is not hidden.
    pub fn set_focus(&mut self, lane: Lane, hidden_frames: usize) {
        let found = self.get().ok().and_then(|gpu| Some((gpu.launch(lane.warp)?.number, gpu.coordinates(lane)?)));
        self.focus = found.map(|(launch, thread)| GpuFocus { lane, launch, thread, hidden_frames, selected_frame: 0 });
    }
}

/// Lists ranges as in "(0,0,0) to (3,0,0), (7,0,0)". `index` picks the block index or the thread index.
fn list_ranges(ranges: &[ThreadRange<()>], index: fn(ThreadCoordinates) -> Dim3) -> String {
    let span = |range: &ThreadRange<()>| match (index(range.first), index(range.last)) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first} to {last}"),
    };
    ranges.iter().map(span).collect::<Vec<_>>().join(", ")
}

impl GpuView<'_> {
    /// Returns the focus if its thread is still running.
    pub fn live_focus(self) -> Result<GpuFocus> {
        let gpu = self.gpu()?;
        let Some(focus) = self.state.focus.filter(|_| !gpu.launches().is_empty()) else {
            return refuse("No kernel is running. Set a breakpoint in one, and continue.");
        };
        if !is_resident(focus.id(), gpu) || gpu.pc(focus.lane).is_none() {
            let state = if self.is_past { "is not running at this time" } else { "has exited" };
            return refuse(format!(
                "The thread in focus {state}. Pick another with `cuda block B thread T`, or continue."
            ));
        }
        Ok(focus)
    }

    pub fn describe_focus(self) -> Result<Focus> {
        let GpuFocus { lane, thread, .. } = self.live_focus()?;
        let launch = self.gpu()?.launch(lane.warp).ok_or_else(not_running)?;
        let invocation = self.invocation(lane).map(|it| it.to_string());
        Ok(Focus { launch: launch.clone(), thread, lane, invocation })
    }

    /// Returns the lane in focus if its thread is there, or else any live lane. It prefers one that is not waiting.
    pub fn any_live_lane(self) -> Result<Option<Lane>> {
        let warps = self.gpu()?.warps();
        let live = warps.iter().filter_map(|warp| Some((warp.id, warp.groups.first()?)));
        let any =
            live.min_by_key(|(_, group)| group.waits_for.is_some()).map(|(warp, group)| warp.first_of(group.lanes));
        Ok(self.live_focus().ok().map(|focus| focus.lane).or(any))
    }

    /// Finds the lane at some coordinates, of which those that are left open keep the focus's values. It also returns
    /// how many inlined frames stay hidden there.
    pub fn find_lane(self, wanted: &Coordinates) -> Result<(Lane, usize)> {
        let gpu = self.gpu()?;
        let (Some(focus), [_, ..]) = (self.state.focus, gpu.launches()) else { return refuse("No kernel is running.") };
        let candidates = gpu.launches().iter().filter(|launch| launch_matches(wanted, launch));
        let Some(launch) = candidates.min_by_key(|launch| launch.number != focus.launch) else {
            let describe = |launch: &ActiveLaunch| format!("kernel {} on device {}", launch.number, launch.device);
            let running: Vec<_> = gpu.launches().iter().map(describe).collect();
            return refuse(format!("Only {} is running.", running.join(", ")));
        };
        // In another launch, open coordinates take the values of its first live thread.
        let base = match gpu.warps().iter().find(|warp| warp.launch == launch.number && !warp.groups.is_empty()) {
            Some(warp) if launch.number != focus.launch => {
                let lane = warp.id.first_of(warp.groups[0].lanes);
                GpuFocus { lane, thread: gpu.coordinates(lane).unwrap_or(focus.thread), hidden_frames: 0, ..focus }
            }
            _ => focus,
        };
        let lane = if let Some(place) = wanted.shader_place {
            self.lane_at(place, base.lane)?
        } else if wanted.block != [None; 3] || wanted.thread != [None; 3] {
            let fill_in =
                |wanted: [Option<u32>; 3], base: Dim3| Dim3([0, 1, 2].map(|axis| wanted[axis].unwrap_or(base.0[axis])));
            let block = fill_in(wanted.block, base.thread.block);
            let thread = fill_in(wanted.thread, base.thread.thread);
            self.lane_of(launch, ThreadCoordinates { block, thread })?
        } else {
            base.lane
        };
        let sm = wanted.sm.unwrap_or(lane.warp.sm);
        let slot = wanted.warp.unwrap_or(lane.warp.slot);
        let lane = Lane { warp: WarpId { sm, slot, ..lane.warp }, index: wanted.lane.unwrap_or(lane.index) };
        if gpu.pc(lane).is_none() {
            let place = format!("sm {sm}, warp {slot}, lane {}", lane.index);
            return refuse(format!("No live thread is on {place}. `info cuda warps` lists the warps."));
        }
        let is_at_same_place = gpu.call_stack(lane) == gpu.call_stack(base.lane);
        Ok((lane, if is_at_same_place { base.hidden_frames } else { 0 }))
    }

    /// If the thread is not live, the error lists those that are.
    fn lane_of(self, launch: &ActiveLaunch, wanted: ThreadCoordinates) -> Result<Lane> {
        let gpu = self.gpu()?;
        let in_launch = Coordinates { kernel: Some(launch.number), ..Coordinates::default() };
        let mut warps = gpu.warps();
        warps.retain(|warp| (warp.launch, warp.block) == (launch.number, wanted.block));
        if warps.is_empty() {
            let resident = list_ranges(&self.matching(&in_launch).blocks()?, |thread| thread.block);
            let advice = match launch.grid.position(wanted.block) {
                Some(_) => "To stop in a later block, set a breakpoint with a condition on blockIdx.".into(),
                None => format!("The grid's size is {}.", launch.grid),
            };
            return refuse(format!("Block {} is not resident. Resident blocks: {resident}. {advice}", wanted.block));
        }
        let position = launch.block.position(wanted.thread).map(|position| position as usize);
        let lane = position.and_then(|position| {
            let warp = warps.iter().find(|warp| warp.first_thread as usize / WARP_SIZE == position / WARP_SIZE)?;
            Some(warp.id.lane(position % WARP_SIZE))
        });
        lane.filter(|&lane| gpu.pc(lane).is_some()).ok_or_else(|| {
            let in_block = Coordinates { block: wanted.block.0.map(Some), ..in_launch };
            let ranges = self.matching(&in_block).thread_ranges(|_, _| ()).unwrap_or_default();
            let live = list_ranges(&ranges, |thread| thread.thread);
            let problem = if position.is_some() { "has exited" } else { "does not exist" };
            Error(format!("Thread {} of block {} {problem}. Live threads: {live}.", wanted.thread, wanted.block))
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::gpu::fake::{FakeGpu, GpuFixture, warp_id, x};
    use warpstep_protocol::Coordinates;

    /// Two blocks of 64 threads are resident, and thread 5 of block 0 has the focus.
    fn fixture(change: impl FnOnce(&mut FakeGpu)) -> GpuFixture {
        let mut gpu = FakeGpu::new(2, 64);
        change(&mut gpu);
        let mut fixture = GpuFixture::new(gpu);
        fixture.state.set_focus(warp_id(0).lane(5), 0);
        fixture
    }

    #[test]
    fn open_coordinates_keep_their_values() {
        let fixture = fixture(|_| {});
        let lane = |wanted| fixture.view().find_lane(&wanted).unwrap().0;
        assert_eq!(lane(Coordinates { block: x(1), ..Coordinates::default() }), warp_id(2).lane(5));
        assert_eq!(lane(Coordinates { thread: x(40), ..Coordinates::default() }), warp_id(1).lane(8));
        assert_eq!(lane(Coordinates { warp: Some(3), ..Coordinates::default() }), warp_id(3).lane(5));
        assert_eq!(lane(Coordinates { lane: Some(9), ..Coordinates::default() }), warp_id(0).lane(9));
    }

    #[test]
    fn a_missing_thread_is_explained() {
        let fixture = fixture(|gpu| gpu.warps[0].groups[0].lanes = !0b1100);
        let error = |wanted| fixture.view().find_lane(&wanted).unwrap_err().0;
        assert_eq!(
            error(Coordinates { thread: x(2), ..Coordinates::default() }),
            "Thread (2,0,0) of block (0,0,0) has exited. Live threads: (0,0,0) to (1,0,0), (4,0,0) to (63,0,0)."
        );
        assert!(error(Coordinates { thread: x(64), ..Coordinates::default() }).contains("does not exist"));
        assert!(error(Coordinates { block: x(2), ..Coordinates::default() }).contains("(0,0,0) to (1,0,0). To stop"));
        assert!(error(Coordinates { block: x(900), ..Coordinates::default() }).contains("The grid's size is"));
        assert!(error(Coordinates { kernel: Some(7), ..Coordinates::default() }).starts_with("Only kernel 0"));
    }

    #[test]
    fn the_focus_is_lost_when_another_block_takes_its_warp_slot() {
        let mut fixture = fixture(|_| {});
        assert!(fixture.view().live_focus().is_ok());
        let mut later = FakeGpu::new(2, 64);
        later.warps[0].block.0[0] = 2;
        fixture.state.connection = Some(Box::new(later));
        assert!(fixture.view().live_focus().is_err());
    }
}
