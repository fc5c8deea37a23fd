//! Runs the processes together, and decides when they all stop.
//!
//! `continue` runs every process. After the first stop, the other ranks get a moment to arrive too. Any other motion
//! moves only the selected process; if that takes long it may be waiting for the others, which are then let go.

use crate::Group;
use crate::members::{Activity, Members, Roster};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use warpstep_protocol::{Breakpoint, FIRST_INFERIOR, Motion, Reply, Request, Result, Stop, StopReason, dispatch};

/// Ranks are waited for until none has joined or stopped for this long, but no longer than the limit.
const QUIET_TIME: Duration = Duration::from_millis(250);
const ARRIVAL_LIMIT: Duration = Duration::from_secs(10);
/// This takes the place of the quiet time if all ranks are likely to come.
const LONG_QUIET_TIME: Duration = Duration::from_secs(2);
const SLOW_STEP: Duration = Duration::from_secs(1);

pub struct Run {
    began: Instant,
    /// The process that makes a motion of its own. Without one, all are continued.
    pub stepper: Option<u32>,
    /// The activities of the members that are let go once that motion is slow.
    released_when_slow: &'static [Activity],
    first_stop: Option<Instant>,
    last_news: Instant,
    has_rank_stopped: bool,
    is_root_running: bool,
    has_interrupted_root: bool,
}

/// What has ended a run, besides the stops that wait to be reported.
#[derive(Default)]
struct Ending {
    /// The result of the stepper's own motion.
    step: Option<Result<Stop>>,
    /// Whether the user has interrupted it, and if so whether transparently.
    interrupt: Option<bool>,
}

impl Run {
    fn new(stepper: Option<u32>, released_when_slow: &'static [Activity]) -> Run {
        Run {
            began: Instant::now(),
            stepper,
            released_when_slow,
            first_stop: None,
            last_news: Instant::now(),
            has_rank_stopped: false,
            is_root_running: false,
            has_interrupted_root: false,
        }
    }

    pub fn note_arrival(&mut self) {
        self.last_news = Instant::now();
    }

    pub fn note_stop(&mut self, has_rank: bool) {
        self.note_arrival();
        self.first_stop.get_or_insert(self.last_news);
        self.has_rank_stopped |= has_rank;
    }

    /// Whether the processes other than the stepper are to run.
    fn runs_all(&self) -> bool {
        self.stepper.is_none() || (!self.released_when_slow.is_empty() && self.began.elapsed() > SLOW_STEP)
    }
}

impl Roster {
    /// Whether all ranks have a stop to report, if their number is known.
    pub fn have_all_ranks_stopped(&self) -> Option<bool> {
        let stopped = || self.by_number.values().filter(|member| member.unreported_stop.is_some());
        let count = stopped().find_map(|member| member.process.rank.and(member.process.ranks))?;
        let ranks: BTreeSet<_> = stopped().filter_map(|member| member.process.rank).collect();
        Some(ranks.len() >= count as usize)
    }

    fn quiet_time(&self) -> Duration {
        let names_rank = |hit: &Breakpoint| hit.request.condition.as_ref().is_some_and(|text| text.contains("rank"));
        let is_for_all =
            |stop: &Stop| matches!(&stop.reason, StopReason::Breakpoints(hit) if !hit.iter().any(names_rank));
        let stops = || self.by_number.values().filter_map(|member| member.unreported_stop.as_ref());
        match self.have_all_ranks_stopped() {
            Some(true) => Duration::ZERO,
            Some(false) if !self.are_ranks_apart && stops().all(is_for_all) => LONG_QUIET_TIME,
            _ => QUIET_TIME,
        }
    }

    fn is_run_over(&self) -> bool {
        let Some(run) = &self.run else { return true };
        let have_all_arrived = |first: Instant| {
            !(run.has_rank_stopped || self.is_any_running())
                || run.last_news.elapsed() >= self.quiet_time()
                || first.elapsed() > ARRIVAL_LIMIT
        };
        run.stepper.is_some_and(|number| number != FIRST_INFERIOR && self.has_reply(number))
            || (run.runs_all() && run.first_stop.is_some_and(have_all_arrived))
    }
}

impl Members {
    /// Does what is due at some time. A thread of its own calls this, since the root's holds up the caller's.
    pub fn tick(&self) {
        let mut roster = self.lock();
        let is_over = roster.is_run_over();
        let Some(run) = &mut roster.run else { return };
        if is_over && run.is_root_running {
            run.has_interrupted_root = true;
            self.flags.transparent.store(true, SeqCst);
            self.flags.interrupt.store(true, SeqCst);
        } else if !is_over && run.stepper.is_some() && run.runs_all() {
            let released = run.released_when_slow;
            roster.release(released);
        }
        std::mem::take(&mut roster.lost).into_iter().for_each(|text| self.notice(text));
    }
}

fn is_interrupt(stop: &Stop) -> bool {
    matches!(stop.reason, StopReason::Interrupted | StopReason::TransparentInterrupt)
}

impl Group {
    pub(crate) fn start(&mut self, arguments: Option<Vec<String>>) -> Result<Stop> {
        self.share_state()?;
        self.end_members();
        self.continue_all(Some(Request::Start { arguments }))
    }

