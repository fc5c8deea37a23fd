//! Leaving the present, and moving forwards in the past until it is reached again.

use crate::data::Reason;
use crate::focus::Focus;
use crate::{Error, Result, Session};
use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};
use warpstep_gpu_interface::{Derailed, Goal, History, Hit, Probe, Replayed, Sighting};

/// What the session was in the present.
pub struct Present {
    focus: Option<Focus>,
    /// See [`crate::host::Host::selected`].
    host: Option<(u32, usize)>,
    pending: VecDeque<Hit>,
    has_faulted: bool,
}

impl Session {
    pub(crate) fn past(&mut self) -> Result<&mut dyn History> {
        self.gpu_mut()?.history().map_err(|why| Error(why.into()))
    }

    /// Runs something that moves in time and, should it fail, goes back to where it began.
    pub(crate) fn travel<T>(&mut self, journey: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let start = self.past()?.now();
        let focus = self.focus;
        let host = self.host.selected.take();
        if self.present.is_none() {
            let pending = std::mem::take(&mut self.pending);
            let has_faulted = std::mem::take(&mut self.has_faulted);
            self.present = Some(Present { focus, host, pending, has_faulted });
        }
        let result = journey(self);
        if result.is_err() {
            // Without a history the GPU is in the present.
            let is_back = self.past().is_ok_and(|past| past.seek(start).is_ok());
            self.focus = if is_back { focus } else { self.present.as_ref().and_then(|present| present.focus) };
            self.host.selected = host;
        }
        if self.past().map_or(true, |past| past.now() == past.present())
            && let Some(present) = self.present.take()
        {
            (self.pending, self.has_faulted) = (present.pending, present.has_faulted);
        }
        result
    }

    pub(crate) fn require_present(&self) -> Result {
        match self.present {
            Some(_) => crate::refuse(
                "The past cannot be changed: the program has already acted on it. `continue` leads back to the present.",
            ),
            None => Ok(()),
        }
    }

    fn present_reason(&self) -> Reason {
        Reason::Present(self.last_reason.clone().into())
    }

    /// The next sighting, or else why there is none.
    fn replay(&mut self, probe: &Probe) -> Result<ControlFlow<Reason, Sighting>> {
        let past = self.past()?;
        Ok(match past.replay(past.present(), probe) {
            Ok(Replayed::Sighted(sighting)) => Continue(sighting),
            Ok(Replayed::Arrived) => Break(self.present_reason()),
            Err(Derailed::Interrupted) => Break(self.focus_on_any().map(|()| Reason::Interrupted)?),
            Err(error) => return Err(error.into()),
        })
    }

    fn replayed_stop(&mut self, sighting: &Sighting, is_stepping: bool) -> Option<Reason> {
        if let &Sighting::At(hit) = sighting
            && let Some(stopping) = self.reconsider(hit, is_stepping)
        {
            self.breakpoints.delete_temporary(&stopping.breakpoints);
            return Some(self.stop_at(stopping));
        }
        self.stops_for(sighting, is_stepping).then_some(Reason::Watchpoint)
    }

    pub(crate) fn replay_to_stop(&mut self) -> Result<Reason> {
        let probe = Probe { pcs: self.breakpoints.stopping_pcs(), ..self.watch_probe() };
        self.travel(|session| {
            loop {
                match session.replay(&probe)? {
                    Continue(sighting) if let Some(reason) = session.replayed_stop(&sighting, false) => {
                        return Ok(reason);
                    }
                    Continue(_) => {}
                    Break(reason) => {
                        if let Reason::Present(_) = reason {
                            session.focus = session.present.as_ref().and_then(|present| present.focus);
                            session.host.selected = session.present.as_ref().and_then(|present| present.host);
                        }
                        return Ok(reason);
                    }
                }
            }
        })
    }

    /// Does [`Session::advance`], unless the present comes first.
    pub(crate) fn replay_to_goal(&mut self, goal: Goal<'_>) -> Result<ControlFlow<Option<Reason>>> {
        let id = self.live_focus()?.id();
        let gpu = self.gpu()?;
        let is_own = |warp, lanes| warp == id.lane.warp && id.lane.is_in(lanes);
        let is_goal = |pc| if let Goal::AnyOf(pcs) = goal { pcs.contains(&pc) } else { true };
        // The thread has yet to begin the instruction at which it stands, unless it waits in it.
        let own_group = |warp: &warpstep_gpu_interface::Warp| {
            warp.groups.iter().find(|group| is_own(warp.id, group.lanes)).copied()
        };
        let first = gpu.warps().iter().find_map(own_group);
        let mut standing_at = first.filter(|group| group.waits_for.is_none()).map(|group| group.pc);
        let mut probe = self.watch_probe();
        let mut has_moved = false;
        probe.threads.push(id);
        let outcome = self.travel(|session| {
            loop {
                let sighting = match session.replay(&probe)? {
                    Continue(sighting) => sighting,
                    Break(Reason::Present(_)) => return Ok(Continue(())),
                    Break(reason) => return Ok(Break(Some(reason))),
                };
                let arrival = match sighting {
                    Sighting::Exited(gone) if gone == id => return Ok(Break(Some(Reason::ThreadExited))),
                    Sighting::At(hit) if is_own(hit.warp, hit.lanes) => Some(hit.pc),
                    _ => None,
                };
                has_moved |= arrival.is_some();
                if arrival.is_some() && arrival == standing_at.take() {
                    continue;
                }
                let stop = session.replayed_stop(&sighting, true);
                if stop.is_some() || arrival.is_some_and(is_goal) {
                    return Ok(Break(stop));
                }
            }
        })?;
        let pc = self.gpu()?.pc(id.lane).filter(|&pc| has_moved || Some(pc) != first.map(|group| group.pc));
        Ok(match outcome {
            Continue(()) if pc.is_some_and(is_goal) => Break(None),
            Continue(()) if self.has_faulted => Break(Some(self.present_reason())),
            outcome => outcome,
        })
    }
}
