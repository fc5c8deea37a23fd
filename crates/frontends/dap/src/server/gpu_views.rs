//! Serves warpstep's own requests, from which its VS Code extension makes the GPU view, Warp Watch, the Array view, the
//! Focus Picker and "Why This Value?".

use super::Adapter;
use crate::messages::gpu_views::{
    ElementsArguments, ExpressionRow, FocusArguments, GpuOverview, LaneActivity, LaneColumn, LaneTable, LanesArguments,
    RunningKernel, WarpRow, WhyArguments,
};
use crate::messages::responses::ResponseBody;
use anyhow::Result;
use warpstep_protocol::{
    Coordinates, Debugger, Focus, KernelState, ThreadCoordinates, ThreadFilter, ThreadValue, ValueStatus, WaitReason,
    WarpSummary,
};

fn threads_at(coordinates: Coordinates) -> ThreadFilter {
    ThreadFilter { coordinates, breakpoint: None }
}

pub fn overview(session: &dyn Debugger) -> GpuOverview {
    let focus = session.focus().ok();
    let mut kernels = session.kernels().unwrap_or_default();
    kernels.sort_by_key(|kernel| focus.as_ref().is_none_or(|focus| focus.launch.number != kernel.launch.number));
    let describe = |KernelState { launch, name, .. }| RunningKernel {
        number: launch.number,
        name,
        grid: launch.grid,
        block: launch.block,
    };
    let blocks = session.blocks(ThreadFilter::default()).unwrap_or_default();
    GpuOverview {
        focus: focus.map(|focus| focus.thread),
        kernels: kernels.into_iter().map(describe).collect(),
        blocks: blocks.into_iter().map(|range| [range.first.block, range.last.block]).collect(),
    }
}

pub fn warps(session: &dyn Debugger, block: [u32; 3]) -> Result<ResponseBody> {
    let warps = session.warps(threads_at(Coordinates { block: block.map(Some), ..Coordinates::default() }))?;
    Ok(ResponseBody::Warps { warps: warps.into_iter().filter_map(|warp| describe_warp(session, warp)).collect() })
}

fn describe_warp(session: &dyn Debugger, warp: WarpSummary) -> Option<WarpRow> {
    let first_active_lane = Coordinates {
        sm: Some(warp.id.sm),
        warp: Some(warp.id.slot),
        lane: Some(warp.active.trailing_zeros()),
        ..Coordinates::default()
    };
    let threads = session.threads(threads_at(first_active_lane)).ok()?.pop()?;
    let state = match (threads.common.waits_for, warp.divergent.count_ones()) {
        (Some(WaitReason::Barrier(id)), _) => format!("waits at barrier {id}"),
        (Some(WaitReason::Lanes), _) => "waits for other lanes".into(),
        (None, 0) => "ready".into(),
        (None, divergent) => format!("{divergent} more elsewhere"),
    };
    Some(WarpRow {
        first: threads.first,
        lanes: warp.active.count_ones(),
        place: warp.site.line.map_or(warp.site.function, |line| line.to_string()),
        state,
        has_focus: warp.has_focus,
    })
}

/// Returns an expression's value in each lane of the warp in focus.
fn values_by_lane(session: &dyn Debugger, expression: &str) -> warpstep_protocol::Result<Vec<ThreadValue>> {
    let ranges = session.evaluate_across(expression, None, false)?;
    Ok(ranges.into_iter().flat_map(|range| std::iter::repeat_n(range.common, range.count as usize)).collect())
}

fn lane_activity(value: &ThreadValue) -> LaneActivity {
    match value.status {
        ValueStatus::Exited | ValueStatus::OutsideFunction => LaneActivity::Inactive,
        ValueStatus::Known | ValueStatus::Unavailable if value.elsewhere.is_some() => LaneActivity::Diverged,
        ValueStatus::Known | ValueStatus::Unavailable => LaneActivity::Active,
    }
}

fn lane_row(session: &dyn Debugger, expression: String) -> ExpressionRow {
    let (values, known) = match values_by_lane(session, &expression) {
        Ok(lanes) => lanes.into_iter().map(|lane| (lane.value, lane.status == ValueStatus::Known)).unzip(),
        Err(error) => (vec![format!("<{error}>")], vec![false]),
    };
    ExpressionRow { expression, values, known }
}

fn lane_table(session: &dyn Debugger, mut expressions: Vec<String>) -> Result<LaneTable> {
    let Focus { launch, lane, thread: focus, .. } = session.focus()?;
    if expressions.is_empty() {
        let locals = session.inspect_variables()?.into_iter();
        let scalars = locals.filter(|value| value.parts == 0 && !value.expression.is_empty());
        expressions = scalars.map(|value| value.expression).collect();
    }
    let position_of_lane_0 = launch.block.position(focus.thread).unwrap_or(0) - u64::from(lane.index);
    // A lane's status and line come with any value, and a constant is the cheapest to ask for.
    let columns = (position_of_lane_0..).zip(values_by_lane(session, "0")?).map(|(position, value)| {
        let thread = ThreadCoordinates { block: focus.block, thread: launch.block.index(position) };
        LaneColumn { thread, state: lane_activity(&value), has_focus: thread == focus }
    });
    let rows = expressions.into_iter().map(|expression| lane_row(session, expression));
    Ok(LaneTable { lanes: columns.collect(), rows: rows.collect() })
}

impl Adapter {
    pub fn lanes(&mut self, LanesArguments { frame_id, expressions }: LanesArguments) -> Result<ResponseBody> {
        if self.is_host_frame(frame_id) {
            // The host has no lanes, so Warp Watch keeps showing those of the GPU's focus.
            self.session()?.select_thread(None)?;
        } else {
            self.select_frame(frame_id)?;
        }
        Ok(ResponseBody::Lanes(lane_table(self.session()?, expressions)?))
    }

    pub fn array_page(
        &mut self,
        ElementsArguments { frame_id, expression, index }: ElementsArguments,
    ) -> Result<ResponseBody> {
        self.select_frame(frame_id)?;
        Ok(ResponseBody::Elements(self.session()?.array_page(&expression, index.unwrap_or(0))?))
    }

    pub fn why(&mut self, WhyArguments { frame_id, expression }: WhyArguments) -> Result<ResponseBody> {
        self.select_frame(frame_id)?;
        self.with_progress("Searching the past", true, |adapter| {
            Ok(ResponseBody::Why { values: adapter.session()?.why(&expression)? })
        })
    }

    pub fn move_focus(&mut self, FocusArguments { block, thread }: FocusArguments) -> Result<()> {
        let wanted = Coordinates { block: block.map(Some), thread: thread.map(Some), ..Coordinates::default() };
        self.session()?.move_focus(wanted)?;
        self.move_stop_to_focus();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use warpstep_protocol::SourceLine;

    #[test]
    fn a_lanes_activity_does_not_depend_on_the_text_of_its_value() {
        let other_line = Some(SourceLine { file: "a.cu".into(), number: 9 });
        let cases = [
            (ValueStatus::Known, None, LaneActivity::Active),
            (ValueStatus::Unavailable, None, LaneActivity::Active),
            (ValueStatus::Known, other_line, LaneActivity::Diverged),
            (ValueStatus::Exited, None, LaneActivity::Inactive),
            (ValueStatus::OutsideFunction, None, LaneActivity::Inactive),
        ];
        for (status, elsewhere, expected) in cases {
            assert_eq!(lane_activity(&ThreadValue { value: "any text".into(), status, elsewhere }), expected);
        }
    }
}
