//! What is resident on the GPU, folded into ranges.

use crate::data::{CodeSite, Coordinates, Device, Filter, KernelState, ThreadRange, ThreadState, WarpState};
use crate::{Result, Session, refuse};
use rustc_hash::FxHashMap;
use std::rc::Rc;
use warpstep_gpu_interface::{Dim3, Lane, LaneGroup, Launch, Mask, Thread, Wait, Warp, lanes};

impl Coordinates {
    pub(crate) fn admits_launch(&self, launch: &Launch) -> bool {
        self.kernel.is_none_or(|kernel| kernel == launch.number)
            && self.grid.is_none_or(|grid| grid == launch.grid_id)
            && self.device.is_none_or(|device| device == launch.device)
    }

    fn admits(&self, thread: Thread, lane: Lane) -> bool {
        let is = |wanted: Option<u32>, actual| wanted.is_none_or(|wanted| wanted == actual);
        let is_index = |wanted: [Option<u32>; 3], Dim3(actual)| (0..3).all(|axis| is(wanted[axis], actual[axis]));
        is_index(self.block, thread.block)
            && is_index(self.thread, thread.thread)
            && is(self.sm, lane.warp.sm)
            && is(self.warp, lane.warp.slot)
            && is(self.lane, lane.index)
    }
}

/// A live thread that passed a filter.
struct Listed<'a> {
    launch: &'a Launch,
    warp: &'a Warp,
    group: &'a LaneGroup,
    lane: Lane,
    thread: Thread,
}