    pub(crate) fn proceed(&mut self, motion: Motion) -> Result<Stop> {
        self.share_state()?;
        if motion == Motion::Continue && !self.is_past {
            return self.continue_all(None);
        }
        let is_live = !self.is_past && !matches!(motion, Motion::Reverse(_));
        // A step of the host may be over a collective call, which needs every rank.
        let released: &[_] = match is_live {
            false => &[],
            true if self.is_on_host() => &[Activity::Paused, Activity::Stopped],
            true => &[Activity::Paused],
        };
        let stepper = self.selected;
        let request = Request::Proceed { motion };
        let mut roster = self.members.lock();
        roster.run = Some(Run::new(Some(stepper), released));
        roster.release(if is_live { &[Activity::New] } else { &[] });
        roster.request(stepper, request.clone());
        drop(roster);
        let is_root = stepper == FIRST_INFERIOR;
        self.root_stop.take_if(|stop| is_root && !matches!(stop.reason, StopReason::Exited { .. }));
        let Ending { step, interrupt } = self.finish_run(is_root.then_some(request))?;
        match step {
            Some(result) => result.map(|stop| self.report(stepper, stop)),
            None => self.next_report(interrupt).map_or_else(|| self.continue_all(None), Ok),
        }
    }

    fn continue_all(&mut self, mut start: Option<Request>) -> Result<Stop> {
        let mut interrupt = None;
        loop {
            if start.is_none()
                && let Some(stop) = self.next_report(interrupt)
            {
                return Ok(stop);
            }
            let mut roster = self.members.lock();
            roster.run = Some(Run::new(None, &[]));
            roster.release(&[Activity::New, Activity::Paused, Activity::Stopped]);
            drop(roster);
            // With no program at all, the root refuses to continue.
            let request = start.take().unwrap_or(Request::Proceed { motion: Motion::Continue });
            interrupt = self.finish_run(self.root_stop.is_none().then_some(request))?.interrupt;
        }
    }

    /// Runs the root until it stops, or until the run is over. Returns `None` in the second case.
    fn run_root(&mut self, request: &Request) -> Option<Result<Stop>> {
        self.synchronise_root();
        self.members.lock().run.iter_mut().for_each(|run| run.is_root_running = true);
        let (Reply::Start(result) | Reply::Proceed(result)) = dispatch(&mut *self.root, request) else { return None };
        let mut roster = self.members.lock();
        let run = roster.run.as_mut()?;
        run.is_root_running = false;
        if run.has_interrupted_root {
            self.members.flags.interrupt.store(false, SeqCst);
            self.members.flags.transparent.store(false, SeqCst);
        }
        Some(result).filter(|result| !(run.has_interrupted_root && result.as_ref().is_ok_and(is_interrupt)))
    }

    /// Waits for the end of the run, and stops all processes. The root runs meanwhile, with this request if there is one.
    fn finish_run(&mut self, request: Option<Request>) -> Result<Ending> {
        let ending = self.wait_for_ending(request);
        self.members.pause_all();
        ending
    }

    fn wait_for_ending(&mut self, mut request: Option<Request>) -> Result<Ending> {
        let members = self.members.clone();
        let stepper = members.lock().run.as_ref().and_then(|run| run.stepper);
        let mut may_resume_root = stepper.is_some() && request.is_none() && self.root_stop.is_none();
        let mut interrupt = None;
        let mut root_ended = None;
        loop {
            match request.take().and_then(|request| self.run_root(&request)).transpose()? {
                Some(stop) if matches!(stop.reason, StopReason::Exited { .. }) => {
                    self.root_stop = Some(stop);
                    root_ended = Some(Instant::now());
                }
                Some(stop) if stepper == Some(FIRST_INFERIOR) => return Ok(Ending { step: Some(Ok(stop)), interrupt }),
                Some(stop) if is_interrupt(&stop) => {
                    interrupt = Some(matches!(stop.reason, StopReason::TransparentInterrupt));
                    self.root_interrupt = Some(stop);
                }
                Some(stop) => {
                    self.root_stop = Some(stop);
                    members.lock().run.iter_mut().for_each(|run| run.note_stop(false));
                }
                None => {}
            }
            let mut roster = members.lock();
            if !roster.is_any_running() && !roster.run.as_ref().is_some_and(|run| run.has_rank_stopped) {
                break;
            }
            if root_ended.take_if(|when| when.elapsed() > SLOW_STEP).is_some() {
                members.notice("the program has ended, but processes that it started go on; Ctrl-C stops them".into());
            }
            interrupt = interrupt.or_else(|| members.take_interrupt());
            let stepping_member = stepper.and_then(|number| roster.by_number.get_mut(&number));
            match stepping_member.filter(|member| member.activity == Activity::Running) {
                // Its own stop is the answer to the interrupt.
                Some(member) if let Some(is_transparent) = interrupt.take() => member.interrupt(is_transparent),
                _ if interrupt.is_some() => break,
                _ => {}
            }
            if roster.is_run_over() {
                break;
            }
            if roster.run.as_ref().is_some_and(Run::runs_all) && std::mem::take(&mut may_resume_root) {
                request = Some(Request::Proceed { motion: Motion::Continue });
            } else {
                drop(members.wait(roster));
            }
        }
        // A step that ends after this counts as a stop like any other.
        let mut roster = members.lock();
        if roster.quiet_time() != QUIET_TIME {
            roster.are_ranks_apart = roster.have_all_ranks_stopped() == Some(false);
        }
        roster.run = None;
        let reply = stepper.and_then(|number| roster.take_reply(number));
        let step = if let Some(Ok(Reply::Proceed(result))) = reply { Some(result) } else { None };
        Ok(Ending { step, interrupt })
    }
}
