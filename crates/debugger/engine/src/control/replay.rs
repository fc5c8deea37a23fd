//! Leaves the present for the virtual GPU's history, and replays that forwards until the present is reached again.

use super::Controller;
use crate::error::{Error, Result, refuse, to_error};
use crate::history::SavedPresent;
use crate::why::ValueTracer;
use std::ops::ControlFlow::{self, Break, Continue};
use warpstep_gpu_interface::{
    Activation, Dim3, PastValue, Probe, ProbeHit, ReplayError, ReplayOutcome, ResidentWarp, StepGoal,
    ThreadCoordinates, ThreadId, Unavailable, WarpId,
};
use warpstep_protocol::{Derivation, StopReason};
use warpstep_symbols::{ValueFormat, format_value};

impl Controller<'_> {
    /// Runs an operation that moves the GPU in time. If the operation fails, the GPU goes back to where it began.
    pub(super) fn in_history<T>(&mut self, operation: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let start = self.history()?.now();
        let focus = self.inferior.gpu.focus;
        let host_frame = self.selection.host.take();
        let gpu = &mut self.inferior.gpu;
        self.inferior.history.saved_present.get_or_insert_with(|| SavedPresent {
            focus,
            host_frame,
            queued_hits: std::mem::take(&mut gpu.queued_hits),
            has_faulted: std::mem::take(&mut gpu.has_faulted),
        });
        let result = operation(self);
        if result.is_err() {
            // If the history has been dropped, the GPU is in the present.
            let is_back = self.history().is_ok_and(|history| history.seek(start).is_ok());
            let present = self.inferior.history.saved_present.as_ref();
            self.inferior.gpu.focus = if is_back { focus } else { present.and_then(|present| present.focus) };
            self.selection.host = host_frame;
        }
        if self.history().map_or(true, |history| history.now() == history.present())
            && let Some(present) = self.inferior.history.saved_present.take()
        {
            self.inferior.gpu.queued_hits = present.queued_hits;
            self.inferior.gpu.has_faulted = present.has_faulted;
        }
        result
    }

    /// Replays to the next halt for the probe. If there is none, returns why the replay has ended.
    fn replay(&mut self, probe: &Probe) -> Result<ControlFlow<StopReason, ProbeHit>> {
        let history = self.history()?;
        Ok(match history.replay(history.present(), probe) {
            Ok(ReplayOutcome::Hit(probe_hit)) => Continue(probe_hit),
            Ok(ReplayOutcome::Arrived) => Break(self.inferior.history.back_in_present()),
            Err(ReplayError::Interrupted) => Break(self.inferior.focus_on_any().map(|()| StopReason::Interrupted)?),
            Err(error) => return Err(error.into()),
        })
    }

    fn on_replay_halt(&mut self, probe_hit: &ProbeHit, is_stepping: bool) -> Option<StopReason> {
        if let &ProbeHit::At(hit) = probe_hit
            && let Some(stop) = self.on_hit(hit, is_stepping)
        {
            return Some(self.stop_at(stop));
        }
        self.on_watch_halt(probe_hit, is_stepping)
    }

    /// Does `continue` in the past. It stops on reaching the present, with the selection that the user left there.
    pub(super) fn replay_to_stop(&mut self) -> Result<StopReason> {
        let probe = Probe { pcs: self.inferior.breakpoints.stopping_pcs(self.breakpoints), ..self.watch_probe() };
        self.in_history(|control| {
            loop {
                match control.replay(&probe)? {
                    Continue(probe_hit) if let Some(reason) = control.on_replay_halt(&probe_hit, false) => {
                        return Ok(reason);
                    }
                    Continue(_) => {}
                    Break(reason) => {
                        if let (StopReason::Present(_), Some(present)) =
                            (&reason, &control.inferior.history.saved_present)
                        {
                            control.inferior.gpu.focus = present.focus;
                            control.selection.host = present.host_frame;
                        }
                        return Ok(reason);
                    }
                }
            }
        })
    }

    /// Replays until the thread in focus reaches a goal or stops short of it, and breaks with the reason for a stop.
    /// Continues if the present comes first, where the GPU must run the rest of the way.
    pub(super) fn replay_to_goal(&mut self, goal: StepGoal<'_>) -> Result<ControlFlow<Option<StopReason>>> {
        let id = self.view().live_focus()?.id();
        let is_own = |warp, lanes| warp == id.lane.warp && id.lane.is_in(lanes);
        let is_goal = |pc| if let StepGoal::AnyOf(pcs) = goal { pcs.contains(&pc) } else { true };
        let own_group = |warp: &ResidentWarp| warp.groups.iter().find(|group| is_own(warp.id, group.lanes)).copied();
        let start = self.inferior.gpu.get()?.warps().iter().find_map(own_group);
        // The replay first reports the instruction at which the thread stands, unless the thread already waits in it.
        let mut standing_at = start.filter(|group| group.waits_for.is_none()).map(|group| group.pc);
        let mut has_moved = false;
        let mut probe = self.watch_probe();
        probe.threads.push(id);
        let outcome = self.in_history(|control| {
            loop {
                let probe_hit = match control.replay(&probe)? {
                    Continue(probe_hit) => probe_hit,
                    Break(StopReason::Present(_)) => return Ok(Continue(())),
                    Break(reason) => return Ok(Break(Some(reason))),
                };
                let arrival = match probe_hit {
                    ProbeHit::Exited(thread) if thread == id => return Ok(Break(Some(StopReason::ThreadExited))),
                    ProbeHit::At(hit) if is_own(hit.warp, hit.lanes) => Some(hit.pc),
                    _ => None,
                };
                has_moved |= arrival.is_some();
                if arrival.is_some() && arrival == standing_at.take() {
                    continue;
                }
                let stop = control.on_replay_halt(&probe_hit, true);
                if stop.is_some() || arrival.is_some_and(is_goal) {
                    return Ok(Break(stop));
                }
            }
        })?;
        let pc = self.inferior.gpu.get()?.pc(id.lane);
        let new_pc = pc.filter(|&pc| has_moved || Some(pc) != start.map(|group| group.pc));
        Ok(match outcome {
            Continue(()) if new_pc.is_some_and(is_goal) => Break(None),
            Continue(()) if self.inferior.gpu.has_faulted => Break(Some(self.inferior.history.back_in_present())),
            outcome => outcome,
        })
    }

    /// Searches the history for where an expression's value came from, and ends at the moment where it began.
    pub fn why(&mut self, text: &str) -> Result<Vec<Derivation>> {
        self.history()?;
        let inspector = self.inspector();
        let (frame, viewer) = if self.selection.host.is_some() {
            // All threads see the same memory outside their blocks, so any will do.
            inspector.device_object(text)?;
            let lane = WarpId { device: 0, sm: 0, slot: 0 }.lane(0);
            let origin = Dim3([0; 3]);
            (
                Activation { lane, depth: 0 },
                ThreadId { launch: 0, thread: ThreadCoordinates { block: origin, thread: origin }, lane },
            )
        } else {
            (self.selection.side().gpu_frame(self.inferior)?.activation, self.view().live_focus()?.id())
        };
        let reader = inspector.reader();
        let found = inspector.parse(text)?.operand(reader).and_then(|object| Ok((reader.bits(&object)?, object)));
        let (bits, object) = match found {
            Err(warpstep_symbols::Error::Unavailable(Unavailable::Unassigned)) => {
                let value = "<not yet assigned>".into();
                let origin = "nothing has written it".into();
                return Ok(vec![Derivation { depth: 0, name: text.into(), value, origin, line: None }]);
            }
            found => found.map_err(to_error)?,
        };
        let Some(shape) = object.ty.shape() else {
            return refuse(format!("`{text}` does not fit a register; ask about one of its parts."));
        };
        let value = format_value(Ok(object.clone()), ValueFormat::default(), reader).map_err(to_error)?;
        let history = self.history()?;
        let in_memory = object.address().map(|address| history.memory(address));
        let holder = in_memory.or_else(|| history.register(frame, object.register()?)).ok_or_else(|| {
            Error(format!("`{text}` is not stored anywhere, so nothing wrote it; ask about a variable."))
        })?;
        let past_value = PastValue { holder, viewer, before: history.now(), bits, shape };
        let host_frame = self.selection.host;
        let mut tree = self.in_history(|control| {
            ValueTracer { gpu: control.inferior.gpu.get_mut()?, code: &control.inferior.code }.explain(text, past_value)
        })?;
        self.selection.host = host_frame;
        tree[0].value = value;
        Ok(tree)
    }
}
