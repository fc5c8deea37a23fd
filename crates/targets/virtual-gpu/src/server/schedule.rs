//! Decides what a process's machine does next: go on with a kernel, start an item of a stream, end a wait of the host,
//! or take the next request.
//!
//! Work starts as soon as it is taken in and runs to its end, so the order is that of submission, with two exceptions. A
//! kernel that waits for something stands aside. And with a seed, work is held back until the host needs it, so that
//! there are several streams to choose from.

use super::ProcessEvent;
use super::client::ClientProcess;
use super::queues::{ApiCall, QueuedWork};
use crate::timeline::{ActionError, LoggedAction};
use std::time::{Duration, Instant};
use warpstep_agent_protocol::{
    AgentQuery, AgentRequest, DeviceCommand, HostEvent, StreamId, StreamWork, ValueWait, WaitTarget,
};
use warpstep_gpu_interface::GpuEvent;
use warpstep_interpreter::OtherWriters;

/// With a seed, at most this many items are held back.
const MAX_HELD: u64 = 256;
/// Held work starts once the host has been busy with something else for this long.
const LONGEST_HOLD: Duration = Duration::from_millis(200);
/// While the host waits, its other threads get this long to submit the work that a spinning kernel needs.
const PATIENCE: Duration = Duration::from_secs(10);

pub enum Step {
    RunKernel,
    Done(Option<GpuEvent>),
    /// A launch that waits for something has been given another turn.
    NextTurn,
    Idle,
}

/// A launch of a stream that has begun and not ended.
#[derive(Clone, Copy)]
pub struct LiveLaunch {
    pub stream: StreamId,
    call: ApiCall,
}

/// Whose turn it is, among the launches that have begun.
#[derive(Default)]
pub struct Turns {
    pub running: Option<LiveLaunch>,
    /// These are in the order of the machine's suspended launches.
    suspended: Vec<LiveLaunch>,
    /// The clock at which the running launch's turn began.
    began_at: u64,
    pub is_over: bool,
    /// Since when nothing has made progress, and for how many turns.
    stall: Option<(Instant, usize)>,
    /// The sum of the launches' rounds with progress, at the end of the last turn.
    progress: u64,
    /// Since when work has been held back without a request from the host.
    pub held_since: Option<Instant>,
    pub releases_held: bool,
}

/// Whether held work may stay held while this request is served.
fn can_overtake(request: &AgentRequest) -> bool {
    use AgentQuery::{Kernel, Module, NextHostFunction, Variable};
    use DeviceCommand::{Allocate, Instantiate, LoadModule};
    match request {
        AgentRequest::Do(command) => matches!(command, Allocate { .. } | Instantiate { .. } | LoadModule { .. }),
        AgentRequest::Ask(_, query) => {
            matches!(query, Kernel { .. } | Module { .. } | Variable { .. } | NextHostFunction)
        }
        _ => true,
    }
}

impl ClientProcess {
    /// The stream whose first item should start now. With `even_held`, that is any item that could.
    fn next_stream(&self, even_held: bool) -> Option<StreamId> {
        let options = self.timeline.machine.options;
        let is_needed = even_held || self.turns.releases_held || self.has_hung_up || self.waits.is_waiting();
        let may_hold =
            || options.seed.is_some() && self.queues.len() < MAX_HELD && self.requests.front().is_none_or(can_overtake);
        let is_queried = matches!(self.requests.front(), Some(AgentRequest::Ask(_, AgentQuery::Query(_))));
        self.queues.next(options.seed, |work| match work {
            // A host function could tell the program that its stream is done. So a check runs it only when it must.
            QueuedWork::Plain(StreamWork::HostFunction(_)) => {
                (self.waits.function_caller.is_some() || self.has_hung_up)
                    && (is_needed || is_queried || self.host_accesses.needs_functions() || !options.is_checked)
            }
            QueuedWork::Plain(StreamWork::WaitValue(wait)) if !self.has_value(wait) => false,
            _ => is_needed || !may_hold(),
        })
    }

    /// Whether it is a host function's turn, though its thread may not be ready for it yet.
    pub fn has_function_due(&self) -> bool {
        self.queues.next(None, |work| matches!(work, QueuedWork::Plain(StreamWork::HostFunction(_)))).is_some()
    }

