//! Chooses the stop that the user sees next. Processes that are at the same breakpoints are reported as one.

use crate::Group;
use warpstep_protocol::{
    BreakpointChange, FIRST_INFERIOR, InferiorInfo, Reply, Request, SharedState, SourceLine, Stop, StopReason,
};

/// The numbers of a stop's breakpoints, with its line.
fn place(stop: &Stop) -> Option<(Vec<u32>, Option<&SourceLine>)> {
    let StopReason::Breakpoints(hit) = &stop.reason else { return None };
    Some((hit.iter().map(|breakpoint| breakpoint.number).collect(), stop.frame.as_ref()?.site.line.as_ref()))
}

/// The user may have deleted a breakpoint while a stop at it was waiting its turn.
fn is_still_wanted(stop: &Stop, state: &SharedState) -> bool {
    let is_enabled = |number: &u32| state.setup.breakpoints.iter().any(|it| it.number == *number && it.is_enabled);
    place(stop).is_none_or(|(numbers, _)| numbers.iter().any(is_enabled))
}

fn is_exit(stop: &Stop) -> bool {
    matches!(stop.reason, StopReason::Exited { .. })
}

impl Group {
    /// Returns `None` if the program is to run on. `interrupt` is the user's, with whether it is transparent.
    pub(crate) fn next_report(&mut self, interrupt: Option<bool>) -> Option<Stop> {
        self.leave_ended_process();
        let root_interrupt = self.root_interrupt.take();
        let mut roster = self.members.lock();
        std::mem::take(&mut roster.lost).into_iter().for_each(|text| self.members.notice(text));
        if roster.by_number.is_empty() {
            let mut stop = self.root_stop.take().or(root_interrupt)?;
            if let StopReason::Exited { ran_all_kernels, .. } = &mut stop.reason {
                *ran_all_kernels &= !roster.has_skipped_kernels;
            }
            drop(roster);
            return Some(self.report(FIRST_INFERIOR, stop));
        }
        let state = roster.state.clone();
        let root = (FIRST_INFERIOR, None, &mut self.root_stop);
        let members =
            roster.by_number.iter_mut().map(|(&number, it)| (number, Some(it.process), &mut it.unreported_stop));
        let mut waiting: Vec<_> = members.chain([root]).collect();
        waiting.iter_mut().for_each(|(.., stop)| _ = stop.take_if(|stop| !is_still_wanted(stop, &state)));
        waiting.retain(|(.., stop)| stop.as_ref().is_some_and(|stop| !is_exit(stop)));
        waiting.sort_by_key(|&(number, process, _)| (number != self.selected, process.and_then(|it| it.rank), number));
        let Some(((number, _, first), others)) = waiting.split_first_mut() else {
            drop(roster);
            return self.report_interrupt(interrupt?, root_interrupt);
        };
        let (number, mut stop) = (*number, first.take()?);
        for (_, process, other) in others {
            if process.is_some()
                && other.take_if(|other| place(other).is_some() && place(other) == place(&stop)).is_some()
            {
                stop.also_stopped.extend(*process);
            }
        }
        drop(roster);
        Some(self.report(number, stop))
    }

    /// Selects the process of a stop, and names it there.
    pub(crate) fn report(&mut self, number: u32, mut stop: Stop) -> Stop {
        let has_switched = std::mem::replace(&mut self.selected, number) != number;
        self.is_past = stop.is_past;
        if self.members.numbers().is_empty() {
            return stop;
        }
        let info = self.describe(&[number]).pop();
        // A process that was brought up to date while its stop was waiting has its temporary breakpoints again.
        if let StopReason::Breakpoints(hit) = &stop.reason {
            for breakpoint in hit.iter().filter(|breakpoint| breakpoint.request.is_temporary) {
                let _ =
                    self.ask(Request::ChangeBreakpoint { number: breakpoint.number, change: BreakpointChange::Delete });
            }
        }
        let focus = info.as_ref().and_then(|info| info.focus.clone()).filter(|_| stop.host_thread.is_none());
        stop.new_focus = stop.new_focus.or(focus.filter(|_| has_switched));
        stop.is_in_new_function |= has_switched;
        Stop { inferior: number, process: info.and_then(|info| info.process), ..stop }
    }

    /// The user most likely wants to see a kernel or a rank, and not the program that has launched them.
    fn report_interrupt(&mut self, is_transparent: bool, of_root: Option<Stop>) -> Option<Stop> {
        let of_root = of_root.or_else(|| self.root_stop.clone())?;
        if is_transparent {
            return Some(Stop { reason: StopReason::TransparentInterrupt, ..of_root });
        }
        let all = self.settle_all();
        let interest = |info: &&InferiorInfo| {
            (info.focus.is_none(), info.rank().is_none(), !info.is_selected, info.number == FIRST_INFERIOR, info.rank())
        };
        let number = all.iter().filter(|info| info.process.is_some()).min_by_key(interest)?.number;
        self.select(number, true).ok()?;
        let info = self.describe(&[number]).pop()?;
        let host_thread = info.host_threads.iter().find(|thread| thread.is_selected).map(|thread| thread.number);
        let frame = if let Ok(Reply::Frame(frame)) = self.ask(Request::Frame {}) { frame.ok() } else { None };
        let new_focus = info.focus.filter(|_| host_thread.is_none());
        let reason = StopReason::Interrupted;
        let stop = Stop { reason, frame, host_thread, new_focus, is_in_new_function: true, ..of_root };
        Some(self.report(number, stop))
    }
}
