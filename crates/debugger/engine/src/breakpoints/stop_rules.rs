//! Decides whether a warp's arrival at breakpoints is a stop, and for which thread. The same rules serve the present
//! and the past. Nothing here reads the GPU or changes any state.
//!
//! - When a launch begins no thread has the focus, so any thread can stop. The first that does takes the focus.
//! - From then on, a breakpoint without a condition stops only the thread in focus, unless the user asks for all warps.
//! - A breakpoint with a condition can stop any thread.
//! - During a step, only the thread in focus stops.
//! - A hit in the present is counted, and an ignore count or a hit condition may skip it. In the past, hits are neither
//!   counted nor skipped.

use warpstep_gpu_interface::Mask;
use warpstep_protocol::Breakpoint;

/// A warp at an instruction that has breakpoints, and the circumstances in which it got there.
#[derive(Debug, Clone, Copy, Default)]
pub struct WarpArrival {
    pub lanes: Mask,
    /// The bit of the thread in focus if that is among `lanes`, or else 0.
    pub focus_lane: Mask,
    /// Whether any thread has the focus, in this warp or another.
    pub has_focus: bool,
    pub breaks_for_all_warps: bool,
    pub is_stepping: bool,
    pub is_past: bool,
    /// If this is the stop for `break_on_launch`, the number of inlined frames to hide.
    pub launch_stop: Option<usize>,
}