    pub fn has_work(&self) -> bool {
        let can_run = || self.next_stream(false).is_some() || self.timeline.machine.grids().next().is_some();
        self.has_requests()
            || self.has_hung_up
            || (self.waits.transfer.is_none() && (can_run() || self.has_answer_for_host()))
            || (self.shared.is_behind() && self.waits_for_value())
    }

    /// It reads the program's view of memory, where the host's stores show at once.
    fn has_value(&self, wait: &ValueWait) -> bool {
        let machine = &self.timeline.machine;
        let mut bytes = [0; 8];
        let Some(word) = bytes.get_mut(..wait.word.width as usize).filter(|word| !word.is_empty()) else { return true };
        machine.in_arena(wait.word).into_iter().for_each(|rows| machine.arena().read(rows.address, word));
        wait.is_met_by(u64::from_le_bytes(bytes))
    }

    pub fn waits_for_value(&self) -> bool {
        let mut firsts = self.queues.iter().filter_map(|(_, queue)| queue.front());
        firsts.any(|item| matches!(item.work, QueuedWork::Plain(StreamWork::WaitValue(_))))
    }

    pub fn is_holding(&self) -> bool {
        self.next_stream(true).is_some()
    }

    /// Lets held work start if the host may be waiting for it in some way of its own. Call this when it has been silent.
    pub fn release_if_neglected(&mut self) {
        if self.is_holding() {
            let since = *self.turns.held_since.get_or_insert_with(Instant::now);
            let is_due = since.elapsed() > LONGEST_HOLD || self.is_asleep();
            self.receive();
            self.turns.releases_held = is_due && !self.has_requests();
        }
    }

    pub fn step(&mut self) -> Step {
        if self.has_hung_up && !self.has_requests() {
            self.abandon_host_work();
        }
        if self.waits.transfer.is_none() {
            if self.timeline.machine.is_running() && !self.turns.is_over {
                return Step::RunKernel;
            }
            if let Some(stream) = self.next_stream(false) {
                let result = self.start(stream);
                return Step::Done(self.event_of(result));
            }
            self.turns.releases_held = false;
            self.end_waits();
            self.answer_host_accesses();
        }
        if self.has_requests() {
            self.turns.held_since = None;
            return Step::Done(self.serve());
        }
        if self.waits.transfer.is_some() || self.timeline.machine.grids().next().is_none() {
            return Step::Idle;
        }
        self.host_accesses.note_turn();
        self.begin_next_turn();
        Step::NextTurn
    }

    fn begin_next_turn(&mut self) {
        if !self.turns.suspended.is_empty() {
            self.suspend();
            let launch = self.turns.suspended.remove(0);
            self.enter_stream(launch.stream, launch.call);
            self.turns.running = Some(launch);
            self.is_launch_end_pending = true;
            self.notify_listener(ProcessEvent::LaunchResumed);
            let _ = self.timeline.perform(LoggedAction::Resume);
        }
        self.turns.is_over = false;
        self.turns.began_at = self.timeline.machine.clock();
    }

    fn suspend(&mut self) {
        if let Some(launch) = self.turns.running.take() {
            self.turns.suspended.push(launch);
            self.is_launch_end_pending = false;
            self.notify_listener(ProcessEvent::LaunchSuspended);
            let _ = self.timeline.perform(LoggedAction::Suspend);
        }
    }

    /// Ends every launch that has begun, since the process is gone.
    pub fn cut_launches_short(&mut self) {
        loop {
            self.timeline.machine.end_launch(false);
            self.note_launch_end();
            if self.turns.suspended.is_empty() {
                return;
            }
            self.begin_next_turn();
        }
    }

    /// Call this after the running launch has advanced.
    pub fn end_turn_if_due(&mut self) {
        let machine = &self.timeline.machine;
        if self.socket.is_none() || !machine.grid.as_ref().is_some_and(|grid| grid.should_yield(self.turns.began_at)) {
            return;
        }
        let progress = machine.grids().map(|grid| grid.rounds_with_progress).sum();
        let turns = &mut self.turns;
        turns.stall.take_if(|_| std::mem::replace(&mut turns.progress, progress) != progress);
        turns.stall.get_or_insert_with(|| (Instant::now(), 0)).1 += 1;
        turns.is_over = true;
        self.receive();
        self.release_if_neglected();
    }

