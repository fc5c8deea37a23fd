//! Lists the resident kernels, blocks, warps and threads for `info cuda`. Neighbours that are alike form one range.

use super::GpuView;
use crate::error::{Result, refuse};
use rustc_hash::FxHashMap;
use std::rc::Rc;
use warpstep_gpu_interface::{
    ActiveLaunch, Dim3, Lane, LaneGroup, Mask, Pc, ResidentWarp, ThreadCoordinates, WaitReason, lanes,
};
use warpstep_protocol::{CodeSite, Coordinates, KernelState, ThreadRange, ThreadState, WarpSummary};
use warpstep_symbols::CodePlace;

pub fn launch_matches(wanted: &Coordinates, launch: &ActiveLaunch) -> bool {
    wanted.kernel.is_none_or(|kernel| kernel == launch.number)
        && wanted.grid.is_none_or(|grid| grid == launch.grid_id)
        && wanted.device.is_none_or(|device| device == launch.device)
}

fn thread_matches(wanted: &Coordinates, thread: ThreadCoordinates, lane: Lane) -> bool {
    let is = |wanted: Option<u32>, actual| wanted.is_none_or(|wanted| wanted == actual);
    let is_index = |wanted: [Option<u32>; 3], Dim3(actual)| (0..3).all(|axis| is(wanted[axis], actual[axis]));
    is_index(wanted.block, thread.block)
        && is_index(wanted.thread, thread.thread)
        && is(wanted.sm, lane.warp.sm)
        && is(wanted.warp, lane.warp.slot)
        && is(wanted.lane, lane.index)
}

/// The live threads of one launch that pass a filter.
pub struct MatchingThreads<'a> {
    view: GpuView<'a>,
    /// If these name no launch, the launch in focus is meant.
    wanted: &'a Coordinates,
    /// If this is set, only threads at these instructions match.
    pub pcs: Option<Vec<Pc>>,
}

struct LiveThread<'a> {
    launch: &'a ActiveLaunch,
    warp: &'a ResidentWarp,
    group: &'a LaneGroup,
    lane: Lane,
    thread: ThreadCoordinates,
}