/// A breakpoint at the warp's instruction, with the lanes for which its condition holds.
pub struct BreakpointMatch<'a> {
    pub breakpoint: &'a Breakpoint,
    pub lanes: Mask,
    /// Counts the inlined frames that lie within the breakpoint's own.
    pub hidden_frames: usize,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct StopDecision {
    pub stop: Option<LaneStop>,
    /// The breakpoints for which a hit is to be counted.
    pub counted: Vec<u32>,
    /// The conditional breakpoints that another thread met during a step, each with that thread's lane.
    pub met_during_step: Vec<(u32, usize)>,
    /// A lane that takes the focus although nothing stops.
    pub new_focus: Option<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct LaneStop {
    pub lane: usize,
    pub hidden_frames: usize,
    /// This is empty for the stop at a launch.
    pub breakpoints: Vec<u32>,
}

/// Whether a breakpoint has neither a condition nor a message to print.
pub fn is_plain(breakpoint: &Breakpoint) -> bool {
    breakpoint.request.condition.is_none() && breakpoint.request.log.is_none()
}

/// Whether the breakpoint's next hit is to be counted without stopping.
pub fn skips_next_hit(breakpoint: &Breakpoint) -> bool {
    let only_stop = breakpoint.request.hit_condition.filter(|condition| condition.stops_once);
    breakpoint.ignored_hits > 0 || only_stop.is_some_and(|condition| breakpoint.hits != condition.skipped_hits)
}

impl WarpArrival {
    /// Returns the lanes to which a breakpoint applies. Its condition is to be evaluated for these only.
    pub fn eligible_lanes(&self, breakpoint: &Breakpoint) -> Mask {
        let is_for_all = !is_plain(breakpoint) || !self.has_focus || self.breaks_for_all_warps;
        // Other threads' hits during a step are reported in the present, and not again in the past.
        if is_for_all && !(self.is_past && self.is_stepping) { self.lanes } else { self.focus_lane }
    }

    /// Picks the thread in focus if it is among some lanes, or else the lowest of them.
    pub fn preferred_lane(&self, lanes: Mask) -> usize {
        let preferred = if lanes & self.focus_lane != 0 { self.focus_lane } else { lanes };
        preferred.trailing_zeros() as usize
    }
}

/// `candidates` are in the order of their numbers, and each has at least one lane.
pub fn decide_stop(arrival: &WarpArrival, candidates: &[BreakpointMatch<'_>]) -> StopDecision {
    let stop_for =
        |lanes, hidden_frames| LaneStop { lane: arrival.preferred_lane(lanes), hidden_frames, breakpoints: Vec::new() };
    let launch_stop = arrival.launch_stop.map(|hidden_frames| stop_for(arrival.lanes, hidden_frames));
    let mut decision = StopDecision { stop: launch_stop, ..StopDecision::default() };
    // A stop in the past names one breakpoint, and prefers one with a condition.
    let candidates = match candidates.iter().min_by_key(|candidate| is_plain(candidate.breakpoint)) {
        Some(best) if arrival.is_past => std::slice::from_ref(best),
        _ => candidates,
    };
    let mut skipped_lane = None;
    for &BreakpointMatch { breakpoint, lanes, hidden_frames } in candidates {
        let lane = arrival.preferred_lane(lanes);
        let is_conditional = !is_plain(breakpoint);
        if arrival.is_stepping && lanes & arrival.focus_lane == 0 {
            decision.met_during_step.extend(is_conditional.then_some((breakpoint.number, lane)));
            continue;
        }
        if !arrival.is_past {
            decision.counted.push(breakpoint.number);
            if skips_next_hit(breakpoint) {
                skipped_lane = skipped_lane.or((!is_conditional).then_some(lane));
                continue;
            }
        }
        let stop = decision.stop.get_or_insert_with(|| stop_for(lanes, hidden_frames));
        if lanes >> stop.lane & 1 == 1 {
            stop.breakpoints.push(breakpoint.number);
        } else if is_conditional {
            // A condition says more about which thread the user wants than an earlier breakpoint does.
            stop.lane = lane;
            stop.breakpoints = vec![breakpoint.number];
        }
    }
    // An ignore count follows one thread, so that it counts the rounds of a loop and not the warps that pass.
    decision.new_focus = skipped_lane.filter(|_| !arrival.has_focus && decision.stop.is_none());
    decision
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::breakpoints::tests::{conditional, plain};

    const NO_FOCUS: WarpArrival = WarpArrival {
        lanes: 0xfff0,
        focus_lane: 0,
        has_focus: false,
        breaks_for_all_warps: false,
        is_stepping: false,
        is_past: false,
        launch_stop: None,
    };
    const FOCUS_ELSEWHERE: WarpArrival = WarpArrival { has_focus: true, ..NO_FOCUS };
    const FOCUS_ON_LANE_9: WarpArrival = WarpArrival { focus_lane: 1 << 9, ..FOCUS_ELSEWHERE };

    /// Each breakpoint comes with the lanes for which its condition would hold.
    fn decide(arrival: WarpArrival, breakpoints: &[(Breakpoint, Mask)]) -> StopDecision {
        let candidates = breakpoints.iter().map(|(breakpoint, holds)| BreakpointMatch {
            breakpoint,
            lanes: arrival.eligible_lanes(breakpoint) & holds,
            hidden_frames: 0,
        });
        decide_stop(&arrival, &candidates.filter(|candidate| candidate.lanes != 0).collect::<Vec<_>>())
    }

    fn stop(arrival: WarpArrival, breakpoints: &[(Breakpoint, Mask)]) -> Option<(usize, Vec<u32>)> {
        decide(arrival, breakpoints).stop.map(|stop| (stop.lane, stop.breakpoints))
    }

    #[test]
    fn the_rules_of_focus_are_the_same_in_the_present_and_the_past() {
        for is_past in [false, true] {
            let stop = |arrival, breakpoint, holds| {
                stop(WarpArrival { is_past, ..arrival }, &[(breakpoint, holds)]).map(|(lane, _)| lane)
            };
            assert_eq!(stop(NO_FOCUS, plain(1), !0), Some(4));
            assert_eq!(stop(FOCUS_ON_LANE_9, plain(1), !0), Some(9));
            assert_eq!(stop(FOCUS_ELSEWHERE, plain(1), !0), None);
            assert_eq!(stop(WarpArrival { breaks_for_all_warps: true, ..FOCUS_ELSEWHERE }, plain(1), !0), Some(4));

            assert_eq!(stop(FOCUS_ELSEWHERE, conditional(1), 0b11 << 6), Some(6));
            assert_eq!(stop(FOCUS_ON_LANE_9, conditional(1), 0b11 << 6), Some(6));
            assert_eq!(stop(FOCUS_ON_LANE_9, conditional(1), 0b1111 << 6), Some(9));
            assert_eq!(stop(FOCUS_ON_LANE_9, conditional(1), 0b1111), None);

            let stepping = WarpArrival { is_stepping: true, breaks_for_all_warps: true, ..FOCUS_ON_LANE_9 };
            assert_eq!(stop(stepping, plain(1), !0), Some(9));
            assert_eq!(stop(stepping, conditional(1), 1 << 6), None);
            assert_eq!(stop(WarpArrival { focus_lane: 0, ..stepping }, plain(1), !0), None);
        }
    }

    #[test]
    fn a_condition_that_another_thread_meets_during_a_step_is_reported_but_not_counted() {
        let stepping = WarpArrival { is_stepping: true, ..FOCUS_ON_LANE_9 };
        let breakpoints = [(conditional(3), 1 << 6)];
        assert_eq!(
            decide(stepping, &breakpoints),
            StopDecision { met_during_step: vec![(3, 6)], ..StopDecision::default() }
        );
        assert_eq!(decide(WarpArrival { is_past: true, ..stepping }, &breakpoints), StopDecision::default());
    }

    #[test]
    fn a_stop_names_every_breakpoint_that_holds_for_its_thread() {
        assert_eq!(stop(FOCUS_ON_LANE_9, &[(plain(1), !0), (conditional(2), 1 << 9)]), Some((9, vec![1, 2])));
    }

    #[test]
    fn a_condition_chooses_the_thread_in_preference_to_a_plain_breakpoint() {
        let decision = decide(FOCUS_ON_LANE_9, &[(plain(1), !0), (conditional(2), 1 << 6)]);
        assert_eq!(decision.stop, Some(LaneStop { lane: 6, hidden_frames: 0, breakpoints: vec![2] }));
        assert_eq!(decision.counted, [1, 2]);
        for arrival in [FOCUS_ON_LANE_9, WarpArrival { is_past: true, ..FOCUS_ON_LANE_9 }] {
            assert_eq!(stop(arrival, &[(conditional(1), 1 << 6), (plain(2), !0)]), Some((6, vec![1])));
        }
    }

    #[test]
    fn an_ignored_hit_is_counted_and_its_thread_takes_a_free_focus() {
        let ignored = [(Breakpoint { ignored_hits: 1, ..plain(1) }, !0)];
        let counted = || StopDecision { counted: vec![1], ..StopDecision::default() };
        assert_eq!(decide(NO_FOCUS, &ignored), StopDecision { new_focus: Some(4), ..counted() });
        assert_eq!(decide(FOCUS_ON_LANE_9, &ignored), counted());
        assert_eq!(decide(NO_FOCUS, &[(Breakpoint { ignored_hits: 1, ..conditional(1) }, !0)]), counted());
    }

    #[test]
    fn the_past_neither_counts_nor_ignores_hits() {
        let decision =
            decide(WarpArrival { is_past: true, ..NO_FOCUS }, &[(Breakpoint { ignored_hits: 5, ..plain(1) }, !0)]);
        assert!(decision.stop.is_some());
        assert!(decision.counted.is_empty());
    }

    #[test]
    fn a_launch_stops_without_a_breakpoint() {
        let decision = decide(WarpArrival { launch_stop: Some(2), ..NO_FOCUS }, &[]);
        assert_eq!(decision.stop, Some(LaneStop { lane: 4, hidden_frames: 2, breakpoints: Vec::new() }));
    }
}