    /// Who may still help a kernel that spins.
    pub fn other_writers(&self) -> OtherWriters {
        /// Every launch gets this many turns to notice what another has written.
        const TURNS_EACH: usize = 64;
        if self.socket.is_none() {
            return OtherWriters::NONE;
        }
        let Some((since, turns)) = self.turns.stall.filter(|_| !self.has_requests() && !self.waits.runs_function())
        else {
            return OtherWriters::ANY;
        };
        if turns < TURNS_EACH * (self.turns.suspended.len() + 1) || self.is_holding() || self.shared.is_used() {
            return OtherWriters::ANY;
        }
        let has_given_up = since.elapsed() > PATIENCE && (self.waits.is_waiting() || self.waits.is_polling());
        // A thread that has never used CUDA may still submit the work that is needed.
        let has_free_thread = self.waits.waiting_threads() < self.thread_states().count();
        // A thread may have submitted work and ended just now, so the socket is looked at after the threads.
        let is_host_held = self.waits.is_waiting() && !has_free_thread && !self.has_unread_bytes();
        OtherWriters { host: !is_host_held, streams: !(is_host_held || has_given_up) }
    }

    /// Tells observers whose work follows.
    fn enter_stream(&mut self, stream: StreamId, call: ApiCall) {
        self.enter_call(call);
        self.report(&HostEvent::Enqueue(stream));
    }

    fn start(&mut self, stream: StreamId) -> Result<Option<GpuEvent>, ActionError> {
        let Some((work, call)) = self.queues.start(stream) else { return Ok(None) };
        self.suspend();
        self.shared.note_work();
        self.turns.stall = None;
        self.enter_stream(stream, call);
        let result = match work {
            QueuedWork::Transfer(ticket, transfer) => return self.allow_transfer(ticket, transfer).map(|()| None),
            QueuedWork::Operation(ticket, operation) => {
                return self.allow_operation(ticket, stream, operation).map(|()| None);
            }
            QueuedWork::Plain(StreamWork::HostFunction(function)) if !self.has_hung_up => {
                self.judge_before_function(call);
                self.report(&HostEvent::Awaited(WaitTarget::Stream(stream)));
                self.call_host_function(stream, function);
                return Ok(None);
            }
            QueuedWork::Plain(work) => self.carry_out(stream, work),
        };
        if self.timeline.machine.is_running() {
            self.turns.running = Some(LiveLaunch { stream, call });
            self.turns.is_over = false;
            self.turns.began_at = self.timeline.machine.clock();
            self.is_launch_end_pending = true;
            if self.timeline.machine.can_screen() && self.is_awaited_next(stream) {
                self.timeline.machine.begin_screening();
            }
        } else {
            self.queues.end(stream);
        }
        result
    }

    fn carry_out(&mut self, stream: StreamId, work: StreamWork) -> Result<Option<GpuEvent>, ActionError> {
        match work {
            StreamWork::Command(command) => return self.run_command(command),
            StreamWork::EarlyLaunch(launch) => {
                self.report(&HostEvent::MayStartEarly);
                return self.run_command(DeviceCommand::Launch(launch));
            }
            StreamWork::RecordEvent(event) => self.report(&HostEvent::Record { event, stream }),
            StreamWork::WaitEvent(event) => self.report(&HostEvent::Wait { stream, event }),
            StreamWork::WaitValue(wait) => {
                // What the host wrote before the value must be seen by the work that follows.
                self.may_have_written = true;
                self.report(&HostEvent::SawValue(wait.word));
            }
            StreamWork::HostFunction(_) => {}
        }
        Ok(None)
    }

    /// Tells the listener and the stream if a launch has ended. Call this before anything follows a launch.
    pub fn note_launch_end(&mut self) {
        if !self.timeline.machine.is_running() && std::mem::take(&mut self.is_launch_end_pending) {
            self.notify_listener(ProcessEvent::LaunchEnded(self.timeline.machine.ending));
            self.turns.running.take().into_iter().for_each(|launch| self.queues.end(launch.stream));
            self.turns.stall = None;
        }
    }
}
