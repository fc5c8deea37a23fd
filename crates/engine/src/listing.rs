//! What is resident on the GPU, folded into ranges.

use crate::data::{Coordinates, Device, Filter, KernelState, ThreadRange, ThreadState, WarpState};
use crate::{Error, Result, Session};
use rustc_hash::FxHashMap;
use warpstep_gpu::{Dim3, Lane, LaneGroup, Launch, Mask, Thread, WARP_SIZE, Wait, Warp, lanes};

impl Coordinates {
    fn admits(&self, launch: &Launch, thread: Thread, lane: Lane) -> bool {
        let is = |wanted: Option<u32>, actual| wanted.is_none_or(|wanted| wanted == actual);
        let is_index = |wanted: [Option<u32>; 3], Dim3(actual)| (0..3).all(|axis| is(wanted[axis], actual[axis]));
        self.kernel.is_none_or(|kernel| kernel == launch.number)
            && is(self.device, launch.device)
            && is_index(self.block, thread.block)
            && is_index(self.thread, thread.thread)
            && is(self.sm, lane.warp.sm)
            && is(self.warp, lane.warp.slot)
            && is(self.lane, lane.index)
    }
}

/// A live thread that passed a filter.
struct Listed<'a> {
    warp: &'a Warp,
    group: &'a LaneGroup,
    lane: Lane,
    thread: Thread,
}

impl Session {
    fn launch(&self) -> Result<&Launch> {
        self.gpu()?.launch().ok_or_else(|| Error("No kernel is running.".into()))
    }

    fn each_thread(&self, filter: &Filter, mut each: impl FnMut(Listed<'_>)) -> Result {
        let (gpu, launch) = (self.gpu()?, self.launch()?);
        for warp in &gpu.warps() {
            for index in 0..WARP_SIZE as u32 {
                let Some(group) = warp.groups.iter().find(|group| group.lanes >> index & 1 == 1) else { continue };
                let lane = Lane { warp: warp.id, index };
                let thread =
                    Thread { block: warp.block, thread: launch.block.index((warp.first_thread + index).into()) };
                if filter.coordinates.admits(launch, thread, lane)
                    && filter.breakpoint.is_none_or(|number| self.breakpoints.is_at(number, group.pc))
                {
                    each(Listed { warp, group, lane, thread });
                }
            }
        }
        Ok(())
    }

    fn focused_thread(&self) -> Option<Thread> {
        self.focus.map(|focus| focus.thread)
    }

    pub(crate) fn thread_ranges<T: PartialEq>(
        &self,
        filter: &Filter,
        mut describe: impl FnMut(&Warp, &LaneGroup) -> T,
    ) -> Result<Vec<ThreadRange<T>>> {
        let (launch, mut ranges, mut previous) = (self.launch()?, Vec::new(), None);
        self.each_thread(filter, |Listed { warp, group, lane, thread }| {
            let block =
                launch.grid.position(thread.block).map(|block| u128::from(block) * u128::from(launch.block.count()));
            let position = block.map(|first| first + u128::from(warp.first_thread + lane.index));
            let follows = std::mem::replace(&mut previous, position).map(|previous| previous + 1) == position;
            ThreadRange::fold(
                &mut ranges,
                thread,
                follows,
                self.focused_thread() == Some(thread),
                describe(warp, group),
            );
        })?;
        Ok(ranges)
    }

    fn group_site(&self, warp: &Warp, group: &LaneGroup) -> crate::data::CodeSite {
        let lane = Lane { warp: warp.id, index: group.lanes.trailing_zeros() };
        let stack = self.gpu().map(|gpu| gpu.call_stack(lane)).unwrap_or_default();
        self.code
            .user_site(&stack)
            .unwrap_or_else(|| self.code.site(warpstep_symbols::CodePlace { pc: group.pc, inner_frames: 0 }))
    }

    pub fn threads(&self, filter: &Filter) -> Result<Vec<ThreadRange<ThreadState>>> {
        let mut sites = FxHashMap::default();
        self.thread_ranges(filter, |warp, group| ThreadState {
            site: sites.entry((warp.id, group.lanes)).or_insert_with(|| self.group_site(warp, group)).clone(),
            waits_for: group.waits_for,
            is_divergent: group.lanes != warp.groups[0].lanes && group.waits_for.is_none(),
        })
    }

    /// Ranges of blocks; `count` counts blocks.
    pub fn blocks(&self, filter: &Filter) -> Result<Vec<ThreadRange<()>>> {
        let (grid, mut ranges, mut previous) = (self.launch()?.grid, Vec::new(), None);
        self.each_thread(filter, |Listed { thread, .. }| {
            let position = grid.position(thread.block);
            let before = std::mem::replace(&mut previous, position);
            if before != position {
                let has_focus = self.focused_thread().is_some_and(|focus| focus.block == thread.block);
                ThreadRange::fold(&mut ranges, thread, before.map(|before| before + 1) == position, has_focus, ());
            }
        })?;
        Ok(ranges)
    }

    pub fn warps(&self, filter: &Filter) -> Result<Vec<WarpState>> {
        let (mut states, block) = (Vec::<WarpState>::new(), self.launch()?.block);
        self.each_thread(filter, |Listed { warp, .. }| {
            if states.last().is_some_and(|last| last.id == warp.id) {
                return;
            }
            let lanes_where = |test: &dyn Fn(&LaneGroup) -> bool| {
                warp.groups.iter().filter(|group| test(group)).fold(0, |all: Mask, group| all | group.lanes)
            };
            let active = warp.groups[0].lanes;
            states.push(WarpState {
                id: warp.id,
                first: Thread { block: warp.block, thread: block.index(warp.first_thread.into()) },
                active,
                divergent: lanes_where(&|_| true) & !active,
                at_barrier: lanes_where(&|group| matches!(group.waits_for, Some(Wait::Barrier(_)))),
                site: self.group_site(warp, &warp.groups[0]),
                has_focus: self.live_focus().is_ok_and(|focus| focus.lane.warp == warp.id),
            });
        })?;
        Ok(states)
    }

    pub fn devices(&self) -> Result<Vec<Device>> {
        Ok(self.gpu()?.devices())
    }

    /// The kernel that is running, if any.
    pub fn kernel(&self) -> Result<Option<KernelState>> {
        let gpu = self.gpu()?;
        let any_lane =
            |warp: &Warp| Some(Lane { warp: warp.id, index: lanes(warp.groups.first()?.lanes).next()? as u32 });
        let lane = self.live_focus().ok().map(|focus| focus.lane).or_else(|| gpu.warps().iter().find_map(any_lane));
        let (Some(launch), Some(frame)) = (gpu.launch(), lane.and_then(|lane| self.frames_of(lane).last())) else {
            return Ok(None);
        };
        let (name, arguments) = (self.code.site(frame.place).function, self.variables_in(frame, true, true)?);
        Ok(Some(KernelState { launch: launch.clone(), name, arguments }))
    }
}