impl Session {
    /// A filter that names no launch stands for the one in focus.
    fn each_thread(&self, filter: &Filter, mut each: impl FnMut(Listed<'_>)) -> Result {
        let gpu = self.gpu()?;
        let wanted = &filter.coordinates;
        if gpu.launches().is_empty() {
            return refuse("No kernel is running.");
        }
        let admitted = gpu.launches().iter().filter(|launch| wanted.admits_launch(launch));
        let Some(launch) = admitted.min_by_key(|launch| self.focus.is_none_or(|focus| focus.launch != launch.number))
        else {
            return Ok(());
        };
        let indexes: Vec<Dim3> = (0..launch.block.count()).map(|position| launch.block.index(position)).collect();
        for warp in gpu.warps().iter().filter(|warp| warp.launch == launch.number) {
            for lane in lanes(warp.launched).map(|index| warp.id.lane(index)) {
                let Some(group) = warp.groups.iter().find(|group| lane.is_in(group.lanes)) else { continue };
                let thread = Thread { block: warp.block, thread: indexes[(warp.first_thread + lane.index) as usize] };
                if wanted.admits(thread, lane)
                    && filter.breakpoint.is_none_or(|number| self.breakpoints.is_at(number, group.pc))
                {
                    each(Listed { launch, warp, group, lane, thread });
                }
            }
        }
        Ok(())
    }

    fn focused_thread(&self, launch: &Launch) -> Option<Thread> {
        self.focus.filter(|focus| focus.launch == launch.number).map(|focus| focus.thread)
    }

    /// `describe` is asked once for each run of lanes in one group.
    pub(crate) fn thread_ranges<T: PartialEq + Clone>(
        &self,
        filter: &Filter,
        mut describe: impl FnMut(&Warp, &LaneGroup) -> T,
    ) -> Result<Vec<ThreadRange<T>>> {
        let mut ranges = Vec::new();
        let mut previous = None;
        let mut described = None;
        self.each_thread(filter, |Listed { launch, warp, group, lane, thread }| {
            let block =
                launch.grid.position(thread.block).map(|block| u128::from(block) * u128::from(launch.block.count()));
            let position = block.map(|first| first + u128::from(warp.first_thread + lane.index));
            let follows = std::mem::replace(&mut previous, position).map(|previous| previous + 1) == position;
            described.take_if(|(key, _)| *key != (warp.id, group.lanes));
            let (_, what) = described.get_or_insert_with(|| ((warp.id, group.lanes), describe(warp, group)));
            ThreadRange::fold(&mut ranges, thread, follows, self.focused_thread(launch) == Some(thread), what.clone());
        })?;
        Ok(ranges)
    }

    /// On hardware a call stack is costly, so it is read only for a group that is not in the user's own code.
    fn group_sites(&self) -> impl FnMut(&Warp, &LaneGroup) -> CodeSite {
        let mut known = FxHashMap::default();
        move |warp, group| {
            let own = known.entry(group.pc).or_insert_with(|| self.code.own_site(group.pc)).clone();
            own.or_else(|| self.code.user_site(&self.gpu().ok()?.call_stack(warp.id.first_of(group.lanes))))
                .unwrap_or_else(|| self.code.site(warpstep_symbols::CodePlace { pc: group.pc, inner_frames: 0 }))
        }
    }

    pub fn threads(&self, filter: Filter) -> Result<Vec<ThreadRange<ThreadState>>> {
        let mut site_of = self.group_sites();
        let ranges = self.thread_ranges(&filter, |warp, group| {
            let is_divergent = group.lanes != warp.groups[0].lanes && group.waits_for.is_none();
            Rc::new(ThreadState { site: site_of(warp, group), waits_for: group.waits_for, is_divergent })
        })?;
        let owned = |ThreadRange { first, last, count, has_focus, what }| ThreadRange {
            first,
            last,
            count,
            has_focus,
            what: Rc::unwrap_or_clone(what),
        };
        Ok(ranges.into_iter().map(owned).collect())
    }

    /// Ranges of blocks; `count` counts blocks.
    pub fn blocks(&self, filter: Filter) -> Result<Vec<ThreadRange<()>>> {
        let mut ranges = Vec::new();
        let mut previous = None;
        self.each_thread(&filter, |Listed { launch, thread, .. }| {
            let position = launch.grid.position(thread.block);
            let before = std::mem::replace(&mut previous, position);
            if before != position {
                let has_focus = self.focused_thread(launch).is_some_and(|focus| focus.block == thread.block);
                ThreadRange::fold(&mut ranges, thread, before.map(|before| before + 1) == position, has_focus, ());
            }
        })?;
        Ok(ranges)
    }

    pub fn warps(&self, filter: Filter) -> Result<Vec<WarpState>> {
        let mut states = Vec::<WarpState>::new();
        let mut site_of = self.group_sites();
        self.each_thread(&filter, |Listed { launch, warp, .. }| {
            if states.last().is_some_and(|last| last.id == warp.id) {
                return;
            }
            let lanes_where = |test: &dyn Fn(&LaneGroup) -> bool| {
                warp.groups.iter().filter(|group| test(group)).fold(0, |all: Mask, group| all | group.lanes)
            };
            let active = warp.groups[0].lanes;
            states.push(WarpState {
                id: warp.id,
                first: Thread { block: warp.block, thread: launch.block.index(warp.first_thread.into()) },
                active,
                divergent: lanes_where(&|_| true) & !active,
                at_barrier: lanes_where(&|group| matches!(group.waits_for, Some(Wait::Barrier(_)))),
                site: site_of(warp, &warp.groups[0]),
                has_focus: self.live_focus().is_ok_and(|focus| focus.lane.warp == warp.id),
            });
        })?;
        Ok(states)
    }

    pub fn devices(&self) -> Result<Vec<Device>> {
        Ok(self.gpu()?.devices())
    }

    pub fn kernels(&self) -> Result<Vec<KernelState>> {
        let gpu = self.gpu()?;
        let focus = self.live_focus().ok();
        let warps = gpu.warps();
        let mut kernels = Vec::new();
        for launch in gpu.launches() {
            let mut own_warps = warps.iter().filter(|warp| warp.launch == launch.number);
            let any_lane = || own_warps.find_map(|warp| Some(warp.id.first_of(warp.groups.first()?.lanes)));
            let lane = focus.filter(|focus| focus.launch == launch.number).map(|focus| focus.lane).or_else(any_lane);
            let (name, arguments) = match lane.and_then(|lane| self.frames_of(lane).last()) {
                Some(frame) => (self.code.site(frame.place).function, self.variables_in(frame, true, true)?),
                None => ("??".into(), Vec::new()),
            };
            kernels.push(KernelState { launch: launch.clone(), name, arguments });
        }
        Ok(kernels)
    }
}
