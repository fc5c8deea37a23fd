//! Decides whether the user sees a stop of the session, and reports it to the editor.

use super::shutdown::CANNOT_DETACH_WARNING;
use super::stack::{GPU_THREAD, stopped_thread};
use super::{Adapter, FollowUp};
use crate::messages::events::{DapEvent, OutputCategory, StoppedEvent, StoppedReason};
use warpstep_console::render;
use warpstep_protocol::{Motion, Stop, StopReason};

impl Adapter {
    pub fn handle_stop(&mut self, stop: Stop) {
        if let StopReason::Exited { exit, .. } = stop.reason {
            self.follow_up = Some(FollowUp::ReportExit(exit));
        } else if let Some(reason) = self.reason_to_report(&stop.reason) {
            self.report_stop(stop, reason);
        } else {
            if let StopReason::Fault(report) = &stop.reason {
                let text = render::without_colour(&render::fault(report));
                self.connection.send_lines(OutputCategory::Stderr, &format!("warpstep: {text}"));
            }
            self.follow_up = Some(FollowUp::Resume(Motion::Continue));
        }
    }

    /// Returns the protocol's word for a stop, or `None` if the program should continue without the user seeing it.
    fn reason_to_report(&self, reason: &StopReason) -> Option<StoppedReason> {
        match reason {
            StopReason::TransparentInterrupt => None,
            StopReason::Interrupted => Some(StoppedReason::Pause),
            _ if self.is_terminating => None,
            StopReason::Fault(_) if self.exception_filters.ignores_faults => None,
            _ if self.exception(reason).is_some() => Some(StoppedReason::Exception),
            StopReason::Breakpoints(hits)
                if hits.iter().all(|hit| Some(hit.number) == self.launch.entry_breakpoint) =>
            {
                Some(StoppedReason::Entry)
            }
            StopReason::Breakpoints(_) | StopReason::ProgramBreakpoint => Some(StoppedReason::Breakpoint),
            StopReason::Watchpoint => Some(StoppedReason::DataBreakpoint),
            _ => Some(StoppedReason::Step),
        }
    }

    fn report_stop(&mut self, stop: Stop, reason: StoppedReason) {
        self.is_terminating = false;
        if let StopReason::Finding(finding) = &stop.reason {
            self.connection.send_event(DapEvent::Finding(finding.clone()));
        }
        self.connection.send_lines(OutputCategory::Console, &render::without_colour(&render::stop_notes(&stop)));
        let breakpoints = if let StopReason::Breakpoints(hits) = &stop.reason { &hits[..] } else { &[] };
        let hits = breakpoints.iter().chain(stop.watchpoint_hits.iter().map(|hit| &hit.watchpoint));
        let event = StoppedEvent {
            hit_breakpoint_ids: Some(hits.filter_map(|hit| self.breakpoints.id_of(hit.number)).collect()),
            text: self.exception(&stop.reason).map(|exception| exception.name),
            description: match stop.reason {
                StopReason::ThreadExited => Some("The thread in focus has exited"),
                StopReason::FrameEnded(_) => Some("A frame has ended"),
                _ => stop.is_past.then_some("Paused in the past"),
            },
            ..StoppedEvent::new(reason, stopped_thread(&stop))
        };
        self.stop = Some(stop);
        if self.cannot_detach() {
            self.connection.send_lines(OutputCategory::Console, CANNOT_DETACH_WARNING);
        }
        self.send_stopped(event);
    }

    /// Reports the current stop again, which makes the editor fetch the stack and the variables anew.
    pub fn refresh_stop(&mut self) {
        let event = StoppedEvent::new(StoppedReason::Goto, self.stop.as_ref().map_or(GPU_THREAD, stopped_thread));
        self.send_stopped(StoppedEvent { preserve_focus_hint: Some(false), ..event });
    }

    fn send_stopped(&mut self, event: StoppedEvent) {
        self.references.expire();
        self.report_breakpoint_changes();
        let _ = self.refresh_threads();
        self.is_shown_as_stopped = true;
        self.connection.send_event(DapEvent::Stopped(event));
    }

    /// Moves the current stop to the thread or process that has just been selected.
    pub fn move_stop_to_focus(&mut self) {
        let frame = self.session().ok().and_then(|session| session.frame().ok());
        let processes = self.session().ok().and_then(|session| session.inferiors().ok());
        let selected = processes.into_iter().flatten().find(|info| info.is_selected);
        if let Some((stop, selected)) = self.stop.as_mut().zip(selected) {
            stop.inferior = selected.number;
            stop.frame = frame;
            stop.host_thread =
                selected.host_threads.iter().find(|thread| thread.is_selected).map(|thread| thread.number);
            self.follow_up.get_or_insert(FollowUp::RefreshStop);
        }
    }
}