impl<'a> GpuView<'a> {
    pub fn matching(self, wanted: &'a Coordinates) -> MatchingThreads<'a> {
        MatchingThreads { view: self, wanted, pcs: None }
    }

    pub fn kernels(self) -> Result<Vec<KernelState>> {
        let gpu = self.gpu()?;
        let focus = self.live_focus().ok();
        let warps = gpu.warps();
        let mut kernels = Vec::new();
        for launch in gpu.launches() {
            let mut own_warps = warps.iter().filter(|warp| warp.launch == launch.number);
            let any_lane = || own_warps.find_map(|warp| Some(warp.id.first_of(warp.groups.first()?.lanes)));
            let lane = focus.filter(|focus| focus.launch == launch.number).map(|focus| focus.lane).or_else(any_lane);
            let (name, arguments) = match lane.and_then(|lane| self.frames_of(lane).last()) {
                Some(frame) => (self.code.site(frame.place).function, self.arguments(frame)?),
                None => ("??".into(), Vec::new()),
            };
            kernels.push(KernelState { launch: launch.clone(), name, arguments });
        }
        Ok(kernels)
    }
}

impl MatchingThreads<'_> {
    fn for_each(&self, mut visit: impl FnMut(LiveThread<'_>)) -> Result {
        let gpu = self.view.gpu()?;
        if gpu.launches().is_empty() {
            return refuse("No kernel is running.");
        }
        let launches = gpu.launches().iter().filter(|launch| launch_matches(self.wanted, launch));
        let Some(launch) = launches.min_by_key(|launch| self.focused_thread(launch).is_none()) else { return Ok(()) };
        let indexes: Vec<Dim3> = (0..launch.block.count()).map(|position| launch.block.index(position)).collect();
        for warp in gpu.warps().iter().filter(|warp| warp.launch == launch.number) {
            for lane in lanes(warp.launched).map(|index| warp.id.lane(index)) {
                let Some(group) = warp.groups.iter().find(|group| lane.is_in(group.lanes)) else { continue };
                let thread =
                    ThreadCoordinates { block: warp.block, thread: indexes[(warp.first_thread + lane.index) as usize] };
                let is_at_wanted_pc = self.pcs.as_ref().is_none_or(|pcs| pcs.contains(&group.pc));
                if is_at_wanted_pc && thread_matches(self.wanted, thread, lane) {
                    visit(LiveThread { launch, warp, group, lane, thread });
                }
            }
        }
        Ok(())
    }

    fn focused_thread(&self, launch: &ActiveLaunch) -> Option<ThreadCoordinates> {
        self.view.state.focus.filter(|focus| focus.launch == launch.number).map(|focus| focus.thread)
    }

    /// Joins consecutive threads for which `describe` gives the same. `describe` is called once for each run of
    /// lanes in one group.
    pub fn thread_ranges<T: PartialEq + Clone>(
        &self,
        mut describe: impl FnMut(&ResidentWarp, &LaneGroup) -> T,
    ) -> Result<Vec<ThreadRange<T>>> {
        let mut ranges = Vec::new();
        let mut previous = None;
        let mut described = None;
        self.for_each(|LiveThread { launch, warp, group, lane, thread }| {
            let block_start =
                launch.grid.position(thread.block).map(|block| u128::from(block) * u128::from(launch.block.count()));
            let position = block_start.map(|start| start + u128::from(warp.first_thread + lane.index));
            let follows = std::mem::replace(&mut previous, position).map(|previous| previous + 1) == position;
            described.take_if(|(key, _)| *key != (warp.id, group.lanes));
            let (_, common) = described.get_or_insert_with(|| ((warp.id, group.lanes), describe(warp, group)));
            ThreadRange::fold(
                &mut ranges,
                thread,
                follows,
                self.focused_thread(launch) == Some(thread),
                common.clone(),
            );
        })?;
        Ok(ranges)
    }

    /// Returns a function that says where a group of lanes is in the user's code. A call stack is slow to read on
    /// hardware, so the function reads it only for a group whose own instruction is not in the user's code.
    fn site_finder(&self) -> impl FnMut(&ResidentWarp, &LaneGroup) -> CodeSite {
        let view = self.view;
        let mut known = FxHashMap::default();
        move |warp, group| {
            let site = known.entry(group.pc).or_insert_with(|| view.code.user_site_at(group.pc)).clone();
            site.or_else(|| view.code.user_site_in(&view.gpu().ok()?.call_stack(warp.id.first_of(group.lanes))))
                .unwrap_or_else(|| view.code.site(CodePlace { pc: group.pc, inner_frames: 0 }))
        }
    }

    pub fn threads(&self) -> Result<Vec<ThreadRange<ThreadState>>> {
        let mut site_of = self.site_finder();
        // The `Rc` spares a copy of the site's strings for each of a full GPU's threads.
        let ranges = self.thread_ranges(|warp, group| {
            let is_divergent = group.lanes != warp.groups[0].lanes && group.waits_for.is_none();
            Rc::new(ThreadState { site: site_of(warp, group), waits_for: group.waits_for, is_divergent })
        })?;
        let owned = |ThreadRange { first, last, count, has_focus, common }| ThreadRange {
            first,
            last,
            count,
            has_focus,
            common: Rc::unwrap_or_clone(common),
        };
        Ok(ranges.into_iter().map(owned).collect())
    }

    /// Returns ranges whose `count` counts blocks.
    pub fn blocks(&self) -> Result<Vec<ThreadRange<()>>> {
        let mut ranges = Vec::new();
        let mut previous = None;
        self.for_each(|LiveThread { launch, thread, .. }| {
            let position = launch.grid.position(thread.block);
            let before = std::mem::replace(&mut previous, position);
            if before != position {
                let has_focus = self.focused_thread(launch).is_some_and(|focus| focus.block == thread.block);
                ThreadRange::fold(&mut ranges, thread, before.map(|before| before + 1) == position, has_focus, ());
            }
        })?;
        Ok(ranges)
    }

    pub fn warps(&self) -> Result<Vec<WarpSummary>> {
        let mut states = Vec::<WarpSummary>::new();
        let mut site_of = self.site_finder();
        self.for_each(|LiveThread { launch, warp, .. }| {
            if states.last().is_some_and(|last| last.id == warp.id) {
                return;
            }
            let lanes_where = |test: &dyn Fn(&LaneGroup) -> bool| {
                warp.groups.iter().filter(|group| test(group)).fold(0, |all: Mask, group| all | group.lanes)
            };
            let active = warp.groups[0].lanes;
            states.push(WarpSummary {
                id: warp.id,
                first: ThreadCoordinates { block: warp.block, thread: launch.block.index(warp.first_thread.into()) },
                active,
                divergent: lanes_where(&|_| true) & !active,
                at_barrier: lanes_where(&|group| matches!(group.waits_for, Some(WaitReason::Barrier(_)))),
                site: site_of(warp, &warp.groups[0]),
                has_focus: self.view.live_focus().is_ok_and(|focus| focus.lane.warp == warp.id),
            });
        })?;
        Ok(states)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::fake::{ENTRY, FakeGpu, GpuFixture, warp_id, x};

    /// Reduces each range to its first and last thread, as (block, thread), and its count.
    fn spans<T>(ranges: &[ThreadRange<T>]) -> Vec<([u32; 2], [u32; 2], u64)> {
        let short = |thread: ThreadCoordinates| [thread.block.0[0], thread.thread.0[0]];
        ranges.iter().map(|range| (short(range.first), short(range.last), range.count)).collect()
    }

    /// In one block of 64 threads, lanes 8 to 15 of the first warp wait at a barrier, and the rest of it runs.
    fn diverged() -> GpuFixture {
        let mut gpu = FakeGpu::new(1, 64);
        gpu.warps[0].groups[0].lanes = !0xff00;
        gpu.warps[0].groups.push(LaneGroup {
            lanes: 0xff00,
            pc: ENTRY.plus(4),
            waits_for: Some(WaitReason::Barrier(0)),
        });
        GpuFixture::new(gpu)
    }

    #[test]
    fn threads_at_one_place_form_one_range_across_warps_and_blocks() {
        let fixture = GpuFixture::new(FakeGpu::new(3, 64));
        let ranges = fixture.view().matching(&Coordinates::default()).threads().unwrap();
        assert_eq!(spans(&ranges), [([0, 0], [2, 63], 192)]);
    }

    #[test]
    fn divergence_splits_a_range_and_only_one_part_has_the_focus() {
        let mut fixture = diverged();
        fixture.state.set_focus(warp_id(0).lane(9), 0);
        let ranges = fixture.view().matching(&Coordinates::default()).threads().unwrap();
        assert_eq!(spans(&ranges), [([0, 0], [0, 7], 8), ([0, 8], [0, 15], 8), ([0, 16], [0, 63], 48)]);
        assert_eq!(ranges.iter().map(|range| range.has_focus).collect::<Vec<_>>(), [false, true, false]);
    }

    #[test]
    fn threads_that_a_filter_separates_are_not_joined() {
        let fixture = GpuFixture::new(FakeGpu::new(2, 64));
        let threads = |wanted| spans(&fixture.view().matching(&wanted).threads().unwrap());
        assert_eq!(
            threads(Coordinates { thread: x(33), ..Coordinates::default() }),
            [([0, 33], [0, 33], 1), ([1, 33], [1, 33], 1)]
        );
        assert_eq!(threads(Coordinates { warp: Some(2), ..Coordinates::default() }), [([1, 0], [1, 31], 32)]);
        assert_eq!(threads(Coordinates { device: Some(1), ..Coordinates::default() }), []);
    }

    #[test]
    fn threads_can_be_filtered_by_instruction() {
        let fixture = diverged();
        let all = Coordinates::default();
        let mut matching = fixture.view().matching(&all);
        matching.pcs = Some(vec![ENTRY.plus(4)]);
        assert_eq!(spans(&matching.threads().unwrap()), [([0, 8], [0, 15], 8)]);
    }

    #[test]
    fn a_block_that_has_exited_leaves_a_gap() {
        let mut gpu = FakeGpu::new(4, 32);
        gpu.warps.remove(2);
        let blocks = GpuFixture::new(gpu).view().matching(&Coordinates::default()).blocks().unwrap();
        assert_eq!(spans(&blocks), [([0, 0], [1, 0], 2), ([3, 0], [3, 0], 1)]);
    }

    #[test]
    fn a_warp_shows_its_divergent_and_waiting_lanes() {
        let warps = diverged().view().matching(&Coordinates::default()).warps().unwrap();
        let masks: Vec<_> = warps.iter().map(|warp| (warp.active, warp.divergent, warp.at_barrier)).collect();
        assert_eq!(masks, [(!0xff00, 0xff00, 0xff00), (!0, 0, 0)]);
    }
}
