//! Running backwards: each stretch of history is replayed, the latest first, and what was seen in it is read in reverse.

use crate::breakpoints::Stopping;
use crate::data::{Motion, Reason};
use crate::watch::{Glimpse, Value};
use crate::{Result, Session, refuse};
use std::collections::BTreeMap;
use warpstep_gpu_interface::{Moment, Pc, Probe, Replayed, Sighting, ThreadId};
use warpstep_symbols::{Line, SourceFrame};

/// Something that was seen at a moment.
enum Mark {
    /// The stepped thread was at this instruction, so many calls deep.
    Passed(Pc, usize),
    /// The value of a watched expression, which shows a change only beside the next one.
    Value(Glimpse),
    Stop(Landing),
}

enum Landing {
    Breakpoint(Stopping),
    /// With the value that it had afterwards.
    Watchpoint(Glimpse, Option<Value>),
    /// With this many inlined frames hidden.
    Step(usize),
}

/// Decides where a step backwards ends.
struct Stepper {
    motion: Motion,
    thread: ThreadId,
    /// The frame in which it steps: how many calls deep, and its inlined frames, outermost first.
    calls: usize,
    frames: Vec<SourceFrame>,
    /// The line whose beginning is being looked for.
    line: Option<(usize, u64, Option<Line>)>,
}

enum Verdict {
    Skip,
    /// It may end here, with this many frames hidden.
    Perhaps(usize),
    Here(usize),
    /// It ends at the last `Perhaps`.
    TooFar,
}

impl Stepper {
    fn judge(&mut self, session: &Session, pc: Pc, calls: usize) -> Result<Verdict> {
        match self.motion {
            Motion::StepInstruction => return Ok(Verdict::Here(0)),
            Motion::Step => {}
            _ if calls > self.calls => return Ok(Verdict::Skip),
            _ => {}
        }
        let symbols = session.symbols(pc)?;
        let frames: Vec<_> = symbols.frames(pc).into_iter().rev().collect();
        let common = frames.iter().zip(&self.frames).take_while(|(now, then)| now.copy == then.copy).count();
        let kept = if calls < self.calls { frames.len() } else { common.max(1) };
        let has_left =
            calls < self.calls || (kept < self.frames.len() && frames.last().is_some_and(|frame| frame.line.is_some()));
        let level = match self.motion {
            Motion::NextInstruction => return Ok(Verdict::Here(0)),
            Motion::Finish => return Ok(if has_left { Verdict::Here(frames.len() - kept) } else { Verdict::Skip }),
            Motion::Step => frames.iter().rposition(SourceFrame::is_user_code),
            _ => {
                if has_left {
                    (self.calls, self.frames) = (calls, frames[..kept].to_vec());
                }
                Some(kept - 1).filter(|&level| frames[level].is_user_code())
            }
        };
        let is_stop = || symbols.is_statement(pc) && symbols.body(pc).is_none_or(|body| pc >= body.pc);
        let Some(level) = level.filter(|_| is_stop()) else { return Ok(Verdict::Skip) };
        let line = (calls, frames[level].copy, frames[level].line.clone());
        Ok(if *self.line.get_or_insert(line.clone()) == line {
            Verdict::Perhaps(frames.len() - 1 - level)
        } else {
            Verdict::TooFar
        })
    }
}

impl Session {
    pub(crate) fn reverse(&mut self, motion: Motion) -> Result<Reason> {
        self.past()?;
        let mut stepper = if let Motion::Continue = motion { None } else { Some(self.stepper(motion)?) };
        self.travel(|session| {
            let start = session.past()?.now();
            match (session.search_back(start, stepper.as_mut())?, stepper) {
                (Some((moment, landing)), _) => session.land(moment, landing),
                (None, Some(_)) => {
                    let is_cut =
                        session.past()?.oldest().action != 0 && session.past()?.now() == session.past()?.oldest();
                    session.past()?.seek(start)?;
                    let why =
                        if is_cut { "`history_limit` has dropped what came before" } else { "the thread begins here" };
                    Ok(Reason::NoHistory(why.into()))
                }
                (None, None) => session.go_to_oldest(start),
            }
        })
    }

    fn stepper(&self, motion: Motion) -> Result<Stepper> {
        let frame = self.selected()?;
        let thread = self.live_focus()?.id();
        let frames: Vec<_> =
            self.code.frames(frame.place.pc).into_iter().skip(frame.place.inner_frames).rev().collect();
        let calls = self.stack_height(frame);
        match motion {
            Motion::Finish if calls == 1 && !frame.is_inlined => {
                refuse("\"finish\" not meaningful in the outermost frame.")
            }
            Motion::Step | Motion::Next
                if self.frames_of(thread.lane).all(|frame| self.code.site(frame.place).line.is_none()) =>
            {
                refuse("This code has no source lines. Use reverse-stepi, or build with -G or -lineinfo.")
            }
            _ => Ok(Stepper { motion, thread, calls, frames, line: None }),
        }
    }

    fn go_to_oldest(&mut self, start: Moment) -> Result<Reason> {
        let past = self.past()?;
        let oldest = past.oldest();
        // One instruction on, there is a kernel to look at.
        past.seek(Moment { clock: oldest.clock + 1, action: 0 }.min(start))?;
        let launch = self.gpu()?.launches().first().map(|launch| launch.number);
        if self.focus.map(|focus| focus.launch) != launch || self.live_focus().is_ok() {
            self.focus_on_any()?;
        }
        let why = if oldest.action == 0 {
            "this is the first kernel's beginning"
        } else {
            "`history_limit` has dropped what came before"
        };
        Ok(Reason::NoHistory(why.into()))
    }

    fn land(&mut self, moment: Moment, landing: Landing) -> Result<Reason> {
        self.past()?.seek(moment)?;
        Ok(match landing {
            Landing::Breakpoint(stopping) => {
                self.breakpoints.delete_temporary(&stopping.breakpoints);
                self.stop_at(stopping)
            }
            Landing::Watchpoint(glimpse, later) => {
                self.refresh_watches();
                let earlier = self.watches[&glimpse.number].value.clone().unwrap_or_default();
                let change = self.change(&glimpse, later.as_ref(), &earlier);
                self.changes.extend(change);
                self.focus_on_toucher(glimpse.lane);
                Reason::Watchpoint
            }
            Landing::Step(hidden) => {
                self.put_focus(self.live_focus()?.lane, hidden);
                Reason::Step
            }
        })
    }

    fn search_back(&mut self, start: Moment, mut stepper: Option<&mut Stepper>) -> Result<Option<(Moment, Landing)>> {
        let thread = stepper.as_ref().map(|stepper| stepper.thread);
        let mut probe = self.watch_probe();
        match thread {
            Some(thread) => probe.threads = vec![thread],
            None => probe.pcs = self.breakpoints.stopping_pcs(),
        }
        let guide = if thread.is_some() { Probe { ranges: Vec::new(), ..probe.clone() } } else { probe.clone() };
        let mut later: BTreeMap<u32, Value> =
            self.watches.iter().filter_map(|(&number, watch)| Some((number, watch.value.clone()?))).collect();
        // A stop that comes before the best place so far counts only if its line turns out to begin earlier still.
        let mut best = None;
        let mut held = None;
        let mut end = Some(start);
        while let Some(until) = end
            && let Some(stretch) = self.past()?.rewind(until, &guide)
        {
            for (moment, mark) in self.marks(until, &probe, thread)?.into_iter().rev() {
                let landing = match (mark, &mut stepper) {
                    (Mark::Stop(landing), _) => Some(landing),
                    (Mark::Value(glimpse), _) => {
                        let next = later.insert(glimpse.number, glimpse.value.clone());
                        let has_changed = next.as_ref().is_some_and(|next| next.is_known && *next != glimpse.value);
                        let is_stop = glimpse.is_read || (has_changed && self.watches[&glimpse.number].writes);
                        is_stop.then_some(Landing::Watchpoint(glimpse, next))
                    }
                    (Mark::Passed(pc, calls), Some(stepper)) => match stepper.judge(self, pc, calls)? {
                        Verdict::Skip => None,
                        Verdict::Perhaps(_) if held.is_some() => return Ok(held),
                        Verdict::Perhaps(hidden) => {
                            best = Some((moment, Landing::Step(hidden)));
                            None
                        }
                        Verdict::Here(hidden) => Some(Landing::Step(hidden)),
                        Verdict::TooFar => return Ok(best),
                    },
                    (Mark::Passed(..), None) => None,
                };
                match (landing, &best) {
                    (None, _) => {}
                    (Some(landing), Some((at, _))) if *at != moment => _ = held.get_or_insert((moment, landing)),
                    (Some(landing), _) => return Ok(Some((moment, landing))),
                }
            }
            end = stretch.earlier;
        }
        Ok(best)
    }

    /// Replays from here on. While stepping, only that thread stops.
    fn marks(&mut self, until: Moment, probe: &Probe, thread: Option<ThreadId>) -> Result<Vec<(Moment, Mark)>> {
        self.refresh_watches();
        let mut marks: Vec<(Moment, Mark)> = Vec::new();
        while let Replayed::Sighted(sighting) = self.past()?.replay(until, probe)? {
            let moment = if let Sighting::Touch { before, .. } = sighting { before } else { self.past()?.now() };
            let mut add = |mark| {
                // Only the last stop can matter.
                if thread.is_none() && matches!(mark, Mark::Stop(_)) {
                    marks.clear();
                }
                marks.push((moment, mark));
            };
            for glimpse in self.glimpses(&sighting) {
                if glimpse.is_computed {
                    self.is_wanted(&glimpse).then(|| add(Mark::Value(glimpse)));
                } else if self.remember(&glimpse).is_some()
                    && thread.is_none_or(|thread| Some(thread.lane) == glimpse.lane)
                    && self.is_wanted(&glimpse)
                {
                    let later = Some(glimpse.value.clone());
                    add(Mark::Stop(Landing::Watchpoint(glimpse, later)));
                }
            }
            let Sighting::At(hit) = sighting else { continue };
            self.reconsider(hit, thread.is_some())
                .into_iter()
                .for_each(|stopping| add(Mark::Stop(Landing::Breakpoint(stopping))));
            if let Some(thread) = thread {
                add(Mark::Passed(hit.pc, self.gpu()?.call_stack(thread.lane).len()));
            }
        }
        Ok(marks)
    }
}
